"""Fault injection: adds anomalies, drifts and sensor faults to a healthy recording.

An anomaly or a drift happens to the plant, so it changes the true values. A sensor fault changes
only the measured values. In frame t of its n frames, an incident adds size * sigma * shape to each
affected sensor, where sigma is that sensor's standard deviation and the shape is:

    anomaly  cos(2 pi t / 7 + j) for the j-th affected sensor
    drift    min(4 t / n, 1) times the first principal component, scaled to a largest entry of 1,
             plus a quarter for every second sensor and less a quarter for the others
    bias     1
    absurd   1, with a size of 1,000
    ramp     (t + 1) / n
    noise    standard normal

A `stuck` sensor repeats its first value, and a `silent` one has none.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from firmware_sim.recording import Recording

PLANT_KINDS = ("anomaly", "drift")
FAULT_KINDS = ("silent", "stuck", "bias", "ramp", "noise", "absurd")
ANOMALY_PERIOD_FRAMES = 7  # the period of an anomaly's oscillation
SETTLING_SHARE = 0.25  # the share of a drift's length spent moving to the new operating point
ABSURD_SIZE = 1000  # standard deviations; like the error code that an unplugged probe reads


@dataclass(frozen=True)
class Incident:
    """An anomaly, a drift or a sensor fault to inject into one asset."""

    kind: str  # one of PLANT_KINDS or FAULT_KINDS
    start: int  # the first frame
    frames: int = sys.maxsize // 2  # the length; by default, to the end of the run
    sensors: tuple[str, ...] = ()  # chosen by `build_asset` if empty; a drift moves them all
    size: float = 4.0  # in standard deviations
    asset: int = 0  # the asset's number

    @property
    def stop(self) -> int:
        return self.start + self.frames

    @property
    def event_kind(self) -> str:
        """The `kind` of the event that a gateway should raise for it."""
        return self.kind if self.kind in PLANT_KINDS else "sensor_fault"


@dataclass(frozen=True)
class Sensors:
    """The N sensors of a trained bundle: the physical ones first, then the virtual ones."""

    names: tuple[str, ...]
    physical_count: int
    standard_deviations: np.ndarray  # [N]
    full_turns: np.ndarray  # [N] a full circle (such as 360) for an angle, else 0

    @property
    def physical(self) -> tuple[str, ...]:
        return self.names[: self.physical_count]

    @property
    def virtual(self) -> tuple[str, ...]:
        return self.names[self.physical_count :]


@dataclass(frozen=True)
class Asset:
    """One simulated machine: its true values, its measured values and what was injected."""

    name: str
    truth: Recording
    sensed: np.ndarray  # [T, N] the measured values: the true ones plus sensor faults
    incidents: tuple[Incident, ...] = ()
    outages: list[range] = field(default_factory=list)  # when a device was offline or troubled


def build_asset(
    name: str, healthy: Recording, sensors: Sensors, incidents: Sequence[Incident], seed: int = 0
) -> Asset:
    """Inject `incidents` into `healthy`, whose columns must be those of `sensors`.

    `healthy` is not modified. An asset without incidents shares its arrays.
    """
    if not incidents:
        return Asset(name, healthy, healthy.values)
    correlation = _correlation(healthy.values)
    resolved = tuple(
        _with_default_sensors(incident, sensors, correlation) for incident in incidents
    )
    random = np.random.default_rng(seed)

    def injected(kinds: Sequence[str], before: np.ndarray) -> np.ndarray:
        values = before.copy()
        for incident in resolved:
            if incident.kind in kinds:
                columns = [sensors.names.index(each) for each in incident.sensors or sensors.names]
                rows = values[incident.start : incident.stop]
                shape = _shape(incident.kind, rows[:, columns].shape, correlation, random)
                size = ABSURD_SIZE if incident.kind == "absurd" else incident.size
                rows[:, columns] += size * sensors.standard_deviations[columns] * shape
                if incident.kind == "stuck":
                    rows[:, columns] = rows[0, columns]
        return values

    truth = injected(PLANT_KINDS, healthy.values)
    return Asset(name, replace(healthy, values=truth), injected(FAULT_KINDS, truth), resolved)


def _shape(
    kind: str, size: tuple[int, ...], correlation: np.ndarray, random: np.random.Generator
) -> np.ndarray | float:
    """What an incident of size 1 adds, in standard deviations. `size` is (frames, sensors)."""
    steps = np.arange(size[0])[:, None]
    match kind:
        case "anomaly":
            return np.cos(2 * np.pi * steps / ANOMALY_PERIOD_FRAMES + np.arange(size[1]))
        case "drift":
            # A move along the first principal component is normal, so the sensors also move apart.
            apart = (-1) ** np.arange(size[1]) / 4
            direction = np.linalg.eigh(correlation)[1][:, -1]
            settled = np.minimum(steps / (SETTLING_SHARE * size[0]), 1)
            return settled * (direction / direction[np.abs(direction).argmax()] + apart)
        case "ramp":
            return (steps + 1) / size[0]
        case "noise":
            return random.standard_normal(size)
    return {"bias": 1.0, "absurd": 1.0, "stuck": 0.0, "silent": np.nan}[kind]


def _with_default_sensors(
    incident: Incident, sensors: Sensors, correlation: np.ndarray
) -> Incident:
    """The incident, with sensors chosen for it if it names none."""
    physical = sensors.physical
    if incident.sensors or incident.kind == "drift":
        return incident
    if incident.kind == "anomaly":
        return replace(incident, sensors=physical[:: max(1, min(3, len(physical) // 3))])
    # Choose the sensor most correlated with another. In an uncorrelated sensor, a fault could not
    # be distinguished from a real change in the plant.
    similarity = np.abs(np.triu(correlation[: len(physical), : len(physical)], 1))
    return replace(incident, sensors=(physical[similarity.max(axis=1).argmax()],))


def _correlation(values: np.ndarray) -> np.ndarray:
    """The correlation matrix of the columns, with missing values replaced by the mean."""
    known = np.ma.masked_invalid(values)
    standard = ((known - known.mean(axis=0)) / known.std(axis=0)).filled(0)
    return standard.T @ standard / len(values)
