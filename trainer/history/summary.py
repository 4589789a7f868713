"""Describes a history in text, for `inspect` and the report."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from edge.sensor import Sensor
from trainer.history.series import in_parallel, min_max
from trainer.history.table import GAP_PERIODS, History, counted

HEADER = ["sensor", "unit", "kind", "bounds", "reports", "readings", "missing", "lowest", "highest"]


def duration(seconds: float) -> str:
    """A length of time in a convenient unit.

    >>> duration(0.25), duration(90), duration(3600), duration(400_000)
    ('0.25 s', '90 s', '1 h', '4.63 days')
    """
    for unit, size, least in (("days", 86400, 2), ("h", 3600, 1), ("min", 60, 2)):
        if seconds >= least * size:
            return f"{float(f'{seconds / size:.3g}'):g} {unit}"
    return f"{seconds:.3g} s"


def overview(history: History) -> list[str]:
    """Lines on the history's size, period, assets, time span and gaps."""
    size = f"{counted(len(history.sensors), 'sensor')}, {counted(len(history.times), 'frame')}"
    lines = [f"{size}, period {duration(history.period)}"]
    if len(history.asset_names) > 1:
        lines.append(f"{len(history.asset_names)} assets: {', '.join(history.asset_names[:20])}")
    if not history.timed:
        return [*lines, "No dates, so the time of day is not used"]

    def local(seconds: float) -> str:
        return f"{datetime.fromtimestamp(seconds, ZoneInfo(history.timezone)):%Y-%m-%d %H:%M:%S}"

    first, last = history.times.min(), history.times.max()
    lines.append(f"{local(first)} to {local(last)} ({history.timezone}), {duration(last - first)}")
    steps = np.diff(history.times) * (np.diff(history.assets) == 0)
    gaps = steps[steps > GAP_PERIODS * history.period]
    if not len(gaps):
        return [*lines, "No gaps"]
    longest = f"the longest is {duration(gaps.max())} from {local(history.times[steps.argmax()])}"
    return [*lines, f"{counted(len(gaps), 'gap')}, {duration(gaps.sum())} in all; {longest}"]


def sensor_rows(history: History) -> list[list[str]]:
    """A row of text for each sensor, with the columns of `HEADER`."""
    columns = zip(history.sensors, history.readings.T, strict=True)
    return in_parallel(lambda column: _row(*column, history.period), columns)


def _row(sensor: Sensor, readings: np.ndarray, period: float) -> list[str]:
    count = np.count_nonzero(np.isfinite(readings))
    reports = f"every {duration(sensor.interval or period)}"
    missing = f"{1 - count / len(readings):.1%}"
    if not sensor.awaited:
        reports, missing = f"about {reports}, held {duration(sensor.stale_after)}", ""
    extremes = [f"{end:.6g}" for end in min_max(readings)] if count else ["", ""]
    described = [sensor.name, sensor.unit, sensor.kind, _bounds(sensor), reports]
    return [*described, f"{count:,}", missing, *extremes]


def _bounds(sensor: Sensor) -> str:
    if sensor.states:
        return ", ".join(f"{state:g}" for state in sensor.states)
    if sensor.min is not None and sensor.max is not None:
        return f"{sensor.min:g} to {sensor.max:g}"
    if sensor.min is not None:
        return f"from {sensor.min:g}"
    return "" if sensor.max is None else f"up to {sensor.max:g}"
