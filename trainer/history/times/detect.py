"""Finds the columns of a table that hold the time, and parses them.

Columns are tried in the order of how clearly their names say "time". A date is then completed from
other columns: the time of day, AM or PM, milliseconds. If there is no date, a column of elapsed
time is looked for.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import polars as pl

from edge.errors import InputError, suggestion
from trainer.history.options import ReadOptions
from trainer.history.parsing.dates import (
    DAY,
    TIME_OF_DAY,
    TIME_WORDS,
    ZONE_NAMES,
    Timestamps,
    apply_am_pm,
    infer_format,
    looks_like_time,
    offset_in,
    read_dates,
    read_with_format,
    strip_time_text,
)
from trainer.history.parsing.names import word_set, words
from trainer.history.parsing.numbers import plain_numbers
from trainer.history.raw_table import PANDAS_INDEX, UNNAMED, RawTable, filled, sample
from trainer.history.table import Note
from trainer.history.times.components import (
    dates_from_numbers,
    days_from_parts,
    find_date_parts,
    is_duration,
    seconds_from_parts,
    seconds_per_unit,
    time_of_day,
)
from trainer.history.times.zones import holds_zones

# Words that may stand beside "time" in a name without changing its meaning.
_QUALIFIERS = word_set(
    "unix local gmt iso string str of day and excel serial elapsed relative rel s sec secs seconds "
    "ms millis milliseconds us ns min minutes h hr hours days yyyy yy mm dd hh ss"
)
_ALSO_TIME = re.compile(r"last (changed|updated)( ts)?|(created|received|recorded) at|elapsed.*")
_CLOCK_WORDS = word_set("hour hr hh hhmm hhmmss hrmn hourminute stunde clock tod lst ending he")
_AM_OR_PM = r"(?i)^[ap]\.? ?m\.?$"
_MILLISECONDS = word_set("ms msec millis millitm millisecond milliseconds")

# The share of a column's cells that must parse for it to be the date column. It is low, so that
# a damaged column is reported and not passed over, unless the cells may be times of day.
_MIN_PARSED = 0.01
_MIN_PARSED_IF_AMBIGUOUS = 0.99
# Times are evenly spaced if this share of the steps is within this fraction of the median step.
_EVEN_SHARE = 0.8
_EVEN_TOLERANCE = 0.02
_MAX_BACKWARD_SHARE = 0.05  # of the steps of elapsed time, which restarts with each run
_SPREADSHEET_ORIGIN = -2e9  # seconds; a spreadsheet dates a time of day in 1899 or 1904
_QUICK_STRIDE = 997  # a prime, so that a sample of rows does not fall on one time of day


class TimeName(IntEnum):
    """How clearly a column's name says that it holds the time. Lower is clearer."""

    EXACT = 0  # "timestamp", "Time (UTC)"
    MENTIONS = 1  # "run time", "t"
    UNRELATED = 2


@dataclass(frozen=True)
class TimeSource:
    """The columns that hold a table's time, and the times parsed from them."""

    columns: list[str]
    candidates: dict[str, Timestamps]  # by date order, such as "dmy"; "" if there is no doubt
    dated: bool = True  # false for time since an unknown start


def find_time_source(
    table: RawTable, options: ReadOptions, zones: Mapping[str, float], notes: list[Note]
) -> TimeSource | None:
    """None if the table has no time. `zones` gives the hours east of UTC for each abbreviation."""
    names = table.cells.columns
    if options.time_column is not None:
        if options.time_column not in names:
            hint = suggestion(options.time_column, names)
            raise InputError(f'{table.origin}: no column "{options.time_column}"{hint}')
        names = [options.time_column]
    else:
        names = [name for name in names if name not in {s.name for s in options.sensors or ()}]
    ranked = sorted(names, key=lambda name: (time_name_rank(name), np.isnan(offset_in(name))))
    asked = options.time_column is not None

    if options.time_format:
        return _with_format(table, ranked, options.time_format)

    best: TimeSource | None = None
    for name in ranked:
        rank = time_name_rank(name)
        # Once dates are found, only an equally well named column with times of day is better.
        if best and (rank > time_name_rank(best.columns[0]) or not _has_only_dates(best)):
            break
        named = asked or rank != TimeName.UNRELATED
        candidates = _dates_in(table.cells[name], table, named, options.dates, zones)
        if candidates and (best is None or not _has_only_dates(TimeSource([], candidates))):
            best = TimeSource([name], candidates)
    if not asked and (best is None or time_name_rank(best.columns[0]) == TimeName.UNRELATED):
        days = days_from_parts(table.cells, find_date_parts(table.cells))
        best = TimeSource(days[0], {"": Timestamps.local(days[1])}) if days else best
    if best:
        best = _with_am_pm_or_milliseconds(_with_time_of_day(best, table, zones, notes), table)
        return _with_zone_column(best, table, zones)
    # There is no date, so look for elapsed time.
    plain = [
        name for name in ranked if asked or time_name_rank(name) == TimeName.EXACT or name == "t"
    ]
    indices = [name for name in names if name.startswith((UNNAMED, *PANDAS_INDEX))]
    plain += [name for name in indices if is_duration(table.cells[name])]
    sources = filter(None, (_elapsed(table, name, zones) for name in plain))
    return next((source for source in sources if asked or _advances(source)), None)


def _with_format(table: RawTable, ranked: list[str], pattern: str) -> TimeSource | None:
    """The first column that the user's format fits. If the format has more words than the column's
    cells, the columns after it supply them.
    """
    codes, names = pattern.split(), table.cells.columns
    for name in ranked:
        columns, texts, count = list[str](), [], 0
        for other in names[names.index(name) :]:
            text = table.cells[other]
            if count >= len(codes) or text.dtype.is_nested():
                break
            if text.dtype.is_numeric():  # the number 10 is 0010 under %H%M
                width = sum({"Y": 4, "j": 3}.get(c, 2) for c in re.findall(r"%(.)", codes[count]))
                text = text.cast(pl.String).str.replace(r"\.0$", "").str.zfill(width)
            columns.append(other)
            texts.append(text.cast(pl.String).str.strip_chars())
            count += len(next(iter(sample(texts[-1], 20)), "").split()) or 1
        if not texts:
            continue
        joined = pl.select(pl.concat_str(texts, separator=" ")).to_series()
        try:
            if np.isfinite(read_with_format(sample(joined, 20), pattern).wall).any():
                dated = bool(re.search("%-?[YyFDs+c]", pattern))
                stamps = read_with_format(joined, pattern)
                stamps = stamps if dated else Timestamps.local(_past_midnight(stamps.wall), 0.0)
                return TimeSource(columns, {"": stamps}, dated)
        except pl.exceptions.PolarsError as error:
            cause = str(error).splitlines()[0]
            raise InputError(f'--time-format: "{pattern}" cannot be used: {cause}') from None
    if table.incidental:
        return None
    example = table.cells[ranked[0]][0] if ranked else ""
    raise InputError(f'{table.where(0)}: --time-format "{pattern}" does not fit "{example}"')


def _past_midnight(seconds: np.ndarray) -> np.ndarray:
    return seconds + DAY * np.cumsum(np.diff(seconds, prepend=0) < -DAY / 2)


def time_name_rank(name: str) -> TimeName:
    name_words = [word for word in words(name) if not word.isdecimal()]
    if _ALSO_TIME.fullmatch(" ".join(name_words)) or name == "t":
        return TimeName.EXACT if name != "t" else TimeName.MENTIONS
    if not TIME_WORDS.intersection(name_words):
        return TimeName.UNRELATED
    return TimeName.EXACT if set(name_words) <= TIME_WORDS | _QUALIFIERS else TimeName.MENTIONS


def _dates_in(
    column: pl.Series, table: RawTable, named: bool, order: str | None, zones: Mapping[str, float]
) -> dict[str, Timestamps] | None:
    """The column's dates under each possible date order, or None if it holds no dates.

    Numbers count as dates only in the first column, or in one that is `named` as a time.
    """
    if column.dtype in (pl.Datetime, pl.Date):
        wall = column.dt.epoch("us").to_numpy() / 1e6
        if not (wall > _SPREADSHEET_ORIGIN).any():
            return None
        return {
            "": Timestamps.local(wall, 0.0 if getattr(column.dtype, "time_zone", 0) else np.nan)
        }
    if column.dtype == pl.String:
        cells = [strip_time_text(cell[:80]) for cell in sample(column, 20)]
        if 2 * sum(bool(infer_format(cell, "dmy", zones)) for cell in cells) > len(cells):
            candidates = read_dates(column, order, zones)
            read = np.isfinite(next(iter(candidates.values())).wall).sum()
            # 18.05.10 may be a date or a time of day.
            like_time_of_day = all(map(TIME_OF_DAY.fullmatch, cells))
            share = _MIN_PARSED_IF_AMBIGUOUS if like_time_of_day else _MIN_PARSED
            return candidates if read >= share * column.count() else None
    if not named and column.name != table.cells.columns[0]:
        return None
    values = plain_numbers(column)
    named_as_time = time_name_rank(column.name) == TimeName.EXACT or column.name.startswith(UNNAMED)
    in_days = seconds_per_unit(column.name, table.units.get(column.name, "")) in (None, DAY)
    stamps = dates_from_numbers(values, serial=named and named_as_time and in_days)
    # A meter's total can be as large as an epoch, but it does not rise in even steps.
    return (
        {"": stamps} if stamps and (named or _evenly_spaced(stamps.wall) or named_as_time) else None
    )


def _evenly_spaced(times: np.ndarray) -> bool:
    steps = np.diff(times[np.isfinite(times)])
    steps = steps[steps != 0]
    usual = np.median(steps) if len(steps) > 2 else 0
    return usual > 0 and np.mean(np.abs(steps - usual) <= _EVEN_TOLERANCE * usual) > _EVEN_SHARE


def _advances(source: TimeSource) -> bool:
    """Whether the values mostly rise. If not, "time" is a duration, or "t" a temperature."""
    seconds = source.candidates[""].wall
    steps = np.diff(seconds[np.isfinite(seconds)])
    rising = (steps > 0).any() and (steps < 0).sum() <= _MAX_BACKWARD_SHARE * len(steps)
    return bool(rising and (source.columns != ["t"] or _evenly_spaced(seconds)))


def _has_only_dates(source: TimeSource) -> bool:
    """Whether every time is at midnight."""
    wall = next(iter(source.candidates.values())).wall
    return not any((times % DAY > 0).any() for times in (wall[::_QUICK_STRIDE], wall))


def _with_time_of_day(
    source: TimeSource, table: RawTable, zones: Mapping[str, float], notes: list[Note]
) -> TimeSource:
    """Adds the time of day from other columns to dates that have none."""
    if not _has_only_dates(source):
        return source
    days = next(iter(source.candidates.values())).wall
    repeated = 2 * np.count_nonzero(days[1:] != days[:-1]) <= len(days) or np.isnan(days).any()
    others = [name for name in table.cells.columns if name not in source.columns]
    named = [
        n for n in others if time_name_rank(n) == TimeName.EXACT or (repeated and _is_clock(n))
    ]
    parts = seconds_from_parts(table.cells, find_date_parts(table.cells))
    # The next column comes first, since a table may have both a local and a UTC date and time.
    following = _next_column(source, table)
    for name in dict.fromkeys([n for n in following if n in named] + named + following):
        # A weather station's "time of max" column is not the time of the row.
        of_extreme = name not in named and re.search("(?i)max|min|tm[xn]", name)
        if of_extreme or (parts and name in parts[0]):
            continue
        # Numbers under another name must space the rows evenly, and not be a device's number.
        may_prove = repeated and not re.search("(?i)id$|sensor|no$|nr$", name)
        if day := time_of_day(table.cells[name], name in named, zones, days if may_prove else None):
            used = [name]
            notes += _numbers_as_times(table.cells[name], day)
            break
    else:
        texts = [n for n in named if table.cells[n].dtype == pl.String]
        texts = [name for name in texts if filled(table.cells[name]).any()]
        if not parts and repeated and texts and not holds_times(table.cells[texts[0]]):
            raise _unreadable(table, texts[0])
        if not parts:
            return source
        used, day = parts[0], Timestamps.local(parts[1])
    # A report may give the date only on the first row of each day.
    given = filled(table.cells[source.columns[0]]).to_numpy()
    above = np.maximum.accumulate(np.arange(len(given)) * given)
    joined = {
        key: Timestamps(s.wall[above] + day.wall, day.offset)
        for key, s in source.candidates.items()
    }
    return TimeSource(source.columns + used, joined)


def _is_clock(name: str) -> bool:
    """Whether a name fits a time of day. Some loggers name it after its zone, as in "MST"."""
    without_zone = re.sub(r"[A-Z]{3,}", lambda word: "" if word[0] in ZONE_NAMES else word[0], name)
    return bool(words(name)) and set(words(without_zone)) <= _CLOCK_WORDS | TIME_WORDS


def _numbers_as_times(column: pl.Series, day: Timestamps) -> list[Note]:
    """A note with an example, if plain numbers were read as the times of `day`."""
    numbers = plain_numbers(column)
    if not np.isfinite(numbers + day.wall).any():
        return []
    row = np.nanargmax(numbers + day.wall)
    hours, minutes = divmod(round(day.wall[row] / 60), 60)
    action = (
        f"read as times of day, {numbers[row]:g} as {hours:02}:{minutes:02} (see --time-format)"
    )
    return [Note(column.name, "holds numbers", action)]


def _next_column(source: TimeSource, table: RawTable) -> list[str]:
    return table.cells.columns[table.cells.get_column_index(source.columns[-1]) + 1 :][:1]


def _with_am_pm_or_milliseconds(source: TimeSource, table: RawTable) -> TimeSource:
    """The column after the time may hold its AM or PM, or its milliseconds."""
    for name in _next_column(source, table):
        column = table.cells[name]
        if column.dtype == pl.String and sample(column, 20).str.contains(_AM_OR_PM).mean() == 1:
            afternoon = column.str.contains("[Pp]").fill_null(False).to_numpy()
            walls = {key: apply_am_pm(s.wall, afternoon) for key, s in source.candidates.items()}
        elif (
            name.casefold() in _MILLISECONDS and np.nanmax(plain_numbers(column), initial=0) < 1000
        ):
            extra = np.nan_to_num(plain_numbers(column)) / 1000
            walls = {key: np.floor(s.wall) + extra for key, s in source.candidates.items()}
        else:
            break
        candidates = {key: Timestamps(walls[key], s.offset) for key, s in source.candidates.items()}
        return TimeSource([*source.columns, name], candidates)
    return source


def _with_zone_column(
    source: TimeSource, table: RawTable, zones: Mapping[str, float]
) -> TimeSource:
    """The column after the time may hold the abbreviation of its zone."""
    for name in _next_column(source, table):
        if holds_zones(table.cells[name]):
            hours = table.cells[name].str.strip_chars().replace_strict(zones, default=np.nan)
            offsets = 3600 * hours.cast(pl.Float64).to_numpy()
            stamps = {key: s.with_default(offsets) for key, s in source.candidates.items()}
            return TimeSource([*source.columns, name], stamps)
    return source


def _elapsed(table: RawTable, name: str, zones: Mapping[str, float]) -> TimeSource | None:
    """Reads a column as time since an unknown start. Times of day continue past midnight."""
    column = table.cells[name]
    seconds = plain_numbers(column) * (seconds_per_unit(name, table.units.get(name, "")) or 1)
    if 2 * np.isfinite(seconds).sum() <= column.count():
        day = time_of_day(column, True, zones)
        if day is None:
            if name == "t" or column.dtype != pl.String or not filled(column).any():
                return None
            raise _unreadable(table, name)
        seconds = _past_midnight(day.wall)
    return TimeSource([name], {"": Timestamps.local(seconds, 0.0)}, dated=False)


def _unreadable(table: RawTable, name: str) -> InputError:
    row = filled(table.cells[name]).arg_true()[0]
    return InputError(
        f'{table.where(row)}: "{str(table.cells[name][row])[:60]}" in column "{name}" is not a '
        'time that can be read; give its format, as in --time-format "%d/%m/%Y %H:%M", or name '
        "another column with --time-column"
    )


def holds_times(column: pl.Series) -> bool:
    """Whether most of the column's cells are dates or times of day."""
    if column.dtype != pl.String:
        return column.dtype.is_temporal()
    cells = sample(column, 10)
    return 2 * sum(looks_like_time(c) and (":" in c or len(c) > 7) for c in cells) > len(cells)
