"""When the plant changed, and whether it is still changing, by the old bundle's replay.

The signals are the old bundle's errors and residuals, in multiples of their usual sizes. Changes
are found by binary segmentation. A stretch is split where the means before and after differ most,

    n1 n2 / (n1 + n2) * (mean after - mean before)^2,    summed over the signals,

and then the later part is split again. A step is found at once. A drift that has levelled off is
approached in halves.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import linregress

from trainer.dataset.tuning import RetrainingSettings
from trainer.retraining.hindsight import Hindsight

MOST_BLOCKS = 4096  # of rows that are summed first, which bounds the time and the memory
TREND_BLOCKS = 8  # their means are nearly independent, which the rows are not


class Drift(NamedTuple):
    """A drift that is open when an asset's history ends."""

    since: float
    sensors: list[str]  # that the old bundle names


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


def growing_drift(seen: Hindsight, asset: int, settings: RetrainingSettings) -> Drift | None:
    """The asset's last drift, if the departure from the old bundle rises to the very end."""
    own = seen.history.rows_of(asset)
    # A drift that depends on the plant's load comes and goes.
    if not seen.drift[own][-settings.min_window_rows :].any():
        return None
    drifting = np.flatnonzero(seen.drift[own])
    start = own.start + drifting[np.diff(drifting, prepend=-np.inf) > settings.lasting_rows][-1]
    signals = np.hstack([each[start : own.stop] for each in (seen.residuals, seen.errors)])
    if len(signals) < 8 * TREND_BLOCKS:
        return None
    half, quarter = (_block_means(signals[-len(signals) // part :]) for part in (2, 4))
    departure = quarter.mean(axis=0).filled(0)
    for means, score in ((half, settings.trend_score), (quarter, 0.0)):
        along = (means - departure).filled(0) @ departure
        trend = linregress(np.linspace(0, 1, TREND_BLOCKS), along)
        if trend.slope <= max(score * trend.stderr, settings.least_growth * departure @ departure):
            return None
    episodes = [names for kind, names in seen.engine.open_episodes(asset) if kind == "drift"]
    episodes = episodes or [each.sensors for each in seen.events if each.asset == asset][-1:]
    sensors = dict.fromkeys(name for names in episodes for name in names)
    return Drift(float(seen.history.times[start]), list(sensors))


def _block_means(signals: np.ndarray) -> np.ma.MaskedArray:
    blocks = np.array_split(np.ma.masked_invalid(signals), TREND_BLOCKS)
    return np.ma.vstack([block.mean(axis=0) for block in blocks])
