"""One member's part in `train --from` on a fleet's bundle, which keeps the shared model.

Its sensors keep their roles. Its rows and its monitor are chosen as a single plant's are, in
`trainer.retraining.plan`. A virtual sensor with enough true readings gets a new correction, unless
that is worse than its old one. Any other is carried over: it keeps its correction, and its inputs
go on being checked against the old history. If it is in a lasting doubt when the new history ends,
it is marked `unchecked`.

An asset that the bundle does not name (a newcomer) becomes a member, unless its virtual sensors are
already unplugged. A member would then be taken not to have them, so it stays a newcomer.
"""

from dataclasses import replace

import numpy as np

from edge.bundle import Bundle
from edge.engine.channels import Channels
from edge.engine.engine import Engine
from edge.engine.records import Z_90
from edge.errors import InputError
from edge.fleet import NEWCOMER, OWN_FIELDS, Role
from edge.monitor.explanation import listed
from edge.monitor.model import MonitorModel
from edge.sensor import Sensor
from trainer.dataset.constraints import stated_limits, unlearnable
from trainer.dataset.features import FeatureSet
from trainer.dataset.options import Options, limit_in_unit
from trainer.dataset.prepare import Dataset
from trainer.fleet.correction import SharedModel, fit_correction
from trainer.fleet.member import Member, decide, describe, own_monitor, train_member
from trainer.fleet.profiles import Profile, profile_in, with_profiles
from trainer.history.table import History, Note
from trainer.regression.fit import Fit, rms, scaled_errors
from trainer.replay import engine_for
from trainer.retraining.carry_over import DRIFTED
from trainer.retraining.false_readings import without_false_readings
from trainer.retraining.findings import compare_errors
from trainer.retraining.plan import plan_retraining

# The fields of an `Estimator` that describe the inputs' history, and not one estimate.
_OF_INPUTS = (
    *("input_limits", "input_range", "input_mean"),
    *("whitening", "residual_limits", "ageing_period"),
)


def shared_model_of(bundle: Bundle) -> SharedModel:
    """That of a fleet's bundle. It has been fitted already, so it is its own validation model."""
    assert bundle.fleet
    (estimator,) = bundle.estimators
    delays = zip(estimator.delayed_signals.tolist(), estimator.delays.tolist(), strict=True)
    return SharedModel(
        inputs=bundle.model_inputs,
        estimated=bundle.estimated,
        features=FeatureSet(estimator.ewma_spans, estimator.harmonics, tuple(delays)),
        model=estimator.model,
        validation_model=estimator.model,
        columns=estimator.outputs[estimator.outputs >= 0],
        estimator=estimator,
        evidence=bundle.fleet.evidence,
    )


def bundle_of_one(bundle: Bundle, name: str) -> Bundle:
    """The bundle with no other member than this asset, small enough to send to a worker."""
    assert bundle.fleet
    profile = bundle.profile(name)
    members = {name: profile_in(bundle, profile)} if profile else {}
    return with_profiles(
        bundle, profile_in(bundle, NEWCOMER), members, bundle.fleet.evidence, reorder=False
    )


def typical_errors(bundle: Bundle) -> np.ndarray:
    """[estimated sensors] the median error in the members that have each; infinite if none has.

    A member's is the smaller of its measured error and the one that its band implies.
    """
    assert bundle.fleet
    fleet, deviations = bundle.fleet, [sensor.deviation for sensor in bundle.estimated]
    errors = np.fmin(fleet.errors[1:], fleet.calibrations["band"][1:] * deviations / Z_90)
    absent = fleet.roles[1:, fleet.input_count :] == Role.ABSENT
    return np.ma.median(np.ma.array(errors, mask=absent), axis=0).filled(np.inf)


def relearn(
    history: History, old: Bundle, typical: np.ndarray, options: Options
) -> tuple[Profile | None, Member]:
    """`history` is one asset's. There is no profile if it stays a newcomer, and a note says why.

    `typical` is `typical_errors` of the whole fleet's bundle.
    """
    given = history.only(list(range(len(old.sensors))))
    known = old.profile(history.asset_names[0]) != NEWCOMER
    # A newcomer's error is mostly its offset from the fleet, and says nothing of a sensor's noise.
    history = without_false_readings(given, old, options.retraining, None if known else typical)
    profile, member = (
        _relearn_member(history, old, options)
        if known
        else _add_member(history, old, typical, options)
    )
    return profile, replace(member, notes=member.notes + history.notes[len(given.notes) :])


def _add_member(
    history: History, old: Bundle, typical: np.ndarray, options: Options
) -> tuple[Profile | None, Member]:
    shared, virtual = shared_model_of(old), old.roles(NEWCOMER) == Role.VIRTUAL
    # A short history can still make a member, if the sensors were plugged in for most of it.
    least = min(options.retraining.min_readings, len(history.times) / 2)
    unplugged = virtual & (np.isfinite(history.readings).sum(axis=0) < least)
    if names := np.array(history.names, object)[unplugged].tolist():
        return None, _still_new(history, f"too few true readings of {listed(names)}")
    profile, member = train_member(_labelled_by(shared.dataset(history), virtual), shared, options)

    # Logged estimates that have a gateway's commissioned correction do not follow the replay. A new
    # correction fits them far better than it would a real sensor.
    floors = dict(
        zip(
            (s.name for s in old.estimated),
            options.retraining.strong_distance * typical,
            strict=True,
        )
    )
    estimated = {sensor.name for sensor in old.virtual_of(NEWCOMER)}
    errors = {s.name: s.error for s in profile.virtual if s.name in estimated}
    if names := [name for name, e in errors.items() if e is not None and e < floors[name]]:
        return None, _still_new(
            history, f"the values of {listed(names)} seem to be logged estimates"
        )
    return profile, member


def _still_new(history: History, problem: str) -> Member:
    note = Note("", problem, "still served as a new asset")
    return Member(history.asset_names[0], rows=0, notes=(note,))


def _labelled_by(dataset: Dataset, sensors: np.ndarray) -> Dataset:
    """The dataset that holds out the last fifth of the rows in which those sensors were read."""
    if not sensors.any():
        return dataset
    return replace(dataset, labelled=dataset.measured[:, sensors].sum(axis=1) > 0)


def _relearn_member(history: History, old: Bundle, options: Options) -> tuple[Profile, Member]:
    name, shared, settings = history.asset_names[0], shared_model_of(old), options.retraining
    before, roles = profile_in(old, old.profile(name)), old.roles(old.profile(name))
    names, virtual = np.array(history.names, object), roles == Role.VIRTUAL
    if silent := names[(roles == Role.PHYSICAL) & ~history.present[0]].tolist():
        raise InputError(
            f'asset "{name}": the history has no reading of {", ".join(silent)}, which the bundle '
            "has as physical; add them, or train afresh without --from"
        )
    history = replace(history, readings=np.where(roles == Role.ABSENT, np.nan, history.readings))

    def fit_monitor(own: Dataset, cells: int) -> tuple[MonitorModel, np.ndarray]:
        bounded = replace(options, fleet=replace(options.fleet, monitor_cells=cells))
        return own_monitor(own, np.arange(len(own.sensors)), bounded)

    plan = plan_retraining(history, old, options, fit_monitor, options.fleet.monitor_cells)
    history, engine = plan.history, plan.engine
    dataset = shared.dataset(history)
    enough = virtual & (dataset.measured.sum(axis=0) >= settings.min_readings)
    dataset = _labelled_by(dataset, enough)
    corrected = fit_correction(dataset, shared, options)
    decision = decide(dataset, corrected.fit, replace(options, physical=len(before.physical)))
    after, member = describe(
        dataset, shared, corrected, decision._replace(virtual=virtual), options, plan.monitor
    )

    old_errors = _held_out_errors(dataset, shared, corrected.fit, before.correction)
    old_errors *= dataset.standard_deviations
    learnt = enough & ~unlearnable(dataset)
    new_errors = np.where(learnt, decision.errors * dataset.standard_deviations, np.nan)
    compared = {
        names[index]: compare_errors(old_errors[index], new_errors[index], settings.max_error_ratio)
        for index in np.flatnonzero(virtual)
    }
    winners = [name for name, each in compared.items() if each.verdict in ("better", "the same")]
    relearnt = np.isin(names, winners)
    profile = _partly_new(before, after, shared, virtual, relearnt)

    doubts = _doubts(engine, old, history, profile, relearnt)
    limits, shadow, sensors = stated_limits(history, options), engine.shadow(0), []
    for index, was, now in zip(np.flatnonzero(virtual), before.virtual, after.virtual, strict=True):
        if not relearnt[index]:
            # It may have been fitted to these rows, so a lower error here is not believed.
            found = shadow.get(was.name, {})
            checked = (found.get("readings") or 0) >= settings.min_checks
            errors = (was.error, old_errors[index], found.get("error") if checked else None)
            error = float(np.fmax.reduce(np.array(errors, float)))
            now = replace(was, error=None if np.isnan(error) else error)
        spread = float(dataset.spreads[index]) if relearnt[index] else None
        now = _with_tolerance(now, was, limits.get(was.name), spread)
        sensors.append(replace(now, unchecked=was.name in doubts))

    carried = tuple(names[virtual & ~relearnt])
    drifted = (DRIFTED,) * any(sensor.unchecked for sensor in sensors)
    return replace(profile, virtual=tuple(sensors)), replace(
        member,
        errors=member.errors | {s.name: s.error for s in sensors if s.error is not None},
        tolerances=member.tolerances | {s.name: s.tolerance for s in sensors if s.tolerance},
        reasons={},
        provisional=(member.provisional if relearnt.any() else ()) + drifted,
        incidents=plan.findings.incidents,
        carried=carried,
        retraining=replace(plan.findings, sensors=compared, carried=carried),
    )


def _held_out_errors(
    dataset: Dataset, shared: SharedModel, fit: Fit, correction: np.ndarray
) -> np.ndarray:
    """[sensors] the RMS error with this correction, in standard deviations; NaN if not measured."""
    held_out, errors = dataset.held_out[fit.x_rows], np.full(len(dataset.sensors), np.nan)
    outputs = shared.predictor(shared.model, correction)(fit.x[held_out])
    errors[fit.virtual] = rms(scaled_errors(dataset, fit.virtual, fit.x_rows[held_out], outputs))
    return errors


def _doubts(
    engine: Engine, old: Bundle, history: History, new: Profile, relearnt: np.ndarray
) -> set[str]:
    """The sensors that stay in doubt, after the `old` bundle's engine has run over the history.

    One that is relearnt does so only if the new profile has not learnt the cause, as when an input
    stepped after the last true reading.
    """
    assert old.fleet
    members = {history.asset_names[0]: new}
    bundle = with_profiles(
        old, profile_in(old, NEWCOMER), members, old.fleet.evidence, reorder=False
    )
    heir = engine_for(bundle, history)
    heir.memory.adopt(engine.memory.lasting(1))
    doubted = engine.lasting_doubts(0) & (
        heir.lasting_doubts(0) | ~relearnt[len(old.model_inputs) :]
    )
    return {sensor.name for sensor, doubt in zip(old.estimated, doubted, strict=True) if doubt}


def _with_tolerance(sensor: Sensor, old: Sensor, limit: str | None, spread: float | None) -> Sensor:
    """The old tolerance stands unless another is stated. A percentage needs a new `spread`."""
    if limit is None or ("%" in limit and spread is None):
        return replace(sensor, tolerance=old.tolerance, held_to_tolerance=old.promises_tolerance)
    return replace(sensor, tolerance=limit_in_unit(limit, spread or 1.0), held_to_tolerance=True)


def _partly_new(
    old: Profile, new: Profile, shared: SharedModel, virtual: np.ndarray, relearnt: np.ndarray
) -> Profile:
    """The new profile, with the old correction and calibration of the sensors not `relearnt`."""
    estimator, monitor, own = new.estimator, new.monitor, relearnt[shared.estimated_indices]
    if (virtual & ~relearnt).any():
        monitor = monitor.with_steps_of(old.monitor)
        names = (name for name in OWN_FIELDS if name not in _OF_INPUTS)
        fields: dict = {
            name: np.where(own, getattr(estimator, name), getattr(old.estimator, name))
            for name in names
        }
        estimator = replace(old.estimator, **fields)
    outputs = np.zeros(old.correction.shape[1], bool)
    outputs[shared.columns] = own[Channels(shared.estimated).owners]
    return replace(
        new,
        correction=np.where(outputs, new.correction, old.correction),
        validation_correction=np.where(outputs, new.validation_correction, old.correction),
        estimator=estimator,
        monitor=monitor,
    )
