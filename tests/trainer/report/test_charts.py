import re
from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.sensor import Sensor
from trainer.history.table import History
from trainer.report.axes import COLUMNS, Scale, Timeline
from trainer.report.traces import Traces

HOUR, DAY = 3600, 86400
START = datetime.fromisoformat(
    "2026-03-27T00:00+01:00"
).timestamp()  # summer time starts on the 29th
HISTORY = History((), np.empty(0), np.empty(0), True, HOUR, "Europe/Berlin", np.empty(0))


def timeline(times, assets=0, **changes):
    assets = np.broadcast_to(assets, len(times))
    return Timeline(replace(HISTORY, **changes), np.asarray(times, float), assets)


def hours(count, start=START):
    return start + HOUR * np.arange(count)


def labels(axis):
    return [tick.label for tick in axis.ticks]


def trace(axis, readings, estimates=np.nan, bands=np.nan, pieces=1, **sensor):
    traces = Traces(axis, [Sensor("s", **sensor)])
    columns = np.array(np.broadcast_arrays(readings, estimates, bands), float)[:, :, None]
    for rows in np.array_split(np.arange(columns.shape[1]), pieces):
        traces.add(slice(rows[0], rows[-1] + 1), *columns[:, rows])
    return traces[0]


def heights(path):
    return np.array(re.findall(r"-?\d+", path), int)[1::2].cumsum()


def test_dates_sit_at_local_midnight_across_a_change_of_clocks():
    axis = timeline(hours(101))
    assert labels(axis) == ["28 Mar", "29 Mar", "30 Mar", "31 Mar"]
    assert [tick.at for tick in axis.ticks] == pytest.approx([24, 48, 71, 95], abs=0.2)


def test_years_of_data_are_marked_by_month_and_undated_rows_by_number():
    assert labels(timeline(hours(24 * 700)))[:2] == ["Apr 2026", "Jul 2026"]
    assert labels(timeline(hours(70, 0), timed=False))[:2] == ["row 10", "row 20"]


def test_a_long_gap_is_shortened_and_no_line_crosses_it():
    axis = timeline(np.concatenate([hours(100), hours(100, START + 300 * DAY)]))
    ((before, after),) = axis.gaps
    assert before < COLUMNS / 2 < after < before + 10
    assert trace(axis, np.arange(200)).readings.path.count("M") == 2


def test_the_assets_of_a_fleet_follow_one_another():
    axis = timeline(np.tile(hours(50), 2), np.repeat([0, 1], 50), asset_names=("east", "west"))
    assert labels(axis) == ["east", "west"]
    assert len(axis.gaps) == 1


@given(st.lists(st.floats(0, 1e8), min_size=1, max_size=30), st.booleans())
def test_any_times_fall_in_order_within_the_axis(times, timed):
    axis = timeline(START + np.sort(times), timed=timed)
    assert (np.diff(axis.columns, prepend=0, append=COLUMNS - 1) >= 0).all()
    assert len(axis.ticks) <= 10


@given(st.lists(st.floats(width=32), max_size=20))
def test_any_values_get_a_scale_with_a_few_ticks(values):
    ticks = Scale.around(np.array(values, float)).ticks()
    assert 1 <= len(ticks) <= 6
    assert len({tick.label for tick in ticks}) == len(ticks)


def test_a_peak_of_one_row_survives_among_many_however_they_are_batched():
    readings = np.zeros(50_000)
    readings[31_234] = 1
    axis = timeline(hours(50_000))
    assert np.ptp(heights(trace(axis, readings).readings.path)) > 150
    assert trace(axis, readings) == trace(axis, readings, pieces=37)


def test_an_absurd_reading_does_not_flatten_the_rest():
    readings = np.sin(np.arange(400) / 10)
    readings[7] = 9999
    assert "2" in [tick.label for tick in trace(timeline(hours(400)), readings).ticks]


def test_spot_readings_are_dots_and_unavailable_ones_are_nothing():
    line = trace(timeline(hours(7)), [1, np.nan, np.nan, 2, np.inf, np.nan, 3]).readings
    assert (line.path, line.dots.count("M")) == ("", 3)


def test_a_band_stops_at_the_sensors_bound():
    drawn = trace(timeline(hours(5)), np.zeros(5), 1, 10, min=0)
    assert heights(drawn.band).max() == heights(drawn.readings.path)[0]
