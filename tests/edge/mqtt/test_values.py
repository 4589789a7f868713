from math import isnan
from zoneinfo import ZoneInfo

import pytest

from edge.engine.records import UNAVAILABLE
from edge.mqtt.payloads.json_text import parse
from edge.mqtt.values import Rejected, to_number, to_seconds

BERLIN = ZoneInfo("Europe/Berlin")
MOMENT = 1772612102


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


@pytest.mark.parametrize(
    "value",
    [
        *(MOMENT * 1000**power for power in range(4)),
        f"{MOMENT}.0",
        f"{MOMENT}000",
        "2026-03-04T08:15:02Z",
        "2026-03-04T08:15:02.000000000Z",
        "2026-03-04T03:15:02-0500",
        "2026-03-04T09:15:02",
        "2026-03-04 09:15:02",
        20260304091502,
        "20260304091502",
    ],
)
def test_every_usual_form_gives_the_same_moment(value):
    assert to_seconds(value, BERLIN) == MOMENT


@pytest.mark.parametrize(
    "value", [None, True, -1, 1e30, "soon", "04/03/2026", "1970-01-01T00:00:12", "9999-12-31", []]
)
def test_what_is_no_time_or_comes_from_an_unset_clock_is_rejected(value):
    with pytest.raises(Rejected):
        to_seconds(value, BERLIN)
