"""One asset's correction to the model that its fleet shares.

With x the features, f the shared model and y the asset's true readings, the correction is a ridge
regression of the residual on the features and on the model's outputs, times a shrinkage factor:

    c(x) = k * ridge(y - f(x) on [x, f(x)])

The outputs are regressors so that an asset can rescale the curves that the fleet has learnt. Each
output's k, from 0 to 1, is the least-squares weight of the ridge fit on rows later than those that
it was fitted to (stacking). So a correction that rests on too little evidence comes to nothing.

As for a single plant, fits to the first 60% and 80% of the rows are validated on the next 20%.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edge.engine.runtime import Model
from edge.estimator import Estimator
from edge.fleet import CORRECTION_TYPE, corrected, regressors
from edge.sensor import Sensor
from trainer.dataset.constraints import unlearnable
from trainer.dataset.features import FeatureSet
from trainer.dataset.imputation import impute
from trainer.dataset.options import Options
from trainer.dataset.prepare import Dataset, prepare
from trainer.dataset.tuning import ModelSettings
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
    inputs, estimated = shared.input_indices, shared.estimated_indices
    settings = replace(
        options.model, max_rows=options.fleet.member_rows, sparse_share=options.fleet.sparse_share
    )
    rows = np.arange(0, len(dataset.channels), len(dataset.channels) // settings.max_rows + 1)
    if dataset.measured[:, estimated].any():
        usable = learning_rows(dataset, inputs, estimated, settings)
        rows = usable if len(usable) >= MIN_ROWS else rows
    channels = impute(dataset.inputs(inputs))
    x, filled = shared.features.compute_filled(dataset, channels, rows)
    if filled.sum() >= max(MIN_ROWS, len(rows) / 2):
        x, rows = x[filled], rows[filled]
    y = dataset.targets(estimated, rows)
    y[:, unlearnable(dataset)[dataset.owners[dataset.columns(estimated)]]] = np.nan
    second = learning_count(dataset.held_out[rows])
    first = max(second * 3 // 4, BLOCKS)

    early = _Residuals(x, y, channels.shape[1], shared.validation_model, shared.columns, settings)
    folds = slice(first, second), slice(second, None)
    fits = [early.ridge(fold.start) for fold in folds]
    evidence = [early.evidence(weights, fold) for weights, fold in zip(fits, folds, strict=True)]
    corrections = [early.stored(weights * _shrinkage(evidence[0])) for weights in fits]
    final = _Residuals(x, y, channels.shape[1], shared.model, shared.columns, settings)
    correction = final.stored(final.ridge(len(x)) * _shrinkage(evidence[0] + evidence[1]))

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


class _Residuals:
    """What one model leaves unexplained of an asset's rows, which are in time order."""

    def __init__(
        self,
        x: np.ndarray,
        y: np.ndarray,
        channels: int,
        model: bytes,
        columns: np.ndarray,
        settings: ModelSettings,
    ) -> None:
        outputs = Model(model)(x)
        self._regressors, self._settings = regressors(x, outputs), settings
        self._columns, self._outputs = columns, outputs.shape[1]
        residuals = y - outputs[:, columns]
        complete = impute(np.hstack((x[:, :channels], residuals)))[:, channels:]
        self._samples = Samples(self._regressors[:, :-1], complete, ~np.isnan(y), channels)

    def ridge(self, end: int) -> np.ndarray:
        """[regressors, channels] the weights that fit the rows before `end`."""
        if not self._samples.measured.any():
            return np.zeros((self._regressors.shape[1], len(self._columns)))
        linear = Linear(self._samples[:end], self._settings)
        return np.vstack((linear.weights, linear.bias))

    def evidence(self, weights: np.ndarray, rows: slice) -> np.ndarray:
        """[2, channels] the sums of residual times correction, and of the correction squared."""
        samples = self._samples[rows]
        corrections = self._regressors[rows] @ weights * samples.measured
        return np.stack(((corrections * samples.y).sum(axis=0), (corrections**2).sum(axis=0)))

    def stored(self, weights: np.ndarray) -> np.ndarray:
        """The weights as a bundle holds them: rounded, and with a column for each output."""
        stored = np.zeros((len(weights), self._outputs), CORRECTION_TYPE)
        stored[:, self._columns] = weights
        return stored


def _shrinkage(evidence: np.ndarray) -> np.ndarray:
    return (evidence[0] / (evidence[1] + 1e-12)).clip(0, 1)
