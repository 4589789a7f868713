"""When the plant changed, and whether it is still changing, by the old bundle's replay.

The signals are the old bundle's errors and residuals, in multiples of their usual sizes. Changes
are found by binary segmentation. A stretch is split where the means before and after differ most,

    n1 n2 / (n1 + n2) * (mean after - mean before)^2,    summed over the signals,

and then the later part is split again. A step is found at once. A drift that has levelled off is
approached in halves.
"""

from typing import NamedTuple

import numpy as np

from trainer.dataset.tuning import RetrainingSettings
from trainer.retraining.old_replay import OldReplay

MOST_BLOCKS = 4096  # of rows that are summed first, which bounds the time and the memory
TREND_BLOCKS = 8  # their means are nearly independent, which the rows are not


class Drift(NamedTuple):
    """A drift that is open when an asset's history ends."""

    since: float
    sensors: list[str]  # that the old bundle names
    recent: bool  # whether it has too few rows to be learnt
    growing: bool


def change_times(
    times: np.ndarray, signals: np.ndarray, settings: RetrainingSettings
) -> list[float]:
    """The times at which the `signals` [rows, any] moved, in order. NaN is no value.

    >>> step = np.repeat([0.0, 3.0], 1000)[:, None]
    >>> change_times(np.arange(2000.0), step, RetrainingSettings())
    [1000.0]
    """
    order = times.argsort(kind="stable")
    edges = np.arange(0, len(times), len(times) // MOST_BLOCKS + 1)
    sums, counts = (
        np.cumsum(np.add.reduceat(each[order], edges, dtype=float)[::-1], axis=0)[::-1]
        for each in (np.nan_to_num(signals), ~np.isnan(signals))
    )
    shortest = max(settings.min_window_rows, settings.min_window_share * len(times))
    found, first, last = list[float](), 0, int(edges.searchsorted(len(times) - shortest, "right"))
    while len(found) < settings.max_changes and first + 1 < last:
        later, count = sums[first + 1 : last], counts[first + 1 : last]
        earlier = counts[first] - count
        shifts = later / count.clip(1) - (sums[first] - later) / earlier.clip(1)
        shifts[np.minimum(count, earlier) < settings.min_checks] = 0
        split = int((shifts**2 * count * earlier / counts[first].clip(1)).sum(axis=1).argmax())
        if np.abs(shifts[split]).max(initial=0) < settings.least_change:
            break
        first += split + 1
        found.append(float(times[order[edges[first]]]))
    return found


def step_size(before: np.ndarray, after: np.ndarray) -> float:
    """The largest shift of a signal's mean, in standard deviations of that signal afterwards.

    >>> step_size(np.array([[0.0], [2]]), np.array([[9.0], [13]]))
    5.0
    """
    earlier, later = np.ma.masked_invalid(before), np.ma.masked_invalid(after)
    shifts = abs(later.mean(axis=0) - earlier.mean(axis=0)) / later.std(axis=0)
    return float(shifts.filled(0).max(initial=0))


def open_drift(replayed: OldReplay, asset: int, settings: RetrainingSettings) -> Drift | None:
    """The drift that is open in an asset's last rows, if there is one."""
    own = replayed.history.rows_of(asset)
    # A drift that depends on the plant's load comes and goes.
    if not replayed.drift[own][-settings.min_window_rows :].any():
        return None
    drifting = np.flatnonzero(replayed.drift[own])
    start = own.start + drifting[np.diff(drifting, prepend=-np.inf) > settings.lasting_rows][-1]
    signals = np.hstack([each[own] for each in (replayed.residuals, replayed.errors)])
    episodes = [names for kind, names in replayed.engine.open_episodes(asset) if kind == "drift"]
    episodes = episodes or [each.sensors for each in replayed.events if each.asset == asset][-1:]
    sensors = dict.fromkeys(name for names in episodes for name in names)
    length = own.stop - start
    recent = length < settings.min_window_rows and bool(replayed.drift[own.stop - 1])
    # A slow drift began long before it was reported, and shows its trend only over a long time.
    spans = (len(signals), len(signals) // 2, len(signals) // 4, length)
    growing = any(_grows(signals[len(signals) - span :], settings) for span in spans)
    return Drift(float(replayed.history.times[start]), list(sensors), recent, growing)


def _grows(signals: np.ndarray, settings: RetrainingSettings) -> bool:
    """Whether the signals depart further in their last half, and go on in their last quarter."""
    if len(signals) < 8 * TREND_BLOCKS:
        return False
    known = np.ma.masked_invalid(signals[-len(signals) // 2 :])
    departure = known[len(known) // 2 :].mean(axis=0).filled(0)

    def course(rows: np.ma.MaskedArray, blocks: int) -> np.ndarray:
        means = np.ma.vstack([block.mean(axis=0) for block in np.array_split(rows, blocks)])
        return (means - departure).filled(0) @ departure

    (half, error), (quarter, _) = (
        _rise(course(rows, TREND_BLOCKS)) for rows in (known, known[len(known) // 2 :])
    )
    least = settings.least_growth * departure @ departure
    # At a steady rate, the quarter rises half as much as the half. Half of that is asked for.
    return bool(
        half > max(least, settings.trend_score * error)
        and quarter > max(least, half / 4)
        and not _is_a_step(course(known, 4 * TREND_BLOCKS))
    )


def _rise(values: np.ndarray) -> tuple[float, float]:
    """How far a least-squares line rises from the first value to the last, and its standard error.

    >>> np.round(_rise(np.array([0.0, 2, 1, 3])), 3)
    array([2.4  , 1.273])
    """
    (slope, _), covariance = np.polyfit(np.linspace(0, 1, len(values)), values, 1, cov=True)
    return slope, np.sqrt(covariance[0, 0])


def _is_a_step(values: np.ndarray) -> bool:
    """Whether two levels leave under half the squared error that a straight line does.

    >>> _is_a_step(np.array([0, 0, 0, 0, 1, 1])), _is_a_step(np.array([0, 0, 0, 1, 2, 3]))
    (True, False)
    """
    splits = (np.split(values, [at]) for at in range(1, len(values)))
    levels = min(len(first) * first.var() + len(rest) * rest.var() for first, rest in splits)
    [line] = np.polyfit(range(len(values)), values, 1, full=True)[1]
    return bool(levels < line / 2)
