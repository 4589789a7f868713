"""Numbers that are not readings: missing-value codes, and values beyond a sensor's bounds.

A missing-value code, or sentinel, is a number such as -9999 that a logger sends for "no reading".
A sensor's codes are those that training found or was given, and any well-known one that lies far
outside what the sensor has read: -200 W among other negative powers is a measurement.

Each number is judged alone, so the gateway and `replay` reject exactly the same ones.
"""

from collections.abc import Sequence

import numpy as np

from edge.engine.records import UNAVAILABLE
from edge.sensor import RANGE, Sensor

_NINES = [10.0**digits - gap for digits in range(3, 10) for gap in (1, 0.1, 0.01)]
# The ends of 16-bit and 32-bit registers, some scaled, and loggers' overrange codes.
_REGISTER_ENDS = [32767, 32768, 3276.7, 3276.8, 327.67, 327.68, 2**31 - 1, 2**31, 6999, 7999, 8888]
KNOWN_CODES = np.array(
    [
        *(sign * code for code in (*_NINES, *_REGISTER_ENDS) for sign in (-1, 1)),
        *(-99, -99.9, -99.99, -127, -200, 65535, 6553.5, 655.35, 2**32 - 1),
    ]
)
# A well-known code is far from a sensor's readings if the gap exceeds their range and this share
# of the code, or if it is negative and this many times the lowest reading.
GAP_SHARE = 0.25
NEGATIVE_RATIO = 10

_FLOAT32_PRECISION = 1e-7
_BOUNDS_MARGIN = 0.05  # of the range; a working humidity sensor may read 101%


class Validity:
    """Replaces the numbers that are not readings of these sensors with UNAVAILABLE.

    >>> air = Sensor("air", seen=(5, 30))
    >>> Validity([air]).clean(np.array([[21.5], [-200], [-20]])).ravel().tolist()
    [21.5, inf, -20.0]
    """

    def __init__(self, sensors: Sequence[Sensor]) -> None:
        self._rules = [(_codes_of(sensor), *valid_range(sensor)) for sensor in sensors]
        # Around each mean, the range that holds no code and so needs no closer look.
        self._low, self._high = np.empty((2, len(sensors)))
        for column, (codes, low, high) in enumerate(self._rules):
            below, slack = codes < sensors[column].mean, 2 * _FLOAT32_PRECISION * np.abs(codes)
            self._low[column] = (codes + slack)[below].max(initial=low)
            self._high[column] = (codes - slack)[~below].min(initial=high)

    def clean(self, readings: np.ndarray) -> np.ndarray:
        """[frames, sensors]. The argument is not modified."""
        suspect = (readings <= self._low) | (readings >= self._high)
        if not suspect.any():
            return readings
        readings = readings.copy()
        for column in np.flatnonzero(suspect.any(axis=0)).tolist():
            (codes, low, high), rows = self._rules[column], np.flatnonzero(suspect[:, column])
            values = readings[rows, column]
            invalid = (values < low) | (values > high) | is_code(values, codes)
            readings[rows[invalid], column] = UNAVAILABLE
        return readings


def is_code(values: np.ndarray, codes: np.ndarray = KNOWN_CODES) -> np.ndarray:
    """Which values are among `codes`, allowing for rounding to float32."""
    return (np.abs(values[:, None] - codes) <= _FLOAT32_PRECISION * np.abs(codes)).any(axis=1)


def valid_range(sensor: Sensor) -> tuple[float, float]:
    """Its bounds, with a margin. A counter's total and an angle may take any value."""
    if sensor.kind in ("counter", "angle"):
        return -np.inf, np.inf
    low = -np.inf if sensor.min is None else sensor.min
    high = np.inf if sensor.max is None else sensor.max
    margin = _BOUNDS_MARGIN * (high - low if high - low < np.inf else RANGE * sensor.deviation)
    return low - margin, high + margin


def _codes_of(sensor: Sensor) -> np.ndarray:
    if not sensor.infer_missing:
        return np.array(sensor.missing, float)
    low, high = sensor.usual_range
    if sensor.kind == "counter":
        low, high = 0.0, np.inf  # a total passes through every positive code
    codes = KNOWN_CODES[~np.isin(KNOWN_CODES, sensor.states)]
    gaps = np.maximum(low - codes, codes - high)
    far = gaps > np.maximum(high - low, GAP_SHARE * np.abs(codes))
    return np.append(sensor.missing, codes[far | (codes < min(NEGATIVE_RATIO * low, 0))])
