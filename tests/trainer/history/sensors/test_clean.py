import numpy as np
import pytest

from edge.sensor import Sensor
from tests.histories import column, timed_table, wave

RANDOM = np.random.default_rng(0)
POWER = np.round(RANDOM.normal(0, 400, 300)).tolist()
DUST = np.round(RANDOM.exponential(250, 300).clip(max=999)).tolist()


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
    text = timed_table(a=[*values[:7], code, *values[8:]])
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
    assert column(read(timed_table(meter=values, b=beside)), "meter") == values


def test_a_sentinel_within_a_sensors_range_is_known_from_its_neighbours(read):
    history = read(timed_table(a=[-200] * 40 + POWER[40:], b=[-200] * 40 + wave(260)))
    assert column(history, "a")[:41] == [None] * 40 + POWER[40:41]


def test_a_bundle_tells_a_sentinel_from_a_reading_in_a_recording_too_short_to(read):
    known = (Sensor("air", mean=20, deviation=5), Sensor("power", mean=0, deviation=400))
    text = timed_table(air=[-200] * 9, power=[-200, *wave(8)])
    history = read(text, sensors=known, period=60)
    assert (column(history, "air")[0], column(history, "power")[0]) == (None, -200)


def test_the_user_may_name_a_sentinel_or_deny_them_all(read):
    text = timed_table(a=[85, -9999, *wave(20)])
    assert column(read(text, missing=(85,)), "a")[:2] == [None, None]
    assert column(read(text, infer_missing=False), "a")[:2] == [85, -9999]


def test_a_constant_column_is_no_sensor_but_is_kept_to_be_watched(read, tmp_path):
    (tmp_path / "sheet.csv").write_text("name,device,role\nspare,,ignore\nset [bar],pump,\n")
    columns = {"a": wave(9), "set [bar]": [2.5, -9999, *[2.5] * 7], "spare": [0] * 9}
    history = read(timed_table(**columns, blank=[""] * 9), sheet=tmp_path / "sheet.csv")
    assert history.names == ["a"]
    assert history.constant == (
        Sensor("set [bar]", "bar", "pump", awaited=False, mean=2.5, missing=(-9999,)),
    )
    assert any("only watched for a change" in note.action for note in history.notes)
