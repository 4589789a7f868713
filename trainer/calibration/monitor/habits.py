"""What each sensor has done by itself: its range, steps, rests, gaps and resolution."""

from collections.abc import Sequence

import numpy as np

from edge.monitor.model import rescaled
from edge.sensor import Sensor

_ORDINARY_STEPS = 0.999  # the share of a sensor's steps that count even if the next undoes them
_TRAINED_MARGIN = 0.2  # models are trusted this share of a sensor's range beyond either end
# A reading is impossible this many ranges beyond an end, and at least this many deviations.
_IMPOSSIBLE_RANGES, _IMPOSSIBLE_DEVIATIONS = 2.0, 10.0
# A sensor that stands still for this many frames within this share of an end of its range idles
# there: it is off or saturated, and may stay so for any time.
_IDLE_FRAMES, _END = 4, 0.02
_HABIT = 3  # a gap is ordinary if the history has this many that are as long
_ROUND_STEPS = np.outer(10.0 ** np.arange(-6, 7), [1, 5]).ravel()
_COARSER_STEPS = 4


def describe_sensors(
    scores: np.ndarray,
    scales: np.ndarray,
    usable: np.ndarray,
    periods: np.ndarray,
    clock: np.ndarray,
    sensors: Sequence[Sensor],
    noise: np.ndarray,
) -> dict[str, np.ndarray]:
    """The fields of `MonitorModel` that its plain rules use.

    `scores` [T, P] are z-scores, NaN where stale, which the model divides by `scales`, and
    `periods` [T] the time that each row covers. `clock` [T] is in periods too, and includes gaps.
    Only `usable` rows count. `noise` [P] is the least standard deviation of each sensor's
    innovation, given the others.
    """
    columns = zip(scores.T, scales, rescaled(sensors, scales), noise, strict=True)
    periods, clock = periods[usable], clock[usable]
    described = [
        _describe(column[usable] / scale, periods, clock, sensor, least)
        for column, scale, sensor, least in columns
    ]
    fields = {key: np.array([each[key] for each in described], float).T for key in described[0]}
    steps = fields["rounding_steps"]
    return fields | {"rounding_steps": steps[: 1 + (steps > steps[0]).any(axis=1).sum()]}


def _describe(
    column: np.ndarray, periods: np.ndarray, clock: np.ndarray, sensor: Sensor, noise: float
) -> dict[str, object]:
    missing = np.isnan(column)
    readings = column[~missing] if (~missing).sum() > 1 else np.array([-1.0, 1.0])
    low, high, steps = readings.min(), readings.max(), np.abs(np.diff(readings))
    span = high - low
    margin = max(_IMPOSSIBLE_RANGES * span, _IMPOSSIBLE_DEVIATIONS)
    floor, ceiling = _physical_bounds(sensor)

    starts = np.concatenate(([0], np.flatnonzero(steps) + 1))
    rests, levels = np.diff(starts, append=len(readings)) - 1, readings[starts]
    bottom, top = low + _END * span, high - _END * span
    bottom = bottom if rests[levels <= bottom].max() >= _IDLE_FRAMES else -np.inf
    top = top if rests[levels >= top].max() >= _IDLE_FRAMES else np.inf

    gaps = np.sort(np.bincount(np.cumsum(~missing)[missing], periods[missing]))
    habitual_gap = gaps[-_HABIT] if len(gaps) >= _HABIT else 0.0
    return {
        "trained_range": (low - _TRAINED_MARGIN * span, high + _TRAINED_MARGIN * span),
        "possible_range": (
            min(max(low - margin, floor), low),
            max(min(high + margin, ceiling), high),
        ),
        "working_range": (bottom, top),
        "largest_step": _largest_step(column[~missing], clock[~missing]),
        "longest_rest": rests[(levels > bottom) & (levels < top)].max(initial=0),
        "longest_gap": 2 * habitual_gap,
        "rounding_steps": _rounding_steps(readings, sensor, noise),
    }


def _largest_step(readings: np.ndarray, clock: np.ndarray) -> float:
    """The largest change in one period, other than in a rare spike of one reading.

    >>> _largest_step(np.array([0.0] * 5000 + [9, 0, 0, 1, 1, 7, 7]), np.r_[:5005, 5100, 5101])
    1.0
    """
    if len(readings) < 2:
        return 2.0
    steps = np.abs(np.diff(readings)) / np.maximum(np.diff(clock), 1)
    over_two = np.pad(np.abs(readings[2:] - readings[:-2]), 1, constant_values=np.inf)
    lasting = np.minimum(steps, np.minimum(over_two[1:], over_two[:-1]))
    return float(max(lasting.max(), np.quantile(steps, _ORDINARY_STEPS), 1e-3))


def _physical_bounds(sensor: Sensor) -> tuple[float, float]:
    """As z-scores, and a standard deviation wider, since noise may cross them."""
    # An angle is monitored as its sine and a counter as its rate, to which the bounds do not apply.
    direct = sensor.kind in ("level", "state")
    low = sensor.min if direct and sensor.min is not None else -np.inf
    high = sensor.max if direct and sensor.max is not None else np.inf
    return (low - sensor.mean) / sensor.deviation - 1, (high - sensor.mean) / sensor.deviation + 1


def _rounding_steps(scores: np.ndarray, sensor: Sensor, noise: float) -> np.ndarray:
    """The history's resolution, then the round steps that a device might round to instead and that
    would show above the noise. The resolution is repeated to fill the list."""
    gaps = np.diff(np.unique(scores[:: len(scores) // 20_000 + 1])) * sensor.deviation
    resolution = np.median(gaps) if len(gaps) else sensor.deviation
    # Devices keep at least two significant digits, and three before they round off whole units.
    size = max(abs(sensor.mean), sensor.deviation)
    largest = min(size / 2, max(size / 50, 1.0))
    useful = (max(1.5 * resolution, noise * sensor.deviation) < _ROUND_STEPS) & (
        largest >= _ROUND_STEPS
    )
    coarser = _ROUND_STEPS[useful & (sensor.kind == "level")][:_COARSER_STEPS]
    return np.concatenate(
        ([resolution], coarser, np.full(_COARSER_STEPS - len(coarser), resolution))
    )
