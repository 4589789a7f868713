"""The manual's recipe against node-opcua's PubSub publisher. `make test-opc-ua` runs it."""

import subprocess

import pytest

from testbed.daemon import ROOT
from testbed.mosquitto import Broker, Peer, wait_for
from testbed.recipes import RECIPES, RouterRig

# DataSetFieldContentMask: the status alone; with the source time; and with the server's time too.
FIELD_MASKS = [1, 3, 7]


@pytest.mark.parametrize("mask", FIELD_MASKS)
def test_good_values_are_read_and_others_are_unavailable(tmp_path, mask):
    (recipe,) = (each for each in RECIPES if "format: opcua" in each.config)
    rig = RouterRig(tmp_path, recipe.config)

    def last_readings():
        assert publisher.poll() is None
        lines = [line for m in peer.messages[-1:] for line in rig.send(m.topic.encode(), m.payload)]
        return [" ".join(line.split()[:3]) for line in lines]

    with Broker(tmp_path) as broker, Peer(broker, rig.router.filters) as peer:
        command = ["node", ROOT / "testbed/opc_ua_peer/peer.js", broker.url, str(mask)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, text=True, bufsize=1) as publisher:
            try:
                for setting, expected in [
                    ("12.4 Good", "12.4"),
                    ("13 BadSensorFailure", "unavailable"),
                    ("14 GoodClamped", "14"),
                    ("15 UncertainLastUsableValue", "unavailable"),
                    ("0 Good", "0"),
                ]:
                    publisher.stdin.write(f"Flow {setting}\n")
                    wanted = f"pump1 Flow {expected}"
                    wait_for(lambda wanted=wanted: wanted in last_readings(), wanted)
            finally:
                publisher.kill()
                print(*(message.payload for message in peer.messages[-1:]))
