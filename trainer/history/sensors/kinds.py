"""A sensor's kind and physical bounds, from its name, its unit and its readings.

A level is the safe answer, so every other kind needs readings that a level would hardly give. A
name or a unit only lowers the evidence that is asked for.
"""

import re
from dataclasses import replace

import numpy as np

from edge.sensor import Kind, Sensor
from trainer.history.parsing.names import name_key, word_set, words
from trainer.history.series import min_max

_TEMPERATURE = word_set("t temp temperature temperatur dew dewpoint tdewpoint")
_LEVEL = _TEMPERATURE | word_set(
    "level tank pressure press humidity rh soc charge battery voltage current speed flow rate "
    "position depth weight wear füllstand druck"
)
_COUNTER = word_set(
    "total totaliser totalizer counter count meter energy kwh wh mwh pulses hours runtime cycles "
    "cumulative consumption odometer starts zähler zählerstand"
)
_ANGLE = word_set("direction dir heading azimuth yaw wd wdir winddir compass windrichtung")
_STATE = word_set("state status mode stage gear step stufe")
_HUMIDITY = word_set("rh humidity hum humid feuchte luftfeuchte")
_SHARE = _HUMIDITY | word_set("battery soc valve damper position level moisture opening")
_AMOUNT = _HUMIDITY | word_set(
    "voc tvoc nmhc ozone concentration conc dust turbidity illuminance lux light lights rain "
    "rainfall precipitation windspeed gust visibility"
)
_SIGNED = word_set("offset delta diff difference slope change trend deviation error net")
_POLLUTANT = re.compile(
    r"(?i)(?<![a-z])(e?co2?|so2|no[2x]|o3|ch4|nh3|h2s|c6h6|pm_?\d|no$)(?![a-z])"
)
_AMOUNT_UNIT = re.compile(r"(?i)pp[mb]|[µμum]?g/(m\^?[3³]|l)|lu?x")
_SAMPLE_SIZE = 2_000  # readings that rule out most kinds, so that few columns are read through
_MAX_INFERRED_STATES = 8
_FEWEST_RISES = (10, 50)  # of a counter, with and without a name that says so


def with_kind(sensor: Sensor, parts: list[np.ndarray], kind: Kind | None = None) -> Sensor:
    """`parts` are the sensor's readings in each asset, in time order."""
    said = {*words(sensor.name), name_key(sensor.name)}
    sampled = _finite([part[:: max(1, len(part) // _SAMPLE_SIZE)] for part in parts])
    kind = kind or _kind(said, sensor.unit, parts, sampled)
    if kind == "state":
        return replace(sensor, kind=kind, states=tuple(np.unique(_finite(parts)).tolist()))
    if kind == "angle":
        turn = 2 * np.pi if sensor.unit == "rad" else 360.0
        low = -turn / 2 if _finite(parts).min() < 0 else 0.0
        return replace(sensor, kind=kind, min=low, max=low + turn)
    if kind == "counter":
        return replace(sensor, kind=kind)
    low_bound, high_bound = _bounds(sensor, parts, sampled)
    return replace(sensor, min=low_bound, max=high_bound)


def _finite(parts: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([part[np.isfinite(part)] for part in parts])


def _steps(parts: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each reading before a step, and the step."""
    known = [_finite([part]) for part in parts]
    return np.concatenate([k[:-1] for k in known]), np.concatenate([np.diff(k) for k in known])


def _kind(said: set[str], unit: str, parts: list[np.ndarray], sampled: np.ndarray) -> Kind:
    is_temperature = bool(re.fullmatch(r"(?i)[°º] ?[CF]|[℃℉K]|deg\w*[ _]?[CF]", unit))
    if is_temperature:
        return "level"
    few = len(np.unique(sampled)) <= _MAX_INFERRED_STATES
    if few and _is_state(said, unit, _finite(parts)):
        return "state"
    steps = _steps([parts[0][:_SAMPLE_SIZE]])[1]
    seldom_falls = 4 * (steps < 0).sum() <= (steps > 0).sum() + 4
    if seldom_falls and _is_counter(said, unit, *_steps(parts)):
        return "counter"
    named = bool(said & _ANGLE) or (unit.lower() in ("°", "deg", "degrees") and "angle" in said)
    wide = len(sampled) > 0 and np.ptp(sampled) > 300 and np.abs(sampled).max() <= 360
    if (named or wide) and _is_angle(named, said, _finite(parts), _steps(parts)[1]):
        return "angle"
    return "level"


def _is_state(said: set[str], unit: str, values: np.ndarray) -> bool:
    states = np.unique(values)
    if len(states) > _MAX_INFERRED_STATES or (states % 1).any():
        return False
    if said & _STATE:
        return True
    if unit:
        return False
    if states.tolist() == [0, 1]:
        return True
    # A coarse thermometer has few values too, but they do not start from zero.
    steps = states[0] == 0 and (states[-1] < _MAX_INFERRED_STATES or len(states) == 2)
    return bool(steps and len(values) >= 100 and not said & (_LEVEL | _AMOUNT | _COUNTER))


def _is_counter(said: set[str], unit: str, before: np.ndarray, steps: np.ndarray) -> bool:
    named = bool(said & _COUNTER or re.fullmatch(r"[kMG]?(Wh|VAh|varh)", unit))
    named_as_level = said & _LEVEL and not said & (_COUNTER - {"meter", "energy", "kwh", "wh"})
    rises = steps[steps > 0]
    if named_as_level or len(rises) < _FEWEST_RISES[not named] or before.min() < 0:
        return False
    resets = steps < -before / 2
    small_falls = np.count_nonzero(steps < 0) - np.count_nonzero(resets)
    if named:
        return bool(small_falls <= len(rises) / 100 and 4 * resets.sum() <= len(rises))
    # What rises in a straight line is a ramp or a drift: a meter's rate varies.
    if not resets.any() and np.ptp(np.cumsum(steps - steps.mean())) <= 2 * np.median(rises):
        return False
    # A tank fills and is emptied again and again; a register overflows at a round number.
    tops = before[resets] + 1e-9
    sizes = [base ** np.ceil(np.log(tops) / np.log(base)) for base in (2, 10)]
    wraps = (np.minimum(*sizes) - tops <= rises.max()) & (tops > 4000)
    others = np.count_nonzero(~wraps)
    return bool(not small_falls and others <= 2 and 100 * others <= len(rises))


def _is_angle(named: bool, said: set[str], values: np.ndarray, steps: np.ndarray) -> bool:
    low = -180 if values.min() < 0 else 0
    if values.min() < low or values.max() > low + 360:
        return False
    if named:
        return bool(np.ptp(values) > 90 and len(np.unique(values)) >= _MAX_INFERRED_STATES)
    if said & _LEVEL:
        return False
    # It crosses from one end to the other both ways, in steps that are small round the circle.
    wraps = min(np.count_nonzero(steps > 300), np.count_nonzero(steps < -300))
    across = np.count_nonzero((np.abs(steps) > 120) & (np.abs(steps) < 240))
    ends = values.min() < low + 3 and values.max() > low + 357
    sectors = len(np.unique((values - low) // 10))
    return bool(ends and wraps >= 2 and across <= wraps / 4 and sectors >= 10)


def _bounds(
    sensor: Sensor, parts: list[np.ndarray], sampled: np.ndarray
) -> tuple[float | None, float | None]:
    said, unit = set(words(sensor.name)), sensor.unit
    if said & (_TEMPERATURE | _SIGNED) or unit.startswith(("°", "Deg", "deg")) or not len(sampled):
        return None, None
    relative = said & _HUMIDITY and not said & {"abs", "absolute", "specific", "ratio"}
    share = (relative and (not unit or "%" in unit)) or (said & _SHARE and unit == "%")
    amount = said & _AMOUNT or _AMOUNT_UNIT.fullmatch(unit) or _POLLUTANT.search(sensor.name)
    # Whatever it measures, a sensor that piles up at zero is stopped there.
    low, middle, high = np.quantile(sampled, [0.01, 0.5, 0.99])
    dense_at_zero = low == 0 or (0 < low < 0.15 * middle and high - middle > 2.5 * (middle - low))
    if not (share or amount or dense_at_zero):
        return None, None
    values = _finite([min_max(part) for part in parts])
    if values.min() < 0:
        return None, None
    top = float(values.max())
    # A humidity probe may read a little over 100, and its bound must not contradict it.
    capped = (share and 1 < top <= 103) or high == top == 100
    return 0.0, max(top, 100.0) if capped else None
