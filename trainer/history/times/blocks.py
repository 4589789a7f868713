"""Tables that are not one row per time."""

from dataclasses import replace

import polars as pl

from edge.errors import InputError
from trainer.history.files.raw import RawTable, sample
from trainer.history.names import words
from trainer.history.times.shapes import TIME_WORDS, looks_like_time


def holds_times(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return column.dtype.is_temporal()
    cells = sample(column, 10)
    return 2 * sum(looks_like_time(c) and (":" in c or len(c) > 7) for c in cells) > len(cells)


def side_by_side(table: RawTable) -> list[RawTable]:
    """A trend export may give each sensor a time column of its own: those are separate tables."""
    names = table.cells.columns
    if len(names) > 3 and all(map(looks_like_time, names[-3:])):
        raise InputError(
            f"{table.origin}: its times run along a row; transpose it, so that they run down"
        )
    said = TIME_WORDS.intersection(words(names[0])) if names else None
    starts = [at for at, name in enumerate(names) if said == TIME_WORDS.intersection(words(name))]
    size = starts[1] if said and starts[1:] else 0
    if size < 2 or starts != list(range(0, len(names), size)) or starts[-1] == len(names) - 1:
        return [table]
    if not all(holds_times(table.cells[names[at]]) for at in starts):
        return [table]
    return [replace(table, cells=table.cells[names[at : at + size]]) for at in starts]
