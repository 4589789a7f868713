"""Finds the readings in a message, as the configured inputs describe them.

An input finds *records* in a message: the message itself, or all that its path `each` leads to.
Its other paths start from the record, and give the record's time, quality and values by name.
"""

from collections.abc import Callable
from datetime import tzinfo
from math import isnan
from typing import Any, NamedTuple

from edge.config.inputs import Conditions, Input
from edge.config.json_path import ABSENT, Names, text_of
from edge.config.settings import Config
from edge.config.topics import ROOT
from edge.engine.records import UNAVAILABLE
from edge.engine.sources import Sender
from edge.mqtt.lookup import SensorLookup
from edge.mqtt.payloads import json_text, line_protocol, opc_ua
from edge.mqtt.repeated_hour import RepeatedHour
from edge.mqtt.values import LARGEST, Rejected, brief, to_seconds

# Readings that were made together: the asset, their timestamp, their columns and their values.
Readings = tuple[str, float | None, list[int], list[float]]

_POINT_PARSERS = {"influx": line_protocol.parse, "opcua": opc_ua.parse}


class Match(NamedTuple):
    """An input that matches a topic, with the asset and sensor that the topic names."""

    input: Input
    asset: str
    sensor: str | None
    availability: tuple[str, ...]  # the topics that say whether the sender is alive
    bare: int | None  # the sensor's column, if a bare number is its reading as it stands
    sender: Sender


class Decoder:
    """Matches topics to inputs (`route`), and turns payloads into readings (`decode`).

    `report(cause, detail)` is called for each value that is dropped from a message.
    `on_missing_time(asset, path)` is called for each record that lacks its time, and may raise
    `Rejected`. `zone` applies to times that name no time zone, unless the input gives one.
    """

    def __init__(
        self,
        config: Config,
        lookup: SensorLookup,
        zone: tzinfo | None,
        report: Callable[[str, str], None],
        on_missing_time: Callable[[str, str], None],
    ) -> None:
        self.inputs = [
            each for source in config.topic_inputs for each in source.for_names(lookup.columns)
        ]
        self._on_missing_time = on_missing_time
        self._config = config
        self._lookup = lookup
        self._zone = zone
        self._report = report
        self._repeated_hour = RepeatedHour()
        self._named_a_sensor = False  # by the current message, even with a bad value

    def route(self, topic: str) -> tuple[Match, ...]:
        """The inputs that match: none for another gateway's asset, or any gateway's output."""
        if topic.startswith(f"{ROOT}/"):
            return ()
        matches = []
        for source in self.inputs:
            if (names := source.topic.match(topic)) is None:
                continue
            asset = names.get("asset") or source.asset or "main"
            if self._config.serves(asset) or (source.each and "asset" in source.each.placeholders):
                sensor = names.get("sensor") or source.sensor
                device = tuple(each.text.format_map(names) for each in source.availability)
                bare = self._bare_column(source, sensor)
                sender = Sender(topic, source.correct_lag)
                matches.append(Match(source, asset, sensor, device, bare, sender))
        # A payload has one format, so the first input that matches decides it.
        return tuple(each for each in matches if each.input.format == matches[0].input.format)

    def decode(self, route: tuple[Match, ...], payload: bytes) -> list[Readings]:
        """The readings in time order. Raises `Rejected` if it is unreadable or names no sensor."""
        source, asset, _, _, bare, _ = route[0]
        if source.format == "json":
            message = json_text.parse(payload)
            plain = type(message) is float and len(route) == 1 and abs(message) < LARGEST
            if plain and bare is not None:
                return [(asset, None, [bare], [message])]
            messages = [message]
        else:
            messages = _POINT_PARSERS[source.format](payload, self._report)
        self._named_a_sensor = not messages  # as in a keep-alive, which is no mistake
        found: list[Readings] = []
        for message in messages:
            for source, asset, sensor, _, _, _ in route:
                if source.each is None:
                    self._read(found, source, asset, sensor, message, message)
                else:
                    self._read_each(found, source, asset, sensor, message)
        if not self._named_a_sensor:
            named, lookup = route[0].sensor, self._lookup
            if named and named not in lookup.columns and not lookup.grows:
                raise Rejected("unmapped", f"the bundle has no sensor {brief(named)}")
            raise Rejected("unmapped", f"no input finds a known sensor in {brief(message)}")
        return _merged(found) if len(found) > 1 else found

    def _read_each(
        self, found: list[Readings], source: Input, asset: str, sensor: str | None, message: Any
    ) -> None:
        assert source.each
        for node, names in source.each.each(message, {}):
            if "asset" in names and not self._config.serves(names["asset"]):
                self._named_a_sensor = True
                continue
            for record in node if type(node) is list else [node]:
                self._read(found, source, *_asset_and_sensor(names, asset, sensor), record, message)

    def _bare_column(self, source: Input, sensor: str | None) -> int | None:
        column = self._lookup.columns.get(sensor or "")
        plain = not (source.each or source.where or source.value or source.good or source.time)
        return column if plain and column not in self._lookup.adjusted else None

    def _read(
        self,
        found: list[Readings],
        source: Input,
        asset: str,
        sensor: str | None,
        record: Any,
        message: Any,
    ) -> None:
        if source.where and not _satisfied(source.where, record, message):
            return
        columns, values = self._readings(source, _values(source, sensor, record, message))
        if not columns:
            return
        try:
            timestamp = None
            if source.time:
                if (time := source.time.get(record, message)) is ABSENT:
                    # An outage needs no time: it must end the last value even without one.
                    if any(value != UNAVAILABLE for value in values):
                        self._on_missing_time(asset, source.time.text)
                else:

                    def choose(early: float, late: float) -> float:
                        return self._repeated_hour.choose(hash((asset, min(columns))), early, late)

                    zone = source.timezone or self._zone
                    timestamp = to_seconds(time, zone, source.time_format, choose)
            found.append((asset, timestamp, columns, values))
        except Rejected as rejection:
            self._report(*rejection.args)

    def _readings(self, source: Input, by_name: dict[str, Any]) -> tuple[list[int], list[float]]:
        lookup = self._lookup
        column_of, adjusted = lookup.columns.get, lookup.adjusted
        columns, values, lowest, highest = [], [], -LARGEST, LARGEST
        for name, value in by_name.items():
            column = column_of(name)
            if column is None:
                if not lookup.grows or (source.time and source.time.text == name):
                    continue
                if (column := lookup.learn(name, value, self._report)) is None:
                    continue
            if type(value) is not float or not lowest < value < highest or column in adjusted:
                try:
                    value = lookup.reading(column, value)
                except Rejected as rejection:
                    cause, detail = rejection.args
                    self._report(cause, f"{lookup.names[column]}: {detail}")
                    self._named_a_sensor = True
                    if cause != "out_of_range":
                        continue
                    # An unplugged probe sends a code such as 999, so its last value is void too.
                    value = UNAVAILABLE
                if isnan(value):
                    self._report("missing", f"{lookup.names[column]}: it sent nan or null")
            columns.append(column)
            values.append(value)
        self._named_a_sensor |= bool(columns)
        return columns, values


def _asset_and_sensor(names: Names, asset: str, sensor: str | None) -> tuple[str, str | None]:
    return names.get("asset", asset), names.get("sensor", sensor)


def _satisfied(conditions: Conditions, record: Any, message: Any) -> bool:
    return all(text_of(path.get(record, message)) in texts for path, texts in conditions)


def _values(source: Input, sensor: str | None, record: Any, message: Any) -> dict[str, Any]:
    """The record's values, by the sensor names that the device uses."""
    bad = source.good and not _satisfied(source.good, record, message)
    if source.fields:
        found = ((name, path.get(record, message)) for name, path in source.fields.items())
        values = {name: value for name, value in found if value is not ABSENT}
    else:
        values = source.value.get(record, message) if source.value else record
        if source.format != "json" and values is message:
            values = message["fields"]
        if sensor is not None:
            if type(values) is dict and not source.value:
                values = values.get("value", ABSENT)
            # A bad reading may come with no value at all.
            values = {sensor: values} if bad or values is not ABSENT else {}
        elif type(values) is not dict:
            values = {}
    return dict.fromkeys(values, UNAVAILABLE) if bad else values


def _merged(found: list[Readings]) -> list[Readings]:
    """One entry for each asset and time, so that the order of a message's records cannot matter."""
    merged: dict[tuple[str, float | None], Readings] = {}
    for asset, timestamp, columns, values in sorted(found, key=lambda each: each[1] or 0):
        entry = merged.setdefault((asset, timestamp), (asset, timestamp, [], []))
        entry[2].extend(columns)
        entry[3].extend(values)
    return list(merged.values())
