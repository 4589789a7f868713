"""Which columns the user's globs name, and which are left out before training."""

from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase

from edge.errors import InputError, suggestion
from trainer.dataset.options import Options
from trainer.examples import Examples, prepare
from trainer.history.table import History, Note

FEWEST_READINGS = 20  # of a sensor, for a model of it to be fitted and checked


def named(
    history: History, globs: Iterable[str], option: str, also: Iterable[str] = ()
) -> set[str]:
    """The columns that match, counting those already left out: to name one is no mistake.

    An exact name stands for itself, even if it holds brackets or stars.
    """
    names = [*history.names, *also, *(note.subject for note in history.notes if note.subject)]
    found = set()
    for glob in globs:
        matches = [glob] if glob in names else [name for name in names if fnmatchcase(name, glob)]
        if not matches:
            raise InputError(f'{option} "{glob}" matches no sensor{suggestion(glob, names)}')
        found.update(matches)
    return found


def with_role(history: History, options: Options, role: str) -> set[str]:
    """The columns that the option of that name, or the sheet, gives a role."""
    in_sheet = {name for name, choice in history.choices.items() if choice.role == role}
    return in_sheet | named(history, getattr(options, role), f"--{role}")


def without_ignored(history: History, options: Options) -> History:
    ignored = named(history, options.ignore, "--ignore")
    for option, globs in (("--keep", options.keep), ("--emulate", options.emulate)):
        if both := ignored & named(history, globs, option):
            raise InputError(f'"{min(both)}" is matched by both --ignore and {option}')
    if ignored.issuperset(history.names):
        raise InputError("--ignore leaves no sensor")
    if ignored.isdisjoint(history.names):
        return history
    return _without(history, ignored, "matched by --ignore")


def without_rare(examples: Examples, options: Options) -> Examples:
    """A sensor that was hardly ever heard can be neither learnt nor relied on."""
    history = examples.history
    counts = zip(history.names, examples.true.sum(axis=0), strict=True)
    rare = {name for name, count in counts if count < FEWEST_READINGS}
    if rare.issuperset(history.names):
        raise InputError(f"too few readings: no sensor has {FEWEST_READINGS}")
    rare -= with_role(history, options, "keep") | with_role(history, options, "emulate")
    if not rare:
        return examples
    return prepare(_without(history, rare, f"under {FEWEST_READINGS} readings"))


def _without(history: History, names: set[str], problem: str) -> History:
    columns = [column for column, name in enumerate(history.names) if name not in names]
    notes = (Note(name, problem, "left out") for name in history.names if name in names)
    return replace(history.only(columns), notes=(*history.notes, *notes))
