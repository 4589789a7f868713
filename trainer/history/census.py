"""Agrees a fleet's sensors, period and time zone from a survey of each asset.

Its notes say how the assets differ.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from edge.errors import InputError
from edge.sensor import Sensor
from trainer.history.asset import Asset, Survey
from trainer.history.options import ReadOptions
from trainer.history.parsing.names import name_key
from trainer.history.sensors.consensus import Consensus, commonest
from trainer.history.sheet import Entry, by_sensor_name, choices_by_asset
from trainer.history.summary import duration
from trainer.history.table import (
    MAX_SENSORS,
    History,
    Note,
    check_limit,
    counted,
    union_of_spans,
)

_SAME_PERIOD = 1.25  # periods within this factor differ only by jitter
_FAILURES_SHOWN = 10
ALL_EXCLUDED = "--exclude: leaves no readings of any asset"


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


class Census:
    """Combines the assets' surveys into what they have in common."""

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

    def add(self, survey: Survey | InputError) -> None:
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

    def fleet(
        self, entries: list[Entry], notes: list[Note]
    ) -> tuple[History, tuple[Asset, ...], float]:
        """The fields of a `FleetHistory`."""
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
        return shared, tuple(assets), float(np.diff(self._spans).sum())

    def _check(self) -> None:
        if failures := list(dict.fromkeys(self._failures)):
            more = len(failures) - _FAILURES_SHOWN
            lines = failures[:_FAILURES_SHOWN] + [f"and {more} more"] * (more > 0)
            raise InputError("\n".join(lines))
        if not self._assets:
            raise InputError(ALL_EXCLUDED)
        check_dates({timed: first.asset_names[0] for timed, first in self._first.items()})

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


def check_dates(first: dict[bool, str]) -> None:
    """`first` holds the first asset with dates under True, and the first without under False."""
    if len(first) > 1:
        raise InputError(
            f'asset "{first[False]}": has no column of dates, but "{first[True]}" has; '
            "name it with --time-column, or move the file away if it is no asset"
        )
