"""Infers a sensor's kind (level, counter, angle or state) and its physical bounds.

"level" is the default. Every other kind needs readings that a level would hardly give, and a
fitting name or unit only lowers the evidence that is required.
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
# These name an angle only if the readings also wrap round: a bearing may be a machine part.
_MAYBE_ANGLE = word_set("bearing course angle phase track orientation rotation cog hdg")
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
_SAMPLE_SIZE = 2_000  # readings tested first, so that few columns are scanned in full
_MAX_INFERRED_STATES = 8
_MIN_RISES = (10, 50)  # of a counter, with and without a name that says so

_MIN_STATE_READINGS = 100  # to infer a state from its values alone
_RISES_PER_FALL = 4  # a counter has at least this many for each fall or reset
_RISES_PER_ANOMALY = 100  # and this many for each small fall or, if unnamed, unexplained reset
_MAX_UNNAMED_RESETS = 2  # other than overflows
_SMALLEST_REGISTER = 4000  # 12 bits; a drop from a lower value is not an overflow
# Angles, in degrees.
_NAMED_ANGLE_RANGE = 90  # the least range of a sensor that is named as a direction
_WRAP_STEP = 300  # a larger step is a wrap from one end of the circle to the other
_HALF_TURN_STEPS = (120, 240)  # steps across the circle, which a real angle seldom takes
_WRAPS_PER_HALF_TURN = 4
_END_DISTANCE = 3  # an unnamed angle comes this close to both ends of the circle
_MIN_SECTORS = 10  # and visits this many of its 36 sectors
# Readings crowd towards zero if their 1st percentile is below this share of their median, and
# the upper tail is this many times as long as the lower.
_NEAR_ZERO_SHARE = 0.15
_SKEW_RATIO = 2.5
_MAX_PERCENT_READING = 103  # a humidity probe may read a little over 100


def with_kind(sensor: Sensor, parts: list[np.ndarray], kind: Kind | None = None) -> Sensor:
    """The sensor with its kind, states and bounds. The kind is inferred unless it is given.

    `parts` are its readings in each asset, in time order.
    """
    name_words = {*words(sensor.name), name_key(sensor.name)}
    sampled = _finite([part[:: max(1, len(part) // _SAMPLE_SIZE)] for part in parts])
    kind = kind or _kind(name_words, sensor.unit, parts, sampled)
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
    """For each pair of consecutive readings, the first and the difference."""
    known = [_finite([part]) for part in parts]
    return np.concatenate([k[:-1] for k in known]), np.concatenate([np.diff(k) for k in known])


def _kind(name_words: set[str], unit: str, parts: list[np.ndarray], sampled: np.ndarray) -> Kind:
    is_temperature = bool(re.fullmatch(r"(?i)[°º] ?[CF]|[℃℉K]|deg\w*[ _]?[CF]", unit))
    if is_temperature:
        return "level"
    few = len(np.unique(sampled)) <= _MAX_INFERRED_STATES
    if few and _is_state(name_words, unit, _finite(parts)):
        return "state"
    named = bool(name_words & _ANGLE) or (
        unit.lower() in ("°", "deg", "degrees") and "angle" in name_words
    )
    named = named or bool(
        name_words & _MAYBE_ANGLE and not name_words & _LEVEL and _wraps(_steps(parts)[1])
    )
    wide = len(sampled) > 0 and np.ptp(sampled) > _WRAP_STEP and np.abs(sampled).max() <= 360
    if (named or wide) and _is_angle(named, name_words, _finite(parts), _steps(parts)[1]):
        return "angle"
    steps = _steps([parts[0][:_SAMPLE_SIZE]])[1]
    seldom_falls = _RISES_PER_FALL * ((steps < 0).sum() - 1) <= (steps > 0).sum()
    if seldom_falls and _is_counter(name_words, unit, *_steps(parts)):
        return "counter"
    return "level"


def _is_state(name_words: set[str], unit: str, values: np.ndarray) -> bool:
    states = np.unique(values)
    if len(states) > _MAX_INFERRED_STATES or (states % 1).any():
        return False
    if name_words & _STATE:
        return True
    if unit:
        return False
    if states.tolist() == [0, 1]:
        return True
    # A coarse thermometer has few values too, but they do not start from zero.
    steps = states[0] == 0 and (states[-1] < _MAX_INFERRED_STATES or len(states) == 2)
    return bool(
        steps
        and len(values) >= _MIN_STATE_READINGS
        and not name_words & (_LEVEL | _AMOUNT | _COUNTER)
    )


def _is_counter(name_words: set[str], unit: str, before: np.ndarray, steps: np.ndarray) -> bool:
    """Whether the readings only rise, apart from resets. `before` is the value before each step."""
    named = bool(name_words & _COUNTER or re.fullmatch(r"[kMG]?(Wh|VAh|varh)", unit))
    named_as_level = name_words & _LEVEL and not name_words & (
        _COUNTER - {"meter", "energy", "kwh", "wh"}
    )
    rises = steps[steps > 0]
    if named_as_level or len(rises) < _MIN_RISES[not named] or before.min() < 0:
        return False
    resets = steps < -before / 2
    small_falls = np.count_nonzero(steps < 0) - np.count_nonzero(resets)
    if named:
        return bool(
            _RISES_PER_ANOMALY * small_falls <= len(rises)
            and _RISES_PER_FALL * resets.sum() <= len(rises)
        )
    # A straight line is a ramp or a drift, since a meter's rate varies.
    if not resets.any() and np.ptp(np.cumsum(steps - steps.mean())) <= 2 * np.median(rises):
        return False
    # Repeated drops suggest a tank, unless they come at a power of 2 or 10, as an overflow does.
    tops = before[resets] + 1e-9
    sizes = [base ** np.ceil(np.log(tops) / np.log(base)) for base in (2, 10)]
    wraps = (np.minimum(*sizes) - tops <= rises.max()) & (tops > _SMALLEST_REGISTER)
    others = np.count_nonzero(~wraps)
    return bool(
        not small_falls
        and others <= _MAX_UNNAMED_RESETS
        and _RISES_PER_ANOMALY * others <= len(rises)
    )


def _wraps(steps: np.ndarray) -> bool:
    """Whether some steps go from one end of the circle to the other, and few go across it."""
    sizes = np.abs(steps)
    across = np.count_nonzero((sizes > _HALF_TURN_STEPS[0]) & (sizes < _HALF_TURN_STEPS[1]))
    return bool(_WRAPS_PER_HALF_TURN * across < np.count_nonzero(sizes > _WRAP_STEP))


def _is_angle(named: bool, name_words: set[str], values: np.ndarray, steps: np.ndarray) -> bool:
    low = -180 if values.min() < 0 else 0
    if values.min() < low or values.max() > low + 360:
        return False
    if named:
        return bool(
            np.ptp(values) > _NAMED_ANGLE_RANGE and len(np.unique(values)) >= _MAX_INFERRED_STATES
        )
    if name_words & _LEVEL:
        return False
    # Without a name, an angle must wrap in both directions, and otherwise move in small steps.
    wraps = min(np.count_nonzero(steps > _WRAP_STEP), np.count_nonzero(steps < -_WRAP_STEP))
    across = np.count_nonzero(
        (np.abs(steps) > _HALF_TURN_STEPS[0]) & (np.abs(steps) < _HALF_TURN_STEPS[1])
    )
    ends = values.min() < low + _END_DISTANCE and values.max() > low + 360 - _END_DISTANCE
    sectors = len(np.unique((values - low) // 10))
    return bool(
        ends and wraps >= 2 and across <= wraps / _WRAPS_PER_HALF_TURN and sectors >= _MIN_SECTORS
    )


def may_be_negative(sensor: Sensor) -> bool:
    """Whether its name or unit is that of a temperature or a difference."""
    degrees = ("°", "º", "℃", "℉", "deg", "celsius", "fahrenheit")
    in_degrees = sensor.unit in ("C", "F") or sensor.unit.lower().startswith(degrees)
    return in_degrees or not (_TEMPERATURE | _SIGNED).isdisjoint(words(sensor.name))


def _bounds(
    sensor: Sensor, parts: list[np.ndarray], sampled: np.ndarray
) -> tuple[float | None, float | None]:
    """A minimum of 0 for amounts and a maximum of 100 for percentages, if the readings agree."""
    name_words, unit = set(words(sensor.name)), sensor.unit
    if may_be_negative(sensor) or not len(sampled):
        return None, None
    relative = name_words & _HUMIDITY and not name_words & {"abs", "absolute", "specific", "ratio"}
    share = (relative and (not unit or "%" in unit)) or (name_words & _SHARE and unit == "%")
    amount = name_words & _AMOUNT or _AMOUNT_UNIT.fullmatch(unit) or _POLLUTANT.search(sensor.name)
    # Readings that crowd towards zero suggest a lower bound there, whatever the name.
    low, middle, high = np.quantile(sampled, [0.01, 0.5, 0.99])
    dense_at_zero = low == 0 or (
        0 < low < _NEAR_ZERO_SHARE * middle and high - middle > _SKEW_RATIO * (middle - low)
    )
    if not (share or amount or dense_at_zero):
        return None, None
    values = _finite([min_max(part) for part in parts])
    if values.min() < 0:
        return None, None
    top = float(values.max())
    capped = (share and 1 < top <= _MAX_PERCENT_READING) or high == top == 100
    return 0.0, max(top, 100.0) if capped else None
