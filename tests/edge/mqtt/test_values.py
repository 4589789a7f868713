from math import isnan

import pytest

from edge.engine.records import UNAVAILABLE
from edge.mqtt.values import Rejected, parse, to_number


@pytest.mark.parametrize(
    ("payload", "number"),
    [(b"18.4", 18.4), (b" 6.15e1\r\n", 61.5), (b'"12.50"', 12.5), (b"+07", 7), (b"-.5", -0.5)],
)
def test_numbers_are_read_as_devices_write_them(payload, number):
    assert to_number(parse(payload)) == number


@pytest.mark.parametrize("payload", [b"nan", b"-nan", b"NaN", b"None", b"null", b'""'])
def test_nan_and_null_are_a_missing_reading(payload):
    assert isnan(to_number(parse(payload)))


@pytest.mark.parametrize("payload", [b"unavailable", b"Unknown", b"inf", b"1e999", b"3.4e38"])
def test_a_device_can_say_that_it_has_no_value(payload):
    assert to_number(parse(payload)) == UNAVAILABLE


@pytest.mark.parametrize(
    "payload",
    [b"", b"True", b"true", b"1_0", b'"1N.50"', b"21,5", b"2026-03-04", b"[1]", b"\xff", b"{"],
)
def test_anything_else_is_rejected(payload):
    with pytest.raises(Rejected):
        to_number(parse(payload))


def test_one_nan_does_not_cost_the_rest_of_an_object():
    assert parse(b'{"a": NaN, "b": [nan,-Infinity], "c": 2}') == {
        "a": None,
        "b": [None, None],
        "c": 2,
    }


def test_deep_nesting_is_rejected():
    with pytest.raises(Rejected):
        parse(b"[" * 1025 + b"]" * 1025)
