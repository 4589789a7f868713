"""From a fitted model and its held-out errors to everything that the emulator needs."""

from dataclasses import replace

import numpy as np

from edge.engine.channels import Channels
from edge.engine.runtime import Model
from edge.estimator import Estimator
from trainer.examples import Examples
from trainer.inputs import OWN_VARIANCE, Layout, filled, limits, moments
from trainer.methods.fit import Fit
from trainer.spots import fit_spots

COVERAGE = 0.9
PROBE_ROWS = 32
TEST_ROWS = 4
# A spot reading this many of its ranges outside everything seen is a fault, not news.
IMPLAUSIBLE = 5.0
# Novelty is familiar up to this many times that of all but the history's rarest rows.
FAMILIAR = 2.0


def calibrate(examples: Examples, physical: np.ndarray, fit: Fit) -> Estimator:
    channels = filled(examples.channels.take(examples.columns(physical), axis=1))
    centre, covariance = moments(channels)
    variances, axes = np.linalg.eigh(covariance)
    whitener = axes / np.sqrt(variances + OWN_VARIANCE)
    novelty = np.square((channels[fit.rows] - centre) @ whitener).sum(axis=1)

    model = Model(fit.model)
    probes = _steady(channels[np.linspace(0, len(channels) - 1, PROBE_ROWS, dtype=int)], fit.layout)
    outputs = Channels([examples.sensors[i] for i in fit.virtual])
    columns = np.full((2, len(fit.virtual)), -1)
    columns[0] = np.arange(len(fit.virtual))
    columns[1, outputs.angles] = np.arange(len(fit.virtual), len(outputs.owners))
    spot_ages, spot_weights = fit_spots(examples, fit)
    return Estimator(
        model=fit.model,
        limits=limits(channels),
        spans=fit.layout.spans,
        harmonics=fit.layout.harmonics,
        outputs=columns,
        band=_band(fit.errors),
        leaning=_leaning(model, probes, Channels([examples.sensors[i] for i in physical]), outputs),
        centre=centre,
        whitener=whitener,
        familiar=np.full(len(fit.virtual), FAMILIAR * max(np.quantile(novelty, 0.999), 1.0)),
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


def _steady(channels: np.ndarray, layout: Layout) -> np.ndarray:
    """The features of a plant at rest in each of these rows."""
    rest = channels.shape[1] * len(layout.spans) + 2 * len(layout.harmonics)
    return np.pad(channels, ((0, 0), (0, rest)))


def _leaning(model: Model, probes: np.ndarray, inputs: Channels, outputs: Channels) -> np.ndarray:
    squares = np.zeros((len(inputs.mean), len(outputs.mean)))
    for channel, sensor in enumerate(inputs.owners):
        step = 0.5 * np.eye(1, probes.shape[1], channel)
        moves = (model(probes + step) - model(probes - step))[:, : len(outputs.owners)]
        np.add.at(squares[sensor], outputs.owners, np.square(moves).mean(axis=0))
    return np.sqrt(squares)


def _plausible(examples: Examples, virtual: np.ndarray) -> np.ndarray:
    low = np.fmin.reduce(examples.channels, axis=0)[virtual].astype(float)
    high = np.fmax.reduce(examples.channels, axis=0)[virtual].astype(float)
    margin = IMPLAUSIBLE * np.maximum(high - low, 1.0)
    return np.stack((low - margin, high + margin))
