"""`softgauge-sim fleet`: play a scenario to the gateway that a `gateway.yaml` describes."""

import resource
import textwrap
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from edge.bundle import Bundle
from edge.config import broker
from edge.config.settings import Config
from edge.config.setup import load_setup
from edge.errors import InputError
from firmware_sim.commands import sources
from firmware_sim.commands.scenario_file import load_scenario
from firmware_sim.dialects import DIALECTS
from firmware_sim.fleet import Fleet
from firmware_sim.network import Address, Network
from firmware_sim.scenario import MOST_DEVICES, Scenario, usual
from firmware_sim.summary import plain_console, print_scorecard

PATIENCE_SECONDS = 10.0
PROGRESS_SECONDS = 10.0


def run_fleet(
    config_file: Path,
    scenario_file: Path | None,
    history: Path | None,
    broker_url: str | None,
    overrides: Mapping[str, Any],
) -> int:
    config, bundle = load_setup(config_file)
    scenario = _scenario(scenario_file, overrides, bundle)
    _require_inputs(config_file, config, scenario)
    address = _address(config, broker_url)
    recordings = (
        sources.recorded(bundle, scenario, history)
        if history
        else sources.simulated(bundle, scenario)
    )
    _allow_a_socket_per_device()
    progress = plain_console(stderr=True)
    with Network(address) as network:
        fleet = Fleet(network, scenario, sources.sensors_of(bundle), recordings)
        _connect(fleet, config.name)
        speed = scenario.pace(bundle.period)
        seconds = scenario.frames * bundle.period / speed
        progress.print(
            f"{len(fleet.devices):,} devices on {scenario.assets:,} assets play "
            f"{scenario.frames:,} frames at {speed:,g} times real time, in {seconds:,.0f} s"
        )
        told = time.monotonic()
        try:
            for row in fleet.play():
                if time.monotonic() - told > PROGRESS_SECONDS:
                    told = time.monotonic()
                    progress.print(f"frame {row:,}: {fleet.scorecard.frames:,} answers so far")
            fleet.collect()
        except KeyboardInterrupt:
            progress.print("Stopped early; later incidents are shown as missed.")
    print_scorecard(plain_console(), fleet.scorecard)
    if not fleet.scorecard.frames:
        progress.print(f"No readings came back. Was the gateway reloaded with {config_file}?")
    return 0 if fleet.scorecard.frames else 1


def _scenario(file: Path | None, overrides: Mapping[str, Any], bundle: Bundle) -> Scenario:
    sensors = sources.sensors_of(bundle)
    scenario = replace(load_scenario(file) if file else Scenario(), **overrides)
    if not file:
        scenario = usual(scenario, sensors, bundle.period)
    if problems := scenario.problems(sensors, bundle.period):
        raise InputError("\n".join(f"{file}: {each}" if file else each for each in problems))
    return scenario


def _require_inputs(file: Path, config: Config, scenario: Scenario) -> None:
    spoken = {scenario.firmware_of(asset).dialect for asset in range(scenario.assets)}
    topics = {each.topic.text for each in config.inputs}
    needed = (dialect.input for name, dialect in DIALECTS.items() if name in spoken)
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


def _allow_a_socket_per_device() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * MOST_DEVICES if hard == resource.RLIM_INFINITY else min(2 * MOST_DEVICES, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _connect(fleet: Fleet, gateway: str) -> None:
    network, url = fleet.network, fleet.network.address.url
    network.wait_for(lambda: network.connected or any(link.problem for link in network.links), 60)
    if waiting := [link for link in network.links if not link.ready]:
        problem = next((link.problem for link in waiting if link.problem), "no answer")
        raise InputError(f"{url}: {len(waiting):,} connections failed: {problem}")
    if not network.wait_for(lambda: gateway in fleet.scorecard.online, PATIENCE_SECONDS):
        raise InputError(f'{url}: the gateway "{gateway}" is not online; start it first')
