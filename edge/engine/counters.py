"""A counter's rate, from totals that may glitch, dip, wrap or be reset.

    rate = (total - last accepted total) / hours between them

A total is accepted if it continues from the last accepted one: it has not fallen, nor risen
impossibly fast. Any other is withheld, because one reading cannot show whether the counter has been
reset or will return. It has been reset once it counts on from the new total, or stays there long.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge.batch import Batch
from edge.engine.settings import CounterSettings
from edge.memory import Memory
from edge.sensor import Sensor

HOUR = 3600.0


class Rates(NamedTuple):
    """Arrays are [frames, counters]."""

    per_hour: np.ndarray  # the latest rate; NaN if there is none
    measured: np.ndarray  # whether it is of this very frame
    ages: np.ndarray  # seconds since the last accepted total
    withheld: np.ndarray  # whether the last total was not accepted


class Counters:
    """Remembers each counter's last accepted total and its rate."""

    def __init__(
        self, counters: Sequence[Sensor], memory: Memory, settings: CounterSettings
    ) -> None:
        self._settings = settings
        self._stale_after = np.array([sensor.stale_after for sensor in counters])
        self._on_change = np.array([sensor.reports_changes for sensor in counters])
        # Per second. There is no limit until training has seen the rates.
        fastest = [sensor.usual_range[1] if sensor.mean > 0 else 0.0 for sensor in counters]
        self._limit = np.array([settings.rate_limit * rate / HOUR or np.inf for rate in fastest])
        # Each of these two holds totals, and then the times at which they were read.
        self._accepted = memory.allocate("accepted", 2, len(counters))
        self._reported = memory.allocate("reported", 2, len(counters))
        self._breaks = memory.allocate("breaks", len(counters))  # totals in a row that broke off
        self._withheld = memory.allocate("withheld", len(counters))
        self._rate = memory.allocate("rate", 2, len(counters))  # and the seconds that it spans

    def restart(self) -> None:
        """Takes the time since each last total as an outage."""
        for times in (self._accepted[:, 1], self._reported[:, 1]):
            times[times != 0] = 1

    def step(self, batch: Batch, now: np.ndarray, totals: np.ndarray) -> Rates:
        """`now` is each frame's time, which is far above zero."""
        read = np.isfinite(totals)
        rows = np.stack((totals, np.broadcast_to(now[:, None], totals.shape)), axis=1)
        reported = batch.before(self._reported, rows, read[:, None])
        rise, span = (rows - reported).swapaxes(0, 1)
        accepted, last = read, batch.read(self._accepted)
        broken = read & ~self._continues(rise, span, self._limit) | (batch.read(self._breaks) > 0)
        if broken.any():
            accepted = read.copy()
            for column in np.flatnonzero(broken.any(axis=0)).tolist():
                self._judge(batch, column, rows, accepted, rise, span)
            self._accepted[batch.assets] = last  # `hold` below goes over the same rows again
        withheld = batch.hold(self._withheld, read & ~accepted, read) > 0
        since = now[:, None] - batch.hold(self._accepted, rows, accepted[:, None])[:, 1]
        ages = np.where(since < 0, np.inf, since)

        # After an outage the rise says nothing of the present, so the rate is not yet known.
        recent = (span >= 0) & (span <= 2 * self._stale_after)
        measured = accepted & recent & (span > 0)
        span = np.where(measured, span, 0.0)
        update = np.stack((HOUR * np.where(measured, rise, 0) / (span + ~measured), span), axis=1)
        changed = measured | accepted & ~recent
        rate, span = batch.hold(self._rate, update, changed[:, None]).swapaxes(0, 1)
        # Where silence means "no change", a counter has since risen by less than its last step.
        slowing = self._on_change & (ages > span)
        rate = np.where(slowing, rate * span / np.where(slowing, ages, 1), rate)
        # An idle counter that is reset, as a daily total is at night, is still idle.
        ages[withheld & (rate == 0)] = 0
        return Rates(np.where(span > 0, rate, np.nan), measured, ages, withheld)

    @staticmethod
    def _continues(rise: np.ndarray, span: np.ndarray, limit: np.ndarray) -> np.ndarray:
        return (rise >= 0) & (rise / limit <= np.abs(span))

    def _judge(
        self,
        batch: Batch,
        column: int,
        rows: np.ndarray,
        accepted: np.ndarray,
        rise: np.ndarray,
        span: np.ndarray,
    ) -> None:
        """Decides on one counter's totals in turn, since each depends on the decisions before it.

        `rise` and `span` come in as since the previous total. They are corrected in place, as is
        `accepted`, for a total that continues from an earlier one.
        """
        for row in np.flatnonzero(accepted[:, column]).tolist():
            at, asset = (row, column), batch.assets[row]
            last, breaks = self._accepted[asset, :, column], self._breaks[asset, column]
            total, (gain, seconds) = rows[row, 0, column], rows[row, :, column] - last
            if not last[1] or self._continues(gain, seconds, self._limit[column]):
                rise[at], span[at], breaks = gain, seconds, 0
            else:
                # After a dip, which is a fall by less than half, the old total will soon be passed.
                counts_on = breaks and rise[at] > 0 and not last[0] / 2 < total < last[0]
                accepted[at] = counts_on or (breaks >= self._settings.reset_after and rise[at] >= 0)
                breaks = int(gain > 0) if accepted[at] else breaks + 1
            self._breaks[asset, column] = breaks
            if accepted[at]:
                last[:] = rows[row, :, column]
