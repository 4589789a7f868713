"""Gives every row of a history's tables its time. Files settle each other's doubts."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import polars as pl

from edge.errors import InputError
from trainer.history.files.raw import RawTable, filled
from trainer.history.names import vocabulary, words
from trainer.history.options import ReadOptions
from trainer.history.table import Note, counted
from trainer.history.times.blocks import side_by_side
from trainer.history.times.clock import Clock, find_clock
from trainer.history.times.dates import DAY, Stamps, read_dates, settle
from trainer.history.times.zones import (
    abbreviations,
    ignores_daylight_saving,
    standard_offset,
    with_offsets,
    zone_name,
)

_FOOTER_ROWS = 20
_SUMMARIES = vocabulary("total totals sum summe gesamt average avg mean min max minimum maximum")
_YEAR_1971, _YEAR_1990, _YEAR_2200 = 365 * DAY, 7305 * DAY, 84006 * DAY


@dataclass(frozen=True)
class TimedTable:
    table: RawTable  # without its time columns
    stamps: Stamps | None  # None if its rows are only known to be evenly spaced
    dated: bool
    first: str  # the name of the file's first column
    time_columns: tuple[str, ...] = ()


def time_tables(
    tables: list[RawTable], options: ReadOptions, notes: list[Note]
) -> tuple[list[TimedTable], str]:
    """The tables that make up the history, and its zone."""
    zone = zone_name(options.timezone)
    tables = [part for table in tables for part in side_by_side(table)]
    found = [(table, find_clock(table, options, abbreviations(zone))) for table in tables]
    clocked = [(table, clock) for table, clock in found if clock and clock.dated]
    for table, clock in found:
        if clocked and not (clock and clock.dated):
            if not table.incidental:
                raise InputError(
                    f"{table.origin}: has no column of dates, but {clocked[0][0].origin} has; "
                    "name it with --time-column, or leave the file out"
                )
            notes.append(Note(table.origin, "has no column of dates", "left out"))
    order = _common_order(clocked)
    timed = [
        _timed(table, clock, order, notes) if clock else _untimed(table, notes)
        for table, clock in clocked or found
    ]
    timed = [each for each in timed if len(each.table.lines)]
    return timed, _follow_logger(timed, zone, notes)


def parse_span(text: str, options: ReadOptions, zone: str) -> tuple[float, float]:
    """The start and end of "FROM..TO". A bare date as the end includes that day."""
    ends = [end.strip() for end in re.split(r"\.\.|/(?=\d{4}-)", text)]
    seconds = [-np.inf, np.inf]
    ends *= 2 if len(ends) == 1 and ":" not in text else 1
    for side, end in enumerate(ends[:2]):
        if end:
            readings = list(
                read_dates(pl.Series([end]), options.dates, abbreviations(zone)).values()
            )
            stamps = readings[0]
            if len(readings) > 1 or np.isnan(stamps.wall[0]):
                seconds[side] = np.nan
            else:
                wall = stamps.wall + (DAY - 0.001 if side and ":" not in end else 0)
                seconds[side] = with_offsets(replace(stamps, wall=wall), zone)[0][0]
    if len(ends) != 2 or not any(ends) or not seconds[0] <= seconds[1]:
        raise InputError(
            f'--exclude: "{text}" is not a period such as "2024-03-01..2024-03-04 12:00"'
        )
    return seconds[0], seconds[1]


def _common_order(clocked: list[tuple[RawTable, Clock]]) -> str:
    doubtful = [(table, clock) for table, clock in clocked if len(clock.readings) > 1]
    if not doubtful:
        return ""
    orders = [o for o in doubtful[0][1].readings if all(o in c.readings for _, c in doubtful)]
    certain = {o for _, clock in clocked if len(clock.readings) == 1 for o in clock.readings}
    orders = [order for order in orders if order in certain] or orders
    if len(orders) == 1:
        return orders[0]
    pooled = {o: np.concatenate([c.readings[o].wall for _, c in doubtful]) for o in orders}
    if orders and (order := settle(pooled)):
        return order
    table, clock = doubtful[0]
    first, second = (stamps.wall for stamps in list(clock.readings.values())[:2])
    row = int(np.argmax(np.abs(first - second) > 0))
    dates = [f"{datetime.fromtimestamp(wall[row], UTC):%d %B %Y}" for wall in (first, second)]
    raise InputError(
        f'{table.where(row)}: "{table.cells[clock.columns[0]][row]}" may be {dates[0]} or '
        f"{dates[1]}; say which with --dates dmy (day first) or --dates mdy (month first)"
    )


def _timed(table: RawTable, clock: Clock, order: str, notes: list[Note]) -> TimedTable:
    stamps = clock.readings.get(order) or next(iter(clock.readings.values()))
    known = stamps.wall < _YEAR_2200
    known &= stamps.wall > -_YEAR_2200
    if not known.all():
        _explain_unknown(table, clock.columns, known, notes)
    unset = (stamps.wall < _YEAR_1971) & (stamps.wall > -_YEAR_1971)
    if clock.dated and unset.any() and (stamps.wall > _YEAR_1990).sum() > unset.sum():
        problem = f"{counted(unset.sum(), 'row')} dated 1970, before the clock was set"
        notes.append(Note(table.origin, problem, "left out"))
        known &= ~unset
    if not known.all():
        stamps = Stamps(stamps.wall[known], stamps.offset[known])
    rest = table.without(*clock.columns).rows(known)
    return TimedTable(rest, stamps, clock.dated, table.cells.columns[0], tuple(clock.columns))


def _explain_unknown(
    table: RawTable, columns: list[str], known: np.ndarray, notes: list[Note]
) -> None:
    """Rows without a time are headers, totals and remarks. A time that is wrong is refused."""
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
    for at in np.flatnonzero(header)[:1000].tolist():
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


def _untimed(table: RawTable, notes: list[Note]) -> TimedTable:
    """With no time to miss, totals and repeated headers are known by their words."""
    keep = np.ones(len(table.lines), bool)
    for column in table.cells:
        if column.dtype == pl.String:
            keep &= (column.str.strip_chars() != column.name).fill_null(True).to_numpy()
            keep &= ~column.str.contains("^(#[^A-Z]|```)").fill_null(False).to_numpy()
            for back, cell in enumerate(column.tail(5).reverse(), 1):
                said = words(cell or "")
                if said and set(said) <= _SUMMARIES and (column == cell).sum() == 1:
                    keep[-back] = False
    if not keep.all():
        problem = f"{counted((~keep).sum(), 'row')} of names, remarks or totals"
        notes.append(Note(table.origin, problem, "left out"))
    return TimedTable(table.rows(keep), None, False, next(iter(table.cells.columns), ""))


def _follow_logger(tables: list[TimedTable], zone: str, notes: list[Note]) -> str:
    """Many loggers keep standard time all year. Moving their summer would lose an hour's rows."""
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
