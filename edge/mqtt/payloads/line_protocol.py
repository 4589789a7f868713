"""Payloads in InfluxDB's line protocol, with one point on each line:

    measurement,tag=value,tag=value field=value,field=value timestamp

The text is scanned once, from left to right, so the cost is proportional to its length.
"""

import re
from collections.abc import Callable
from typing import Any

from edge.config.topics import ROOT
from edge.mqtt.values import Rejected, brief

_NAME = r"(?:\\[,= ]|[^,= \n])++"
_BLANK = re.compile(r"(?:[\s\0]++|#.*+)*+")  # comments too
_MEASUREMENT = re.compile(r"(?:\\[, ]|[^, \n])++")
_TAG = re.compile(rf",({_NAME})=({_NAME})")
_FIELD = re.compile(rf'({_NAME})=("(?:\\.|[^"\\])*+"|[^,"\s\0]++)', re.DOTALL)
_SPACE = re.compile(" ++")
_COMMA = re.compile(",")
_END = re.compile(r"(?: ++(-?[0-9]{1,19}))?[ \t\r\0]*+(?:\n|\Z)")
_REST_OF_LINE = re.compile(r".*+")
_NUMBER = re.compile(
    r"(-?[0-9]{1,20})[iu]|(-?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?)"
)
_BOOLEANS = dict.fromkeys(("t", "T", "true", "True", "TRUE"), True)
_BOOLEANS |= dict.fromkeys(("f", "F", "false", "False", "FALSE"), False)


def parse(payload: bytes, report: Callable[[str, str], None]) -> list[dict[str, Any]]:
    """The points. A malformed line costs only itself, and a gateway's own points are left out.

    >>> parse(b"climate,room=a temp=2.5,fan=3i 1772612102000000000", print)
    ... # doctest: +NORMALIZE_WHITESPACE
    [{'name': 'climate', 'tags': {'room': 'a'}, 'fields': {'temp': 2.5, 'fan': 3.0},
      'timestamp': 1772612102000000000}]
    """
    scanner = _Scanner(payload.decode(errors="replace"))
    points, problem = [], None
    while (start := scanner.expect(_BLANK).end()) < len(scanner.text):
        try:
            point = _point(scanner)
        except ValueError:
            line = scanner.text[start : scanner.expect(_REST_OF_LINE).end()]
            problem = Rejected("malformed", f"not line protocol: {brief(line)}")
            continue
        # Telegraf may relay the gateway's output to a topic that is an input.
        if point["name"].partition("_")[0] == ROOT:
            problem = problem or Rejected("echo", "the point is a gateway's own output")
        else:
            points.append(point)
    if not points:
        raise problem or Rejected("empty", "the payload is empty")
    if problem:
        report(*problem.args)
    return points


class _Scanner:
    """A position in the text, which only moves forward."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._position = 0

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self._position):
            self._position = found.end()
        return found

    def expect(self, pattern: re.Pattern[str]) -> re.Match[str]:
        if not (found := self.take(pattern)):
            raise ValueError(pattern)
        return found


def _point(scanner: _Scanner) -> dict[str, Any]:
    name, tags = _unescaped(scanner.expect(_MEASUREMENT)[0]), {}
    while tag := scanner.take(_TAG):
        tags[_unescaped(tag[1])] = _unescaped(tag[2])
    scanner.expect(_SPACE)
    fields: dict[str, float | bool | str] = {}
    while not fields or scanner.take(_COMMA):
        field = scanner.expect(_FIELD)
        fields[_unescaped(field[1])] = _value(field[2])
    point = {"name": name, "tags": tags, "fields": fields}
    timestamp = scanner.expect(_END)[1]
    return point | {"timestamp": int(timestamp)} if timestamp else point


def _unescaped(name: str) -> str:
    return re.sub(r"\\([,= ])", r"\1", name) if "\\" in name else name


def _value(text: str) -> float | bool | str:
    if number := _NUMBER.fullmatch(text):
        return float(number[1] or number[2])
    if text.startswith('"'):
        return re.sub(r'\\(["\\])', r"\1", text[1:-1])
    # Anything else, such as the `nan` that firmware writes, is judged as that one field's value.
    return _BOOLEANS.get(text, text)
