"""Random NumPy programs must give the same results when they are replayed on other inputs."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.batch import Batch
from edge.engine.jit import Jit
from edge.engine.settings import JitSettings
from edge.tracing.arrays import primitive, speculate

WEIGHTS = np.random.default_rng(0).normal(size=(4, 4)) / 2


@dataclass(frozen=True)
class Pair:
    x: np.ndarray
    y: np.ndarray


@primitive
def rolled(x):
    return np.roll(x, 1)


def written(x, key, value):
    x[key] = value
    return x


def speculated(x, y):
    speculate(mask := x > 0)
    return mask * y + (mask | (y > 1))


def through_a_view(x, y):
    view = x[:, 1:3]
    view += y[:, :2]
    return y.copy()


# Each takes two [1, 4] arrays, and may write to the first.
OPERATIONS = [
    lambda x, y: x + y,
    lambda x, y: x * 1 - 0,
    lambda x, y: x.copy(),
    lambda x, y: x[:, ::-1],
    lambda x, y: x[:, np.array([2, 2, 0, 1])],
    lambda x, y: x.take(np.array([3, 0, -1, 1]), 1),
    lambda x, y: x @ WEIGHTS,
    lambda x, y: np.zeros((1, 4), like=x),
    lambda x, y: np.ones((1, 4), like=x) * y.sum(axis=1, keepdims=True),
    lambda x, y: np.where(x > y, x, 0.0),
    lambda x, y: np.where((x > 0).any(axis=1)[:, None], y, x),
    lambda x, y: np.maximum(x, y, out=x),
    lambda x, y: np.concatenate((x[:, 2:], y[:, :2]), axis=1),
    lambda x, y: np.stack((x, y), axis=1).swapaxes(1, 2).reshape(1, 8)[:, 2:6],
    lambda x, y: np.sort(x, axis=1).clip(-1, 1),
    lambda x, y: (x > 0).astype(np.int8) + y.astype(np.float32).astype(float),
    lambda x, y: x - y if (x > 1).any() else x * (x > 1),
    lambda x, y: y + (x < 1) if (x < 1).all() else -y,
    lambda x, y: x + y if x.any() else y - x,
    lambda x, y: rolled(x),
    lambda x, y: written(x, y > 0, 2.0),
    lambda x, y: written(x, ..., y),
    lambda x, y: written(x, np.s_[:, 1:], x[:, :-1]),
    lambda x, y: written(x, np.s_[:, 0], 5.0),
    lambda x, y: written(x, y > 0, y[y > 0]),
    speculated,
    through_a_view,
]
STEPS = st.tuples(st.integers(0, len(OPERATIONS) + 1), st.integers(0, 99), st.integers(0, 99))


def stage_of(program, state):
    def stage(batch, pair):
        arrays = [pair.x.copy(), pair.y.copy()]
        for number, *operands in program:
            x, y = (arrays[each % len(arrays)] for each in operands)
            if number < len(OPERATIONS):
                arrays.append(OPERATIONS[number](x, y))
            else:
                arrays.append(batch.scan(state, 0.5, x) if number % 2 else batch.previous(state, x))
        return (Pair(np.concatenate(arrays, axis=1), arrays[-1]),)

    return stage


@settings(max_examples=300)
@given(st.lists(STEPS, min_size=1, max_size=12), st.integers(0, 99))
def test_a_replayed_program_gives_the_same_results_and_state(program, seed):
    rng, states = np.random.default_rng(seed), np.zeros((2, 3, 4))
    direct = stage_of(program, states[0])
    jit = Jit([stage_of(program, states[1])], JitSettings(1, 1))
    inputs = rng.normal(size=(6, 2, 1, 4)) + rng.choice([-3, 0, 3], (6, 2, 1, 1))
    for pair in [*inputs, *inputs, *inputs + rng.normal(0, 0.1, inputs.shape)]:
        batch = Batch(rng.integers(3, size=1))
        (expected,), (found,) = direct(batch, Pair(*pair)), jit(batch, Pair(*pair))
        np.testing.assert_allclose(found.x, expected.x, 1e-6, 1e-6)
        np.testing.assert_allclose(found.y, expected.y, 1e-6, 1e-6)
        np.testing.assert_allclose(*states, 1e-6, 1e-6)
    assert all(jit.hits)


@given(st.lists(STEPS, min_size=1, max_size=8), st.lists(STEPS, min_size=1, max_size=8))
def test_a_second_stage_gets_the_result_of_whichever_path_the_first_took(first, second):
    def stages():
        one, two = (stage_of(each, np.zeros((1, 4))) for each in (first, second))
        return one, lambda batch, pair: two(batch, Pair(pair.y, pair.x[:, -8:-4]))

    (one, two), jit, batch = stages(), Jit(stages(), JitSettings(1, 1)), Batch(np.zeros(1, int))
    inputs = np.random.default_rng(0).normal(np.arange(-3, 4)[:, None, None, None], 1, (7, 2, 1, 4))
    for pair in [*inputs] * 4:
        (expected,), (found,) = two(batch, *one(batch, Pair(*pair))), jit(batch, Pair(*pair))
        np.testing.assert_allclose(found.x, expected.x, 1e-6, 1e-6)
    assert all(jit.hits)


def test_single_numbers_give_what_numpy_gives():
    def stage(batch, pair):
        x, y, low, high = pair.x, pair.y, pair.x < pair.y, pair.x > pair.y
        numbers = x + y, x - y, x * y, x / y, x * low, np.maximum(x, y), np.minimum(x, y)
        flags = x >= y, x == y, x != y, low & high, low | high, ~low, low + low, x.astype(bool)
        return (Pair(np.concatenate((*numbers, np.where(low, x, y))), np.concatenate(flags)),)

    jit, batch = Jit([stage], JitSettings(1, 1)), Batch(np.zeros(1, int))
    for x, y in product([2.5, -1e308, 0.0, np.inf, -np.inf, np.nan], repeat=2):
        pair = Pair(np.array([x]), np.array([y]))
        with np.errstate(all="ignore"):
            np.testing.assert_equal(vars(jit(batch, pair)[0]), vars(stage(batch, pair)[0]))
    assert jit.hits == [jit.frames - 1]


@pytest.mark.parametrize(
    "escape",
    [
        lambda batch, x: np.array(x.tolist()),
        lambda batch, x: written(np.empty((1, 4)), ..., x),
        lambda batch, x: np.ones((1, 4)).__iadd__(x),
        lambda batch, x: x * float(x[0, 0]),
        lambda batch, x: x + WEIGHTS[batch.assets],
        lambda batch, x: (np.copyto(mask := x > 0, True), x * mask)[1],
    ],
)
def test_what_cannot_be_traced_runs_in_the_ordinary_way(escape):
    jit = Jit([lambda batch, pair: (Pair(escape(batch, pair.x), pair.y),)], JitSettings(1, 1))
    for asset, x in enumerate(np.random.default_rng(0).normal(size=(4, 1, 4))):
        batch = Batch(np.array([asset]))
        np.testing.assert_array_equal(jit(batch, Pair(x, x))[0].x, escape(batch, x))
    assert jit.hits == [0]


def test_a_frame_that_leaves_the_recorded_paths_has_its_effects_once():
    count, seen = np.zeros((1, 1)), []

    def stage(batch, pair):
        total = batch.scan(count, 1.0, np.ones((1, 1)))
        batch.defer(lambda _, x: seen.append(x.item()), pair.x)
        return (Pair(total, -pair.x if (pair.x < 0).any() else pair.x),)

    jit, values = Jit([stage], JitSettings(1, 2)), [1.0, 2.0, 3.0, -4.0, 5.0, -6.0, -7.0]
    results = [jit(Batch(np.zeros(1, int)), Pair(*np.full((2, 1), value)))[0] for value in values]
    assert [(each.x.item(), each.y.item()) for each in results] == [(n, n) for n in range(1, 8)]
    assert seen == values
    assert jit.hits == [3]
