"""The `gateway.yaml` that `train` leaves for the user to edit."""

import json
from textwrap import fill

from edge.bundle import Bundle

TEMPLATE = """\
# Try it with:  softgauge-edge check -c gateway.yaml
name: gateway                 # results appear under softgauge/gateway/
broker: mqtt://localhost:1883
# username: softgauge
# password_file: password
bundle: {folder}  # paths are relative to this file

# The gateway must hear these sensors, about every {period:g} s:
{physical}
inputs:
  - topic: plant/{{asset}}/{{sensor}}  # a bare number
  - topic: plant/{{asset}}           # a JSON object keyed by sensor name
    # time: time                   # the key that holds the reading's time
  # Any other topic and payload (docs/devices.md has recipes):
  # - topic: tele/tank/SENSOR
  #   fields:
  #     {example}: DS18B20.Temperature

# outputs:
#   home_assistant: true
"""


def starter_config(bundle: Bundle, folder: str = ".") -> str:
    """`folder` is the bundle's, as seen from where the text will be saved."""
    names = [_quoted(sensor.name) for sensor in bundle.physical]
    return TEMPLATE.format(
        folder=_quoted(folder),
        period=bundle.period,
        physical=fill(", ".join(names), 96, initial_indent="#   ", subsequent_indent="#   "),
        example=names[0],
    )


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())
