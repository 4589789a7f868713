"""A simulated plant, and simulated MQTT devices that publish its readings to a gateway.

In the order that the data flows:

    plant.py      simulates a healthy cooling-water station
    recording.py  holds the true sensor values, simulated or read from a history
    incidents.py  injects anomalies, drifts and sensor faults into them
    device.py     reads them as firmware does, with jitter, reboots and lost messages
    dialects.py   encodes them in the payload formats of real devices
    network.py    carries them over MQTT
    scorecard.py  compares the gateway's answers with the true values
    terminal.py   prints the results

scenario.py describes a run and fleet.py plays it. cli.py is the `softgauge-sim` command. Only
commands/ and demo/ use the gateway's and the trainer's code, apart from the error messages in
`edge.errors`, so that the devices test the gateway from outside.
"""
