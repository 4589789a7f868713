"""Reads a fleet one asset (machine) at a time, so that memory does not grow with their number.

There are two passes. The first reads each asset by itself and keeps only a description of it. From
those descriptions come the fleet's sensors, period and time zone. The second pass is the caller's:
`Asset.read` gives one asset's history in those terms. Both can run in other processes.

A history whose assets cannot be read apart (see `locations.py`) is read whole and then divided.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from edge.engine.records import UNAVAILABLE
from edge.errors import InputError
from edge.sensor import Sensor
from trainer.history import stages
from trainer.history.files.load import Source, named_sources
from trainer.history.locations import Location, locate_assets
from trainer.history.options import ReadOptions, checked_options
from trainer.history.parsing.names import name_key, unit_ratio
from trainer.history.sensors.consensus import Consensus, commonest, conversion_note
from trainer.history.series import Series
from trainer.history.sheet import Entry, by_sensor_name, choices_by_asset, read_sheet
from trainer.history.summary import duration
from trainer.history.table import (
    MAX_CELLS,
    MAX_SENSORS,
    History,
    Note,
    check_limit,
    counted,
    union_of_spans,
)
from trainer.history.times.zones import local_zone

# Like the built-in `map`: the results come in the order of the items.
Mapper: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

_SAME_PERIOD = 1.25  # periods within this factor differ only by jitter
_FAILURES_SHOWN = 10
_ALL_EXCLUDED = "--exclude: leaves no readings of any asset"


@dataclass(frozen=True)
class AssetFiles:
    """Where one asset's readings are, and all that another process needs to read them."""

    name: str
    location: Location
    options: ReadOptions
    entries: tuple[Entry, ...]  # of the sheet, with this asset's own rows only
    zone: str  # of local times; a worker's own may be another

    def read(self, fleet: History | None = None) -> History | None:
        """The asset's history, or None if all of it is excluded.

        It has the bundle's sensors if the options have a bundle. Otherwise it has those of `fleet`,
        an empty history, or else its own.
        """
        with self._named_in_errors():
            draft = self._load(fleet.period if fleet else self.options.period)
            return self._history(draft, fleet)

    def survey(self) -> "_Survey | InputError":
        """The first pass. An error is returned, so that all unreadable assets can be named."""
        try:
            with self._named_in_errors():
                draft = self._load(self.options.period)
                names, history = draft.names, self._history(draft, None)
        except InputError as error:
            return error
        if history is None:
            return _Survey(self.name, names, None)
        return _Survey(
            self.name, names, history.without_rows(), _asset(history, self), history.spans
        )

    @contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if str(error).startswith("--"):  # a mistake in an option, which is no asset's
                raise
            raise InputError(f'asset "{self.name}": {error}') from None

    def _load(self, period: float | None) -> stages.Draft:
        options, sources = replace(self.options, period=period), [self.location.source()]
        return stages.load_series(sources, options, list(self.entries), self.zone, [], self.name)

    def _history(self, draft: stages.Draft, fleet: History | None) -> History | None:
        if not draft.by_sensor and any(n.subject in self.options.exclude for n in draft.notes):
            return None
        # The sheet's other rows are for sensors of other assets.
        folded = {name.casefold() for name in draft.names}
        sheet = by_sensor_name(
            [e for e in self.entries if e.name.casefold() in folded], draft.names
        )
        if self.options.sensors is not None:
            _convert_units(draft, self.options.sensors)
            return stages.for_bundle(draft, sheet).of_asset(0)
        stages.clean(draft, sheet)
        if fleet is None:
            # The sheet's unit would hide the file's, which may differ from other assets'.
            sheet = {name: replace(entry, unit="") for name, entry in sheet.items()}
            return stages.with_inferred_sensors(draft, sheet)
        _conform(draft, fleet.sensors)
        own = stages.in_frames(draft, fleet.sensors, fleet.period, sheet)
        choices = fleet.choices | own.asset_choices.get(self.name, {})
        return replace(
            fleet,
            readings=own.readings,
            times=own.times,
            assets=own.assets,
            asset_names=own.asset_names,
            choices=choices,
        )


@dataclass(frozen=True)
class Asset:
    """One machine of a fleet. It can be pickled, and then read by another process."""

    name: str
    sensors: frozenset[str]  # the names of those of the fleet's sensors that it has
    constant: frozenset[str]  # those of `sensors` whose readings are all the same in this asset
    frames: int  # at its own period, so `read` gives fewer if the fleet's is longer
    start: float  # the times of its first and last frames
    end: float
    source: AssetFiles | History
    fleet: History | None = None  # without rows; what `source` is read into, if it is files

    def read(self) -> History:
        """Its rows, with a column for each of the fleet's sensors and with its own `choices`.

        A sensor that it does not have is NaN throughout. The notes are in `FleetHistory.notes`.
        """
        if isinstance(self.source, History):
            return self.source
        history = self.source.read(self.fleet)
        if history is None:
            raise InputError(f'asset "{self.name}": its file changed while it was read')
        return replace(history, notes=())


@dataclass(frozen=True)
class FleetHistory:
    """Like machines with one list of sensors, one period and one time zone."""

    shared: History  # without rows: the sensors, period, zone, notes, and the sheet's settings
    assets: tuple[Asset, ...]  # in order of name
    length: float  # as `History.length`

    @classmethod
    def of(cls, history: History) -> "FleetHistory":
        """The assets of a history that is already in memory. A single plant is a fleet of one."""
        own = [replace(part, notes=()) for part in history.by_asset()]
        return cls(
            history.without_rows(), tuple(_asset(part, part) for part in own), history.length
        )

    @property
    def notes(self) -> tuple[Note, ...]:
        return self.shared.notes

    def history(self, parts: Iterable[History] | None = None) -> History:
        """One history of several assets' `parts`, which are by default all of the assets, whole."""
        if parts is None:
            cells = sum(asset.frames for asset in self.assets) * len(self.shared.sensors)
            check_limit("the fleet", cells, MAX_CELLS, "frames times sensors")
            parts = (asset.read() for asset in self.assets)
        parts = list(parts)
        return replace(
            self.shared,
            readings=np.concatenate([part.readings for part in parts]),
            times=np.concatenate([part.times for part in parts]),
            assets=np.repeat(np.arange(len(parts)), [len(part.times) for part in parts]),
            asset_names=tuple(part.asset_names[0] for part in parts),
        )


def read_fleet(
    source: "Source | Sequence[Source] | Iterator[Source]",
    options: ReadOptions | None = None,
    mapper: Mapper = map,
) -> FleetHistory:
    """The assets in `source`, which is as for `read_history`. `mapper` runs the first pass."""
    options = checked_options(options)
    sources = named_sources(source)
    if not (locations := locate_assets(sources, options)):
        return FleetHistory.of(stages.read_together(sources, options))
    notes: list[Note] = []
    entries = read_sheet(options.sheet, notes) if options.sheet else []
    census = _Census(options)
    for survey in mapper(AssetFiles.survey, _asset_files(locations, options, entries)):
        census.add(survey)
    return census.fleet(entries, notes)


def _asset_files(
    locations: dict[str, Location], options: ReadOptions, entries: list[Entry]
) -> list[AssetFiles]:
    """Each gets only its own part of the sheet and the options, so that it stays small."""
    stages.check_named_assets(locations, options, entries)
    zone = options.timezone or local_zone()
    options = replace(options, sheet=options.sheet and options.sheet.absolute())
    shared = [replace(entry, by_asset={}) for entry in entries]

    def entries_of(asset: str) -> Iterator[Entry]:
        for entry, plain in zip(entries, shared, strict=True):
            own = entry.by_asset.get(asset)
            yield replace(entry, by_asset={asset: own}) if own else plain

    def options_of(asset: str) -> ReadOptions:
        own = options.physical_by_asset and {"": options.expected_of(asset)}
        return replace(options, physical_by_asset=own)

    return [
        AssetFiles(name, location, options_of(name), tuple(entries_of(name)), zone)
        for name, location in locations.items()
    ]


class AssetStream:
    """The history of each asset in turn, for options that have a bundle.

    The bundle says what the sensors are, so there is no first pass.
    """

    def __init__(self, source: "Source | Sequence[Source]", options: ReadOptions) -> None:
        self._notes = FleetNotes()
        sources = named_sources(source)
        locations = locate_assets(sources, options)
        self._files = _asset_files(locations, options, []) if locations else []
        self._whole = None if locations else stages.read_together(sources, options)
        self.count = len(self._whole.asset_names if self._whole else self._files)
        self.is_fleet = options.asset_files or self.count > 1

    def __iter__(self) -> Iterator[History]:
        if self._whole:
            yield from self._whole.by_asset()
            return
        first: dict[bool, str] = {}
        for history in filter(None, (files.read() for files in self._files)):
            first.setdefault(history.timed, history.asset_names[0])
            _check_dates(first)
            self._notes.add(history.asset_names[0], history.notes)
            yield history
        if not first:
            raise InputError(_ALL_EXCLUDED)

    @property
    def notes(self) -> tuple[Note, ...]:
        """What was wrong with the data that has been read so far."""
        return self._whole.notes if self._whole else tuple(self._notes)


class FleetNotes:
    """Collects the assets' notes, and gives one for all that differ only in their figures."""

    def __init__(self) -> None:
        self._first: dict[Note, tuple[str, Note]] = {}
        self._counts: Counter[Note] = Counter()

    def add(self, asset: str, notes: Iterable[Note]) -> None:
        alike = {Note(n.subject, re.sub(r"\d[\d,.]*", "", n.problem), n.action): n for n in notes}
        for key, note in alike.items():
            self._first.setdefault(key, (asset, note))
            self._counts[key] += 1

    def __iter__(self) -> Iterator[Note]:
        for key, (asset, note) in self._first.items():
            others = self._counts[key] - 1
            more = f", and likewise {counted(others, 'other asset')}" if others else ""
            yield replace(note, problem=f"{note.problem} ({asset}{more})")


@dataclass(frozen=True)
class _Survey:
    """What the first pass keeps of one asset."""

    name: str
    names: list[str]  # that a sheet may use
    history: History | None  # without its rows; None if they are all excluded
    asset: Asset | None = None
    spans: np.ndarray | None = None  # as `History.spans`


class _Census:
    """Combines the assets' surveys into a `FleetHistory`."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._assets: list[Asset] = []
        self._failures: list[str] = []
        self._names: set[str] = set()
        self._sensors: dict[str, Consensus] = defaultdict(Consensus)
        self._keys: dict[str, str] = {}  # of `_sensors`, by each spelling of a name
        self._constants: dict[str, dict[str, float]] = {}  # by asset and key
        self._periods: dict[str, float] = {}
        self._zones: Counter[str] = Counter()
        self._first: dict[bool, History] = {}  # with dates, and without
        self._notes = FleetNotes()
        self._spans = np.empty((0, 2))
        self._excluded: list[Note] = []

    def add(self, survey: _Survey | InputError) -> None:
        if isinstance(survey, InputError):
            self._failures.append(str(survey))
            return
        self._names.update(survey.names)
        history, name = survey.history, survey.name
        if history is None or survey.asset is None or survey.spans is None:
            self._excluded.append(Note(name, "has readings only in an excluded period", "left out"))
            return
        self._assets.append(survey.asset)
        self._spans = union_of_spans(np.concatenate((self._spans, survey.spans)))
        self._periods[name] = history.period
        self._zones[history.timezone] += 1
        self._first.setdefault(history.timed, history)
        constant = {sensor.name for sensor in history.constant}
        self._notes.add(name, (note for note in history.notes if note.subject not in constant))
        own = (*history.sensors, *history.constant)
        folded = Counter(sensor.name.casefold() for sensor in own)
        for sensor in own:
            # Names that differ only in case are one sensor, unless one asset has both.
            key = sensor.name if folded[sensor.name.casefold()] > 1 else sensor.name.casefold()
            key = self._keys.setdefault(sensor.name, key)
            self._sensors[key].add(name, sensor, varies=sensor.name not in constant)
        self._constants[name] = {self._keys[s.name]: s.mean for s in history.constant}

    def fleet(self, entries: list[Entry], notes: list[Note]) -> FleetHistory:
        self._check()
        first = next(iter(self._first.values()))
        names = {key: consensus.name for key, consensus in self._sensors.items()}
        left_out = {name for name in self._names if name not in self._keys}
        sheet = by_sensor_name(entries, [*sorted(left_out), *names.values()])
        shared = replace(
            first,
            timezone=commonest(self._zones),
            asset_names=(),
            notes=(),
            choices={name: entry.choice for name, entry in sheet.items()},
            devices={name: entry.device for name, entry in sheet.items() if entry.device},
            asset_choices={},
        )
        assets = self._assets
        if self._options.sensors is None:
            shared = self._with_agreed_sensors(shared, sheet)
            assets = [self._in_terms_of(shared, asset) for asset in assets]
        notes = [*notes, *self._excluded, *self._own_notes(shared, assets)]
        shared = replace(shared, notes=tuple(notes), asset_choices=choices_by_asset(sheet))
        return FleetHistory(shared, tuple(assets), float(np.diff(self._spans).sum()))

    def _check(self) -> None:
        if failures := list(dict.fromkeys(self._failures)):
            more = len(failures) - _FAILURES_SHOWN
            lines = failures[:_FAILURES_SHOWN] + [f"and {more} more"] * (more > 0)
            raise InputError("\n".join(lines))
        if not self._assets:
            raise InputError(_ALL_EXCLUDED)
        _check_dates({timed: first.asset_names[0] for timed, first in self._first.items()})

    def _with_agreed_sensors(self, shared: History, sheet: dict[str, Entry]) -> History:
        periods = sorted(self._periods.values())
        period = periods[len(periods) // 2]  # of two, the longer, which both assets can fill
        varying, constant = list[Sensor](), list[Sensor]()
        for each in self._sensors.values():
            each.entry = sheet.get(each.name)
            sensor = each.sensor(period, self._options.infer_missing)
            (varying if each.varies else constant).append(sensor)
        check_limit("the fleet", len(varying), MAX_SENSORS, "sensors")
        return replace(shared, sensors=tuple(varying), constant=tuple(constant), period=period)

    def _in_terms_of(self, shared: History, asset: Asset) -> Asset:
        """The asset with the fleet's names for its sensors."""
        names = set(shared.names)
        values = self._constants[asset.name]
        constant = {
            self._sensors[k].name for k in values if values[k] not in self._sensors[k].codes
        }
        varying = {self._sensors[self._keys[name]].name for name in asset.sensors}
        return replace(
            asset,
            sensors=frozenset((varying | constant) & names),
            constant=frozenset(constant & names),
            fleet=shared,
        )

    def _own_notes(self, shared: History, assets: list[Asset]) -> Iterator[Note]:
        """The assets' notes, and those on how the assets differ."""
        for note in self._notes:
            # An empty column is a sensor that the asset does not have.
            if not (note.problem.startswith("is empty") and note.subject in self._keys):
                yield note
        for sensor in shared.constant:
            problem = f"is constant at {sensor.mean:g}, so possibly dead"
            yield Note(sensor.name, problem, "left out, and only watched for a change")
        differences = FleetNotes()
        for asset in assets:
            notes = [Note(name, "is constant, so possibly dead", "kept") for name in asset.constant]
            own, period = self._periods[asset.name], shared.period
            problem = f"the period is {duration(own)}, and the fleet's is {duration(period)}"
            if own > _SAME_PERIOD * period:
                notes.append(Note("", problem, "read as it is; see --period"))
            elif period > _SAME_PERIOD * own:
                notes.append(Note("", problem, "only the last reading of each period is used"))
            differences.add(asset.name, sorted(notes, key=lambda note: note.subject))
        yield from differences
        if self._options.sensors is None:
            for each in self._sensors.values():
                yield from each.unit_notes()
            yield from _spelling_notes(shared.names, assets)


def _spelling_notes(names: list[str], assets: list[Asset]) -> Iterator[Note]:
    """Notes on sensors that no asset has both of, and whose names differ in punctuation or unit."""
    first_by_key: dict[str, str] = {}
    for name in names:
        first = first_by_key.setdefault(name_key(re.sub(r"[\[(].*[\])]", "", name)), name)
        if first != name and not any({first, name} <= asset.sensors for asset in assets):
            problem = f'may be what other assets call "{first}"'
            yield Note(name, problem, "read as another sensor; if they are one, rename it")


def _check_dates(first: dict[bool, str]) -> None:
    """`first` holds the first asset with dates under True, and the first without under False."""
    if len(first) > 1:
        raise InputError(
            f'asset "{first[False]}": has no column of dates, but "{first[True]}" has; '
            "name it with --time-column, or move the file away if it is no asset"
        )


def _asset(history: History, source: AssetFiles | History) -> Asset:
    """The description of a one-asset history."""
    finite = np.isfinite(history.readings)
    low = history.readings.min(axis=0, where=finite, initial=np.inf)
    high = history.readings.max(axis=0, where=finite, initial=-np.inf)
    names = np.array(history.names, object)
    return Asset(
        name=history.asset_names[0],
        sensors=frozenset(names[low <= high]),
        constant=frozenset(names[low == high]),
        frames=len(history.times),
        start=float(history.times[0]),
        end=float(history.times[-1]),
        source=source,
    )


def _conform(draft: stages.Draft, sensors: tuple[Sensor, ...]) -> None:
    """Gives one asset's series the names, missing-value codes and units of the fleet's sensors."""
    exact = {sensor.name: sensor for sensor in sensors}
    folded = {name.casefold(): s for name, s in exact.items() if name not in draft.by_sensor}
    kept: dict[str, list[Series]] = {}
    for name, [series] in draft.by_sensor.items():
        sensor = exact.get(name) or folded.get(name.casefold())
        # Satisfies `check_conservation` for a series that is renamed or dropped here. The user's
        # notes on those come from the first pass.
        draft.notes.append(Note(name, "", "left out"))
        if sensor is None:
            continue
        if codes := list(set(sensor.missing) - set(series.missing)):
            values = np.where(np.isin(series.values, codes), UNAVAILABLE, series.values)
            series = replace(series, values=values)
        if np.isfinite(series.values).any():
            kept[sensor.name] = [series]
    draft.by_sensor = kept
    _convert_units(draft, sensors)


def _convert_units(draft: stages.Draft, sensors: tuple[Sensor, ...]) -> None:
    """Converts one asset's series to the units of `sensors`, where both state a unit."""
    for sensor in sensors:
        for series in draft.by_sensor.get(sensor.name, []):
            ratio = unit_ratio(series.unit, sensor.unit) if series.unit and sensor.unit else 1
            if ratio not in (1, None):
                codes = np.isin(series.values, sensor.missing)
                values = np.where(codes, UNAVAILABLE, series.values * ratio)
                draft.by_sensor[sensor.name] = [replace(series, values=values, unit=sensor.unit)]
                draft.notes.append(conversion_note(sensor.name, series.unit, sensor.unit))
            elif ratio is None:
                problem = f"is in {series.unit}, and not in {sensor.unit}"
                draft.notes.append(Note(sensor.name, problem, "read as it is"))
