"""The history reader's pipeline: files -> tables -> times -> series -> sensors -> frames.

`read_together` runs all of it. `fleet.py` runs the same stages on one asset at a time.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from edge.errors import InputError, suggestion
from edge.sensor import Sensor
from trainer.history.columns.extract import extract_series
from trainer.history.columns.non_sensors import without_estimates, without_own_entities
from trainer.history.columns.roles import check_stated_columns
from trainer.history.conservation import Extent, Part, check_conservation
from trainer.history.files.load import NamedSource, load_tables, summarise_names
from trainer.history.frames import build_frames, downsampled
from trainer.history.options import ReadOptions
from trainer.history.parsing.names import clean_name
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
from trainer.history.sheet import (
    Entry,
    by_sensor_name,
    check_assets,
    choices_by_asset,
    no_such_asset,
    read_sheet,
)
from trainer.history.table import MAX_SENSORS, History, Note, check_limit
from trainer.history.times.assign import TimedTable, assign_times, parse_span, split_side_by_side
from trainer.history.times.zones import local_zone


@dataclass
class Draft:
    """A history whose series are not yet grouped into frames. Each stage updates it."""

    origin: str  # the sources' names, to start a message
    options: ReadOptions
    by_sensor: BySensor
    assets: list[str]  # all that the sources have, even if they are wholly excluded
    timezone: str
    timed: bool
    notes: list[Note]
    extents: list[Extent]  # with `parts`, what `check_conservation` needs
    parts: list[tuple[str, Part]]

    @property
    def names(self) -> list[str]:
        """The names that a sheet may use: of sensors, and of whatever has been left out."""
        left_out = [note.subject for note in self.notes if note.subject]
        return [*left_out, *(s.name for s in self.options.sensors or ()), *self.by_sensor]


def read_together(sources: list[NamedSource], options: ReadOptions) -> History:
    """All the sources as one history, in memory."""
    notes: list[Note] = []
    entries = read_sheet(options.sheet, notes) if options.sheet else []
    draft = load_series(sources, options, entries, options.timezone or local_zone(), notes)
    check_named_assets(draft.assets, options, entries)
    sheet = by_sensor_name(entries, draft.names)
    if options.sensors is not None:
        return for_bundle(draft, sheet)
    clean(draft, sheet)
    return with_inferred_sensors(draft, sheet)


def check_named_assets(assets: Collection[str], options: ReadOptions, entries: list[Entry]) -> None:
    """Refuses an exclusion, or a row of the sheet, that names an asset not among `assets`."""
    for text in options.exclude:
        asset, _ = _asset_and_span(text)
        if asset and asset not in assets:
            raise InputError(f"--exclude: {no_such_asset(asset, assets)}")
    check_assets(entries, assets)


def load_series(
    sources: list[NamedSource],
    options: ReadOptions,
    entries: list[Entry],
    zone: str,
    notes: list[Note],
    asset: str | None = None,
) -> Draft:
    """Each sensor's series, without the excluded spans.

    `zone` is that of local times. With `asset`, the sources are that one asset.
    """
    origin = summarise_names(sources)
    # A column that is in the bundle, or has a kind in the sheet, is always read as a sensor.
    known_sensors = {s.name for s in options.sensors or ()} | {e.name for e in entries if e.kind}
    loaded = [part for t in load_tables(sources, options, notes) for part in split_side_by_side(t)]
    extents = [table.extent for table in loaded]
    check_stated_columns(loaded, options)
    tables, zone = assign_times([without_estimates(t, notes) for t in loaded], options, zone, notes)
    del loaded  # so that each table's memory is freed once it is converted
    timed = all(table.dated for table in tables)
    if not any(table.stamps for table in tables):
        if options.period is None:
            notes.append(Note("", "the rows have no times", "taken as 1 s apart (see --period)"))
        options = replace(options, period=options.period or 1.0)
    pieces = _named_series(tables, options, zone, known_sensors, notes)
    assets = sorted({piece.asset for piece in pieces})
    if asset is not None:
        if len(set(assets) - {"main"}) > 1:
            raise InputError(
                f'{origin}: a column names several assets, such as "{assets[0]}" and '
                f'"{assets[1]}"; leave out --asset-files'
            )
        pieces, assets = [replace(piece, asset=asset) for piece in pieces], [asset]
    parts = [(piece.name, piece.part) for piece in pieces if piece.part]
    series = _without_excluded(merge(pieces, notes), options, zone if timed else None, notes)
    return Draft(origin, options, _by_sensor(series), assets, zone, timed, notes, extents, parts)


def clean(draft: Draft, sheet: dict[str, Entry]) -> None:
    """Removes sentinels, and whatever else cannot be learnt from, where there is no bundle."""
    options, notes = draft.options, draft.notes
    series = [each for parts in draft.by_sensor.values() for each in parts]
    series = without_sentinels(series, options, notes)
    by_sensor = _by_sensor(downsampled(series, options.period, notes) if options.period else series)
    check_limit(draft.origin, len(by_sensor), MAX_SENSORS, "sensors")
    draft.by_sensor = wanted = with_sheet_applied(by_sensor, sheet, notes)
    unstated = {n: s for n, s in wanted.items() if not (n in sheet and sheet[n].kind)}
    for name in find_unit_changes(unstated, draft.timezone if draft.timed else None, notes):
        del wanted[name]


def with_inferred_sensors(draft: Draft, sheet: dict[str, Entry]) -> History:
    """The history of a cleaned draft, with the sensors and the period that its readings show."""
    options = draft.options
    varying, constant = without_unusable(draft.by_sensor, sheet, draft.origin, draft.notes)
    constant = tuple(with_codes(s, draft.by_sensor[s.name], options) for s in constant)
    sensors, period = describe_sensors(varying, sheet, options.period)
    sensors = tuple(with_codes(s, varying[s.name], options) for s in sensors)
    history = in_frames(draft, sensors, period, sheet)
    duplicates = duplicate_notes(history.names, history.readings)
    return replace(history, constant=constant, notes=(*history.notes, *duplicates))


def for_bundle(draft: Draft, sheet: dict[str, Entry]) -> History:
    """The history with exactly the sensors of the options' bundle, read as a gateway would."""
    options, notes = draft.options, draft.notes
    sensors = tuple(with_codes(s, [], options) for s in options.sensors or ())
    found = _bundle_sensors_only(draft, sensors)
    draft.by_sensor = {
        s.name: as_the_gateway_reads(found[s.name], s, notes) for s in sensors if s.name in found
    }
    notes += _sheet_conflicts(sheet, sensors)
    period = options.period or describe_sensors(draft.by_sensor, {}, None)[1]
    return in_frames(draft, sensors, period, sheet)


def in_frames(
    draft: Draft, sensors: tuple[Sensor, ...], period: float, sheet: dict[str, Entry]
) -> History:
    """The last stage: groups the series of `sensors` into frames."""
    by_asset: dict[str, dict[int, Series]] = defaultdict(dict)
    for column, sensor in enumerate(sensors):
        for each in draft.by_sensor.get(sensor.name, ()):
            by_asset[each.asset][column] = each
    assets = sorted(by_asset)
    physical = draft.options.physical or len(sensors)
    framed = []
    for asset in assets:
        columns, options = by_asset[asset], draft.options
        has = options.expected_of(asset) if options.sensors else {s.name for s in columns.values()}
        own = [s if s.name in has else replace(s, awaited=False) for s in sensors]
        framed.append(build_frames(columns, own, physical, period, draft.notes))
    if not any(len(times) for times, _ in framed):
        raise InputError(f"{draft.origin}: has no readings")
    times, readings = (
        framed[0] if len(framed) == 1 else map(np.concatenate, zip(*framed, strict=True))
    )
    names = [sensor.name for sensor in sensors]
    return History(
        sensors=sensors,
        readings=readings,
        times=times,
        timed=draft.timed,
        period=period,
        timezone=draft.timezone,
        assets=np.repeat(np.arange(len(assets)), [len(times) for times, _ in framed]),
        asset_names=tuple(assets),
        notes=check_conservation(draft.extents, draft.parts, names, draft.notes),
        choices={name: entry.choice for name, entry in sheet.items()},
        devices={name: entry.device for name, entry in sheet.items() if entry.device},
        asset_choices=choices_by_asset(sheet),
        given_starts=frozenset(
            asset
            for asset, (own_times, _) in zip(assets, framed, strict=True)
            for named, span in map(_asset_and_span, draft.options.exclude)
            if named in ("", asset)
            and (own_times > parse_span(span, draft.options, draft.timezone)[1]).all()
        ),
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


def _asset_and_span(exclusion: str) -> tuple[str, str]:
    """The parts of "[ASSET=]FROM..TO". The asset is empty if the exclusion is for all."""
    asset, _, span = exclusion.rpartition("=")
    return clean_name(asset), span


def _without_excluded(
    series: list[Series], options: ReadOptions, zone: str | None, notes: list[Note]
) -> list[Series]:
    """`zone` is None if there are no dates."""
    assets = {each.asset for each in series}
    for text in options.exclude:
        if zone is None:
            raise InputError(f'--exclude: "{text}" cannot apply, as the history has no dates')
        asset, span = _asset_and_span(text)
        start, end = parse_span(span, options, zone)
        if not asset or asset in assets:
            series = without_span(series, asset, text, start, end, notes)
    return series


def _by_sensor(series: list[Series]) -> BySensor:
    by_sensor: BySensor = {}
    for each in series:
        by_sensor.setdefault(each.name, []).append(each)
    return by_sensor


def _bundle_sensors_only(draft: Draft, sensors: tuple[Sensor, ...]) -> BySensor:
    """The series of a bundle's sensors, with notes on those that are extra or missing."""
    by_sensor, names = draft.by_sensor, [sensor.name for sensor in sensors]
    extra = [name for name in by_sensor if name not in names]
    expected = {name for asset in draft.assets or [""] for name in draft.options.expected_of(asset)}
    missing = [name for name in names if name in expected and name not in by_sensor]
    if len(missing) == len(expected):
        raise InputError(
            f"{draft.origin}: has none of the bundle's physical sensors, such as "
            f'"{missing[0]}"{suggestion(missing[0], extra)}'
        )
    draft.notes += [Note(name, "is not in the bundle", "ignored") for name in extra]
    draft.notes += [Note(n, "is in the bundle but not here", "taken as silent") for n in missing]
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
