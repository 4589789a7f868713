"""Sample and hold: a sensor's value in a frame is its last reading, until that is stale.

A counter's total is turned into its rate. The trainer prepares a history with this same code.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge.batch import Batch, Memory
from edge.sensor import NEVER, Sensor

# Added to every clock, so that a new asset's zeroed memory reads as centuries ago.
CLOCK_OFFSET = 2.0**33
HOUR = 3600.0


@dataclass(frozen=True)
class Held:
    """The values of N sensors in B frames."""

    elapsed: np.ndarray  # [B] seconds since the asset's previous frame
    readings: np.ndarray  # [B, N] the last reading, NaN if stale
    levels: np.ndarray  # [B, N] the same, but a counter's rate per hour
    fresh: np.ndarray  # [B, N] whether the level is of this very frame


class Holding:
    """Remembers the last reading of each sensor, and its age."""

    def __init__(self, sensors: Sequence[Sensor], memory: Memory) -> None:
        self._stale_after = np.array([sensor.stale_after for sensor in sensors])
        self._counters = np.flatnonzero([sensor.kind == "counter" for sensor in sensors])
        self._on_change = np.array([sensor.reports_changes for sensor in sensors])[self._counters]
        self._clock = memory.allocate("clock")
        self._last = memory.allocate("last_reading", len(sensors))
        self._age = memory.allocate("reading_age", len(sensors))
        self._counter_before = memory.allocate("counter_before", 2, len(self._counters))
        self._rate = memory.allocate("counter_rate", 2, len(self._counters))

    def restart(self) -> None:
        """Makes every reading stale."""
        # Untouched rows are left alone, so that their pages stay unallocated.
        self._age[self._clock != 0] = NEVER

    def step(self, batch: Batch, clocks: np.ndarray, readings: np.ndarray) -> Held:
        now = clocks + CLOCK_OFFSET
        elapsed = now - batch.previous(self._clock, now)
        # After a jump back nothing remembered is known to be recent.
        elapsed[(elapsed < 0) | (elapsed > NEVER)] = NEVER
        fresh = np.isfinite(readings)
        held = batch.hold(self._last, readings, fresh)
        ageing = np.where(np.isnan(readings), elapsed[:, None], NEVER)
        ages = batch.scan(self._age, ~fresh, np.where(fresh, 0.0, ageing))
        stale = ages > self._stale_after
        levels = current = np.where(stale, np.nan, held)
        if self._counters.size:
            at = np.s_[:, self._counters]
            rates, fresh[at] = self._rates(batch, elapsed, held[at], ages[at], fresh[at])
            levels = current.copy()
            levels[at] = np.where(stale[at], np.nan, rates)
        return Held(elapsed, current, levels, fresh)

    def _rates(
        self,
        batch: Batch,
        elapsed: np.ndarray,
        totals: np.ndarray,
        ages: np.ndarray,
        fresh: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        before = batch.previous(self._counter_before, np.stack((totals, ages), axis=1))
        rise, span = totals - before[:, 0], before[:, 1] + elapsed[:, None]
        # A fall is a reset or a wrap, across which the last rate holds. After an outage the rise
        # says nothing of the present, so the rate is unknown until the next reading.
        outage = fresh & (span > 2 * self._stale_after[self._counters])
        measured = fresh & ~outage & (rise >= 0) & (span > 0)
        span = np.where(measured, span, 0.0)
        update = np.stack((HOUR * rise / np.where(measured, span, 1.0), span), axis=1)
        rate, span = batch.hold(self._rate, update, (measured | outage)[:, None]).swapaxes(0, 1)
        # Where silence means "no change", a counter has since risen by less than its last step.
        overdue = self._on_change & (ages > span)
        slowed = np.divide(rate * span, ages, out=rate.copy(), where=overdue)
        return np.where(span > 0, slowed, np.nan), measured
