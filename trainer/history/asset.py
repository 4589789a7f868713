"""One asset (machine) of a fleet: its description, and the reading of its files.

They are read either in the asset's own terms, or with the names and units of the fleet's sensors.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from edge.engine.records import UNAVAILABLE
from edge.errors import InputError
from edge.sensor import Sensor
from trainer.history import stages
from trainer.history.locations import Location
from trainer.history.options import ReadOptions
from trainer.history.parsing.names import unit_ratio
from trainer.history.sensors.consensus import conversion_note
from trainer.history.series import Series
from trainer.history.sheet import Entry, by_sensor_name
from trainer.history.table import (
    History,
    Note,
)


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

    def survey(self) -> "Survey | InputError":
        """The first pass. An error is returned, so that all unreadable assets can be named."""
        try:
            with self._named_in_errors():
                draft = self._load(self.options.period)
                names, history = draft.names, self._history(draft, None)
        except InputError as error:
            return error
        if history is None:
            return Survey(self.name, names, None)
        return Survey(
            self.name, names, history.without_rows(), Asset.of(history, self), history.spans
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

    @classmethod
    def of(cls, history: History, source: AssetFiles | History) -> "Asset":
        """The description of a one-asset history."""
        finite = np.isfinite(history.readings)
        low = history.readings.min(axis=0, where=finite, initial=np.inf)
        high = history.readings.max(axis=0, where=finite, initial=-np.inf)
        names = np.array(history.names, object)
        return cls(
            name=history.asset_names[0],
            sensors=frozenset(names[low <= high]),
            constant=frozenset(names[low == high]),
            frames=len(history.times),
            start=float(history.times[0]),
            end=float(history.times[-1]),
            source=source,
        )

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
class Survey:
    """What the first pass keeps of one asset."""

    name: str
    names: list[str]  # that a sheet may use
    history: History | None  # without its rows; None if they are all excluded
    asset: Asset | None = None
    spans: np.ndarray | None = None  # as `History.spans`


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
