"""A Sparkplug device's metrics, and the asset and sensors for which they stand.

An edge node's own metrics are treated as one more device, whose name is None.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import isfinite
from typing import Any, NamedTuple

from edge.config.settings import Config
from edge.config.sparkplug import NAMESPACE, SparkplugInput
from edge.config.topics import MAX_NAME, level
from edge.engine.records import UNAVAILABLE
from edge.engine.sources import NO_SENDER, Sender
from edge.mqtt.lookup import SensorLookup
from edge.mqtt.sparkplug.owners import Owner, Owners
from edge.mqtt.sparkplug.payload import BIRTH_DEATH_SEQUENCE, is_sound, value_of
from edge.mqtt.sparkplug.rebirths import NodeId
from edge.mqtt.stats import Stats
from edge.mqtt.values import LARGEST, Rejected, brief

NOT_SENSORS = (BIRTH_DEATH_SEQUENCE.decode(), "Node Control/", "Device Control/", "Properties/")
MAX_OWNERS = 20_000  # assets whose edge node is remembered; it bounds the memory
LONGEST_NAME = 4 * MAX_NAME  # bytes; the rest of a metric's name is not kept
MEMBERS_PER_METRIC = 16  # this many entries in a template's list take the memory of one metric
DEVICE_SIZE = 10  # a device itself takes about the memory of this many metrics


@dataclass(slots=True)
class Metric:
    """What is known of one metric. `column` is its sensor's, if it has one."""

    datatype: int
    value: float | bool | str | None = None
    column: int | None = None


class Item(NamedTuple):
    """A metric in a payload. A template's timestamp and history flag pass to its members."""

    name: bytes | None  # None for an unknown alias
    metric: Any
    templates: tuple[bytes, ...]  # the names of those that hold it
    timestamp: int
    historical: bool


@dataclass(slots=True, eq=False)
class Device:
    """What a birth has declared, with each metric's present value."""

    node: NodeId
    name: str | None
    metrics: dict[bytes, Metric] = field(default_factory=dict)
    aliases: dict[int, bytes | None] = field(default_factory=dict)  # None if it is ambiguous
    templates: dict[bytes, list[bytes]] = field(default_factory=dict)  # their members' names
    size: int = 0  # its memory, counted in metrics; one with a very long name counts for more
    asset: str = ""  # empty if this gateway does not use the device
    sender: Sender = NO_SENDER
    columns: set[int] = field(default_factory=set)
    suspended: bool = False  # its values are withheld, since it may have died or changed unseen

    def declare(self, payload: Any) -> None:
        """Take the names, aliases and types of a birth's metrics."""
        for metric in payload.metrics:
            if metric.HasField("alias"):
                taken = metric.alias in self.aliases
                self.aliases[metric.alias] = None if taken else metric.name[:LONGEST_NAME]
        for name, metric, templates, *_ in list(self.named(payload)):
            if name is not None:
                self.metrics[name] = Metric(metric.datatype)
                for template in templates:
                    self.templates.setdefault(template, []).append(name)
        names = self.metrics.keys() | filter(None, self.aliases.values())
        extra = sum(len(name) // MAX_NAME for name in names)
        extra += sum(1 + len(name) // MAX_NAME for name in self.templates)
        extra += sum(map(len, self.templates.values())) // MEMBERS_PER_METRIC
        self.size = DEVICE_SIZE + max(len(names), len(self.aliases)) + extra

    def named(self, payload: Any) -> Iterator[Item]:
        """The payload's metrics, with the members of each template (a structure) in its place."""
        return self._items(payload.metrics, None, set())

    def _items(
        self, metrics: Iterable[Any], parent: Item | None, ended: set[tuple[bytes, bool]]
    ) -> Iterator[Item]:
        """A template that is null or bad ends all its members.

        It is then put in `ended`, and skipped in the rest of the payload, which bounds the work.
        """
        for metric in metrics:
            name = metric.name[:LONGEST_NAME] or None
            if name is None and metric.HasField("alias") and not parent:
                name = self.aliases.get(metric.alias)
            item = Item(name, metric, (), metric.timestamp, metric.is_historical)
            if parent and parent.name:
                item = Item(
                    name and (parent.name + b"/" + name)[:LONGEST_NAME],
                    metric,
                    (*parent.templates, parent.name),
                    metric.timestamp or parent.timestamp,
                    metric.is_historical or parent.historical,
                )
            if item.name is None:
                yield item
            elif (key := (item.name, item.historical)) in ended:
                continue
            elif item.name in self.templates and not is_sound(metric):
                ended.add(key)
                yield from (item._replace(name=name) for name in self.templates[item.name])
            elif not metric.HasField("template_value"):
                yield item
            elif not metric.template_value.is_definition:
                yield from self._items(metric.template_value.metrics, item, ended)

    def __str__(self) -> str:
        return brief("/".join(filter(None, (*self.node, self.name))))


class Mapper:
    """Gives devices their assets and metrics their sensors, and keeps unrelated ones apart.

    An asset that is named after a device or a node belongs to the first node that sends one of its
    sensors. It stays that node's after its death, for as long as the inputs give it that asset.
    A sensor belongs to one living device. In an asset that nodes may share, it also stays that
    device's after its death.
    """

    def __init__(self, config: Config, lookup: SensorLookup, stats: Stats, owners: Owners) -> None:
        self._config, self._lookup, self._stats, self._owners = config, lookup, stats, owners
        self._suppliers: dict[tuple[str, int], Device] = {}  # by asset and column
        self._inputs = {each.sparkplug: each for each in reversed(config.sparkplug_inputs)}

    def input_of(self, node: NodeId) -> SparkplugInput | None:
        """The input that covers a node. One that names it comes before one for its whole group."""
        if node == (self._config.outputs.sparkplug, self._config.name):
            return None
        return self._inputs.get(node) or self._inputs.get((node[0], None))  # type: ignore[call-overload]

    def attach(self, device: Device) -> None:
        """Set the device's asset, and the columns of the metrics that are known sensors."""
        source = self.input_of(device.node)
        assert source
        group, node = device.node
        # The node stamps all its devices' metrics, so they share one clock.
        device.sender = Sender(f"{NAMESPACE}/{group}/+/{node}", source.correct_lag)
        asset = source.asset_of(node, device.name)
        device.asset, device.columns = asset if self._config.serves(asset) else "", set()
        for name, metric in device.metrics.items():
            metric.column = None
            self._find_column(device, name, metric)

    def release(self, device: Device) -> None:
        for column in device.columns:
            del self._suppliers[device.asset, column]

    def readings(self, device: Device) -> dict[int, float]:
        """The present value of each of the device's sensors, by column."""
        known = ((metric.column, metric.value) for metric in device.metrics.values())
        return {c: self._convert(c, value) for c, value in known if c is not None}

    def read(
        self, device: Device, name: bytes, metric: Metric, sent: Any, present: bool
    ) -> float | None:
        """The reading in a metric that was `sent`, or None if the metric is no sensor.

        A value that is `present`, and not historical, is also kept in `metric`.
        """
        value = value_of(sent, sent.datatype or metric.datatype)
        if type(value) is str and len(value) > MAX_NAME:
            value = None
        if present:
            metric.value = value
        if metric.column is None and self._lookup.grows:
            self._find_column(device, name, metric, value)
        if (column := metric.column) is None:
            return None
        if value is None:
            self._stats.drop("missing", f"{self._lookup.names[column]}: null, or of bad quality")
        return self._convert(column, value)

    def _convert(self, column: int, value: object) -> float:
        """Only changes are sent, so after an unusable value the one before no longer holds."""
        lookup = self._lookup
        if type(value) is float and -LARGEST < value < LARGEST and column not in lookup.adjusted:
            return value
        try:
            reading = lookup.reading(column, value)
        except Rejected as rejection:
            cause, detail = rejection.args
            self._stats.drop(cause, f"{lookup.names[column]}: {detail}")
            return UNAVAILABLE
        return reading if isfinite(reading) else UNAVAILABLE

    def _find_column(
        self, device: Device, raw_name: bytes, metric: Metric, value: object = None
    ) -> None:
        """A lookup that grows learns a new name if `value` shows it to be a sensor's."""
        if not device.asset:
            return
        name, own = raw_name.decode(errors="replace"), Owner(*device.node, device.name)
        column = self._column_of(own, name)
        if column is None and value is not None and not name.startswith(NOT_SENSORS):
            column = self._lookup.learn(name, value, self._stats.drop)
        if column is None or not (device.columns or self._claim_asset(device)):
            return
        if supplier := self._suppliers.get((device.asset, column)):
            self._stats.drop(
                "sparkplug_clash",
                f"{device} and {supplier} both have {brief(name)} for the asset {device.asset}. "
                "Give each its own sensor, with the alias DEVICE/METRIC",
            )
            return
        if self._claim_sensor(device, name, column):
            self._suppliers[device.asset, column], metric.column = device, column
            device.columns.add(column)

    def _column_of(self, sender: Owner, name: str) -> int | None:
        columns = self._lookup.columns
        return columns.get(f"{sender.label}/{name}", columns.get(name))

    def _claim_sensor(self, device: Device, name: str, column: int) -> bool:
        """Whether the device's metric `name` may be a sensor that no living device has."""
        source, own = self.input_of(device.node), Owner(*device.node, device.name)
        if source and source.names_assets:
            return True
        key = f"{device.asset}/{self._lookup.names[column]}"
        owner = self._owners.by_sensor.get(key, own)
        chosen = owner.label != own.label and f"{own.label}/{name}" in self._lookup.columns
        kept = self._feeds(owner, device.asset) and self._column_of(owner, name) == column
        if owner != own and kept and not chosen:
            self._stats.drop(
                "sparkplug_clash",
                f"{brief(name)} of {device} is refused, since in the asset {device.asset} it "
                f"belongs to {brief('/'.join(filter(None, owner)))}. If it replaces that device, "
                "give the sensor the alias DEVICE/METRIC, or reload once with inputs that name "
                "each node as GROUP/NODE and leave the old one out",
            )
            return False
        self._owners.assign_sensor(key, own)
        return True

    def _claim_asset(self, device: Device) -> bool:
        """Whether the device may send readings for its asset. If not, it is left without one."""
        asset, device.asset = device.asset, ""
        try:
            level(asset)
        except ValueError as problem:
            self._stats.drop("asset_name", f"the asset {problem}")
            return False
        source = self.input_of(device.node)
        if source and source.names_assets:
            owner = self._owner_of(asset) or self._new_owner(asset, device)
            if owner.node_id != device.node:
                group = "{group}-" if owner.node == device.node[1] else ""
                self._stats.drop(
                    "sparkplug_clash",
                    f"{device} is refused, since the asset {asset} belongs to "
                    f"{owner.group}/{owner.node}. To keep them apart, give the input: "
                    f'asset: "{group}{{node}}-{{device}}". If it replaces that node, reload once '
                    "with inputs that name each node as GROUP/NODE and leave the old one out",
                )
                return False
        device.asset = asset
        return True

    def _owner_of(self, asset: str) -> Owner | None:
        """None also if the inputs no longer give the remembered owner this asset."""
        owner = self._owners.by_asset.get(asset)
        return owner if owner and self._feeds(owner, asset) else None

    def _feeds(self, owner: Owner, asset: str) -> bool:
        """Whether the inputs give a device this asset."""
        source = self.input_of(owner.node_id)
        return bool(source and source.asset_of(owner.node, owner.device) == asset)

    def _new_owner(self, asset: str, device: Device) -> Owner:
        owners = self._owners
        if len(owners.by_asset) >= MAX_OWNERS:
            living = {each.asset for each in self._suppliers.values()}
            owners.by_asset = {name: o for name, o in owners.by_asset.items() if name in living}
        owners.assign(asset, owner := Owner(*device.node, device.name))
        return owner
