"""One member's part in `train --from` on a fleet's bundle, which keeps the shared model.

Its sensors keep their roles, and its monitor learns the new history. A virtual sensor with enough
true readings gets a new correction, unless that is worse than its old one. Any other is carried
over: it keeps its correction, and its inputs go on being checked against the old history. If it is
in a lasting doubt when the new history ends, it is marked `unchecked`.
"""

from dataclasses import replace

import numpy as np

from edge.bundle import Bundle
from edge.engine.channels import Channels
from edge.errors import InputError
from edge.estimator import Estimator
from edge.fleet import OWN_FIELDS
from edge.sensor import Sensor
from trainer.dataset.constraints import stated_limits, unlearnable
from trainer.dataset.features import FeatureSet
from trainer.dataset.options import Options, limit_in_unit
from trainer.fleet.correction import SharedModel, fit_correction
from trainer.fleet.member import Member, decide, describe, train_member
from trainer.fleet.profiles import Profile, profile_in, with_profiles
from trainer.history.table import History
from trainer.regression.fit import rms, scaled_errors
from trainer.replay import engine_for, replay_batches
from trainer.retraining.carry_over import DRIFTED
from trainer.retraining.false_readings import without_false_readings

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
        bundle, profile_in(bundle, 0), members, bundle.fleet.evidence, reorder=False
    )


def relearn(history: History, old: Bundle, options: Options) -> tuple[Profile, Member]:
    """`history` is one asset's. If `old` does not name that asset, it becomes a member."""
    name, shared = history.asset_names[0], shared_model_of(old)
    history = history.only(list(range(len(old.sensors))))
    before = profile_in(old, old.profile(name))
    given, history = history, without_false_readings(history, old, options.retraining)
    notes = history.notes[len(given.notes) :]
    if not old.profile(name):
        profile, member = train_member(history, shared, options)
        return profile, replace(member, notes=member.notes + notes)

    names = np.array(history.names, object)
    physical, virtual = (
        np.isin(names, [s.name for s in each]) for each in (before.physical, before.virtual)
    )
    if silent := names[physical & ~history.present[0]].tolist():
        raise InputError(
            f'asset "{name}": the history has no reading of {", ".join(silent)}, which the bundle '
            "has as physical; add them, or train afresh without --from"
        )
    history = replace(history, readings=np.where(physical | virtual, history.readings, np.nan))
    dataset, estimated = shared.dataset(history), shared.estimated_indices
    counts = dataset.measured.sum(axis=0)
    enough = virtual & (counts >= options.retraining.min_readings)
    if enough.any():  # errors are measured on the last fifth of the rows that have true readings
        dataset = replace(dataset, labelled=dataset.measured[:, enough].sum(axis=1) > 0)
    corrected = fit_correction(dataset, shared, options)
    decision = decide(dataset, corrected.fit, replace(options, physical=len(before.physical)))
    after, member = describe(
        dataset, shared, corrected, decision._replace(virtual=virtual), options
    )

    fit, held_out = corrected.fit, dataset.held_out[corrected.fit.x_rows]
    outputs = shared.predictor(shared.model, before.correction)(fit.x[held_out])
    old_errors = np.full(len(names), np.nan)
    old_errors[estimated] = rms(scaled_errors(dataset, estimated, fit.x_rows[held_out], outputs))
    relearnt = enough & ~unlearnable(dataset)
    relearnt &= decision.errors <= options.retraining.max_error_ratio * old_errors
    old_errors *= dataset.standard_deviations

    doubts = np.zeros(len(names), bool)
    if (virtual & ~relearnt).any():
        doubts[estimated] = _lasting_doubts(history, old)
    limits, sensors = stated_limits(history, options), []
    for index, was, now in zip(np.flatnonzero(virtual), before.virtual, after.virtual, strict=True):
        # The old correction may have been fitted to these rows, so a lower error is not believed.
        error = float(old_errors[index]) if old_errors[index] > (was.error or 0) else was.error
        carried = replace(was, error=error, unchecked=bool(doubts[index]))
        sensor = replace(now, unchecked=False) if relearnt[index] else carried
        spread = float(dataset.spreads[index]) if relearnt[index] else None
        sensors.append(_with_tolerance(sensor, was, limits.get(was.name), spread))

    new = np.zeros(before.correction.shape[1], bool)
    new[shared.columns] = relearnt[estimated][Channels(shared.estimated).owners]
    profile = replace(
        after,
        virtual=tuple(sensors),
        correction=np.where(new, after.correction, before.correction),
        validation_correction=np.where(new, after.validation_correction, before.correction),
        estimator=after.estimator
        if (relearnt == virtual).all()
        else _partly_new(before.estimator, after.estimator, relearnt[estimated]),
    )
    drifted = (DRIFTED,) * any(sensor.unchecked for sensor in sensors)
    return profile, replace(
        member,
        errors=member.errors | {s.name: s.error for s in sensors if s.error is not None},
        tolerances=member.tolerances | {s.name: s.tolerance for s in sensors if s.tolerance},
        reasons={},
        provisional=(member.provisional if relearnt.any() else ()) + drifted,
        notes=member.notes + notes,
        carried=tuple(names[virtual & ~relearnt]),
        old_errors=dict(zip(names[relearnt], old_errors[relearnt].tolist(), strict=True)),
    )


def _lasting_doubts(history: History, old: Bundle) -> np.ndarray:
    engine = engine_for(old, history)
    for _ in replay_batches(old, history, engine):
        pass
    return engine.lasting_doubts(0)


def _with_tolerance(sensor: Sensor, old: Sensor, limit: str | None, spread: float | None) -> Sensor:
    """The old tolerance stands unless another is stated. A percentage needs a new `spread`."""
    if limit is None or ("%" in limit and spread is None):
        return replace(sensor, tolerance=old.tolerance, tolerance_stated=old.tolerance_stated)
    return replace(sensor, tolerance=limit_in_unit(limit, spread or 1.0), tolerance_stated=True)


def _partly_new(old: Estimator, new: Estimator, relearnt: np.ndarray) -> Estimator:
    """The old calibration, with the new one's figures for the `relearnt` sensors."""
    names = (name for name in OWN_FIELDS if name not in _OF_INPUTS)
    fields: dict = {n: np.where(relearnt, getattr(new, n), getattr(old, n)) for n in names}
    return replace(old, **fields)
