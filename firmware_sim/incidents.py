"""What can go wrong at an asset, and what it does to the readings.

An anomaly or a drift happens to the plant, so it changes the truth. A fault changes only what a
sensor makes of the truth. Sizes are in standard deviations, so that they suit any history.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from firmware_sim.recording import Recording

PLANT_KINDS = ("anomaly", "drift")
FAULT_KINDS = ("silent", "stuck", "bias", "ramp", "noise", "absurd")
SURGE_FRAMES = 7  # one swing of an anomaly
SETTLING_SHARE = 0.25  # of a drift's length, spent moving to the new operating point
ABSURD = 1000  # deviations; like the code that an unplugged probe reads


@dataclass(frozen=True)
class Incident:
    kind: str
    start: int  # frame
    frames: int = sys.maxsize // 2
    sensors: tuple[str, ...] = ()  # chosen by `build_asset` if empty; a drift moves them all
    size: float = 4.0
    asset: int = 0

    @property
    def stop(self) -> int:
        return self.start + self.frames

    @property
    def event_kind(self) -> str:
        """What a gateway should call it."""
        return self.kind if self.kind in PLANT_KINDS else "sensor_fault"


@dataclass(frozen=True)
class Sensors:
    """What the simulator is told of a bundle. The physical sensors come first."""

    names: tuple[str, ...]
    physical: int
    deviations: np.ndarray
    turns: np.ndarray  # a full circle for an angle, else 0

    @property
    def virtual(self) -> tuple[str, ...]:
        return self.names[self.physical :]


@dataclass(frozen=True)
class Asset:
    name: str
    truth: Recording
    sensed: np.ndarray  # [T, N] what the instruments make of the truth
    incidents: tuple[Incident, ...] = ()
    outages: list[range] = field(default_factory=list)  # frames in which a device was away


def build_asset(
    name: str, healthy: Recording, sensors: Sensors, incidents: Sequence[Incident], seed: int = 0
) -> Asset:
    """`healthy` has the columns of `sensors`, and is shared unless an incident changes it."""
    if not incidents:
        return Asset(name, healthy, healthy.values)
    correlation = _correlation(healthy.values)
    aimed = tuple(_aimed(incident, sensors, correlation) for incident in incidents)
    random = np.random.default_rng(seed)

    def after(kinds: Sequence[str], before: np.ndarray) -> np.ndarray:
        values = before.copy()
        for incident in aimed:
            if incident.kind in kinds:
                columns = [sensors.names.index(each) for each in incident.sensors or sensors.names]
                rows = values[incident.start : incident.stop]
                shape = _shape(incident.kind, rows[:, columns].shape, correlation, random)
                size = ABSURD if incident.kind == "absurd" else incident.size
                rows[:, columns] += size * sensors.deviations[columns] * shape
                if incident.kind == "stuck":
                    rows[:, columns] = rows[0, columns]
        return values

    truth = after(PLANT_KINDS, healthy.values)
    return Asset(name, replace(healthy, values=truth), after(FAULT_KINDS, truth), aimed)


def _shape(
    kind: str, size: tuple[int, ...], correlation: np.ndarray, random: np.random.Generator
) -> np.ndarray | float:
    """What an incident of size 1 adds to [frames, sensors]."""
    steps = np.arange(size[0])[:, None]
    match kind:
        case "anomaly":
            return np.cos(2 * np.pi * steps / SURGE_FRAMES + np.arange(size[1]))
        case "drift":
            # Along the first principal component, the sensors stay in agreement.
            direction = np.linalg.eigh(correlation)[1][:, -1]
            settled = np.minimum(steps / (SETTLING_SHARE * size[0]), 1)
            return settled * direction / direction[np.abs(direction).argmax()]
        case "ramp":
            return (steps + 1) / size[0]
        case "noise":
            return random.standard_normal(size)
    return {"bias": 1.0, "absurd": 1.0, "stuck": 0.0, "silent": np.nan}[kind]


def _aimed(incident: Incident, sensors: Sensors, correlation: np.ndarray) -> Incident:
    physical = sensors.names[: sensors.physical]
    if incident.sensors or incident.kind == "drift":
        return incident
    if incident.kind == "anomaly":
        return replace(incident, sensors=physical[:: max(1, min(3, len(physical) // 3))])
    # The fault of a sensor that nothing else resembles could not be told from the plant's doing.
    likeness = np.abs(np.triu(correlation[: len(physical), : len(physical)], 1))
    return replace(incident, sensors=(physical[likeness.max(axis=1).argmax()],))


def _correlation(values: np.ndarray) -> np.ndarray:
    known = np.ma.masked_invalid(values)
    standard = ((known - known.mean(axis=0)) / known.std(axis=0)).filled(0)
    return standard.T @ standard / len(values)
