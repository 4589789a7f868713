"""Conditional-mean imputation: filling gaps under a multivariate Gaussian model.

The data are T rows of C channels (standardised sensor values), with NaN for a gap.

With precision matrix P, the centred missing values m of a row whose observed values are o solve

    P[m, m] x[m] = -P[m, o] x[o]

Stochastic imputation adds noise of variance 1 / P[i, i] to each.
"""

import numpy as np

from trainer.dataset.prepare import SAMPLE_ROWS, chunks

# Added to each channel's variance, so that the covariance of exact copies can be inverted.
DIAGONAL_LOADING = 0.01
CONJUGATE_GRADIENT_STEPS = 8  # exact for a row with up to this many gaps, and close with more


def moments(channels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean [C] and covariance [C, C] of channels with gaps, by pairwise deletion."""
    sample = channels[:: len(channels) // SAMPLE_ROWS + 1]
    known = (~np.isnan(sample)).astype(np.float32)
    mean = np.nansum(sample, axis=0, dtype=float) / np.maximum(known.sum(axis=0), 1)
    centred = np.nan_to_num(sample - mean.astype(np.float32))
    # Each correlation uses variances from the rows where both are known, so it is within -1 and 1.
    squared, gaps = centred**2, ~known.all(axis=0)
    squares = squared.sum(axis=0, dtype=float)[:, None].repeat(len(mean), axis=1)
    squares[:, gaps] = squared.T @ known.compress(gaps, axis=1)
    products = (centred.T @ centred).astype(float)
    correlation = products / np.sqrt(squares * squares.T + 1e-20)
    scales = np.sqrt(squares.diagonal() / np.maximum(known.sum(axis=0), 1))
    # Pairwise deletion can give negative eigenvalues, which no covariance has.
    variances, axes = np.linalg.eigh(correlation * np.outer(scales, scales))
    return mean, (axes * variances.clip(0)) @ axes.T


def impute(channels: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
    """[T, C] with each NaN replaced by its expected value, given the rest of its row.

    With `rng` the imputation is stochastic, so that a sensor which is often missing does not look
    easy to estimate.
    """
    incomplete = np.flatnonzero(np.isnan(channels).any(axis=1))
    if not incomplete.size:
        return channels
    mean, covariance = moments(channels)
    precision = np.linalg.inv(covariance + DIAGONAL_LOADING * np.eye(len(mean))).astype(np.float32)
    complete = channels.copy()
    for part in chunks(len(incomplete), len(mean) // 4):
        rows = incomplete[part]
        gaps = np.isnan(channels[rows])
        centred = np.nan_to_num(channels[rows] - mean.astype(np.float32))
        values = _conditional_mean(centred, gaps, precision)
        if rng:
            values += rng.standard_normal(values.shape) / np.sqrt(precision.diagonal())
        complete[rows] = np.where(gaps, values + mean, channels[rows])
    return complete


def _conditional_mean(values: np.ndarray, gaps: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Conjugate gradients on every row at once, so that any pattern of gaps costs the same."""
    direction = residual = -(values @ precision) * gaps
    norm = (residual * residual).sum(axis=1, keepdims=True)
    for _ in range(CONJUGATE_GRADIENT_STEPS):
        product = (direction @ precision) * gaps
        step = norm / ((direction * product).sum(axis=1, keepdims=True) + 1e-12)
        values, residual = values + step * direction, residual - step * product
        norm, previous = (residual * residual).sum(axis=1, keepdims=True), norm
        direction = residual + norm / (previous + 1e-12) * direction
    return values
