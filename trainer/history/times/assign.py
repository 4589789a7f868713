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
    ZONE_NAMES,
    Timestamps,
    choose_date_order,
    looks_like_time,
    offset_in,
    read_dates,
)
from trainer.history.parsing.names import clean_name, word_set, words
from trainer.history.raw_table import RawTable, filled, other_columns
from trainer.history.table import Note
from trainer.history.times.detect import TimeSource, find_time_source, holds_times
from trainer.history.times.zones import (
    abbreviations,
    ignores_daylight_saving,
    own_abbreviations,
    standard_offset,
    to_utc,
)

_FOOTER_ROWS = 20  # up to this many rows after the last valid time are a footer, not an error
_SUMMARIES = word_set("total totals sum summe gesamt average avg mean min max minimum maximum")
_YEAR_1971, _YEAR_1990, _YEAR_2200 = 365 * DAY, 7305 * DAY, 84006 * DAY

# Stamps are lone if at most this share of all times, or this many, lie apart from the rest: by a
# day at least, by more than the rest's span or a year, and by many times its widest gap. More than
# `_LONE_COUNT` of them must lie over a year apart from the rest.
_LONE_SHARE = 0.01
_LONE_COUNT = 3
_LONE_GAP_RATIO = 10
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

    def without_rows(self, drop: np.ndarray, reason: str, notes: list[Note]) -> "TimedTable":
        """As `RawTable.without_rows`."""
        if not drop.any():
            return self
        stamps = self.stamps and self.stamps.each(lambda values: values[~drop])
        return replace(self, table=self.table.without_rows(drop, reason, notes), stamps=stamps)


def assign_times(
    tables: list[RawTable], options: ReadOptions, zone: str, notes: list[Note]
) -> tuple[list[TimedTable], str]:
    """The tables with their times, and the history's time zone. `zone` is that of local times.

    If any table has dates, all must; one without is refused, or skipped if it was only found in a
    folder or workbook.
    """
    zones = abbreviations(zone, () if options.time_format else tables)
    found = [(table, find_time_source(table, options, zones, notes)) for table in tables]
    with_dates = [(table, source) for table, source in found if source and source.dated]
    for table, source in found:
        if with_dates and not (source and source.dated):
            if not table.incidental:
                raise InputError(
                    f"{table.origin}: has no column of dates, but {with_dates[0][0].origin} has; "
                    "name it with --time-column, or leave the file out"
                )
            notes.append(table.omission("has no column of dates"))
    order = _common_order(with_dates, notes)
    timed = [
        _with_times(table, source, order, notes) if source else _without_times(table, notes)
        for table, source in with_dates or found
    ]
    timed = _with_rows(timed, notes)
    if not with_dates or not timed:
        return timed, zone
    timed = [_with_header_zone(each, zone, notes) for each in _without_lone_stamps(timed, notes)]
    if options.timezone is None or options.sensors is not None:
        notes += _assumed_zone_notes(timed, zone)
    return _with_standard_time(timed, zone, notes)


def _with_rows(tables: list[TimedTable], notes: list[Note]) -> list[TimedTable]:
    """Leaves out the tables whose rows have all been left out."""
    notes += [each.table.omission("") for each in tables if not len(each.table.lines)]
    return [each for each in tables if len(each.table.lines)]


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


def _common_order(with_dates: list[tuple[RawTable, TimeSource]], notes: list[Note]) -> str:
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
        action = f"read as --dates {order}, which spaces the rows best"
        notes.append(Note("", "the dates can be read in more than one order", action))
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
    """Keeps the rows that have a time."""
    stamps = source.candidates.get(order) or next(iter(source.candidates.values()))
    rest = replace(table, cells=other_columns(table.cells, source.columns))
    timed = TimedTable(rest, stamps, source.dated, table.cells.columns[0], tuple(source.columns))
    unknown = ~np.isfinite(stamps.wall)
    if not unknown.any():
        return timed
    blank = table.blank()
    _check_rows_without_time(table, source.columns, unknown, blank)
    timed = timed.without_rows(blank, "", notes)
    return timed.without_rows(unknown[~blank], "without a time", notes)


def _check_rows_without_time(
    table: RawTable, columns: list[str], unknown: np.ndarray, blank: np.ndarray
) -> None:
    """Accepts headers, totals and remarks among the data, and refuses a malformed time."""
    rows = np.flatnonzero(unknown & ~blank)
    if not len(rows):
        return
    cells = table.cells[rows]
    parts = [pl.col(name).cast(pl.String).str.strip_chars() for name in columns]
    text = cells.select(pl.concat_str(parts, separator=" ", ignore_nulls=True)).to_series()
    rest = [column for column in cells if column.name not in columns]
    has_data = np.any([filled(column).to_numpy() for column in rest] or [rows < 0], axis=0)
    last = len(unknown) if unknown.all() else np.flatnonzero(~unknown)[-1]
    footer = (rows > last) & (len(unknown) - last <= _FOOTER_ROWS)
    header = np.isin(text.to_numpy(), [*table.cells.columns, " ".join(columns)])
    name_words = {word for column in rest for word in words(column.name)}
    for at in np.flatnonzero(header & (rows < last))[:_HEADERS_CHECKED].tolist():
        pairs = [(c.name, c[at]) for c in rest if c.dtype == pl.String and c[at]]
        # In a header of several rows, the one that names the time may not name the sensors.
        has_names = any(name_words.intersection(words(cell)) for _, cell in pairs)
        for name, cell in pairs:
            # A name may have been numbered, or joined from several rows.
            if has_names and clean_name(cell).casefold() not in name.casefold():
                raise InputError(
                    f'{table.where(rows[at])}: a second header has "{cell}" in place of "{name}"; '
                    "save each part as a file of its own"
                )
    wrong = text.str.contains(r"^[^#]*\d.*\d").to_numpy() & has_data & ~footer & ~header
    if wrong.any():
        at = int(wrong.argmax())
        raise InputError(
            f'{table.where(rows[at])}: "{text[at][:60]}" is not a time like the others in '
            f'"{columns[0]}"; mend or remove the line, or give --time-format'
        )


def _without_lone_stamps(tables: list[TimedTable], notes: list[Note]) -> list[TimedTable]:
    """Leaves out the rows of a clock that was wrong: not yet set, or far from all other rows."""
    walls = [each.stamps.wall for each in tables if each.stamps]
    if not (span := _usual_span(walls)):
        return tables
    kept = []
    for each, wall in zip(tables, walls, strict=True):
        outside = (wall < span[0]) | (wall > span[1])
        unset = outside & (np.abs(wall) < _YEAR_1971)
        each = each.without_rows(unset, "dated 1970, before the clock was set", notes)
        kept.append(each.without_rows(outside[~unset], "dated far from all the others", notes))
    return _with_rows(kept, notes)


def _usual_span(walls: list[np.ndarray]) -> tuple[float, float] | None:
    """The first and last time of a clock that was right. None if a quick test shows all to be."""
    first, last = min(wall.min() for wall in walls), max(wall.max() for wall in walls)
    stride = sum(map(len, walls)) // 1000 + 1
    low, middle, high = np.quantile(np.concatenate([w[::stride] for w in walls]), [0.25, 0.5, 0.75])
    earliest = _YEAR_1971 if middle > _YEAR_1990 else -_YEAR_2200
    # Sorting all times is slow, and needless if no end lies far beyond the middle half.
    compact = max(low - first, last - high) < np.clip(high - low, DAY, 365 * DAY)
    if compact and earliest < first and last < _YEAR_2200:
        return None
    times = np.unique(np.concatenate([wall[np.append(True, np.diff(wall) != 0)] for wall in walls]))
    times = times[(times > earliest) & (times < _YEAR_2200)]
    if not len(times):
        return np.inf, -np.inf
    few = max(min(_LONE_COUNT, len(times) // 10), int(_LONE_SHARE * len(times)))
    rest = times[few : len(times) - few]
    far = max(np.clip(np.ptp(rest), DAY, 365 * DAY), _LONE_GAP_RATIO * np.diff(rest).max(initial=0))
    gaps = np.flatnonzero(np.diff(times) > far)
    # More than a few rows after a pause of under a year are a recording that has resumed.
    apart = np.minimum(gaps + 1, len(times) - 1 - gaps)
    gaps = gaps[(apart <= _LONE_COUNT) | (times[gaps + 1] - times[gaps] > 365 * DAY)]
    start, end = gaps[gaps < few].max(initial=-1) + 1, gaps[gaps >= few].min(initial=len(times) - 1)
    return times[start], times[end]


def _with_header_zone(timed: TimedTable, zone: str, notes: list[Note]) -> TimedTable:
    """Applies a zone from the header, such as "GMT-04:00" or "EST", to times that have none."""
    if not timed.stamps or not np.isnan(timed.stamps.offset).any():
        return timed
    header = " ".join(f"{name} {timed.table.units.get(name, '')}" for name in timed.time_columns)
    offset = offset_in(header)
    named = list(dict.fromkeys(w for w in re.findall(r"[A-Z]{3,}", header) if w in ZONE_NAMES))
    # "CET" often means local time, summer included, so a zone that uses it is believed instead.
    if np.isnan(offset) and named and named[0] not in own_abbreviations(zone):
        offset = 3600 * ZONE_NAMES[named[0]] if len(named) == 1 else np.nan
        taken = zone if np.isnan(offset) else f"UTC{offset / 3600:+g} all year"
        action = f"read as {taken}; if that is wrong, give --timezone"
        notes.append(Note(timed.table.origin, f"its header says {'/'.join(named)}", action))
    return timed if np.isnan(offset) else replace(timed, stamps=timed.stamps.with_default(offset))


def _assumed_zone_notes(tables: list[TimedTable], zone: str) -> list[Note]:
    """A warning for each table whose times name no zone, if other times do."""
    local = [(each.table.origin, np.isnan(each.stamps.offset)) for each in tables if each.stamps]
    if all(rows.all() for _, rows in local):
        return []
    problem = "has times without a zone, but other times have one, so they may not line up"
    action = f"read as {zone}; check that, or give --timezone"
    return [Note(origin, problem, action) for origin, rows in local if rows.any()]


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
    table = table.without_rows(~keep, "of names, remarks or totals", notes)
    return TimedTable(table, None, False, next(iter(table.cells.columns), ""))


def _with_standard_time(
    tables: list[TimedTable], zone: str, notes: list[Note]
) -> tuple[list[TimedTable], str]:
    """The tables and their zone, which is a fixed offset if the logger ignores daylight saving.

    Many loggers keep standard time all year. Applying daylight saving to their times would lose an
    hour of rows.
    """
    stamps = [each.stamps for each in tables if each.stamps]
    local = [(s.wall, np.isnan(s.offset)) for s in stamps if np.isnan(s.offset).any()]
    walls = [wall if rows.all() else wall[rows] for wall, rows in local] or [np.empty(0)]
    wall = walls[0] if len(walls) == 1 else np.concatenate(walls)
    if not len(wall) or not ignores_daylight_saving(wall, zone):
        return tables, zone
    offset = standard_offset(zone, wall[0])
    problem = f"the clock runs on through the hour that {zone} skips in spring"
    notes.append(Note("", problem, f"read as standard time all year, UTC{offset / 3600:+g}"))
    tables = [
        replace(t, stamps=s.with_default(offset)) for t, s in zip(tables, stamps, strict=True)
    ]
    return tables, zone if offset % 3600 else f"Etc/GMT{-int(offset // 3600):+d}"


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
    return [table.reshaped(table.cells[names[at : at + size]]) for at in starts]
