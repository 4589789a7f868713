"""The configured inputs, applied to messages."""

from collections.abc import Callable, Sequence
from datetime import tzinfo
from typing import NamedTuple

from edge.config.settings import Config, Input
from edge.payloads.times import to_seconds
from edge.payloads.topics import ROOT, disjoint
from edge.payloads.values import LARGEST, Rejected, brief, parse, to_number
from edge.sensor import Sensor

# Readings that were made together: the asset, their stamp, their columns and their values.
Readings = tuple[str, float | None, list[int], list[float]]


class Match(NamedTuple):
    """An input that covers a topic, and what the topic says."""

    input: Input
    asset: str
    sensor: str | None


class Decoder:
    """`report(cause, detail)` hears of each value that is dropped from a message."""

    def __init__(
        self,
        config: Config,
        sensors: Sequence[Sensor],
        zone: tzinfo | None,
        report: Callable[[str, str], None],
    ) -> None:
        self.filters = disjoint(each.topic.filter for each in config.inputs)
        self._inputs = config.inputs
        self._columns = {sensor.name: column for column, sensor in enumerate(sensors)}
        self._zone = zone
        self._report = report

    def route(self, topic: str) -> tuple[Match, ...]:
        if topic.startswith(f"{ROOT}/"):
            return ()
        return tuple(
            Match(each, found.get("asset", "main"), found.get("sensor"))
            for each in self._inputs
            if (found := each.topic.match(topic)) is not None
        )

    def decode(self, route: tuple[Match, ...], payload: bytes) -> list[Readings]:
        """Raises `Rejected` if nothing in the message is of use."""
        document = parse(payload)
        for source, asset, sensor in route:
            record = {sensor: document} if sensor else document
            if type(record) is not dict:
                raise Rejected("malformed", f"expected a JSON object, not {brief(document)}")
            stamp = to_seconds(record.get(source.time), self._zone) if source.time else None
            columns, values = [], []
            for name, value in record.items():
                if (column := self._columns.get(name)) is None:
                    continue
                if type(value) is not float or not -LARGEST < value < LARGEST:
                    try:
                        value = to_number(value)
                    except Rejected as rejection:
                        self._report(*rejection.args)
                        continue
                columns.append(column)
                values.append(value)
            if columns:
                return [(asset, stamp, columns, values)]
            if not self._columns.keys().isdisjoint(record):
                return []
        raise Rejected("unmapped", "it names no sensor of the bundle")
