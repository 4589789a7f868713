"""Where the plant is and how it is moving: the moving averages that anomaly scores are made of."""

from typing import NamedTuple

import numpy as np

from edge.batch import Batch, Memory

# Frames in an average: enough to quieten noise, few enough to alarm promptly.
SPAN = 8
# After this many periods without a frame, the averages no longer describe the present.
LONGEST_GAP = 4.5
# A frame that comes within this share of a period shows little news, and counts for its share.
HURRIED = 0.75
# Unless it comes within this many seconds, as a backlog's frames do, each with a period's news.
BURST = 0.5
# The averages are never more than this many times as slow, so that alarms stay prompt.
SLOWEST = 10


class Movement(NamedTuple):
    position: np.ndarray  # [B, P] the moving average of the values
    surprise: np.ndarray  # [B, P] the values less that average
    steps: np.ndarray  # [B, P] their change since the frame before, per period
    age: np.ndarray  # [B, 1] the periods in the average, since a gap or a fault began it anew
    pace: np.ndarray | None  # [B, 1] the periods for which the frame counts; None if all 1


class Motion:
    def __init__(self, count: int, period: float, memory: Memory) -> None:
        self._period = period
        self._age = memory.allocate("monitor.age")
        self._position = memory.allocate("monitor.position", count)
        self._before = memory.allocate("monitor.screened", count)

    def pace(self, elapsed: np.ndarray) -> np.ndarray | None:
        """[B] the share of a period for which each frame counts. None if all count in full."""
        if elapsed.min() >= HURRIED * self._period:
            return None
        shares = elapsed / self._period
        return np.where((shares < HURRIED) & (elapsed >= BURST), shares, 1)

    def step(
        self,
        batch: Batch,
        elapsed: np.ndarray,
        values: np.ndarray,
        tainted: np.ndarray | None,
        pace: np.ndarray | None = None,
    ) -> Movement:
        periods = np.maximum(elapsed / self._period, 1)
        carried = periods < LONGEST_GAP
        if tainted is not None:
            carried &= ~tainted
        counts = np.ones(batch.size) if pace is None else np.maximum(pace, 1 / SLOWEST)
        age = batch.scan(self._age, carried, counts)[:, None]
        steps = (values - batch.previous(self._before, values)) / periods[:, None]
        rate: np.ndarray | float = 1 / SPAN
        if pace is not None or age.min() < SPAN:
            rate, steps = counts[:, None] / np.minimum(age, SPAN), steps * carried[:, None]
        position = batch.scan(self._position, 1 - rate, values * rate)
        return Movement(
            position, values - position, steps, age, None if pace is None else counts[:, None]
        )
