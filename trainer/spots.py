"""How much a spot reading of each age says about the present error."""

import numpy as np

from edge.engine.spots import ERROR_EWMA_WEIGHT, evidence
from trainer.examples import Examples
from trainer.methods.fit import Fit

AGES = 2 ** np.arange(12)  # periods
EARLIER_SPOTS = 8  # that the running mean of errors is taken over
MOST_CELLS = 150_000
PENALTY = 1e-3
# Weights fitted to one sensor's held-out errors transfer badly to later ones. So each sensor also
# learns from the others, and from two things that happen in time: a lasting offset, and an
# estimate that moves while the sensor does not. Each is a row of evidence and its error.
POOLED = 1.0
OFFSET, STILLNESS = np.array([1, 1, 0, 1]), np.array([0, 0, 1, -1])
EXPECTED = 0.5 * np.outer(OFFSET, OFFSET) + 0.2 * np.outer(STILLNESS, STILLNESS)


def fit_spots(examples: Examples, fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """`Estimator.spot_ages` and `.spot_weights`, by least squares on the held-out errors."""
    errors, count = fit.errors, len(fit.virtual)
    outputs = examples.channels_of(fit.virtual)
    scores = outputs.scores(examples.targets(fit.virtual, fit.rows)) - errors
    times, assets = examples.history.times[fit.rows], examples.history.assets[fit.rows]
    period = examples.history.period
    step = max(float(np.median(np.diff(times))), period) if len(times) > 1 else period
    weights = np.tile(np.array([0.0, 0, 0, 1])[:, None], (len(AGES), 1, count))
    for index, age in enumerate(AGES * period):
        lag = max(round(age / step), 1)
        if lag > len(errors) // 4:
            break
        now = np.arange(lag, len(errors), len(errors) * count // MOST_CELLS + 1)
        now = now[
            (assets[now] == assets[now - lag]) & (times[now] - times[now - lag] < 3 * lag * step)
        ]
        then = now - lag
        movement = outputs.movement(scores[now], scores[then])
        known = evidence(errors[then], _mean_error(errors, then, lag), movement)
        weights[index] = _least_squares(known, errors[now])
    return AGES * period, weights


def _mean_error(errors: np.ndarray, rows: np.ndarray, lag: int) -> np.ndarray:
    """As the gateway would have it, had spots come at such a rate that `lag` is their mean age."""
    total, weight = np.zeros((2, len(rows), errors.shape[1]), np.float32)
    for spot in range(EARLIER_SPOTS):
        earlier = rows - 2 * lag * spot
        read = (earlier >= 0)[:, None] & ~np.isnan(values := errors[earlier.clip(0)])
        total += (1 - ERROR_EWMA_WEIGHT) ** spot * np.where(read, values, 0)
        weight += np.float32((1 - ERROR_EWMA_WEIGHT) ** spot) * read
    return total / np.maximum(weight, 1)


def _least_squares(known: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """[4, V] from evidence [R, V, 3] and the errors [R, V] that it should predict."""
    rows = np.concatenate((known, errors[..., None]), axis=2).swapaxes(0, 1).astype(float)
    rows[np.isnan(rows).any(axis=2)] = 0
    own = rows.mT @ rows
    own[:, 3, 3] += 1e-12
    own /= own[:, 3:, 3:].copy()
    # The less a sensor's own past explains, the more it borrows.
    borrowed = own.sum(axis=0) * POOLED / max(len(own), 1) + EXPECTED
    weights = _solve(own + _unexplained(own, _solve(own))[:, None, None] * borrowed)
    return np.vstack((weights.T, np.sqrt(_unexplained(own, weights).clip(1e-4, 1))))


def _solve(moments: np.ndarray) -> np.ndarray:
    return np.linalg.solve(moments[:, :3, :3] + PENALTY * np.eye(3), moments[:, :3, 3:])[..., 0]


def _unexplained(moments: np.ndarray, weights: np.ndarray) -> np.ndarray:
    residual = np.pad(-weights, ((0, 0), (0, 1)), constant_values=1)
    return np.einsum("vi,vij,vj->v", residual, moments, residual)
