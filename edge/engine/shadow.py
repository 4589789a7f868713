"""The real error of each virtual sensor, from whatever true readings still arrive.

Running with the virtual sensors still plugged in is called a shadow run. Their recent error is an
exponentially weighted moving average (EWMA) of squared errors, with hysteresis on its limit:

    recent = (1 - w) * recent + w * (error / promised error)^2

Errors here are always the uncorrected estimate's, so corrections cannot flatter them. Nor can
screening: a disputed reading counts in the total error. But a run of equal readings is kept apart
until it ends, so that all of it can be discarded if the channel turns out to be stuck.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge.batch import Batch, Memory
from edge.engine.screening import Screened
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
        self._promised = np.array([sensor.promise / sensor.deviation for sensor in virtual])
        # The sum of squared errors, their count and the recent error, before the present run.
        self._sums = memory.allocate("shadow_sums", 3, len(virtual))
        # When it ends, the run makes each sum (1 - lost) * sum + added. This holds (lost, added).
        self._run = memory.allocate("shadow_run", 2, 3, len(virtual))
        self._run_before = memory.allocate("shadow_run_before", 2, 3, len(virtual))
        self._run_disputed = memory.allocate("shadow_run_disputed", len(virtual))
        self._latched = memory.allocate("shadow_latched", len(virtual))
        self._since_doubt = memory.allocate("shadow_since_doubt", 2, len(virtual))

    def step(self, batch: Batch, screened: Screened, comparable: np.ndarray) -> Comparison:
        """Compares the readings with the estimates that are `comparable`."""
        settings = self._settings
        read = ~np.isnan(screened.errors) & comparable
        squares = np.where(read, screened.errors, 0.0) ** 2
        periods = np.maximum(screened.gaps / self._period, 1)
        weights = np.minimum(periods / settings.recent_periods, 1 / settings.recent_readings)
        weights *= read & ~screened.wild
        ratios = np.minimum(squares / self._promised**2, settings.largest_error**2)

        terms = np.zeros((batch.size, *self._run.shape[1:]))
        terms[:, 0, 2], terms[:, 1] = weights, np.stack((squares, read, weights * ratios), axis=1)
        goes_on = ~(screened.changed | screened.stuck)[:, None, None]
        run = batch.scan(self._run, (1 - terms[:, :1]) * goes_on, terms)
        ended = batch.previous(self._run_before, run) * screened.changed[:, None, None]
        sums = batch.scan(self._sums, 1 - ended[:, 0], ended[:, 1])
        batch.hold(self._run_disputed, screened.wild, ~np.isnan(screened.errors))
        recent = (1 - run[:, 0, 2]) * sums[:, 2] + run[:, 1, 2]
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
        totals = self._sums[asset] + self._run[asset, 1] * (1 - self._run_disputed[asset])
        return {
            sensor.name: {
                "readings": int(count),
                "error": float(np.sqrt(squares / count) * sensor.deviation),
                "tolerance": sensor.tolerance,
            }
            for sensor, squares, count in zip(self._virtual, *totals[:2], strict=True)
            if count
        }
