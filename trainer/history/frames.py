"""Puts one asset's series on frames, by the gateway's rule.

Where rows are a period apart, or complete, that rule makes each row a frame, and the columns are
copied as they are. Anything else is fed through the gateway's own `Framer`.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from edge.engine.framer import QUIET, Framer
from edge.sensor import Sensor
from trainer.history.limits import MAX_CELLS, check_limit
from trainer.history.series import Series, union

_CHUNK = 200_000  # readings turned into Python objects at a time


def frame(
    columns: dict[int, Series], sensors: Sequence[Sensor], physical: int, period: float
) -> tuple[np.ndarray, np.ndarray]:
    """Times [T] and readings [T, N] from the series of each column that has one."""
    rows = union(series.times for series in columns.values())
    places = _places(columns, rows)
    wide = all(series.wide for series in columns.values())
    close = np.diff(rows) < QUIET * period
    opening = {column: series for column, series in columns.items() if column < physical}
    keep = None
    if close.any() or not wide:
        heard = _heard(opening, places, len(rows))
        # A row that only logs an event, between two that are on time, is no frame.
        crowded = np.append(close, False) | np.append(False, close)
        empty = _heard(columns, places, len(rows)) == 0
        keep = ~(empty & crowded)
        steps = np.diff(rows[keep])
        awaited = [c for c in range(physical) if sensors[c].awaited] or range(physical)
        present = {column: columns[column] for column in awaited if column in columns}
        complete = _heard(present, places, len(rows))[keep] == len(awaited)
        whole_rows = complete[:-1][steps < QUIET * period].all() and (wide or heard[keep].all())
        about_a_period = wide and np.mean(np.append(steps, period) < period / 2) <= 0.05
        if not whole_rows and not (about_a_period and _one_table(columns, len(rows))):
            return _through_framer(columns, sensors, physical, period)

    check_limit("the history", len(rows) * len(sensors), MAX_CELLS, "frames times sensors")
    readings = _own_block(columns, len(rows), len(sensors))
    for column, target in enumerate(readings.T):
        series = columns.get(column)
        if series is None or len(series.times) < len(rows):
            target[:] = np.nan
        if series and not np.may_share_memory(target, series.values):
            target[places[id(series.times)]] = series.values
    return (rows, readings) if keep is None or keep.all() else (rows[keep], readings[keep])


def thinned(series: list[Series], period: float) -> list[Series]:
    """The last reading of each period, for a period that is asked to be longer than the data's."""
    ends: dict[int, np.ndarray] = {}
    result = []
    for each in series:
        key = id(each.times)
        if key not in ends:
            slots = each.times // period
            fast = len(slots) > 1 and np.median(np.diff(each.times)) < QUIET * period
            ends[key] = np.flatnonzero(np.append(np.diff(slots) > 0, True) | (not fast))
            ends[-key] = each.times if len(ends[key]) == len(slots) else each.times[ends[key]]
        last, times = ends[key], ends[-key]
        if times is not each.times:
            rows = np.arange(len(each.times))
            latest = np.maximum.accumulate(np.where(np.isnan(each.values), -1, rows))[last]
            values = np.where(latest > np.append(-1, last[:-1]), each.values[latest], np.nan)
            each = replace(each, times=times, values=values)
        result.append(each)
    return result


def _own_block(columns: dict[int, Series], rows: int, width: int) -> np.ndarray:
    """The block that the series lie in, if moving them left puts them in order; else a new one."""
    blocks = (series.values.base for series in columns.values())
    block = next((b for b in blocks if isinstance(b, np.ndarray) and b.ndim == 2), None)
    if block is not None and len(block) == rows and block.shape[1] >= width:
        behind = (np.may_share_memory(s.values, block[:, :c]) for c, s in columns.items())
        if not any(behind):
            return block[:, :width]
    return np.empty((rows, width), order="F")


def _places(columns: dict[int, Series], rows: np.ndarray) -> dict[int, np.ndarray | slice]:
    clocks = {id(series.times): series.times for series in columns.values()}
    return {
        key: slice(None) if len(times) == len(rows) else rows.searchsorted(times)
        for key, times in clocks.items()
    }


def _heard(
    columns: dict[int, Series], places: dict[int, np.ndarray | slice], rows: int
) -> np.ndarray:
    """How many of these sensors report in each row."""
    counts = np.zeros(rows, np.int16)
    for series in columns.values():
        counts[places[id(series.times)]] += ~np.isnan(series.values)
    return counts


def _one_table(columns: dict[int, Series], rows: int) -> bool:
    return any(len(series.times) == rows for series in columns.values())


def _through_framer(
    columns: dict[int, Series], sensors: Sequence[Sensor], physical: int, period: float
) -> tuple[np.ndarray, np.ndarray]:
    read = {column: ~np.isnan(series.values) for column, series in columns.items()}
    times = np.concatenate([columns[c].times[mask] for c, mask in read.items()])
    values = np.concatenate([columns[c].values[mask] for c, mask in read.items()])
    owners = np.repeat(list(read), [mask.sum() for mask in read.values()])
    order = np.argsort(times, kind="stable")
    times, values, owners = times[order], values[order], owners[order]
    starts = np.append(np.flatnonzero(np.diff(times, prepend=-np.inf)), len(times))

    framer = Framer(sensors, physical, period)
    batches, count = [], 0
    for first in range(0, len(starts) - 1, _CHUNK):
        edges = starts[first : first + _CHUNK + 1]
        who, what = owners[edges[0] : edges[-1]].tolist(), values[edges[0] : edges[-1]].tolist()
        spans = pairwise((edges - edges[0]).tolist())
        for time, (start, end) in zip(times[edges[:-1]].tolist(), spans, strict=True):
            framer.add(0, who[start:end], what[start:end], time, time)
        count += len(framer)
        check_limit("the history", count * len(sensors), MAX_CELLS, "frames times sensors")
        batches.append(framer.take())
    framer.flush()
    batches.append(framer.take())
    return np.concatenate([b.times for b in batches]), np.concatenate([b.readings for b in batches])
