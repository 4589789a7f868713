"""Drift that is too small or too slow for the anomaly score.

The plant's offset from its nearest mode (a macro-cluster of the history) is averaged over several
spans, and each average is measured against how far it wandered in the history.
"""

from collections.abc import Mapping

import numpy as np

from edge.batch import Batch, Memory
from edge.mcstream import nearest

# The position changes little within this many frames, so slow work is done once in each: a tick.
TICK = 8
# In ticks. The first average raises no alarm: it says where the plant has been lately.
SPANS = np.array([4, 12, 48, 192])
# A long average lags, so it counts only while the first still leans its way by this much.
LEANING = 0.5
# An accepted offset was measured briefly, so the plant gets this many times the room around it.
ACCEPTED_ROOM = 2.0
# The flags: crept from the history; from what was accepted too; lately far from both.
UNFAMILIAR, UNACCEPTED, ASTRAY = range(3)
# Each falls after this many ticks below this share of the level at which it rose.
RELEASE_TICKS, RELEASE = np.array([12, 12, 1]), np.array([0.4, 0.4, 0.8])


def average(
    batch: Batch, state: np.ndarray, offsets: np.ndarray, counted: np.ndarray
) -> np.ndarray:
    """[B, spans, P]. Ticks not `counted` belong to an anomaly, which must not pass for drift."""
    rates = counted[:, None, None] / SPANS[:, None]
    rates[:, 0] = 1 / SPANS[0]
    return batch.scan(state, 1 - rates, rates * offsets[:, None])


class Creep:
    def __init__(self, reference: Mapping[str, np.ndarray], memory: Memory) -> None:
        self._centres, self._modes = reference["mode_centres"], reference["modes"]
        self._whitening = reference["creep_whitening"]
        count = self._modes.shape[1]
        self._averages = memory.allocate("monitor.creep", len(SPANS), count)
        self._accepted = memory.allocate("monitor.creep_accepted", count)
        self._open = memory.allocate("monitor.creeping", 3)
        self._low_for = memory.allocate("monitor.creep_low_for", 3)

    def step(
        self,
        batch: Batch,
        ticks: np.ndarray,
        positions: np.ndarray,
        counted: np.ndarray,
        doubt: np.ndarray | None,
    ) -> np.ndarray:
        """The flags [B, 3]."""
        rows = ticks.nonzero()[0]
        if not rows.size:
            return batch.read(self._open) > 0
        ticked = batch if rows.size == batch.size else Batch(batch.assets[rows])
        offsets = self.offsets(positions[rows])
        averages = average(ticked, self._averages, offsets, counted[rows])
        doubt = None if doubt is None else doubt[rows]
        scores = np.empty((rows.size, 3))
        scores[:, UNFAMILIAR], scores[:, ASTRAY] = self._score(averages, doubt)
        scores[:, UNACCEPTED] = scores[:, UNFAMILIAR]
        if (accepted := ticked.read(self._accepted)).any():
            # Anywhere on the way between the history and the accepted offset is accepted too.
            way = accepted[:, None]
            along = (averages * way).sum(axis=2) / ((way * way).sum(axis=2) + 1e-12)
            beside = averages - along.clip(0, 1)[:, :, None] * way
            others = np.transpose(self._score(beside, doubt)) / ACCEPTED_ROOM
            others[~accepted.any(axis=1)] = np.inf
            scores[:, UNACCEPTED:] = np.minimum(scores[:, UNACCEPTED:], others)
        low = scores < RELEASE
        starts, ends = np.zeros((2, batch.size, 3), bool)
        starts[rows], ends[rows] = scores > 1, ticked.scan(self._low_for, low, low) >= RELEASE_TICKS
        return batch.hold(self._open, starts, starts | ends) > 0

    def offsets(self, positions: np.ndarray) -> np.ndarray:
        """From the mean of the macro-cluster whose micro-cluster is nearest."""
        return positions - self._modes[nearest(positions, self._centres)[0]]

    def accept(self, asset: int) -> None:
        if self._open[asset, UNACCEPTED:].any():
            self._averages[asset] = self._accepted[asset] = self._averages[asset, 0].copy()
            self._open[asset, UNACCEPTED:] = 0

    def _score(
        self, averages: np.ndarray, doubt: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """[B] the worst of the long averages, and the first average by the shortest one's limit."""
        whitened = averages[:, 1:].transpose(1, 0, 2) @ self._whitening
        lately = averages[:, 0] @ self._whitening
        if doubt is not None:
            blur = np.sqrt(1 + doubt @ self._whitening**2)
            whitened, lately = whitened / blur, lately / blur
        sizes = np.linalg.norm(whitened, axis=2)
        leaning = (lately * whitened).sum(axis=2) / (sizes * LEANING + 1e-12)
        return np.minimum(sizes, leaning).max(axis=0), np.linalg.norm(lately[0], axis=1)
