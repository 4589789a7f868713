"""Faults that a sensor shows by itself: it is silent, absurd or stuck."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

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


@dataclass(frozen=True)
class Findings:
    """Arrays are [B, P]. `out` and `causes` are None while every sensor is well."""

    values: np.ndarray  # finite; meaningless where stale or absurd
    steps: np.ndarray  # the change since the frame before
    rests: np.ndarray  # the frames for which the reading has not changed
    out: np.ndarray | None = None  # stale, absurd or stuck
    causes: np.ndarray | None = None  # NONE for one that is out but not yet at fault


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
        self._leap, self._longest_rest = reference["leap"], reference["longest_rest"]
        self._stale_after = np.array([sensor.stale_after for sensor in sensors])
        self._period = period
        count = len(sensors)
        self._before = memory.allocate("monitor.reading", count)
        self._rests = memory.allocate("monitor.rests", count)
        self._unheard = memory.allocate("monitor.unheard", count)
        self._absurd = memory.allocate("monitor.absurd", count)

    def step(
        self, batch: Batch, elapsed: np.ndarray, values: np.ndarray, fresh: np.ndarray | None
    ) -> Findings:
        """`values` is NaN where stale. `fresh` is None if every sensor reported in every frame."""
        steps = values - batch.previous(self._before, values)
        still = steps == 0
        rests = batch.scan(self._rests, still, still)
        stuck = rests > self._longest_rest
        sound = (values >= self._floor) & (values <= self._ceiling) & ~stuck
        if fresh is None and sound.all():
            batch.clear(self._unheard, self._absurd)
            return Findings(values, np.where(steps == steps, steps, 0), rests)

        stale = np.isnan(values)
        silent = stale & self._overdue(batch, elapsed, fresh)
        absurd = self._find_absurd(batch, values, steps)
        out, steps = stale | absurd | stuck, np.where(np.isnan(steps), 0, steps)
        if not out.any():
            return Findings(values, steps, rests)
        causes = np.where(absurd, Cause.ABSURD, silent * Cause.SILENT + stuck * Cause.STUCK)
        return Findings(np.where(stale | absurd, 0, values), steps, rests, out, causes)

    def _overdue(self, batch: Batch, elapsed: np.ndarray, fresh: np.ndarray | None) -> np.ndarray:
        if fresh is None:
            batch.clear(self._unheard)
            return np.zeros(1, bool)
        # Time in which no sensor was heard, as across a restart, counts against none of them.
        waited = np.where(elapsed > LONGEST_GAP * self._period, self._period, elapsed)
        unheard = ~fresh & fresh.any(axis=1, keepdims=True)
        return batch.scan(self._unheard, ~fresh, unheard * waited[:, None]) > self._stale_after

    def _find_absurd(self, batch: Batch, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """A reading that leaps far out of range while the others stay. A runaway is not absurd."""
        wild = (values < self._floor) | (values > self._ceiling)
        if not wild.any():
            batch.clear(self._absurd)
            return wild
        leapt = wild & ~(np.abs(steps) < self._leap)
        disturbed = (values < self._low) | (values > self._high) | wild
        disturbed &= np.abs(steps) > 1
        alone = disturbed.sum(axis=1, keepdims=True) <= (values.shape[1] + 2) // 3
        return batch.hold(self._absurd, leapt & alone, (leapt & alone) | ~wild) > 0
