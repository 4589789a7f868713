"""The moving averages that the monitor keeps of each asset, and the distances made of them.

Every average is an exponentially weighted moving average (EWMA). They advance once in each period
of the history, however often frames come. The trainer sets its limits with this same code.

A distance treats each whitened coordinate w as Student's t with n degrees of freedom, so that one
sensor's spike counts for less than several sensors out of line:

    distance = sum of n * log(1 + w^2 / n)        the squared Mahalanobis distance, for small w

The anomaly statistic is the mean of two logarithms: of the innovation's distance, smoothed, and of
the distance of the innovation's EWMA.
"""

from typing import NamedTuple, Self

import numpy as np

from edge.batch import Batch, pick
from edge.memory import Memory
from edge.monitor.model import INNOVATION, LEVEL, MEAN_INNOVATION, SHIFT
from edge.monitor.settings import MonitorSettings
from edge.tracing.arrays import speculate

ANOMALY = 0  # the column of the anomaly statistic, before those of SHIFT and LEVEL

# All in periods.
LONGEST_GAP = 4.5  # after a longer one, the previous frame says nothing of the next
_ON_TIME = 0.75  # a frame that comes this long after the last is a period's frame, with jitter
# Frames that come this close together, and within half a second, are a backlog that arrives
# without its times. Each is then a period's frame too.
_BURST, _BURST_SECONDS = 0.05, 0.5


class Timing(NamedTuple):
    """The timing of each frame, in periods of the history. Arrays are [frames]."""

    periods: np.ndarray  # the time that it covers; a long gap counts as one period
    due: np.ndarray  # whether it is the period's sample, which advances the averages
    after_gap: np.ndarray
    elapsed: np.ndarray  # the time since the previous frame, even in a backlog; at most 1


class Pace:
    """Picks one frame in each period, so that a verdict does not depend on the frame rate."""

    def __init__(self, period: float, memory: Memory) -> None:
        self._period, self._burst = period, min(_BURST, _BURST_SECONDS / period)
        self._phase = memory.allocate("phase")

    def step(self, batch: Batch, elapsed: np.ndarray) -> Timing:
        """`elapsed` is the seconds since the asset's previous frame."""
        periods = elapsed / self._period
        taken = np.minimum(periods, 1)
        after_gap = periods > LONGEST_GAP
        speculate(after_gap)
        periods[after_gap | (periods < self._burst)] = 1
        due = periods >= _ON_TIME
        if not due.all():
            phase = batch.scan(self._phase, 1.0, periods * ~due) + 1e-6
            due |= phase % 1 < periods
        return Timing(periods, due, after_gap, taken)


class Bias:
    """A slow EWMA of P values for each mode, which starts as their plain mean."""

    def __init__(self, modes: int, count: int, memory: Memory, span: float, prior: float) -> None:
        """With fewer than `prior` frames, the shrunk mean counts the missing ones as 0."""
        self._modes, self._span, self._prior = np.arange(modes)[:, None, None], span, prior
        self._sums = memory.allocate("sums", modes, 2, count)  # of values, and of weights

    @classmethod
    def of_plant(cls, modes: int, count: int, memory: Memory, settings: MonitorSettings) -> Self:
        """The model's bias. It starts slowly, so that a fault soon after a start is not learnt."""
        return cls(modes, count, memory, settings.bias_span, settings.bias_span / 2)

    @classmethod
    def of_residuals(
        cls, modes: int, count: int, memory: Memory, settings: MonitorSettings
    ) -> Self:
        """Each sensor's offset from what the others expect of it, which corrects its stand-in."""
        return cls(modes, count, memory, settings.bias_span, 2 * settings.drift_span)

    def step(
        self, batch: Batch, modes: np.ndarray, values: np.ndarray, learn: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean before each frame, and the same shrunk towards 0 while it rests on few frames.

        `learn` is [frames, P] or [frames, 1], and says which `values` go into the mean.
        """
        terms = np.ones((batch.size, 1, 2, values.shape[1]), like=values)
        terms[:, 0, 0] = values
        weights = learn[:, None, None]
        if len(self._modes) > 1:
            weights = weights & (self._modes == modes[:, None, None, None])
        sums = batch.lagged(self._sums, 1 - weights / self._span, weights * terms)
        total, weight = pick(sums, modes).swapaxes(0, 1)
        return total / (weight + 1), total / np.maximum(weight, self._prior)

    def forget(self, asset: int, column: int) -> None:
        """Sets one value's mean to 0 in every mode."""
        self._sums[asset, :, 0, column] = 0

    def set(self, asset: int, mode: int, values: np.ndarray) -> None:
        """Replaces one mean, as if it had just been measured."""
        self._sums[asset, mode, 0], self._sums[asset, mode, 1] = self._prior * values, self._prior


class Filters:
    """The short averages. They start afresh after a gap and on a change of mode."""

    def __init__(self, count: int, memory: Memory, settings: MonitorSettings) -> None:
        self._settings = settings
        self._rates = 1 / np.array([settings.drift_span, settings.fast_span, settings.drift_span])
        self._mode = memory.allocate("mode")  # from 1; 0 makes the next frame start afresh
        self._age = memory.allocate("age", count)
        self._past = memory.allocate("past", 2, count)
        self._averages = memory.allocate("averages", 3, count)  # SHIFT, MEAN_INNOVATION, LEVEL
        self._smoothed = memory.allocate("smoothed")

    def restarts(self, batch: Batch, timing: Timing, modes: np.ndarray) -> np.ndarray:
        """Which frames have no usable past."""
        before = batch.lagged(self._mode, ~timing.due, timing.due * (modes + 1.0))
        speculate(restarts := timing.after_gap | (before != modes + 1))
        return restarts

    def regressors(
        self,
        batch: Batch,
        due: np.ndarray,
        restarts: np.ndarray,
        values: np.ndarray,
        bias: np.ndarray,
    ) -> np.ndarray:
        """[frames, 3 P]: the previous values, their EWMA, and the bias.

        `restarts` is [frames, P] or [frames, 1]: the values whose EWMA forgets what went before.
        """
        sampled = due[:, None]
        age = batch.scan(self._age, ~(restarts & sampled), np.broadcast_to(sampled, values.shape))
        rates = np.empty((batch.size, 2, values.shape[1]), like=values)
        rates[:, 0], rates[:, 1] = sampled, sampled / age.clip(1, self._settings.fast_span)
        past = batch.lagged(self._past, 1 - rates, rates * values[:, None])
        return np.concatenate((past.reshape(batch.size, -1), bias), axis=1)

    def vectors(
        self,
        batch: Batch,
        timing: Timing,
        restarts: np.ndarray,
        values: np.ndarray,
        mean: np.ndarray,
        innovations: np.ndarray,
    ) -> np.ndarray:
        """[4, frames, P]: the model's vectors up to LEVEL. `mean` is the unshrunk bias."""
        vectors, due = np.empty((4, *values.shape), like=values), timing.due
        # Over several periods, the variance of a step grows in proportion.
        scale = ~restarts / np.sqrt(np.maximum(timing.periods, 1))
        vectors[INNOVATION] = vectors[MEAN_INNOVATION] = innovations * scale[:, None]
        vectors[SHIFT], vectors[LEVEL] = values - mean, values
        rates = (due[:, None] * self._rates)[:, :, None]
        keep = (1 - rates) * ~(restarts & due)[:, None, None]
        averages = batch.scan(self._averages, keep, rates * vectors[SHIFT:].swapaxes(0, 1))
        vectors[SHIFT:] = averages.swapaxes(0, 1)
        return vectors

    def statistics(
        self,
        batch: Batch,
        due: np.ndarray,
        restarts: np.ndarray,
        whitened: np.ndarray,
        count: np.ndarray | int,
    ) -> np.ndarray:
        """[3, frames]: the anomaly statistic, and the logarithms of the SHIFT and LEVEL distances,
        each per sensor. `whitened` is [4, frames, P], and is 0 for all but `count` sensors."""
        freedom = self._settings.tail_freedom
        # The small term keeps frames in which nothing moved from pulling the logarithm far down.
        logs = np.log(np.log1p(whitened**2 / freedom).sum(axis=2) * freedom / count + 0.01)
        # The level is an average, which has no spikes to discount, so its distance is Gaussian.
        logs[LEVEL] = np.log((whitened[LEVEL] ** 2).sum(axis=1) / count + 0.01)
        rate = due * (2 / self._settings.fast_span)
        keep = (1 - rate) * ~(restarts & due)
        smoothed = batch.scan(self._smoothed, keep, rate * ~restarts * logs[INNOVATION])
        return np.array(
            ((smoothed + logs[MEAN_INNOVATION]) / 2, logs[SHIFT], logs[LEVEL]), like=logs
        )

    def restart(self, asset: int) -> None:
        """Makes the asset's next frame start afresh."""
        self._mode[asset] = 0

    def forget_shift(self, asset: int, bias: np.ndarray) -> None:
        """Clears the traces of a past anomaly from the averages that drift is measured on."""
        self._averages[asset, SHIFT - 1], self._averages[asset, LEVEL - 1] = 0, bias
