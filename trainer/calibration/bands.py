"""From a fitted model and its held-out errors to everything that the emulator needs."""

from dataclasses import replace

import numpy as np

from edge.engine.channels import Channels
from edge.engine.runtime import Model
from edge.estimator import Estimator
from trainer.examples import Examples
from trainer.inputs import OWN_VARIANCE, SAMPLE_ROWS, filled, limits, moments
from trainer.methods.fit import Fit
from trainer.promise import slowness
from trainer.spots import fit_spots

COVERAGE = 0.9
PROBE_ROWS = 32
TEST_ROWS = 4
# A spot reading this many of its ranges outside everything seen is a fault, not news.
IMPLAUSIBLE = 5.0
# Novelty is familiar up to this many times that of all but the history's rarest rows.
FAMILIAR = 2.0
# The part of a sensor that is slow goes on wandering after the history ends. Were all of it slow,
# its squared band would grow by this share in each span of the history, for this many spans.
AGEING = 3.0
OLDEST = 4


def calibrate(examples: Examples, physical: np.ndarray, fit: Fit) -> Estimator:
    channels = filled(examples.channels.take(examples.columns(physical), axis=1))
    if fit.virtual.size:
        # The model knows only the rows in which there was something to learn.
        channels = channels[examples.true[:, fit.virtual].any(axis=1)]
    centre, covariance = moments(channels)
    variances, axes = np.linalg.eigh(covariance)
    whitener = axes / np.sqrt(variances + OWN_VARIANCE)
    sample = channels[:: len(channels) // SAMPLE_ROWS + 1]
    novelty = np.square((sample - centre) @ whitener).sum(axis=1)

    model = Model(fit.model)
    probes = fit.sample[:: len(fit.sample) // PROBE_ROWS + 1]
    outputs = examples.channels_of(fit.virtual)
    columns = np.full((2, len(fit.virtual)), -1)
    columns[0] = np.arange(len(fit.virtual))
    columns[1, outputs.angles] = np.arange(len(fit.virtual), len(outputs.owners))
    spot_ages, spot_weights = fit_spots(examples, fit)
    band, history = _band(fit.errors), examples.history
    span = max(float(np.ptp(history.times)), history.period)
    return Estimator(
        model=fit.model,
        input_limits=limits(channels),
        ewma_spans=fit.layout.spans,
        harmonics=fit.layout.harmonics,
        outputs=columns,
        band=band,
        sensitivity=_leaning(model, probes, examples.channels_of(physical), outputs),
        warm_up_variance=_cold(model, fit, len(centre), outputs),
        ageing=history.timed * AGEING * slowness(examples)[fit.virtual] * band**2 / span,
        ageing_period=np.array([history.times.max(), OLDEST * span]),
        input_mean=centre,
        whitening=whitener,
        distance_limit=np.full(len(fit.virtual), FAMILIAR * max(np.quantile(novelty, 0.999), 1.0)),
        plausible=_plausible(examples, fit.virtual),
        spot_ages=spot_ages,
        spot_weights=spot_weights,
        test_features=probes[:TEST_ROWS],
        test_outputs=model(probes[:TEST_ROWS]),
    )


def blind(estimator: Estimator, fit: Fit) -> Estimator:
    """The estimator with the model that has not seen the later rows."""
    return replace(
        estimator, model=fit.trial, test_outputs=Model(fit.trial)(estimator.test_features)
    )


def _band(errors: np.ndarray) -> np.ndarray:
    sizes = (np.abs(column[~np.isnan(column)]) for column in errors.T)
    # With no error to go by, the band is the sensor's whole variation.
    return np.array([max(np.quantile(s, COVERAGE), 1e-6) if s.size else 2.0 for s in sizes])


def _leaning(model: Model, probes: np.ndarray, inputs: Channels, outputs: Channels) -> np.ndarray:
    squares = np.zeros((len(inputs.mean), len(outputs.mean)))
    for channel, sensor in enumerate(inputs.owners):
        step = 0.5 * np.eye(1, probes.shape[1], channel)
        moves = (model(probes + step) - model(probes - step))[:, : len(outputs.owners)]
        np.add.at(squares[sensor], outputs.owners, np.square(moves).mean(axis=0))
    return np.sqrt(squares)


def _cold(model: Model, fit: Fit, channels: int, outputs: Channels) -> np.ndarray:
    """Blanks the moving averages one by one, from the longest, which is the last to fill."""
    warm, blanked = model(fit.sample), fit.sample.copy()
    variances = np.zeros((len(fit.layout.spans) + 1, len(outputs.mean)))
    for span in reversed(range(len(fit.layout.spans))):
        blanked[:, channels * (span + 1) : channels * (span + 2)] = 0
        moves = (model(blanked) - warm)[:, : len(outputs.owners)]
        np.add.at(variances[span], outputs.owners, np.square(moves).mean(axis=0))
    return -np.diff(np.maximum.accumulate(variances[::-1])[::-1], axis=0)


def _plausible(examples: Examples, virtual: np.ndarray) -> np.ndarray:
    low, high = examples.extremes[:, virtual]
    margin = IMPLAUSIBLE * np.maximum(high - low, 1.0)
    return np.stack((low - margin, high + margin))
