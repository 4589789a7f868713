"""A payload's time, in any usual form, as seconds since 1970."""

import time
from datetime import datetime, tzinfo

from edge.payloads.values import Rejected, brief

YEAR_2200 = 7_258_118_400


def to_seconds(value: object, zone: tzinfo | None) -> float:
    """`zone` is that of text which names none; without it, this machine's.

    >>> to_seconds(1772612102500, None), to_seconds("2026-03-04T08:15:02.5000000Z", None)
    (1772612102.5, 1772612102.5)
    """
    try:
        if type(value) is float or type(value) is int:
            return _from_number(value)
        if isinstance(value, str):
            digits = value.replace(".", "", 1).isdecimal()
            return _from_number(float(value)) if digits else _from_text(value, zone)
    except (ValueError, OverflowError, OSError):
        pass
    raise Rejected("time", f"{brief(value)} is not a time" if value else "the time is missing")


def _from_number(number: float) -> float:
    # Read in the wrong unit, a time since 1971 would fall after the year 2200.
    for per_second in (1, 10**3, 10**6, 10**9):
        if 0 <= number < YEAR_2200 * per_second:
            return number / per_second
    raise ValueError(number)


def _from_text(text: str, zone: tzinfo | None) -> float:
    moment = datetime.fromisoformat(text.strip())
    if moment.year <= 1970:
        raise Rejected("time", f"the device's clock is not set: it says {brief(text)}")
    if moment.year >= 2200:
        raise ValueError(text)
    if moment.tzinfo:
        return moment.timestamp()
    # An hour comes twice when summer time ends; a live reading is from the one nearer to now.
    first, second = (moment.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    return second if first < second and time.time() > (first + second) / 2 else first
