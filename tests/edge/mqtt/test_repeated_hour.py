import time
from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

import pytest

from edge.mqtt.repeated_hour import RepeatedHour
from edge.mqtt.values import to_seconds

BERLIN = ZoneInfo("Europe/Berlin")
CHANGE = 1792890000  # 03:00 becomes 02:00


def dated(monkeypatch, moments, now):
    choose, found = partial(RepeatedHour().choose, "device"), []
    for moment in moments:
        monkeypatch.setattr(time, "time", partial(now, moment))
        text = datetime.fromtimestamp(moment, BERLIN).strftime("%Y-%m-%d %H:%M:%S")
        found.append(to_seconds(text, BERLIN, None, choose))
    return found


@pytest.mark.parametrize("period", [60, 900, 2700, 3600])
@pytest.mark.parametrize("copies", [1, 2])
def test_live_readings_are_from_the_present(monkeypatch, period, copies):
    moments = sorted([*range(CHANGE - 10_800, CHANGE + 10_800, period)] * copies)
    assert dated(monkeypatch, moments, lambda moment: moment + 2) == moments


@pytest.mark.parametrize("period", [60, 900, 2700, 3600])
@pytest.mark.parametrize("now", [CHANGE - 10**7, CHANGE + 1800, CHANGE + 10**7])
def test_a_backlog_is_dated_by_its_order(monkeypatch, period, now):
    moments = list(range(CHANGE - 10_800, CHANGE + 10_800, period))
    assert dated(monkeypatch, moments, lambda _: now + 2) == moments


@pytest.mark.parametrize("moment", [CHANGE - 1800, CHANGE + 1800])
def test_a_devices_first_reading_is_from_the_present_if_it_can_be(monkeypatch, moment):
    assert dated(monkeypatch, [moment], lambda _: moment + 2) == [moment]


def test_messages_out_of_order_stay_in_their_own_hour(monkeypatch):
    moments = [
        CHANGE + 60 * minute for minute in (-62, -61, -60, -58, -59, -57, *range(-56, 3), 4, 3)
    ]
    assert dated(monkeypatch, moments, lambda _: 0) == moments
