"""True readings of virtual sensors that arrive after their frame has gone, as a laboratory's do.

They bypass the asset's clock, since their timestamps say nothing of the present. Each waits until
the engine has had the frames that arrived before it, and those around its own time. So results do
not depend on how frames are batched.
"""

from bisect import insort
from collections import Counter, OrderedDict
from math import inf
from typing import NamedTuple

from edge.engine.engine import Engine
from edge.engine.records import Results

# These two bound the memory.
MOST_WAITING = 10_000
MOST_REMEMBERED = 10_000  # so that a reading which is sent again does not count twice


class _Reading(NamedTuple):
    due: float  # the time of the asset's frame after which it is taken
    time: float
    column: int
    value: float


class LateReadings:
    """Gives late readings to `engine`, and counts in `drops` those that are of no use."""

    def __init__(self, engine: Engine, drops: Counter[str]) -> None:
        self._engine, self._drops = engine, drops
        self._reached: dict[int, float] = {}  # the time of each asset's last frame
        self._waiting: dict[int, list[_Reading]] = {}  # by asset, the soonest due first
        self._count = 0
        self._remembered: OrderedDict[tuple[int, float, int, float], None] = OrderedDict()

    def __len__(self) -> int:
        """The number of readings that wait."""
        return self._count

    def due(self) -> dict[int, float]:
        """For each asset with a waiting reading, the time of the frame that it waits for."""
        return {asset: readings[0].due for asset, readings in self._waiting.items()}

    def add(self, asset: int, time: float, column: int, value: float, last_frame: float) -> None:
        """`last_frame` is the time of the asset's latest, which the engine may not have had yet."""
        if (asset, time, column, value) in self._remembered:
            self._drops["repeated"] += 1
        elif self._count == MOST_WAITING:
            self._drops["late"] += 1
        else:
            self._remembered[asset, time, column, value] = None
            if len(self._remembered) > MOST_REMEMBERED:
                self._remembered.popitem(last=False)
            reading = _Reading(max(time, last_frame), time, column, value)
            insort(self._waiting.setdefault(asset, []), reading)
            self._count += 1
            self._compare(asset)

    def after(self, results: Results) -> None:
        """Takes the readings that waited for these frames."""
        assets = results.assets.tolist()
        self._reached.update(zip(assets, results.times.tolist(), strict=True))
        if self._waiting:
            for asset in self._waiting.keys() & set(assets):
                self._compare(asset)

    def forget(self, asset: int) -> None:
        """The asset has gone, or its time has gone back."""
        if dropped := len(self._waiting.pop(asset, ())):
            self._count -= dropped
            self._drops["late"] += dropped
        self._reached.pop(asset, None)

    def inherit(self, old: "LateReadings", same_bundle: bool) -> None:
        """Carries on from `old`. Another bundle has no past estimates to compare anything with."""
        self._reached = old._reached
        if same_bundle:
            self._waiting, self._count, self._remembered = old._waiting, old._count, old._remembered
        elif old._count:
            old._drops["late"] += old._count
        self._drops = old._drops

    def _compare(self, asset: int) -> None:
        waiting, now = self._waiting[asset], self._reached.get(asset, -inf)
        while waiting and waiting[0].due <= now:
            _, time, column, value = waiting.pop(0)
            self._count -= 1
            if refusal := self._engine.compare_late(asset, now, time, column, value):
                self._drops[refusal] += 1
        if not waiting:
            del self._waiting[asset]
