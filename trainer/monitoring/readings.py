"""What each sensor has done by itself: its range, its greatest step and its longest rest."""

from collections.abc import Sequence

import numpy as np

from edge.sensor import Sensor

# The model is trusted this share of a sensor's range beyond either end of it.
REACH = 0.2
# A reading is absurd this many ranges beyond an end, and at least this many deviations.
WILD_RANGES, WILD_DEVIATIONS = 2.0, 10.0
# A sensor that has ever stood still for this many frames is one that rests. Only the cross-check
# can then call it stuck, since the next rest may be a holiday.
RESTING = 24


def describe_readings(values: np.ndarray, sensors: Sequence[Sensor]) -> dict[str, np.ndarray]:
    """`values` [T, P] is the whole history."""
    low, high, step, rest = np.array([_extremes(column) for column in values.T]).T
    span = high - low
    margin = np.maximum(WILD_RANGES * span, WILD_DEVIATIONS)
    # Noise may carry a sound reading a little past a physical bound.
    bounds = np.array([_bounds(sensor) for sensor in sensors]).T
    floor = np.minimum(np.maximum(low - margin, bounds[0] - 1), low)
    ceiling = np.maximum(np.minimum(high + margin, bounds[1] + 1), high)
    rests = (rest >= RESTING) | np.array([sensor.kind == "state" for sensor in sensors])
    return {
        "familiar": np.array([low - REACH * span, high + REACH * span]),
        "believable": np.array([floor, ceiling]),
        "leap": np.maximum(step, 3.0),
        "longest_rest": np.where(rests, np.inf, 12 + 4 * rest),
    }


def _extremes(column: np.ndarray) -> tuple[float, float, float, float]:
    readings = column[~np.isnan(column)]
    if len(readings) < 2:
        return -1.0, 1.0, 0.0, np.inf
    steps = np.diff(readings)
    changes = np.flatnonzero(steps)
    rest = np.diff(changes, prepend=-1, append=len(steps)).max() - 1
    return readings.min(), readings.max(), np.abs(steps).max(), rest


def _bounds(sensor: Sensor) -> tuple[float, float]:
    # Bounds are not in the terms of an angle's channel or a counter's rate.
    direct = sensor.kind in ("level", "state")
    low = sensor.min if direct and sensor.min is not None else -np.inf
    high = sensor.max if direct and sensor.max is not None else np.inf
    return (low - sensor.mean) / sensor.deviation, (high - sensor.mean) / sensor.deviation
