"""Home Assistant's MQTT discovery: each asset as a device.

The device has the asset's virtual sensors, alarms and quality. All take their states from the
`readings` topic, so only the device's description is published here.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from math import ceil, floor, log10
from typing import Any, get_args

import orjson

from edge.bundle import Bundle
from edge.config.settings import Config
from edge.config.topics import ROOT
from edge.events import EventKind
from edge.mqtt.outputs.readings import QUALITY_NAMES
from edge.mqtt.session import Session
from edge.sensor import Sensor


class HomeAssistantOutput:
    """Announces an asset before its first frame, and again when asked to.

    `silence` is how many seconds an asset can go without a frame. Those of `former_sensors` that
    are no longer virtual are removed from Home Assistant.
    """

    def __init__(
        self, config: Config, bundle: Bundle, silence: float, former_sensors: Iterable[str]
    ) -> None:
        self.announced: set[str] = set()
        self.pending: list[str] = []  # assets to announce without waiting for their next frame
        self._config = config
        self._virtual = bundle.virtual
        self._expiry = silence + 2 * bundle.period
        self._retired = list(dict.fromkeys([*(s.name for s in bundle.sensors), *former_sensors]))

    def publish(self, session: Session, asset: str, frame: dict[str, Any]) -> None:
        # A stray message on a wildcard must not leave a device behind in Home Assistant.
        if frame["quality"] != "unknown":
            self._announce(session, asset)

    def repeat_announcements(self) -> None:
        """Make every announced asset pending, as after a reconnection."""
        self.pending += self.announced
        self.announced = set()

    def announce_pending(self, session: Session) -> None:
        """Announce as many pending assets as the session has room for."""
        while self.pending and not session.congested:
            self._announce(session, self.pending.pop())

    def _announce(self, session: Session, asset: str) -> None:
        if asset not in self.announced:
            self.announced.add(asset)
            topic, device = _discovery(
                self._config, asset, self._virtual, self._retired, self._expiry
            )
            session.publish(topic, orjson.dumps(device))


def _discovery(
    config: Config, asset: str, virtual: Iterable[Sensor], retired: Iterable[str], expiry: float
) -> tuple[str, dict[str, Any]]:
    """The discovery topic and payload of one asset.

    Sensors in `retired` that are not virtual are removed from the device. Entities become
    unavailable after `expiry` seconds without a frame.
    """
    device = _identifier(ROOT, config.name, asset)
    readings = f"{config.prefix}/{asset}/readings"
    status = {"topic": f"{config.prefix}/status"}
    shared = {"state_topic": readings, "expire_after": ceil(expiry), "availability": [status]}

    components: dict[str, dict[str, Any]] = {}
    for sensor in virtual:
        key = json.dumps(sensor.name, ensure_ascii=False)  # also a string literal in a template
        value = f"value_json['values'][{key}]"
        known = f"{{{{ 'offline' if {value} is none else 'online' }}}}"
        quality = f"value_json['qualities'].get({key}, 'good')"
        components[_identifier("sensor", sensor.name)] = {
            **shared,
            "platform": "sensor",
            "name": sensor.name,
            "value_template": f"{{{{ {value} }}}}",
            "availability": [status, {"topic": readings, "value_template": known}],
            "availability_mode": "all",
            "json_attributes_topic": readings,
            "json_attributes_template": f'{{"quality": "{{{{ {quality} }}}}"}}',
            "state_class": "measurement",
            "suggested_display_precision": max(0, -floor(log10(sensor.error or 0.01))),
            **({"unit_of_measurement": sensor.unit} if sensor.unit else {}),
        }
    for kind in get_args(EventKind):
        components[kind] = {
            **shared,
            "platform": "binary_sensor",
            "name": kind.replace("_", " ").capitalize(),
            "device_class": "problem",
            "value_template": f"{{{{ 'ON' if '{kind}' in value_json['alarms'] else 'OFF' }}}}",
        }
    components["quality"] = {
        **shared,
        "platform": "sensor",
        "name": "Quality",
        "device_class": "enum",
        "options": QUALITY_NAMES,
        "value_template": "{{ value_json['quality'] }}",
    }
    for name, component in components.items():
        component["unique_id"] = f"{device}_{name}"
    for name in retired:
        components.setdefault(_identifier("sensor", name), {"platform": "sensor"})

    # The trainer leaves out whatever has "softgauge" in its name, so estimates are never learnt.
    return f"{config.outputs.discovery_prefix}/device/{device}/config", {
        "device": {"identifiers": [device], "name": f"Softgauge {config.name} {asset}"},
        "origin": {"name": "Softgauge"},
        "components": components,
    }


def _identifier(*names: str) -> str:
    """An id in the few characters that Home Assistant allows, unique to these names.

    >>> _identifier("sensor", "Flow (m³/h)") != _identifier("sensor", "Flow (m²/h)")
    True
    """
    digest = hashlib.sha256("\0".join(names).encode()).hexdigest()[:8]
    return re.sub(r"[^A-Za-z0-9]+", "_", "_".join((*names, digest)))
