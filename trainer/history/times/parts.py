"""A time that is spread over columns: year, month, day, hour and so on."""

import calendar

import numpy as np
import polars as pl

from trainer.history.files.raw import sample
from trainer.history.names import joined
from trainer.history.numbers import plain_numbers
from trainer.history.times.numeric import parse_seconds

# Each part's lowest and highest value, and its names.
_PARTS = {
    "year": (0, 2200, "year yr yy yyyy jahr año anno année"),
    "month": (1, 12, "month mon mo mm monat mes mese mois"),
    "day": (1, 31, "day dy dd dayofmonth tag día dia giorno jour"),
    "yearday": (1, 366, "doy dayofyear yday jday julianday day"),
    "hour": (0, 24, "hour hr hh hourofday stunde hora ora heure"),
    "minute": (0, 59, "minute minuto"),
    "second": (0, 60, "second sekunde"),
    "week": (0, 53, "week weekofyear"),
    "weekday": (0, 7, "weekday dayofweek dow"),
}
# Anywhere but after the next larger part, these are a minimum or millimetres.
_FOLLOWERS = {"hour": ("minute", "min mins mn mm mi"), "minute": ("second", "sec secs ss s")}
_SECONDS = {"hour": 3600, "minute": 60, "second": 1}
_MONTHS = {name.lower(): str(number) for number, name in enumerate(calendar.month_abbr) if name}


def find_parts(cells: pl.DataFrame) -> dict[str, str]:
    """The column of each part. Its name must say so, and its values must fit."""
    found: dict[str, str] = {}
    previous = ""
    for column in cells:
        word = joined(column.name)
        follower, short_names = _FOLLOWERS.get(previous, ("", ""))
        named = [follower] * (word in short_names.split())
        named += [part for part, (*_, names) in _PARTS.items() if word in names.split()]
        previous = next((part for part in named if part not in found and _fits(column, part)), "")
        if previous:
            found[previous] = column.name
    if "year" not in found and joined(found.get("month", "")) in ("mm", "mo"):
        del found["month"]
    if "minute" not in found:
        found.pop("second", None)
    return found


def days_from(cells: pl.DataFrame, parts: dict[str, str]) -> tuple[list[str], np.ndarray] | None:
    """The columns that make a date, and the wall time of its midnight."""
    for needed, pattern in ((("year", "month", "day"), "-%m-%d"), (("year", "yearday"), "-%j")):
        if all(part in parts for part in needed):
            numbers = {parts[part]: _numbers(cells[parts[part]]) for part in needed}
            whole = pl.DataFrame(numbers, nan_to_null=True).cast(pl.Int64, strict=False)
            year = "%y" if np.nanmax(numbers[parts["year"]]) < 100 else "%Y"
            padded = pl.all().cast(pl.String).str.zfill(2)
            text = whole.select(pl.concat_str(padded, separator="-")).to_series()
            return list(numbers), parse_seconds(text, year + pattern)
    return None


def seconds_from(cells: pl.DataFrame, parts: dict[str, str]) -> tuple[list[str], np.ndarray] | None:
    """The columns that make a time of day, and the seconds since midnight."""
    scales = {parts[part]: scale for part, scale in _SECONDS.items() if part in parts}
    if "hour" not in parts:
        return None
    return list(scales), np.sum([s * plain_numbers(cells[name]) for name, s in scales.items()], 0)


def _numbers(column: pl.Series) -> np.ndarray:
    if column.dtype == pl.String:
        column = column.str.to_lowercase().str.replace(r"^([a-z]{3})[a-z]*$", "$1").replace(_MONTHS)
    return plain_numbers(column)


def _fits(column: pl.Series, part: str) -> bool:
    low, high, _ = _PARTS[part]
    values = _numbers(sample(column, 1000))
    values = values[np.isfinite(values)]
    whole = part == "second" or not (values % 1).any()
    return bool(len(values) and whole and low <= values.min() and values.max() <= high)
