"""An asset as a Home Assistant device: its virtual sensors, its alarms and its quality."""

import hashlib
import json
import re
from collections.abc import Iterable
from math import ceil, floor, log10
from typing import Any, get_args

from edge.config.settings import Config
from edge.config.topics import ROOT
from edge.events import EventKind
from edge.mqtt.readings import WORDS
from edge.sensor import Sensor


def discovery(
    config: Config, asset: str, virtual: Iterable[Sensor], retired: Iterable[str], expiry: float
) -> tuple[str, dict[str, Any]]:
    """The topic and its payload. `retired` are sensors that may once have been announced."""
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
        "options": WORDS,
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
    """Of the few characters allowed, yet different for different names.

    >>> _identifier("sensor", "Flow (m³/h)") != _identifier("sensor", "Flow (m²/h)")
    True
    """
    digest = hashlib.sha256("\0".join(names).encode()).hexdigest()[:8]
    return re.sub(r"[^A-Za-z0-9]+", "_", "_".join((*names, digest)))
