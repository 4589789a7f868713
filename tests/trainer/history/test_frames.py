from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.engine.framer import Framer
from edge.engine.records import UNAVAILABLE
from edge.sensor import Sensor
from tests.histories import START, column, every, table, wave
from trainer.history.export import write_table
from trainer.history.frames import build_frames
from trainer.history.series import Series

EPOCH = 1710288000


def log(header="time,sensor,value", **sensors):
    """Long form, from each sensor's seconds and values."""
    lines = [
        f"{START + timedelta(seconds=float(second))},{name},{value}\n"
        for name, (seconds, values) in sensors.items()
        for second, value in zip(seconds, values, strict=True)
    ]
    return header + "\n" + "".join(lines)


def shown(history, tmp_path):
    """What `inspect -o` writes, without the times."""
    write_table([history], tmp_path / "table.csv", fleet=False)
    return np.genfromtxt(tmp_path / "table.csv", delimiter=",", skip_header=1)[:, 1:]


def test_rounds_of_readings_become_frames_with_no_reading_from_the_future(read):
    jitter = np.random.default_rng(0).uniform(0, 2, (3, 50))
    seconds = np.round(60 * np.arange(50) + [[0], [7], [31]] + jitter, 3)
    history = read(log(**{name: (s, s + 0.5) for name, s in zip("abc", seconds, strict=True)}))
    assert (history.period, history.readings.shape) == (60, (50, 3))
    np.testing.assert_allclose(history.readings.max(axis=1) - 0.5, history.times - EPOCH, atol=1e-3)


def test_a_slow_sensor_is_held_but_its_outage_is_not_filled(read, tmp_path):
    fast = 60 * np.arange(200)
    slow = np.delete(600 * np.arange(20), range(8, 14))
    history = read(log(a=(fast, wave(200)), b=(fast, wave(200, 1)), c=(slow, wave(14, 2))))
    assert [(s.interval, s.stale_after, s.awaited) for s in history.sensors[1:]] == [
        (60, 150, True),
        (600, 1500, False),
    ]
    assert np.isfinite(history.readings[:, 2]).sum() == 14
    held = shown(history, tmp_path)[:, 2]
    assert held[:20].tolist() == np.repeat(wave(2, 2), 10).tolist()
    assert np.isnan(held[96:140]).all() and np.isfinite(held[140:]).all()


def test_a_change_is_held_until_the_next_or_until_it_is_unavailable(read, tmp_path):
    changes = [0, 120, 300, 5000, 5100, 9000, 9600]
    states = ["off", "on", "off", "on", "off", "unavailable", "on"]
    seconds = 60 * np.arange(200)
    text = log("last_changed,entity_id,state", a=(seconds, wave(200)), door=(changes, states))
    history = read(text)
    assert [sensor.awaited for sensor in history.sensors] == [True, False]
    latest = np.searchsorted(changes, history.times - EPOCH, side="right") - 1
    expected = np.array([0, 1, 0, 1, 0, np.nan, 1])[latest]
    np.testing.assert_array_equal(shown(history, tmp_path)[:, 1], expected)


def test_a_nightly_rest_is_held_but_a_single_long_silence_is_an_outage(read):
    days = np.concatenate([86400 * day + 120 * np.arange(300) for day in (0, 1, 2, 7)])
    history = read(log("last_changed,entity_id,state", solar=(days, [*wave(299), 0] * 4)))
    assert 14 * 3600 < history.sensors[0].stale_after < 24 * 3600


def test_empty_cells_of_a_wide_table_stay_empty(read, tmp_path):
    gappy = [value if i % 7 else "" for i, value in enumerate(wave(70))]
    history = read(table({"time": every(60, 70), "a": gappy, "b": wave(70, 1)}))
    assert np.isnan(shown(history, tmp_path)[:, 0]).tolist() == [cell == "" for cell in gappy]


def test_uneven_but_complete_rows_are_each_a_frame(read):
    seconds = np.cumsum(np.random.default_rng(0).integers(1, 120, 80))
    history = read(table({"time": EPOCH + seconds, "a": wave(80), "b": wave(80, 1)}))
    assert column(history, "a") == wave(80)
    assert all(sensor.awaited for sensor in history.sensors)


def test_jittered_rows_with_empty_cells_are_each_a_frame(read):
    seconds = 60 * np.arange(200) + np.random.default_rng(0).integers(-29, 30, 200)
    gappy = [value if i % 7 else "" for i, value in enumerate(wave(200))]
    history = read(table({"time": EPOCH + seconds, "a": gappy, "b": wave(200, 1)}))
    assert column(history, "b") == wave(200, 1)


def test_files_whose_clocks_are_offset_share_frames(read):
    late = every(60, 30, START + timedelta(seconds=20))
    history = read(
        table({"time": every(60, 30), "a": wave(30)}), table({"time": late, "b": wave(30, 1)})
    )
    assert (column(history, "a"), column(history, "b")) == (wave(30), wave(30, 1))


def test_a_row_that_only_logs_an_event_is_no_frame(read):
    text = table({"time": every(3600, 9), "a": wave(9), "event": [""] * 9})
    assert column(read(text + "2024-03-13 02:10:00,,Logged\n"), "a") == wave(9)


@pytest.mark.parametrize("period", [300, 600])
def test_a_longer_period_keeps_the_last_reading_of_each(read, period):
    history = read(table({"time": every(60, 60), "a": wave(60)}), period=period)
    step = period // 60
    assert (history.period, column(history, "a")) == (period, wave(60)[step - 1 :: step])


STEPS = st.sampled_from([1, 1, 7, 20, 29, 30, 47, 48, 60, 60, 61, 89, 90, 151, 500])


@settings(max_examples=400)
@given(
    st.lists(st.tuples(STEPS, st.sampled_from([1, 2, 4, 8]) | st.integers(1, 15)), min_size=1)
    | st.lists(st.tuples(STEPS, st.sampled_from([1, 1, 2, 4, 4, 5, 8])), min_size=25),
    st.lists(st.booleans(), min_size=4, max_size=4),
    st.lists(st.sampled_from([0, 150, 400]), min_size=4, max_size=4),
)
def test_long_form_gets_the_frames_of_the_gateways_framer(steps, awaited, holds):
    described = zip("abcv", awaited, holds, strict=True)
    sensors = [Sensor(name, awaited=each, stale_after=hold) for name, each, hold in described]
    clock = np.cumsum([float(step) for step, _ in steps])
    values = np.where(clock % 5, clock, UNAVAILABLE)
    present = np.array([[mask >> column & 1 for column in range(4)] for _, mask in steps], bool)
    framer = Framer(sensors, 3, 60, burst=60)
    for time, value, row in zip(clock, values, present, strict=True):
        framer.add(0, np.flatnonzero(row).tolist(), [value] * row.sum(), time, time)
    framer.flush()
    expected = framer.take()

    columns = {
        column: Series("", clock[rows], values[rows], wide=False)
        for column, rows in enumerate(present.T)
        if rows.any()
    }
    times, readings = build_frames(columns, sensors, 3, 60)
    np.testing.assert_array_equal(times, expected.times)
    np.testing.assert_array_equal(readings, expected.readings)
