"""Paths that say where in a JSON message a value is.

ENERGY.Current[1]            keys, and a position in an array
tags."room.name"             a key with punctuation in it
values[id=Oven.Zone1].v      the items whose `id` is that text
Messages[*].Payload.*        every item, and every key
values[id={sensor}]          every item, with its `id` as the sensor's name
rooms.{asset}                every key, as the name of an asset (a monitored machine or room)
$.timestamp                  from the top of the message, not from the current record
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from edge.config.topics import PLACEHOLDERS

ABSENT: Any = object()  # what a path that leads nowhere gives; None is JSON's null
MAX_STEPS = 16

_STEP = re.compile(
    r"""\.(?: "(?P<quoted>[^"]+)" | \{(?P<names>\w+)\} | (?P<key>[^.\[\]{}"]+) )
      | \.?\[(?: (?P<index>[0-9]{1,6}) | \*
               | (?P<field>[^\[\]=]+) = (?: \{(?P<named>\w+)\} | (?P<wanted>[^\[\]{}]+) ) )\]""",
    re.VERBOSE,
)

Names = dict[str, str]  # the text that each placeholder has matched


class _Step(NamedTuple):
    key: str | int | None = None  # None is every key, or with `items` every item
    items: bool = False  # whether the step goes through the items of an array
    field: "JsonPath | None" = None  # in `[field=...]`, the path within each item
    wanted: str | None = None  # the text that `field` must have
    placeholder: str | None = None


def text_of(value: object) -> str:
    """A JSON value as it would be typed in YAML, so that 57 and "57" are one id.

    >>> text_of(57.0), text_of(True), text_of(ABSENT)
    ('57', 'true', 'null')
    """
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return str(value).removesuffix(".0")
    return "null" if value is None or value is ABSENT else "{...}"


class JsonPath:
    """A parsed path. `get` gives the first value that it leads to, and `each` all of them.

    >>> JsonPath("tags[id=b].v").get({"tags": [{"id": "a", "v": 1}, {"id": "b", "v": 2}]})
    2
    >>> list(JsonPath("rooms.{asset}").each({"rooms": {"hall": 20}}, {}))
    [(20, {'asset': 'hall'})]
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._from_top = text.startswith("$.")
        rest = text[1:] if self._from_top else f".{text}"
        self._steps: list[_Step] = []
        while rest and len(self._steps) < MAX_STEPS and (found := _STEP.match(rest)):
            self._steps.append(_step(found))
            rest = rest[found.end() :]
        self.placeholders = [step.placeholder for step in self._steps if step.placeholder]
        if rest or not set(self.placeholders) <= set(PLACEHOLDERS):
            raise ValueError(
                f'"{text}" is not a path such as a.b[0] or tags[id=x].value; '
                """write a key that holds . or [ as '"a.b"'"""
            )

    def get(self, record: Any, top: Any = None) -> Any:
        """The first value that the path leads to, or ABSENT."""
        if type(record) is dict and self.text in record:
            return record[self.text]
        return next(self.each(top if self._from_top else record, {}), (ABSENT,))[0]

    def each(self, node: Any, names: Names, depth: int = 0) -> Iterator[tuple[Any, Names]]:
        """Every value that the path leads to, with what its placeholders matched."""
        if depth == len(self._steps):
            yield node, names
            return
        step = self._steps[depth]
        for name, child in _children(node, step):
            more = {**names, step.placeholder: name} if step.placeholder else names
            yield from self.each(child, more, depth + 1)


def _step(found: re.Match[str]) -> _Step:
    if found["index"]:
        return _Step(int(found["index"]))
    if found["field"]:
        wanted = found["wanted"] and found["wanted"].strip("\"' ")
        return _Step(None, True, JsonPath(found["field"].strip()), wanted, found["named"])
    if found[0].endswith("[*]"):
        return _Step(items=True)
    key = None if found["key"] == "*" else found["key"]
    return _Step(found["quoted"] or key, placeholder=found["names"])


def _children(node: Any, step: _Step) -> Iterator[tuple[str, Any]]:
    if step.items:
        # Devices that batch their readings often send a single one without the array.
        for item in node if type(node) is list else [node]:
            name = step.field.get(item) if step.field else ""
            if name is not ABSENT and step.wanted in (None, text_of(name)):
                yield text_of(name), item
    elif isinstance(step.key, int):
        if type(node) is list and step.key < len(node):
            yield "", node[step.key]
    elif type(node) is dict:
        if step.key is None:
            yield from node.items()
        elif step.key in node:
            yield "", node[step.key]
