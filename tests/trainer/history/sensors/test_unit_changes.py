import numpy as np
import pytest

from tests.histories import column, every, notes, table, timed_table, wave

RANDOM = np.random.default_rng(0)
ROWS = 6000
NOISE = RANDOM.normal(size=ROWS)
STEADY = 20 + np.sin(np.arange(ROWS) / 40) + NOISE / 10
SOLAR = (5 * np.sin(np.arange(ROWS) * np.pi / 48)).clip(0) * RANDOM.uniform(0.5, 1, ROWS)
METER = 5000 + np.cumsum(RANDOM.exponential(1, ROWS))
LATER = np.arange(ROWS) >= 4001


def history_of(read, name, values, **options):
    return read(timed_table(**{name: np.round(values, 6), "b": wave(ROWS)}), **options)


@pytest.mark.parametrize(
    ("values", "factor", "said"),
    [
        (STEADY, 1000, "leaps a thousandfold at 2024-03-15 18:41"),
        (STEADY, 0.001, "drops a thousandfold at 2024-03-15 18:41"),
        (-STEADY, 100, "leaps a hundredfold at 2024-03-15 18:41"),
        (METER, 0.001, "drops a thousandfold at 2024-03-15 18:41"),
        (SOLAR, 1000, "leaps a thousandfold at 2024-03-15 19:1"),
        (NOISE, 1000, "leaps a thousandfold at 2024-03-15 18:4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_sensor_whose_unit_changes_is_not_learnt(read, values, factor, said):
    history = history_of(read, "a", np.where(LATER, values * factor, values))
    assert history.names == ["b"] and f"a: {said}" in notes(history)


def test_a_change_may_be_to_fahrenheit_or_be_undone_later(read):
    history = history_of(read, "temp", np.where(LATER, STEADY * 1.8 + 32, STEADY))
    assert "temp: leaps as from °C to °F at 2024-03-15 18:41" in notes(history)
    spell = np.where(np.roll(LATER, -1500), STEADY * 1000, STEADY)
    assert history_of(read, "a", spell).names == ["b"]


@pytest.mark.parametrize(
    "values",
    [
        np.where(LATER, 4000, 4) + NOISE / 10,
        np.where(LATER, STEADY * 1000, 0),
        np.where(LATER, 1000, 1),
        np.where(np.arange(ROWS) // 300 % 2, STEADY * 100, STEADY),
        np.where(LATER, METER - METER[4000], METER * 100),
        10 ** np.linspace(3, -6, ROWS) * (1 + NOISE / 50),
    ],
    ids=["starts", "from zero", "setpoint", "cycles", "meter reset", "vacuum"],
)
def test_a_real_change_of_level_is_learnt(read, values):
    assert history_of(read, "a", values).names == ["a", "b"]


def test_the_user_can_settle_a_leap(read, tmp_path):
    values = np.where(LATER, STEADY * 1000, STEADY)
    assert "a" in history_of(read, "a", values, exclude="2024-03-15 18:41..").names
    (tmp_path / "sheet.csv").write_text("name,kind\na,level\n")
    assert "a" in history_of(read, "a", values, sheet=tmp_path / "sheet.csv").names


def test_a_stated_change_of_unit_is_converted_or_missing_with_a_note(read):
    rows = {"time": every(60, 5), "sensor": ["a"] * 5, "value": [1, 2, 3000, 4, 5]}
    history = read(table({**rows, "unit": ["kW", "kW", "W", "kW", "hp"]}))
    assert column(history, "a") == [1, 2, 3, 4, None]
    assert "1 reading in W; converted to kW" in notes(history) and "in hp" in notes(history)


def test_the_assets_of_a_fleet_are_read_in_one_unit(read):
    rows = {"time": every(60, 2) * 2, "asset": list("xxyy"), "sensor": ["a"] * 4}
    history = read(table({**rows, "value": [1000, 2000, 3, 4], "unit": ["W", "W", "kW", "kW"]}))
    assert (history.sensors[0].unit, column(history, "a")) == ("kW", [1, 2, 3, 4])
