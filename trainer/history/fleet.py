"""Reads a fleet one asset (machine) at a time, so that memory does not grow with their number.

There are two passes. The first reads each asset by itself and keeps only a description of it. From
those descriptions `census.py` takes the fleet's sensors, period and time zone. The second pass is
the caller's: `Asset.read` gives one asset's history in those terms. Both can run in other
processes.

A history whose assets cannot be read apart (see `locations.py`) is read whole and then divided.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from edge.errors import InputError
from trainer.history import stages
from trainer.history.asset import Asset, AssetFiles
from trainer.history.census import ALL_EXCLUDED, Census, FleetNotes, check_dates
from trainer.history.files.load import Source, named_sources
from trainer.history.locations import Location, locate_assets
from trainer.history.options import ReadOptions, checked_options
from trainer.history.sheet import Entry, read_sheet
from trainer.history.table import (
    MAX_CELLS,
    History,
    Note,
    check_limit,
)
from trainer.history.times.zones import local_zone

# Like the built-in `map`: the results come in the order of the items.
Mapper: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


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
            history.without_rows(), tuple(Asset.of(part, part) for part in own), history.length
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
    census = Census(options)
    for survey in mapper(AssetFiles.survey, _asset_files(locations, options, entries)):
        census.add(survey)
    return FleetHistory(*census.fleet(entries, notes))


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
            check_dates(first)
            self._notes.add(history.asset_names[0], history.notes)
            yield history
        if not first:
            raise InputError(ALL_EXCLUDED)

    @property
    def notes(self) -> tuple[Note, ...]:
        """What was wrong with the data that has been read so far."""
        return self._whole.notes if self._whole else tuple(self._notes)
