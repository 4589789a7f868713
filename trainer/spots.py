"""How much a spot reading of each age says about the present error."""

import numpy as np

from edge.engine.spots import NEWEST, evidence
from trainer.examples import Examples
from trainer.methods.fit import Fit

AGES = 2 ** np.arange(12)  # periods
EARLIER_SPOTS = 8  # that the running mean of errors is taken over
MOST_CELLS = 150_000
SHRINKAGE = 1e-3


def fit_spots(examples: Examples, fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """`Estimator.spot_ages` and `.spot_weights`, by least squares on the held-out errors."""
    errors, count = fit.errors, len(fit.virtual)
    scores = examples.channels[fit.rows].take(fit.virtual, axis=1) - errors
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
        known = evidence(errors[then], _mean_error(errors, then, lag), scores[now] - scores[then])
        weights[index] = _least_squares(known, errors[now])
    return AGES * period, weights


def _mean_error(errors: np.ndarray, rows: np.ndarray, lag: int) -> np.ndarray:
    """As the gateway would have it, had spots come at such a rate that `lag` is their mean age."""
    total, weight = np.zeros((2, len(rows), errors.shape[1]), np.float32)
    for spot in range(EARLIER_SPOTS):
        earlier = rows - 2 * lag * spot
        read = (earlier >= 0)[:, None] & ~np.isnan(values := errors[earlier.clip(0)])
        total += (1 - NEWEST) ** spot * np.where(read, values, 0)
        weight += np.float32((1 - NEWEST) ** spot) * read
    return total / np.maximum(weight, 1)


def _least_squares(known: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """[4, V] from evidence [R, V, 3] and the errors [R, V] that it should predict."""
    usable = ~np.isnan(known).any(axis=2) & ~np.isnan(errors)
    x = np.where(usable[..., None], known, 0).swapaxes(0, 1).astype(float)
    y = np.where(usable, errors, 0).T[..., None].astype(float)
    before = np.square(y).sum(axis=(1, 2)) + 1e-12
    ridge = (SHRINKAGE + 1 / np.maximum(usable.sum(axis=0), 1)) * before
    weights = np.linalg.solve(x.mT @ x + ridge[:, None, None] * np.eye(3), x.mT @ y)
    after = np.square(y - x @ weights).sum(axis=(1, 2)) + 1e-12
    return np.vstack((weights[..., 0].T, np.sqrt(after / before)))
