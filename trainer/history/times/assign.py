"""Gives every row of every table its time, and leaves out the rows that have none.

The tables are handled together, so that one file can settle another's date order.
"""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import polars as pl

from edge.errors import InputError
from trainer.history.options import ReadOptions
from trainer.history.parsing.dates import (
    DAY,
    TIME_WORDS,
    Timestamps,
    choose_date_order,
    looks_like_time,
    read_dates,
)
from trainer.history.parsing.names import word_set, words
from trainer.history.raw_table import RawTable, filled
from trainer.history.table import Note, counted
from trainer.history.times.detect import TimeSource, find_time_source, holds_times
from trainer.history.times.zones import (
    abbreviations,
    ignores_daylight_saving,
    local_zone,
    standard_offset,
    to_utc,
)

_FOOTER_ROWS = 20  # up to this many rows after the last valid time are a footer, not an error
_SUMMARIES = word_set("total totals sum summe gesamt average avg mean min max minimum maximum")
_YEAR_1971, _YEAR_1990, _YEAR_2200 = 365 * DAY, 7305 * DAY, 84006 * DAY

_HEADERS_CHECKED = 1000  # repeats of the header whose column order is compared
_TOTALS_ROWS = 5  # the last rows of a table without times, which may hold totals


@dataclass(frozen=True)
class TimedTable:
    """A table whose time columns have been parsed and removed."""

    table: RawTable  # without its time columns
    stamps: Timestamps | None  # None if its rows are only known to be evenly spaced
    dated: bool  # false if it has elapsed time, or no time at all
    first: str  # the name of the file's first column
    time_columns: tuple[str, ...] = ()


def assign_times(
    tables: list[RawTable], options: ReadOptions, notes: list[Note]
) -> tuple[list[TimedTable], str]:
    """The tables with their times, and the history's time zone.

    If any table has dates, all must; one without is refused, or skipped if it was only found in a
    folder or workbook.
    """
    zone = options.timezone or local_zone()
    tables = [part for table in tables for part in split_side_by_side(table)]
    found = [(table, find_time_source(table, options, abbreviations(zone))) for table in tables]
    with_dates = [(table, source) for table, source in found if source and source.dated]
    for table, source in found:
        if with_dates and not (source and source.dated):
            if not table.incidental:
                raise InputError(
                    f"{table.origin}: has no column of dates, but {with_dates[0][0].origin} has; "
                    "name it with --time-column, or leave the file out"
                )
            notes.append(Note(table.origin, "has no column of dates", "left out"))
    order = _common_order(with_dates)
    timed = [
        _with_times(table, source, order, notes) if source else _without_times(table, notes)
        for table, source in with_dates or found
    ]
    timed = [each for each in timed if len(each.table.lines)]
    return timed, _apply_standard_time(timed, zone, notes)


def parse_span(text: str, options: ReadOptions, zone: str) -> tuple[float, float]:
    """The start and end of "FROM..TO". A bare date as the end includes that day."""
    ends = [end.strip() for end in re.split(r"\.\.|/(?=\d{4}-)", text)]
    seconds = [-np.inf, np.inf]
    ends *= 2 if len(ends) == 1 and ":" not in text else 1
    for side, end in enumerate(ends[:2]):
        if end:
            candidates = list(
                read_dates(pl.Series([end]), options.dates, abbreviations(zone)).values()
            )
            stamps = candidates[0]
            if len(candidates) > 1 or np.isnan(stamps.wall[0]):
                seconds[side] = np.nan
            else:
                wall = stamps.wall + (DAY - 0.001 if side and ":" not in end else 0)
                seconds[side] = to_utc(replace(stamps, wall=wall), zone)[0][0]
    if len(ends) != 2 or not any(ends) or not seconds[0] <= seconds[1]:
        raise InputError(
            f'--exclude: "{text}" is not a period such as "2024-03-01..2024-03-04 12:00"'
        )
    return seconds[0], seconds[1]


def _common_order(with_dates: list[tuple[RawTable, TimeSource]]) -> str:
    """The one date order, such as "dmy", for all ambiguous tables; "" if none is ambiguous."""
    ambiguous = [(table, source) for table, source in with_dates if len(source.candidates) > 1]
    if not ambiguous:
        return ""
    orders = [o for o in ambiguous[0][1].candidates if all(o in c.candidates for _, c in ambiguous)]
    certain = {
        o for _, source in with_dates if len(source.candidates) == 1 for o in source.candidates
    }
    orders = [order for order in orders if order in certain] or orders
    if len(orders) == 1:
        return orders[0]
    pooled = {o: np.concatenate([c.candidates[o].wall for _, c in ambiguous]) for o in orders}
    if orders and (order := choose_date_order(pooled)):
        return order
    table, source = ambiguous[0]
    first, second = (stamps.wall for stamps in list(source.candidates.values())[:2])
    row = int(np.argmax(np.abs(first - second) > 0))
    dates = [f"{datetime.fromtimestamp(wall[row], UTC):%d %B %Y}" for wall in (first, second)]
    raise InputError(
        f'{table.where(row)}: "{table.cells[source.columns[0]][row]}" may be {dates[0]} or '
        f"{dates[1]}; say which with --dates dmy (day first) or --dates mdy (month first)"
    )


def _with_times(table: RawTable, source: TimeSource, order: str, notes: list[Note]) -> TimedTable:
    """Keeps the rows with a valid time. A few dated 1970 come from a clock that was not yet set."""
    stamps = source.candidates.get(order) or next(iter(source.candidates.values()))
    known = stamps.wall < _YEAR_2200
    known &= stamps.wall > -_YEAR_2200
    if not known.all():
        _check_rows_without_time(table, source.columns, known, notes)
    unset = (stamps.wall < _YEAR_1971) & (stamps.wall > -_YEAR_1971)
    if source.dated and unset.any() and (stamps.wall > _YEAR_1990).sum() > unset.sum():
        problem = f"{counted(unset.sum(), 'row')} dated 1970, before the clock was set"
        notes.append(Note(table.origin, problem, "left out"))
        known &= ~unset
    if not known.all():
        stamps = Timestamps(stamps.wall[known], stamps.offset[known])
    rest = table.without(*source.columns).rows(known)
    return TimedTable(rest, stamps, source.dated, table.cells.columns[0], tuple(source.columns))


def _check_rows_without_time(
    table: RawTable, columns: list[str], known: np.ndarray, notes: list[Note]
) -> None:
    """Notes the headers, totals and remarks among the data, and refuses a malformed time."""
    rows = np.flatnonzero(~known & ~table.blank())
    if not len(rows):
        return
    cells = table.cells[rows]
    parts = [pl.col(name).cast(pl.String).str.strip_chars() for name in columns]
    text = cells.select(pl.concat_str(parts, separator=" ", ignore_nulls=True)).to_series()
    rest = cells.drop(columns)
    has_data = np.any([filled(column).to_numpy() for column in rest] or [rows < 0], axis=0)
    last = np.flatnonzero(known)[-1] if known.any() else len(known)
    footer = (rows > last) & (len(known) - last <= _FOOTER_ROWS)
    header = np.isin(text.to_numpy(), [*table.cells.columns, " ".join(columns)])
    for at in np.flatnonzero(header)[:_HEADERS_CHECKED].tolist():
        named = zip(cells.columns, cells.row(at), strict=True)
        if any(cell != name and cell in cells.columns for name, cell in named):
            raise InputError(
                f"{table.where(rows[at])}: a second header puts the columns in another order; "
                "save each part as a file of its own"
            )
    wrong = text.str.contains(r"^[^#]*\d").to_numpy() & has_data & ~footer & ~header
    if wrong.any():
        at = int(wrong.argmax())
        raise InputError(
            f'{table.where(rows[at])}: "{text[at][:60]}" is not a time like the others in '
            f'"{columns[0]}"; mend or remove the line'
        )
    problem = f"{counted(len(rows), 'row')} without a time, from line {table.lines[rows[0]]}"
    notes.append(Note(table.origin, problem, "left out"))


def _without_times(table: RawTable, notes: list[Note]) -> TimedTable:
    """Drops repeated headers, comments and totals, which here only their text can reveal."""
    keep = np.ones(len(table.lines), bool)
    for column in table.cells:
        if column.dtype == pl.String:
            keep &= (column.str.strip_chars() != column.name).fill_null(True).to_numpy()
            keep &= ~column.str.contains("^(#[^A-Z]|```)").fill_null(False).to_numpy()
            for back, cell in enumerate(column.tail(_TOTALS_ROWS).reverse(), 1):
                name_words = words(cell or "")
                if name_words and set(name_words) <= _SUMMARIES and (column == cell).sum() == 1:
                    keep[-back] = False
    if not keep.all():
        problem = f"{counted((~keep).sum(), 'row')} of names, remarks or totals"
        notes.append(Note(table.origin, problem, "left out"))
    return TimedTable(table.rows(keep), None, False, next(iter(table.cells.columns), ""))


def _apply_standard_time(tables: list[TimedTable], zone: str, notes: list[Note]) -> str:
    """The zone to use: a fixed offset if the logger ignores daylight saving, and otherwise `zone`.

    Many loggers keep standard time all year. Applying daylight saving to their times would lose an
    hour of rows. The offset is also written into the tables' timestamps.
    """
    stamps = [each.stamps for each in tables if each.stamps]
    wall = np.concatenate([s.wall[np.isnan(s.offset)] for s in stamps] or [[]])
    if not len(wall) or not ignores_daylight_saving(wall, zone):
        return zone
    offset = standard_offset(zone, wall[0])
    for each in stamps:
        each.offset[np.isnan(each.offset)] = offset
    problem = f"the clock runs on through the hour that {zone} skips in spring"
    notes.append(Note("", problem, f"read as standard time all year, UTC{offset / 3600:+g}"))
    return zone if offset % 3600 else f"Etc/GMT{-int(offset // 3600):+d}"


def split_side_by_side(table: RawTable) -> list[RawTable]:
    """Splits a table in which each sensor, or group of sensors, has its own time column."""
    names = table.cells.columns
    if len(names) > 3 and all(map(looks_like_time, names[-3:])):
        raise InputError(
            f"{table.origin}: its times run along a row; transpose it, so that they run down"
        )
    name_words = TIME_WORDS.intersection(words(names[0])) if names else None
    starts = [
        at for at, name in enumerate(names) if name_words == TIME_WORDS.intersection(words(name))
    ]
    size = starts[1] if name_words and starts[1:] else 0
    if size < 2 or starts != list(range(0, len(names), size)) or starts[-1] == len(names) - 1:
        return [table]
    if not all(holds_times(table.cells[names[at]]) for at in starts):
        return [table]
    return [replace(table, cells=table.cells[names[at : at + size]]) for at in starts]
