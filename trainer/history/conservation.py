"""Checks that every data row and column of every table is in the history or in a note.

Each table is measured when it is loaded (`Extent`). Every series made from it, and every note on
something left out of it (`Omission`), records the cells that it covers (`Part`). Together the parts
must cover the extent exactly, so a stage that drops data without a note stops the reader.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass

from trainer.history.table import Note


@dataclass(frozen=True, eq=False)
class Extent:
    """The size of one table as it was loaded, without its header."""

    origin: str
    rows: int
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Part:
    """Some columns of a table, in one group of its rows or in all of them."""

    extent: Extent
    columns: tuple[str, ...]
    group: Hashable = None  # equal for parts with the same rows; None for all rows
    rows: int = 0  # in the group


@dataclass(frozen=True)
class Omission(Note):
    """A note on cells that are left out. If they are empty it has no text, and is not shown."""

    part: Part


def check_conservation(
    extents: Iterable[Extent],
    series: list[tuple[str, Part]],
    kept: Collection[str],
    notes: list[Note],
) -> tuple[Note, ...]:
    """The notes to show, once it is clear that they cover all that the history lacks.

    `series` holds each series' sensor name and cells, and `kept` the names of the history's
    sensors. A failure is a fault in the reader and not in the file, so it is no `InputError`.
    """
    explained = {*kept, *(n.subject for n in notes if n.action.startswith(("left out", "ignored")))}
    lost = [f'sensor "{name}"' for name, _ in series if name not in explained]
    parts = defaultdict(list)
    for part in (*(p for _, p in series), *(n.part for n in notes if isinstance(n, Omission))):
        parts[part.extent].append(part)
    for extent in extents:
        lost += [f"{what} of {extent.origin}" for what in _uncovered(extent, parts[extent])]
    if lost:
        raise RuntimeError(f"the reader has lost {', '.join(lost[:5])}; please report this")
    return tuple(dict.fromkeys(Note(n.subject, n.problem, n.action) for n in notes if n.problem))


def _uncovered(extent: Extent, parts: list[Part]) -> list[str]:
    rows = {part.group: part.rows for part in parts}
    columns: dict[Hashable, set[str]] = defaultdict(set)
    for part in parts:
        columns[part.group].update(part.columns)
    needed = set(extent.columns) - columns.pop(None, set())
    lost = sorted({f'column "{name}"' for found in columns.values() for name in needed - found})
    missing = extent.rows - sum(rows.values())
    return lost + [f"{missing:,} rows"] * (missing != 0)
