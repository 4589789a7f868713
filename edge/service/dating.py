"""Dates the readings that `record` hears, with the clocks that `run` uses.

There is no bundle to give the period, so each asset's is estimated from its first timestamps.
Readings that `run` would find too late are kept under their own time, since a history has no hurry.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection
from itertools import pairwise
from statistics import median_high

from edge.engine.agreement import ClockSettings
from edge.engine.clocks import AssetClock, ClockContext, WrongClock
from edge.engine.framer import OVERDUE
from edge.engine.roles import Roles
from edge.engine.sources import Record, Sender
from edge.mqtt.lookup import MAX_SENSORS
from edge.mqtt.stats import Stats
from edge.service.notices import describe

STAMPS = 5  # of one sensor, to estimate the period; their median step survives one wild stamp
LONGEST_DELAY = 5.0  # seconds for which the first readings wait for those stamps
MOST_DELAYED = 1000  # records of one asset that wait for them, which bounds the memory
ASSUMED_PERIOD = 60.0  # until a sensor has reported twice
EVERY_COLUMN = frozenset(range(MAX_SENSORS))  # with no bundle, all sensors count as physical

Write = Callable[[str, float, list[int], list[float]], None]  # asset, time, columns and values


class _DatedAsset:
    """One asset's clock, and the timeline on which it puts the readings."""

    def __init__(self, name: str, write: Write, stats: Stats, shared: ClockContext) -> None:
        self._name, self._write, self._stats = name, write, stats
        self.clock = AssetClock(ASSUMED_PERIOD, Roles(EVERY_COLUMN, frozenset()), self, shared)
        self.delayed: list[tuple[Sender, Record]] = []
        self._stamps: dict[int, set[float]] | None = defaultdict(set)  # None once it has enough
        self._started = False

    def take(self, sender: Sender, record: Record) -> None:
        if self._stamps is None:
            self.clock.add(sender, record)
            return
        self.delayed.append((sender, record))
        for column in record.columns:
            self._stamps[column].add(record.stamp)
        enough = any(len(self._stamps[column]) == STAMPS for column in record.columns)
        if enough or self._started or len(self.delayed) == MOST_DELAYED:
            self.start()
        if enough:
            self._stamps = None

    def start(self) -> None:
        """Estimate the period from the stamps so far, and date the delayed records."""
        stamps = self._stamps or {}
        most = max(map(len, stamps.values()))
        steps = {
            column: median_high(later - earlier for earlier, later in pairwise(sorted(own)))
            for column, own in stamps.items()
            if len(own) > 1
        }
        usual = [step for column, step in steps.items() if len(stamps[column]) >= most - 1]
        period = median_high(usual) if usual else ASSUMED_PERIOD
        awaited = [column for column, step in steps.items() if step <= OVERDUE * period]
        roles = Roles(EVERY_COLUMN, frozenset(awaited or stamps))
        self.clock.move({column: column for column in stamps}, period, roles)
        delayed, self.delayed, self._started = self.delayed, [], True
        for sender, record in delayed:
            self.clock.add(sender, record)

    def add(self, time: float, columns: list[int], values: list[float]) -> None:
        self._write(self._name, time, columns, values)

    add_late = add

    def miss(self, columns: Collection[int], lasting: bool) -> None:
        """A history shows missed readings as a gap."""

    def restart(self, time: float) -> None:
        """The trainer sorts a history by time."""

    def report(self, finding: WrongClock) -> None:
        if not finding.tentative:
            self._stats.warn("clock", f"{self._name}: {describe(finding)}")


class Dating:
    """Takes timed readings by asset name, and gives them to `write` once they are dated."""

    def __init__(self, write: Write, stats: Stats, settings: ClockSettings) -> None:
        self._write, self._stats = write, stats
        self._shared = ClockContext(stats.drops, settings)
        self._assets: dict[str, _DatedAsset] = {}

    def add(
        self, name: str, stamp: float, columns: list[int], values: list[float], sender: Sender
    ) -> None:
        if name not in self._assets:
            self._assets[name] = _DatedAsset(name, self._write, self._stats, self._shared)
        now = time.monotonic()
        self._shared.wall_lead = time.time() - now
        self._assets[name].take(sender, Record(stamp, now, columns, values))
        self._shared.expire(now)

    def expire(self) -> None:
        """Write the readings that have waited long enough."""
        now = time.monotonic()
        for asset in self._assets.values():
            if asset.delayed and now - asset.delayed[0][1].arrived >= LONGEST_DELAY:
                asset.start()
        self._shared.expire(now)

    def finish(self, name: str) -> None:
        """Write what can be dated of an asset's waiting readings, and forget the asset."""
        if asset := self._assets.pop(name, None):
            if asset.delayed:
                asset.start()
            asset.clock.expire(time.monotonic(), at_once=True)
            self._shared.waiting.discard(asset.clock)
