"""The real error of each virtual sensor, from whatever true readings still arrive.

Running with the virtual sensors still plugged in is called a shadow run. Their recent error is an
exponentially weighted moving average (EWMA) of squared errors, with hysteresis on its limit:

    recent = (1 - w) * recent + w * (error / promised error)^2

Errors here are always the uncorrected estimate's, so corrections cannot flatter them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge.batch import Batch, Memory
from edge.engine.settings import ShadowSettings
from edge.sensor import Sensor


@dataclass(frozen=True)
class Comparison:
    """Estimates against true readings. Arrays are [frames, virtual sensors]."""

    out_of_tolerance: np.ndarray  # the recent error is over its limit
    weights: np.ndarray  # w above; 0 where there is no reading
    ratios: np.ndarray  # the squared error over the promised one


class Shadow:
    """Keeps each virtual sensor's total and recent error."""

    def __init__(
        self, virtual: Sequence[Sensor], period: float, memory: Memory, settings: ShadowSettings
    ) -> None:
        self._virtual, self._period, self._settings = virtual, period, settings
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
        self._latched = memory.allocate("shadow_latched", len(virtual))
        self._since_doubt = memory.allocate("shadow_since_doubt", 2, len(virtual))

    def step(self, batch: Batch, elapsed: np.ndarray, errors: np.ndarray) -> Comparison:
        """`errors` are in standard deviations, and NaN where there is nothing to compare."""
        settings = self._settings
        read = ~np.isnan(errors)
        squares = np.where(read, errors, 0.0) ** 2
        batch.scan(self._totals, 1.0, np.stack((squares, read), axis=1))

        since = batch.scan(self._since, ~read, elapsed[:, None] * ~read)
        waited = batch.previous(self._since_before, since) + elapsed[:, None]
        periods = np.maximum(waited / self._period, 1)
        weights = read * np.minimum(periods / settings.recent_periods, 1 / settings.recent_readings)
        ratios = np.minimum(squares / self._promised**2, settings.largest_error**2)
        recent = batch.scan(self._recent, 1 - weights, weights * ratios)
        decisive = (recent > settings.raise_above**2) | (recent < settings.clear_below**2)
        latched = batch.hold(self._latched, recent, decisive)
        return Comparison(latched > settings.raise_above**2, weights, ratios)

    def verified(self, batch: Batch, comparison: Comparison, doubtful: np.ndarray) -> np.ndarray:
        """Whether the readings since an estimate became `doubtful` show it to be right."""
        weights = comparison.weights * doubtful
        keep = ((1 - weights) * doubtful)[:, None]
        terms = np.stack((weights * comparison.ratios, weights), axis=1)
        ratio, weight = batch.scan(self._since_doubt, keep, terms).swapaxes(0, 1)
        return (weight > self._settings.verifying_weight) & (ratio <= weight)

    def report(self, asset: int) -> dict[str, dict[str, float | int | None]]:
        """RMS error so far, in each sensor's unit, of the sensors that have had a true reading."""
        return {
            sensor.name: {
                "readings": int(count),
                "error": float(np.sqrt(squares / count) * sensor.deviation),
                "tolerance": sensor.tolerance,
            }
            for sensor, squares, count in zip(self._virtual, *self._totals[asset], strict=True)
            if count
        }
