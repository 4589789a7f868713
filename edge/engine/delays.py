"""A delay line: the values that some signals had a fixed time ago, as a plant's dead time needs.

Each asset has a ring buffer with a slot for each period, which keeps the first frame of that period
and its time. A delayed value is that of the frame nearest in time, among three neighbouring slots.
So a lost frame or uneven timing does no harm, and after a longer gap there is no value.
"""

import numpy as np

from edge.batch import Batch
from edge.memory import Memory
from edge.tracing.arrays import primitive

# Time is counted in whole ticks, so that its sums are exact however frames are batched.
TICKS = 1024  # in a period
NEIGHBOURS = np.array([-1, 0, 1])


class DelayLine:
    """Gives signal `columns[i]` as it was `periods[i]` ago, which is at least 1."""

    def __init__(self, columns: np.ndarray, periods: np.ndarray, memory: Memory) -> None:
        self._signals, self._columns = np.unique(columns, return_inverse=True)
        self._delays = np.rint(periods * TICKS).astype(np.int64)
        self._slots = int(periods.max()) + 4
        self._clock = memory.allocate("clock", dtype=np.int64)
        self._last_slot = memory.allocate("last_slot", dtype=np.int64)
        self._ticks = memory.allocate("ticks", self._slots, dtype=np.int64)
        self._values = memory.allocate("values", self._slots, len(self._signals), dtype=np.float32)

    def step(
        self, batch: Batch, periods: np.ndarray, signals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The delayed values [frames, delays], and whether each is known.

        Each frame comes so many `periods` after its asset's previous one.
        """
        steps = np.rint(np.minimum(periods, self._slots) * TICKS).astype(np.int64)
        # The clock starts far enough on that the zeros of an unwritten slot are never wanted.
        clock = batch.scan(self._clock, 1, steps) + self._slots * TICKS
        slots = _slot(clock)
        first = slots != batch.previous(self._last_slot, slots)
        signals = signals[:, self._signals].astype(np.float32)
        values = self._look_up(batch.assets, clock, first, signals)
        batch.defer(self._keep, clock, first, signals)
        known = ~np.isnan(values)
        return np.where(known, values, np.float32(0)), known

    @primitive
    def _look_up(
        self, assets: np.ndarray, clock: np.ndarray, first: np.ndarray, signals: np.ndarray
    ) -> np.ndarray:
        """The delayed values, or NaN. Some frames are the `first` of their slot."""
        wanted = (clock[:, None] - self._delays)[..., None]
        near, columns = _slot(wanted) + NEIGHBOURS, self._columns[:, None]
        owners = assets[:, None, None]
        ticks = self._ticks[owners, near % self._slots]
        values = self._values[owners, near % self._slots, columns]
        if first.any():
            # The frames of this batch are not in the buffer yet.
            keys, sought = (assets[first] << 40) + _slot(clock[first]), (owners << 40) + near
            at = np.minimum(keys.searchsorted(sought), len(keys) - 1)
            ticks = np.where(keys[at] == sought, clock[first][at], ticks)
            values = np.where(keys[at] == sought, signals[first][at, columns], values)
        distances = np.where(_slot(ticks) == near, np.abs(ticks - wanted), np.inf)
        nearest = np.take_along_axis(values, distances.argmin(axis=2)[..., None], axis=2)
        return np.where(distances.min(axis=2) < np.inf, nearest[..., 0], np.float32(np.nan))

    def _keep(
        self, batch: Batch, clock: np.ndarray, first: np.ndarray, signals: np.ndarray
    ) -> None:
        places = batch.assets[first], _slot(clock[first]) % self._slots
        self._ticks[places], self._values[places] = clock[first], signals[first]


def _slot(ticks: np.ndarray) -> np.ndarray:
    return (ticks + TICKS // 2) // TICKS
