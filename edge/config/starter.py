"""The first `gateway.yaml`, which training writes into the bundle (its output folder) to be edited.

It lists the physical sensors, which stay plugged in, and the virtual ones, which are estimated.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable
from textwrap import fill

from edge.bundle import Bundle
from edge.sensor import Sensor

OPENING = """\
# Try it with:  softgauge-edge check -c gateway.yaml
name: gateway                 # results appear under softgauge/gateway/
broker: mqtt://localhost:1883
# username: softgauge
# password_file: password
bundle: {folder}  # paths are relative to this file

# The gateway needs the readings of these sensors:
{physical}
"""
SHADOW = """\
# To check the estimates (a shadow run), it needs these too, until you unplug them:
{virtual}
"""
FLEET = """\
# Each asset needs only its own, which sensor_map.yaml lists under `assets`. Its name in the topic
# must be the one that it has there, such as {example}. Any other name is taken as a new asset.
"""
ANY_PLANT = """\
inputs:
  - topic: plant/{{asset}}/{{sensor}}  # a bare number
  - topic: plant/{{asset}}           # a JSON object keyed by sensor name
    # time: time                   # the key that holds the reading's time
  # Any other topic and payload (docs/devices.md has recipes):
  # - topic: tele/tank/SENSOR
  #   fields:
  #     {example}: DS18B20.Temperature
  # - sparkplug: GROUP               # Sparkplug B: a device is an asset, and a metric a sensor

# outputs:
#   home_assistant: true
#   sparkplug: GROUP                 # see docs/devices.md
"""
HOME_ASSISTANT = """\
inputs:
  # Home Assistant's mqtt_statestream, with base_topic: homeassistant (see docs/walkthroughs.md)
{topics}

outputs:
  home_assistant: true

sensors:
{sensors}
"""
STATISTICS_INTERVAL = 3600  # seconds between the rows of Home Assistant's long-term statistics
# Seconds for which an unchanged reading stays valid. It can be long, because Home Assistant
# reports dead devices itself.
LONGEST_UNCHANGED = 12 * 3600
_ENTITY = re.compile(r"(?:sensor|binary_sensor|switch|number|input_[a-z]+)\.([a-z0-9_]+)")


def starter_config(bundle: Bundle, folder: str = ".") -> str:
    """The file's text. `folder` is the bundle's path, relative to where the file is saved."""
    text = OPENING.format(folder=_quoted(folder), physical=_listed(bundle.physical))
    if bundle.virtual:
        text += SHADOW.format(virtual=_listed(bundle.virtual))
    if bundle.fleet:
        text += FLEET.format(example=_quoted(bundle.fleet.names[0]))
    elif aliases := _statestream_names(bundle.inputs):
        domains = sorted({name.partition(".")[0] for name in aliases})
        return text + HOME_ASSISTANT.format(
            topics="\n".join(f"  - topic: homeassistant/{d}/{{sensor}}/state" for d in domains),
            sensors="\n".join(
                _settings(s, aliases[s.name]) for s in bundle.inputs if s.name in aliases
            ),
        )
    return text + ANY_PLANT.format(example=_quoted(bundle.physical[0].name))


def _statestream_names(sensors: tuple[Sensor, ...]) -> dict[str, str]:
    """Each sensor's name in Home Assistant's topics; empty unless most names are entity ids."""
    names = {s.name: found[1] for s in sensors if (found := _ENTITY.fullmatch(s.name))}
    if 2 * len(names) <= len(sensors):
        return {}
    uses = Counter([*names.values(), *(sensor.name for sensor in sensors)])
    return {name: alias for name, alias in names.items() if uses[alias] == 1}


def _settings(sensor: Sensor, alias: str) -> str:
    """The sensor's line under `sensors:`.

    A sensor trained on hourly statistics looks periodic (`awaited`), but live it sends a message
    only when its value changes, which is what `steady` declares.
    """
    settings = f"alias: {_quoted(alias)}"
    if sensor.awaited and sensor.interval >= STATISTICS_INTERVAL:
        settings += f", steady: true, stale_after: {max(LONGEST_UNCHANGED, sensor.stale_after):.0f}"
    return f"  {sensor.name}: {{{settings}}}"


def _listed(sensors: Iterable[Sensor]) -> str:
    names = ", ".join(_quoted(sensor.name) for sensor in sensors)
    return fill(names, 96, initial_indent="#   ", subsequent_indent="#   ", break_on_hyphens=False)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())
