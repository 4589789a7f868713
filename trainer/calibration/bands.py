"""Bands that vary with the operating point: split conformal prediction with a learnt scale.

See Lei et al., "Distribution-Free Predictive Inference for Regression" (2018), on locally weighted
conformal inference. The scale of each estimate's error is a ridge regression of the logarithm of
its absolute error on the model's own features. The band is that scale times

    the 90% quantile of |validation error| / scale

or times the same quantile of the errors on all rows, if that is larger, as it is when the plant
stood idle in the validation rows. Errors are in standard deviations of each sensor.

Shapes: F features, C input channels and V virtual sensors.
"""

import numpy as np

from edge.engine.bands import Scale
from edge.engine.parity import residual_matrix
from edge.engine.runtime import Model
from trainer.dataset.prepare import Dataset
from trainer.dataset.tuning import BandSettings
from trainer.regression.fit import Fit, scaled_errors

COVERAGE = 0.9  # the gateway publishes bands as 90% bands
UNKNOWN_BAND = 2.0  # with no error to go by, the band is the sensor's whole variation


def fit_bands(
    dataset: Dataset,
    fit: Fit,
    mean: np.ndarray,
    whitening: np.ndarray,
    sensitivity: np.ndarray,
    settings: BandSettings,
) -> tuple[np.ndarray, Scale]:
    """The bands [V] at a scale of 1, and the scale.

    `mean` and `whitening` describe the input channels, and `sensitivity` is [C, V].
    """
    every = slice(None, None, len(fit.x) // settings.max_rows + 1)
    x = fit.x[every]
    errors = scaled_errors(dataset, fit.virtual, fit.x_rows[every], Model(fit.model)(x))
    matrix, variances = residual_matrix(whitening)
    shares = sensitivity**2 / (np.square(sensitivity).sum(axis=0) + 1e-12)
    growth = settings.residual_growth * shares / variances[:, None]
    scale = Scale(*_log_linear(x, errors, settings), growth)

    def quantiles(features: np.ndarray, errors: np.ndarray) -> np.ndarray:
        ratios = np.abs(errors) / scale(features, (features[:, : len(mean)] - mean) @ matrix)
        sizes = (column[~np.isnan(column)] for column in ratios.T)
        return np.array([np.quantile(s, COVERAGE) if s.size else np.nan for s in sizes])

    order = fit.x_rows.argsort()
    validated = order[fit.x_rows.searchsorted(fit.rows[every], sorter=order)]
    band = np.maximum(quantiles(fit.x[validated], fit.errors[every]), quantiles(x, errors))
    return np.nan_to_num(band, nan=UNKNOWN_BAND).clip(1e-6), scale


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
    weights = settings.gain * np.linalg.solve(gram, x.T @ logs / counts)
    fitted = x @ weights
    limits = np.stack((fitted.min(axis=0), fitted.max(axis=0)))
    return (weights / spread[:, None]).astype(np.float32), -(mean / spread) @ weights, limits
