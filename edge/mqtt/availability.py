"""Availability topics, which tell a sensor whose value has not changed from a dead one.

Some sensors report only changes. While their device says that it is online, their last values
count as fresh. When it goes offline, all its sensors lose their values at once. So they do
when a bridge that the device is heard through, such as Zigbee2MQTT, goes offline.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import isfinite, nan

from edge.config.json_path import text_of
from edge.engine.records import UNAVAILABLE
from edge.mqtt.decoder import Readings
from edge.mqtt.payloads.json_text import parse
from edge.mqtt.values import Rejected, brief

ONLINE = frozenset(("online", "true", "1", "on", "ready", "connected"))
OFFLINE = frozenset(("offline", "false", "0", "off", "lost", "disconnected"))
CAPACITY = 50_000  # devices and values together; it bounds memory, and all are forgotten at it

# Takes an asset, sensor columns, and for each a value: a number to hold as fresh, UNAVAILABLE if
# the device is offline, or NaN if its state is no longer known.
Notify = Callable[[str, list[int], list[float]], None]


@dataclass(slots=True)
class _Device:
    online: bool | None = None  # None until it has said
    bridges: set[str] = field(default_factory=set)  # the topics of those that it is heard through
    behind: set[str] = field(default_factory=set)  # the topics of those that it is a bridge for
    values: dict[str, dict[int, float]] = field(default_factory=dict)  # by asset and column


class Availability:
    """Tracks devices, each known by its availability topic, and the last values they sent."""

    def __init__(self, notify: Notify) -> None:
        self._notify = notify
        self._devices: dict[str, _Device] = {}
        self._size = 0

    def add_readings(self, topic: str, readings: Readings, bridges: Iterable[str] = ()) -> None:
        """Remember readings from the device whose availability topic is `topic`."""
        asset, _, columns, values = readings
        self._make_room()
        device = self._device(topic)
        for bridge in bridges:
            device.bridges.add(bridge)
            self._device(bridge).behind.add(topic)
        known = device.values.setdefault(asset, {})
        self._size -= len(known)
        # A sensor that has no value is alive, but there is nothing to hold.
        last = [value if isfinite(value) else nan for value in values]
        known.update(zip(columns, last, strict=True))
        self._size += len(known)
        if self._is_reachable(device):
            self._notify(asset, columns, last)

    def update(self, topic: str, payload: bytes) -> None:
        """Take a message on an availability topic."""
        message = parse(payload)
        word = text_of(message.get("state") if type(message) is dict else message).lower()
        self._make_room()
        sender = self._device(topic)
        sender.online = word in ONLINE
        for device in (sender, *(self._devices[each] for each in sender.behind)):
            for asset, known in device.values.items():
                if word in OFFLINE:
                    self._notify(asset, list(known), [UNAVAILABLE] * len(known))
                if not sender.online:
                    known.update(dict.fromkeys(known, nan))
                held = list(known.values()) if self._is_reachable(device) else [nan] * len(known)
                self._notify(asset, list(known), held)
        if word not in ONLINE | OFFLINE:
            raise Rejected("availability", f"{brief(message)} is neither online nor offline")

    def forget(self) -> None:
        """Stop holding every value. Call it when messages may have been missed."""
        for device in self._devices.values():
            for asset, known in device.values.items():
                self._notify(asset, list(known), [nan] * len(known))
        self._devices.clear()
        self._size = 0

    def _is_reachable(self, device: _Device) -> bool:
        bridges = (self._devices[topic].online for topic in device.bridges)
        return bool(device.online) and False not in bridges

    def _make_room(self) -> None:
        if self._size >= CAPACITY:
            self.forget()

    def _device(self, topic: str) -> _Device:
        if topic not in self._devices:
            self._devices[topic] = _Device()
            self._size += 1
        return self._devices[topic]
