"""One sensor's statistics, and the spikes that would spoil them."""

from dataclasses import replace

import numpy as np

from edge.sensor import Sensor

SAMPLE = 50_000  # rows that are enough for a quantile
# A spike lies this many ranges outside the range of all but the outermost half percent...
SPIKE_RANGES = 2.0
OUTERMOST = 0.005
# ...and is over within this many rows. Anything longer is the plant, not the wire.
SPIKE_ROWS = 5


def spikes(values: np.ndarray, sensor: Sensor) -> np.ndarray:
    """The rows of brief excursions far outside everything else that the sensor read.

    >>> spikes(np.array([20.0, 21, 22] * 20 + [999, 21]), Sensor("t"))
    array([60])
    """
    sample = _sample(values)
    outermost = max(int(OUTERMOST * len(sample)), SPIKE_ROWS)
    if sensor.kind in ("state", "angle") or len(sample) < 8 * outermost:
        return np.empty(0, int)
    low, high = np.sort(sample)[[outermost, -outermost - 1]]
    margin = SPIKE_RANGES * (high - low) or np.inf
    rows = np.flatnonzero((values < low - margin) | (values > high + margin))
    runs = np.cumsum(np.diff(rows, prepend=-2) > 1)
    return rows[np.bincount(runs)[runs] <= SPIKE_ROWS]


def describe(sensor: Sensor, values: np.ndarray) -> tuple[Sensor, float]:
    """The sensor with its mean, deviation and noise; and its spread, the base of a tolerance."""
    values = values[~np.isnan(values)]
    if len(values) < 2:
        return sensor, 1.0
    if sensor.kind == "angle":
        turn = sensor.turn
        mean = np.angle(np.exp(2j * np.pi * values / turn).mean()) * turn / (2 * np.pi) % turn
        offsets, steps = (
            (x + turn / 2) % turn - turn / 2 for x in (values - mean, np.diff(values))
        )
    else:
        mean = values.mean()
        offsets, steps = values - mean, np.diff(values)
    deviation = _rms(offsets) or 1.0
    quartiles = np.percentile(_sample(offsets), [25, 75])
    spread = min(deviation, float(quartiles[1] - quartiles[0]) or deviation)
    return replace(sensor, mean=float(mean), deviation=deviation, noise=_rms(steps)), spread


def _sample(values: np.ndarray) -> np.ndarray:
    sample = values[:: len(values) // SAMPLE + 1]
    return sample[~np.isnan(sample)]


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(values @ values / len(values)))
