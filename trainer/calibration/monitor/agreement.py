"""How the sensors predict one another, and how far they disagree on rows that were held out."""

import numpy as np

from edge.batch import Memory
from edge.monitor.blame import CHECKABLE
from edge.monitor.redundancy import Redundancy
from edge.monitor.residuals import RECENT, ROUGHNESS, SLOW, USUAL, Residuals, limits
from trainer.calibration.monitor.sample import RIDGE, Sample, batches, covariance, folds

# Each row is for one statistic of the residuals. Its extreme is this quantile of the history,
QUANTILES = np.array([0.999, 0.999, 0.999, 1.0])
# and its limit is this many times the extreme, and at least this many errors of the stand-in.
MARGINS = np.array([1.5, 1.5, 1.8, 2.0])[:, None]
LEAST_MULTIPLES = np.array([6.0, 3.5, 3.0, 6.0])[:, None]
# Relations loosen as seasons pass, so a limit is also at least this many deviations...
FLOORS = np.array([1.4, 1.1, 1.2, 1.0])[:, None]
# ...unless this many times the extreme is less, and then never below the last.
STEADY_MARGIN, LEAST_FLOORS = 5.0, np.array([0.4, 0.2, 0.4, 0.4])[:, None]


def complete(values: np.ndarray) -> np.ndarray:
    """`values` [T, P] with each NaN replaced by what the rest of its row suggests."""
    missing = np.isnan(values)
    if not missing.any():
        return values
    filled = np.where(missing, 0, values)
    counts = (~missing).T.astype(float) @ ~missing
    mean = filled.sum(axis=0) / np.maximum(counts.diagonal(), 1)
    centred = (filled - mean) * ~missing
    # Covariances taken pair by pair need not fit together, and the misfit shows how far to trust.
    variances, axes = np.linalg.eigh(centred.T @ centred / np.maximum(counts, 1))
    variances = np.maximum(variances, max(-variances[0], RIDGE))
    model = {"mean": mean, "precision": axes / variances @ axes.T, "optimism": 0 * mean}
    return np.where(missing, Redundancy(model).expect(filled, missing)[0], filled)


def describe_agreement(sample: Sample) -> dict[str, np.ndarray]:
    values, measured = sample.values, ~sample.missing
    residuals = np.empty(values.shape)
    for held_out, others in folds(len(values)):
        expected = Redundancy(_gaussian(values[others])).expect(values[held_out], None)[0]
        residuals[held_out] = (values[held_out] - expected) * measured[held_out]

    model = _gaussian(values)
    missed = (residuals**2).sum(axis=0) / np.maximum(measured.sum(axis=0), 1)
    model["optimism"] = np.maximum(missed - Redundancy(model).complete.error ** 2, 0)
    error, deviation = Redundancy(model).complete.error, np.sqrt(covariance(values).diagonal())
    extremes, roughest, sway = _extremes(values, residuals)
    multiples = np.maximum(MARGINS * extremes / error, LEAST_MULTIPLES)
    # Noise averages out, so a slow bias shows well within it. Unblamed, it would pass for drift.
    rebates = np.zeros(extremes.shape)
    rebates[SLOW] = np.maximum(multiples * error - STEADY_MARGIN * extremes, 0)[SLOW]
    return model | {
        "deviation": deviation,
        "residual_multiples": multiples,
        "residual_rebates": rebates,
        "residual_ordinary": np.maximum(MARGINS * extremes / error, 0.5),
        "residual_floors": np.clip(STEADY_MARGIN * extremes, LEAST_FLOORS, FLOORS),
        "roughest": 1.5 * roughest,
        "sway": sway,
    }


def telling_biases(agreement: dict[str, np.ndarray]) -> np.ndarray:
    """[P] the least bias that the cross-check notices, or 0 for a sensor that it cannot check."""
    error = Redundancy(agreement).complete.error
    return limits(agreement, error)[SLOW] * (error < CHECKABLE * agreement["deviation"])


def _gaussian(values: np.ndarray) -> dict[str, np.ndarray]:
    mean = values.mean(axis=0)
    return {"mean": mean, "precision": np.linalg.inv(covariance(values)), "optimism": 0 * mean}


def _extremes(values: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, ...]:
    """The extreme of each statistic [4, P], the roughest that each reading has been [P], and the
    variance of its own moves over the span of each statistic [4, P]."""
    follower = Residuals(values.shape[1], Memory(1))
    steps, sizes, roughness, moves = np.diff(values, axis=0, prepend=values[:1]), [], [], []
    for batch, rows in batches(len(values)):
        statistics = follower.step(batch, residuals[rows], values[rows], steps[rows], None)
        sizes.append(statistics.sizes.transpose(1, 2, 0))
        roughness.append(statistics.averages[:, ROUGHNESS].max(axis=0))
        moves.append(statistics.averages[:, RECENT] - statistics.averages[:, USUAL])
    slow = np.concatenate(moves).var(axis=0)
    by_statistic = zip(np.concatenate(sizes, axis=2), QUANTILES, strict=True)
    extremes = [np.quantile(size, quantile, axis=1) for size, quantile in by_statistic]
    return (
        np.array(extremes),
        np.max(roughness, axis=0),
        np.array([slow, slow, 0 * slow, steps.var(axis=0)]),
    )
