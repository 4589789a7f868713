"""`train --from`: a new bundle for the hardware that is left.

A virtual sensor with enough true readings is relearnt. Any other keeps its old model, whole, with
the old limits on where it can be trusted.
"""

from dataclasses import replace

import numpy as np

from edge.bundle import Bundle
from edge.engine.channels import Channels
from edge.errors import InputError
from trainer.assessment import hold_out
from trainer.echoes import without_echoes
from trainer.examples import Examples, prepare
from trainer.history.table import History
from trainer.methods.fit import rms
from trainer.options import Options
from trainer.outcome import Retraining
from trainer.request import matching

FEWEST_READINGS = 100  # true ones, for a virtual sensor to be relearnt
# The old model stays if the new one's error on the same rows is this many times its own.
WORSE = 1.25


def relearnable(history: History, old: Bundle, options: Options) -> tuple[Examples, Options]:
    """The physical sensors and those that can be relearnt, and options that fix their roles.

    The history has the columns of `old.sensors`.
    """
    _check(history, old, options)
    history = without_echoes(history, old)
    split = len(old.physical)
    measured = np.isfinite(history.readings[:, split:])
    enough = np.flatnonzero(measured.sum(axis=0) >= FEWEST_READINGS)
    history = history.only([*range(split), *(split + enough)])
    examples = prepare(history, {sensor.name: sensor for sensor in old.physical})
    if enough.size:
        examples = replace(examples, judged=measured[:, enough].any(axis=1))
    names = tuple(history.names)
    return examples, replace(options, keep=names[:split], emulate=names[split:], ignore=())


def carry_over(
    examples: Examples, new: Bundle, trial: Bundle, old: Bundle
) -> tuple[Bundle, Bundle, Retraining]:
    """`new` and its `trial`, with the old models of what they lack or do clearly less well."""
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
    rest = replace(rest, virtual=tuple(rechecked))
    unchecked = [sensor for sensor in rest.virtual if np.isnan(old_errors[sensor.name])]
    comparison = Retraining(
        old_errors={name: old_errors[name] for name in relearnt},
        carried=tuple(sensor.name for sensor in rest.virtual),
        plug_in=tuple(dict.fromkeys(sensor.device or sensor.name for sensor in unchecked)),
    )
    if unchecked and (inherited := old.training.get("provisional")):
        reasons = list(dict.fromkeys([*new.training.get("provisional", ()), *inherited]))
        new = replace(new, training={**new.training, "provisional": reasons})
    return _joined(new, rest), _joined(trial, rest), comparison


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
    for option, globs, barred in (
        ("--keep", options.keep, old.virtual),
        ("--emulate", options.emulate, old.physical),
        ("--ignore", options.ignore, old.sensors),
    ):
        known = history.names + [note.subject for note in history.notes if note.subject]
        named = {name for glob in globs for name in matching(glob, known, option)}
        if clash := named & {sensor.name for sensor in barred}:
            raise InputError(
                f'--from keeps the role of "{min(clash)}", which {option} would change'
            )
    heard = np.isfinite(history.readings).any(axis=0)
    if silent := [s.name for s, read in zip(old.physical, heard, strict=False) if not read]:
        raise InputError(
            f"the history has no reading of {', '.join(silent)}, which the bundle has as physical; "
            "add them, or train afresh without --from"
        )
