import time
from zoneinfo import ZoneInfo

import pytest

from edge.mqtt.times import to_seconds
from edge.mqtt.values import Rejected

BERLIN = ZoneInfo("Europe/Berlin")
MOMENT = 1772612102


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


@pytest.mark.parametrize("now", [1792888200, 1792891800])
def test_the_repeated_hour_of_autumn_is_the_one_nearer_to_now(monkeypatch, now):
    monkeypatch.setattr(time, "time", lambda: now + 2)
    assert to_seconds("2026-10-25T02:30:00", BERLIN) == now
