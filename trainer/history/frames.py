"""Groups one asset's series into frames: rows with at most one reading of each sensor.

Training must see the frames that the gateway will see, so this follows the rule of
`edge.engine.framer.Framer`. A physical reading opens a frame. The frame closes when every awaited
sensor has reported, after a pause of `QUIET` (0.8) periods, or one period after it opened. Slow and
change-only sensors are never awaited, nor is one whose last reading has gone stale. If no sensor
is awaited, the gateway also answers changes between these frames; training needs only one a period.

Where a wide table's rows are about a period apart, each row is a frame and is copied as it is.
Otherwise `_frame_boundaries` applies the rule. It loops over frames, since the `Framer`'s loop over
readings is too slow for a large file. A property test checks that the two agree.
"""

from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace
from math import inf, nextafter
from typing import NamedTuple

import numpy as np

from edge.engine.framer import OVERDUE, QUIET
from edge.sensor import Sensor
from trainer.history.series import Series, in_parallel, map_times, selected_rows, union_times
from trainer.history.table import MAX_CELLS, Note, check_limit, counted

_RowsByColumn = dict[int, np.ndarray | slice]  # the rows of each column's series

_MAX_SHORT_STEPS = 0.25  # share of steps under half a period, up to which rows are still frames


def build_frames(
    columns: dict[int, Series],
    sensors: Sequence[Sensor],
    physical: int,
    period: float,
    notes: list[Note] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Times [T] and readings [T, N].

    `columns` maps an index into `sensors` to its series. The first `physical` sensors can open a
    frame. Readings that end up in no frame are counted in `notes`.
    """

    def by_rule() -> tuple[np.ndarray, np.ndarray]:
        times, readings = _frames_by_gateway_rule(columns, places, rows, sensors, physical, period)
        lost = sum(
            np.count_nonzero(np.isfinite(each.values))
            - np.count_nonzero(np.isfinite(readings[:, c]))
            for c, each in columns.items()
        )
        if lost and notes is not None:
            problem = f"{counted(lost, 'reading')} had a later one in the same frame, or no frame"
            notes.append(Note("", problem, "not used, as on the gateway"))
        return times, readings

    rows, found = union_times([series.times for series in columns.values()])
    places = dict(zip(columns, found, strict=True))
    wide = all(series.wide for series in columns.values())
    close = np.diff(rows) < QUIET * period
    keep = np.ones(len(rows), bool)
    if not wide:
        if close.any() or not _rows_with_readings(columns, places, rows, physical).all():
            return by_rule()
    elif close.any():
        # A row with no reading that is close to another row is a logged event, not a frame.
        crowded = np.append(close, False) | np.append(False, close)
        keep = ~crowded | _rows_with_readings(columns, places, rows, len(sensors))
        steps = np.append(np.diff(rows[keep]), period)
        one_table = any(len(series.times) == len(rows) for series in columns.values())
        if not (one_table and np.mean(steps < period / 2) <= _MAX_SHORT_STEPS):
            return by_rule()

    check_limit("the history", len(rows) * len(sensors), MAX_CELLS, "frames times sensors")
    readings = _output_array(columns, len(rows), len(sensors))
    for column, target in enumerate(readings.T):
        series = columns.get(column)
        if series is None or len(series.times) < len(rows):
            target[:] = np.nan
        if series and not np.may_share_memory(target, series.values):
            target[places[column]] = series.values
    if keep.all():
        return rows, readings
    if notes is not None:
        notes.append(
            Note("", f"{counted((~keep).sum(), 'row')} between frames had no reading", "left out")
        )
    return rows[keep], readings[keep]


def downsampled(series: list[Series], period: float, notes: list[Note]) -> list[Series]:
    """Keeps the last reading of each period, in the series that report faster than that."""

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

    pairs = list(zip(series, map_times(ends, series), strict=True))
    if any(found for _, found in pairs):
        problem = "there are several readings in a period"
        notes.append(Note("", problem, "only the last of each period is used"))
    return [at_ends(each, *found) if found else each for each, found in pairs]


def _output_array(columns: dict[int, Series], rows: int, width: int) -> np.ndarray:
    """An array for the readings.

    To save memory, this is the 2-D array that already holds the series, if they can be copied into
    place from left to right without overwriting one another.
    """
    blocks = (series.values.base for series in columns.values())
    block = next((b for b in blocks if isinstance(b, np.ndarray) and b.ndim == 2), None)
    if block is not None and len(block) == rows and block.shape[1] >= width:
        behind = (np.may_share_memory(s.values, block[:, :c]) for c, s in columns.items())
        if not any(behind):
            return block[:, :width]
    return np.empty((rows, width), order="F")


def _rows_with_readings(
    columns: dict[int, Series], places: _RowsByColumn, rows: np.ndarray, first: int
) -> np.ndarray:
    """A mask of the rows in which any of the `first` sensors reports."""
    reported = np.zeros(len(rows), bool)
    for column, series in columns.items():
        if column < first:
            reported[places[column]] |= ~np.isnan(series.values)
    return reported


def _frames_by_gateway_rule(
    columns: dict[int, Series],
    places: _RowsByColumn,
    rows: np.ndarray,
    sensors: Sequence[Sensor],
    physical: int,
    period: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Times and readings for series whose times differ. `rows` is the union of their times."""
    known = {c: ~np.isnan(series.values) for c, series in columns.items()}
    # Series with a reading at each of the same times get one key, and the work is done once a key.
    keys = {c: id(places[c]) if known[c].all() else -1 - c for c in columns}
    examples = {keys[c]: c for c in columns}
    read_rows = {key: selected_rows(places[c], known[c]) for key, c in examples.items()}
    opening = np.zeros(len(rows), bool)
    for key in {keys[c] for c in columns if c < physical}:
        opening[read_rows[key]] = True
    if not opening.any():
        return np.empty(0), np.empty((0, len(sensors)))
    stamps, positions = rows, read_rows
    if not opening.all():
        stamps, position = rows[opening], np.cumsum(opening) - 1
        positions = {key: position[own] for key, own in read_rows.items()}
    nowhere = np.empty(0, np.intp)
    reports = [positions[keys[c]] if c in columns else nowhere for c in range(physical)]
    holds = [max(sensor.stale_after, OVERDUE * period) for sensor in sensors]
    awaited = {column: holds[column] for column in range(physical) if sensors[column].awaited}
    start = min(rows[own[0]] for own in read_rows.values() if len(own))
    times, cuts = _frame_boundaries(stamps, reports, awaited, period, start)

    check_limit("the history", len(times) * len(sensors), MAX_CELLS, "frames times sensors")
    # One more row takes what comes after the last frame.
    readings = np.full((len(times) + 1, len(sensors)), np.nan, order="F")
    dates = np.append(times, np.inf)

    def fill(key: int) -> None:
        own = columns[examples[key]].times[known[examples[key]]]
        frames = cuts.searchsorted(own, side="right")
        ages = np.abs(dates[frames] - own)
        for column in (c for c in columns if keys[c] == key):
            values = columns[column].values[known[column]]
            values[(ages > holds[column]) & np.isfinite(values)] = np.nan
            readings[:, column][frames] = values  # the latest wins

    in_parallel(fill, examples, len(times))
    return times, readings[:-1]


class _Absence(NamedTuple):
    """A silence of an awaited sensor that lasts longer than its reading is held."""

    after: int  # position of its last reading among the times, or -1
    until: int  # position of its next reading, or one past the end
    last_time: float  # of its last reading
    hold: float  # seconds


def _frame_boundaries(
    stamps: np.ndarray,
    reports: Sequence[np.ndarray],
    holds: dict[int, float],
    period: float,
    start: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's time, and the time from which a reading belongs to the next frame.

    `stamps` are the distinct times of physical readings, and `reports` each physical sensor's
    positions in them. `holds` gives, for each awaited sensor, the seconds for which its reading is
    held. `start` is the time of the first reading of any sensor.
    """
    count, quiet = len(stamps), QUIET * period
    is_awaited, is_complete, upcoming = _completion_positions(
        stamps, reports, holds, start - period
    )
    pauses = np.append(np.flatnonzero(stamps[1:] >= stamps[:-1] + quiet), count - 1)
    before_pause = pauses.repeat(np.diff(pauses, prepend=-1))
    # Indexing a memoryview is several times as fast as indexing an array.
    time, awaited, complete, pause = (
        each.data for each in (stamps, is_awaited, is_complete, before_pause)
    )
    frames: list[tuple[float, float]] = []
    absent: list[_Absence] = []
    # `at` is the next position, and `closed` the time of the last frame. While a frame is open with
    # only sensors that are not awaited, `latest` is its time and `ends` its deadline.
    at, latest, closed, ends = 0, -inf, -inf, inf
    while at < count:
        if time[at] >= ends:  # only sensors that are not awaited have reported
            frames.append((latest, ends))
            closed, ends = latest, inf
        while upcoming and upcoming[0].after < at:
            absent.append(upcoming.popleft())
        last, given_up = complete[at], []
        if absent:
            absent = [each for each in absent if each.until >= at]
            given_up = [each.until for each in absent if closed - each.last_time > each.hold]
            still_awaited = [each.until for each in absent if closed - each.last_time <= each.hold]
            last = min(given_up) if len(given_up) == len(holds) else max([last, *still_awaited])
        if at in given_up and time[at] < closed + period / 2:
            at += 1  # a late reading of the previous frame, which opens no new one
        elif awaited[at] or len(given_up) == len(holds):
            limit = time[at] + period
            after = bisect_left(time, limit, at, min(last, pause[at]) + 1)
            closed, ends, at = time[after - 1], inf, after
            cut = nextafter(closed, inf) if after > last else min(limit, closed + quiet)
            frames.append((closed, cut))
        else:
            latest, at = time[at], at + 1
            ends = ends if ends < inf else max(latest + quiet, closed + OVERDUE * period)
    times, cuts = np.reshape(frames + [(latest, ends)] * (ends < inf), (-1, 2)).T
    return times, cuts


def _completion_positions(
    stamps: np.ndarray, reports: Sequence[np.ndarray], holds: dict[int, float], start: float
) -> tuple[np.ndarray, np.ndarray, deque[_Absence]]:
    """What `_frame_boundaries` needs to know about each position in `stamps`.

    The results are: whether an awaited sensor reports there; the position by which all awaited
    sensors, except absent ones, have reported again; and the absences, in order.
    """
    awaited, complete = np.zeros(len(stamps), bool), np.arange(len(stamps) + 1)
    absences = []
    # Sensors with the same reports and the same hold are absent together.
    alike = Counter(
        (id(reports[sensor]), holds.get(sensor, inf)) for sensor in holds or range(len(reports))
    )
    by_id = {id(own): own for own in reports}
    for (key, hold), count in alike.items():
        own = by_id[key]
        after, until = np.append(-1, own), np.append(own, len(stamps))
        if holds:
            awaited[own] = True
            last_time = np.append(start, stamps[own])
            long = np.flatnonzero(np.diff(last_time, append=inf) > hold)
            found = zip(*(each[long].tolist() for each in (after, until, last_time)), strict=True)
            absences += [_Absence(a, u, h, hold) for a, u, h in found] * count
            until[long] = 0
        np.maximum.at(complete, after + 1, until)
    return awaited, np.maximum.accumulate(complete), deque(sorted(absences))
