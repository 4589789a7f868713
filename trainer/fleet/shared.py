"""The model that a fleet's assets share, and its profile for an asset that training has not seen.

The model is fitted to a sample of the assets' raw readings, as for a single plant. A *newcomer*
runs it without a correction, so its error is measured by grouped cross-validation: the model is
fitted again without some of the assets, and validated on the last fifth of those.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from edge.engine.runtime import Model
from edge.estimator import Estimator
from edge.fleet import CORRECTION_TYPE, regressors
from trainer.calibration.estimator import calibrate
from trainer.calibration.monitor.fit import fit_monitor
from trainer.dataset.imputation import impute
from trainer.dataset.options import Options
from trainer.dataset.prepare import Dataset
from trainer.fleet.correction import MIN_ROWS, SharedModel, fit_correction, without_absent
from trainer.fleet.member import own_calibration
from trainer.fleet.profiles import Profile
from trainer.fleet.workers import Workers
from trainer.history.table import History
from trainer.methods import paper, refined
from trainer.regression.fit import Fit, rms, scaled_errors


def validation_fit(
    sample: Dataset, inputs: np.ndarray, options: Options
) -> tuple[Fit, refined.FinalFit]:
    """A fit of the other sensors without the held-out rows, and a function that fits all rows."""
    method = paper.fit_regressor if options.method == "paper" else refined.validation_fit
    dataset = without_absent(sample, inputs, sample.history.present)
    return method(dataset, inputs, sample.others(inputs), options)


def shared_model(sample: Dataset, inputs: np.ndarray, fit: Fit) -> SharedModel:
    """The fitted model, without a calibration."""
    return SharedModel(
        inputs=tuple(sample.sensors[index] for index in inputs),
        estimated=tuple(sample.sensors[index] for index in fit.virtual),
        features=fit.features,
        model=fit.model,
        validation_model=fit.validation_model,
        columns=np.arange(len(sample.columns(fit.virtual))),
    )


def typical_histories(sample: Dataset, count: int) -> list[History]:
    """The sample's rows of up to `count` assets: those with the most readings."""
    history = sample.history
    readings = np.bincount(history.assets, sample.measured.sum(axis=1))
    long_enough = np.flatnonzero(np.bincount(history.assets) >= MIN_ROWS)
    chosen = long_enough[np.argsort(-readings[long_enough], kind="stable")][:count]
    return [history.of_asset(asset) for asset in chosen.tolist()]


def fit_shared(
    sample: Dataset, inputs: np.ndarray, common: np.ndarray, options: Options, workers: Workers
) -> tuple[SharedModel, np.ndarray]:
    """The model with a newcomer's calibration, and a newcomer's RMS error of each estimate.

    `common` says which of the sample's sensors a newcomer has. Errors are in standard deviations.
    """
    assets, estimated = sample.history.assets, sample.others(inputs)
    folds = min(options.fleet.newcomer_folds, len(sample.history.asset_names))
    left_out = [assets % folds == fold for fold in range(folds if estimated.size else 0)]
    work = partial(_fit_without, sample, inputs, common, options)
    (fit, _), *others = workers.map(work, [None, *left_out])
    shared = shared_model(sample, inputs, fit)

    newcomers = _as_newcomers(sample, inputs, common)
    x = fit.features.compute(newcomers, impute(newcomers.inputs(inputs)), fit.x_rows)
    if others:
        errors = np.fmax.reduce([errors for _, errors in others])
        rows = np.intersect1d(fit.x_rows, np.flatnonzero(sample.held_out))
        fit = replace(fit, rows=rows, errors=errors[rows])
    fit = replace(fit, x=x)
    estimator = calibrate(newcomers, inputs, fit, options.calibration)

    # A newcomer's errors are mostly its offset from the fleet, so the parts of a calibration that
    # all assets share are taken from corrected members.
    histories = typical_histories(sample, options.fleet.typical_assets)
    if histories and estimated.size:
        own = list(workers.map(partial(_whole_calibration, shared, options), histories))
        has = np.array([np.isin(h.names, _names(shared.estimated)) for h in histories])
        has = np.array([h.present[0][mask] for h, mask in zip(histories, has, strict=True)])
        typical: dict = {
            name: _median([getattr(each, name) for each in own], has, getattr(estimator, name))
            for name in ("log_scale_weights", "spot_weights")
        }
        estimator = replace(estimator, **typical)
        estimator = calibrate(newcomers, inputs, fit, options.calibration, estimator)
    estimator = replace(estimator, sensitivity=estimator.sensitivity * common[inputs, None])
    return replace(shared, estimator=estimator), rms(fit.errors)


def newcomer_profile(
    sample: Dataset,
    shared: SharedModel,
    errors: np.ndarray,
    common: Collection[str],
    members: Sequence[Profile],
    options: Options,
) -> Profile:
    """A newcomer has the `common` sensors, and is monitored against the whole fleet.

    A sensor is virtual in it only if it is in every member, and its promise is a typical member's.
    """
    assert shared.estimator
    kept = {sensor.name for member in members for sensor in member.physical}
    promises: dict[str, list[float]] = {}
    for sensor in (sensor for member in members for sensor in member.virtual):
        promise = sensor.tolerance if sensor.tolerance_stated else sensor.promise
        promises.setdefault(sensor.name, []).append(promise or 0.0)
    virtual = tuple(
        replace(
            sensor,
            error=float(error * sensor.deviation),
            tolerance=float(np.median(promises[sensor.name])),
            tolerance_stated=True,
        )
        for sensor, error in zip(shared.estimated, errors, strict=True)
        if sensor.name in common and sensor.name in promises.keys() - kept and np.isfinite(error)
    )
    physical = tuple(s for s in shared.sensors if s.name in {*common} - {*_names(virtual)})
    history = sample.history
    monitor, _ = fit_monitor(
        sample.channels.take([history.names.index(sensor.name) for sensor in physical], axis=1),
        sample.elapsed,
        history.assets,
        physical,
        history.period,
        options.seed,
        options.monitor,
    )
    outputs = shared.estimator.test_outputs
    width = regressors(shared.estimator.test_features, outputs).shape[1]
    none = np.zeros((width, outputs.shape[1]), CORRECTION_TYPE)
    return Profile(physical, virtual, none, none, shared.estimator, monitor)


def _names(sensors: Sequence) -> list[str]:
    return [sensor.name for sensor in sensors]


def _as_newcomers(sample: Dataset, inputs: np.ndarray, common: np.ndarray) -> Dataset:
    return without_absent(sample, inputs, sample.history.present & common)


def _fit_without(
    sample: Dataset,
    inputs: np.ndarray,
    common: np.ndarray,
    options: Options,
    left_out: np.ndarray | None,
) -> tuple[Fit | None, np.ndarray | None]:
    """The fit to all rows; or else, a fit's errors [rows, estimates] on the rows `left_out`."""
    if left_out is None:
        return validation_fit(sample, inputs, options)[1](), None
    estimated = sample.others(inputs)
    errors = np.full((len(left_out), len(estimated)), np.nan, np.float32)
    others = replace(sample, measured=sample.measured & ~left_out[:, None])
    if others.measured[:, estimated].any(axis=1).sum() >= MIN_ROWS:
        quicker = replace(options.model, max_rows=options.fleet.trial_rows)
        fit, _ = validation_fit(others, inputs, replace(options, model=quicker))
        rows, newcomers = (
            np.flatnonzero(left_out & sample.held_out),
            _as_newcomers(sample, inputs, common),
        )
        x = fit.features.compute(newcomers, impute(newcomers.inputs(inputs)), rows)
        errors[rows] = scaled_errors(sample, estimated, rows, Model(fit.validation_model)(x))
    return None, errors


def _whole_calibration(shared: SharedModel, options: Options, history: History) -> Estimator:
    dataset = shared.dataset(history)
    return own_calibration(dataset, shared, fit_correction(dataset, shared, options).fit, options)


def _median(arrays: list[np.ndarray], has: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """The median of [..., V] arrays, over those of the assets that have each of the V sensors."""
    stacked = np.moveaxis(np.array(arrays), 0, -2)
    median = np.ma.median(np.ma.array(stacked, mask=np.broadcast_to(~has, stacked.shape)), axis=-2)
    return np.where(has.any(axis=0), median.data, otherwise).astype(otherwise.dtype)
