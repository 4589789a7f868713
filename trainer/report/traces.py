"""Readings, estimates and their bands (error intervals) over time, as SVG paths.

Many rows share one column of a chart, which is drawn from their lowest to their highest value.
That looks like a plot of every row, whereas a mean or a sample would hide the peaks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge.sensor import Sensor
from trainer.export.results import band_edges
from trainer.report.axes import COLUMNS, Scale, Tick, Timeline

HEIGHT = 200  # of a chart, in path units, which are whole numbers to keep the file small
MAX_TRACES = 120  # at up to 20 kB each, a report stays small enough to mail


@dataclass(frozen=True)
class Line:
    """One series as SVG path data."""

    path: str
    dots: str  # values with no neighbour to be joined to


@dataclass(frozen=True)
class Trace:
    """One sensor's chart."""

    sensor: Sensor
    ticks: list[Tick]
    readings: Line
    estimates: Line
    band: str


class Extents:
    """The lowest and highest values of several series in each column, gathered batch by batch."""

    def __init__(self, timeline: Timeline, series: int) -> None:
        self._timeline = timeline
        self._ends = np.full((2, COLUMNS, series), np.nan)

    def add(self, rows: slice, values: np.ndarray) -> None:
        columns, starts = np.unique(self._timeline.columns[rows], return_index=True)
        values = np.where(np.isfinite(values), values, np.nan)
        for end, extreme in zip(self._ends, (np.fmin, np.fmax), strict=True):
            end[columns] = extreme(end[columns], extreme.reduceat(values, starts))

    def __getitem__(self, series: int) -> np.ndarray:
        """One series' lowest and highest values, as [2, columns that have rows]."""
        return self._ends[:, self._timeline.occupied, series]


class Traces:
    """Gathers the charts of some sensors, batch by batch. Indexing gives a sensor's `Trace`."""

    def __init__(self, timeline: Timeline, sensors: Sequence[Sensor]) -> None:
        self._timeline, self._sensors = timeline, sensors
        self._extents = [Extents(timeline, len(sensors)) for _ in range(4)]

    def add(
        self, rows: slice, readings: np.ndarray, estimates: np.ndarray, bands: np.ndarray
    ) -> None:
        parts = readings, estimates, estimates - bands, estimates + bands
        for extents, values in zip(self._extents, parts, strict=True):
            extents.add(rows, values)

    def __getitem__(self, index: int) -> Trace:
        sensor, timeline = self._sensors[index], self._timeline
        readings, estimates, low, high = (extents[index] for extents in self._extents)
        band = _within_bounds(sensor, np.stack([low[0], high[1]]))
        scale = Scale.around(np.concatenate([readings, estimates, band]))
        lines = line(timeline, scale, readings), line(timeline, scale, estimates)
        return Trace(sensor, scale.ticks(), *lines, area(timeline, scale, band))


def line(timeline: Timeline, scale: Scale, ends: np.ndarray) -> Line:
    paths = dots = ""
    for x, y in _runs(timeline, scale, ends):
        # Leaving a column by the end nearer to the next one keeps a slope from looking jagged.
        y = np.where(np.diff(y.sum(axis=0), append=0) >= 0, y[::-1], y)
        path = _path(x.repeat(2), y.T.ravel())
        if len(x) == 1:
            dots += path
        else:
            paths += path
    return Line(paths, dots)


def area(timeline: Timeline, scale: Scale, ends: np.ndarray) -> str:
    return "".join(
        _path(np.concatenate([x, x[::-1]]), np.concatenate([y[0], y[1, ::-1]])) + "z"
        for x, y in _runs(timeline, scale, ends)
    )


def _within_bounds(sensor: Sensor, values: np.ndarray) -> np.ndarray:
    if sensor.kind == "angle":  # a chart cannot wrap, so the band stops at its edge
        origin = sensor.min or 0.0
        sensor = replace(sensor, kind="level", min=origin, max=origin + sensor.turn)
    return band_edges(sensor, values, np.zeros(1))[0]


def _runs(
    timeline: Timeline, scale: Scale, ends: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Unbroken stretches of known values, as x [n] and y [2, n] in path units."""
    known = np.flatnonzero(np.isfinite(ends[0]))
    x = timeline.occupied[known]
    y = np.rint(HEIGHT - scale.percent(ends[:, known]) * HEIGHT / 100).astype(int)
    cuts = np.flatnonzero((np.diff(known) > 1) | timeline.breaks[known[1:]]) + 1
    runs = zip(np.split(x, cuts), np.split(y, cuts, axis=1), strict=True)
    return list(runs) if known.size else []


def _path(x: np.ndarray, y: np.ndarray) -> str:
    """
    >>> _path(np.array([3, 3, 4, 4]), np.array([9, 9, 7, 8]))
    'M3 9l1-2 0 1'
    """
    steps = np.column_stack([np.diff(x), np.diff(y)])
    moves = steps[steps.any(axis=1)].ravel().tolist() or [0, 0]
    return f"M{x[0]} {y[0]}l" + " ".join(map(str, moves)).replace(" -", "-")
