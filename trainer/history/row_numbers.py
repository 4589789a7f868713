"""Numeric columns that a logger keeps for itself: row numbers, and the time over again."""

import re
from itertools import takewhile

import numpy as np
import polars as pl

from trainer.history.files.layout import PANDAS_INDEX, UNNAMED
from trainer.history.names import vocabulary, words
from trainer.history.numbers import plain_numbers
from trainer.history.times.blocks import holds_times
from trainer.history.times.clock import naming
from trainer.history.times.parts import find_parts
from trainer.history.times.timing import TimedTable

_INDEX = vocabulary(
    "index idx row rowid rownum record rec recno rn id no nr num number n seq sequence sample scan "
    "line entry lfd frame packet msg message fcnt satz datensatz zeile nummer"
)
_FILLERS = vocabulary("counter count level of")
# These rise by one a row too, if the logger's period happens to match.
_MEASURED = re.compile(
    r"(?i)hour|run|operat|energy|kwh|meter|total|pulse|cycle|stroke|part|piece|volume|temp|level"
    r"|press|flow|pos|ramp|set|speed|water|gas|power|stunden"
)
_FEWEST_ROWS = 5


def bookkeeping(timed: TimedTable, names: list[str], times: np.ndarray | None) -> dict[str, str]:
    """Those of these columns that are no sensors, and why."""
    cells = timed.table.cells
    unnamed = list(takewhile(lambda name: name.startswith(UNNAMED), cells.columns))
    indices = unnamed if len(unnamed) < cells.width else []
    parts = find_parts(cells).values() if timed.dated else ()
    found = {}
    for name in names:
        column = cells[name]
        timely = naming(name) < 2 and not _MEASURED.search(name)
        if holds_times(column):
            found[name] = "holds times"
        elif name in parts or (timely and times is not None and _follows(column, times)):
            found[name] = "tells the time again"
        elif name in indices or name.startswith(PANDAS_INDEX):
            values = _known(column)
            if len(values) and (not (values % 1).any() or _one_way(values)):
                found[name] = "numbers the rows"
        elif _counts_rows(column, times, name == timed.first and name not in timed.table.units):
            found[name] = "numbers the rows"
    return found


def _counts_rows(column: pl.Series, times: np.ndarray | None, first: bool) -> bool:
    """A ramp may be a sensor, so it needs an index's name or its place at the start of the row."""
    said = words(column.name)
    named = bool(_INDEX.intersection(said)) and set(said) <= _INDEX | _FILLERS
    if named or column.name in ("#", "№"):
        values = plain_numbers(column)
        orders = [values] if times is None else [values, values[times.argsort(kind="stable")]]
        known = [each[np.isfinite(each)] for each in orders]
        return not (known[0] % 1).any() and any(map(_one_way, known))
    if not (first or said in (["count"], ["counter"])) or _MEASURED.search(column.name):
        return False
    steps = np.diff(_known(column))
    if len(steps) + 1 < _FEWEST_ROWS or not steps[0]:
        return False
    even = np.allclose(steps, steps[0], atol=0)
    return bool(even and (abs(steps[0]) == 1 or column.name.startswith(UNNAMED)))


def _known(column: pl.Series) -> np.ndarray:
    values = plain_numbers(column)
    return values[np.isfinite(values)]


def _one_way(values: np.ndarray) -> bool:
    """Filtered, sorted or joined, an index skips and starts again, but seldom turns back."""
    return len(values) > 1 and bool(abs(np.sign(np.diff(values)).mean()) > 0.9)


def _follows(column: pl.Series, times: np.ndarray) -> bool:
    values = plain_numbers(column)
    known = np.isfinite(values)
    values, times = values[known], times[known]
    if len(values) < 3 or not np.ptp(values) or not np.ptp(times):
        return False
    scaled = [(each - each.min()) / np.ptp(each) for each in (values, times)]
    return bool(np.abs(scaled[0] - scaled[1]).max() < 0.002)
