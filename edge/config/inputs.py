"""The `inputs` and `sensors` sections: where readings are found, and how they are converted."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from math import inf
from zoneinfo import ZoneInfo

from edge.config.document import Entry, flag, list_of, mapping_of, number, parsed, setting
from edge.config.json_path import JsonPath
from edge.config.topics import Template, level

# Pairs of a path and its accepted values. A record must satisfy every pair.
Conditions = tuple[tuple[JsonPath, frozenset[str]], ...]
FORMATS = ("json", "influx", "opcua")


def _plain_path(text: str) -> JsonPath:
    path = JsonPath(text)
    if path.placeholders:
        raise ValueError(f'"{text}": placeholders belong in "topic" or "each"')
    return path


def _conditions(entry: Entry) -> Conditions:
    def text(item: Entry) -> str:
        if item.empty:
            return "null"
        return item.text.lower() if item.text.lower() in ("true", "false") else item.text

    return tuple(
        (_plain_path(key), frozenset(map(text, child.items())))
        for key, child in entry.pairs().items()
    )


def _format(name: str) -> str:
    if name not in FORMATS:
        raise ValueError(f'"{name}" is not one of {", ".join(FORMATS)}')
    return name


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (LookupError, OSError, ValueError):
        raise ValueError(f'"{name}" is not a time zone such as Europe/Berlin or UTC') from None


def _availability(entry: Entry) -> tuple[Template, ...]:
    topics = [item.text for item in entry.items()]
    # When Zigbee2MQTT dies its devices stay "online", and only its own will tells.
    if len(topics) == 1 and topics[0].startswith("zigbee2mqtt/"):
        topics.append("zigbee2mqtt/bridge/state")
    return tuple(map(Template, dict.fromkeys(topics)))


@dataclass(frozen=True)
class Input:
    """One item of `inputs`: a topic, and the paths to readings in its payloads.

    docs/gateway.md describes each key.
    """

    topic: Template = setting(parsed(Template))
    format: str = setting(parsed(_format), default="json")
    each: JsonPath | None = setting(parsed(JsonPath), default=None)
    where: Conditions = setting(_conditions, default=())
    asset: str | None = setting(parsed(level), default=None)
    sensor: str | None = setting(parsed(str), default=None)
    value: JsonPath | None = setting(parsed(_plain_path), default=None)
    fields: dict[str, JsonPath] = setting(mapping_of(parsed(_plain_path)), default_factory=dict)
    good: Conditions = setting(_conditions, default=())
    time: JsonPath | None = setting(parsed(_plain_path), default=None)
    time_format: str | None = setting(parsed(str), default=None)
    timezone: ZoneInfo | None = setting(parsed(_zone), default=None)
    correct_lag: bool = setting(flag, default=False)
    # The device's own topic, and then those of the bridges that it is heard through.
    availability: tuple[Template, ...] = setting(_availability, default=())

    def __post_init__(self) -> None:
        if self.format != "json" and not self.time:
            object.__setattr__(self, "time", JsonPath("$.timestamp"))
        placeholders = self.topic.placeholders + (self.each.placeholders if self.each else [])
        if placeholders.count("asset") + bool(self.asset) > 1:
            raise ValueError('names the asset twice; use {asset} once, or "asset"')
        if placeholders.count("sensor") + bool(self.sensor) + bool(self.fields) > 1:
            raise ValueError('names the sensor twice; use one of {sensor}, "sensor" and "fields"')
        if "{" in (self.asset or ""):
            raise ValueError('"asset" is a fixed name; placeholders belong in "topic" or "each"')
        if self.value and self.fields:
            raise ValueError('has both "value" and "fields"; give each field its whole path')
        if (self.timezone or self.time_format) and not self.time:
            raise ValueError('"timezone" and "time_format" need "time", the path to the time')
        if self.correct_lag and not self.time:
            raise ValueError('"correct_lag" needs "time", the path to the time')
        if any(
            not set(each.placeholders) <= set(self.topic.placeholders) or {"+", "#"} & {*each.text}
            for each in self.availability
        ):
            raise ValueError('"availability" takes no wildcard, and only the topic\'s placeholders')

    def for_names(self, sensors: Iterable[str]) -> Iterator["Input"]:
        """This input, and a copy for each sensor whose name spans topic levels, as `m3/h` does."""
        yield self
        if "sensor" not in self.topic.placeholders:
            return
        for name in sensors:
            if "/" in name and (topic := self.topic.with_sensor(name)):
                named = filter(None, (each.with_sensor(name) for each in self.availability))
                yield replace(self, topic=topic, sensor=name, availability=tuple(named))


@dataclass(frozen=True)
class SensorSettings:
    """One entry of `sensors`: a sensor's other names, unit conversion, range and timing."""

    alias: tuple[str, ...] = setting(list_of(parsed(str)), default=())
    scale: float = setting(number(), default=1.0)
    offset: float = setting(number(), default=0.0)
    min: float = setting(number(), default=-inf)
    max: float = setting(number(), default=inf)
    words: dict[str, float] = setting(mapping_of(number()), default_factory=dict)
    stale_after: float | None = setting(number(0.001, 31_536_000), default=None)
    # True if it reports only changes, or less often than the period; None leaves it as trained.
    steady: bool | None = setting(flag, default=None)

    def __post_init__(self) -> None:
        if self.min >= self.max:
            raise ValueError(f"min, {self.min:g}, must be below max, {self.max:g}")
        if not self.scale:
            raise ValueError("a scale of 0 would make every reading the same")
