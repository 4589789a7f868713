"""A payload's time, in any usual form, as seconds since 1970."""

import re
import time
from datetime import datetime, tzinfo

from edge.config.paths import text_of
from edge.mqtt.values import Rejected, brief

YEAR_2200 = 7_258_118_400


def to_seconds(value: object, zone: tzinfo | None, form: str | None = None) -> float:
    """`zone` is that of text which names none; without it, this machine's. `form` is strptime's.

    >>> to_seconds(1772612102500, None), to_seconds("2026-03-04T08:15:02.5000000Z", None)
    (1772612102.5, 1772612102.5)
    """
    try:
        if form:
            return _from_date(datetime.strptime(text_of(value), form), zone)
        if type(value) is float or type(value) is int:
            return _from_number(value)
        if isinstance(value, str):
            if value.replace(".", "", 1).isdecimal():
                return _from_number(float(value))
            return _from_date(datetime.fromisoformat(value.strip()), zone)
    except (ValueError, OverflowError, OSError, re.error):
        pass
    raise Rejected("time", f"{brief(value)} is not {form or 'an ISO 8601 or Unix time'}")


def _from_number(number: float) -> float:
    # Read in the wrong unit, a time since 1971 would fall after the year 2200.
    for per_second in (1, 10**3, 10**6, 10**9):
        if 0 <= number < YEAR_2200 * per_second:
            return number / per_second
    raise ValueError(number)


def _from_date(moment: datetime, zone: tzinfo | None) -> float:
    if moment.year <= 1970:
        raise Rejected("time", f"the device's clock is not set: it says {moment}")
    if moment.year >= 2200:
        raise ValueError(moment)
    if moment.tzinfo:
        return moment.timestamp()
    # An hour comes twice when summer time ends; a live reading is from the one nearer to now.
    first, second = (moment.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    return second if first < second and time.time() > (first + second) / 2 else first
