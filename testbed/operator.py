"""An operator at the command line."""

import json
import subprocess
import sys

from testbed.daemon import ROOT
from testbed.mosquitto import wait_for

ALLOWED = ["accept", "mute", "verify"]  # as "commands" in gateway.yaml, which allows all of these:
COMMANDS = [*ALLOWED, "unmute"]


def edge(file, *arguments):
    """Runs `softgauge-edge` with this configuration, and returns the finished process."""
    command = [sys.executable, "-m", "edge.cli", *map(str, arguments), "-c", str(file)]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=120)


def status(file):
    """What `status --json` says, by gateway, with the assets by name."""
    ran = edge(file, "status", "--json")
    assert ran.returncode == 0, ran.stderr
    return {
        gateway["name"]: gateway | {"assets": {each["name"]: each for each in gateway["assets"]}}
        for gateway in json.loads(ran.stdout)["gateways"]
    }


def status_once(file, condition, what):
    """The status, once it meets the condition. A change takes up to two seconds to show."""
    return wait_for(lambda: (found := status(file)) and condition(found) and found, what)
