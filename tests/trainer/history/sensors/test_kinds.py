import numpy as np
import pytest

from edge.sensor import Sensor
from tests.histories import timed_table
from trainer.history.sensors.kinds import with_kind

RANDOM = np.random.default_rng(0)
ROWS = 3000
WALK = np.cumsum(RANDOM.normal(size=ROWS))
METER = 500 + np.cumsum(RANDOM.exponential(10, ROWS))
NOISE = RANDOM.normal(size=ROWS)
SWITCH = (np.median(WALK) < WALK).astype(float)


def inferred(name, values, unit=""):
    values = np.array(values, float)
    values[::97] = np.nan
    return with_kind(Sensor(name, unit), [values])


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("s", METER, "counter"),
        ("s", np.append(METER[:2000], METER[:1000] - 500), "counter"),
        ("s", np.round(METER * 20) % 65536, "counter"),
        ("energy_today", METER % 1440, "counter"),
        ("water_meter", METER // 1000, "counter"),
        ("s", (WALK * 15) % 360, "angle"),
        ("s", (NOISE * 30) % 360, "angle"),
        ("wind_direction", RANDOM.uniform(0, 360, ROWS), "angle"),
        ("heading", (WALK * 15) % 360 - 180, "angle"),
        ("Bearing", (300 + np.arange(ROWS) / 10) % 360, "angle"),
        ("course", (340 + np.arange(ROWS) / 90) % 360, "angle"),
        ("s", SWITCH, "state"),
        ("s", RANDOM.integers(0, 4, ROWS), "state"),
        ("fan_stage", RANDOM.integers(1, 4, ROWS), "state"),
    ],
)
def test_counters_angles_and_states_are_recognised(name, values, kind):
    assert inferred(name, values).kind == kind


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("s", WALK),
        ("s", np.linspace(20, 60, ROWS) + NOISE / 50),
        ("oven_temp", np.linspace(20, 200, ROWS)),
        ("s", METER % 1000),
        ("tank_level", METER),
        ("energy", RANDOM.exponential(1, ROWS)),
        ("s", RANDOM.uniform(0, 360, ROWS)),
        ("s", 180 + 180 * np.sin(WALK)),
        ("s", SWITCH * 355 + RANDOM.uniform(0, 5, ROWS)),
        ("bearing", 180 + 30 * NOISE),
        ("direction_valve", 50 + NOISE),
        ("s", np.round(21 + NOISE / 2)),
        ("rain", np.round(RANDOM.exponential(0.3, ROWS))),
    ],
)
def test_a_level_that_resembles_another_kind_stays_a_level(name, values):
    assert inferred(name, values).kind == "level"


def test_a_state_lists_its_values_and_an_angle_its_circle():
    assert inferred("door", SWITCH).states == (0, 1)
    heading = inferred("heading", (WALK * 15) % 360 - 180)
    assert (heading.min, heading.max) == (-180, 180)


@pytest.mark.parametrize(
    ("name", "unit", "values", "bounds"),
    [
        ("RH_1", "", 50 + NOISE, (0, 100)),
        ("valve", "%", 50 + NOISE, (0, 100)),
        ("motor_load", "%", 50 + NOISE, (None, None)),
        ("north_PM2.5", "", 50 + NOISE, (0, None)),
        ("s", "ppm", 500 + NOISE, (0, None)),
        ("s", "", NOISE.clip(0), (0, None)),
        ("CO", "", NOISE, (None, None)),
        ("ch1", "", 5 + NOISE, (None, None)),
        ("outdoor", "°C", NOISE.clip(0), (None, None)),
    ],
)
def test_bounds_are_physical_and_never_contradict_the_readings(name, unit, values, bounds):
    sensor = inferred(name, values, unit)
    assert (sensor.min, sensor.max) == bounds


def test_a_ramp_is_a_level_unless_its_name_says_counter(read):
    ramp = np.round(np.linspace(5, 9, 300), 2)
    history = read(timed_table(s1=ramp, energy=ramp, s2=np.cumsum(RANDOM.uniform(0, 1, 300))))
    assert [sensor.kind for sensor in history.sensors] == ["level", "counter", "counter"]
