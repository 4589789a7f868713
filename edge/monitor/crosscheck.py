"""Faults that only the other sensors can show: bias, slow drift, noise, and a rest out of turn.

A sensor whose residual passes a limit gets a hearing, and stays convicted until it agrees again.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from edge.batch import Batch, Memory
from edge.monitor.blame import Case, Judge
from edge.monitor.redundancy import Redundancy
from edge.monitor.residuals import JUMP, NOISE, QUICK, SLOW, STANDING, Residuals, limits, untainted
from edge.monitor.symptoms import Cause, Findings
from edge.sensor import Sensor

# A sensor is taken back below this share of its limits, and no sooner than the averages can tell.
RELEASE, SHORTEST_SENTENCE = 0.6, 8
# A plant-wide upset passes limits for long, so averages get a hearing once in this many frames.
HEARING_INTERVAL = 4
# A sensor that has rested for longer than ever is held to this share of its limit.
FROZEN_SHARE = 0.4
# Disagreement that began with a plant-wide leap is the plant's, until it pauses for this long.
AFTERMATH = 48


class Rulings(NamedTuple):
    causes: np.ndarray  # [B, P] the Cause for which each sensor stands convicted
    standing: np.ndarray  # [B, P] for a sensor that is out, its residual while it was sound
    outdated: np.ndarray  # [B] rows that were worked out before an earlier row's verdict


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
        self._upset_until = memory.allocate("monitor.upset_until")
        # Among leaps that no sensor explains, one that a sensor does explain is chance.
        self._rough_until = memory.allocate("monitor.rough_until")

    def step(self, batch: Batch, frames: np.ndarray, found: Findings) -> Rulings | None:
        """None if every sensor is present and none stands convicted.

        A verdict changes the residuals of later rows, so those are worked out again after it.
        """
        rulings = self._run(batch, frames, found)
        if rulings is None:
            return None
        rows = np.flatnonzero(rulings.outdated)
        while rows.size:
            later = self._run(Batch(batch.assets[rows]), frames[rows], found.of(rows))
            rulings.causes[rows], rulings.standing[rows] = later[:2] if later else (0, 0)
            rows = rows[later.outdated] if later else rows[:0]
        return rulings

    def _run(self, batch: Batch, frames: np.ndarray, found: Findings) -> Rulings | None:
        """Runs as if no verdict fell, then gives each asset its first."""
        causes, out = batch.read(self._causes), found.absent
        if np.count_nonzero(causes):
            out = causes > 0 if out is None else out | (causes > 0)
        expected, error = self._redundancy.expect(found.values, out)
        residuals = found.values - expected
        if found.absent is not None:
            residuals[found.absent] = 0
        statistics = self._residuals.step(batch, residuals, found.values, found.steps, out)
        bounds = self._usual_limits if out is None else limits(self._reference, error)
        over = statistics.sizes > bounds
        if found.frozen is not None:
            lowered = FROZEN_SHARE * bounds[..., QUICK, :]
            over[:, QUICK] |= found.frozen & (statistics.sizes[:, QUICK] > lowered)
        if out is None and not np.count_nonzero(over):
            return None

        none = np.zeros(residuals.shape, bool)
        out, frozen = (none if mask is None else mask for mask in (out, found.frozen))
        bounds, over = np.broadcast_to(bounds, over.shape), over & ~out[:, None]
        cases = Case(*statistics, bounds, over, expected, found.steps, out, frozen)
        rulings = Rulings(causes.copy(), statistics.averages[:, STANDING], none[:, 0].copy())
        heard = over[:, JUMP].any(axis=1) | over.any(axis=(1, 2)) & (frames % HEARING_INTERVAL == 0)
        released = self._released(batch, frames, found, cases) & (causes > 0)
        for row in np.flatnonzero(heard | released.any(axis=1)):
            if rulings.outdated[row]:
                continue
            asset, case = batch.assets[row], Case(*(part[row] for part in cases))
            if self._rule(asset, frames[row], case, released[row]):
                rulings.causes[row] = self._causes[asset]
                rulings.outdated[row + 1 :] |= batch.assets[row + 1 :] == asset
        return rulings

    def _rule(self, asset: int, frame: float, case: Case, released: np.ndarray) -> bool:
        """Releases or convicts, and rewinds the asset to this frame. False if nothing changes."""
        causes = self._causes[asset]
        if released.any():
            causes[released] = Cause.NONE
        else:
            upset = frame < self._upset_until[asset]
            if upset or self._judge.is_upheaval(case):
                self._upset_until[asset] = frame + AFTERMATH
            rough = frame < self._rough_until[asset]
            verdicts = self._judge.hear(case, leaps=not rough)
            if case.over[JUMP].any() and not verdicts.any():
                self._rough_until[asset] = frame + AFTERMATH
            if upset and (rough or not case.over[JUMP].any()):
                verdicts *= verdicts != Cause.BIASED
            if not (guilty := verdicts > 0).any():
                return False
            causes += verdicts
            self._convicted_at[asset, guilty] = frame
            # A fault that took the slow average to find has spoilt the standing one too.
            standing = untainted(case.averages) * ~case.over[SLOW]
            case.averages[STANDING, guilty] = standing[guilty]
        # As the new witnesses see this frame, or the change of witnesses would pass for a leap.
        values, out = case.residuals + case.expected, case.out & ~released | (causes > 0)
        residuals = values - self._redundancy.expect(values[None], out[None])[0][0]
        self._residuals.rewind(asset, residuals, case.averages, causes > 0)
        return True

    def _released(
        self, batch: Batch, frames: np.ndarray, found: Findings, cases: Case
    ) -> np.ndarray:
        served = frames[:, None] - batch.read(self._convicted_at)
        bias = np.maximum(np.abs(cases.residuals), cases.sizes[:, QUICK])
        released = (
            (served >= SHORTEST_SENTENCE)
            # A stuck sensor is right whenever the truth passes by.
            & (found.rests < served)
            & (bias < RELEASE * cases.limits[:, SLOW])
            & (cases.sizes[:, NOISE] < RELEASE * cases.limits[:, NOISE])
        )
        return released if found.absent is None else released & ~found.absent
