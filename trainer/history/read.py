"""From files to a `History`.

files -> tables -> times -> series -> names -> one series per sensor -> frames
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge.errors import InputError, suggestion
from edge.sensor import Sensor
from trainer.history.estimates import without_estimates, without_own_entities
from trainer.history.extract import extract
from trainer.history.files.load import load_tables
from trainer.history.frames import frame, thinned
from trainer.history.limits import MAX_SENSORS, check_limit
from trainer.history.naming import name_series
from trainer.history.options import ReadOptions
from trainer.history.rhythm import Pace
from trainer.history.screen import duplicates, why_dead
from trainer.history.sensors import describe, within_bounds
from trainer.history.sentinels import without_sentinels
from trainer.history.series import BySensor, Series, merge, on_clocks
from trainer.history.sheet import Entry, by_sensor_name, read_sheet
from trainer.history.table import History, Note, counted
from trainer.history.times.timing import TimedTable, parse_span, time_tables

__all__ = ["ReadOptions", "read_history"]


def read_history(paths: Sequence[Path | str], options: ReadOptions | None = None) -> History:
    options = options or ReadOptions()
    origin = ", ".join(map(str, paths[:3])) + " and more" * (len(paths) > 3)
    notes: list[Note] = []
    entries = read_sheet(options.sheet, notes) if options.sheet else []
    # A column that the bundle has, or that the sheet gives a kind, is a sensor whatever it seems.
    certain = {s.name for s in options.sensors or ()} | {e.name for e in entries if e.kind}
    files = [Path(path) for path in paths]
    tables, zone = time_tables(
        [without_estimates(t, notes) for t in load_tables(files, options, notes)], options, notes
    )
    timed = all(table.dated for table in tables)
    if not any(table.stamps for table in tables):
        options = replace(options, period=options.period or 1.0)
    by_sensor = _read_series(tables, options, zone, certain, notes)
    left_out = [note.subject for note in notes if note.subject]
    sheet = by_sensor_name(
        entries, [*left_out, *(s.name for s in options.sensors or ()), *by_sensor]
    )

    if options.sensors is None:
        check_limit(origin, len(by_sensor), MAX_SENSORS, "sensors")
        by_sensor = _alive(_as_the_sheet_says(by_sensor, sheet, notes), origin, notes)
        sensors, period = describe(by_sensor, sheet, options.period)
    else:
        sensors = options.sensors
        by_sensor = _of_bundle(by_sensor, sensors, options.physical, origin, notes)
        notes += _overruled(sheet, sensors)
        period = options.period or describe(by_sensor, {}, None)[1]

    by_asset: dict[str, dict[int, Series]] = defaultdict(dict)
    for column, sensor in enumerate(sensors):
        for each in by_sensor.get(sensor.name, ()):
            by_asset[each.asset][column] = each
    assets = sorted(by_asset)
    framed = [frame(by_asset[a], sensors, options.physical or len(sensors), period) for a in assets]
    times, readings = (
        framed[0] if len(framed) == 1 else map(np.concatenate, zip(*framed, strict=True))
    )
    if not len(times):
        raise InputError(f"{origin}: has no readings")
    if options.sensors is None:
        notes += duplicates([sensor.name for sensor in sensors], readings)
    return History(
        sensors=sensors,
        readings=readings,
        times=times,
        timed=timed,
        period=period,
        timezone=zone,
        assets=np.repeat(np.arange(len(assets)), [len(times) for times, _ in framed]),
        asset_names=tuple(assets),
        notes=tuple(dict.fromkeys(notes)),
        choices={name: entry.choice for name, entry in sheet.items()},
        devices={name: entry.device for name, entry in sheet.items() if entry.device},
    )


def _read_series(
    tables: list[TimedTable], options: ReadOptions, zone: str, certain: set[str], notes: list[Note]
) -> BySensor:
    timed = all(table.dated for table in tables)
    pieces: list[Series] = []
    while tables:  # each table's memory is freed before the next is converted
        found = extract(tables.pop(0), options, zone, certain, notes)
        pieces += found if timed or not pieces else _after(found, pieces, options.period)
    wanted = [sensor.name for sensor in options.sensors or ()]
    series = merge(name_series(without_own_entities(pieces, notes), wanted, notes), notes)
    for text in options.exclude:
        if not timed:
            raise InputError(f'--exclude: "{text}" cannot apply, as the history has no dates')
        series = _excluding(series, text, *parse_span(text, options, zone), notes)
    series = without_sentinels(series, options, notes)
    if options.period and options.sensors is None:
        series = thinned(series, options.period)
    by_sensor: BySensor = {}
    for each in series:
        by_sensor.setdefault(each.name, []).append(each)
    return by_sensor


def _after(pieces: list[Series], earlier: list[Series], period: float | None) -> list[Series]:
    """Without dates, one file follows another."""
    clocks = {id(piece.times): piece.times for piece in pieces}
    ends = {piece.asset: piece.times for piece in earlier}
    for piece in {id(piece.times): piece for piece in pieces}.values():
        before = ends.get(piece.asset)
        if before is not None and piece.times.min() <= before.max():
            step = period or Pace(np.diff(np.unique(before))).interval or 1.0
            clocks[id(piece.times)] = piece.times - piece.times.min() + before.max() + step
    return [replace(piece, times=clocks[id(piece.times)]) for piece in pieces]


def _excluding(
    series: list[Series], text: str, start: float, end: float, notes: list[Note]
) -> list[Series]:
    dropped = []

    def outside(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keep = (times < start) | (times > end)
        dropped.append(np.count_nonzero(~keep))
        return keep, times[keep]

    pairs = zip(series, on_clocks(outside, series), strict=True)
    notes.append(
        Note(text, f"is to be excluded, and has {counted(sum(dropped), 'row')}", "left out")
    )
    return [replace(s, times=t, values=s.values[keep]) for s, (keep, t) in pairs if len(t)]


def _as_the_sheet_says(by_sensor: BySensor, sheet: dict[str, Entry], notes: list[Note]) -> BySensor:
    kept = {}
    for name, parts in by_sensor.items():
        if name in sheet and sheet[name].role == "ignore":
            notes.append(Note(name, "is marked ignore in the sheet", "left out"))
        else:
            kept[name] = within_bounds(parts, sheet[name], notes) if name in sheet else parts
    return kept


def _alive(by_sensor: BySensor, origin: str, notes: list[Note]) -> BySensor:
    dead = {name: why for name, parts in by_sensor.items() if (why := why_dead(parts))}
    notes += [Note(name, why, "left out") for name, why in dead.items()]
    if by_sensor and all(len(part.times) == 1 for parts in by_sensor.values() for part in parts):
        raise InputError(f"{origin}: has only one row of readings")
    if len(dead) == len(by_sensor):
        left_out = [note for note in notes if note.action == "left out"][:4]
        causes = "".join(f"; {note.subject} {note.problem}" for note in left_out)
        raise InputError(f"{origin}: has no column of readings that vary{causes}")
    return {name: parts for name, parts in by_sensor.items() if name not in dead}


def _of_bundle(
    by_sensor: BySensor,
    sensors: tuple[Sensor, ...],
    physical: int | None,
    origin: str,
    notes: list[Note],
) -> BySensor:
    names = [sensor.name for sensor in sensors]
    extra = [name for name in by_sensor if name not in names]
    absent = [name for name in names[:physical] if name not in by_sensor]
    if len(absent) == len(names[:physical]):
        raise InputError(
            f"{origin}: has none of the bundle's physical sensors, such as "
            f'"{absent[0]}"{suggestion(absent[0], extra)}'
        )
    notes += [Note(name, "is not in the bundle", "ignored") for name in extra]
    notes += [Note(name, "is in the bundle but not here", "taken as silent") for name in absent]
    return {name: by_sensor[name] for name in names if name in by_sensor}


def _overruled(sheet: dict[str, Entry], sensors: tuple[Sensor, ...]) -> list[Note]:
    return [
        Note(sensor.name, f"has another {key} in the sheet", "the bundle's is used")
        for sensor in sensors
        for key in ("device", "kind", "unit", "min", "max")
        if getattr(sheet.get(sensor.name), key, None)
        not in (None, "", np.inf, -np.inf, getattr(sensor, key))
    ]
