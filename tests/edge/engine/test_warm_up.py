"""Starts just after the plant has changed mode, when its temperatures lag far behind the rest."""

import numpy as np
import pytest

from edge.bundle import load_bundle
from edge.engine.engine import Engine
from edge.engine.records import Frames, Quality
from firmware_sim.plant import DAY, START, simulate
from testbed.plant_bundle import train_on_a_week

SAVED, RESUMED = 150, 120  # frames before the state is saved, and after it is restored


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return load_bundle(train_on_a_week(tmp_path_factory.mktemp("week")))


def play(engine, plant, physical, starts, frames):
    """Each asset plays `frames` frames from its own start. Returns the results and the truth."""
    rows = np.add.outer(starts, np.arange(frames)).ravel()
    readings, times = plant.values[rows], plant.times[rows]
    readings[:, physical:] = np.nan
    assets = np.arange(len(starts)).repeat(frames)
    return engine.step(Frames(assets, times, times, readings)), plant.values[rows]


@pytest.mark.parametrize("missed", [None, 30, 100, 200, 300])
def test_no_estimate_is_good_and_far_wrong_after_a_start(bundle, missed):
    plant = simulate(10_000, 3, start=START + 30 * DAY).only([s.name for s in bundle.sensors])
    speed, physical = plant.values[:, plant.names.index("pump_speed")], len(bundle.physical)
    starts = 504 + np.flatnonzero(np.abs(speed[504:-RESUMED] - speed[500 : -RESUMED - 4]) > 300)
    engine = Engine(bundle, len(starts))
    if missed:
        play(engine, plant, physical, starts - missed - SAVED, SAVED)
        engine.restart()
    results, truth = play(engine, plant, physical, starts, RESUMED)

    good = results.qualities[:, physical:] == Quality.GOOD
    beyond_band = (np.abs(results.values - truth) - results.bands)[:, physical:]
    in_deviations = beyond_band / [sensor.deviation for sensor in bundle.virtual]
    assert in_deviations[good].max() < 0.6
    assert good[RESUMED - 1 :: RESUMED].mean() > 0.95


@pytest.mark.parametrize("every", [2, 4])
def test_the_moving_averages_fill_when_frames_come_less_often_than_in_the_history(bundle, every):
    plant = simulate(3000, 3, start=START + 30 * DAY).only([s.name for s in bundle.sensors])
    physical, times, truth = len(bundle.physical), plant.times[::every], plant.values[::every]
    readings = truth.copy()
    readings[:, physical:] = np.nan
    results = Engine(bundle).step(Frames(np.zeros(len(times), int), times, times, readings))
    assert not (results.qualities[200:] == Quality.DEGRADED).any()
    assert (np.abs(results.values - truth) <= results.bands)[200:, physical:].mean() > 0.85
