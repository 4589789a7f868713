"""Times that are not one written date: epochs, serial days, packed digits such as YYYYMMDD, a
separate time of day, and a column each for the year, month, day and so on.
"""

import calendar
import re
from collections.abc import Mapping

import numpy as np
import polars as pl

from trainer.history.options import SECONDS_IN
from trainer.history.parsing.dates import DAY, Timestamps, looks_like_time, read_dates
from trainer.history.parsing.names import name_key, words
from trainer.history.parsing.numbers import plain_numbers
from trainer.history.raw_table import sample

_EPOCHS = (3e8, 4.2e9)  # 1979 to 2103: narrow enough to tell seconds from milliseconds
_SERIAL_1970 = 25569  # a spreadsheet counts days from the end of 1899
_DIGITS = (8, 10, 12, 14)  # from YYYYMMDD to YYYYMMDDhhmmss
_UNIT_WORDS = SECONDS_IN | {
    "seconds": 1,
    "secs": 1,
    "minutes": 60,
    "hours": 3600,
    "hr": 3600,
    "days": 86400,
    "millis": 1e-3,
    "milliseconds": 1e-3,
    "us": 1e-6,
    "µs": 1e-6,
    "ns": 1e-9,
}

_SPREADSHEET_DAY = r"^1899-12-3\d "  # the date that a spreadsheet gives a time of day
_DAYS = r"^(\d+) days?,? "  # as Python and pandas write a duration

# Each part's lowest and highest value, and its names.
_PARTS = {
    "year": (0, 2200, "year yr yy yyyy jahr año anno année"),
    "month": (1, 12, "month mon mo mm monat mes mese mois"),
    "day": (1, 31, "day dy dd dayofmonth tag día dia giorno jour"),
    "yearday": (1, 366, "doy dayofyear yday jday jul julian julianday day"),
    "hour": (0, 24, "hour hr hh hourofday stunde hora ora heure"),
    "minute": (0, 59, "minute minuto"),
    "second": (0, 60, "second sekunde"),
    "week": (0, 53, "week weekofyear"),
    "weekday": (0, 7, "weekday dayofweek dow"),
}
# Abbreviations that count only right after the next larger part. Elsewhere "min" is a minimum and
# "mm" is millimetres.
_FOLLOWERS = {"hour": ("minute", "min mins mn mm mi"), "minute": ("second", "sec secs ss s")}
_SECONDS = {"hour": 3600, "minute": 60, "second": 1}
_MONTHS = {name.lower(): str(number) for number, name in enumerate(calendar.month_abbr) if name}

_MAX_INVALID_SHARE = 0.01  # of packed dates; with more, the column holds other numbers
_EVEN_SHARE = 0.8  # of the steps, for times to count as evenly spaced
_SUBSECOND_STEP = 2  # seconds; with any shorter step, times keep their milliseconds


def dates_from_numbers(values: np.ndarray, serial: bool) -> Timestamps | None:
    """Reads numbers as packed digits, as a Unix epoch in s, ms, µs or ns, or, if `serial`, as a
    spreadsheet's serial days. None if their size fits none of those.
    """
    known = values[np.isfinite(values)]
    if not len(known):
        return None
    middle = float(np.median(known))
    if (packed := _from_packed_digits(values, middle)) is not None:
        return Timestamps.local(packed)
    for scale in (1, 1e3, 1e6, 1e9):
        if _EPOCHS[0] < middle / scale < _EPOCHS[1]:
            # The unit is found for each value, since a logger may change it within a file.
            with np.errstate(all="ignore"):
                thousands = np.floor(np.log10(np.abs(values) / _EPOCHS[0]) / 3).clip(0, 3)
            return Timestamps.local(np.round(values / 1000**thousands, 6), 0.0)
    if serial and known.min() >= _SERIAL_1970 and known.max() < _SERIAL_1970 + _EPOCHS[1] / DAY:
        return Timestamps.local(round_seconds((values - _SERIAL_1970) * DAY))
    return None


def round_seconds(seconds: np.ndarray) -> np.ndarray:
    """Rounds times that were stored as fractions of a day, often with only five decimals."""
    steps = np.abs(np.diff(seconds))
    slow = not (steps[steps > 0] < _SUBSECOND_STEP).any()
    return np.round(seconds, 0 if slow else 3)


def seconds_per_unit(name: str, unit: str) -> float | None:
    """The length of the unit of time in a column's unit or name, or None.

    >>> seconds_per_unit("Elapsed (min)", ""), seconds_per_unit("t", "ms")
    (60, 0.001)
    """
    return next((_UNIT_WORDS[w] for w in words(f"{unit} {name}") if w in _UNIT_WORDS), None)


def _from_packed_digits(values: np.ndarray, middle: float) -> np.ndarray | None:
    """Reads YYYYMMDD, with or without hours, minutes and seconds after it."""
    digits = str(int(middle))
    if len(digits) not in _DIGITS or not "1980" <= digits < "2100":
        return None
    text = pl.Series(values, nan_to_null=True).cast(pl.Int64, strict=False).cast(pl.String)
    wall = _parse_seconds(text.str.pad_end(14, "0"), "%Y%m%d%H%M%S")
    return (
        wall
        if np.isnan(wall).sum() <= np.isnan(values).sum() + _MAX_INVALID_SHARE * len(values)
        else None
    )


def _parse_seconds(text: pl.Series, pattern: str) -> np.ndarray:
    return text.str.to_datetime(pattern, strict=False).dt.epoch("ms").to_numpy() / 1e3


def is_duration(column: pl.Series) -> bool:
    if column.dtype == pl.String:
        return sample(column, 20).str.contains(_DAYS).any()
    return column.dtype == pl.Duration


def time_of_day(
    column: pl.Series, named: bool, zones: Mapping[str, float], days: np.ndarray | None = None
) -> Timestamps | None:
    """Seconds since midnight. `days` are the rows' dates, as wall time, if they are known.

    Plain numbers count if the column is `named` as the time, or if they space the rows evenly.
    """
    if column.dtype == pl.Duration:
        return Timestamps.local(column.dt.total_microseconds().to_numpy() / 1e6)
    if is_duration(column):
        days = np.nan_to_num(plain_numbers(column.str.extract(_DAYS)))
        rest = time_of_day(column.str.replace(_DAYS, ""), named, zones)
        return rest and Timestamps.local(rest.wall + DAY * days)
    if column.dtype in (pl.Time, pl.Datetime):
        if column.dtype == pl.Datetime and (column.dt.year() > 1904).any():
            return None
        return Timestamps.local(np.round(column.cast(pl.Time).cast(pl.Int64).to_numpy() / 1e9, 3))
    if column.dtype == pl.String:
        cells = sample(column, 20).str.replace(_SPREADSHEET_DAY, "")
        spelt = [c for c in cells if re.search(r"(?i)[:h時时시]|\d\.\d\d\.|\d ?[ap]\.?( ?m|$)", c)]
        spelt = [c for c in spelt if named or not re.fullmatch(r"[\d.,]+ ?(h|hrs?|A)|[\d.]+", c)]
        spelt += [c for c in cells if named and re.fullmatch(r"\d\d?-\d\d-\d\d|\d+Z", c)]
        if 2 * sum(looks_like_time(f"1970-01-01 {c}") for c in spelt) > len(cells):
            text = "1970-01-01 " + column.str.strip_chars().str.replace(_SPREADSHEET_DAY, "")
            return read_dates(text, "ymd", zones)[""]
    values = plain_numbers(column)
    readings = _readings_as_time_of_day(values, column.name) if named or days is not None else []
    if not readings:
        return None
    days = np.zeros(len(values)) if days is None else days
    evenness = [_evenness(days + seconds) for seconds in readings]
    best = int(np.argmax(evenness)) if max(evenness) > _EVEN_SHARE else 0
    # Any counter is even, so it must be so across midnight, or only once it is read as HHMM.
    proven = evenness[best] > max(_EVEN_SHARE, _evenness(days + values / 1000))
    fills_days = np.nanmax(days) == np.nanmin(days) or np.nanmax(readings[best]) > 0.9 * DAY
    return Timestamps.local(readings[best]) if named or (proven and fills_days) else None


def _readings_as_time_of_day(values: np.ndarray, name: str) -> list[np.ndarray]:
    """The seconds since midnight under each possible meaning of the numbers, likeliest first."""
    known = values[np.isfinite(values)]
    if not len(known) or known.min() < 0:
        return []
    top, whole = known.max(), not (known % 1).any()

    def packed(scale: int) -> np.ndarray:
        digits = np.round(values * scale)
        hours, minutes, seconds = digits // 10_000, digits // 100 % 100, digits % 100
        valid = not ((minutes > 59).any() or (seconds > 59).any())
        return 3600 * hours + 60 * minutes + seconds if valid else values + np.inf

    unit = None if "hh" in name.lower() else seconds_per_unit(name, "")
    readings = [values * unit] if unit else []
    if whole:
        # Hours, HHMM, HHMMSS, minutes, seconds, and the number of the half hour or quarter hour.
        readings += [values * 3600, packed(100), packed(1), values * 60, values]
        if top in (48, 96) and known.min() == 1 and re.search("(?i)period|interval|slot", name):
            readings.insert(0, (values - 1) * DAY / top)
    else:
        # A fraction of a day, HH.MM, and hours.
        readings += [round_seconds(values * DAY), packed(10_000), round_seconds(values * 3600)]
    return [seconds for seconds in readings if np.nanmax(seconds) <= DAY]


def _evenness(times: np.ndarray) -> float:
    """The share of the steps between the first rows' distinct times that are of the usual size."""
    steps = np.diff(np.unique(times[:100_000]))
    steps = steps[np.isfinite(steps)]
    usual = np.median(steps) if len(steps) > 2 else np.nan
    return np.count_nonzero(np.abs(steps - usual) <= 0.05 * usual) / max(len(steps), 1)


def find_date_parts(cells: pl.DataFrame) -> dict[str, str]:
    """The name of the column for each part, such as "month". Both name and values must fit."""
    found: dict[str, str] = {}
    previous = ""
    for column in cells:
        word = name_key(column.name)
        follower, short_names = _FOLLOWERS.get(previous, ("", ""))
        named = [follower] * (word in short_names.split())
        named += [part for part, (*_, names) in _PARTS.items() if word in names.split()]
        previous = next(
            (part for part in named if part not in found and _fits_part(column, part)), ""
        )
        if previous:
            found[previous] = column.name
    if "year" not in found and name_key(found.get("month", "")) in ("mm", "mo"):
        del found["month"]
    if "minute" not in found:
        found.pop("second", None)
    return found


def days_from_parts(
    cells: pl.DataFrame, parts: dict[str, str]
) -> tuple[list[str], np.ndarray] | None:
    """The columns that make a date, and the wall time of its midnight."""
    for needed, pattern in ((("year", "month", "day"), "-%m-%d"), (("year", "yearday"), "-%j")):
        if all(part in parts for part in needed):
            numbers = {parts[part]: _part_values(cells[parts[part]]) for part in needed}
            whole = pl.DataFrame(numbers, nan_to_null=True).cast(pl.Int64, strict=False)
            year = "%y" if np.nanmax(numbers[parts["year"]]) < 100 else "%Y"
            padded = pl.all().cast(pl.String).str.zfill(2)
            text = whole.select(pl.concat_str(padded, separator="-")).to_series()
            return list(numbers), _parse_seconds(text, year + pattern)
    return None


def seconds_from_parts(
    cells: pl.DataFrame, parts: dict[str, str]
) -> tuple[list[str], np.ndarray] | None:
    """The columns that make a time of day, and the seconds since midnight."""
    scales = {parts[part]: scale for part, scale in _SECONDS.items() if part in parts}
    if "hour" not in parts:
        return None
    return list(scales), np.sum([s * plain_numbers(cells[name]) for name, s in scales.items()], 0)


def _part_values(column: pl.Series) -> np.ndarray:
    if column.dtype == pl.String:
        column = column.str.to_lowercase().str.replace(r"^([a-z]{3})[a-z]*$", "$1").replace(_MONTHS)
    return plain_numbers(column)


def _fits_part(column: pl.Series, part: str) -> bool:
    low, high, _ = _PARTS[part]
    values = _part_values(sample(column, 1000))
    values = values[np.isfinite(values)]
    whole = part == "second" or not (values % 1).any()
    return bool(len(values) and whole and low <= values.min() and values.max() <= high)
