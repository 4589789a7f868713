"""Sample and hold: a sensor's value in a frame is its last reading, until that is stale.

A counter's total is turned into its rate. The trainer prepares a history with this same code.

A reading is overdue once it has been held for longer than it was in the history. Its error is then
taken to grow as a random walk's, up to that of an unrelated reading:

    variance = min(step^2 * periods overdue, 2 * the sensor's variance)

`step` is the sensor's RMS step. If it moves in rare jumps, it is enough for three bands to cover
one of those.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edge.batch import Batch
from edge.engine.counters import HOUR, Counters
from edge.engine.records import Z_90
from edge.engine.settings import CounterSettings
from edge.memory import Memory
from edge.sensor import NEVER, Sensor

# Added to every clock, so that a new asset's zeroed memory reads as centuries ago.
CLOCK_OFFSET = 2.0**33
UNRELATED = 2.0  # the variance of the difference of two independent z-scores


@dataclass(frozen=True)
class Held:
    """The values of N sensors in B frames."""

    elapsed: np.ndarray  # [B] seconds since the asset's previous frame
    readings: np.ndarray  # [B, N] the last reading, NaN if stale or withheld
    levels: np.ndarray  # [B, N] the same, but a counter's rate per hour
    fresh: np.ndarray  # [B, N] whether the level is of this very frame
    ages: np.ndarray  # [B, N] seconds since the reading


class HeldErrors(NamedTuple):
    """How wrong held readings may be. Arrays are [frames, sensors]."""

    variances: np.ndarray  # of their z-scores; 0 unless overdue or unconfirmed
    unconfirmed: np.ndarray  # the reading may have changed unseen, as in a break in the link


class Holding:
    """Remembers the last reading of each sensor, and its age."""

    def __init__(
        self, sensors: Sequence[Sensor], memory: Memory, settings: CounterSettings | None = None
    ) -> None:
        self._stale_after = np.array([sensor.stale_after for sensor in sensors])
        self._counters = np.flatnonzero([sensor.kind == "counter" for sensor in sensors])
        counters = [sensor for sensor in sensors if sensor.kind == "counter"]
        self._rates = Counters(counters, memory.section("counters"), settings or CounterSettings())
        self._clock = memory.allocate("clock")
        self._last = memory.allocate("last_reading", len(sensors))
        self._age = memory.allocate("reading_age", len(sensors))

    def restart(self) -> None:
        """Makes every reading stale."""
        # Untouched rows are left alone, so that their pages stay unallocated.
        self._age[self._clock != 0] = NEVER
        self._rates.restart()

    def step(self, batch: Batch, clocks: np.ndarray, readings: np.ndarray) -> Held:
        now = clocks + CLOCK_OFFSET
        elapsed = now - batch.previous(self._clock, now)
        # After a jump back nothing remembered is known to be recent.
        elapsed[(elapsed < 0) | (elapsed > NEVER)] = NEVER
        fresh = np.isfinite(readings)
        if fresh.all():
            batch.keep_last(self._last, held := readings)
            batch.fill(self._age, 0)
            ages = np.zeros(readings.shape, like=readings)
        else:
            held = batch.hold(self._last, readings, fresh)
            ageing = np.where(np.isnan(readings), elapsed[:, None], NEVER)
            ages = batch.scan(self._age, ~fresh, np.where(fresh, 0.0, ageing))
        stale = ages > self._stale_after
        levels = current = np.where(stale, np.nan, held)
        if self._counters.size:
            at = np.s_[:, self._counters]
            rates, levels = self._rates.step(batch, now, readings[at]), current.copy()
            lapsed = stale[at] | (rates.ages > self._stale_after[self._counters])
            levels[at] = np.where(lapsed, np.nan, rates.per_hour)
            current[at] = np.where(rates.withheld, np.nan, current[at])
            fresh[at], ages[at] = rates.measured, np.maximum(ages[at], rates.ages)
        return Held(elapsed, current, levels, fresh, ages)


class Overdue:
    """Says how wrong the held readings of `sensors` may be."""

    def __init__(self, sensors: Sequence[Sensor], period: float) -> None:
        self._deviation = np.array([sensor.deviation for sensor in sensors])
        self._is_counter = np.array([sensor.kind == "counter" for sensor in sensors])
        steps = (
            np.array([max(s.noise, s.large_step / (3 * Z_90)) for s in sensors]) / self._deviation
        )
        self._growth = np.maximum(steps**2, 1e-12) / period
        self._usual_hold = np.array([max(s.interval - period, 0.0) for s in sensors])
        # A fast sensor that frames do not wait for has been declared to send only its changes.
        steady = [s.reports_changes or (not s.awaited and s.interval <= period) for s in sensors]
        self._due = np.where(steady, np.inf, self._usual_hold + period / 2)

    def errors(
        self, held: Held, unconfirmed: np.ndarray | None, substituted: np.ndarray
    ) -> HeldErrors | None:
        """None if every reading that is not `substituted` is as sound as it was in the history."""
        overdue = held.ages > self._due
        if unconfirmed is None:
            if not overdue.any():
                return None
            unconfirmed = np.zeros(overdue.shape, bool)
        holding = ~(substituted | np.isnan(held.levels))
        unconfirmed = unconfirmed & holding & (held.ages > 0)
        grown = np.minimum((held.ages - self._usual_hold) * self._growth, UNRELATED)
        variances = np.where(unconfirmed, UNRELATED, np.where(overdue & holding, grown, 0.0))
        return HeldErrors(variances, unconfirmed) if variances.any() else None

    def bands(self, held: Held, errors: HeldErrors) -> np.ndarray:
        """The 90% bands of the readings themselves, in their units; NaN for the sound ones."""
        bands = Z_90 * np.sqrt(errors.variances) * self._deviation
        if self._is_counter.any():
            bands = np.where(self._is_counter, (held.levels + bands) * held.ages / HOUR, bands)
        return np.where((errors.variances > 0) & ~np.isnan(held.readings), bands, np.nan)
