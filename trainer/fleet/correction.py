"""One asset's correction to the model that its fleet shares.

With x the features, f the shared model and y the asset's true readings, the correction is a ridge
regression of the residual on the features and on the model's outputs, times a shrinkage factor:

    c(x) = k * ridge(y - f(x) on [x, f(x)])

The outputs are regressors so that an asset can rescale the curves that the fleet has learnt. For a
history of n rows, each output's k is an empirical Bayes (credibility) weight:

    k = n / (n + noise / signal)

The signal is the mean square of what an asset truly needs corrected, and noise / n that of the
mistakes in a ridge fit to n rows. Both are measured on the fleet: see `evidence`. So an asset
with a short history stays near the shared model where machines are alike, and departs from it where
they differ. One that differs more than the others do has the signal that its own validation shows.

As for a single plant, fits to the first 60% and 80% of the rows are validated on the next 20%.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edge.engine.channels import Channels
from edge.engine.runtime import Model
from edge.estimator import Estimator
from edge.fleet import CORRECTION_TYPE, corrected, regressors
from edge.sensor import Sensor
from trainer.dataset.constraints import unlearnable
from trainer.dataset.features import FeatureSet
from trainer.dataset.imputation import impute
from trainer.dataset.options import Options
from trainer.dataset.prepare import Dataset, prepare
from trainer.dataset.tuning import FleetSettings
from trainer.history.table import History
from trainer.regression.cross_validation import BLOCKS
from trainer.regression.fit import Fit, Predictor, error_floor, scaled_errors
from trainer.regression.hybrid import Linear, Samples
from trainer.regression.samples import learning_count, learning_rows

MIN_ROWS = 50  # leaves a row for each block of the cross-validation in the first fit


@dataclass(frozen=True)
class SharedModel:
    """The model of a whole fleet, as a worker needs it."""

    inputs: tuple[Sensor, ...]  # with the fleet's means and standard deviations
    estimated: tuple[Sensor, ...]
    features: FeatureSet
    model: bytes
    validation_model: bytes  # fitted without the last fifth of any asset's rows
    columns: np.ndarray  # the model's output for each channel of the estimated sensors
    estimator: Estimator | None = None  # with the parts of a calibration that all assets share
    evidence: np.ndarray | None = None  # [2, outputs] signal and noise; None for no shrinkage

    @property
    def sensors(self) -> tuple[Sensor, ...]:
        return self.inputs + self.estimated

    @property
    def input_indices(self) -> np.ndarray:
        return np.arange(len(self.inputs))

    @property
    def estimated_indices(self) -> np.ndarray:
        return np.arange(len(self.inputs), len(self.sensors))

    def dataset(self, history: History) -> Dataset:
        """One asset's rows of `sensors`, on the fleet's scales."""
        history = history.only([history.names.index(sensor.name) for sensor in self.sensors])
        dataset = prepare(history, {sensor.name: sensor for sensor in self.sensors})
        # An estimate stops at zero only where the gateway, which goes by the fleet, stops it.
        pairs = zip(dataset.sensors, self.sensors, strict=True)
        sensors = tuple(
            replace(own, non_negative=fleet.non_negative and min(own.seen, default=0) >= 0)
            for own, fleet in pairs
        )
        return without_absent(
            replace(dataset, sensors=sensors), self.input_indices, history.present
        )

    def predictor(self, model: bytes, correction: np.ndarray) -> Predictor:
        """From features to the corrected channels of the estimated sensors."""
        run = Model(model)
        return lambda x: corrected(x, run(x), correction)[:, self.columns]


class Corrected(NamedTuple):
    """An asset's correction, and the errors that it leaves."""

    fit: Fit
    correction: np.ndarray  # to the shared model
    validation_correction: np.ndarray  # to its validation model, fitted without the held-out rows


def without_absent(dataset: Dataset, inputs: np.ndarray, present: np.ndarray) -> Dataset:
    """The dataset with `inputs` at their mean in the assets where they are not `present`."""
    absent = (~present & np.isin(np.arange(len(dataset.sensors)), inputs))[:, dataset.owners]
    if not absent.any():
        return dataset
    return replace(dataset, channels=np.where(absent[dataset.history.assets], 0, dataset.channels))


def fit_correction(dataset: Dataset, shared: SharedModel, options: Options) -> Corrected:
    """`dataset` is from `shared.dataset`. A sensor with too few readings gets no correction."""
    estimated, (x, y, rows) = shared.estimated_indices, _samples(dataset, shared, options)
    second = learning_count(dataset.held_out[rows])
    first = max(second * 3 // 4, BLOCKS)
    folds = slice(first, second), slice(second, None)

    early = _Residuals(x, y, shared, shared.validation_model, options)
    fits = [early.ridge(slice(fold.start)) for fold in folds]
    signals = [early.moments(weights, fold)[0] for weights, fold in zip(fits, folds, strict=True)]
    counts = (~np.isnan(dataset.targets(estimated))).sum(axis=0)
    corrections = [
        early.stored(
            weights * _shrinkage(shared, signals[0], counts * fold.start / len(x), options.fleet)
        )
        for weights, fold in zip(fits, folds, strict=True)
    ]
    final = _Residuals(x, y, shared, shared.model, options)
    shrinkage = _shrinkage(shared, (signals[0] + signals[1]) / 2, counts, options.fleet)
    correction = final.stored(final.ridge(slice(None)) * shrinkage)

    predictors = [shared.predictor(shared.validation_model, each) for each in corrections]
    outputs = np.vstack([run(x[fold]) for run, fold in zip(predictors, folds, strict=True)])
    fit = Fit(
        virtual=estimated,
        features=shared.features,
        model=shared.model,
        validation_model=shared.validation_model,
        rows=rows[first:],
        errors=scaled_errors(dataset, estimated, rows[first:], outputs),
        x=x,
        x_rows=rows,
        error_floor=error_floor(dataset, estimated, rows, predictors[1], x),
        predictor=shared.predictor(shared.model, correction),
    )
    return Corrected(fit, correction, corrections[1])


def evidence(dataset: Dataset, shared: SharedModel, options: Options) -> np.ndarray:
    """[2, channels] the signal and the noise, from an asset that the shared model has not seen.

    A ridge fit c to a short stretch is compared with the residuals r of the other rows. The mean of
    r c is the signal, and the rest of the mean of c^2 is noise. NaN for a sensor that it lacks.
    """
    x, y, rows = _samples(dataset, shared, options)
    residuals = _Residuals(x, y, shared, shared.validation_model, options)
    # The rows may have been thinned, and a stretch needs one for each block of its fit.
    stride = np.ptp(rows) / len(rows)
    length = max(min(round(options.fleet.short_rows / stride), len(x) // 3), BLOCKS)
    found = []
    for start in (len(x) // 5, len(x) * 3 // 5):
        stretch = np.arange(start, start + length)
        others = np.delete(np.arange(len(x)), stretch)
        found.append(residuals.moments(residuals.ridge(stretch), others))
    signal, squares = np.mean(found, axis=0)
    both = np.stack((signal, (squares - signal) * length * stride))
    return np.where(np.isnan(y).all(axis=0), np.nan, both)


def _samples(
    dataset: Dataset, shared: SharedModel, options: Options
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The features and the targets to learn from, in time order, and the dataset's row of each."""
    inputs = shared.input_indices
    estimated = shared.estimated_indices
    most = options.fleet.member_rows
    rows = np.arange(0, len(dataset.channels), len(dataset.channels) // most + 1)
    if dataset.measured[:, estimated].any():
        usable = learning_rows(dataset, inputs, estimated, replace(options.model, max_rows=most))
        rows = usable if len(usable) >= MIN_ROWS else rows
    x, filled = shared.features.compute_filled(dataset, impute(dataset.inputs(inputs)), rows)
    if filled.sum() >= max(MIN_ROWS, len(rows) / 2):
        x, rows = x[filled], rows[filled]
    y = dataset.targets(estimated, rows)
    y[:, unlearnable(dataset)[dataset.owners[dataset.columns(estimated)]]] = np.nan
    return x, y, rows


class _Residuals:
    """What one of the shared models leaves unexplained of an asset's rows."""

    def __init__(
        self, x: np.ndarray, y: np.ndarray, shared: SharedModel, model: bytes, options: Options
    ) -> None:
        outputs, channels = Model(model)(x), len(Channels(shared.inputs).owners)
        self._regressors, self._columns = regressors(x, outputs), shared.columns
        self._settings = replace(options.model, sparse_share=options.fleet.sparse_share)
        self._outputs, residuals = outputs.shape[1], y - outputs[:, shared.columns]
        complete = impute(np.hstack((x[:, :channels], residuals)))[:, channels:]
        self._samples = Samples(self._regressors[:, :-1], complete, ~np.isnan(y), channels)

    def ridge(self, rows: slice | np.ndarray) -> np.ndarray:
        """[regressors, channels] the weights that fit these rows."""
        if not self._samples.measured.any():
            return np.zeros((self._regressors.shape[1], len(self._columns)))
        linear = Linear(self._samples[rows], self._settings)
        return np.vstack((linear.weights, linear.bias))

    def moments(self, weights: np.ndarray, rows: slice | np.ndarray) -> np.ndarray:
        """[2, channels] the means of residual times fit, and of the fit squared, in these rows."""
        samples = self._samples[rows]
        fitted = self._regressors[rows] @ weights * samples.measured
        sums = np.stack(((fitted * samples.y).sum(axis=0), (fitted**2).sum(axis=0)))
        return sums / samples.measured.sum(axis=0).clip(1)

    def stored(self, weights: np.ndarray) -> np.ndarray:
        """The weights as a bundle holds them: rounded, and with a column for each output."""
        stored = np.zeros((len(weights), self._outputs), CORRECTION_TYPE)
        stored[:, self._columns] = weights
        return stored


def _shrinkage(
    shared: SharedModel, own_signal: np.ndarray, counts: np.ndarray, settings: FleetSettings
) -> np.ndarray:
    """k for each channel, from `counts` readings."""
    counts = counts.clip(1)
    if shared.evidence is None:
        return np.ones(len(counts))
    signal, noise = shared.evidence[:, shared.columns]
    signal = np.maximum(signal, own_signal - settings.own_signal_margin * noise / counts)
    return counts / (counts + np.minimum(noise / (signal + 1e-12), settings.most_prior_rows))
