"""How accurate each virtual sensor's estimates should be, as arrays."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from edge.fleet import Fleet
from edge.sensor import Sensor


class Targets(NamedTuple):
    """The like-named fields of `Sensor`, as [virtual sensors] or [profiles, virtual sensors]."""

    tolerance_in_unit: np.ndarray  # NaN if there is none
    tolerance: np.ndarray  # in standard deviations; 0 if there is none
    promise: np.ndarray  # in standard deviations
    breaks_promise: np.ndarray
    unchecked: np.ndarray

    @classmethod
    def of(cls, sensors: Sequence[Sensor], fleet: Fleet | None = None) -> Self:
        """The sensors' own, or those of each profile in a fleet."""
        deviations = np.array([sensor.deviation for sensor in sensors])
        if fleet:
            given, stated, unchecked = fleet.tolerances, fleet.stated, fleet.unchecked
            errors = np.nan_to_num(fleet.errors)
        else:
            given = np.array([sensor.tolerance for sensor in sensors], float)
            errors = np.array([sensor.error or 0.0 for sensor in sensors])
            stated = np.array([sensor.held_to_tolerance for sensor in sensors], bool)
            unchecked = np.array([sensor.unchecked for sensor in sensors], bool)
        tolerances = np.nan_to_num(given)
        promises = np.maximum(np.maximum(tolerances, errors), 1e-6 * deviations)
        missed = stated & (errors > tolerances)
        scaled = (each / deviations for each in (tolerances, promises))
        tolerances, promises = (each.astype(np.float32 if fleet else float) for each in scaled)
        return cls(given, tolerances, promises, missed, unchecked)
