"""The dashboard as a process, and the messages of a gateway that is not there."""

import subprocess
import sys
from contextlib import contextmanager

from edge.events import iso_time

NOON = 1_798_891_200


@contextmanager
def dashboard(file):
    """Yields the process, with its address as `url`."""
    command = [sys.executable, "-m", "trainer.cli", "dashboard", "-c", file, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.url = process.stdout.readline().split()[-1]
            yield process
        finally:
            process.kill()


def gateway_state(assets=1, commands=(), units=None):
    fields = {"bundle": "3f9a1c2b7d4e", "bundle_date": "2027-01-02", "drops": {}}
    return fields | {"assets": assets, "commands": list(commands), "units": units or {}}


def asset_state(*episodes, **fields):
    usual = {"time": iso_time(NOON), "quality": "good", "score": 0.1, "drift_score": 0.2}
    return usual | {"bundle": "3f9a1c2b7d4e", "shadow": {}, "episodes": list(episodes)} | fields


def event(episode="e1", time=NOON, sensor="flow", **fields):
    return {
        "episode": episode,
        "time": iso_time(time),
        "kind": "anomaly",
        "state": "start",
        "severity": "medium",
        "sensors": [sensor],
        "message": "The plant is behaving unusually.",
        "details": [{"sensor": sensor, "value": 18.4, "expected": 12.0731, "unit": "l/s"}],
    } | fields


def frame(time=NOON, values=None, **fields):
    usual = {"time": iso_time(time), "quality": "good", "score": 0.1, "drift_score": 0.2}
    empty = {"bands": {}, "substituted": [], "qualities": {}}
    return usual | empty | {"values": values or {"flow": 12.5}} | fields
