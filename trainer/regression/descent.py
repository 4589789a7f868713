"""Adam with early stopping, for any network that is a function of its parameters and inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

Parameters = Any  # arrays, nested in lists, tuples or dicts
Forward = Callable[[Parameters, jax.Array], jax.Array]

FEWEST_STEPS_PER_ROUND = 20
MOST_STEPS_PER_ROUND = 200  # with the number of rounds, bounds the time on a long history
MOST_VALIDATION_ROWS = 10_000


@dataclass(frozen=True)
class Schedule:
    """A round is about one pass over the rows, followed by a look at the validation rows."""

    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    batch_rows: int = 256
    rounds: int = 100
    patience: int = 10  # rounds without a better validation error


def descend(
    forward: Forward,
    parameters: Parameters,
    x: np.ndarray,
    y: np.ndarray,
    x_valid: np.ndarray,
    y_valid: np.ndarray,
    seed: int,
    schedule: Schedule,
) -> Parameters:
    """The parameters with the least mean squared error on the validation rows, as NumPy arrays.

    The starting parameters are among the candidates. NaN in `y` is a missing reading. Compiled
    code is reused for the same `forward` object, schedule and shapes.
    """
    rng = np.random.default_rng(seed)
    steps = int(
        np.clip(len(x) // schedule.batch_rows, FEWEST_STEPS_PER_ROUND, MOST_STEPS_PER_ROUND)
    )
    if not np.isfinite(y_valid).any():
        x_valid, y_valid = x, y
    stride = -(-len(x_valid) // MOST_VALIDATION_ROWS)
    validation = _single((x_valid[::stride], y_valid[::stride]))
    x, y = _single((x, y))
    best = parameters = _single(parameters)
    state = _start(parameters, schedule)
    least, stalled = float(_error(parameters, forward, *validation)), 0
    for _ in range(schedule.rounds):
        rows = rng.integers(len(x), size=(steps, schedule.batch_rows))
        parameters, state = _round(parameters, state, x[rows], y[rows], forward, schedule)
        error = float(_error(parameters, forward, *validation))
        stalled += 1
        if error < least:
            best, least, stalled = parameters, error, 0
        if stalled == schedule.patience:
            break
    return _single(best)


def _single(arrays: Any) -> Any:
    return jax.tree.map(lambda array: np.asarray(array, np.float32), arrays)


def _optimiser(schedule: Schedule) -> optax.GradientTransformation:
    return optax.adamw(schedule.learning_rate, weight_decay=schedule.weight_decay)


@partial(jax.jit, static_argnames="schedule")
def _start(parameters: Parameters, schedule: Schedule) -> optax.OptState:
    return _optimiser(schedule).init(parameters)


@partial(jax.jit, static_argnames="forward")
def _error(parameters: Parameters, forward: Forward, x: jax.Array, y: jax.Array) -> jax.Array:
    known = jnp.isfinite(y)
    residuals = jnp.where(known, forward(parameters, x) - y, 0)
    return jnp.square(residuals).sum() / jnp.maximum(known.sum(), 1)


@partial(jax.jit, static_argnames=("forward", "schedule"))
def _round(
    parameters: Parameters,
    state: optax.OptState,
    x: jax.Array,
    y: jax.Array,
    forward: Forward,
    schedule: Schedule,
) -> tuple[Parameters, optax.OptState]:
    def step(carried: Any, batch: Any) -> Any:
        parameters, state = carried
        gradient = jax.grad(_error)(parameters, forward, *batch)
        updates, state = _optimiser(schedule).update(gradient, state, parameters)
        return (optax.apply_updates(parameters, updates), state), None

    return jax.lax.scan(step, (parameters, state), (x, y))[0]
