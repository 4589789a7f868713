"""A bundle's sensors, and the recordings of them that a fleet plays."""

import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edge.bundle import Bundle
from edge.errors import InputError
from firmware_sim.incidents import Sensors
from firmware_sim.plant import DAY, START, WIDEST, simulate
from firmware_sim.recording import Recording
from firmware_sim.scenario import Scenario

if TYPE_CHECKING:
    from trainer.history.table import History

DISTINCT_PLANTS = 16  # assets share these, so that a thousand need little memory
LEAD_SECONDS = 3.0  # for the devices to connect before the first frame of a real-time run


def sensors_of(bundle: Bundle) -> Sensors:
    return Sensors(
        names=tuple(sensor.name for sensor in bundle.sensors),
        physical=len(bundle.physical),
        deviations=np.array([sensor.deviation for sensor in bundle.sensors]),
        turns=np.array([sensor.turn * (sensor.kind == "angle") for sensor in bundle.sensors]),
    )


def first_asset(history: "History") -> Recording:
    rows = np.flatnonzero(history.assets == 0)
    # Row numbers read as times in 1970, which a gateway takes for a clock that was never set.
    times = history.times[rows] + (0 if history.timed else START)
    units = tuple(sensor.unit for sensor in history.sensors)
    return Recording(tuple(history.names), units, times, history.period, history.readings[rows])


def simulated(bundle: Bundle, scenario: Scenario) -> list[Recording]:
    """Other runs of the plant than the one that `softgauge-sim history` writes for that seed."""
    names, known = sensors_of(bundle).names, simulate(1, sensors=WIDEST).names
    if strangers := [name for name in names if name not in known]:
        raise InputError(
            f'the simulated plant has no sensor "{strangers[0]}"; '
            "give --history, with readings of the bundle's sensors to play"
        )
    width = 1 + max(map(known.index, names))
    start = time.time() + LEAD_SECONDS if scenario.pace(bundle.period) == 1 else START + 30 * DAY
    first = scenario.seed + 1
    return [
        simulate(scenario.frames, seed, sensors=width, period=bundle.period, start=start).only(
            names
        )
        for seed in range(first, first + min(scenario.assets, DISTINCT_PLANTS))
    ]


def recorded(bundle: Bundle, scenario: Scenario, path: Path) -> list[Recording]:
    """The file's last rows; in real time, the last that begin at the present time of day."""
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
    if scenario.pace(bundle.period) != 1:
        return [whole.rows(first)]
    now = time.time() + LEAD_SECONDS
    first -= int(((now - whole.times[first::-1]) % DAY // bundle.period).argmin())
    times = now + bundle.period * np.arange(scenario.frames)
    return [replace(whole.rows(first, first + scenario.frames), times=times)]
