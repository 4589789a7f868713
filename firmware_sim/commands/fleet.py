"""`softgauge-sim fleet`: play a scenario to the gateway that a `gateway.yaml` describes."""

import resource
import textwrap
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields, make_dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from edge.bundle import Bundle
from edge.config import broker
from edge.config.document import Entry, list_of, load, number, parsed, section, setting
from edge.config.settings import Config
from edge.config.setup import load_setup
from edge.errors import InputError, suggestion
from firmware_sim.commands import sources
from firmware_sim.device import Firmware
from firmware_sim.dialects import DIALECTS
from firmware_sim.fleet import Fleet
from firmware_sim.incidents import FAULT_KINDS, PLANT_KINDS, Incident
from firmware_sim.network import Address, Network
from firmware_sim.scenario import (
    MAX_DEVICES,
    MAX_FRAMES,
    MAX_JITTER,
    MAX_SKEW,
    MAX_SPEED,
    Scenario,
    default_scenario,
)
from firmware_sim.terminal import plain_console, print_scorecard
from firmware_sim.troubles import TROUBLE_KINDS, Trouble

GATEWAY_WAIT_SECONDS = 10.0  # how long to wait for the gateway's "online" status
PROGRESS_SECONDS = 10.0  # between progress lines

Reader = Callable[[Entry], Any]  # converts one YAML value, or raises ValueError


def run_fleet(
    config_file: Path,
    scenario_file: Path | None,
    history: Path | None,
    broker_url: str | None,
    overrides: Mapping[str, Any],
) -> int:
    """Play, print the scorecard and return the exit status. `overrides` replace scenario keys."""
    config, bundle = load_setup(config_file)
    scenario = _checked_scenario(scenario_file, overrides, bundle)
    _require_inputs(config_file, config, scenario)
    address = _address(config, broker_url)
    recordings = (
        sources.recorded(bundle, scenario, history)
        if history
        else sources.simulated(bundle, scenario)
    )
    _raise_open_file_limit()
    progress = plain_console(stderr=True)
    with Network(address) as network:
        fleet = Fleet(network, scenario, sources.sensors_of(bundle), recordings)
        _connect(fleet, config.name)
        speed = scenario.effective_speed(bundle.period)
        seconds = scenario.frames * bundle.period / speed
        progress.print(
            f"{len(fleet.devices):,} devices on {scenario.assets:,} assets play "
            f"{scenario.frames:,} frames at {speed:,g} times real time, in {seconds:,.0f} s"
        )
        last_progress = time.monotonic()
        try:
            for row in fleet.play():
                if time.monotonic() - last_progress > PROGRESS_SECONDS:
                    last_progress = time.monotonic()
                    progress.print(f"frame {row:,}: {fleet.scorecard.frames:,} answers so far")
            fleet.collect()
        except KeyboardInterrupt:
            progress.print("Stopped early; later incidents are shown as missed.")
    print_scorecard(plain_console(), fleet.scorecard)
    if not fleet.scorecard.frames:
        progress.print(f"No readings came back. Was the gateway reloaded with {config_file}?")
    return 0 if fleet.scorecard.frames else 1


def load_scenario(file: Path) -> Scenario:
    """Read a scenario from YAML, checking each key's type and range."""
    probability, frames = number(0, 1), number(1, MAX_FRAMES, whole=True)
    firmware = _section(
        Firmware,
        dialect=_one_of(DIALECTS),
        devices=number(1, MAX_DEVICES, whole=True),
        every=list_of(frames),
        jitter=number(0, MAX_JITTER),
        skew=number(0, MAX_SKEW),
        zone_error=number(-24, 24),
        adc_bits=number(4, 24, whole=True),
        deadband=number(0, 10),
        heartbeat=frames,
        **dict.fromkeys(("sleep", "reboot", "loss", "repeat", "reorder"), probability),
    )
    incident = _section(
        Incident,
        kind=_one_of(PLANT_KINDS + FAULT_KINDS),
        start=number(0, MAX_FRAMES, whole=True),
        frames=frames,
        sensors=list_of(parsed(str)),
        size=number(-1000, 1000),
        asset=number(0, MAX_DEVICES - 1, whole=True),
    )
    trouble = _section(
        Trouble,
        kind=_one_of(TROUBLE_KINDS),
        start=number(0, MAX_FRAMES, whole=True),
        frames=frames,
        size=number(-MAX_FRAMES, MAX_FRAMES),
        sensor=parsed(str),
        asset=number(0, MAX_DEVICES - 1, whole=True),
        device=number(0, MAX_DEVICES - 1, whole=True),
    )
    scenario = _section(
        Scenario,
        assets=number(1, MAX_DEVICES, whole=True),
        frames=frames,
        speed=number(1, MAX_SPEED),
        seed=number(0, 2**32, whole=True),
        firmware=list_of(firmware),
        incidents=list_of(incident),
        troubles=list_of(trouble),
    )
    return load(file, scenario)


def _section(kind: type, /, **readers: Reader) -> Reader:
    """A reader of a YAML mapping into the dataclass `kind`, given a reader for each field."""
    keys = [(f.name, f.type, setting(readers[f.name], default=f.default)) for f in fields(kind)]
    return section(make_dataclass(kind.__name__, keys, bases=(kind,), frozen=True))


def _one_of(choices: Collection[str]) -> Reader:
    def read(entry: Entry) -> str:
        if (word := entry.text.lower()) not in choices:
            hint = suggestion(word, choices) or f"; use one of {', '.join(choices)}"
            raise ValueError(f'"{entry.text}" is unknown{hint}')
        return word

    return read


def _checked_scenario(file: Path | None, overrides: Mapping[str, Any], bundle: Bundle) -> Scenario:
    sensors = sources.sensors_of(bundle)
    scenario = replace(load_scenario(file) if file else Scenario(), **overrides)
    if not file:
        scenario = default_scenario(scenario, sensors, bundle.period)
    if problems := scenario.problems(sensors, bundle.period):
        raise InputError("\n".join(f"{file}: {each}" if file else each for each in problems))
    return scenario


def _require_inputs(file: Path, config: Config, scenario: Scenario) -> None:
    """Raise an InputError that lists the inputs which the gateway lacks for these devices."""
    used = {scenario.firmware_of(asset).dialect for asset in range(scenario.assets)}
    topics = {each.topic.text for each in config.topic_inputs}
    needed = (dialect.input for name, dialect in DIALECTS.items() if name in used)
    if missing := [each for each in needed if each["topic"] not in topics]:
        lines = textwrap.indent(yaml.safe_dump(missing, sort_keys=False), "  ")
        raise InputError(
            f'{file}: the gateway would not hear the fleet. Add these to "inputs" and reload it:\n'
            + lines.rstrip()
        )


def _address(config: Config, url: str | None) -> Address:
    try:
        login = (replace(config, broker=broker.Address.parse(url)) if url else config).login()
    except ValueError as problem:
        raise InputError(f"--broker: {problem}") from None
    return Address(
        login.address.host, login.address.port, login.tls, login.username, login.password
    )


def _raise_open_file_limit() -> None:
    """Each device needs a socket, and a full fleet comes close to the usual limit of 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * MAX_DEVICES if hard == resource.RLIM_INFINITY else min(2 * MAX_DEVICES, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _connect(fleet: Fleet, gateway: str) -> None:
    """Wait until every device is connected and the gateway is online, or raise InputError."""
    network, url = fleet.network, fleet.network.address.url
    network.wait_for(lambda: network.connected or any(link.problem for link in network.links), 60)
    if waiting := [link for link in network.links if not link.ready]:
        problem = next((link.problem for link in waiting if link.problem), "no answer")
        raise InputError(f"{url}: {len(waiting):,} connections failed: {problem}")
    if not network.wait_for(lambda: gateway in fleet.scorecard.online, GATEWAY_WAIT_SECONDS):
        raise InputError(f'{url}: the gateway "{gateway}" is not online; start it first')
