"""What real plants and their sensors do, and what the monitor should make of it."""

import re
from dataclasses import replace

import numpy as np
import pytest

from edge.events import Severity, iso_time
from tests.examples import ar1
from tests.watching import LONE, NAMES, A, B, Watched, fitted, plant, sensors_of

seeds = pytest.mark.parametrize("seed", [1, 2, 3])


def starts(seen, kind=None):
    return [e for e in seen.events if e.state == "start" and kind in (None, e.kind)]


def measuring(history, **described):
    """The monitor of a history in the sensors' own units, as a function of readings in them."""
    means, deviations = np.nanmean(history, axis=0), np.nanstd(history, axis=0)
    sensors = tuple(
        replace(sensor, mean=mean, deviation=deviation)
        for sensor, mean, deviation in zip(sensors_of(**described), means, deviations, strict=True)
    )
    watched = Watched(fitted((history - means) / deviations, sensors)[0], sensors)
    return lambda readings: watched((readings - means) / deviations)


def held(values, lost):
    """As the gateway sees lost readings: the last one stands for three frames, then is stale."""
    rows = np.arange(len(values))[:, None]
    latest = np.maximum.accumulate(np.where(lost, 0, rows))
    return np.where(rows - latest > 3, np.nan, np.take_along_axis(values, latest, axis=0))


@seeds
@pytest.mark.parametrize("decimals", [1, 0])
def test_readings_rounded_more_coarsely_than_the_history_blame_nobody(seed, decimals):
    def readings(rows, seed):
        """a1 is nearly constant: it varies by less than the step that it is later rounded to."""
        return np.round(50.03 + plant(rows, seed) * np.r_[0.04, [2.0] * 8], 3)

    watch = measuring(readings(4000, seed=0))
    assert watch(np.round(readings(3000, seed), decimals)).faulty == []


def windy(rows, seed):
    """a1 and a2 are twin anemometers, which both read 0 in a calm."""
    readings = plant(rows, seed)
    readings[:, :2] = np.round((2 + 2.5 * readings[:, :2]).clip(0), 2)
    readings[:, 2:4] = np.column_stack([ar1(rows, 100 + seed), ar1(rows, 200 + seed)])
    return readings


@seeds
def test_an_anemometer_dead_at_its_idle_value_is_named_while_its_twin_reads_wind(seed):
    readings = windy(1500, seed)
    death = 500 + np.argmax(readings[500:, 0] == 0)  # in a calm, so that it makes no jump
    readings[death:, 0] = 0
    seen = measuring(windy(4000, seed=0))(readings)
    assert seen.faulty == ["a1"] and seen.events[0].time >= death
    wind = death + np.flatnonzero(readings[death:, 1] > 5)
    assert seen.substituted[wind, 0].mean() > 0.9


@seeds
def test_anemometers_that_idle_together_in_a_long_calm_are_sound(seed):
    readings = windy(1500, seed)
    readings[500 + np.argmax(~readings[500:, :2].any(axis=1)) :, :2] = 0
    assert measuring(windy(4000, seed=0))(readings).faulty == []


@seeds
def test_a_rain_gauge_starts_no_run_of_drift(seed):
    def rainy(rows, seed):
        readings, cloud = plant(rows, seed), ar1(rows, 300 + seed, 0.85)
        showers = np.random.default_rng(seed).lognormal(0, 0.8, rows)
        readings[:, LONE] = np.round((cloud - 1.7).clip(0) * 3 * showers, 1)
        return readings

    hourly_for_a_year = rainy(8760, seed)
    assert (hourly_for_a_year[:, LONE] == 0).mean() > 0.9
    seen = measuring(rainy(8760, seed=0))(hourly_for_a_year)
    assert len(starts(seen, "drift")) <= 1 and seen.faulty == []


@seeds
def test_gaps_like_those_of_the_history_raise_nothing(seed):
    def gappy(rows, seed):
        rng, lost = np.random.default_rng(seed), np.zeros((rows, len(NAMES)), bool)
        for row, sensor in np.argwhere(rng.random(lost.shape) < 0.023):
            lost[row + 1 : row + 1 + rng.geometric(1 / 6), sensor] = True
        return held(plant(rows, seed), lost), lost

    values, lost = gappy(1750, seed)
    assert 0.11 < lost.mean() < 0.15
    assert Watched.trained_on(gappy(5000, seed=0)[0])(values, fresh=~lost).story == []


@seeds
@pytest.mark.parametrize(
    ("bumped", "kind"), [([0], "sensor_fault"), ([0, 2, 5], "anomaly"), ([LONE], "anomaly")]
)
def test_a_bump_is_the_same_kind_of_event_at_ten_times_the_rate(seed, bumped, kind):
    values = plant(400, seed)
    values[200:230, bumped] += 8
    usual = Watched(period=60.0)(values, elapsed=60.0)
    quick = Watched(period=60.0)(values.repeat(10, axis=0), elapsed=6.0)
    assert {e.kind for e in usual.events} == {e.kind for e in quick.events} == {kind}


def test_a_device_that_drops_out_is_one_event():
    values = plant(600)
    for late, sensor in enumerate(range(4, 7)):  # it sends its sensors in turn
        values[200 + late : 400 + late, sensor] = np.nan
    sensors = sensors_of(**{name: {"device": "plc"} for name in ("b1", "b2", "b3")})
    seen = Watched(sensors=sensors)(values)
    assert seen.story == [("sensor_fault", "start"), ("sensor_fault", "end")]
    assert set(seen.events[0].sensors) == {"b1", "b2", "b3"} and "plc" in seen.events[0].message


@seeds
def test_a_season_that_moves_the_sensors_along_their_relations_is_no_alarm(seed):
    values, season = plant(6000, seed), 2 * np.sin(np.linspace(0, 2 * np.pi, 6000))[:, None]
    values[:, A] += season
    values[:, B] -= season / 2
    assert Watched()(values).severity.max() <= Severity.LOW


@seeds
def test_a_lasting_steady_change_sinks_to_a_notice_and_a_new_anomaly_shows_on_top(seed):
    values = plant(4000, seed)
    values[200:] += [3, -3, 3, -3, 4, 4, 0, 0, 5]
    values[3500:3530, [0, 2, 5]] += 3 * np.sin(np.arange(30) + 1.0)[:, None]
    watched = Watched()
    before, after = watched(values[:3500]), watched(values[3500:])
    assert (before.severity[200:1000] > Severity.LOW).all()
    assert (before.severity[3000:] == Severity.LOW).all()
    assert before.drift[500:].all() and after.drift.all()
    assert after.story == [("anomaly", "start"), ("anomaly", "end")]
    assert after.severity[5] > Severity.LOW and after.severity[-1] == Severity.LOW


@seeds
@pytest.mark.parametrize("cycle", [3, 12, 40])
def test_a_fault_of_the_process_opens_at_most_five_episodes(seed, cycle):
    """A sticking valve makes three sensors swing, each a little after the one before."""
    values = plant(1000, seed)
    phases = 2 * np.pi * np.arange(800)[:, None] / cycle - [0, 0.8, 1.6]
    values[200:, [0, 4, LONE]] += [3, 2, 2] * np.sin(phases)
    seen = Watched()(values)
    assert 1 <= len(starts(seen)) <= 5
    assert seen.anomaly[220:].mean() > 0.9


@seeds
def test_losing_a_tenth_of_the_readings_at_random_raises_nothing(seed):
    lost = np.random.default_rng(seed).random((2000, len(NAMES))) < 0.1
    lost[0] = False
    assert Watched()(held(plant(2000, seed), lost), fresh=~lost).story == []


@seeds
@pytest.mark.parametrize(("sign", "side"), [(1, "above"), (-1, "below")])
def test_wear_is_drift_that_says_which_sensor_how_much_and_since_when(seed, sign, side):
    values, wear = plant(4000, seed), np.r_[np.zeros(1000), np.linspace(0, 1.2, 3000)]
    values[:, 1] += sign * wear
    seen = Watched(sensors=sensors_of(a2={"unit": "bar", "mean": 50, "deviation": 10}))(values)
    assert {event.kind for event in seen.events} == {"drift"} and seen.drift[-1]
    first = seen.events[0]
    assert first.sensors[0] == "a2" and first.time > 1000
    told = re.match(rf"Since (\S+), a2 reads (\S+) bar {side} what the other", first.message)
    assert told, first.message
    assert iso_time(1000) <= told[1] < iso_time(first.time)
    assert float(told[2]) == pytest.approx(10 * wear[int(first.time)], rel=0.4)
    assert first.message.index("Inspect the machine") < first.message.index("retrain")
