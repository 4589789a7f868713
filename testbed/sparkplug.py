"""Sparkplug B messages for tests that need no broker. `sparkplug_peer` is a real client."""

from edge.mqtt.sparkplug.payload import DataType, payload_class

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
