"""How the sensors predict one another, and how far they disagree on rows that were held out."""

import numpy as np

from edge.batch import Memory
from edge.monitor.crosscheck import JUMP, Residuals
from edge.monitor.redundancy import Redundancy
from trainer.monitoring.sample import RIDGE, Sample, batches, covariance

# For each statistic of the cross-check: the share of the history that lies below its extreme,
# how many times that extreme its limit is, and the least limit in errors of the stand-in.
QUANTILES = np.array([0.999, 0.999, 0.999, 1.0])
MARGINS = np.array([1.5, 1.5, 1.8, 1.6])[:, None]
LEAST_MULTIPLES = np.array([4.0, 3.0, 3.0, 6.0])[:, None]
# A sensor that the others miss by more than this share of its deviation cannot be checked.
CHECKABLE = 0.6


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
    for held_out, others in sample.folds():
        expected = Redundancy(_gaussian(values[others])).expect(values[held_out], None)[0]
        residuals[held_out] = (values[held_out] - expected) * measured[held_out]

    model = _gaussian(values)
    missed = (residuals**2).sum(axis=0) / np.maximum(measured.sum(axis=0), 1)
    model["optimism"] = np.maximum(missed - Redundancy(model).complete.error ** 2, 0)
    error, deviation = Redundancy(model).complete.error, np.sqrt(covariance(values).diagonal())
    multiples = np.maximum(MARGINS * _extremes(sample, residuals) / error, LEAST_MULTIPLES)
    multiples[:, error > CHECKABLE * deviation] = np.inf
    return model | {"deviation": deviation, "residual_limits": multiples}


def _gaussian(values: np.ndarray) -> dict[str, np.ndarray]:
    mean = values.mean(axis=0)
    return {"mean": mean, "precision": np.linalg.inv(covariance(values)), "optimism": 0 * mean}


def _extremes(sample: Sample, residuals: np.ndarray) -> np.ndarray:
    count = residuals.shape[1]
    statistics, sizes = Residuals(count, Memory(1)), np.empty((JUMP + 1, count, len(residuals)))
    for batch, rows in batches(len(residuals)):
        unused = np.zeros(residuals[rows].shape)
        sizes[..., rows] = statistics.step(batch, residuals[rows], unused, unused, None)[
            2
        ].transpose(1, 2, 0)
    return np.array([np.quantile(s, q, axis=1) for s, q in zip(sizes, QUANTILES, strict=True)])
