"""The opening of the report, and the work list: which devices can go, and what that saves.

A device is a group of sensors that are unplugged together, and an asset is one machine of a fleet.
A single plant counts as one asset. All costs come from the user's sheet.
"""

import codecs
import io
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, isfinite
from statistics import median
from typing import Literal

from edge.bundle import Bundle
from edge.sensor import Sensor
from edge.spreadsheets import guard
from trainer.export.folder import WORK_LIST
from trainer.fleet.member import Member
from trainer.history.table import Choice, History
from trainer.history.writing import write_text_row
from trainer.report import decision

TOLERANCE_FACTORS = (0.5, 0.75, 1.0, 1.5, 2.0, 3.0)  # the saving is given at these multiples
# The grid has to fit the page's width, and the report in a mail. The work list has no limits.
MAX_GRID_DEVICES = 36
MAX_GRID_ASSETS = 300

# "emulated" is a device that is estimated, but is over its tolerance or has not been checked.
Decision = Literal["can go", "emulated", "keep"]


@dataclass(frozen=True, slots=True)
class WorkItem:
    """The decision on one device of one asset."""

    asset: str  # empty for a single plant
    device: str
    decision: Decision
    cost: float | None  # None if the sheet gives none
    sensors: int
    # If all its sensors have an estimate: the one whose error is largest against its tolerance.
    worst: Sensor | None
    frees_at: float  # the multiple of the tolerances at which it could go; infinite if at none

    def freed_at(self, factor: float) -> bool:
        """Whether it goes if all tolerances are multiplied by `factor`."""
        return self.frees_at <= factor and (factor > 1 or self.decision == "can go")


@dataclass(frozen=True)
class Total:
    """A number of devices, and what they cost together."""

    devices: int
    cost: float
    uncosted: int  # those of the devices that have no cost in the sheet

    @classmethod
    def of(cls, items: Iterable[WorkItem]) -> "Total":
        costs = [item.cost for item in items]
        return cls(len(costs), sum(filter(None, costs)), costs.count(None))


@dataclass(frozen=True)
class GridRow:
    """One asset in the grid of assets by devices."""

    asset: str
    freed: Total
    cells: list[WorkItem | None]  # None for a device that it does not have


def work_items(
    bundle: Bundle, history: History, members: Sequence[Member], forecasts: Mapping[str, float]
) -> Iterator[WorkItem]:
    """An item for each device of each of a fleet's `members`, or of a single plant if it has none.

    `history` gives the sheet's costs, and needs no rows. `forecasts` gives, for some physical
    sensors, the multiple of the tolerances at which they are expected to go too.
    """
    for member in members or [Member("", rows=0)]:
        profile = bundle.profile(member.name)
        physical, virtual = bundle.physical_of(profile), bundle.virtual_of(profile)
        # A member's physical sensor may have an estimate too, which was not good enough there.
        estimates = {
            s.name: replace(s, error=member.errors[s.name], tolerance=member.tolerances[s.name])
            for s in physical
            if s.name in member.errors and s.name not in member.reasons
        } | {sensor.name: sensor for sensor in virtual}
        staying = {sensor.name for sensor in physical}
        choices = history.choices | history.asset_choices.get(member.name, {})
        for device in decision.devices((*physical, *virtual)):
            names = [sensor.name for sensor in device.sensors]
            outcome: Decision = "keep"
            if staying.isdisjoint(names):
                outcome = "can go" if device.can_go else "emulated"
            worst, frees_at = None, max(forecasts.get(name, inf) for name in names)
            if all(name in estimates for name in names):
                own = [estimates[name] for name in names]
                worst = max(own, key=decision.tolerance_ratio)
                frees_at = inf if any(s.unchecked for s in own) else decision.tolerance_ratio(worst)
            elif any(name in member.reasons or name in member.tolerances for name in names):
                frees_at = inf  # this asset must keep it, or its error here is not known
            cost = _cost(device, history, choices)
            yield WorkItem(member.name, device.name, outcome, cost, len(names), worst, frees_at)


def _cost(device: decision.Device, history: History, choices: dict[str, Choice]) -> float | None:
    """The highest cost among the device's rows of the sheet, as in choosing the sensors."""
    names = [sensor.name for sensor in device.sensors]
    if device.sensors[0].device:
        names += [name for name, own in history.devices.items() if own == device.name]
    costs = (choices[name].cost for name in names if name in choices)
    return max((cost for cost in costs if cost is not None), default=None)


class BusinessCase:
    """The figures of the report's opening, and the work list that they add up."""

    work_list_name = WORK_LIST

    def __init__(self, items: Iterable[WorkItem], provisional: Collection[str]) -> None:
        """In the `provisional` assets, devices go only after a shadow run: a live comparison."""
        self.items, self._provisional = list(items), set(provisional)
        self.freed_items = [item for item in self.items if item.decision == "can go"]
        self.all, self.freed = Total.of(self.items), Total.of(self.freed_items)
        self.provisional = sum(item.asset in self._provisional for item in self.freed_items)
        self.costed = self.all.uncosted < self.all.devices
        self.verdicts = set(map(self.verdict, self.items))
        self.assets = list(dict.fromkeys(item.asset for item in self.items))
        self.is_fleet = self.assets != [""]

    def verdict(self, item: WorkItem) -> str:
        """The item's decision, in the words of `Training.decisions`."""
        if item.decision == "can go":
            return decision.verdict(item.asset in self._provisional)
        return item.decision

    @property
    def typical_ratio(self) -> float:
        """The median of error over tolerance among the freed devices."""
        return median(item.frees_at for item in self.freed_items)

    @property
    def closest(self) -> WorkItem:
        """The freed device that is closest to its tolerance."""
        return max(self.freed_items, key=lambda item: item.frees_at)

    @cached_property
    def devices(self) -> list[str]:
        """The names of all devices, starting with those that are freed in the most assets."""
        freed = Counter(item.device for item in self.freed_items)
        estimated = {item.device for item in self.items if item.decision != "keep"}
        names = dict.fromkeys(item.device for item in self.items)
        return sorted(names, key=lambda name: (-freed[name], name not in estimated))

    @property
    def grid_devices(self) -> list[str]:
        return self.devices[:MAX_GRID_DEVICES]

    @cached_property
    def grid(self) -> list[GridRow]:
        """The assets that save most, in that order, with a cell for each of `grid_devices`."""
        by_asset: dict[str, list[WorkItem]] = defaultdict(list)
        for item in self.items:
            by_asset[item.asset].append(item)
        rows = []
        for asset, items in by_asset.items():
            freed = Total.of(item for item in items if item.decision == "can go")
            own = {item.device: item for item in items}
            rows.append(GridRow(asset, freed, [own.get(name) for name in self.grid_devices]))
        return sorted(rows, key=lambda row: (-row.freed.cost, -row.freed.devices))[:MAX_GRID_ASSETS]

    @cached_property
    def by_tolerance(self) -> dict[float, Total]:
        """What is freed at each multiple of the tolerances."""
        return {
            factor: Total.of(item for item in self.items if item.freed_at(factor))
            for factor in TOLERANCE_FACTORS
        }

    @property
    def has_forecast(self) -> bool:
        """Whether `by_tolerance` counts devices that have no measured error."""
        return any(item.worst is None and isfinite(item.frees_at) for item in self.items)

    def work_list(self) -> bytes:
        """The items as CSV: each asset's devices, starting with those that can go."""
        file = io.BytesIO()
        file.write(codecs.BOM_UTF8)  # without it, Excel misreads units such as °C
        header = ["asset", "device", "decision", "cost", "sensor", "unit", "error", "tolerance"]
        write_text_row(file, header)
        for item in sorted(self.items, key=lambda item: (item.asset, item.decision)):
            cells = [
                guard(item.asset),
                guard(item.device),
                self.verdict(item),
                _number(item.cost, 12),
            ]
            if sensor := item.worst:
                cells += [guard(sensor.name), guard(sensor.unit)]
                cells += [_number(sensor.error, 4), _number(sensor.tolerance, 4)]
            write_text_row(file, cells + [""] * (len(header) - len(cells)))
        return file.getvalue()


def _number(value: float | None, digits: int) -> str:
    return "" if value is None else f"{value:.{digits}g}"
