# Try it with:  softgauge-edge check -c gateway.yaml
name: gateway                 # results appear under softgauge/gateway/
broker: mqtt://localhost:1883
# username: softgauge
# password_file: password
bundle: "."  # paths are relative to this file

# The gateway needs the readings of these sensors:
#   "ambient_temp", "mains_voltage", "pump_speed", "valve_position"
# To check the estimates (a shadow run), it needs these too, until you unplug them:
#   "ambient_humidity", "basin_level", "flow", "suction_pressure"
inputs:
  - topic: plant/{asset}/{sensor}  # a bare number
  - topic: plant/{asset}           # a JSON object keyed by sensor name
    # time: time                   # the key that holds the reading's time
  # Any other topic and payload (docs/devices.md has recipes):
  # - topic: tele/tank/SENSOR
  #   fields:
  #     "ambient_temp": DS18B20.Temperature
  # - sparkplug: GROUP               # Sparkplug B: a device is an asset, and a metric a sensor

# outputs:
#   home_assistant: true
#   sparkplug: GROUP                 # see docs/devices.md
