"""The values in a payload: numbers, words and times, and the error for one that is unusable."""

import re
from collections.abc import Callable
from datetime import datetime, tzinfo
from math import nan

from edge.config.json_path import text_of
from edge.engine.records import UNAVAILABLE

# Larger numbers are error codes, such as the largest float32, and would overflow the model.
LARGEST = 1e30
# These words mean the same live as in a history file.
# One reading is missing, so the last value still holds:
MISSING = frozenset(("", "nan", "null", "none", "n/a"))
# The sensor is out of service, so its last value no longer holds:
OUT = frozenset(("unavailable", "unknown", "bad", "error", "err", "fault", "offline", "invalid"))
# The states of a switch, which become 1 and 0:
ON = "on true yes open opened running run active home detected high ein an wahr ja"
OFF = "off false no closed stopped stop inactive not_home clear low aus falsch nein"
SWITCH = dict.fromkeys(ON.split(), 1.0) | dict.fromkeys(OFF.split(), 0.0)

YEAR_2200 = 7_258_118_400  # as Unix time; no later time is accepted

Choose = Callable[[float, float], float]


class Rejected(Exception):
    """`Rejected(cause, detail)`: a message or value is dropped, and counted under `cause`."""


def to_number(value: object) -> float:
    """A finite number, NaN for a missing reading, or UNAVAILABLE (infinity) if out of service.

    >>> to_number("12.50"), to_number(None), to_number("unavailable")
    (12.5, nan, inf)
    """
    if type(value) is float or type(value) is int:
        number = float(value)
    elif value is None:
        return nan
    elif isinstance(value, str) and "_" not in value:
        word = value.strip().lower()
        try:
            number = nan if word in MISSING else UNAVAILABLE if word in OUT else float(word)
        except ValueError:
            raise Rejected("not_a_number", f"{brief(value)} is not a number") from None
    else:
        raise Rejected("not_a_number", f"{brief(value)} is not a number")
    return UNAVAILABLE if abs(number) > LARGEST else number


def brief(value: object) -> str:
    """A value from a payload, shortened and escaped for a log line."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "an array"
    return repr(value[:60] if isinstance(value, str) else value)


def to_seconds(
    value: object, zone: tzinfo | None, form: str | None = None, choose: Choose = min
) -> float:
    """A time in any usual form, as seconds since 1970.

    `zone` applies to a time that names no time zone; None is this machine's. `form` is a `strptime`
    format, for text that is not ISO 8601. `choose` is given the earliest and the latest moment that
    such a local time can mean, which differ in the hour that comes twice when summer time ends.

    >>> to_seconds(1772612102500, None), to_seconds("2026-03-04T08:15:02.5000000Z", None)
    (1772612102.5, 1772612102.5)
    """
    try:
        if form:
            return _from_date(datetime.strptime(text_of(value), form), zone, choose)
        if type(value) is float or type(value) is int:
            return _from_number(value, zone, choose)
        if isinstance(value, str):
            if value.replace(".", "", 1).isdecimal():
                return _from_number(float(value), zone, choose)
            return _from_date(datetime.fromisoformat(value.strip()), zone, choose)
    except (ValueError, OverflowError, OSError, re.error):
        pass
    raise Rejected("time", f"{brief(value)} is not {form or 'an ISO 8601 or Unix time'}")


def _from_number(number: float, zone: tzinfo | None, choose: Choose) -> float:
    # YYYYMMDDhhmm or YYYYMMDDhhmmss. As a Unix time, such a number would be before 1977.
    if 1970e8 <= number < 2100e8 or 1970e10 <= number < 2100e10:
        moment = datetime.strptime(str(int(number)).ljust(14, "0"), "%Y%m%d%H%M%S")
        return _from_date(moment, zone, choose)
    # Read in the wrong unit, a time since 1971 would fall after the year 2200.
    for per_second in (1, 10**3, 10**6, 10**9):
        if 0 <= number < YEAR_2200 * per_second:
            return number / per_second
    raise ValueError(number)


def _from_date(moment: datetime, zone: tzinfo | None, choose: Choose) -> float:
    if moment.year <= 1970:
        raise Rejected("time", f"the device's clock is not set: it says {moment}")
    if moment.year >= 2200:
        raise ValueError(moment)
    if moment.tzinfo:
        return moment.timestamp()
    first, second = (moment.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    return choose(first, max(first, second))  # in the hour that spring skips, `second` is earlier
