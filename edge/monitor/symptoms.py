"""Faults that a sensor shows by itself: it is silent, absurd or stuck."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from edge.batch import Batch, Memory
from edge.monitor.motion import LONGEST_GAP
from edge.sensor import Sensor


class Cause(IntEnum):
    NONE = 0
    SILENT = 1
    ABSURD = 2
    STUCK = 3
    BIASED = 4
    NOISY = 5


class Findings(NamedTuple):
    """Arrays are [B, P]. A mask that would be all false is None."""

    values: np.ndarray  # finite; 0 where stale or absurd
    steps: np.ndarray  # the change since the frame before
    rests: np.ndarray  # the periods for which the reading has not changed
    frozen: np.ndarray | None = None  # resting for longer than ever, though not surely stuck
    out: np.ndarray | None = None  # stale, absurd or stuck
    causes: np.ndarray | None = None  # NONE for one that is out but not yet at fault
    absent: np.ndarray | None = None  # out, or due in this frame and held from an earlier one

    def of(self, rows: np.ndarray) -> "Findings":
        return Findings._make(None if part is None else part[rows] for part in self)


class Symptoms:
    def __init__(
        self,
        reference: Mapping[str, np.ndarray],
        sensors: Sequence[Sensor],
        period: float,
        memory: Memory,
    ) -> None:
        self._low, self._high = reference["familiar"]
        self._floor, self._ceiling = reference["believable"]
        self._bottom, self._top = reference["working"]
        self._long_rest, self._longest_rest = reference["long_rest"], reference["longest_rest"]
        self._greatest_step = reference["greatest_step"]
        self._awaited = np.array([sensor.awaited for sensor in sensors])
        self._stale_after = np.array([sensor.stale_after for sensor in sensors])
        self._period = period
        count = len(sensors)
        self._before = memory.allocate("monitor.reading", count)
        self._rests = memory.allocate("monitor.rests", count)
        self._unheard = memory.allocate("monitor.unheard", count)
        self._absurd = memory.allocate("monitor.absurd", count)

    def step(
        self, batch: Batch, elapsed: np.ndarray, values: np.ndarray, fresh: np.ndarray
    ) -> Findings:
        """`values` is NaN where stale."""
        steps = values - batch.previous(self._before, values)
        still = steps == 0
        # Frames that come quicker than in the history would otherwise make every rest look long.
        shares = np.minimum(elapsed / self._period, 1)
        rests = batch.scan(self._rests, still, still * shares[:, None])
        frozen = rests > self._long_rest
        plain = (values >= self._floor) & (values <= self._ceiling) & (steps == steps) & fresh
        if np.count_nonzero(plain > frozen) == plain.size:
            batch.clear(self._unheard, self._absurd)
            return Findings(values, steps, rests)

        stale = np.isnan(values)
        frozen &= (values > self._bottom) & (values < self._top)
        stuck = frozen & (rests > self._longest_rest)
        absurd = self._find_absurd(batch, values, steps)
        silent = stale & self._overdue(batch, elapsed, fresh)
        out, causes = _if_any(stale | absurd | stuck), None
        absent = self._awaited & ~fresh
        if out is not None:
            causes = np.where(absurd, Cause.ABSURD, silent * Cause.SILENT + stuck * Cause.STUCK)
            values, absent = np.where(stale | absurd, 0, values), absent | out
        steps[np.isnan(steps)] = 0
        return Findings(values, steps, rests, _if_any(frozen), out, causes, _if_any(absent))

    def _overdue(self, batch: Batch, elapsed: np.ndarray, fresh: np.ndarray) -> np.ndarray:
        # Time in which no sensor was heard, as across a restart, counts against none of them.
        waited = np.where(elapsed > LONGEST_GAP * self._period, self._period, elapsed)
        waited *= fresh.any(axis=1)
        return batch.scan(self._unheard, ~fresh, ~fresh * waited[:, None]) > self._stale_after

    def _find_absurd(self, batch: Batch, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """A reading that leaps far out of range while the others stay. A runaway is not absurd."""
        wild = (values < self._floor) | (values > self._ceiling)
        if not wild.any():
            batch.clear(self._absurd)
            return wild
        leapt = ~(np.abs(steps) <= np.maximum(self._greatest_step, 1))
        disturbed = leapt & (wild | (values < self._low) | (values > self._high))
        alone = disturbed.sum(axis=1, keepdims=True) <= (values.shape[1] + 2) // 3
        from_inside = ~(np.abs(steps) < 0.8 * np.maximum(self._low - values, values - self._high))
        absurd = wild & leapt & from_inside & alone
        return batch.hold(self._absurd, absurd, absurd | ~wild) > 0


def _if_any(mask: np.ndarray) -> np.ndarray | None:
    return mask if mask.any() else None
