"""Retraining: which virtual (estimated) sensors get a new model, and which keep their old one.

A bundle holds the models of one training. A virtual sensor with enough true readings is relearnt.
Any other is carried over: its model is copied from the old bundle, with its limits of validity.

After retraining, a plant that has drifted counts as normal and raises no alarm, yet an old model
may be wrong there. So the gateway goes on checking its inputs against the history that it learnt
from. If it is in a lasting doubt when the new history ends, its sensor is also marked `unchecked`,
and its estimates have the quality `extrapolating` until evidence ends that doubt.
"""

from dataclasses import replace

import numpy as np

from edge.bundle import Bundle
from edge.engine.channels import Channels
from edge.engine.engine import Engine
from edge.errors import InputError
from edge.monitor.flags import ROUNDING
from edge.monitor.model import MonitorModel
from edge.sensor import Sensor
from trainer.calibration.assemble import BundlePair
from trainer.calibration.monitor.fit import MOST_CELLS, fit_monitor
from trainer.calibration.validation import replay_held_out
from trainer.dataset.constraints import stated_limits, unlearnable
from trainer.dataset.options import Options, Progress, limit_in_unit
from trainer.dataset.prepare import Dataset, prepare
from trainer.dataset.roles import with_role
from trainer.history.table import History, Note
from trainer.regression.fit import Fit, rms
from trainer.replay import engine_for
from trainer.retraining.false_readings import without_false_readings
from trainer.retraining.findings import Retraining, compare_errors
from trainer.retraining.plan import Plan, plan_retraining

DRIFTED = "the plant has drifted, so old models stay extrapolating until true readings check them"


def plan_for_plant(history: History, old: Bundle, options: Options, progress: Progress) -> Plan:
    """For a bundle that names no assets, from a history that has the columns of `old.inputs`."""
    check_options(history, old, options)
    _check_readings(history, old)
    history = without_false_readings(_constants_apart(history, old), old, options.retraining)

    def fit(dataset: Dataset, cells: int) -> tuple[MonitorModel, np.ndarray]:
        scores, assets = dataset.channels[:, : len(old.physical)], dataset.history.assets
        given = dataset.sensors, history.period, options.seed, options.monitor
        return fit_monitor(scores, dataset.elapsed, assets, *given, cells)

    return plan_retraining(history, old, options, fit, MOST_CELLS, progress)


def retraining_dataset(history: History, old: Bundle, options: Options) -> tuple[Dataset, Options]:
    """A dataset of the plugged-in and the relearnable sensors, and options that fix their roles."""
    split = len(old.physical)
    history = replace(history, sensors=tuple(replace(s, unchecked=False) for s in history.sensors))
    counts = np.isfinite(history.readings[:, split:]).sum(axis=0)
    enough = np.flatnonzero(counts >= options.retraining.min_readings)
    dataset = _prepared(history, old, enough)
    # A sensor that was plugged in only during the validation rows leaves nothing to learn from.
    while (late := unlearnable(dataset)[split:]).any():
        enough = enough[~late]
        dataset = _prepared(history, old, enough)
    names = tuple(dataset.history.names)
    return dataset, replace(options, keep=names[:split], emulate=names[split:], ignore=())


def _constants_apart(history: History, old: Bundle) -> History:
    """The history of `old.sensors`. A constant sensor that has changed is no longer watched."""
    count = len(old.sensors)
    pairs = zip(old.constant, history.readings[:, count:].T, strict=True)
    same = tuple(
        s for s, column in pairs if np.allclose(column[np.isfinite(column)], s.mean, ROUNDING)
    )
    changed = (s.name for s in old.constant if s not in same)
    notes = (Note(name, "is no longer constant", "train afresh to use it") for name in changed)
    history = history.only(list(range(count))) if old.constant else history
    return replace(history, constant=same, notes=(*history.notes, *notes))


def _prepared(history: History, old: Bundle, relearnt: np.ndarray) -> Dataset:
    """Validation uses the last fifth of the rows that have a true reading of a relearnt sensor."""
    split = len(old.physical)
    history = history.only([*range(split), *(split + relearnt)])
    dataset = prepare(history, {sensor.name: sensor for sensor in old.physical})
    if not relearnt.size:
        return dataset
    return replace(dataset, labelled=np.isfinite(history.readings[:, split:]).any(axis=1))


def carry_over(
    plan: Plan, dataset: Dataset, fit: Fit, new: BundlePair, old: Bundle, options: Options
) -> tuple[BundlePair, Retraining]:
    """The new bundles, with the old models of the sensors that they lack or estimate worse."""
    final, settings, history, engine = new.final, options.retraining, plan.history, plan.engine
    old = _with_tolerances(old, final, stated_limits(dataset.history, options))
    held_out = replay_held_out(dataset, old)
    errors = rms(Channels(old.virtual).difference(held_out.truth, held_out.estimates))
    old_errors = {s.name: float(error) for s, error in zip(old.virtual, errors, strict=True)}
    new_errors = {sensor.name: sensor.error for sensor in final.virtual}
    # A sensor with no reading in the held-out rows has had its new error measured before them.
    earlier = np.where(np.isnan(errors), rms(plan.old_errors[fit.rows]), errors)
    compared = {
        sensor.name: compare_errors(error, new_errors.get(sensor.name), settings.max_error_ratio)
        for sensor, error in zip(old.virtual, earlier, strict=True)
    }
    better = [
        index
        for index, sensor in enumerate(final.virtual)
        if compared[sensor.name].verdict in ("better", "the same")
    ]
    relearnt = [final.virtual[index].name for index in better]
    carried = [index for index, sensor in enumerate(old.virtual) if sensor.name not in relearnt]
    final, validation = _only(final, better), _only(new.validation, better)
    doubted = _in_doubt(engine, old, history)
    # A new model has not learnt a step that came after its true readings.
    heir = engine_for(final, history)
    heir.memory.adopt(engine.memory.lasting(len(history.asset_names)))
    final = _marked(final, doubted & _in_doubt(heir, final, history))
    rest = _marked(_only(old, carried), doubted)
    rest = _rechecked(rest, old_errors, engine, history, settings.min_checks)
    unconfirmed = [s for s in rest.virtual if s.unchecked or np.isnan(old_errors[s.name])]
    unconfirmed += [s for s in final.virtual if s.unchecked]
    comparison = replace(
        plan.findings,
        sensors=compared,
        carried=tuple(sensor.name for sensor in rest.virtual),
        plug_in=tuple(dict.fromkeys(sensor.device or sensor.name for sensor in unconfirmed)),
    )
    inherited = [r for r in old.training.get("provisional", ()) if unconfirmed and r != DRIFTED]
    reasons = [*inherited, *final.training.get("provisional", ())]
    reasons += [DRIFTED] * any(sensor.unchecked for sensor in unconfirmed)
    if reasons:
        distinct = {reason.partition(" (")[0]: reason for reason in reasons}
        final = replace(final, training={**final.training, "provisional": list(distinct.values())})
    return replace(
        new, final=_joined(final, rest), validation=_joined(validation, rest)
    ), comparison


def _in_doubt(engine: Engine, bundle: Bundle, history: History) -> set[str]:
    """The virtual sensors that the bundle's engine has in a lasting doubt, in any asset."""
    doubts = np.any([engine.lasting_doubts(asset) for asset in np.unique(history.assets)], axis=0)
    return {sensor.name for sensor, doubted in zip(bundle.virtual, doubts, strict=True) if doubted}


def _marked(bundle: Bundle, unchecked: set[str]) -> Bundle:
    virtual = tuple(replace(each, unchecked=each.name in unchecked) for each in bundle.virtual)
    return replace(bundle, virtual=virtual)


def _rechecked(
    bundle: Bundle, held_out: dict[str, float], engine: Engine, history: History, min_checks: int
) -> Bundle:
    """The bundle with each error raised to that on the held-out rows, or on all true readings.

    Its models may have been trained on these rows, so a lower error here is not believed.
    """
    reports = [engine.shadow(asset) for asset in np.unique(history.assets)]

    def error(sensor: Sensor) -> float | None:
        found = [report[sensor.name] for report in reports if sensor.name in report]
        counts, errors = np.array([(e["readings"], e["error"]) for e in found]).reshape(-1, 2).T
        measured = [held_out[sensor.name]]
        if counts.sum() >= min_checks:
            measured.append(float(np.sqrt(np.average(errors**2, weights=counts))))
        return max((e for e in measured if e > (sensor.error or 0)), default=sensor.error)

    return replace(bundle, virtual=tuple(replace(s, error=error(s)) for s in bundle.virtual))


def _with_tolerances(old: Bundle, new: Bundle, limits: dict[str, str]) -> Bundle:
    """A tolerance that is asked for now also holds for a sensor that keeps its old model."""
    relearnt = {sensor.name: sensor.tolerance for sensor in new.virtual}

    def with_tolerance(sensor: Sensor) -> Sensor:
        limit = limits.get(sensor.name)
        # Without true readings, a percentage is of the standard deviation in the old history.
        tolerance = limit_in_unit(limit, sensor.deviation) if limit else sensor.tolerance
        return replace(
            sensor,
            tolerance=relearnt.get(sensor.name, tolerance),
            held_to_tolerance=bool(limit) or sensor.promises_tolerance,
        )

    return replace(old, virtual=tuple(map(with_tolerance, old.virtual)))


def _only(bundle: Bundle, sensors: list[int]) -> Bundle:
    """The bundle with only these of its virtual sensors."""
    estimators, start = [], 0
    for estimator in bundle.estimators:
        own = range(start, start := start + estimator.count)
        estimators.append(estimator.only([index - own.start for index in sensors if index in own]))
    virtual = tuple(bundle.virtual[index] for index in sensors)
    return replace(bundle, virtual=virtual, estimators=tuple(estimators))


def _joined(new: Bundle, old: Bundle) -> Bundle:
    used = tuple(estimator for estimator in new.estimators + old.estimators if estimator.count)
    monitor = new.monitor.with_steps_of(old.monitor) if old.virtual else new.monitor
    virtual = new.virtual + old.virtual
    return replace(new, virtual=virtual, estimators=used or new.estimators, monitor=monitor)


def check_options(history: History, old: Bundle, options: Options) -> None:
    """Raises `InputError` unless the history and the options keep the roles in `old`."""
    if history.names != [sensor.name for sensor in old.inputs]:
        raise InputError(
            "previous: the history does not have that bundle's sensors in its order; "
            "read it with ReadOptions().for_bundle(bundle)"
        )
    if options.physical is not None:
        raise InputError("--from keeps the bundle's physical sensors, so --physical cannot be set")
    for role, barred in (("keep", old.virtual), ("emulate", old.physical), ("ignore", old.sensors)):
        if clash := with_role(history, options, role) & {sensor.name for sensor in barred}:
            name = min(clash)
            in_sheet = name in history.choices and history.choices[name].role == role
            asked = f'"{role}" in the sheet' if in_sheet else f"--{role}"
            raise InputError(
                f'--from keeps the role of "{name}", which {asked} would change; '
                "train afresh without --from"
            )


def _check_readings(history: History, old: Bundle) -> None:
    present = np.isfinite(history.readings).any(axis=0)
    if silent := [s.name for s, read in zip(old.physical, present, strict=False) if not read]:
        raise InputError(
            f"the history has no reading of {', '.join(silent)}, which the bundle has as physical; "
            "add them, or train afresh without --from"
        )
