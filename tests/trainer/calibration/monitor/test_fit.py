from dataclasses import replace

import numpy as np
import pytest

from edge.engine.records import Quality
from firmware_sim.plant import simulate
from tests.watching import LONE, Watched, fitted, plant, sensors_of, usual_model
from trainer.replay import replay
from trainer.train import Options, train


def with_holes(values):
    return np.where(np.random.default_rng(len(values)).random(values.shape) < 0.2, np.nan, values)


def with_last(column):
    return lambda values: np.column_stack((values[:, :-1], column(values)))


ODDITIES = {
    "one sensor": lambda values: values[:, :1],
    "one switch": lambda values: (values[:, :1] > 0) * 2.0 - 1,
    "a duplicate": with_last(lambda values: values[:, 0]),
    "a constant": with_last(lambda values: 0 * values[:, 0]),
    "a rare switch": with_last(lambda values: 10.0 * (np.arange(len(values)) % 900 > 890)),
    "holes in every row": with_holes,
    "other scales": lambda values: 0.7 * values + 3,
}


@pytest.mark.parametrize("oddity", ODDITIES)
def test_an_odd_history_gives_a_monitor_that_is_quiet_on_more_of_the_same(oddity):
    watched = Watched.trained_on(ODDITIES[oddity](plant(3000, seed=0)))
    seen = watched(ODDITIES[oddity](plant(2000)))
    assert np.isfinite(seen.score).all() and not (seen.anomaly | seen.drift).any()
    assert not seen.fault.any() or oddity == "holes in every row"


@pytest.mark.parametrize("rows", [10, 50, 400])
def test_a_short_history_still_shows_a_gross_anomaly(rows):
    values = plant(rows + 20)
    values[-10:] += np.random.default_rng(0).normal(0, 5, (10, values.shape[1]))
    assert Watched.trained_on(values[:rows])(values[rows:]).anomaly[-1]


def test_a_history_with_holes_still_gives_good_stand_ins():
    truth = plant(200)
    values = truth.copy()
    values[:, 0] = np.nan
    seen = Watched.trained_on(with_holes(plant(3000, seed=0)))(values)
    misses = np.abs(seen.values - truth)[:, 0]
    assert misses.mean() < 0.15 and np.mean(misses < 1.645 * seen.uncertainty[:, 0]) > 0.8


def test_a_sensor_that_only_trended_in_the_history_may_trend_on_but_is_extrapolating():
    values = plant(1000)
    values[:, LONE] = np.arange(1000) / 115 - 1.7 + 0.02 * values[:, LONE]
    seen = Watched.trained_on(values[:400])(values[400:])
    assert seen.story == [] and seen.extrapolating[-400:].all()


def test_a_seed_gives_the_same_model():
    again = fitted(plant(5000, seed=0))[0].arrays()
    assert all(np.array_equal(again[key], array) for key, array in usual_model().arrays().items())


def test_a_change_of_mode_that_the_history_shows_a_few_times_is_no_anomaly():
    def running(rows, seed):
        return 0.1 * plant(rows, seed) + (np.arange(rows) // 2500 % 2 * 2.0 - 1)[:, None]

    assert Watched.trained_on(running(12_000, seed=0))(running(6000, seed=1)).story == []


def test_a_plant_that_wanders_for_hours_has_not_drifted(plant_history):
    history = plant_history.readings
    later = (simulate(10_000).values[len(history) :] - history.mean(axis=0)) / history.std(axis=0)
    sensors = sensors_of(plant_history.names)
    model, _ = fitted((history - history.mean(axis=0)) / history.std(axis=0), sensors)
    assert Watched(model, sensors)(later).story == []


def test_with_every_sensor_kept_the_product_stands_in_for_one_that_fails(plant_history):
    bundle = train(plant_history, Options(physical="all")).bundle
    column = plant_history.names.index("flow")
    readings, truth = plant_history.readings.copy(), plant_history.readings[:, column]
    readings[3000:, column] += 2 * truth.std()
    results = replay(bundle, replace(plant_history, readings=readings))
    assert [(e.kind, e.sensors) for e in results.events] == [("sensor_fault", ("flow",))]
    place = [sensor.name for sensor in bundle.sensors].index("flow")
    misses = np.abs(results.values[:, place] - truth)[3000:]
    assert np.mean(misses < results.bands[3000:, place]) > 0.85 and misses.max() < truth.std() / 4
    assert (results.quality[3000:] == Quality.DEGRADED).all()
