"""`train --from`: a new bundle for the hardware that is left.

A virtual sensor with enough true readings is relearnt. Any other keeps its old model, whole, with
the old limits on where it can be trusted. The new monitor takes a drifted plant as normal, so an
old model that nothing has checked since the drift is marked, and stays `extrapolating`.
"""

from dataclasses import replace

import numpy as np

from edge.bundle import Bundle
from edge.engine.channels import Channels
from edge.errors import InputError
from trainer.assessment import hold_out
from trainer.columns import with_role
from trainer.dataset.options import Options
from trainer.echoes import without_echoes
from trainer.examples import HELD_OUT, Examples, prepare
from trainer.history.table import History
from trainer.methods.fit import rms
from trainer.outcome import Retraining
from trainer.replay import readings_of, replay_batches
from trainer.request import unlearnable
from trainer.tolerances import asked_limits, carried_tolerance

FEWEST_READINGS = 100  # true ones, for a virtual sensor to be relearnt
# The old model stays if the new one's error on the same rows is this many times its own.
WORSE = 1.25
FEWEST_CHECKS = 20  # true readings since a drift, to vouch for an old model
DRIFTED = "the plant has drifted, so old models stay extrapolating until true readings check them"


def relearnable(history: History, old: Bundle, options: Options) -> tuple[Examples, Options]:
    """The physical sensors and those that can be relearnt, and options that fix their roles.

    The history has the columns of `old.sensors`.
    """
    _check(history, old, options)
    history = without_echoes(history, old)
    split = len(old.physical)
    history = replace(history, sensors=tuple(replace(s, unchecked=False) for s in history.sensors))
    enough = np.flatnonzero(np.isfinite(history.readings[:, split:]).sum(axis=0) >= FEWEST_READINGS)
    examples = _prepared(history, old, enough)
    # One that was plugged in only for the held-out rows leaves nothing to learn from.
    while (late := unlearnable(examples)[split:]).any():
        enough = enough[~late]
        examples = _prepared(history, old, enough)
    names = tuple(examples.history.names)
    return examples, replace(options, keep=names[:split], emulate=names[split:], ignore=())


def _prepared(history: History, old: Bundle, relearnt: np.ndarray) -> Examples:
    """Only rows with a true reading of a relearnt sensor count towards the held-out fifth."""
    split = len(old.physical)
    history = history.only([*range(split), *(split + relearnt)])
    examples = prepare(history, {sensor.name: sensor for sensor in old.physical})
    if not relearnt.size:
        return examples
    return replace(examples, judged=np.isfinite(history.readings[:, split:]).any(axis=1))


def carry_over(
    examples: Examples, new: Bundle, trial: Bundle, old: Bundle, options: Options
) -> tuple[Bundle, Bundle, Retraining]:
    """`new` and its `trial`, with the old models of what they lack or do clearly less well."""
    old = _with_tolerances(old, new, asked_limits(examples.history, options))
    held_out = hold_out(examples, old)
    errors = rms(Channels(old.virtual).difference(held_out.truth, held_out.estimates))
    old_errors = {s.name: float(error) for s, error in zip(old.virtual, errors, strict=True)}
    better = [
        index
        for index, sensor in enumerate(new.virtual)
        if sensor.error is not None and not sensor.error > WORSE * old_errors[sensor.name]
    ]
    relearnt = [new.virtual[index].name for index in better]
    carried = [index for index, sensor in enumerate(old.virtual) if sensor.name not in relearnt]
    new, trial, rest = _only(new, better), _only(trial, better), _only(old, carried)
    # The old model may have learnt from these very rows, so they can only raise its error.
    rechecked = (
        replace(s, error=old_errors[s.name]) if old_errors[s.name] > (s.error or 0) else s
        for s in rest.virtual
    )
    doubted = _unchecked(examples.history, old) if carried else set()
    rest = replace(rest, virtual=tuple(replace(s, unchecked=s.name in doubted) for s in rechecked))
    unheard = [s for s in rest.virtual if s.unchecked or np.isnan(old_errors[s.name])]
    comparison = Retraining(
        old_errors={name: old_errors[name] for name in relearnt},
        carried=tuple(sensor.name for sensor in rest.virtual),
        plug_in=tuple(dict.fromkeys(sensor.device or sensor.name for sensor in unheard)),
    )
    inherited = [r for r in old.training.get("provisional", ()) if unheard and r != DRIFTED]
    reasons = [*inherited, *new.training.get("provisional", ())]
    reasons += [DRIFTED] * any(sensor.unchecked for sensor in rest.virtual)
    if reasons:
        distinct = {reason.partition(" (")[0]: reason for reason in reasons}
        new = replace(new, training={**new.training, "provisional": list(distinct.values())})
    return _joined(new, rest), _joined(trial, rest), comparison


def _unchecked(history: History, old: Bundle) -> set[str]:
    """The virtual sensors whose old models are not known to hold where the plant now is."""
    batches = [(results.drift, results.estimates) for results in replay_batches(old, history)]
    drift, estimates = map(np.concatenate, zip(*batches, strict=True))
    last_rows = np.diff(history.assets, append=-1) != 0
    drifted = drift[last_rows].mean() >= 0.5
    since = drift if drifted else history.times >= np.quantile(history.times, 1 - HELD_OUT)
    truth = readings_of(old.virtual, history, slice(None))[since]
    gaps = Channels(old.virtual).difference(
        np.where(np.isinf(truth), np.nan, truth), estimates[since]
    )
    return {
        sensor.name
        for sensor, error, count in zip(
            old.virtual, rms(gaps), np.isfinite(gaps).sum(0), strict=True
        )
        if (drifted or sensor.unchecked)
        and (count < FEWEST_CHECKS or error > max(sensor.tolerance or 0, sensor.error or 0))
    }


def _with_tolerances(old: Bundle, new: Bundle, limits: dict[str, str]) -> Bundle:
    """A tolerance that is asked for now also holds for a sensor that keeps its old model."""
    tolerances = {s.name: carried_tolerance(s, limits.get(s.name)) for s in old.virtual}
    tolerances |= {sensor.name: sensor.tolerance for sensor in new.virtual}
    virtual = tuple(replace(sensor, tolerance=tolerances[sensor.name]) for sensor in old.virtual)
    return replace(old, virtual=virtual)


def _only(bundle: Bundle, sensors: list[int]) -> Bundle:
    estimators, start = [], 0
    for estimator in bundle.estimators:
        own = range(start, start := start + estimator.count)
        estimators.append(estimator.only([index - own.start for index in sensors if index in own]))
    virtual = tuple(bundle.virtual[index] for index in sensors)
    return replace(bundle, virtual=virtual, estimators=tuple(estimators))


def _joined(new: Bundle, old: Bundle) -> Bundle:
    used = tuple(estimator for estimator in new.estimators + old.estimators if estimator.count)
    return replace(new, virtual=new.virtual + old.virtual, estimators=used or new.estimators)


def _check(history: History, old: Bundle, options: Options) -> None:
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
    heard = np.isfinite(history.readings).any(axis=0)
    if silent := [s.name for s, read in zip(old.physical, heard, strict=False) if not read]:
        raise InputError(
            f"the history has no reading of {', '.join(silent)}, which the bundle has as physical; "
            "add them, or train afresh without --from"
        )
