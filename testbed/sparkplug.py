"""Sparkplug B messages for tests that need no broker. `sparkplug_peer` is a real client."""

from datetime import UTC

from edge.config.settings import load_config
from edge.engine.records import UNAVAILABLE
from edge.mqtt.lookup import SensorLookup
from edge.mqtt.router import Router
from edge.mqtt.sparkplug.host import Host
from edge.mqtt.sparkplug.payload import DataType, payload_class
from edge.mqtt.sparkplug.sampling import Forwarder
from edge.mqtt.stats import Stats
from edge.mqtt.values import LARGEST

START = 1_800_000_000.0


def metric(name=None, value=None, **fields):
    """The fields of a metric. A `value` makes it a double."""
    if value is not None:
        fields = {"datatype": DataType.DOUBLE, "double_value": value, **fields}
    return {"name": name.encode(), **fields} if name else fields


class Node:
    """Numbers an edge node's messages, and returns them as the router takes them."""

    def __init__(self, name="hall", group="plant"):
        self.name, self.group, self.sequence = name, group, 0

    def message(self, kind, device=None, metrics=(), time=START, **fields):
        """`metrics` is a list of `metric`s, or a dict of doubles by name."""
        if isinstance(metrics, dict):
            metrics = [metric(name, value) for name, value in metrics.items()]
        if kind == "NBIRTH":
            self.sequence = 0
        if kind != "NDEATH":
            fields = {"seq": self.sequence % 256, **fields}
            self.sequence += 1
        payload = payload_class()(timestamp=round(1000 * time), metrics=metrics, **fields)
        topic = "/".join(filter(None, ("spBv1.0", self.group, kind, self.name, device)))
        return topic, payload.SerializeToString(), False

    def births(self, device, metrics, time=START):
        return [self.message("NBIRTH", time=time), self.message("DBIRTH", device, metrics, time)]


class HostRig:
    """A router and a host for the configuration `text`, which stands in for their sink and session.

    With no `sensors` it learns them. `follower(rig)` may give another than a `Forwarder`.
    `commands` holds the topics of what the host has published.
    """

    congested = False

    def __init__(self, folder, text, sensors=(), follower=None):
        self.now, self.connected, self.commands, self.stats = START, True, [], Stats()
        self._file, self._sensors, self._heard, self.host = (
            folder / "gateway.yaml",
            sensors,
            {},
            None,
        )
        self.follower = follower(self) if follower else Forwarder(self, self.stats)
        self.reconfigure(text)
        self.send()

    def reconfigure(self, text):
        self._file.write_text(text, encoding="utf-8")
        config = load_config(self._file)
        self.lookup = SensorLookup(self._sensors, config.sensors, grows=not self._sensors)
        if self.host:
            self.host.configure(config, self.lookup)
        else:
            self.host = Host(config, self.lookup, self.follower, self.stats, clock=lambda: self.now)
        self.router = Router(config, self.lookup, UTC, self, self.stats, {}, receiver=self.host)

    def send(self, *messages):
        """The readings that come of them, by asset and sensor."""
        self._heard = {}
        self.router.feed(messages)
        self.host.maintain(self if self.connected else None)
        return self._heard

    def add(self, asset, timestamp, columns, values, sender=None):
        assert columns and all(abs(value) <= LARGEST or value == UNAVAILABLE for value in values)
        names = [self.lookup.names[column] for column in columns]
        self._heard.setdefault(asset, {}).update(zip(names, values, strict=True))

    def set_availability(self, asset, columns, values):
        self.add(asset, None, columns, values)

    def timed(self, asset):
        return False

    def publish(self, topic, payload):
        self.commands.append(topic)
