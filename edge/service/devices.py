"""Availability topics, which tell a sensor that has nothing new to say from a dead one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import isfinite, nan

from edge.config.paths import text_of
from edge.engine.records import UNAVAILABLE
from edge.mqtt.decoder import Readings
from edge.mqtt.values import Rejected, brief, parse

ONLINE = frozenset(("online", "true", "1", "on", "ready", "connected"))
OFFLINE = frozenset(("offline", "false", "0", "off", "lost", "disconnected"))
CAPACITY = 50_000  # devices and values together

# Takes an asset, columns and values, as `Framer.vouch` does.
Vouch = Callable[[str, list[int], list[float]], None]


@dataclass(slots=True)
class _Device:
    online: bool = False
    values: dict[str, dict[int, float]] = field(default_factory=dict)  # by asset and column


class Devices:
    """A device is known by its availability topic, and its sensors by what it has sent."""

    def __init__(self, vouch: Vouch) -> None:
        self._vouch = vouch
        self._devices: dict[str, _Device] = {}
        self._size = 0

    def note(self, topic: str, readings: Readings) -> None:
        asset, _, columns, values = readings
        device = self._device(topic)
        known = device.values.setdefault(asset, {})
        self._size -= len(known)
        # A sensor that has no value is alive, but there is nothing to repeat.
        last = [value if isfinite(value) else nan for value in values]
        known.update(zip(columns, last, strict=True))
        self._size += len(known)
        if device.online:
            self._vouch(asset, columns, last)

    def announce(self, topic: str, payload: bytes) -> None:
        said = parse(payload)
        word = text_of(said.get("state") if type(said) is dict else said).lower()
        device = self._device(topic)
        device.online = word in ONLINE
        for asset, known in device.values.items():
            if word in OFFLINE:
                self._vouch(asset, list(known), [UNAVAILABLE] * len(known))
            if not device.online:
                known.update(dict.fromkeys(known, nan))
            self._vouch(asset, list(known), list(known.values()))
        if word not in ONLINE | OFFLINE:
            raise Rejected("availability", f"{brief(said)} is neither online nor offline")

    def forget(self) -> None:
        """For when changes may have been missed."""
        for device in self._devices.values():
            for asset, known in device.values.items():
                self._vouch(asset, list(known), [nan] * len(known))
        self._devices.clear()
        self._size = 0

    def _device(self, topic: str) -> _Device:
        if self._size >= CAPACITY:
            self.forget()
        if topic not in self._devices:
            self._devices[topic] = _Device()
            self._size += 1
        return self._devices[topic]
