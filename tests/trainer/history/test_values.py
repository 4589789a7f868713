import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.sensor import Sensor
from tests.histories import column, every, table, wave
from trainer.history.numbers import parse_number

RANDOM = np.random.default_rng(0)
POWER = np.round(RANDOM.normal(0, 400, 300)).tolist()
DUST = np.round(RANDOM.exponential(250, 300).clip(max=999)).tolist()


def sensors(**columns):
    return table({"time": every(60, len(next(iter(columns.values())))), **columns})


@given(
    st.integers(-(10**12), 10**12),
    st.sampled_from([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\xa0"), (".", "'")]),
)
def test_a_number_reads_back_in_every_convention(hundredths, marks):
    text = f"{hundredths / 100:,.2f}".translate(dict(zip(b".,", marks, strict=True)))
    assert parse_number(text, ".") == parse_number(text, ",") == (hundredths / 100, "")


@pytest.mark.parametrize("text", ["1_0", "1N.50", "12:30", "1.2.3", "1,23,4.5", "<0.5", "0x1F"])
def test_what_only_resembles_a_number_is_none(text):
    assert parse_number(text) is None


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["ON", "off", "unavailable", "On"], [1, 0, None, 1]),
        (["True", "False", "", "1"], [1, 0, None, 1]),
        (["Running", "Stopped", "Running"], [1, 0, 1]),
        (["2.5", "OFF", "#DIV/0!", "NaN", "-inf", "3"], [2.5, None, None, None, None, 3]),
        (["\u22122", "(3)", "4-", "\uff15\uff0e5"], [-2, -3, -4, 5.5]),
    ],
)
def test_words_are_states_or_missing_readings(read, cells, values):
    assert column(read(sensors(a=cells, b=wave(len(cells)))), "a") == values


@pytest.mark.parametrize(
    ("values", "code"),
    [
        (wave(300), -9999),
        (wave(300), 999),
        (wave(300), -127),
        (wave(300), 3276.7),
        (wave(300), -3.4028235e38),
        (wave(300), float(np.float32(-999.9))),
        (wave(300, level=1000), 65535),
        (DUST, -200),
        (POWER, -9999),
        ([0, 1] * 150, -999),
        ([0, 1] * 150, 9999),
        ([0] * 100 + wave(200, level=2900), 9999),
    ],
    ids=lambda value: "" if isinstance(value, list) else str(value),
)
def test_a_sentinel_is_a_missing_reading(read, values, code):
    text = sensors(a=[*values[:7], code, *values[8:]])
    assert column(read(text), "a") == [*values[:7], None, *values[8:]]


@pytest.mark.parametrize(
    "values",
    [
        [*POWER[1:], -200],
        np.clip(POWER, -200, None).tolist(),
        DUST,
        [*wave(299, level=1000), 999],
        [*wave(299, level=-196), -200],
        [0, -200, 0, 100] * 75,
        [0, 999] * 150,
        [0, 65535] * 150,
        [*range(9700, 9999), 9999],
    ],
    ids=lambda values: str(values[-1]),
)
def test_a_measurement_that_equals_a_usual_sentinel_is_kept(read, values):
    beside = [-200, 999, *wave(298)]
    assert column(read(sensors(meter=values, b=beside)), "meter") == values


def test_a_sentinel_within_a_sensors_range_is_known_from_its_neighbours(read):
    history = read(sensors(a=[-200] * 40 + POWER[40:], b=[-200] * 40 + wave(260)))
    assert column(history, "a")[:41] == [None] * 40 + POWER[40:41]


def test_a_bundle_tells_a_sentinel_from_a_reading_in_a_recording_too_short_to(read):
    known = (Sensor("air", mean=20, deviation=5), Sensor("power", mean=0, deviation=400))
    text = sensors(air=[-200] * 9, power=[-200, *wave(8)])
    history = read(text, sensors=known, period=60)
    assert (column(history, "air")[0], column(history, "power")[0]) == (None, -200)


def test_the_user_may_name_a_sentinel_or_deny_them_all(read):
    text = sensors(a=[85, -9999, *wave(20)])
    assert column(read(text, missing=(85,)), "a")[:2] == [None, None]
    assert column(read(text, infer_missing=False), "a")[:2] == [85, -9999]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Satz", range(4711, 4741)),
        ("RECORD", [*range(500, 520), *range(10)]),
        ("Unnamed: 0", [0, 1, 2] * 10),
        ("__index_level_0__", np.arange(30) / 2),
        ("hour", [0] * 15 + [1] * 15),
        ("id", range(7, 97, 3)),
        ("Unnamed: 0", RANDOM.permutation(30)),
        ("unix_time", range(1710288000, 1710289800, 60)),
        ("Elapsed (s)", range(0, 1800, 60)),
    ],
)
def test_bookkeeping_is_no_sensor(read, name, values):
    assert read(sensors(a=wave(30), **{name: values})).names == ["a"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("operating_hours", range(5000, 5030)),
        ("gas", range(30)),
        ("s1", range(30)),
        ("machine", wave(30)),
        ("min", [4, 9, 2] * 10),
        ("day", [0, 1, 1] * 10),
        ("x [kWh]", range(30)),
        ("bottles", np.cumsum(RANDOM.integers(1, 3, 30))),
        ("NO", RANDOM.choice(200, 30, replace=False)),
        ("index", wave(30)),
        ("n", RANDOM.integers(1400, 1410, 30)),
        ("run time", np.arange(30) / 60),
        ("channel", wave(30)),
    ],
)
def test_a_measurement_is_not_taken_for_bookkeeping(read, name, values):
    assert read(sensors(a=wave(30, 1), **{name: values})).names == ["a", name]


def test_a_first_column_that_counts_the_rows_is_no_sensor_whatever_its_name(read):
    assert read(table({"Løbenr": range(30), "time": every(60, 30), "a": wave(30)})).names == ["a"]


def test_a_ramp_is_a_level_unless_its_name_says_counter(read):
    ramp = np.round(np.linspace(5, 9, 300), 2)
    history = read(sensors(s1=ramp, energy=ramp, s2=np.cumsum(RANDOM.uniform(0, 1, 300))))
    assert [sensor.kind for sensor in history.sensors] == ["level", "counter", "counter"]
