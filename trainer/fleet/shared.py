"""The model that a fleet's assets share, and its profile for an asset that training has not seen.

It is the model of an average machine. As in a mixed-effects model, each sampled asset's own linear
relation b[a] is first replaced by the mean b of them all:

    y' = y - [x, 1] (b[a] - b)

Fitted to y itself, a network would learn to recognise each machine by its offsets, and not the
curves that they have in common.

A *newcomer* runs the model without a correction. So its error is measured by grouped
cross-validation: the model is fitted again without some assets, and validated on their last fifth.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from operator import call

import numpy as np

from edge.engine.runtime import Model
from edge.estimator import Estimator
from edge.fleet import CORRECTION_TYPE, regressors
from trainer.calibration.estimator import calibrate
from trainer.calibration.monitor.fit import fit_monitor
from trainer.dataset.imputation import impute
from trainer.dataset.options import Options
from trainer.dataset.prepare import Dataset
from trainer.fleet.correction import MIN_ROWS, SharedModel, evidence, fit_correction, without_absent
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
    dataset = _as_average_machine(dataset, inputs, options.fleet.own_relation_penalty)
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
    long_enough = np.flatnonzero((np.bincount(history.assets) >= MIN_ROWS) & (readings > 0))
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
    tasks = [partial(_fit_without, sample, inputs, common, options, rows) for rows in left_out]
    fit, *others = workers.map(call, [partial(_final_fit, sample, inputs, options), *tasks])
    found = [each for _, of_fold in others for each in of_fold]
    signal_and_noise = np.zeros((2, Model(fit.model).outputs))
    if found:
        signal_and_noise = np.ma.masked_invalid(found).mean(axis=0).filled(0.0).clip(0)
    shared = replace(shared_model(sample, inputs, fit), evidence=signal_and_noise)

    newcomers = _as_newcomers(sample, inputs, common)
    x = fit.features.compute(newcomers, impute(newcomers.inputs(inputs)), fit.x_rows)
    if others:
        errors = np.fmax.reduce([errors for errors, _ in others])
        rows = np.intersect1d(fit.x_rows, np.flatnonzero(sample.held_out))
        fit = replace(fit, rows=rows, errors=errors[rows])
    fit = replace(fit, x=x)
    estimator = calibrate(newcomers, inputs, fit, options.calibration)

    # A newcomer's errors are mostly its offset from the fleet, so the parts of a calibration that
    # all assets share are taken from corrected members.
    histories = typical_histories(sample, options.fleet.typical_assets)
    if histories and estimated.size:
        own = list(workers.map(partial(_whole_calibration, shared, options), histories))
        has = np.array([history.present[0, estimated] for history in histories])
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
        promise = sensor.tolerance if sensor.held_to_tolerance else sensor.promise
        promises.setdefault(sensor.name, []).append(promise or 0.0)
    virtual = tuple(
        replace(
            sensor,
            error=float(error * sensor.deviation),
            tolerance=float(np.median(promises[sensor.name])),
            held_to_tolerance=True,
        )
        for sensor, error in zip(shared.estimated, errors, strict=True)
        if sensor.name in common and sensor.name in promises.keys() - kept and np.isfinite(error)
    )
    physical = tuple(
        s for s in shared.sensors if s.name in {*common} - {each.name for each in virtual}
    )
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


def _as_newcomers(sample: Dataset, inputs: np.ndarray, common: np.ndarray) -> Dataset:
    return without_absent(sample, inputs, sample.history.present & common)


def _as_average_machine(sample: Dataset, inputs: np.ndarray, penalty: float) -> Dataset:
    """The sample with y' for y. The held-out rows have no say in b."""
    history, estimated = sample.history, sample.others(inputs)
    x, y = impute(sample.inputs(inputs)).astype(float), sample.targets(estimated)
    y[sample.held_out] = np.nan
    parts = [history.rows_of(asset) for asset in range(len(history.asset_names))]
    relations = np.array([_own_relation(x[rows], y[rows], penalty) for rows in parts])
    counts = np.array([(~np.isnan(y[rows])).sum(axis=0) for rows in parts])[:, None]
    mean = (relations * counts).sum(axis=0) / counts.sum(axis=0).clip(1)
    channels, columns = sample.channels.copy(), sample.columns(estimated)
    for rows, own in zip(parts, (relations - mean) * (counts > 0), strict=True):
        channels[rows, columns] -= x[rows] @ own[:-1] + own[-1]
    return replace(sample, channels=channels)


def _own_relation(x: np.ndarray, y: np.ndarray, penalty: float) -> np.ndarray:
    """[inputs + 1, outputs] a ridge fit with an intercept, to the rows where each `y` is known."""
    relation = np.zeros((x.shape[1] + 1, y.shape[1]))
    for output, known in enumerate(~np.isnan(y.T)):
        if known.any():
            mean, target = x[known].mean(axis=0), y[known, output]
            centred = x[known] - mean
            gram = centred.T @ centred
            ridged = gram + np.diag(penalty * gram.diagonal() + 1e-6)
            slopes = np.linalg.solve(ridged, centred.T @ target)
            relation[:, output] = *slopes, target.mean() - mean @ slopes
    return relation


def _final_fit(sample: Dataset, inputs: np.ndarray, options: Options) -> Fit:
    return validation_fit(sample, inputs, options)[1]()


def _fit_without(
    sample: Dataset, inputs: np.ndarray, common: np.ndarray, options: Options, left_out: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """A fit's errors [rows, estimates] on the rows `left_out`, and `evidence` from their assets."""
    estimated = sample.others(inputs)
    errors = np.full((len(left_out), len(estimated)), np.nan, np.float32)
    others = replace(sample, measured=sample.measured & ~left_out[:, None])
    if others.measured[:, estimated].any(axis=1).sum() < MIN_ROWS:
        return errors, []
    quicker = replace(options.model, max_rows=options.fleet.trial_rows)
    fit, _ = validation_fit(others, inputs, replace(options, model=quicker))
    rows = np.flatnonzero(left_out & sample.held_out)
    newcomers = _as_newcomers(sample, inputs, common)
    x = fit.features.compute(newcomers, impute(newcomers.inputs(inputs)), rows)
    errors[rows] = scaled_errors(sample, estimated, rows, Model(fit.validation_model)(x))

    shared, unseen = shared_model(sample, inputs, fit), sample.measured & left_out[:, None]
    count = options.fleet.typical_assets // options.fleet.newcomer_folds
    histories = typical_histories(replace(sample, measured=unseen), count)
    return errors, [evidence(shared.dataset(each), shared, options) for each in histories]


def _whole_calibration(shared: SharedModel, options: Options, history: History) -> Estimator:
    dataset = shared.dataset(history)
    return own_calibration(dataset, shared, fit_correction(dataset, shared, options).fit, options)


def _median(arrays: list[np.ndarray], has: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """The median of [..., V] arrays, over those of the assets that have each of the V sensors."""
    stacked = np.moveaxis(np.array(arrays), 0, -2)
    median = np.ma.median(np.ma.array(stacked, mask=np.broadcast_to(~has, stacked.shape)), axis=-2)
    return np.where(has.any(axis=0), median.data, otherwise).astype(otherwise.dtype)
