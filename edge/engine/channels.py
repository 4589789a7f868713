"""Between a sensor's own unit and the channels that models work on.

Every sensor has one channel, its z-score: its offset from its mean, in standard deviations. An
angle's is the sine of that offset, and it has a second channel, the cosine, after all the first
ones. Shapes are in B frames, N sensors and C channels.
"""

from collections.abc import Sequence

import numpy as np

from edge.sensor import Sensor
from edge.tracing.arrays import primitive

# Keeps squares finite in float32. Far beyond anything that the monitor takes for a measurement.
FARTHEST = 1e9


class Channels:
    """The conversions for a list of sensors."""

    def __init__(self, sensors: Sequence[Sensor]) -> None:
        self.mean = np.array([sensor.mean for sensor in sensors])
        self.deviation = np.array([sensor.deviation for sensor in sensors])
        self.angles = np.flatnonzero([sensor.kind == "angle" for sensor in sensors])
        self.owners = np.concatenate((np.arange(len(sensors)), self.angles))  # of each channel
        lowest = (sensor.lowest_estimate for sensor in sensors)
        self._low = np.array([-np.inf if low is None else low for low in lowest])
        self._high = np.array([np.inf if s.max is None else s.max for s in sensors])
        self._states = [(i, np.sort(s.states)) for i, s in enumerate(sensors) if s.states]
        self._turn = np.array([s.turn for s in sensors if s.kind == "angle"])
        self._origin = np.array([s.min or 0.0 for s in sensors if s.kind == "angle"])
        self._radians = self.deviation[self.angles] * 2 * np.pi / self._turn
        self._mean_cosine = np.exp(-(self._radians**2) / 2)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """[B, N] values to [B, C] channels. NaN stays NaN."""
        scores = (values - self.mean) / self.deviation
        scores = np.minimum(np.maximum(scores, -FARTHEST, out=scores), FARTHEST, out=scores)
        if not self.angles.size:
            return scores
        offsets = scores[:, self.angles] * self._radians
        scores[:, self.angles] = np.sin(offsets) / self._radians
        return np.hstack((scores, (np.cos(offsets) - self._mean_cosine) / self._radians))

    def scores(self, channels: np.ndarray) -> np.ndarray:
        """[B, C] channels to [B, N] z-scores."""
        if not self.angles.size:
            return channels
        scores = channels[:, : len(self.mean)].copy()
        cosines = channels[:, len(self.mean) :] + self._mean_cosine / self._radians
        scores[:, self.angles] = np.arctan2(scores[:, self.angles], cosines) / self._radians
        return scores

    def values(self, scores: np.ndarray) -> np.ndarray:
        """[B, N] z-scores to values that each sensor could have read."""
        values = scores * self.deviation + self.mean
        if self.angles.size:
            turned = (values[:, self.angles] - self._origin) % self._turn
            values[:, self.angles] = turned + self._origin
        for column, states in self._states:
            values[:, column] = _nearest(states, values[:, column])
        return np.minimum(np.maximum(values, self._low, out=values), self._high, out=values)

    def difference(self, values: np.ndarray, others: np.ndarray) -> np.ndarray:
        """[B, N] values minus others; for an angle, the short way round."""
        difference = values - others
        if self.angles.size:
            half = self._turn / 2
            difference[:, self.angles] = (difference[:, self.angles] + half) % self._turn - half
        return difference

    def movement(self, scores: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """As `difference`, for [B, N] z-scores."""
        if not self.angles.size:
            return scores - earlier
        return self.difference(scores * self.deviation, earlier * self.deviation) / self.deviation

    def offsets(self, values: np.ndarray) -> np.ndarray:
        """[B, N] values to z-scores, without the clipping and the sine of `encode`."""
        return self.difference(values, self.mean) / self.deviation


@primitive
def _nearest(states: np.ndarray, values: np.ndarray) -> np.ndarray:
    between = (states[1:] + states[:-1]) / 2
    return np.where(np.isnan(values), np.nan, states[between.searchsorted(values)])
