"""A model's inputs: the sensors' z-scores (channels), their recent past, and the time of day.

The past is an exponentially weighted moving average (EWMA) for each time constant, normalised by
its total weight so that it is unbiased from the first frame:

    sum = exp(-elapsed / span) * sum + w * x,   weight likewise,   average = sum / weight

A frame's weight w is that of the time since the previous frame, and 1 for one period. After a long
gap it is 1 too, since the frame says nothing of the gap: that share of the average stays unfilled.

The channels and their averages are the *signals*, numbered in that order. For a plant with dead
time, some of them are also given as they were a fixed time ago (see `edge.engine.delays`).

The time of day is a Fourier series: a sine and a cosine for each harmonic.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from edge.batch import Batch
from edge.engine.delays import DelayLine
from edge.memory import Memory
from edge.monitor.filters import LONGEST_GAP
from edge.tracing.arrays import primitive

DAY = 86400.0
# Every zone changes its offset on a quarter of an hour.
QUARTER = 900.0


class Features:
    """Columns: C channels; for each span, C moving averages less the channels; each delayed signal
    less its channel; then the sines. `delays` are pairs of a signal and seconds.

    An average is over what has been seen, so on an asset's first frame, and after a long gap, it
    equals the channel and its feature is zero: the model then answers as for a steady plant. So is
    the feature of a delay that reaches back to a time without frames.
    """

    def __init__(
        self,
        channels: int,
        spans: np.ndarray,
        harmonics: np.ndarray,
        period: float,
        timezone: str,
        memory: Memory,
        delays: Sequence[tuple[int, float]] = (),
    ) -> None:
        self._rates = -1 / spans[:, None]
        self._period = period
        self._newest = 1 - np.exp(-period / spans)  # one frame's share of a full average
        self._zone = ZoneInfo(timezone)
        self._frequencies = np.repeat(harmonics, 2) * 2 * np.pi / DAY
        self._phases = np.tile([0, np.pi / 2], len(harmonics))
        self._sums = memory.allocate("moving_sums", len(spans), channels + 1)
        self._delays_at = channels * (1 + len(spans))
        self._waves_at = self._delays_at + len(delays)
        self._line = None
        if delays:
            self._delayed, seconds = map(np.array, zip(*delays, strict=True))
            # Each signal's unfilled share passes through the line beside it.
            _, first, columns = np.unique(self._delayed, return_index=True, return_inverse=True)
            columns = np.concatenate((first[columns], first[columns] + len(delays)))
            self._line = DelayLine(columns, np.tile(seconds / period, 2), memory.section("delays"))
        self.width = self._waves_at + len(self._phases)

    def step(
        self,
        batch: Batch,
        times: np.ndarray,
        elapsed: np.ndarray,
        channels: np.ndarray,
        uncertainty: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """A row of features for each row of finite channels, and the unfilled share of each average
        and then of each delay. A channel with an `uncertainty` leaves a delay unfilled by as much.
        """
        count = channels.shape[1]
        features = np.empty((batch.size, self.width), np.float32, like=channels)
        features[:, :count] = channels
        empty = np.empty((batch.size, 0))
        if self._rates.size:
            # A frame weighs as the time that it covers, so a burst does not outvote an hour.
            terms = np.ones((batch.size, 1, count + 1), like=channels)
            terms[:, 0, :count] = channels
            covered = np.where(elapsed > LONGEST_GAP * self._period, self._period, elapsed)
            weights = 1e-6 - np.expm1(covered[:, None, None] * self._rates) / self._newest[:, None]
            keep = np.exp(elapsed[:, None, None] * self._rates)
            sums = batch.scan(self._sums, keep, terms * weights)
            past = sums[:, :, :count] / sums[:, :, count:] - channels[:, None]
            features[:, count : self._delays_at] = past.reshape(batch.size, -1)
            empty = 1 - sums[:, :, count] * self._newest
        if self._line:
            averages, own = np.divmod(self._delayed, count)
            present = features[:, own]
            signals = features[:, self._delayed] + present * (averages > 0)
            shares = np.hstack((np.zeros((batch.size, 1)), empty))[:, averages]
            if uncertainty is not None:
                shares = np.fmax(shares, np.minimum(uncertainty[:, own], 1))
            then, known = self._line.step(
                batch, elapsed / self._period, np.hstack((signals, shares))
            )
            half = len(own)
            signals, shares, known = then[:, :half], then[:, half:], known[:, :half]
            features[:, self._delays_at : self._waves_at] = (signals - present) * known
            empty = np.hstack((empty, np.where(known, shares, 1.0)))
        if self._phases.size:
            angles = _local(self._zone, times)[:, None] * self._frequencies + self._phases
            features[:, self._waves_at :] = np.sin(angles)
        return features, empty

    def at_time_of_day(self, features: np.ndarray, seconds: float) -> np.ndarray:
        """A copy of some rows of features, moved to this many seconds after midnight."""
        moved = features.copy()
        moved[:, self._waves_at :] = np.sin(seconds * self._frequencies + self._phases)
        return moved


@primitive
def _local(zone: ZoneInfo, times: np.ndarray) -> np.ndarray:
    return np.array([time + _utc_offset(zone, time // QUARTER) for time in times.tolist()])


@lru_cache(maxsize=1024)
def _utc_offset(zone: ZoneInfo, quarter: float) -> float:
    offset = datetime.fromtimestamp(quarter * QUARTER, zone).utcoffset()
    return offset.total_seconds() if offset else 0.0
