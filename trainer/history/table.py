"""A history on one period: what `train`, `replay` and `inspect` all start from."""

from dataclasses import dataclass

import numpy as np

from edge.sensor import Sensor


@dataclass(frozen=True)
class Note:
    """Something that was wrong with the data, and what was done about it."""

    subject: str  # a sensor, column or file; empty for the whole history
    problem: str
    action: str


@dataclass(frozen=True)
class History:
    """T frames of N sensors. An asset's rows are adjacent and in time order."""

    sensors: tuple[Sensor, ...]
    readings: np.ndarray  # [T, N] float64, coded as `Frames.readings`: nothing is held or filled
    times: np.ndarray  # [T] seconds since 1970; the row number times the period if not `timed`
    timed: bool
    period: float
    timezone: str
    assets: np.ndarray  # [T] index into `asset_names`
    asset_names: tuple[str, ...] = ("main",)
    notes: tuple[Note, ...] = ()

    @property
    def names(self) -> list[str]:
        return [sensor.name for sensor in self.sensors]
