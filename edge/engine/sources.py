"""The sources of an asset's timed readings, and the estimate of each one's clock.

A *source* is a device: the sensors that come in the same records on one topic. The topic alone
would not do, since devices may share one. A sensor belongs to one source, which bounds the memory.

A clock is observed only through its *lead*: a message's timestamp less its arrival time. A device
that sends each reading at once has a constant lead, whatever its clock says. In a backlog the lead
grows with every message.

Records less than `spacing` seconds apart belong to one round, and count as one observation.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import NamedTuple

from edge.engine.roles import Roles


class Sender(NamedTuple):
    """Where a message came from."""

    topic: str = ""
    correct_lag: bool = False  # whether its input says that a lag is a slow clock, and no delay


NO_SENDER = Sender()


class Record(NamedTuple):
    """Readings that were made together, with their timestamp and their arrival time."""

    stamp: float
    arrived: float
    columns: list[int]
    values: list[float]

    def moved(self, columns: Mapping[int, int]) -> "Record":
        """With new column numbers, and without the readings that `columns` does not map."""
        pairs = zip(self.columns, self.values, strict=True)
        kept = {columns[column]: value for column, value in pairs if column in columns}
        return Record(self.stamp, self.arrived, list(kept), list(kept.values()))


@dataclass(slots=True)
class Excursion:
    """Successive timestamps of one source that do not fit the asset's time."""

    first: float
    expected: float  # the asset's time, when the first of them arrived
    latest: float
    steps: int = 0  # how often they have advanced


@dataclass(slots=True, eq=False)
class Source:
    """One device's clock. A `stamp` is by that clock, and a `time` is by the asset's."""

    sender: Sender
    columns: frozenset[int] = frozenset()
    physical: bool = False  # whether it has a physical sensor
    awaited: bool = False  # whether it has a sensor that reports every period
    votes: bool = False  # if it is awaited or, where no source is, if it is physical

    # Its latest record, used or not.
    stamp: float = -inf
    arrived: float = -inf
    lead: float = -inf
    pause: float = inf  # arrival time since the record before

    # The present run of records with a constant lead.
    paced: int = 0  # rounds in it after the first, so 0 in a backlog
    paced_since: float = -inf
    paced_lead: float = -inf
    counted: float = -inf  # arrival time of the round that was last counted

    # What has been concluded.
    offset: float = 0.0  # how far its clock is ahead of the asset's; 0 unless it is wrong
    correction: float = 0.0  # subtracted from its stamps: the offset, or 0 if that is not allowed
    time: float = -inf  # of its latest accepted record
    accepted: float = -inf  # arrival time of that record
    absent: bool = False  # whether the other sources have stopped waiting for it

    excursion: Excursion | None = None
    strayed: tuple[float, float] = (-inf, -inf)  # the span of the asset's time with excursions
    held: list[Record] = field(default_factory=list)  # ahead of the asset, and not yet confirmed

    @property
    def lagging(self) -> bool:
        """Whether its clock is wrong and is not corrected, so that its readings are not used."""
        return self.offset != self.correction

    def in_burst(self, spacing: float) -> bool:
        """Whether its records come faster than they were made, as in a backlog."""
        return not self.paced and self.pause < spacing

    def observe(self, stamp: float, now: float, spacing: float, jitter: float) -> None:
        """Note a record. The lead counts as constant while it varies by no more than `jitter`."""
        self.stamp, self.lead = stamp, stamp - now
        self.pause, self.arrived = now - self.arrived, now
        change = abs(self.lead - self.paced_lead)
        if change > jitter:
            self.paced, self.paced_lead = 0, self.lead
            self.paced_since = self.counted = now
        elif now - self.counted >= spacing and change <= (now - self.paced_since) / 2:
            self.paced += 1
            self.counted = now

    def stray(self, stamp: float, expected: float, period: float, spacing: float) -> Excursion:
        """Note a stamp that does not fit. `expected` is the asset's time."""
        run = self.excursion
        # A step that is as large as the misfit itself shows that the stamps have moved again.
        if not run or not -period / 2 < stamp - run.latest < max(
            abs(run.first - self.correction - run.expected), 2 * period
        ):
            run = self.excursion = Excursion(stamp, expected, stamp)
        elif stamp >= run.latest + spacing:
            run.latest = stamp
            run.steps += 1
        return run


class Sources:
    """Groups one asset's sensors into sources, by the records in which they come."""

    def __init__(self, roles: Roles) -> None:
        self._roles = roles
        self._all: list[Source] = []
        self._by_column: dict[int, Source] = {}
        self.voters: list[Source] = []  # those that have a say in the asset's time
        self.dissolved: list[Source] = []  # those that have lost all their sensors

    def __iter__(self) -> Iterator[Source]:
        return iter(self._all)

    def find(self, sender: Sender, columns: Sequence[int]) -> Source:
        """The source of a record."""
        source = self._by_column.get(columns[0])
        if source and source.sender == sender and source.columns.issuperset(columns):
            return source
        return self._regroup(sender, frozenset(columns))

    def _regroup(self, sender: Sender, columns: frozenset[int]) -> Source:
        """The record's sensors join a source on its topic that has one of them, or form one."""
        owners = [each for each in self._all if not each.columns.isdisjoint(columns)]
        source = next((each for each in owners if each.sender.topic == sender.topic), None)
        if source:
            columns |= source.columns
        elif owners and owners[0].columns <= columns:
            source = owners[0]  # the device has moved to another topic
        else:
            source = Source(sender)
            if owners:
                source = replace(owners[0], offset=0.0, correction=0.0, excursion=None, held=[])
            self._all.append(source)
        for each in owners:
            each.columns -= columns
        source.sender, source.columns = sender, columns
        self._index()
        return source

    def move(self, columns: Mapping[int, int], roles: Roles) -> None:
        """Carry on with another bundle. `columns` maps the old columns to the new ones."""
        self._roles = roles
        for source in self._all:
            source.columns = frozenset(columns[old] for old in source.columns if old in columns)
            source.held = [new for old in source.held if (new := old.moved(columns)).columns]
        self._index()

    def _index(self) -> None:
        self.dissolved += [each for each in self._all if not each.columns]
        self._all = [each for each in self._all if each.columns]
        self._by_column = {column: each for each in self._all for column in each.columns}
        for each in self._all:
            each.physical = not self._roles.physical.isdisjoint(each.columns)
            each.awaited = not self._roles.awaited.isdisjoint(each.columns)
            each.votes = each.awaited if self._roles.awaited else each.physical
        self.voters = [each for each in self._all if each.votes]
