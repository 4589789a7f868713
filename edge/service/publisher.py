"""Results onto the wire, in each of the configured forms."""

import re
from collections.abc import Iterable, Sequence
from math import isfinite
from typing import Any
from urllib.parse import quote

import orjson

from edge.bundle import Bundle
from edge.config.settings import Config
from edge.engine.records import Results
from edge.mqtt.discovery import discovery
from edge.mqtt.readings import describe, unknown
from edge.service.wire import Wire


class Publisher:
    """`silence` is how long an asset can go without a frame before it is called unknown."""

    def __init__(
        self, config: Config, bundle: Bundle, silence: float, former: Iterable[str] = ()
    ) -> None:
        self.announced: set[str] = set()  # to Home Assistant
        self._config = config
        self._prefix = config.prefix
        self._bundle = bundle
        self._expiry = silence + 2 * bundle.period
        self._names = [sensor.name for sensor in bundle.sensors]
        self._retired = list(dict.fromkeys([*self._names, *former]))
        self._levels = [_as_level(name) for name in self._names]

    def publish(self, wire: Wire, results: Results, assets: Sequence[str]) -> None:
        readings = describe(results, self._names)
        for row, reading in zip(results.assets.tolist(), readings, strict=True):
            self._send(wire, assets[row], reading)

    def publish_silence(self, wire: Wire, asset: str, time: float, alarms: list[str]) -> None:
        self._send(wire, asset, unknown(time, self._names, len(self._bundle.physical), alarms))

    def announce(self, wire: Wire, asset: str) -> None:
        if asset not in self.announced:
            self.announced.add(asset)
            virtual = self._bundle.virtual
            topic, device = discovery(self._config, asset, virtual, self._retired, self._expiry)
            wire.publish(topic.encode(), orjson.dumps(device))

    def _send(self, wire: Wire, asset: str, reading: dict[str, Any]) -> None:
        prefix, outputs = self._prefix, self._config.outputs
        # A stray message on a wildcard must not leave a device behind in Home Assistant.
        if outputs.home_assistant and reading["quality"] != "unknown":
            self.announce(wire, asset)
        wire.publish(f"{prefix}/{asset}/readings".encode(), orjson.dumps(reading))
        if outputs.per_sensor:
            for level, value in zip(self._levels, reading["values"].values(), strict=True):
                text = orjson.dumps(value) if isfinite(value) else b"None"
                wire.publish(f"{prefix}/{asset}/values/{level}".encode(), text)


def _as_level(name: str) -> str:
    """
    >>> _as_level("Flow kg/h #2")
    'Flow kg%2Fh %232'
    """
    escaped = re.sub("[%/+#]", lambda found: quote(found[0], safe=""), name)
    return "".join(letter if letter.isprintable() else quote(letter) for letter in escaped)
