"""MQTT topic templates, and the subscriptions that cover them."""

import re
from collections.abc import Iterable
from contextlib import suppress

from edge.errors import suggestion

ROOT = "softgauge"  # the first level of every gateway's own topics
PLACEHOLDERS = ("asset", "sensor")
MAX_NAME = 128


def level(name: str) -> str:
    """Return `name` if it is valid as one level of a topic, or else raise `ValueError`."""
    if not (0 < len(name) <= MAX_NAME and name.isprintable()) or re.search("[/+#]", name):
        raise ValueError(
            f"{name[:40]!r} must be 1 to {MAX_NAME} printable characters, without / + or #"
        )
    return name


class Template:
    """A topic with MQTT wildcards, or with `{sensor}` or `{asset}` (a machine's name) in it.

    >>> template = Template("plug-{asset}/+/{sensor}")
    >>> template.filter, template.match("plug-7/relay/power")
    ('+/+/+', {'asset': '7', 'sensor': 'power'})
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.placeholders = re.findall(r"\{([^{}/]*)\}", text)
        for name in self.placeholders:
            if name not in PLACEHOLDERS:
                hint = suggestion(name, PLACEHOLDERS) or "; use {asset}, {sensor} or +"
                raise ValueError(f"unknown placeholder {{{name}}}{hint}")
            if self.placeholders.count(name) > 1:
                raise ValueError(f'"{text}" has {{{name}}} twice')
        if not text.count("{") == text.count("}") == len(self.placeholders):
            raise ValueError(f'"{text}" has an unmatched brace')
        if re.search(r"[^/][+#]|\+[^/]|#.", text):
            raise ValueError(f'in "{text}", + must be a whole level, and # the whole last level')
        if text.startswith((f"{ROOT}/", "$share/")):
            raise ValueError(
                f"{text.split('/')[0]}/ cannot be an input: a gateway must hear every reading "
                "of an asset, and never an estimate"
            )
        if len(text) > 1000:
            raise ValueError("is longer than 1,000 characters")
        self.filter = "/".join("+" if "{" in part else part for part in text.split("/"))
        pattern = re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>[^/]+)", re.escape(text))
        pattern = pattern.replace(r"\+", "[^/]*").replace(r"/\#", "(?:/.*)?").replace(r"\#", ".*")
        self._pattern = re.compile(pattern, re.DOTALL)

    def with_sensor(self, name: str) -> "Template | None":
        """With `name` in place of `{sensor}`, if a topic can hold it."""
        if name.isprintable() and not re.search("[+#{}]", name):
            with suppress(ValueError):
                return Template(self.text.replace("{sensor}", name))
        return None

    def match(self, topic: str) -> dict[str, str] | None:
        found = self._pattern.fullmatch(topic)
        return found.groupdict() if found else None


def disjoint(filters: Iterable[str]) -> list[str]:
    """Non-overlapping filters that cover the given ones, so that no message arrives twice.

    >>> disjoint(["a/+/c", "a/b/+", "a/+", "x/1", "x/#"])
    ['a/+', 'a/+/+', 'x/#']
    """
    kept: list[list[str]] = []
    for text in set(filters):
        levels = text.split("/")
        while other := next((each for each in kept if _cover(each, levels)), None):
            kept.remove(other)
            levels = _cover(other, levels)
        kept.append(levels)
    return sorted("/".join(levels) for levels in kept)


def _cover(first: list[str], second: list[str]) -> list[str]:
    """The narrowest filter that covers both, or nothing if no topic matches both."""
    if first[0].startswith("$") != second[0].startswith("$"):
        return []  # a leading wildcard does not match the broker's own topics
    cover: list[str] = []
    for one, other in zip([*first, None], [*second, None], strict=False):
        if "#" in (one, other):
            return [*cover, "#"]
        if one is None or other is None:
            break
        if one != other and "+" not in (one, other):
            return []
        cover.append(one if one == other else "+")
    return cover if len(first) == len(second) else []
