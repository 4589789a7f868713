"""Numeric columns that a logger keeps for itself: row numbers, and the time over again."""

import re

import numpy as np
import polars as pl

from trainer.history.files.layout import UNNAMED
from trainer.history.names import vocabulary, words
from trainer.history.numbers import plain_numbers
from trainer.history.times.clock import naming

_INDEX = vocabulary(
    "index idx row rownum record rec recno rn id no nr num number n seq sequence sample scan line "
    "entry unnamed lfd frame packet msg message fcnt"
)
_FILLERS = vocabulary("counter count level of")
# These rise by one a row too, if the logger's period happens to match.
_MEASURED = re.compile(
    r"(?i)hour|run|operat|energy|kwh|meter|total|pulse|cycle|stroke|part|piece|volume|temp|level"
    r"|press|flow|pos|ramp|set|speed|water|gas|power|stunden"
)
_FEWEST_ROWS = 5
_HEAD = 200  # rows that rule out an ordinary sensor, so that its column is not read through


def bookkeeping(column: pl.Series, times: np.ndarray | None, unit: str) -> str | None:
    """Why a column is no sensor, or None if it may be one."""
    name = column.name
    said = {word for word in words(name) if not word.isdecimal()}
    nameless = name.startswith((UNNAMED, "Unnamed: ", "__index_level")) or name in ("#", "№")
    named = bool(said & _INDEX) and said <= _INDEX | _FILLERS and len(said) == len(words(name))
    timely = naming(name) < 2 and not _MEASURED.search(name)
    if timely and times is not None and _follows(plain_numbers(column), times):
        return "tells the time again"
    head = plain_numbers(column.head(_HEAD))
    head = head[np.isfinite(head)]
    if len(head) < 2 or (head % 1).any():
        return None
    if not (nameless or named or (len(head) >= _FEWEST_ROWS and _unit_steps(head) > 0.9)):
        return None
    values = plain_numbers(column)
    known = np.isfinite(values)
    values = values[known]
    orders = [values] if times is None else [values, values[times[known].argsort(kind="stable")]]
    if nameless or named:
        # Filtered, sorted or joined, it skips and starts again, but seldom repeats itself.
        counts = any(abs(np.sign(np.diff(each)).mean()) > 0.9 for each in orders)
        counts |= nameless and len(np.unique(values)) == len(values) >= _FEWEST_ROWS
        counts &= not name.startswith(UNNAMED) or name == f"{UNNAMED}1" or _unit_steps(values) > 0.9
    else:
        counts = _unit_steps(values) == 1 and not unit and not _MEASURED.search(name)
    return "numbers the rows" if counts else None


def _unit_steps(values: np.ndarray) -> float:
    """The share of steps that are exactly one, all up or all down."""
    steps = np.diff(values)
    return max(np.mean(steps == 1), np.mean(steps == -1))


def _follows(values: np.ndarray, times: np.ndarray) -> bool:
    known = np.isfinite(values)
    values, times = values[known], times[known]
    if len(values) < 3 or not np.ptp(values) or not np.ptp(times):
        return False
    scaled = [(each - each.min()) / np.ptp(each) for each in (values, times)]
    return bool(np.abs(scaled[0] - scaled[1]).max() < 0.002)
