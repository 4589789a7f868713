"""The history reader's pipeline: files -> tables -> times -> series -> sensors -> frames."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from edge.errors import InputError, suggestion
from edge.sensor import Sensor
from trainer.history.columns.extract import extract_series
from trainer.history.columns.non_sensors import without_estimates, without_own_entities
from trainer.history.columns.roles import check_stated_columns
from trainer.history.conservation import check_conservation
from trainer.history.files.load import Source, load_tables, named_sources, summarise_names
from trainer.history.frames import build_frames, downsampled
from trainer.history.options import ReadOptions
from trainer.history.sensors.clean import (
    as_the_gateway_reads,
    duplicate_notes,
    with_codes,
    with_sheet_applied,
    without_sentinels,
    without_span,
    without_unusable,
)
from trainer.history.sensors.describe import describe_sensors
from trainer.history.sensors.merge import appended_after, in_time_order, merge, name_series
from trainer.history.sensors.unit_changes import find_unit_changes
from trainer.history.series import BySensor, Series
from trainer.history.sheet import Entry, by_sensor_name, read_sheet
from trainer.history.table import MAX_SENSORS, History, Note, check_limit
from trainer.history.times.assign import TimedTable, assign_times, parse_span, split_side_by_side

__all__ = ["ReadOptions", "read_history"]


def read_history(
    source: "Source | Sequence[Source] | Iterator[Source]", options: ReadOptions | None = None
) -> History:
    """Read files, folders or data frames as one history.

    `source` is a path, a Polars DataFrame or LazyFrame, a pandas DataFrame, or a list of those.
    Data frames are not modified. Whatever is left out or changed is listed in the result's
    `notes`, and input that cannot be read raises `InputError`.

    >>> import polars as pl
    >>> table = pl.DataFrame({"time": ["2024-03-13 10:00", "2024-03-13 10:05"], "air": [7.5, 8.1]})
    >>> history = read_history(table, ReadOptions(timezone="UTC"))
    >>> history.names, history.period
    (['air'], 300.0)
    """
    options = ReadOptions() if options is None else options
    if not isinstance(options, ReadOptions):
        raise InputError(
            f"options: a {type(options).__name__} is not a ReadOptions; "
            "to read several sources, give them as one list"
        )
    sources = named_sources(source)
    origin = summarise_names(sources)
    notes: list[Note] = []
    entries = read_sheet(options.sheet, notes) if options.sheet else []
    # A column that is in the bundle, or has a kind in the sheet, is always read as a sensor.
    known_sensors = {s.name for s in options.sensors or ()} | {e.name for e in entries if e.kind}
    loaded = [part for t in load_tables(sources, options, notes) for part in split_side_by_side(t)]
    extents = [table.extent for table in loaded]
    check_stated_columns(loaded, options)
    tables, zone = assign_times([without_estimates(t, notes) for t in loaded], options, notes)
    del loaded  # so that each table's memory is freed once it is converted
    timed = all(table.dated for table in tables)
    if not any(table.stamps for table in tables):
        if options.period is None:
            notes.append(Note("", "the rows have no times", "taken as 1 s apart (see --period)"))
        options = replace(options, period=options.period or 1.0)
    pieces = _named_series(tables, options, zone, known_sensors, notes)
    parts = [(piece.name, piece.part) for piece in pieces if piece.part]
    by_sensor = _by_sensor(pieces, options, zone if timed else None, notes)
    del pieces
    left_out = [note.subject for note in notes if note.subject]
    sheet = by_sensor_name(
        entries, [*left_out, *(s.name for s in options.sensors or ()), *by_sensor]
    )

    if options.sensors is None:
        check_limit(origin, len(by_sensor), MAX_SENSORS, "sensors")
        wanted = with_sheet_applied(by_sensor, sheet, notes)
        unstated = {n: s for n, s in wanted.items() if not (n in sheet and sheet[n].kind)}
        for name in find_unit_changes(unstated, zone if timed else None, notes):
            del wanted[name]
        by_sensor, constant = without_unusable(wanted, sheet, origin, notes)
        constant = tuple(with_codes(s, wanted[s.name], options) for s in constant)
        sensors, period = describe_sensors(by_sensor, sheet, options.period)
        sensors = tuple(with_codes(s, by_sensor[s.name], options) for s in sensors)
    else:
        constant = ()
        sensors = tuple(with_codes(s, [], options) for s in options.sensors)
        by_sensor = _bundle_sensors_only(by_sensor, sensors, options.physical, origin, notes)
        by_sensor = {
            s.name: as_the_gateway_reads(by_sensor[s.name], s, notes)
            for s in sensors
            if s.name in by_sensor
        }
        notes += _sheet_conflicts(sheet, sensors)
        period = options.period or describe_sensors(by_sensor, {}, None)[1]

    by_asset: dict[str, dict[int, Series]] = defaultdict(dict)
    for column, sensor in enumerate(sensors):
        for each in by_sensor.get(sensor.name, ()):
            by_asset[each.asset][column] = each
    assets = sorted(by_asset)
    physical = options.physical or len(sensors)
    framed = [build_frames(by_asset[a], sensors, physical, period, notes) for a in assets]
    times, readings = (
        framed[0] if len(framed) == 1 else map(np.concatenate, zip(*framed, strict=True))
    )
    if not len(times):
        raise InputError(f"{origin}: has no readings")
    if options.sensors is None:
        notes += duplicate_notes([sensor.name for sensor in sensors], readings)
    return History(
        sensors=sensors,
        readings=readings,
        times=times,
        timed=timed,
        period=period,
        timezone=zone,
        assets=np.repeat(np.arange(len(assets)), [len(times) for times, _ in framed]),
        asset_names=tuple(assets),
        notes=check_conservation(extents, parts, [sensor.name for sensor in sensors], notes),
        choices={name: entry.choice for name, entry in sheet.items()},
        devices={name: entry.device for name, entry in sheet.items() if entry.device},
        constant=constant,
    )


def _named_series(
    tables: list[TimedTable],
    options: ReadOptions,
    zone: str,
    known_sensors: set[str],
    notes: list[Note],
) -> list[Series]:
    """The series of every table, in time order and under their sensors' names. Empties `tables`."""
    timed = all(table.dated for table in tables)
    pieces: list[Series] = []
    while tables:
        found = extract_series(tables.pop(0), options, zone, known_sensors, notes)
        pieces += found if timed or not pieces else appended_after(found, pieces, options.period)
    pieces = in_time_order(without_own_entities(pieces, notes), notes)
    return name_series(pieces, [sensor.name for sensor in options.sensors or ()], notes)


def _by_sensor(
    pieces: list[Series], options: ReadOptions, zone: str | None, notes: list[Note]
) -> BySensor:
    """Each sensor's merged series, without excluded spans. `zone` is None if there are no dates.

    Sentinels are removed too, unless there is a bundle to say which they are.
    """
    series = merge(pieces, notes)
    for text in options.exclude:
        if zone is None:
            raise InputError(f'--exclude: "{text}" cannot apply, as the history has no dates')
        series = without_span(series, text, *parse_span(text, options, zone), notes)
    if options.sensors is None:
        series = without_sentinels(series, options, notes)
        series = downsampled(series, options.period, notes) if options.period else series
    by_sensor: BySensor = {}
    for each in series:
        by_sensor.setdefault(each.name, []).append(each)
    return by_sensor


def _bundle_sensors_only(
    by_sensor: BySensor,
    sensors: tuple[Sensor, ...],
    physical: int | None,
    origin: str,
    notes: list[Note],
) -> BySensor:
    """The series of a bundle's sensors, with notes on those that are extra or absent."""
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


def _sheet_conflicts(sheet: dict[str, Entry], sensors: tuple[Sensor, ...]) -> list[Note]:
    """A note for each setting in which the sheet differs from the bundle."""
    return [
        Note(sensor.name, f"has another {key} in the sheet", "the bundle's is used")
        for sensor in sensors
        for key in ("device", "kind", "unit", "min", "max")
        if getattr(sheet.get(sensor.name), key, None)
        not in (None, "", np.inf, -np.inf, getattr(sensor, key))
    ]
