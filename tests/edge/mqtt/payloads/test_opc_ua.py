import json

import pytest

from edge.sensor import Sensor
from testbed.recipes import RouterRig

BAD, UNCERTAIN, GOOD_CLAMPED = 0x808D0000, 0x40900000, 0x00300000
EARLY, LATE = "2026-03-04T08:15:02Z", "2026-03-04T08:15:09Z"


@pytest.fixture
def send(tmp_path):
    rig = RouterRig(tmp_path, "inputs: [{topic: t, format: opcua}]", [Sensor("Flow")])
    return lambda message: rig.send(b"t", json.dumps(message).encode())


@pytest.mark.parametrize(
    "field",
    [
        2,
        {"Type": 11, "Body": 2},
        {"UaType": 8, "Value": "2"},
        {"Value": {"Type": 11, "Body": 2}, "Status": 0},
        {"Value": 2, "Status": {"Code": GOOD_CLAMPED}},
        {"Value": 2, "Status": {}},
    ],
)
def test_a_good_value_is_read_in_every_encoding_and_layout(send, field):
    message = {"Payload": {"Flow": field}}
    for layout in ({"Flow": field}, message, [message], {"Messages": [message]}):
        assert send(layout) == ["main Flow 2"]


@pytest.mark.parametrize(
    "field",
    [
        {"Value": 2, "Status": {"Code": BAD}},
        {"Value": 2, "Status": UNCERTAIN},
        {"Value": 2, "Status": {"Symbol": "BadSensorFailure"}},
        {"Value": 2, "StatusCode": BAD},
        {"Status": {"Code": BAD}},
        {"Type": 19, "Body": BAD},
        {"UaType": 19, "Value": {"Code": BAD}},
        {"Code": BAD, "Symbol": "BadOutOfService"},
    ],
)
def test_a_bad_value_ends_the_last_one_even_without_a_time(send, field):
    send({"Payload": {"Flow": {"Value": 2, "SourceTimestamp": EARLY}}})
    assert send({"Payload": {"Flow": field}}) == ["main Flow unavailable"]


@pytest.mark.parametrize("status", [BAD, BAD >> 16, {"Code": UNCERTAIN}])
def test_a_bad_message_spoils_only_its_own_fields_and_all_are_dated_as_sent(send, status):
    good = {"Payload": {"Flow": {"Value": 2, "SourceTimestamp": EARLY}}, "Timestamp": LATE}
    heard = send({"Messages": [good, good | {"Status": status}]})
    assert heard == [f"main Flow 2 {LATE}", f"main Flow unavailable {LATE}"]


def test_a_keep_alive_is_no_mistake(send):
    assert send({"Messages": [{"MessageType": "ua-keepalive", "SequenceNumber": 3}]}) == []
