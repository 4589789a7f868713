"""Decides whether two files' series of one name are one sensor or two.

Two exports of one sensor have the same readings where they overlap. Two loggers that use the same
column names disagree there, or take their readings at different times.
"""

import numpy as np

from trainer.history.parsing.names import unit_ratio
from trainer.history.series import Series

_SAME_SPAN = 0.8  # the share of a file's span that two files share if they cover the same time
_RARE_SHARE = 0.05  # of the common times; an export may have revised this many readings,
_RARE_COUNT = 2  # or at least this many, as at its ends where a period was incomplete
_OWN_TIMES_SHARE = 0.2  # a logger has at least this share of its readings at times of its own
_MIN_ALTERNATIONS = 4
_FAR_STEPS = 3  # readings between another file's disagree if this many usual steps from them
_RELATIVE_PRECISION = 1e-5  # of a number written with six significant digits


def disagree(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A mask of the pairs of readings that differ by more than rounding. Missing ones do not."""
    both = np.isfinite(a) & np.isfinite(b)
    a, b = np.where(both, a, 0), np.where(both, b, 0)
    places = _decimals(a), _decimals(b)
    rounding = 0.5 * 10.0 ** -min(places) if places[0] != places[1] else 0
    return np.abs(a - b) > rounding + _RELATIVE_PRECISION * np.abs(a).clip(max=np.ptp(a) * 100 + 1)


def are_different_sensors(a: Series, b: Series) -> bool:
    """Both series must be in time order."""
    start, end = max(a.times[0], b.times[0]), min(a.times[-1], b.times[-1])
    if start >= end:
        return False
    spans = sorted(each.times[-1] - each.times[0] for each in (a, b))
    (a_times, a_values), (b_times, b_values) = (_within(each, start, end) for each in (a, b))
    if not len(a_times) or not len(b_times):
        return False
    b_values = b_values * (unit_ratio(b.unit, a.unit) or 1)

    # Times count as equal within a second, since an export may have dropped the fractions.
    tolerance = min(1.0, np.diff(a_times).min(initial=np.inf) / 4)
    nearest = a_times.searchsorted(b_times - tolerance).clip(max=len(a_times) - 1)
    common = np.abs(a_times[nearest] - b_times) <= tolerance
    conflicts = disagree(a_values[nearest[common]], b_values[common]) if common.any() else common
    if conflicts.sum() > max(_RARE_COUNT, _RARE_SHARE * common.sum()):
        return True
    if end - start >= _SAME_SPAN * spans[1] and conflicts[:-1].any():
        return True

    own = np.delete(a_times, nearest[common]), b_times[~common]
    fewest = min(map(len, own))
    alternations = np.count_nonzero(np.diff(own[0].searchsorted(own[1]))) * 2 + 1
    if fewest < _OWN_TIMES_SHARE * min(len(a_times), len(b_times)):
        return False
    if alternations < max(_MIN_ALTERNATIONS, fewest / 2):
        return False  # one file fills the gaps of the other
    if end - start >= _SAME_SPAN * spans[0]:
        return True
    apart = np.abs(np.interp(b_times, a_times, a_values) - b_values)
    return bool(np.median(apart) > _FAR_STEPS * np.abs(np.diff(a_values)).mean())


def _within(series: Series, start: float, end: float) -> tuple[np.ndarray, np.ndarray]:
    rows = slice(series.times.searchsorted(start), series.times.searchsorted(end, side="right"))
    known = np.isfinite(series.values[rows])
    return series.times[rows][known], series.values[rows][known]


def _decimals(values: np.ndarray) -> int:
    """The number of decimal places with which the values were written, up to 9."""
    sampled = values[:: len(values) // 1000 + 1]
    return next((n for n in range(9) if np.allclose(sampled.round(n), sampled, 1e-12, 0)), 9)
