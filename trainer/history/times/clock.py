"""Which columns of a table tell the time, and what they say."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from edge.errors import InputError, suggestion
from trainer.history.files.layout import PANDAS_INDEX, UNNAMED
from trainer.history.files.raw import RawTable, filled, sample
from trainer.history.names import vocabulary, words
from trainer.history.numbers import plain_numbers
from trainer.history.options import ReadOptions
from trainer.history.times.dates import DAY, Stamps, in_half, read_dates
from trainer.history.times.day import is_duration, time_of_day
from trainer.history.times.numeric import calendar_stamps, seconds_per_unit
from trainer.history.times.parts import days_from, find_parts, seconds_from
from trainer.history.times.shapes import TIME_OF_DAY, TIME_WORDS, bare, offset_in, shape_of

_QUALIFIERS = vocabulary(
    "unix local gmt iso string str of day and excel serial elapsed relative rel s sec secs seconds "
    "ms millis milliseconds us ns min minutes h hr hours days yyyy yy mm dd hh ss"
)
_ALSO_TIME = re.compile(r"last (changed|updated)( ts)?|(created|received|recorded) at|elapsed.*")
_MILLISECONDS = vocabulary("ms msec millis millitm millisecond milliseconds")


@dataclass(frozen=True)
class Clock:
    columns: list[str]
    readings: dict[str, Stamps]  # by each order of day and month that is still possible
    dated: bool = True  # false for time since an unknown start


def find_clock(table: RawTable, options: ReadOptions, zones: Mapping[str, float]) -> Clock | None:
    names = table.cells.columns
    if options.time_column is not None:
        if options.time_column not in names:
            hint = suggestion(options.time_column, names)
            raise InputError(f'{table.origin}: no column "{options.time_column}"{hint}')
        names = [options.time_column]
    else:
        names = [name for name in names if name not in {s.name for s in options.sensors or ()}]
    ranked = sorted(names, key=lambda name: (naming(name), np.isnan(offset_in(name))))
    asked = options.time_column is not None

    best: Clock | None = None
    for name in ranked:
        if best and (naming(name) > naming(best.columns[0]) or not _whole_days(best)):
            break
        column = table.cells[name]
        readings = _dates_in(column, table, asked or naming(name) < 2, options.dates, zones)
        if readings and (best is None or not _whole_days(Clock([], readings))):
            best = Clock([name], readings)
    if not asked and (best is None or naming(best.columns[0]) == 2):
        days = days_from(table.cells, find_parts(table.cells))
        best = Clock(days[0], {"": Stamps.local(days[1])}) if days else best
    if best:
        best = _with_last_part(_with_time_of_day(best, table, zones), table)
        return _with_stated_zone(best, table)
    plain = [name for name in ranked if asked or naming(name) == 0 or name == "t"]
    indices = [name for name in names if name.startswith((UNNAMED, *PANDAS_INDEX))]
    plain += [name for name in indices if is_duration(table.cells[name])]
    clocks = filter(None, (_elapsed(table, name, zones) for name in plain))
    return next((clock for clock in clocks if asked or _advances(clock)), None)


def naming(name: str) -> int:
    """0 if a name says "the time" and no more, 1 if it mentions time, else 2."""
    said = [word for word in words(name) if not word.isdecimal()]
    if _ALSO_TIME.fullmatch(" ".join(said)) or name == "t":
        return 0 if name != "t" else 1
    if not TIME_WORDS.intersection(said):
        return 2
    return 0 if set(said) <= TIME_WORDS | _QUALIFIERS else 1


def _dates_in(
    column: pl.Series, table: RawTable, named: bool, order: str | None, zones: Mapping[str, float]
) -> dict[str, Stamps] | None:
    if column.dtype in (pl.Datetime, pl.Date):
        wall = column.dt.epoch("us").to_numpy() / 1e6
        if not (wall > -2e9).any():  # a spreadsheet's times of day fall in 1899
            return None
        return {"": Stamps.local(wall, 0.0 if getattr(column.dtype, "time_zone", 0) else np.nan)}
    if column.dtype == pl.String:
        cells = [bare(cell[:80]) for cell in sample(column, 20)]
        if 2 * sum(bool(shape_of(cell, "dmy", zones)) for cell in cells) > len(cells):
            readings = read_dates(column, order, zones)
            read = np.isfinite(next(iter(readings.values())).wall).sum()
            clocklike = all(map(TIME_OF_DAY.fullmatch, cells))  # 18.05.10 may be either
            return readings if read >= column.count() * (0.99 if clocklike else 0.01) else None
    if not named and column.name != table.cells.columns[0]:
        return None
    values = plain_numbers(column)
    plainly = naming(column.name) == 0 or column.name.startswith(UNNAMED)
    in_days = seconds_per_unit(column.name, table.units.get(column.name, "")) in (None, DAY)
    stamps = calendar_stamps(values, serial=named and plainly and in_days)
    # A meter can read 1,700,000,000 too, but it does not rise in even steps.
    return {"": stamps} if stamps and (named or _even(stamps.wall) or plainly) else None


def _even(times: np.ndarray) -> bool:
    steps = np.diff(times[np.isfinite(times)])
    steps = steps[steps != 0]
    usual = np.median(steps) if len(steps) > 2 else 0
    return usual > 0 and np.mean(np.abs(steps - usual) <= 0.02 * usual) > 0.8


def _advances(clock: Clock) -> bool:
    """A column called "time" may also be how long something took, and "t" a temperature."""
    seconds = clock.readings[""].wall
    steps = np.diff(seconds[np.isfinite(seconds)])
    rising = (steps > 0).any() and (steps < 0).sum() <= len(steps) / 20
    return bool(rising and (clock.columns != ["t"] or _even(seconds)))


def _whole_days(clock: Clock) -> bool:
    wall = next(iter(clock.readings.values())).wall
    return not any((times % DAY > 0).any() for times in (wall[::997], wall))


def _with_time_of_day(clock: Clock, table: RawTable, zones: Mapping[str, float]) -> Clock:
    if not _whole_days(clock):
        return clock
    names = table.cells.columns
    named = [name for name in names if naming(name) == 0 and name not in clock.columns]
    parts = seconds_from(table.cells, find_parts(table.cells))
    for name in named + _next_column(clock, table):
        of_extreme = naming(name) and re.search("(?i)max|min|tm[xn]", name)
        if of_extreme or (parts and name in parts[0]):
            continue
        if day := time_of_day(table.cells[name], not naming(name), zones):
            used = [name]
            break
    else:
        if not parts:
            return clock
        used, day = parts[0], Stamps.local(parts[1])
    # A report may give the date only on the first row of each day.
    given = filled(table.cells[clock.columns[0]]).to_numpy()
    above = np.maximum.accumulate(np.arange(len(given)) * given)
    joined = {
        key: Stamps(s.wall[above] + day.wall, day.offset) for key, s in clock.readings.items()
    }
    return Clock(clock.columns + used, joined)


def _next_column(clock: Clock, table: RawTable) -> list[str]:
    return table.cells.columns[table.cells.get_column_index(clock.columns[-1]) + 1 :][:1]


def _with_last_part(clock: Clock, table: RawTable) -> Clock:
    """The column after the time may hold its AM or PM, or its milliseconds."""
    for name in _next_column(clock, table):
        column = table.cells[name]
        if column.dtype == pl.String and sample(column, 20).is_in(["AM", "PM"]).mean() == 1:
            afternoon = column.str.contains("PM").fill_null(False).to_numpy()
            walls = {key: in_half(s.wall, afternoon) for key, s in clock.readings.items()}
        elif (
            name.casefold() in _MILLISECONDS and np.nanmax(plain_numbers(column), initial=0) < 1000
        ):
            extra = np.nan_to_num(plain_numbers(column)) / 1000
            walls = {key: np.floor(s.wall) + extra for key, s in clock.readings.items()}
        else:
            break
        readings = {key: Stamps(walls[key], s.offset) for key, s in clock.readings.items()}
        return Clock([*clock.columns, name], readings)
    return clock


def _with_stated_zone(clock: Clock, table: RawTable) -> Clock:
    offset = offset_in(" ".join(f"{name} {table.units.get(name, '')}" for name in clock.columns))
    if not np.isnan(offset):
        for stamps in clock.readings.values():
            stamps.offset[np.isnan(stamps.offset)] = offset
    return clock


def _elapsed(table: RawTable, name: str, zones: Mapping[str, float]) -> Clock | None:
    column = table.cells[name]
    seconds = plain_numbers(column) * (seconds_per_unit(name, table.units.get(name, "")) or 1)
    if 2 * np.isfinite(seconds).sum() <= column.count():
        day = time_of_day(column, True, zones)
        if day is None:
            if name == "t" or column.dtype != pl.String or not filled(column).any():
                return None
            row = filled(column).arg_true()[0]
            raise InputError(
                f'{table.where(row)}: "{column[row][:60]}" in column "{name}" is not a time '
                "that can be read; write it like 2024-01-31 14:30, or give --time-column"
            )
        seconds = day.wall + DAY * np.cumsum(np.diff(day.wall, prepend=0) < -DAY / 2)
    return Clock([name], {"": Stamps.local(seconds, 0.0)}, dated=False)
