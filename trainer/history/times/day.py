"""A column that holds the time of day without its date."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from trainer.history.files.raw import sample
from trainer.history.numbers import plain_numbers
from trainer.history.times.dates import DAY, Stamps, read_dates
from trainer.history.times.numeric import snapped
from trainer.history.times.shapes import TIME_OF_DAY

_DAYS = r"^(\d+) days?,? "  # as Python and pandas write a duration


def is_duration(column: pl.Series) -> bool:
    if column.dtype == pl.String:
        return sample(column, 20).str.contains(_DAYS).any()
    return column.dtype == pl.Duration


def time_of_day(column: pl.Series, named: bool, zones: Mapping[str, float]) -> Stamps | None:
    """Seconds since midnight. Plain numbers count only if the column is `named` as the time."""
    if column.dtype == pl.Duration:
        return Stamps.local(column.dt.total_microseconds().to_numpy() / 1e6)
    if is_duration(column):
        days = np.nan_to_num(plain_numbers(column.str.extract(_DAYS)))
        rest = time_of_day(column.str.replace(_DAYS, ""), named, zones)
        return rest and Stamps.local(rest.wall + DAY * days)
    if column.dtype in (pl.Time, pl.Datetime):
        if column.dtype == pl.Datetime and (column.dt.year() > 1904).any():
            return None
        return Stamps.local(np.round(column.cast(pl.Time).cast(pl.Int64).to_numpy() / 1e9, 3))
    if column.dtype == pl.String:
        cells = sample(column, 20).str.replace(r"^1899-12-3\d ", "")
        clocks = sum(bool(TIME_OF_DAY.fullmatch(c)) and (named or ":" in c) for c in cells)
        if 2 * clocks > len(cells):
            text = "1970-01-01 " + column.str.strip_chars().str.replace(r"^1899-12-3\d ", "")
            return read_dates(text, "ymd", zones)[""]
    values = plain_numbers(column) if named else np.empty(0)
    known = values[np.isfinite(values)]
    if not len(known) or known.min() < 0:
        return None
    if known.max() <= 1:
        return Stamps.local(snapped(values * DAY))
    if known.max() <= 24 and not (known % 1).any():
        return Stamps.local(values * 3600)
    # Packed as HHMMSS, HHMM or HH.MM.
    digits = np.round(values * (1 if known.max() > 2400 else 100 if known.max() > 24 else 10_000))
    hours, minutes, seconds = digits // 10_000, digits // 100 % 100, digits % 100
    if (hours > 24).any() or (minutes > 59).any() or (seconds > 59).any():
        return None
    return Stamps.local(3600 * hours + 60 * minutes + seconds)
