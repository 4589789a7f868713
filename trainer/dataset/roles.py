"""Finds the sensors that the user wants kept, emulated (replaced by estimates) or ignored.

These roles are given by globs in the options, or in the sheet: the user's CSV file of sensors.
"""

from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase

from edge.errors import InputError, suggestion
from trainer.dataset.options import Options
from trainer.dataset.prepare import Dataset, prepare
from trainer.history.table import History, Note

MIN_READINGS = 20  # the fewest with which a sensor's model can be fitted and validated


def training_dataset(history: History, options: Options) -> Dataset:
    """The dataset without the sensors that are ignored, or that have too few readings to use."""
    return _without_rare(prepare(_without_ignored(history, options)), options)


def matching(
    history: History, globs: Iterable[str], option: str, also: Iterable[str] = ()
) -> set[str]:
    """The column names that match the globs. Raises `InputError` for a glob that matches none.

    Columns that were dropped on reading still match. An exact name is not treated as a pattern.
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
    """The columns given `role` (such as "keep") by the option of that name or by the sheet."""
    in_sheet = {name for name, choice in history.choices.items() if choice.role == role}
    return in_sheet | matching(history, getattr(options, role), f"--{role}")


def _without_ignored(history: History, options: Options) -> History:
    ignored = matching(history, options.ignore, "--ignore")
    for option, globs in (("--keep", options.keep), ("--emulate", options.emulate)):
        if both := ignored & matching(history, globs, option):
            raise InputError(f'"{min(both)}" is matched by both --ignore and {option}')
    if ignored.issuperset(history.names):
        raise InputError("--ignore leaves no sensor")
    history = replace(history, constant=tuple(s for s in history.constant if s.name not in ignored))
    if ignored.isdisjoint(history.names):
        return history
    return _without(history, ignored, "matched by --ignore")


def _without_rare(dataset: Dataset, options: Options) -> Dataset:
    history = dataset.history
    counts = zip(history.names, dataset.measured.sum(axis=0), strict=True)
    rare = {name for name, count in counts if count < MIN_READINGS}
    if rare.issuperset(history.names):
        raise InputError(f"too few readings: no sensor has {MIN_READINGS}")
    rare -= with_role(history, options, "keep") | with_role(history, options, "emulate")
    if not rare:
        return dataset
    return prepare(_without(history, rare, f"under {MIN_READINGS} readings"))


def _without(history: History, names: set[str], problem: str) -> History:
    columns = [column for column, name in enumerate(history.names) if name not in names]
    notes = (Note(name, problem, "left out") for name in history.names if name in names)
    return replace(history.only(columns), notes=(*history.notes, *notes))
