"""Times that are written as numbers."""

import numpy as np
import polars as pl

from trainer.history.names import words
from trainer.history.options import SECONDS_IN
from trainer.history.times.dates import DAY, Stamps

_EPOCHS = (3e8, 4.2e9)  # 1979 to 2103: narrow enough to tell seconds from milliseconds
_SERIAL_1970 = 25569  # a spreadsheet counts days from the end of 1899
_DIGITS = (8, 10, 12, 14)  # from the day to the second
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


def calendar_stamps(values: np.ndarray, serial: bool) -> Stamps | None:
    """Packed digits, an epoch in any unit, or, if `serial`, a spreadsheet's count of days."""
    known = values[np.isfinite(values)]
    if not len(known):
        return None
    middle = float(np.median(known))
    if (packed := _packed(values, middle)) is not None:
        return Stamps.local(packed)
    for scale in (1, 1e3, 1e6, 1e9):
        if _EPOCHS[0] < middle / scale < _EPOCHS[1]:
            # A logger may have changed its unit along the way.
            with np.errstate(all="ignore"):
                thousands = np.floor(np.log10(np.abs(values) / _EPOCHS[0]) / 3).clip(0, 3)
            return Stamps.local(np.round(values / 1000**thousands, 6), 0.0)
    if serial and known.min() >= _SERIAL_1970 and known.max() < _SERIAL_1970 + _EPOCHS[1] / DAY:
        return Stamps.local(snapped((values - _SERIAL_1970) * DAY))
    return None


def snapped(seconds: np.ndarray) -> np.ndarray:
    """Undoes the rounding of a fraction of a day, which is often cut to five decimals."""
    steps = np.abs(np.diff(seconds))
    slow = not (steps[steps > 0] < 2).any()
    return np.round(seconds, 0 if slow else 3)


def seconds_per_unit(name: str, unit: str) -> float | None:
    """
    >>> seconds_per_unit("Elapsed (min)", ""), seconds_per_unit("t", "ms")
    (60, 0.001)
    """
    return next((_UNIT_WORDS[w] for w in words(f"{unit} {name}") if w in _UNIT_WORDS), None)


def _packed(values: np.ndarray, middle: float) -> np.ndarray | None:
    digits = str(int(middle))
    if len(digits) not in _DIGITS or not "1980" <= digits < "2100":
        return None
    text = pl.Series(values, nan_to_null=True).cast(pl.Int64, strict=False).cast(pl.String)
    wall = parse_seconds(text.str.pad_end(14, "0"), "%Y%m%d%H%M%S")
    return wall if np.isnan(wall).sum() <= np.isnan(values).sum() + len(values) / 100 else None


def parse_seconds(text: pl.Series, pattern: str) -> np.ndarray:
    return text.str.to_datetime(pattern, strict=False).dt.epoch("ms").to_numpy() / 1e3
