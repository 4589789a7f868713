"""Each sensor's description: what its readings show, overruled by what the sheet says."""

from collections import defaultdict
from dataclasses import replace
from math import isinf

import numpy as np

from edge.engine.records import UNAVAILABLE
from edge.errors import InputError
from edge.sensor import Sensor
from trainer.history.kinds import with_kind
from trainer.history.rhythm import Pace, choose_period, rhythm_of, tidy
from trainer.history.series import BySensor, Series, aligned, in_parallel
from trainer.history.sheet import Entry
from trainer.history.table import Note, counted

MAX_STATES = 64
_SLACK = 0.05  # of the range: a humidity sensor may read 101% and be sound


def describe(
    by_sensor: BySensor, sheet: dict[str, Entry], period: float | None
) -> tuple[tuple[Sensor, ...], float]:
    """The sensors, and the period if none is given."""
    everything = [each for parts in by_sensor.values() for each in parts]
    clocks = defaultdict(list)
    for each in everything:
        clocks[each.asset].append(each.times)
    rows = {asset: aligned(times)[0] for asset, times in clocks.items()}
    row_pace = Pace(np.concatenate([np.diff(times) for times in rows.values()]))
    rhythms = in_parallel(lambda parts: rhythm_of(parts, rows, row_pace), by_sensor.values())
    period = period or choose_period(rhythms, row_pace, all(each.wide for each in everything))
    sensors = [
        Sensor(
            name,
            unit=next((part.unit for part in parts if part.unit), ""),
            interval=tidy(rhythm.pace.interval) or period,
            stale_after=rhythm.stale_after(period),
            awaited=rhythm.awaited(period),
        )
        for (name, parts), rhythm in zip(by_sensor.items(), rhythms, strict=True)
    ]
    known = in_parallel(lambda s: _completed(s, by_sensor[s.name], sheet.get(s.name)), sensors)
    return tuple(known), period


def within_bounds(parts: list[Series], entry: Entry, notes: list[Note]) -> list[Series]:
    """A reading well beyond the bounds that the user gave is no measurement."""
    low = -np.inf if entry.min is None else entry.min
    high = np.inf if entry.max is None else entry.max
    if (isinf(low) and isinf(high)) or entry.kind in ("counter", "angle"):
        return parts
    values = np.concatenate([part.values[np.isfinite(part.values)] for part in parts])
    inside = values[(values >= low) & (values <= high)]
    if 2 * len(inside) < len(values):
        raise InputError(
            f'{entry.where}: most readings of "{entry.name}" lie outside its min and max; '
            f"they run from {values.min():g} to {values.max():g}"
        )
    slack = _SLACK * (high - low if high - low < np.inf else np.ptp(inside) if len(inside) else 0)
    beyond = [(part.values < low - slack) | (part.values > high + slack) for part in parts]
    count = np.count_nonzero((values < low - slack) | (values > high + slack))
    if not count:
        return parts
    problem = f"{counted(count, 'reading')} beyond the sheet's bounds"
    notes.append(Note(parts[0].name, problem, "read as missing"))
    pairs = zip(parts, beyond, strict=True)
    return [replace(part, values=np.where(out, UNAVAILABLE, part.values)) for part, out in pairs]


def _completed(sensor: Sensor, parts: list[Series], entry: Entry | None) -> Sensor:
    readings = [part.values for part in parts]
    if entry is None:
        return with_kind(sensor, readings)
    sensor = replace(sensor, unit=entry.unit or sensor.unit, device=entry.device)
    sensor = with_kind(sensor, readings, entry.kind)
    if len(sensor.states) > MAX_STATES:
        raise InputError(
            f'{entry.where}: "{entry.name}" takes {len(sensor.states):,} values, but a state may '
            f'take {MAX_STATES}; did you mean "level"?'
        )
    low, high = (
        inferred if stated is None else None if isinf(stated) else stated
        for stated, inferred in ((entry.min, sensor.min), (entry.max, sensor.max))
    )
    if sensor.kind == "angle" and (entry.max is None or high is None or low is None):
        low = sensor.min if low is None else low
        high = (low or 0.0) + sensor.turn
    return replace(sensor, min=low, max=high)
