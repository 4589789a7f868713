"""Combines what was inferred about a sensor in each asset (machine) into one fleet-wide `Sensor`.

Assets are added one at a time and only counts are kept, so memory does not grow with their number.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from math import inf
from typing import TypeVar

from edge.errors import InputError
from edge.sensor import Kind, Sensor
from trainer.history.parsing.names import unit_ratio
from trainer.history.sensors.describe import at_period, with_stated_bounds
from trainer.history.sheet import Entry
from trainer.history.table import Note

T = TypeVar("T", bound=Hashable)

# Like machines hardly differ by this factor throughout, but kW and W, or bar and kPa, do.
_OTHER_UNIT_RATIO = 30


def commonest(counts: Counter[T]) -> T:
    """Of equally common values, the one that was counted first."""
    return counts.most_common(1)[0][0]


def conversion_note(sensor: str, unit: str, target: str) -> Note:
    action = f"converted to {target}; the gateway must receive it in {target} too"
    return Note(sensor, f"is in {unit}", action)


@dataclass
class Consensus:
    """One sensor's descriptions in the assets that have it."""

    entry: Entry | None = None  # what the user's sheet says about it
    spellings: Counter[str] = field(default_factory=Counter)
    units: Counter[str] = field(default_factory=Counter)
    first_with_unit: dict[str, str] = field(default_factory=dict)  # an asset for each unit
    codes: set[float] = field(default_factory=set)  # missing-value codes
    # Of the assets in which it varies.
    kinds: Counter[Kind] = field(default_factory=Counter)
    bounds: Counter[tuple[Kind, float | None, float | None]] = field(default_factory=Counter)
    reporting: Counter[tuple[bool, float, float]] = field(default_factory=Counter)
    states: set[float] = field(default_factory=set)
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # by unit
    # The greatest of the assets' lowest readings, and the least of their highest, with the asset.
    largest: tuple[float, str] = (-inf, "")
    smallest: tuple[float, str] = (inf, "")
    # Of the assets in which it is constant: the unit and the value.
    constants: set[tuple[str, float]] = field(default_factory=set)

    def add(self, asset: str, sensor: Sensor, varies: bool) -> None:
        """A sensor that does not vary has its value as its `mean`."""
        self.spellings[sensor.name] += 1
        self.codes.update(sensor.missing)
        if sensor.unit:
            self.units[sensor.unit] += 1
            self.first_with_unit.setdefault(sensor.unit, asset)
        if not varies:
            self.constants.add((sensor.unit, sensor.mean))
            return
        self.kinds[sensor.kind] += 1
        self.bounds[sensor.kind, sensor.min, sensor.max] += 1
        self.reporting[sensor.awaited, sensor.interval, sensor.stale_after] += 1
        self.states.update(sensor.states)
        if sensor.seen:
            low, high = self.ranges.get(sensor.unit, sensor.seen)
            self.ranges[sensor.unit] = min(low, sensor.seen[0]), max(high, sensor.seen[1])
            self.largest = max(self.largest, (sensor.seen[0], asset))
            self.smallest = min(self.smallest, (sensor.seen[1], asset))

    @property
    def name(self) -> str:
        return commonest(self.spellings)

    @property
    def varies(self) -> bool:
        """Whether the fleet's readings are not all the same."""
        return bool(self.kinds) or len(self._constant_values()) > 1

    def sensor(self, period: float, infer_missing: bool) -> Sensor:
        """The fleet's description."""
        entry = self.entry
        sensor = Sensor(
            self.name,
            (entry and entry.unit) or self._unit(),
            entry.device if entry else "",
            missing=tuple(sorted(self.codes)),
            infer_missing=infer_missing,
        )
        values = self._constant_values()
        if not self.varies:
            return replace(sensor, awaited=False, mean=min(values, default=0.0))
        ends = [*values, *(e * self._ratio(u) for u, ends in self.ranges.items() for e in ends)]
        low, high = min(ends, default=inf), max(ends, default=-inf)
        kind = (entry and entry.kind) or self._kind(low, high)
        lowest, highest = self._bounds(kind, low, high)
        awaited, interval, stale_after = self._reporting(period)
        sensor = replace(
            sensor,
            kind=kind,
            min=lowest,
            max=highest,
            states=tuple(sorted(self.states | values)) if kind == "state" else (),
            seen=(low, high) if low < high and kind != "counter" else (),
            interval=interval,
            stale_after=stale_after,
            awaited=awaited,
        )
        return at_period(with_stated_bounds(sensor, entry) if entry else sensor, period)

    def unit_notes(self) -> Iterator[Note]:
        """Notes on the assets whose unit is another, or looks it."""
        converted = [unit for unit in self.units if self._ratio(unit) != 1]
        for unit in converted:
            note = conversion_note(self.name, unit, self._unit())
            yield replace(note, problem=f"{note.problem} ({self.first_with_unit[unit]})")
        (large, one), (small, other) = self.largest, self.smallest
        if not converted and large > _OTHER_UNIT_RATIO * small > 0:
            problem = f"is above {large:g} in {one} and below {small:g} in {other}"
            yield Note(self.name, problem, "read as it is; check that both have the same unit")

    def _unit(self) -> str:
        """The unit to convert to: the sheet's if an asset's file states it too."""
        stated = self.entry.unit if self.entry else ""
        return stated if stated in self.units or not self.units else commonest(self.units)

    def _ratio(self, unit: str) -> float:
        """The factor from an asset's unit to the fleet's."""
        target = self._unit()
        if (ratio := unit_ratio(unit or target, target)) is None:
            raise InputError(
                f'"{self.name}" is in {unit} in the asset "{self.first_with_unit[unit]}", but in '
                f'{target} in "{self.first_with_unit[target]}"; export every asset in the same unit'
            )
        return ratio

    def _constant_values(self) -> set[float]:
        """A constant that is a missing-value code in another asset is no reading."""
        return {v * self._ratio(unit) for unit, v in self.constants if v not in self.codes}

    def _kind(self, low: float, high: float) -> Kind:
        """`low` and `high` are the extremes of all the readings."""
        # A direction that did not pass north in one asset is taken there for a level.
        if self.kinds["angle"] and self._bounds("angle", low, high) != (None, None):
            return "angle"
        # A level that took few values in one asset is taken there for a state.
        if set(self.kinds) == {"state"}:
            return "state"
        counters = self.kinds["counter"]
        return "counter" if counters and 2 * counters >= self.kinds.total() else "level"

    def _bounds(self, kind: Kind, low: float, high: float) -> tuple[float | None, float | None]:
        """The bounds that were inferred in any asset, if the readings of all keep within them."""
        found = [(lowest, highest) for own, lowest, highest in self.bounds if own == kind]
        if kind == "angle":
            fitting = ((a, b) for a, b in found if (a or 0.0) <= low and high <= (b or inf))
            return next(fitting, (None, None))
        lowest = min((a for a, _ in found if a is not None), default=inf)
        highest = max((b for _, b in found if b is not None), default=-inf)
        if lowest > low:
            return None, None
        return lowest if lowest < inf else None, highest if -inf < high <= highest else None

    def _reporting(self, period: float) -> tuple[bool, float, float]:
        """As in most assets. A reading is held as long as any of those assets needs."""
        if not self.reporting:
            return True, period, 0.0
        awaited = 2 * sum(n for key, n in self.reporting.items() if key[0]) > self.reporting.total()
        alike = Counter({key: n for key, n in self.reporting.items() if key[0] == awaited})
        usual = commonest(alike)
        return usual if awaited else (False, usual[1], max(held for _, _, held in alike))
