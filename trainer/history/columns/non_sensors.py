"""Recognises columns that are not measurements.

These are a logger's bookkeeping (row numbers, further copies of the time), and Softgauge's own
estimates, which end up in users' histories and must never be learnt as true readings.
"""

import re
from dataclasses import replace
from itertools import takewhile

import numpy as np
import polars as pl

from edge.engine.records import Quality
from trainer.history.conservation import Omission
from trainer.history.parsing.names import word_set, words
from trainer.history.parsing.numbers import plain_numbers
from trainer.history.raw_table import PANDAS_INDEX, UNNAMED, RawTable, filled, sample
from trainer.history.series import Series
from trainer.history.table import Note
from trainer.history.times.assign import TimedTable
from trainer.history.times.components import find_date_parts
from trainer.history.times.detect import TimeName, holds_times, time_name_rank

_INDEX_WORDS = word_set(
    "index idx row rowid rownum record rec recno rn id no nr num number n seq sequence sample scan "
    "line entry lfd frame packet msg message fcnt satz datensatz zeile nummer"
)
_INDEX_FILLERS = word_set("counter count level of")
# Names of measurements that may also rise by one in each row, such as hourly operating hours.
_MEASUREMENT_NAME = re.compile(
    r"(?i)hour|run|operat|energy|kwh|meter|total|pulse|cycle|stroke|part|piece|volume|temp|level"
    r"|press|flow|pos|ramp|set|speed|water|gas|power|stunden"
)
_MIN_ROWS = 5  # fewer may rise evenly by chance

# A flattened key of a gateway message, such as "values.flow". Groups: prefix, separator, sensor.
_PUBLISHED = re.compile(r"(.*[._])?values([._])(.+)")
_OTHER_KEYS = "bands|quality|qualities|score|drift_score|severity|substituted|alarms"
_QUALITIES = [quality.name.lower() for quality in Quality]
_OWN_NAME = re.compile(r"(?i)(?<![a-z])softgauge(?![a-z])")
_OWN_ESTIMATES = "holds Softgauge's own estimates"

_MONOTONIC = 0.9  # the mean sign of an index's steps; it may restart where files were joined
_LINEAR_TOLERANCE = 0.002  # of its range, within which a copy of the time follows the time


def bookkeeping_columns(
    timed: TimedTable, names: list[str], times: np.ndarray | None
) -> dict[str, str]:
    """Those of `names` that number the rows or repeat the time, each with the text for its note."""
    cells = timed.table.cells
    unnamed = list(takewhile(lambda name: name.startswith(UNNAMED), cells.columns))
    indices = unnamed if len(unnamed) < cells.width else []
    parts = find_date_parts(cells).values() if timed.dated else ()
    found = {}
    for name in names:
        column = cells[name]
        mentions_time = time_name_rank(name) != TimeName.UNRELATED
        named_as_time = mentions_time and not _MEASUREMENT_NAME.search(name)
        if holds_times(column):
            found[name] = "holds times"
        elif name in parts or (
            named_as_time and times is not None and _is_linear_in_time(column, times)
        ):
            found[name] = "tells the time again"
        elif name in indices or name.startswith(PANDAS_INDEX):
            values = _finite_numbers(column)
            if len(values) and (not (values % 1).any() or _mostly_monotonic(values)):
                found[name] = "numbers the rows"
        elif _counts_rows(column, times, name == timed.first and name not in timed.table.units):
            found[name] = "numbers the rows"
    return found


def _counts_rows(column: pl.Series, times: np.ndarray | None, first: bool) -> bool:
    """Whether the column numbers the rows.

    A sensor may also rise steadily, so the column must be named like an index, or be the `first`.
    """
    name_words = words(column.name)
    named = (
        bool(_INDEX_WORDS.intersection(name_words))
        and set(name_words) <= _INDEX_WORDS | _INDEX_FILLERS
    )
    if named or column.name in ("#", "№"):
        values = plain_numbers(column)
        orders = [values] if times is None else [values, values[times.argsort(kind="stable")]]
        known = [each[np.isfinite(each)] for each in orders]
        return not (known[0] % 1).any() and any(map(_mostly_monotonic, known))
    if not (first or name_words in (["count"], ["counter"])) or _MEASUREMENT_NAME.search(
        column.name
    ):
        return False
    steps = np.diff(_finite_numbers(column))
    if len(steps) + 1 < _MIN_ROWS or not steps[0]:
        return False
    even = np.allclose(steps, steps[0], atol=0)
    return bool(even and (abs(steps[0]) == 1 or column.name.startswith(UNNAMED)))


def _finite_numbers(column: pl.Series) -> np.ndarray:
    values = plain_numbers(column)
    return values[np.isfinite(values)]


def _mostly_monotonic(values: np.ndarray) -> bool:
    """Whether nearly all steps go the same way."""
    return len(values) > 1 and bool(abs(np.sign(np.diff(values)).mean()) > _MONOTONIC)


def _is_linear_in_time(column: pl.Series, times: np.ndarray) -> bool:
    values = plain_numbers(column)
    known = np.isfinite(values)
    values, times = values[known], times[known]
    if len(values) < 3 or not np.ptp(values) or not np.ptp(times):
        return False
    scaled = [(each - each.min()) / np.ptp(each) for each in (values, times)]
    return bool(np.abs(scaled[0] - scaled[1]).max() < _LINEAR_TOLERANCE)


def without_estimates(table: RawTable, notes: list[Note]) -> RawTable:
    """Keeps only the measured values of `replay`'s output or of saved gateway messages.

    An estimate is recognised by the uncertainty band that is written beside it. Other tables are
    returned unchanged.
    """
    names = set(table.cells.columns)
    sensors = [name for name in table.cells.columns if {f"{name}.low", f"{name}.high"} <= names]
    # A logger's daily extremes may also be called NAME.low and NAME.high, but are never all empty.
    banded = (f"{n}.quality" in names or not filled(table.cells[f"{n}.low"]).any() for n in sensors)
    if ("monitor.score" in names and (sensors or "monitor.anomaly" in names)) or any(banded):
        bands = {name: (name, f"{name}.low") for name in sensors}
        own = {f"{name}.{part}" for name in sensors for part in ("low", "high", "quality")}
        own |= {name for name in names if name.startswith("monitor.")}
        return _only_measured(table, bands, own, notes)

    found = list(filter(None, map(_PUBLISHED.fullmatch, table.cells.columns)))
    for prefix, dot in dict.fromkeys((match[1] or "", match[2]) for match in found):
        bands = {m[0]: (m[3], f"{prefix}bands{dot}{m[3]}") for m in found if (m[1] or "") == prefix}
        # Where every sensor is physical there is no band, but there is the frame's quality.
        quality = table.cells.get_column(f"{prefix}quality", default=pl.Series([""]))
        graded = sample(quality.cast(pl.String), 20).is_in(_QUALITIES).mean() == 1
        has_band = any(band in names for _, band in bands.values())
        if has_band or (graded and f"{prefix}score" in names):
            rest = re.compile(rf"{re.escape(prefix)}(?:{_OTHER_KEYS})(?:$|{re.escape(dot)})")
            return _only_measured(table, bands, set(filter(rest.match, names)), notes)
    return table


def without_own_entities(pieces: list[Series], notes: list[Note]) -> list[Series]:
    """Drops series with "softgauge" in their name, as the gateway's topics and entities have."""
    kept = []
    for piece in pieces:
        # Measured values in a saved `readings` message, which were renamed, stay despite its topic.
        measured = piece.part and piece.name not in ("", piece.part.columns[0])
        texts = [piece.name] if measured else [piece.name, *piece.tags.values()]
        if (own := next(filter(_OWN_NAME.search, texts), None)) and piece.part:
            notes.append(Omission(own, _OWN_ESTIMATES, "left out", piece.part))
        else:
            kept.append(piece)
    return kept


def _only_measured(
    table: RawTable, bands: dict[str, tuple[str, str]], own: set[str], notes: list[Note]
) -> RawTable:
    """Drops the columns in `own`, and empties every cell that has a band.

    `bands` maps a column to its sensor's name and its band column.
    """
    columns = []
    for column, (name, band) in bands.items():
        if band in table.cells.columns and (estimated := filled(table.cells[band])).any():
            notes.append(Note(name, _OWN_ESTIMATES, "read as missing"))
            columns.append(table.cells[column].clone().scatter(estimated.arg_true(), None))
    names = {column: name for column, (name, _) in bands.items()}
    table = replace(table, cells=table.cells.with_columns(columns), sensor_names=names)
    problem = "is Softgauge's own output"
    return table.without_columns({c: problem for c in table.cells.columns if c in own}, notes)
