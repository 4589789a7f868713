"""Faults that only the other sensors can show: bias, slow drift, noise, and a rest out of turn.

A sensor whose residual passes a limit gets a hearing, and stays convicted until it agrees again.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from edge.batch import Batch, Memory
from edge.monitor.blame import Case, Judge
from edge.monitor.redundancy import Redundancy
from edge.monitor.residuals import JUMP, NOISE, QUICK, SLOW, Residuals, Statistics, limits
from edge.monitor.symptoms import Cause, Findings
from edge.sensor import Sensor

# A sensor is taken back below this share of its limits, and no sooner than the averages can tell.
RELEASE, SHORTEST_SENTENCE = 0.6, 8
# A plant-wide upset passes limits for long, so averages get a hearing once in this many frames.
HEARING_INTERVAL = 4
# A sensor that has rested for longer than ever is held to this share of its limit.
FROZEN_SHARE = 0.4


class CrossCheck:
    def __init__(
        self,
        reference: Mapping[str, np.ndarray],
        sensors: Sequence[Sensor],
        redundancy: Redundancy,
        memory: Memory,
    ) -> None:
        self._reference, self._redundancy = reference, redundancy
        self._usual_limits = limits(reference, redundancy.complete.error)
        self._judge = Judge(reference, sensors, redundancy)
        self._residuals = Residuals(len(sensors), memory)
        self._causes = memory.allocate("monitor.convicted", len(sensors), dtype=np.int8)
        self._convicted_at = memory.allocate("monitor.convicted_at", len(sensors))

    def step(self, batch: Batch, frames: np.ndarray, found: Findings) -> np.ndarray | None:
        """The Cause [B, P] for which each sensor stands convicted, or None if none does.

        A verdict changes the residuals of later rows, so those are worked out again after it.
        """
        if not (outcome := self._run(batch, frames, found)):
            return None
        causes, again = outcome
        rows = np.flatnonzero(again)
        while rows.size:
            outcome = self._run(Batch(batch.assets[rows]), frames[rows], found.of(rows))
            causes[rows], again = outcome or (0, np.zeros(rows.size, bool))
            rows = rows[again]
        return causes

    def _run(
        self, batch: Batch, frames: np.ndarray, found: Findings
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Runs as if no verdict fell. Returns the causes, and the rows that follow a verdict."""
        causes, out = batch.read(self._causes), found.absent
        if convicts := np.count_nonzero(causes):
            out = causes > 0 if out is None else out | (causes > 0)
        expected, error = self._redundancy.expect(found.values, out)
        residuals = found.values - expected
        if found.absent is not None:
            residuals[found.absent] = 0
        statistics = self._residuals.step(batch, residuals, found.values, found.steps, out)
        bounds = self._usual_limits if out is None else limits(self._reference, error)
        over = statistics.sizes > bounds
        if found.frozen is not None:
            over[:, QUICK] |= found.frozen & (
                statistics.sizes[:, QUICK] > FROZEN_SHARE * bounds[..., QUICK, :]
            )
        if not (convicts or np.count_nonzero(over)):
            return None

        out = np.zeros(residuals.shape, bool) if out is None else out
        bounds = np.broadcast_to(bounds, over.shape)
        over &= ~out[:, None]
        heard = over[:, JUMP].any(axis=1) | over.any(axis=(1, 2)) & (frames % HEARING_INTERVAL == 0)
        released = (causes > 0) & self._recovered(batch, frames, found, statistics, bounds)
        causes, again = causes.copy(), np.zeros(batch.size, bool)
        for row in np.flatnonzero(heard | released.any(axis=1)):
            if again[row]:
                continue
            asset = batch.assets[row]
            if released[row].any():
                causes[row, released[row]] = Cause.NONE
            else:
                frozen = found.frozen[row] if found.frozen is not None else np.zeros_like(out[row])
                verdicts = self._judge.hear(
                    Case(
                        Statistics(*(part[row] for part in statistics)),
                        *(part[row] for part in (bounds, over, expected, found.steps, out)),
                        frozen,
                    )
                )
                if not verdicts.any():
                    continue
                causes[row] += verdicts
                self._convicted_at[asset, verdicts > 0] = frames[row]
            self._causes[asset] = causes[row]
            self._residuals.rewind(asset, statistics, row, causes[row] > 0)
            again[row + 1 :] |= batch.assets[row + 1 :] == asset
        return causes, again

    def _recovered(
        self,
        batch: Batch,
        frames: np.ndarray,
        found: Findings,
        statistics: Statistics,
        bounds: np.ndarray,
    ) -> np.ndarray:
        served = frames[:, None] - batch.read(self._convicted_at)
        recovered = (
            (served >= SHORTEST_SENTENCE)
            # A stuck sensor is right whenever the truth passes by.
            & (found.rests < served)
            & (np.abs(statistics.residuals) < RELEASE * bounds[:, SLOW])
            & (statistics.sizes[:, QUICK] < RELEASE * bounds[:, SLOW])
            & (statistics.sizes[:, NOISE] < RELEASE * bounds[:, NOISE])
        )
        return recovered if found.absent is None else recovered & ~found.absent
