"""Calibrating a fitted model: its bands, and the limits within which the gateway trusts it.

    band          the 90% quantile of the absolute validation errors
    distance      the squared Mahalanobis distance of the inputs, (x - mean)' S^-1 (x - mean),
                  with a control limit from the history's own distances
    sensitivity   the RMS over the history of f(x + 1/2) - f(x - 1/2), for one input at a time
    warm-up       the mean square of f(x without its EWMAs) - f(x): the variance that an estimate
                  has in addition while they are still empty

f is the model, and x and f(x) are in standard deviations.
"""

import numpy as np

from edge.engine.channels import Channels
from edge.engine.runtime import Model
from edge.estimator import Estimator
from trainer.calibration.spots import fit_spot_weights
from trainer.calibration.stationarity import slow_shares
from trainer.dataset.imputation import DIAGONAL_LOADING, impute, moments
from trainer.dataset.prepare import SAMPLE_ROWS, Dataset
from trainer.dataset.tuning import CalibrationSettings
from trainer.regression.fit import Fit

COVERAGE = 0.9  # the gateway publishes bands as 90% bands
SENSITIVITY_ROWS = 32  # each costs two runs of the model for every input
TEST_ROWS = 4  # stored in the bundle, for the gateway to check its runtime with


def calibrate(
    dataset: Dataset, physical: np.ndarray, fit: Fit, settings: CalibrationSettings
) -> Estimator:
    """Everything that the gateway needs in order to run `fit.model` on the `physical` sensors."""
    channels = impute(dataset.inputs(physical))
    if fit.virtual.size:
        # The model knows only the rows in which there was something to learn.
        channels = channels[dataset.measured[:, fit.virtual].any(axis=1)]
    mean, covariance = moments(channels)
    variances, axes = np.linalg.eigh(covariance)
    whitening = axes / np.sqrt(variances + DIAGONAL_LOADING)
    sample = channels[:: len(channels) // SAMPLE_ROWS + 1]
    distances = np.square((sample - mean) @ whitening).sum(axis=1)
    limit = settings.distance_factor * max(np.quantile(distances, settings.distance_quantile), 1.0)

    model = Model(fit.model)
    points = fit.sample[:: len(fit.sample) // SENSITIVITY_ROWS + 1]
    outputs = dataset.encoding(fit.virtual)
    columns = np.full((2, len(fit.virtual)), -1)
    columns[0] = np.arange(len(fit.virtual))
    columns[1, outputs.angles] = np.arange(len(fit.virtual), len(outputs.owners))
    spot_ages, spot_weights = fit_spot_weights(dataset, fit, settings)
    band, history = _band(fit.errors), dataset.history
    length = max(float(np.ptp(history.times)), history.period)
    growth = history.timed * settings.ageing_rate * slow_shares(dataset)[fit.virtual]
    return Estimator(
        model=fit.model,
        input_limits=_input_limits(channels, settings.input_headroom),
        ewma_spans=fit.features.ewma_spans,
        harmonics=fit.features.harmonics,
        outputs=columns,
        band=band,
        sensitivity=_sensitivity(model, points, dataset.encoding(physical), outputs),
        warm_up_variance=_warm_up_variance(model, fit, len(mean), outputs),
        ageing=growth * band**2 / length,
        ageing_period=np.array([history.times.max(), settings.ageing_lengths * length]),
        input_mean=mean,
        whitening=whitening,
        distance_limit=np.full(len(fit.virtual), limit),
        plausible=_plausible_range(dataset, fit.virtual, settings.implausible_ranges),
        spot_ages=spot_ages,
        spot_weights=spot_weights,
        test_features=points[:TEST_ROWS],
        test_outputs=model(points[:TEST_ROWS]),
    )


def _band(errors: np.ndarray) -> np.ndarray:
    sizes = (np.abs(column[~np.isnan(column)]) for column in errors.T)
    # With no error to go by, the band is the sensor's whole variation.
    return np.array([max(np.quantile(s, COVERAGE), 1e-6) if s.size else 2.0 for s in sizes])


def _sensitivity(
    model: Model, points: np.ndarray, inputs: Channels, outputs: Channels
) -> np.ndarray:
    """[physical, virtual sensors] by central differences."""
    squares = np.zeros((len(inputs.mean), len(outputs.mean)))
    for channel, sensor in enumerate(inputs.owners):
        step = 0.5 * np.eye(1, points.shape[1], channel)
        changes = (model(points + step) - model(points - step))[:, : len(outputs.owners)]
        np.add.at(squares[sensor], outputs.owners, np.square(changes).mean(axis=0))
    return np.sqrt(squares)


def _warm_up_variance(model: Model, fit: Fit, channels: int, outputs: Channels) -> np.ndarray:
    """[spans, virtual sensors]. EWMAs are zeroed from the longest, which is the last to fill."""
    spans = len(fit.features.ewma_spans)
    warmed_up, features = model(fit.sample), fit.sample.copy()
    variances = np.zeros((spans + 1, len(outputs.mean)))
    for span in reversed(range(spans)):
        features[:, channels * (span + 1) : channels * (span + 2)] = 0
        changes = (model(features) - warmed_up)[:, : len(outputs.owners)]
        np.add.at(variances[span], outputs.owners, np.square(changes).mean(axis=0))
    return -np.diff(np.maximum.accumulate(variances[::-1])[::-1], axis=0)


def _input_limits(channels: np.ndarray, headroom: float) -> np.ndarray:
    low, high = channels.min(axis=0).astype(float), channels.max(axis=0).astype(float)
    return np.stack((low - headroom * (high - low), high + headroom * (high - low)))


def _plausible_range(dataset: Dataset, virtual: np.ndarray, ranges: float) -> np.ndarray:
    low, high = dataset.extremes[:, virtual]
    margin = ranges * np.maximum(high - low, 1.0)
    return np.stack((low - margin, high + margin))
