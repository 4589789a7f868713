"""The axes of a report's charts: a scale of numbers, and the timeline that all charts share."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import ArrayLike

from trainer.history.table import History

COLUMNS = 480  # horizontal positions in a chart, about two pixels each on a page
MAX_TICKS = 8
# A pause in the readings is a gap if it exceeds both this many sampling periods and this share of
# the time recorded.
GAP_PERIODS = 5
GAP_SHARE = 0.01
MINUTE, HOUR, DAY = 60, 3600, 86400
TICK_STEPS = (
    *(unit * n for unit in (1, MINUTE) for n in (1, 2, 5, 10, 15, 30)),
    *(HOUR * n for n in (1, 2, 3, 6, 12)),
    *(DAY * n for n in (1, 2, 4, 7, 14)),
)


class Tick(NamedTuple):
    """A labelled mark on an axis."""

    at: float  # percent of the way along the axis
    label: str


def round_step(least: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that is at least `least`.

    >>> round_step(0.03), round_step(2), round_step(600)
    (0.05, 2.0, 1000.0)
    """
    power = 10.0 ** int(np.floor(np.log10(least)))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


@dataclass(frozen=True)
class Scale:
    """A linear axis of numbers."""

    low: float
    high: float

    @classmethod
    def around(cls, values: np.ndarray) -> "Scale":
        """A scale that covers the finite values, except outliers that would flatten the rest."""
        values = values[np.isfinite(values)]
        if not values.size:
            return cls(0, 1)
        least, low, high, most = np.quantile(values, [0, 0.01, 0.99, 1])
        if reach := 2 * (high - low):
            least, most = max(least, low - reach), min(most, high + reach)
        margin = max(0.05 * (most - least) or 1, 1e-6 * abs(most))
        return cls(least - margin, most + margin)

    def percent(self, values: ArrayLike) -> np.ndarray:
        """Each value's position along the axis, clipped to 0 to 100."""
        return np.clip((np.asarray(values) - self.low) / (self.high - self.low) * 100, 0, 100)

    def ticks(self, most: int = 5, finest: float = 0) -> list[Tick]:
        """
        >>> Scale(-0.1, 0.3).ticks(2)
        [Tick(at=25.0, label='0.0'), Tick(at=75.0, label='0.2')]
        """
        step = round_step(max((self.high - self.low) / most, finest))
        values = np.arange(np.ceil(self.low / step), np.floor(self.high / step) + 1) * step + 0.0
        decimals = max(0, -int(np.floor(np.log10(step))))
        form = f",.{decimals}f" if 1e-6 < step < 1e7 else ".8g"
        return [Tick(round(float(self.percent(v)), 2), f"{v:{form}}") for v in values]


class Timeline:
    """Assigns each recorded row to a column of the chart, by its time and asset (its machine).

    The number of columns is fixed, so a chart's size does not grow with the rows. Long gaps are
    shortened, and several assets are drawn one after another.
    """

    def __init__(self, history: History, times: np.ndarray, assets: np.ndarray) -> None:
        self._history, self._zone = history, ZoneInfo(history.timezone)
        steps, recorded = np.diff(times), len(times) * history.period
        longest = max(GAP_PERIODS * history.period, GAP_SHARE * recorded)
        gaps = (steps > longest) | (np.diff(assets) != 0)
        steps[gaps] = min(GAP_SHARE * recorded, 0.2 * recorded / max(gaps.sum(), 1))
        along = np.concatenate([[0], steps.cumsum()])
        length = along[-1] or history.period
        self.columns = np.rint(along / length * (COLUMNS - 1)).astype(int)  # one for each row
        self.occupied, first = np.unique(self.columns, return_index=True)
        # For each occupied column: whether a gap comes before it.
        self.breaks = np.diff(np.concatenate([[0], gaps.cumsum()])[first], prepend=0) > 0
        ends = np.flatnonzero(self.breaks)
        self.gaps = list(zip(self.occupied[ends - 1], self.occupied[ends], strict=True))
        self.span = f"{self.moment(times.min())} to {self.moment(times.max())}"
        self.ticks = self._ticks(times[first], assets[first], length / MAX_TICKS)

    def moment(self, time: float) -> str:
        if not self._history.timed:
            return f"row {round(time / self._history.period) + 1:,}"
        local = datetime.fromtimestamp(time, self._zone)
        return f"{local.day} {local:%b %Y, %H:%M}" + f":{local:%S}" * bool(local.second)

    def _ticks(self, times: np.ndarray, assets: np.ndarray, spacing: float) -> list[Tick]:
        if assets.min() < assets.max():
            starts = np.flatnonzero(np.diff(assets, prepend=-1))
            labels = {int(i): self._history.asset_names[assets[i]] for i in starts}
        elif self._history.timed:
            labels = self._dates(times, spacing)
        else:
            step = round_step(max(spacing / self._history.period, 1))
            rounds = (np.rint(times / self._history.period) + 1) // step
            labels = {i: f"row {rounds[i] * step:,.0f}" for i in _changes(rounds)}
        ticks: list[Tick] = []
        for index, label in labels.items():
            at = round(100 * int(self.occupied[index]) / (COLUMNS - 1), 1)
            if not ticks or at - ticks[-1].at > 80 / MAX_TICKS:
                ticks.append(Tick(at, label))
        return ticks

    def _dates(self, times: np.ndarray, spacing: float) -> dict[int, str]:
        """Labels for the columns in which the local clock passes a round time."""
        clocks = [datetime.fromtimestamp(time, self._zone).replace(tzinfo=UTC) for time in times]
        if spacing > TICK_STEPS[-1]:
            months = np.array([12 * clock.year + clock.month - 1 for clock in clocks])
            step = next((n for n in (1, 2, 3, 6) if n * 30 * DAY >= spacing), 12)
            return {i: f"{clocks[i]:%b %Y}" for i in _changes(months // step)}
        step = next(step for step in TICK_STEPS if step >= spacing)
        rounds = np.array([clock.timestamp() // step for clock in clocks])
        labels = {}
        for i in _changes(rounds):
            # After a gap the round time may be long past.
            clock = clocks[i] if self.breaks[i] else datetime.fromtimestamp(rounds[i] * step, UTC)
            form = "%b" if step >= DAY else "%b %H:%M" if step >= MINUTE else "%b %H:%M:%S"
            labels[i] = f"{clock.day} {clock:{form}}"
        return labels


def _changes(values: np.ndarray) -> list[int]:
    return (np.flatnonzero(np.diff(values)) + 1).tolist()
