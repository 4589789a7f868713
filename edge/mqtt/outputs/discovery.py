"""Home Assistant's MQTT discovery: an asset as a device, with an entity for each sensor and alarm.

The entities' templates read the object that `home_assistant.HomeAssistantOutput` publishes.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from math import floor, log10
from typing import Any, get_args

from edge.config.settings import Config
from edge.config.topics import ROOT
from edge.events import EventKind, Severity
from edge.mqtt.outputs.readings import QUALITY_NAMES
from edge.sensor import Sensor

# Only units that belong to one class, spelt as Home Assistant spells them: it rejects an entity
# whose unit does not fit its class. "%" and "ppm" have several classes, and "K" is often a rise.
_UNITS = {
    "temperature": "°C °F",
    "pressure": "Pa hPa kPa mbar bar psi mmHg inHg",
    "power": "W kW",
    "apparent_power": "VA",
    "reactive_power": "var",
    "voltage": "mV V",
    "current": "mA A",
    "frequency": "Hz kHz",
    "illuminance": "lx",
    "irradiance": "W/m²",
    "speed": "m/s km/h mph",
    "volume_flow_rate": "m³/h L/min gal/min ft³/min",
    "signal_strength": "dBm",
}
DEVICE_CLASSES = {unit: name for name, units in _UNITS.items() for unit in units.split()}
COUNTER_CLASSES = dict.fromkeys(("Wh", "kWh", "MWh"), "energy")


def state_topic(config: Config, asset: str) -> str:
    return f"{config.prefix}/{asset}/home_assistant"


def discovery(
    config: Config, asset: str, sensors: Sequence[Sensor], former: Iterable[str], expiry: int
) -> tuple[str, dict[str, Any]]:
    """The discovery topic and payload of one asset.

    Those of the `former` sensors that are not among `sensors` are removed from the device.
    Entities become unavailable after `expiry` seconds without a state.
    """
    device, topic = _identifier(ROOT, config.name, asset), state_topic(config, asset)
    # The trainer leaves out whatever has "softgauge" in its name, so estimates are never learnt.
    title = f"Softgauge {config.name} {asset}"
    components = _asset_entities()
    for sensor, name in zip(sensors, _readable([each.name for each in sensors]), strict=True):
        entity = _sensor_entity(sensor, topic) | {"name": name}
        entity["default_entity_id"] = f"sensor.{title} {sensor.name}"
        components[_identifier("sensor", sensor.name)] = entity
    # `online` says nothing of the last state, so only a new state makes an entity available.
    status = {"topic": f"{config.prefix}/status", "payload_available": "never"}
    for key, entity in components.items():
        entity.setdefault("default_entity_id", f"{entity['platform']}.{title} {entity['name']}")
        known = entity.get("availability", {"topic": topic, "value_template": "{{ 'online' }}"})
        entity |= {
            "unique_id": f"{device}_{key}",
            "state_topic": topic,
            "expire_after": expiry,
            "availability": [status, known],
            "availability_mode": "latest",
        }
    for name in former:
        components.setdefault(_identifier("sensor", name), {"platform": "sensor"})
    return f"{config.outputs.discovery_prefix}/device/{device}/config", {
        "device": {"identifiers": [device], "name": title},
        "origin": {"name": "Softgauge"},
        "components": components,
    }


def _sensor_entity(sensor: Sensor, topic: str) -> dict[str, Any]:
    key = json.dumps(sensor.name, ensure_ascii=False)  # also a string literal in a template
    value = f"value_json['values'].get({key})"
    attributes = (
        f"{{'quality': value_json['qualities'].get({key}, 'good'), "
        f"'band': value_json['bands'].get({key}), "
        f"'substituted': {key} in value_json['substituted']}}"
    )
    counter = sensor.kind == "counter"
    entity = {
        "platform": "sensor",
        "value_template": f"{{{{ {value} }}}}",
        "availability": {
            "topic": topic,
            "value_template": f"{{{{ 'offline' if {value} is none else 'online' }}}}",
        },
        "json_attributes_topic": topic,
        "json_attributes_template": f"{{{{ {attributes} | tojson }}}}",
        "state_class": "total_increasing" if counter else "measurement",
        "suggested_display_precision": max(0, -floor(log10(sensor.error or sensor.noise or 0.01))),
        "unit_of_measurement": sensor.unit or None,
        "device_class": (COUNTER_CLASSES if counter else DEVICE_CLASSES).get(sensor.unit),
    }
    return {option: setting for option, setting in entity.items() if setting is not None}


def _asset_entities() -> dict[str, dict[str, Any]]:
    entities: dict[str, dict[str, Any]] = {
        kind: {
            "platform": "binary_sensor",
            "device_class": "problem",
            "value_template": f"{{{{ 'ON' if '{kind}' in value_json['alarms'] else 'OFF' }}}}",
        }
        for kind in get_args(EventKind)
    }
    severities = ["none", *(severity.name.lower() for severity in Severity)]
    words = {"quality": QUALITY_NAMES, "severity": severities, "event": [], "faulty_sensor": []}
    for key, options in words.items():
        template = f"{{{{ value_json['{key}'] or 'none' }}}}"
        entities[key] = {"platform": "sensor", "value_template": template}
        if options:
            entities[key] |= {"device_class": "enum", "options": options}
    return {key: each | {"name": _readable([key])[0]} for key, each in entities.items()}


def _readable(names: Sequence[str]) -> list[str]:
    """Names for people. Those that would come out alike stay as they are.

    >>> _readable(["sensor.hall_temperature", "pH", "sensor.door", "binary_sensor.door"])
    ['Hall temperature', 'pH', 'sensor.door', 'binary_sensor.door']
    """
    domain = r"^(?:sensor|binary_sensor|switch|number|input_[a-z]+)\."
    spaced = [re.sub(domain, "", name).replace("_", " ").strip() or name for name in names]
    plain = [each.capitalize() if each.islower() else each for each in spaced]
    uses = Counter(plain)
    return [new if uses[new] == 1 else old for old, new in zip(names, plain, strict=True)]


def _identifier(*names: str) -> str:
    """An id in the few characters that Home Assistant allows, unique to these names.

    >>> _identifier("sensor", "Flow (m³/h)") != _identifier("sensor", "Flow (m²/h)")
    True
    """
    digest = hashlib.sha256("\0".join(names).encode()).hexdigest()[:8]
    return re.sub(r"[^A-Za-z0-9]+", "_", "_".join((*names, digest)))
