"""Where the plant is and how it is moving: the moving averages that anomaly scores are made of."""

from typing import NamedTuple

import numpy as np

from edge.batch import Batch, Memory

# Frames in an average: enough to quieten noise, few enough to alarm promptly.
SPAN = 8
# After this many periods without a frame, the averages no longer describe the present.
LONGEST_GAP = 4.5


class Movement(NamedTuple):
    position: np.ndarray  # [B, P] the moving average of the values
    surprise: np.ndarray  # [B, P] the values less that average
    steps: np.ndarray  # [B, P] their change since the frame before, per period
    age: np.ndarray  # [B, 1] the frames in the average, since a gap or a fault began it anew


class Motion:
    def __init__(self, count: int, period: float, memory: Memory) -> None:
        self._period = period
        self._age = memory.allocate("monitor.age")
        self._position = memory.allocate("monitor.position", count)
        self._before = memory.allocate("monitor.screened", count)

    def step(
        self, batch: Batch, elapsed: np.ndarray, values: np.ndarray, tainted: np.ndarray | None
    ) -> Movement:
        periods = np.maximum(elapsed / self._period, 1)
        carried = periods < LONGEST_GAP
        if tainted is not None:
            carried &= ~tainted
        age = batch.scan(self._age, carried, np.ones(batch.size))[:, None]
        steps = (values - batch.previous(self._before, values)) / periods[:, None]
        rate: np.ndarray | float = 1 / SPAN
        if age.min() < SPAN:
            rate, steps = np.maximum(1 / age, rate), steps * (age > 1)
        position = batch.scan(self._position, 1 - rate, values * rate)
        return Movement(position, values - position, steps, age)
