"""How to correct an estimate with a spot reading: a true reading that arrives now and then.

For each age of the last spot reading, the present error is regressed on three things:

    error now = w1 * error then + w2 * EWMA of spot errors + w3 * change of the estimate since then

The regression is ridge on the validation errors, with shrinkage: to a sensor's own second moments
are added those of all sensors and a prior, in proportion to what its own fit leaves unexplained.
The root of the share that is unexplained in the end is the factor by which the band narrows.
"""

import numpy as np

from edge.engine.past import LONGEST_DELAY
from edge.engine.spots import ERROR_EWMA_WEIGHT, evidence
from trainer.dataset.prepare import Dataset
from trainer.dataset.tuning import CalibrationSettings
from trainer.regression.fit import Fit

FEWEST_AGES = 12  # they double from one period, and go on until they cover a late reading
# Where the history is too short to measure an age, no more than this share of the mean error is
# corrected. That halves a lasting offset, and adds at most a quarter to the variance otherwise.
UNMEASURED_WEIGHT = 0.5
EWMA_TERMS = 8  # spot readings; earlier ones have little weight
MAX_CELLS = 150_000  # errors that are regressed for each age, which bounds the time
# The prior's two pseudo-observations, each the three regressors and then the error: an offset that
# lasts, and an estimate that changes while the sensor does not.
LASTING_OFFSET = np.array([1, 1, 0, 1])
CONSTANT_SENSOR = np.array([0, 0, 1, -1])


def fit_spot_weights(
    dataset: Dataset, fit: Fit, settings: CalibrationSettings
) -> tuple[np.ndarray, np.ndarray]:
    """The ages [A] in seconds, and for each the three weights and the band's factor [A, 4, V]."""
    errors, count = fit.errors, len(fit.virtual)
    outputs = dataset.encoding(fit.virtual)
    scores = outputs.scores(dataset.targets(fit.virtual, fit.rows)) - errors
    times, assets = dataset.history.times[fit.rows], dataset.history.assets[fit.rows]
    period = dataset.history.period
    step = max(float(np.median(np.diff(times))), period) if len(times) > 1 else period
    ages = period * 2.0 ** np.arange(max(FEWEST_AGES, np.log2(LONGEST_DELAY / period) + 1))
    weights = np.tile(np.array([0.0, 0, 0, 1])[:, None], (len(ages), 1, count))
    for index, age in enumerate(ages):
        lag = max(round(age / step), 1)
        if lag > len(errors) // 4:
            lasting = weights[max(index - 1, 0), :2].sum(axis=0)
            weights[index:, 1] = lasting.clip(0, UNMEASURED_WEIGHT)
            break
        now = np.arange(lag, len(errors), len(errors) * count // MAX_CELLS + 1)
        now = now[
            (assets[now] == assets[now - lag]) & (times[now] - times[now - lag] < 3 * lag * step)
        ]
        then = now - lag
        movement = outputs.movement(scores[now], scores[then])
        regressors = evidence(errors[then], _error_ewma(errors, then, lag), movement)
        weights[index] = _least_squares(regressors, errors[now], settings)
    return ages, weights


def _error_ewma(errors: np.ndarray, rows: np.ndarray, lag: int) -> np.ndarray:
    """The gateway's EWMA of spot errors, for readings 2 * `lag` rows apart: a mean age of `lag`."""
    total, weight = np.zeros((2, len(rows), errors.shape[1]), np.float32)
    for spot in range(EWMA_TERMS):
        earlier = rows - 2 * lag * spot
        read = (earlier >= 0)[:, None] & ~np.isnan(values := errors[earlier.clip(0)])
        total += (1 - ERROR_EWMA_WEIGHT) ** spot * np.where(read, values, 0)
        weight += np.float32((1 - ERROR_EWMA_WEIGHT) ** spot) * read
    return total / np.maximum(weight, 1)


def _least_squares(
    regressors: np.ndarray, errors: np.ndarray, settings: CalibrationSettings
) -> np.ndarray:
    """[4, V] from regressors [R, V, 3] and the errors [R, V] that they should predict."""
    rows = np.concatenate((regressors, errors[..., None]), axis=2).swapaxes(0, 1).astype(float)
    rows[np.isnan(rows).any(axis=2)] = 0
    own = rows.mT @ rows
    own[:, 3, 3] += 1e-12
    own /= own[:, 3:, 3:].copy()
    prior = settings.spot_offset_prior * np.outer(LASTING_OFFSET, LASTING_OFFSET)
    prior += settings.spot_hold_prior * np.outer(CONSTANT_SENSOR, CONSTANT_SENSOR)
    pooled = own.sum(axis=0) * settings.spot_pooling / max(len(own), 1) + prior
    shrinkage = _unexplained(own, _solve(own, settings.spot_penalty))
    weights = _solve(own + shrinkage[:, None, None] * pooled, settings.spot_penalty)
    return np.vstack((weights.T, np.sqrt(_unexplained(own, weights).clip(1e-4, 1))))


def _solve(moments: np.ndarray, penalty: float) -> np.ndarray:
    return np.linalg.solve(moments[:, :3, :3] + penalty * np.eye(3), moments[:, :3, 3:])[..., 0]


def _unexplained(moments: np.ndarray, weights: np.ndarray) -> np.ndarray:
    residual = np.pad(-weights, ((0, 0), (0, 1)), constant_values=1)
    return np.einsum("vi,vij,vj->v", residual, moments, residual)
