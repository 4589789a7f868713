"""What MCStream earns: each case is run with it, and with `modes=0`, which turns it off."""

from functools import cache

import numpy as np
import pytest

from edge.events import Severity
from tests.watching import NAMES, Watched, fitted, plant

OFF, IDLE, LOADED = range(3)
LEVELS = np.array(
    [
        [-1.2] * 9,
        [0.4, 0.4, -0.3, -0.3, 0.5, 0.5, -0.4, -0.4, 0],
        [1.6, 1.6, 1.9, 1.9, 1.5, 1.5, 1.9, 1.9, 1.8],
    ]
)
SPREADS = np.array([0.02, 0.05, 0.35])
NEW_MODE = np.array([3, -3, 3, -3, 4, 4, 0, 0, 5.0])
ANOMALY = [("anomaly", "start"), ("anomaly", "end")]

seeds = pytest.mark.parametrize("seed", [1, 2, 3])


def machine(states, seed):
    """Each state has its own levels, and the machine is the rougher the harder it works."""
    noise = np.random.default_rng(100 + seed).normal(0, 0.7, (len(states), len(NAMES)))
    return LEVELS[states] + SPREADS[states, None] * (plant(len(states), seed) + noise)


def shifts(count, length=250):
    return np.tile([OFF, IDLE, LOADED, IDLE], count).repeat(length)


@cache
def machine_model(**settings):
    return fitted(machine(shifts(5), seed=0), **settings)[0]


@cache
def steady_model(**settings):
    return fitted(plant(4000, seed=0), **settings)[0]


def test_training_tells_off_idle_and_loaded_apart():
    states = shifts(1)
    values = machine(states, seed=1)
    modes = machine_model().modes_of(values)
    usual = np.array([np.bincount(modes[states == s]).argmax() for s in (OFF, IDLE, LOADED)])
    assert len(set(usual)) == 3 and (modes == usual[states]).mean() > 0.99
    assert not machine_model(modes=0).modes_of(values).any()


@seeds
def test_starting_loading_and_stopping_raise_nothing(seed):
    assert Watched(machine_model())(machine(shifts(2, length=400), seed)).story == []


@seeds
def test_a_roughness_that_is_normal_under_load_is_an_anomaly_at_idle_only_with_modes(seed):
    values = machine(np.full(600, IDLE), seed)
    values[300:360] += np.random.default_rng(seed).normal(0, 0.22, (60, len(NAMES)))
    seen = Watched(machine_model())(values)
    assert seen.story == ANOMALY and seen.anomaly[310:360].all()
    assert Watched(machine_model(modes=0))(values).story == []


@seeds
def test_a_new_mode_is_learnt_live_so_that_an_upset_in_it_is_an_event_of_its_own(seed):
    values = plant(1000, seed)
    values[200:] += NEW_MODE
    values[800:830, [0, 2, 5]] += 3 * np.sin(np.arange(30) + 1.0)[:, None]

    seen = Watched(steady_model())(values)
    assert seen.drift[500:].all() and not seen.anomaly[500:800].any()
    assert [(e.kind, e.state) for e in seen.events if e.time >= 800] == ANOMALY

    without = Watched(steady_model(modes=0))(values)
    assert without.anomaly[200:].all()
    assert [e for e in without.events if e.time >= 800] == []


def test_learning_more_new_modes_than_there_are_places_keeps_working():
    watched, rng = Watched(steady_model(modes=2)), np.random.default_rng(0)
    for seed in range(1, 6):
        seen = watched(plant(500, seed) + rng.permutation(NEW_MODE))
        assert seen.anomaly[:50].any() and not seen.anomaly[400:].any()
        assert seen.drift[-1] and seen.severity[-1] >= Severity.LOW
