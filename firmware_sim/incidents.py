"""What can go wrong at an asset, and what it does to the readings.

An anomaly or a drift happens to the plant, so it changes the truth. The effects are stated in
each sensor's standard deviations, which lets them be applied to any recorded history.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from firmware_sim.recording import Recording

SURGE_ROWS = 7  # one swing of an anomaly; odd, so that no two rows in a swing are alike
SETTLING_SHARE = 0.25  # of a drift's length, spent moving to the new operating point


@dataclass(frozen=True)
class Incident:
    kind: str
    start: int  # row
    stop: int
    sensors: tuple[str, ...] = ()  # empty for a drift, which moves the whole plant
    size: float = 4.0


@dataclass(frozen=True)
class Asset:
    name: str
    truth: Recording
    sensed: np.ndarray  # [T, N] what the instruments make of the truth
    incidents: tuple[Incident, ...] = ()


def build_asset(name: str, healthy: Recording, incidents: Sequence[Incident] = ()) -> Asset:
    if not incidents:
        return Asset(name, healthy, healthy.values)
    truth = healthy.values.copy()
    deviations, standard = _standardise(healthy.values)
    for incident in incidents:
        rows = truth[incident.start : incident.stop]
        steps = np.arange(len(rows))[:, None]
        if incident.kind == "anomaly":
            columns = [healthy.names.index(sensor) for sensor in incident.sensors]
            swing = np.cos(2 * np.pi * steps / SURGE_ROWS + np.arange(len(columns)))
            rows[:, columns] += incident.size * deviations[columns] * swing
        else:
            settled = np.minimum(steps / (SETTLING_SHARE * len(rows)), 1)
            rows += incident.size * deviations * _main_direction(standard) * settled
    return Asset(name, replace(healthy, values=truth), truth, tuple(incidents))


def _standardise(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    known = np.ma.masked_invalid(values)
    deviations = known.std(axis=0)
    return deviations.filled(0), ((known - known.mean(axis=0)) / deviations).filled(0)


def _main_direction(standard: np.ndarray) -> np.ndarray:
    """The first principal component: moving along it keeps the sensors in agreement."""
    direction = np.linalg.eigh(standard.T @ standard)[1][:, -1]
    return direction / direction[np.abs(direction).argmax()]
