"""What each sensor has done by itself: its range, its greatest step and its longest rest."""

from collections.abc import Sequence

import numpy as np

from edge.sensor import Sensor

# The model is trusted this share of a sensor's range beyond either end of it.
REACH = 0.2
# A reading is absurd this many ranges beyond an end, and at least this many deviations.
WILD_RANGES, WILD_DEVIATIONS = 2.0, 10.0
# A sensor that stands still within this share of an end of its range, for this many frames, idles
# there: it is off or saturated, and may stay so for any time.
END, IDLE = 0.02, 4
# One that has stood still elsewhere for this many frames rests by nature, as a set point does.
# Only the cross-check can call it stuck, since its next rest may be a holiday.
RESTING = 48


def describe_readings(values: np.ndarray, sensors: Sequence[Sensor]) -> dict[str, np.ndarray]:
    """`values` [T, P] is the whole history."""
    described = [
        _describe(column, sensor) for column, sensor in zip(values.T, sensors, strict=True)
    ]
    return {key: np.array([each[key] for each in described], float).T for key in described[0]}


def _describe(column: np.ndarray, sensor: Sensor) -> dict[str, object]:
    readings = np.ascontiguousarray(column)
    readings = readings[~np.isnan(readings)]
    if len(readings) < 2:
        readings = np.array([-1.0, 1.0])
    low, high, steps = readings.min(), readings.max(), np.abs(np.diff(readings))
    span = high - low
    margin = max(WILD_RANGES * span, WILD_DEVIATIONS)
    floor, ceiling = _bounds(sensor)

    starts = np.concatenate(([0], np.flatnonzero(steps) + 1))
    rests, levels = np.diff(starts, append=len(readings)) - 1, readings[starts]
    bottom, top = low + END * span, high - END * span
    bottom = bottom if rests[levels <= bottom].max() >= IDLE else -np.inf
    top = top if rests[levels >= top].max() >= IDLE else np.inf
    rest = rests[(levels > bottom) & (levels < top)].max(initial=0)
    by_nature = rest >= RESTING or sensor.kind == "state" or not sensor.awaited
    return {
        "familiar": (low - REACH * span, high + REACH * span),
        "believable": (min(max(low - margin, floor), low), max(min(high + margin, ceiling), high)),
        "greatest_step": 1.5 * steps.max(),
        "working": (bottom, top),
        "long_rest": 16 + 1.25 * rest,
        "longest_rest": np.inf if by_nature else 16 + 4 * rest,
    }


def _bounds(sensor: Sensor) -> tuple[float, float]:
    """The physical bounds as z-scores, and a deviation more, since noise may cross them."""
    # They are not in the terms of an angle's channel or a counter's rate.
    direct = sensor.kind in ("level", "state")
    low = sensor.min if direct and sensor.min is not None else -np.inf
    high = sensor.max if direct and sensor.max is not None else np.inf
    return (low - sensor.mean) / sensor.deviation - 1, (high - sensor.mean) / sensor.deviation + 1
