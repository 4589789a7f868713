"""The real error of each virtual sensor, from whatever true readings still arrive.

Errors here are always the uncorrected estimate's, so spot corrections cannot flatter them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge.batch import Batch, Memory
from edge.sensor import Sensor

# Recent error is a mean over this many periods or, for rarer readings, this many readings.
RECENT_PERIODS = 300
RECENT_READINGS = 15
# In units of the promised error: where a sensor has strayed, and where it is back.
STRAYED = 1.75
BACK = 1.25
# No reading counts for more than this many promised errors, so one spike proves nothing.
WORST = 5.0
# Evidence, from 0 to 1, that clears an estimate in a mode that the model was not trained on.
ENOUGH = 0.5


@dataclass(frozen=True)
class Findings:
    strayed: np.ndarray  # [B, V] true readings show the estimate to be out of tolerance
    weights: np.ndarray  # [B, V] the share of the recent past that each reading speaks for
    ratios: np.ndarray  # [B, V] its squared error over the promised one


class Shadow:
    def __init__(self, virtual: Sequence[Sensor], period: float, memory: Memory) -> None:
        self._virtual = virtual
        self._period = period
        # With a fixed count of physical sensors the trainer may promise less than the tolerance.
        self._promised = np.array(
            [
                max(s.tolerance or 0.0, s.error or 0.0, 1e-6 * s.deviation) / s.deviation
                for s in virtual
            ]
        )
        self._totals = memory.allocate("shadow_totals", 2, len(virtual))
        self._since = memory.allocate("shadow_since", len(virtual))
        self._since_before = memory.allocate("shadow_since_before", len(virtual))
        self._recent = memory.allocate("shadow_recent", len(virtual))
        self._strayed = memory.allocate("shadow_strayed", len(virtual))
        self._proof = memory.allocate("shadow_proof", 2, len(virtual))

    def step(self, batch: Batch, elapsed: np.ndarray, errors: np.ndarray) -> Findings:
        """`errors` [B, V] are in deviations, and NaN where there is nothing to compare."""
        read = ~np.isnan(errors)
        squares = np.where(read, errors, 0.0) ** 2
        batch.scan(self._totals, 1.0, np.stack((squares, read), axis=1))

        since = batch.scan(self._since, ~read, elapsed[:, None] * ~read)
        waited = batch.previous(self._since_before, since) + elapsed[:, None]
        periods = np.maximum(waited / self._period, 1)
        weights = read * np.minimum(periods / RECENT_PERIODS, 1 / RECENT_READINGS)
        ratios = np.minimum(squares / self._promised**2, WORST**2)
        recent = batch.scan(self._recent, 1 - weights, weights * ratios)
        strayed = batch.hold(self._strayed, recent, (recent > STRAYED**2) | (recent < BACK**2))
        return Findings(strayed > STRAYED**2, weights, ratios)

    def proven(self, batch: Batch, findings: Findings, doubted: np.ndarray) -> np.ndarray:
        """[B, V] whether readings taken since the doubt began show the promise to hold."""
        weights = findings.weights * doubted
        keep = ((1 - weights) * doubted)[:, None]
        proof = batch.scan(
            self._proof, keep, np.stack((weights * findings.ratios, weights), axis=1)
        )
        return (proof[:, 1] > ENOUGH) & (proof[:, 0] <= proof[:, 1])

    def report(self, asset: int) -> dict[str, dict[str, float | int | None]]:
        """RMS error so far, in each sensor's unit, of the sensors that have been heard."""
        return {
            sensor.name: {
                "readings": int(count),
                "error": float(np.sqrt(squares / count) * sensor.deviation),
                "tolerance": sensor.tolerance,
            }
            for sensor, squares, count in zip(self._virtual, *self._totals[asset], strict=True)
            if count
        }
