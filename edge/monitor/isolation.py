"""Fault isolation: the one sensor, if any, that explains a disagreement alone.

A sensor's residual is its reading less what the others expect of it. Its reconstruction-based
contribution (RBC) is by how much a squared Mahalanobis distance falls when the reading is replaced
by that expectation. RBC is taken of the innovation, which shows a jump, and of the recent shift,
which shows a fault that grows. A sensor is faulty if

1. its residual is large enough to matter, and its RBC is over its limit or its residual has been
   unusually large for longer than it ever was;
2. without it, the distance is an ordinary one;
3. it explains more than any other sensor does, by a clear likelihood ratio, or it is frozen; and
4. it has been among the leading contributors for as long as the plant has been abnormal.

Whatever fails these tests is left to the anomaly and drift alarms, as a fault of the process.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge.batch import Batch
from edge.events import Severity
from edge.memory import Memory
from edge.monitor.model import ABSENT, INNOVATION, SHIFT, MonitorModel
from edge.monitor.rules import Cause, Checks
from edge.monitor.settings import MonitorSettings
from edge.sensor import Sensor

TESTED = slice(INNOVATION, SHIFT + 1)  # the two vectors whose RBC is taken
_LEADING = 0.5  # the share of the largest contribution that puts a sensor among the leaders
_ALARM = 2  # a residual over this many times its limit is an alarm, and not a notice
_OTHERS_LED = 3  # test 4 allows this many recent frames to have had other leaders

# What is remembered of each sensor: counts of recent frames, and one flag.
_LED_BY_OTHERS, _JUMPS, _EXCEEDED, _STOPPED_IN_ALARM = range(4)


class Evidence(NamedTuple):
    """Arrays are [frames, sensors], after an axis for the two tested vectors where there is one."""

    contributions: np.ndarray  # [2, frames, sensors] RBC
    distances: np.ndarray  # [2, frames] squared Mahalanobis distances
    residuals: np.ndarray
    errors: np.ndarray  # the standard deviation of a sound sensor's residual
    offsets: np.ndarray  # the part of what is expected that was learnt since training
    model: MonitorModel  # that they were measured against

    @property
    def excess(self) -> np.ndarray:
        """The residual with or without the learnt offset, whichever is smaller."""
        trained = self.residuals + self.offsets
        return np.where(np.abs(trained) < np.abs(self.residuals), trained, self.residuals)

    @property
    def excess_size(self) -> np.ndarray:
        """The absolute value of `excess`."""
        return np.minimum(np.abs(self.residuals + self.offsets), np.abs(self.residuals))


def exceedance_rate(settings: MonitorSettings) -> float:
    """The newest frame's weight in the EWMA of how often a residual is unusually large."""
    return 1 / settings.settling_time


class Isolation:
    """Finds faulty sensors, and says when they agree with the others again."""

    def __init__(
        self, settings: MonitorSettings, sensors: Sequence[Sensor], memory: Memory
    ) -> None:
        self._settings = settings
        self._rates = np.array([4, 1, 1, 0])[:, None] * exceedance_rate(settings)
        # A switch that contradicts the other sensors is far more often right than broken.
        self._measuring = np.array([sensor.kind != "state" for sensor in sensors])
        self.causes = memory.allocate("causes", len(sensors), dtype=np.int8)
        self._lately = memory.allocate("lately", 4, len(sensors))
        self._previous = memory.allocate("previous_residuals", len(sensors))
        self._recent = memory.allocate("recent_residuals", len(sensors))

    def jumps(self, evidence: Evidence) -> np.ndarray:
        """Which sensors' innovations are over their limits."""
        return evidence.contributions[INNOVATION] > evidence.model.sensor_limits[INNOVATION]

    def find(
        self,
        batch: Batch,
        due: np.ndarray,
        abnormal: np.ndarray,
        in_alarm: np.ndarray,
        evidence: Evidence,
        checks: Checks,
    ) -> np.ndarray | None:
        """[frames, sensors] the Cause of each new fault, or None if there can be none.

        `abnormal` frames are over the anomaly limit, and those `in_alarm` are in such an episode.
        """
        settings, sampled, model = self._settings, due[:, None], evidence.model
        keep = 1 - sampled[:, None] * self._rates
        before = batch.before(self._previous, evidence.residuals, sampled)
        size = evidence.excess_size
        large = (size > self._least_faults(evidence)) & (checks.codes != ABSENT)
        exceeds = large & (size > model.usual_residuals * evidence.errors)
        large &= (evidence.errors < settings.checkable_error) & self._measuring
        if not (abnormal.any() or in_alarm.any() or (large | exceeds | checks.stuck).any()):
            keep = keep * np.ones(len(self._measuring))
            keep[:, _STOPPED_IN_ALARM] = checks.rests > 0
            batch.scan(self._lately, keep, np.zeros(keep.shape))
            return None
        contributions = evidence.contributions
        leading = contributions >= _LEADING * contributions.max(axis=2, keepdims=True)
        rest = evidence.distances[:, :, None] - contributions
        alone = rest < model.distance_limits.reshape(2, -1, 1)
        count = contributions.shape[2]
        second = np.sort(contributions, axis=2)[:, :, max(count - 2, 0), None]
        misfit = np.maximum(rest / np.reshape(model.count, (-1, 1)), 1)
        best = contributions - second > settings.isolation_margin * misfit
        sudden = np.abs(evidence.residuals - before) > size / 2
        jumped = sudden & large & exceeds & alone[INNOVATION] & best[INNOVATION]

        others_lead = abnormal[:, None] & ~(leading.any(axis=0) & alone[SHIFT])
        keep = keep * np.ones(count)
        keep[in_alarm, _LED_BY_OTHERS], keep[:, _STOPPED_IN_ALARM] = 1, checks.rests > 0
        counted = np.stack((others_lead, jumped, exceeds, exceeds), axis=1) * sampled[:, None]
        counted[:, _STOPPED_IN_ALARM] = in_alarm[:, None] & (checks.rests == 0)
        others_led, jumps, exceeded, stopped = batch.scan(self._lately, keep, counted).swapaxes(
            0, 1
        )

        lasting = exceeded * self._rates[_EXCEEDED] > model.exceedance_limits
        over = (contributions > model.sensor_limits.reshape(2, -1, count)) | lasting
        shifted = large & over[SHIFT] & alone[SHIFT] & leading[SHIFT]
        # Of two sensors that explain a shift equally well, the one that jumped is at fault.
        jumped_most = (jumps > 0.25) & (
            jumps >= (jumps * leading[SHIFT]).max(axis=1, keepdims=True)
        )
        # A jump counts if the frame is abnormal, or if it is the third: one spike makes two jumps.
        disagrees = jumped & over[INNOVATION] & (abnormal[:, None] | (jumps > 2.5))
        disagrees |= shifted & alone[INNOVATION] & (best[SHIFT] | jumped_most)
        # A suspect that has stopped moving is blamed, however well another sensor explains things.
        frozen = checks.frozen & (shifted | large & over[INNOVATION] & leading[INNOVATION])
        consistent = others_led < _OTHERS_LED
        disagrees &= consistent & ~frozen.any(axis=1, keepdims=True)
        # A reading that stopped during an alarm is more likely a valve at its end than a fault.
        stuck = (frozen & consistent | checks.stuck) & (stopped < 0.5)
        causes = np.where(stuck, np.int8(Cause.STUCK), disagrees * np.int8(Cause.DISAGREES))
        return causes * (sampled & (batch.read(self.causes) == 0))

    def follow(
        self, batch: Batch, due: np.ndarray, evidence: Evidence, checks: Checks
    ) -> tuple[np.ndarray, np.ndarray]:
        """The Severity of each sensor's disagreement, and which clearly agree with the rest."""
        rate = due[:, None] * (2 / self._settings.fast_span)
        limits = self._residual_limits(evidence)
        residuals = evidence.excess.clip(-4 * limits, 4 * limits)
        recent = batch.scan(self._recent, 1 - rate, rate * residuals)
        # A frozen sensor agrees whenever the true value passes by.
        agrees = (np.abs(recent) < self._settings.clear_below * limits) & ~checks.frozen
        severity = (np.abs(residuals) > limits) * (1 + (np.abs(recent) > _ALARM * limits))
        return np.where(checks.stuck, Severity.MEDIUM, severity).astype(np.int8), agrees

    def isolate(self, asset: int, causes: np.ndarray, residuals: np.ndarray) -> None:
        """Takes the sensors that have a cause out of use."""
        found = causes > 0
        self.causes[asset, found], self._recent[asset, found] = causes[found], residuals[found]
        self._lately[asset, :_STOPPED_IN_ALARM] = 0
        # Another sensor that disagrees straight away points to the process, not to two faults.
        self._lately[asset, _LED_BY_OTHERS, ~found] = 4 * _OTHERS_LED

    def is_slight(self, evidence: Evidence, row: int, sensor: int) -> bool:
        """Whether a sensor has only slowly come to be a little off, which is a notice."""
        small = evidence.excess_size <= _ALARM * self._residual_limits(evidence)
        return bool(small[row, sensor] and not self.jumps(evidence)[row, sensor])

    def _residual_limits(self, evidence: Evidence) -> np.ndarray:
        usual = evidence.model.usual_residuals * evidence.errors
        return np.maximum(self._least_faults(evidence), usual)

    def _least_faults(self, evidence: Evidence) -> np.ndarray:
        return np.maximum(self._settings.least_fault, 2 * evidence.errors)
