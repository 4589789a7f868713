"""Puts one asset's series on frames, by the gateway's rule.

Where rows are about a period apart, that rule makes each row a frame, and the columns are
copied as they are. Otherwise `rounds` finds where each frame closes.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge.engine.framer import OVERDUE, QUIET
from edge.sensor import Sensor
from trainer.history.limits import MAX_CELLS, check_limit
from trainer.history.rounds import closings
from trainer.history.series import Series, aligned, on_clocks

_Places = dict[int, np.ndarray | slice]  # the rows of each column's series


def frame(
    columns: dict[int, Series], sensors: Sequence[Sensor], physical: int, period: float
) -> tuple[np.ndarray, np.ndarray]:
    """Times [T] and readings [T, N] from the series of each column that has one."""
    rows, found = aligned([series.times for series in columns.values()])
    places = dict(zip(columns, found, strict=True))
    wide = all(series.wide for series in columns.values())
    close = np.diff(rows) < QUIET * period
    keep = np.ones(len(rows), bool)
    if not wide:
        if close.any() or not _heard(columns, places, rows, physical).all():
            return _in_rounds(columns, places, rows, sensors, physical, period)
    elif close.any():
        # A row that only logs an event, between two that are on time, is no frame.
        crowded = np.append(close, False) | np.append(False, close)
        keep = ~crowded | _heard(columns, places, rows, len(sensors))
        steps = np.append(np.diff(rows[keep]), period)
        one_table = any(len(series.times) == len(rows) for series in columns.values())
        if not (one_table and np.mean(steps < period / 2) <= 0.25):
            return _in_rounds(columns, places, rows, sensors, physical, period)

    check_limit("the history", len(rows) * len(sensors), MAX_CELLS, "frames times sensors")
    readings = _own_block(columns, len(rows), len(sensors))
    for column, target in enumerate(readings.T):
        series = columns.get(column)
        if series is None or len(series.times) < len(rows):
            target[:] = np.nan
        if series and not np.may_share_memory(target, series.values):
            target[places[column]] = series.values
    return (rows, readings) if keep.all() else (rows[keep], readings[keep])


def thinned(series: list[Series], period: float) -> list[Series]:
    """The last reading of each period, for a period that is asked to be longer than the data's."""

    def ends(times: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        if len(times) < 2 or np.median(np.diff(times)) >= QUIET * period:
            return None
        last = np.flatnonzero(np.diff(times // period, append=np.inf))
        return last, times[last]

    def at_ends(each: Series, last: np.ndarray, times: np.ndarray) -> Series:
        rows = np.arange(len(each.times))
        latest = np.maximum.accumulate(np.where(np.isnan(each.values), -1, rows))[last]
        values = np.where(latest > np.append(-1, last[:-1]), each.values[latest], np.nan)
        return replace(each, times=times, values=values)

    pairs = zip(series, on_clocks(ends, series), strict=True)
    return [at_ends(each, *found) if found else each for each, found in pairs]


def _own_block(columns: dict[int, Series], rows: int, width: int) -> np.ndarray:
    """The block that the series lie in, if moving them left puts them in order; else a new one."""
    blocks = (series.values.base for series in columns.values())
    block = next((b for b in blocks if isinstance(b, np.ndarray) and b.ndim == 2), None)
    if block is not None and len(block) == rows and block.shape[1] >= width:
        behind = (np.may_share_memory(s.values, block[:, :c]) for c, s in columns.items())
        if not any(behind):
            return block[:, :width]
    return np.empty((rows, width), order="F")


def _heard(columns: dict[int, Series], places: _Places, rows: np.ndarray, first: int) -> np.ndarray:
    """Whether any of the `first` sensors reports, in each row."""
    heard = np.zeros(len(rows), bool)
    for column, series in columns.items():
        if column < first:
            heard[places[column]] |= ~np.isnan(series.values)
    return heard


def _in_rounds(
    columns: dict[int, Series],
    places: _Places,
    rows: np.ndarray,
    sensors: Sequence[Sensor],
    physical: int,
    period: float,
) -> tuple[np.ndarray, np.ndarray]:
    every = np.arange(len(rows))
    read = {c: every[places[c]][~np.isnan(series.values)] for c, series in columns.items()}
    opening = _heard(columns, places, rows, physical)
    if not opening.any():
        return np.empty(0), np.empty((0, len(sensors)))
    position = np.cumsum(opening) - 1
    reports = [position[read.get(column, every[:0])] for column in range(physical)]
    holds = [max(sensor.stale_after, OVERDUE * period) for sensor in sensors]
    awaited = {column: holds[column] for column in range(physical) if sensors[column].awaited}
    start = min(rows[own[0]] for own in read.values() if len(own))
    times, cuts = closings(rows[opening], reports, awaited, period, start)

    check_limit("the history", len(times) * len(sensors), MAX_CELLS, "frames times sensors")
    # One more row takes what comes after the last frame.
    readings = np.full((len(times) + 1, len(sensors)), np.nan, order="F")
    dates, frame_of = np.append(times, np.inf), cuts.searchsorted(rows, side="right")
    for column, series in columns.items():
        known, frames = ~np.isnan(series.values), frame_of[read[column]]
        values = series.values[known]
        stale = np.abs(dates[frames] - series.times[known]) > holds[column]
        values[stale & np.isfinite(values)] = np.nan
        readings[:, column][frames] = values  # the latest wins
    return times, readings[:-1]
