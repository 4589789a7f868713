"""Overdue and unconfirmed readings, and a doubtful clock. a2 follows a, b2 b, and daily the sun."""

from dataclasses import replace

import numpy as np
import pytest

from edge.engine.engine import Engine
from edge.engine.records import Frames, Quality
from tests.examples import PERIOD, history_of, names, pairs, part
from trainer.replay import replay
from trainer.train import Options, train

A, B, A2, B2, DAILY = range(5)


@pytest.fixture(scope="module")
def plant():
    columns = pairs(9000)
    daily = np.sin(2 * np.pi * PERIOD * np.arange(9000) / 86400) + 0.05 * columns["lone"]
    return history_of({name: columns[name] for name in ("a", "b", "a2", "b2")} | {"daily": daily})


@pytest.fixture(scope="module")
def bundle(plant):
    options = Options(keep=("a", "b"), emulate=("a2", "b2", "daily"), tolerance=("50%",))
    bundle = train(part(plant, slice(8000)), options).bundle
    assert names(bundle.sensors) == plant.names
    return bundle


@pytest.fixture
def live(plant):
    return part(plant, slice(8000, None), only=("a", "b"))


def step(bundle, live, **doubts):
    return Engine(bundle).step(Frames(live.assets, live.times, live.times, live.readings, **doubts))


@pytest.mark.parametrize(
    "lost", [np.random.default_rng(0).random(1000) < 0.1, np.arange(1000) % 3 > 0]
)
def test_bands_widen_with_the_age_of_a_held_input_and_keep_their_coverage(
    plant, bundle, live, lost
):
    intact = replay(bundle, live)
    live.readings[lost, A] = np.nan
    results = replay(bundle, live)
    inside = np.abs(results.values - plant.readings[8000:]) <= results.bands
    assert inside[lost & (results.qualities[:, A2] == Quality.GOOD), A2].mean() >= 0.85
    assert inside[lost, A].mean() >= 0.85
    assert (results.qualities[lost, A] == Quality.DEGRADED).all()
    np.testing.assert_allclose(results.bands[:, B2], intact.bands[:, B2], rtol=0.1)


@pytest.mark.parametrize(
    "described", [{"interval": 3 * PERIOD, "stale_after": 450}, {"stale_after": 1e5}]
)
def test_a_sensor_that_is_held_as_it_was_in_the_history_adds_nothing(bundle, live, described):
    slow = replace(bundle.physical[A], awaited=False, **described)
    bundle = replace(bundle, physical=(slow, bundle.physical[B]))
    live.readings[:, A] = live.readings[::3, A].repeat(3)[:1000]
    intact = replay(bundle, live)
    live.readings[np.arange(1000) % 3 > 0, A] = np.nan
    results = replay(bundle, live)
    np.testing.assert_allclose(results.bands, intact.bands, rtol=1e-6)
    assert (results.qualities[:, A] == Quality.GOOD).all()


def test_what_depends_on_an_unconfirmed_reading_is_not_good(bundle, live):
    steady = replace(bundle.physical[A], awaited=False, stale_after=1e5)
    bundle = replace(bundle, physical=(steady, bundle.physical[B]))
    live.readings[-1, A] = np.nan
    unconfirmed = np.zeros((1000, 2), bool)
    unconfirmed[-2:, A] = True
    results = step(bundle, live, unconfirmed=unconfirmed)
    assert not results.qualities[-2].any()  # a fresh reading needs no confirming
    assert results.qualities[-1, [A, B, A2, B2]].tolist() == [1, 0, 1, 0]
    assert results.bands[-1, A2] > 10 * results.bands[-2, A2]
    assert results.quality[-1] == Quality.DEGRADED


def test_a_doubtful_clock_spoils_only_what_depends_on_the_time_of_day(bundle, live):
    doubtful = np.arange(1000) >= 500
    results, plain = step(bundle, live, doubtful_clock=doubtful), step(bundle, live)
    assert (results.qualities[500:, DAILY] == Quality.DEGRADED).all()
    assert (results.bands[500:, DAILY] > 1).all()
    assert not results.qualities[500:, :DAILY].any()
    np.testing.assert_array_equal(results.bands[:500], plain.bands[:500])
    np.testing.assert_array_equal(results.bands[:, :DAILY], plain.bands[:, :DAILY])
