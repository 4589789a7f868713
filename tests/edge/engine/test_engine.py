from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.batch import Batch
from edge.engine.bands import InputFlaws
from edge.engine.engine import Engine
from edge.engine.records import UNAVAILABLE, Frames, Quality
from edge.engine.settings import Settings
from edge.engine.virtual import VirtualSensors
from edge.memory import Memory
from tests.examples import history_of, names, pairs, part
from trainer.replay import join, replay
from trainer.train import Options, train

A, B, LONE, A2, B2 = range(5)


@pytest.fixture(scope="module")
def bundle():
    options = Options(physical=3, keep=("a", "b", "lone"), regressor="lbfr")
    bundle = train(history_of(pairs()), options).bundle
    assert names(bundle.sensors) == ["a", "b", "lone", "a2", "b2"]
    return bundle


@pytest.fixture
def live(bundle):
    """Forty rows of the physical sensors, with columns in the bundle's order."""
    columns = pairs()
    history = history_of({name: columns[name] for name in names(bundle.sensors)})
    return part(history, slice(1000, 1040), only=names(bundle.physical))


def test_estimates_are_good_and_right_from_the_first_frame(bundle, live):
    results = replay(bundle, live)
    assert (results.quality == Quality.GOOD).all()
    np.testing.assert_array_equal(results.values[:, :3], live.readings[:, :3])
    np.testing.assert_allclose(results.values[:, A2], pairs()["a2"][1000:1040], atol=0.8)
    assert np.isnan(results.bands[:, :3]).all()
    assert (results.bands[:, 3:] > 0).all()


def test_a_silent_sensor_is_held_until_stale_and_spoils_only_what_depends_on_it(bundle, live):
    live.readings[10:, A] = np.nan
    results = replay(bundle, live)
    assert (results.values[10:13, A] == live.readings[9, A]).all()
    assert results.substituted[:, A].tolist() == [False] * 13 + [True] * 27
    assert (results.quality[13:] == Quality.DEGRADED).all()
    assert (results.qualities[13:, A2] != Quality.GOOD).all()
    assert np.isnan(results.values[-1, A2]) or results.bands[-1, A2] > 2 * results.bands[0, A2]
    assert (results.qualities[:, B2] == Quality.GOOD).all()


def test_with_no_input_every_value_is_unknown(bundle, live):
    live.readings[10] = UNAVAILABLE
    results = replay(bundle, live)
    assert results.quality[10] == Quality.UNKNOWN
    assert np.isnan(results.values[10]).all()


def test_after_a_restart_every_input_is_stale_until_heard(bundle, live):
    engine = Engine(bundle)
    live.readings[1, B] = np.nan
    first, second = (
        Frames(live.assets[rows], live.times[rows], live.times[rows], live.readings[rows])
        for rows in (slice(0, 1), slice(1, 2))
    )
    engine.step(first)
    engine.restart()
    assert engine.step(second).substituted.tolist() == [[False, True, False]]


@settings(max_examples=40)
@given(st.floats(allow_nan=False), st.integers(1, 20))
def test_no_input_however_far_out_gives_a_wild_estimate_marked_good(bundle, value, rows):
    history = part(history_of(pairs()), slice(1000, 1040), only=("a", "b", "lone"))
    history.readings[10 : 10 + rows, 0] = value
    results = replay(bundle, history)
    good = results.values[results.qualities[:, A2] == Quality.GOOD, A2]
    assert (np.abs(good - 50) < 4 * 7).all()
    assert not np.isinf(results.values).any()


def test_the_model_follows_an_input_no_further_than_its_limits(bundle):
    model = VirtualSensors(bundle, bundle.estimators[0], bundle.virtual, Memory(1), Settings())
    channels, times = np.array([[50.0, 0, 0], [500.0, 0, 0]]), np.ones(2)
    unread = np.full((2, 2), np.nan)
    batch = Batch(np.zeros(2, int))
    estimates = model.step(batch, times, times, times, channels, InputFlaws(), unread)
    np.testing.assert_allclose(*estimates.own.values, atol=1e-4)


@settings(max_examples=15)
@given(st.lists(st.integers(1, 299), max_size=30), st.integers(0, 99))
def test_results_do_not_depend_on_batches_or_on_other_assets(plant_training, cuts, seed):
    bundle, history = plant_training.bundle, plant_training.history
    rng = np.random.default_rng(seed)
    readings = history.readings[:300, [history.names.index(n) for n in names(bundle.sensors)]]
    readings[:, len(bundle.physical) :][rng.random(300) < 0.9] = np.nan
    readings[100:160, seed % 5] = np.nan
    readings[rng.random(readings.shape) < 0.03] = np.nan
    readings[50:120, -1], readings[150:280, -2], readings[200, -3] = 0, bundle.virtual[-2].mean, 0
    assets, times = rng.integers(2, size=300), history.times[:300]

    def run(rows, edges):
        engine = Engine(bundle, 2)
        pieces = (rows[start:end] for start, end in pairwise(edges))
        return join(
            [engine.step(Frames(assets[p], times[p], times[p], readings[p])) for p in pieces]
        )

    own = np.flatnonzero(assets == 1)
    alone, mixed = run(own, [0, len(own)]), run(np.arange(300), sorted({0, *cuts, 300}))
    for name in ("values", "bands", "qualities", "score"):
        found = getattr(mixed, name)[mixed.assets == 1]
        np.testing.assert_allclose(found, getattr(alone, name), rtol=1e-4, atol=1e-5)
