"""Bands that vary with the operating point: split conformal prediction with a learnt scale.

See Lei et al., "Distribution-Free Predictive Inference for Regression" (2018), on locally weighted
conformal inference. The scale of each estimate's error is a ridge regression of the logarithm of
its absolute error on the model's own features. The penalty flattens it, so it is raised to
the power that gives the best interval score on the validation rows. The band is that scale times

    the 90% quantile of |validation error| / scale

or times the same quantile of the errors on all rows, if that is larger, as it is when the plant
stood idle in the validation rows. Errors are in standard deviations of each sensor.

Shapes: F features, C input channels and V virtual sensors.
"""

import numpy as np

from edge.engine.bands import Scale
from edge.engine.parity import residual_matrix
from trainer.dataset.prepare import Dataset
from trainer.dataset.tuning import BandSettings
from trainer.regression.fit import Fit, scaled_errors
from trainer.regression.ridge import averaging_weights

COVERAGE = 0.9  # the gateway publishes bands as 90% bands
UNKNOWN_BAND = 2.0  # with no error to go by, the band is the sensor's whole variation


def fit_bands(
    dataset: Dataset,
    fit: Fit,
    mean: np.ndarray,
    whitening: np.ndarray,
    sensitivity: np.ndarray,
    settings: BandSettings,
    weights: np.ndarray | None = None,
) -> tuple[np.ndarray, Scale]:
    """The bands [V] at a scale of 1, and the scale.

    `mean` and `whitening` describe the input channels, and `sensitivity` is [C, V]. The
    `weights` [F, V] of the scale's logarithm are fitted unless they are given.
    """
    every = slice(None, None, len(fit.x) // settings.max_rows + 1)
    x, rows, order = fit.x[every], fit.x_rows[every], fit.x_rows.argsort()
    errors = scaled_errors(dataset, fit.virtual, rows, fit.runnable()(x))
    in_time = dataset.position[fit.rows].argsort(kind="stable")[every]
    later = fit.x[order[fit.x_rows.searchsorted(fit.rows[in_time], sorter=order)]]
    later_errors = fit.errors[in_time]

    matrix, variances = residual_matrix(whitening)
    shares = sensitivity**2 / (np.square(sensitivity).sum(axis=0) + 1e-12)
    growth = settings.residual_growth * shares / variances[:, None]

    def sizes(scale: Scale, features: np.ndarray) -> np.ndarray:
        return scale(features, (features[:, : len(mean)] - mean) @ matrix)

    if weights is None:
        earlier = ~np.isin(rows, fit.rows)
        trial = Scale(*_log_linear(x[earlier], errors[earlier], settings), growth)
        candidates = (sizes(_steepened(trial, gain), later) for gain in settings.gains)
        losses = np.array([_log_losses(later_errors, each, settings.folds) for each in candidates])
        # A sensor has few independent errors to choose by, so the other sensors' count as much.
        pooled = losses.sum(axis=2, keepdims=True) / max(len(fit.virtual), 1)
        gains = settings.gains @ averaging_weights((losses + pooled) / 2, settings.temperature)

        scale = _steepened(Scale(*_log_linear(x, errors, settings), growth), gains)
    else:
        logs = x @ weights
        centre = logs.mean(axis=0)
        limits = np.stack((logs.min(axis=0), logs.max(axis=0))) - centre
        scale = Scale(weights, -centre, limits, growth)
    band = np.maximum(_band(later_errors, sizes(scale, later)), _band(errors, sizes(scale, x)))
    return np.nan_to_num(band, nan=UNKNOWN_BAND).clip(1e-6), scale


def _band(errors: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[V] the multiple of `sizes` that holds 90% of the errors; NaN where there are none."""
    ratios = (column[~np.isnan(column)] for column in (np.abs(errors) / sizes).T)
    return np.array([np.quantile(each, COVERAGE) if each.size else np.nan for each in ratios])


def _log_losses(errors: np.ndarray, sizes: np.ndarray, folds: int) -> np.ndarray:
    """[folds, V] the logarithm of the interval score of bands in proportion to `sizes`."""
    bands = sizes * _band(errors, sizes)
    scores = np.nan_to_num(bands + np.maximum(np.abs(errors) - bands, 0) / (1 - COVERAGE))
    return np.log(np.array([fold.sum(axis=0) for fold in np.array_split(scores, folds)]) + 1e-12)


def _steepened(scale: Scale, gains: np.ndarray | float) -> Scale:
    """The scale with its log-linear part raised to a power."""
    weights, bias, limits, growth = scale
    return Scale((weights * gains).astype(np.float32), bias * gains, limits * gains, growth)


def _log_linear(
    features: np.ndarray, errors: np.ndarray, settings: BandSettings
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weights [F, V] and bias [V] of the scale's logarithm, and its range [2, V]."""
    known, sizes = ~np.isnan(errors), np.nan_to_num(np.abs(errors))
    counts = known.sum(axis=0).clip(1)
    logs = np.log(sizes + settings.error_offset * sizes.sum(axis=0) / counts + 1e-9)
    logs = known * (logs - (known * logs).sum(axis=0) / counts)
    mean, spread = features.mean(axis=0), features.std(axis=0) + settings.least_spread
    x = (features - mean) / spread
    gram = x.T @ x / len(x) + settings.penalty * np.eye(len(mean))
    weights = np.linalg.solve(gram, x.T @ logs / counts)
    fitted = x @ weights
    limits = np.stack((fitted.min(axis=0), fitted.max(axis=0)))
    return weights / spread[:, None], -(mean / spread) @ weights, limits
