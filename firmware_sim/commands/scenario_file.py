"""A scenario's YAML: how each key is read, and what it accepts."""

from collections.abc import Callable, Collection
from dataclasses import fields, make_dataclass
from pathlib import Path
from typing import Any

from edge.config.document import Entry, list_of, load, number, parsed, section, setting
from edge.errors import suggestion
from firmware_sim.device import Firmware
from firmware_sim.dialects import DIALECTS
from firmware_sim.incidents import FAULT_KINDS, PLANT_KINDS, Incident
from firmware_sim.scenario import (
    MOST_DEVICES,
    MOST_FRAMES,
    MOST_JITTER,
    MOST_SKEW,
    MOST_SPEED,
    Scenario,
)

Reader = Callable[[Entry], Any]


def load_scenario(file: Path) -> Scenario:
    chance, frames = number(0, 1), number(1, MOST_FRAMES, whole=True)
    firmware = _section(
        Firmware,
        dialect=_one_of(DIALECTS),
        devices=number(1, MOST_DEVICES, whole=True),
        every=list_of(frames),
        jitter=number(0, MOST_JITTER),
        skew=number(0, MOST_SKEW),
        adc_bits=number(4, 24, whole=True),
        deadband=number(0, 10),
        heartbeat=frames,
        **dict.fromkeys(("sleep", "reboot", "loss", "repeat", "reorder"), chance),
    )
    incident = _section(
        Incident,
        kind=_one_of(PLANT_KINDS + FAULT_KINDS),
        start=number(0, MOST_FRAMES, whole=True),
        frames=frames,
        sensors=list_of(parsed(str)),
        size=number(-1000, 1000),
        asset=number(0, MOST_DEVICES - 1, whole=True),
    )
    scenario = _section(
        Scenario,
        assets=number(1, MOST_DEVICES, whole=True),
        frames=frames,
        speed=number(1, MOST_SPEED),
        seed=number(0, 2**32, whole=True),
        firmware=list_of(firmware),
        incidents=list_of(incident),
    )
    return load(file, scenario)


def _section(kind: type, /, **readers: Reader) -> Reader:
    """For a dataclass that knows nothing of YAML; its defaults stay its own."""
    keys = [(f.name, f.type, setting(readers[f.name], default=f.default)) for f in fields(kind)]
    return section(make_dataclass(kind.__name__, keys, bases=(kind,), frozen=True))


def _one_of(choices: Collection[str]) -> Reader:
    def read(entry: Entry) -> str:
        if (word := entry.text.lower()) not in choices:
            hint = suggestion(word, choices) or f"; use one of {', '.join(choices)}"
            raise ValueError(f'"{entry.text}" is unknown{hint}')
        return word

    return read
