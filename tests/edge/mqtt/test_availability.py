from math import isnan

import pytest

from edge.sensor import Sensor
from testbed.recipes import RouterRig

CONFIG = "inputs: [{topic: '{asset}/{sensor}', availability: '{asset}/status'}]"


@pytest.fixture
def rig(tmp_path):
    return RouterRig(tmp_path, CONFIG, [Sensor("air"), Sensor("flow")])


def test_a_retained_value_is_no_reading_and_counts_only_once_its_device_is_online(rig):
    assert rig.send(b"a/air", b"19.0", retained=True) == ["dropped: retained"]
    assert rig.held == {}
    rig.send(b"a/status", b"Online", retained=True)
    assert rig.held == {0: 19}


def test_a_value_from_before_an_outage_is_not_held_after_it(rig):
    rig.send(b"a/air", b"19.0")
    assert rig.send(b"a/status", b"offline") == ["a air unavailable"]
    rig.send(b"a/status", b"online")
    assert isnan(rig.held[0])


def test_a_device_speaks_only_for_its_own_sensors(rig):
    rig.send(b"a/air", b"19.0")
    rig.send(b"b/flow", b"3")
    rig.send(b"b/status", b"offline")
    assert list(rig.held) == [1]


@pytest.mark.parametrize("doubt", [(b"a/status", b"sleeping"), (b"a/air", b"nan"), None])
def test_a_value_is_no_longer_held_once_its_state_is_uncertain(rig, doubt):
    rig.send(b"a/status", b"online")
    rig.send(b"a/air", b"19.0")
    if doubt:
        rig.send(*doubt)
    else:
        rig.router.availability.forget()
    assert isnan(rig.held[0])


@pytest.mark.parametrize(
    ("base", "topics"),
    [
        ("zigbee2mqtt", "'zigbee2mqtt/{asset}/availability'"),
        ("z", "['z/{asset}/availability', z/bridge/state]"),
    ],
)
def test_a_dead_bridge_ends_the_values_of_devices_that_still_say_online(tmp_path, base, topics):
    config = f"inputs: [{{topic: '{base}/{{asset}}', availability: {topics}}}]"
    rig = RouterRig(tmp_path, config, [Sensor("air")])
    device, bridge = f"{base}/a".encode(), f"{base}/bridge/state".encode()
    rig.send(device + b"/availability", b'{"state":"online"}', retained=True)
    rig.send(device, b'{"air": 19}')
    assert rig.held == {0: 19}
    assert rig.send(bridge, b'{"state":"offline"}') == ["a air unavailable"]
    rig.send(device, b'{"air": 19}', retained=True)
    rig.send(device + b"/availability", b'{"state":"online"}', retained=True)
    assert isnan(rig.held[0])
    rig.send(bridge, b"online")
    rig.send(device, b'{"air": 20}')
    assert rig.held == {0: 20}
