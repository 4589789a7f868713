"""Describes a history in text, for `inspect` and the report."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from edge.sensor import Sensor
from trainer.history.series import in_parallel, min_max
from trainer.history.table import GAP_PERIODS, History, counted, union_of_spans

HEADER = ["sensor", "unit", "kind", "bounds", "reports", "readings", "missing", "lowest", "highest"]
ASSET_HEADER = ["asset", "from", "to", "lacks", "length", "frames", "sensors"]
_NAMES_SHOWN = 20


def duration(seconds: float) -> str:
    """A length of time in a convenient unit.

    >>> duration(0.25), duration(90), duration(3600), duration(400_000)
    ('0.25 s', '90 s', '1 h', '4.63 days')
    """
    for unit, size, least in (("days", 86400, 2), ("h", 3600, 1), ("min", 60, 2)):
        if seconds >= least * size:
            return f"{float(f'{seconds / size:.3g}'):g} {unit}"
    return f"{seconds:.3g} s"


class Overview:
    """A history's size, period, assets, time span and gaps, gathered part by part."""

    def __init__(self) -> None:
        self._assets: list[str] = []
        self._frames, self._gaps, self._gap_seconds = 0, 0, 0.0
        self._longest_gap = 0.0, 0.0, ""  # its seconds, start and asset
        self._spans = np.empty((0, 2))

    def add(self, part: History) -> None:
        """All parts have the same sensors, period and zone, and no asset is in two of them."""
        self._last = part.without_rows()
        self._assets += part.asset_names
        self._frames += len(part.times)
        self._spans = union_of_spans(np.concatenate((self._spans, part.spans)))
        steps = np.diff(part.times) * (np.diff(part.assets) == 0)
        if len(gaps := steps[steps > GAP_PERIODS * part.period]):
            self._gaps += len(gaps)
            self._gap_seconds += gaps.sum()
            at = steps.argmax()
            if steps[at] > self._longest_gap[0]:
                self._longest_gap = steps[at], part.times[at], part.asset_names[part.assets[at]]

    def lines(self) -> list[str]:
        history, fleet = self._last, len(self._assets) > 1
        size = f"{counted(len(history.sensors), 'sensor')}, {counted(self._frames, 'frame')}"
        lines = [f"{size}, period {duration(history.period)}"]
        if fleet:
            lines.append(f"{len(self._assets):,} assets: {_some(self._assets)}")
        if not history.timed:
            return [*lines, "No dates, so the time of day is not used"]
        first, last = self._spans[0, 0], self._spans[-1, 1] - history.period
        span = f"{_local(history, first)} to {_local(history, last)} ({history.timezone})"
        lines.append(f"{span}, with readings for {duration(np.diff(self._spans).sum())}")
        if not self._gaps:
            return [*lines, "No gaps"]
        seconds, start, asset = self._longest_gap
        longest = f"the longest is {duration(seconds)} from {_local(history, start)}"
        gaps = counted(self._gaps, "gap")
        if fleet:
            return [*lines, f"{gaps}; {longest}, in {asset}"]
        return [*lines, f"{gaps}, {duration(self._gap_seconds)} in all; {longest}"]


def overview(history: History) -> list[str]:
    """Lines on the history's size, period, assets, time span and gaps."""
    gathered = Overview()
    gathered.add(history)
    return gathered.lines()


def asset_row(history: History) -> list[str]:
    """A row of text for a history of one asset, with the columns of `ASSET_HEADER`."""
    [present], ends = history.present, history.times[[0, -1]]
    lacks = [name for name, has in zip(history.names, present, strict=True) if not has]
    dates = [_local(history, end) if history.timed else "" for end in ends]
    figures = [duration(history.length), f"{len(history.times):,}", f"{present.sum():,}"]
    return [history.asset_names[0], *dates, _some(lacks, 3), *figures]


class SensorTable:
    """Each sensor's count and range of readings, gathered an asset at a time."""

    def __init__(self, sensors: tuple[Sensor, ...], period: float) -> None:
        self._sensors, self._period = sensors, period
        self._readings, self._frames = np.zeros((2, len(sensors)), int)
        self._extremes = np.full((2, len(sensors)), np.nan)

    def add(self, asset: History) -> None:
        columns, size = asset.readings.T, len(asset.times)
        counts = np.array(in_parallel(lambda c: np.isfinite(c).sum(), columns, size))
        extremes = np.where(counts, np.transpose(in_parallel(min_max, columns, size)), np.nan)
        self._readings += counts
        self._frames += len(asset.times) * (counts > 0)  # a sensor that it lacks is not missing
        self._extremes[0] = np.fmin(self._extremes[0], extremes[0])
        self._extremes[1] = np.fmax(self._extremes[1], extremes[1])

    def rows(self) -> list[list[str]]:
        """A row of text for each sensor, with the columns of `HEADER`."""
        return [self._row(column, sensor) for column, sensor in enumerate(self._sensors)]

    def _row(self, column: int, sensor: Sensor) -> list[str]:
        count = self._readings[column]
        reports = f"every {duration(sensor.interval or self._period)}"
        missing = f"{1 - count / max(self._frames[column], 1):.1%}"
        if not sensor.awaited:
            reports, missing = f"about {reports}, held {duration(sensor.stale_after)}", ""
        extremes = [f"{end:.6g}" if count else "" for end in self._extremes[:, column]]
        described = [sensor.name, sensor.unit, sensor.kind, _bounds(sensor), reports]
        return [*described, f"{count:,}", missing, *extremes]


def _local(history: History, seconds: float) -> str:
    return (
        f"{datetime.fromtimestamp(round(seconds, 3), ZoneInfo(history.timezone)):%Y-%m-%d %H:%M:%S}"
    )


def _some(names: list[str], most: int = _NAMES_SHOWN) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + f" and {more:,} more" * (more > 0)


def _bounds(sensor: Sensor) -> str:
    if sensor.states:
        return ", ".join(f"{state:g}" for state in sensor.states)
    if sensor.min is not None and sensor.max is not None:
        return f"{sensor.min:g} to {sensor.max:g}"
    if sensor.min is not None:
        return f"from {sensor.min:g}"
    return "" if sensor.max is None else f"up to {sensor.max:g}"
