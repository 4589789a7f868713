"""What a payload, or one value in it, says."""

import re
from math import nan
from typing import Any

import orjson

from edge.engine.records import UNAVAILABLE

# Beyond this lie only sentinels, such as the largest float32, and the model would overflow.
LARGEST = 1e30
# As in a history, the first kind of word is a missing reading, and the second a sensor that is out.
MISSING = frozenset(("", "nan", "null", "none", "n/a"))
OUT = frozenset(("unavailable", "unknown", "bad", "error", "err", "fault", "offline", "invalid"))
# What the words of a switch stand for, in a history and live alike.
ON = "on true yes open opened running run active home detected high ein an wahr ja"
OFF = "off false no closed stopped stop inactive not_home clear low aus falsch nein"
SWITCH = dict.fromkeys(ON.split(), 1.0) | dict.fromkeys(OFF.split(), 0.0)

# JSON has no such numbers, but Python and Arduino write them.
_NOT_FINITE = re.compile(rb"(?<=[:,\[]) ?-?(?:nan|inf|infinity)(?=\s*[,}\]])", re.IGNORECASE)


class Rejected(Exception):
    """A message or a value that is dropped. The first argument is the cause it is counted under."""


def parse(payload: bytes) -> Any:
    """JSON, or else plain text.

    >>> parse(b"6.15e1"), parse(b"unavailable"), parse(b'{"a": NaN}')
    (61.5, 'unavailable', {'a': None})
    """
    try:
        return orjson.loads(payload)
    except orjson.JSONDecodeError:
        text = payload.strip()
    if not text:
        raise Rejected("empty", "the payload is empty")
    if not text.startswith((b"{", b"[")):
        return text.decode(errors="replace")
    try:
        return orjson.loads(_NOT_FINITE.sub(b"null", text))
    except orjson.JSONDecodeError as error:
        raise Rejected("malformed", f"not JSON: {error}") from None


def to_number(value: object) -> float:
    """A finite number, NaN for a missing reading, or UNAVAILABLE.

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
    """A value from a payload, fit for a log line."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "an array"
    return repr(value[:60] if isinstance(value, str) else value)
