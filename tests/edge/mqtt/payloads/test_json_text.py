import pytest

from edge.mqtt.payloads.json_text import parse
from edge.mqtt.values import Rejected


def test_one_nan_does_not_cost_the_rest_of_an_object():
    assert parse(b'{"a": NaN, "b": [nan,-Infinity], "c": 2}') == {
        "a": None,
        "b": [None, None],
        "c": 2,
    }


def test_deep_nesting_is_rejected():
    with pytest.raises(Rejected):
        parse(b"[" * 1025 + b"]" * 1025)


@pytest.mark.parametrize("payload", [b"21.5", b'{"air": 21.5}', b'"21.5"', b"on", b"true"])
def test_a_payload_may_end_in_the_nul_of_a_c_string(payload):
    assert parse(payload + b"\0") == parse(payload + b"\r\n\0\0") == parse(payload)
