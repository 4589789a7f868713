"""What a simulated fleet plays: a bundle's sensors, and recordings of their true values."""

import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edge.bundle import Bundle
from edge.errors import InputError
from firmware_sim.incidents import Sensors
from firmware_sim.plant import DAY, MAX_SENSORS, START, simulate
from firmware_sim.recording import Recording
from firmware_sim.scenario import Scenario

if TYPE_CHECKING:
    from trainer.history.table import History

MAX_DISTINCT_PLANTS = 16  # assets share these recordings, to limit memory
LEAD_SECONDS = 3.0  # time for devices to connect before the first frame of a real-time run


def sensors_of(bundle: Bundle) -> Sensors:
    """The bundle's sensors, in the form that the simulator takes."""
    return Sensors(
        names=tuple(sensor.name for sensor in bundle.sensors),
        physical_count=len(bundle.physical),
        standard_deviations=np.array([sensor.deviation for sensor in bundle.sensors]),
        full_turns=np.array([sensor.turn * (sensor.kind == "angle") for sensor in bundle.sensors]),
    )


def first_asset(history: "History") -> Recording:
    """The rows of the history's first asset."""
    rows = np.flatnonzero(history.assets == 0)
    # A history without timestamps has times near 1970, which a gateway treats as an unset clock.
    times = history.times[rows] + (0 if history.timed else START)
    units = tuple(sensor.unit for sensor in history.sensors)
    return Recording(tuple(history.names), units, times, history.period, history.readings[rows])


def simulated(bundle: Bundle, scenario: Scenario) -> list[Recording]:
    """Runs of the simulated plant, with the bundle's sensors.

    Their seeds start after the scenario's, so that by default none repeats the training history.
    """
    names, known = sensors_of(bundle).names, simulate(1, sensors=MAX_SENSORS).names
    if unknown := [name for name in names if name not in known]:
        raise InputError(
            f'the simulated plant has no sensor "{unknown[0]}"; '
            "give --history, with readings of the bundle's sensors to play"
        )
    width = 1 + max(map(known.index, names))
    start = (
        time.time() + LEAD_SECONDS
        if scenario.effective_speed(bundle.period) == 1
        else START + 30 * DAY
    )
    first = scenario.seed + 1
    return [
        simulate(scenario.frames, seed, sensors=width, period=bundle.period, start=start).only(
            names
        )
        for seed in range(first, first + min(scenario.assets, MAX_DISTINCT_PLANTS))
    ]


def recorded(bundle: Bundle, scenario: Scenario, path: Path) -> list[Recording]:
    """The last `scenario.frames` rows of a history file.

    A real-time run takes the latest rows that start at the present time of day, and shifts their
    times to the present.
    """
    from trainer.history.read import ReadOptions, read_history

    options = ReadOptions(timezone=bundle.timezone, period=bundle.period, sensors=bundle.sensors)
    whole = first_asset(read_history([path], options)).only(sensors_of(bundle).names)
    first = len(whole.times) - scenario.frames
    if first < 0:
        raise InputError(
            f"{path}: has {len(whole.times):,} rows; ask for no more --frames than that"
        )
    if not np.isfinite(whole.values[first:, : len(bundle.physical)]).any():
        raise InputError(f"{path}: its last rows have no reading of a physical sensor")
    if scenario.effective_speed(bundle.period) != 1:
        return [whole.rows(first)]
    now = time.time() + LEAD_SECONDS
    first -= int(((now - whole.times[first::-1]) % DAY // bundle.period).argmin())
    times = now + bundle.period * np.arange(scenario.frames)
    return [replace(whole.rows(first, first + scenario.frames), times=times)]
