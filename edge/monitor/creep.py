"""Drift that is too small or too slow for the anomaly score.

The plant's offset from its nearest mode (a macro-cluster of the history) is averaged over several
spans, and each average is measured against how far it wandered in the history.
"""

from collections.abc import Mapping

import numpy as np

from edge.batch import Batch, Memory

# The position changes little within this many frames, so slow work is done once in each: a tick.
TICK = 8
# In ticks. The first average raises no alarm: it says where the plant has been lately.
SPANS = np.array([4, 12, 48, 192])
# A long average lags, so it counts only while the first still leans its way by this much.
LEANING = 0.5
# Creep is over after this many ticks below this share of the alarm level.
RELEASE_TICKS, RELEASE = 12, 0.4
# An accepted offset was measured briefly, so the plant gets this many times the room around it.
ACCEPTED_ROOM = 2.0
UNFAMILIAR, UNACCEPTED = range(2)


def average(
    batch: Batch, state: np.ndarray, offsets: np.ndarray, counted: np.ndarray
) -> np.ndarray:
    """[B, spans, P]. Ticks not `counted` belong to an anomaly, which must not pass for drift."""
    rates = counted[:, None, None] / SPANS[:, None]
    rates[:, 0] = 1 / SPANS[0]
    return batch.scan(state, 1 - rates, rates * offsets[:, None])


class Creep:
    def __init__(self, reference: Mapping[str, np.ndarray], memory: Memory) -> None:
        self._modes = reference["modes"]
        self._whitening = reference["creep_whitening"]
        count = self._modes.shape[1]
        self._averages = memory.allocate("monitor.creep", len(SPANS), count)
        self._accepted = memory.allocate("monitor.creep_accepted", count)
        self._open = memory.allocate("monitor.creeping", 2)
        self._low_for = memory.allocate("monitor.creep_low_for", 2)

    def step(
        self,
        batch: Batch,
        ticks: np.ndarray,
        positions: np.ndarray,
        centres: np.ndarray,
        counted: np.ndarray,
        doubt: np.ndarray | None,
    ) -> np.ndarray:
        """[B, 2] whether the plant has crept from the history, and from what was accepted too."""
        rows = ticks.nonzero()[0]
        if not rows.size:
            return batch.read(self._open) > 0
        ticked = batch if rows.size == batch.size else Batch(batch.assets[rows])
        offsets = positions[rows] - self._modes[centres[rows]]
        averages = average(ticked, self._averages, offsets, counted[rows])
        doubt = None if doubt is None else doubt[rows]
        scores = self._score(averages, doubt)[:, None].repeat(2, axis=1)
        if (accepted := ticked.read(self._accepted)).any():
            other = self._score(averages - accepted[:, None], doubt) / ACCEPTED_ROOM
            other[~accepted.any(axis=1)] = np.inf
            scores[:, UNACCEPTED] = np.minimum(scores[:, UNFAMILIAR], other)
        low = scores < RELEASE
        starts, ends = np.zeros((2, batch.size, 2), bool)
        starts[rows], ends[rows] = scores > 1, ticked.scan(self._low_for, low, low) >= RELEASE_TICKS
        return batch.hold(self._open, starts, starts | ends) > 0

    def accept(self, asset: int) -> None:
        self._averages[asset] = self._accepted[asset] = self._averages[asset, 0].copy()
        self._open[asset, UNACCEPTED] = 0

    def _score(self, averages: np.ndarray, doubt: np.ndarray | None) -> np.ndarray:
        whitened = averages[:, 1:].transpose(1, 0, 2) @ self._whitening
        if doubt is not None:
            whitened /= np.sqrt(1 + doubt @ self._whitening**2)
        sizes = np.sqrt((whitened * whitened).sum(axis=2))
        lately = averages[:, 0] @ self._whitening
        leaning = (lately * whitened).sum(axis=2) / (sizes * LEANING + 1e-12)
        return np.minimum(sizes, leaning).max(axis=0)
