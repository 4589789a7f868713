"""Puts the timed readings of an asset's sources on one timeline. Every call is told the time.

No single record or source moves an asset's time. Each record is in one of three cases:

    it fits     It is merged with the other sources' records in time order (see `merging`).
    ahead       It is held until the source's next record and the other sources confirm the jump.
    behind      It is late. Only the sources together can turn the asset's time back.

`agreement` says which case holds, and whether a source's clock is wrong. This module acts on that.
A clock that runs ahead is corrected, since no reading comes from the future. One that lags looks
like a delay, and is corrected only if its input says so.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from math import inf
from typing import NamedTuple, Protocol

from edge.engine.agreement import YEAR_1971, ClockAgreement, ClockSettings
from edge.engine.merging import Merger
from edge.engine.roles import Roles
from edge.engine.sources import Excursion, Record, Sender, Source, Sources


class WrongClock(NamedTuple):
    """What was found about a clock. An `offset` of 0 says that it is right again."""

    time: float  # the asset's time from which this holds
    source: Source | None  # None for the whole asset, against the gateway's clock
    offset: float  # seconds ahead
    tentative: bool = False  # it rests on one round: enough to doubt estimates, not for a notice


class Timeline(Protocol):
    """Takes what an `AssetClock` decides about its asset."""

    def add(self, time: float, columns: list[int], values: list[float]) -> None:
        """Take readings, in time order to within about a period."""

    def add_late(self, time: float, columns: list[int], values: list[float]) -> None:
        """Take readings that came too late for their place in that order."""

    def miss(self, columns: Collection[int], lasting: bool) -> None:
        """These sensors sent readings that cannot be dated. If `lasting`, more will follow."""

    def restart(self, time: float) -> None:
        """The asset's time goes back to `time`."""

    def report(self, finding: WrongClock) -> None:
        """A clock has been found wrong, or right again."""


class ClockContext:
    """What the clocks of all assets share. The owner keeps `wall_lead` up to date."""

    def __init__(self, drops: Counter[str], settings: ClockSettings) -> None:
        self.drops = drops
        self.settings = settings
        self.wall_lead = 0.0  # the gateway's date and time, less arrival time
        self.deadline = inf  # arrival time before which `expire` has nothing to do
        self.waiting: set[AssetClock] = set()
        self._kept = 0  # readings put aside since they were last counted

    def keep(self, clock: "AssetClock", record: Record, deadline: float) -> None:
        """Note that `clock` has put a record aside."""
        self.waiting.add(clock)
        self._kept += _size([record])
        # Counting visits every waiting record, so it is done once per eighth of the capacity.
        crowded = self._kept > self.settings.capacity / 8
        self.deadline = -inf if crowded else min(self.deadline, deadline)

    def expire(self, now: float) -> None:
        """Stop waiting where the wait is over, or where too many readings are waiting."""
        if now < self.deadline:
            return
        full = False
        if self._kept > self.settings.capacity / 8:
            self._kept = 0
            full = sum(_size(each.records()) for each in self.waiting) > self.settings.capacity
        deadlines = {each: each.expire(now, full) for each in list(self.waiting)}
        self.waiting = {each for each in deadlines if any(each.records())}
        self.deadline = min(deadlines.values(), default=inf)


class _TimeOfDay:
    """Reports when an asset's time of day is in doubt. An `offset` is from the gateway's clock."""

    def __init__(self, settings: ClockSettings, report: Callable[[WrongClock], None]) -> None:
        self._settings, self._report = settings, report
        self._doubtful = False
        self._suspected = False  # the same, tentatively, before the asset is known to be live

    def conclude(self, time: float, offset: float) -> None:
        """Take the offset of an asset that is live."""
        limit = self._settings.doubtful_offset / (2 if self._doubtful else 1)  # hysteresis
        if self._doubtful != (abs(offset) > limit):
            self._doubtful = not self._doubtful
            self._report(WrongClock(time, None, offset * self._doubtful))
        elif self._suspected:
            self._report(WrongClock(time, None, 0.0, tentative=True))
        self._suspected = False

    def suspect(
        self, time: float, offset: float, source: Source, voters: list[Source], spacing: float
    ) -> None:
        """Take one source's offset, which counts once a single round has kept pace with arrival.

        No earlier doubt is possible: the first round of a slow clock is that of a backlog too.
        """
        if source.paced and source.arrived - source.paced_since >= self._settings.live_span:
            suspected = abs(offset) > self._settings.doubtful_offset and not self._doubtful
        else:
            paced = self._suspected and any(each.paced for each in voters)
            suspected = paced and not source.in_burst(spacing)
        if suspected != self._suspected:
            self._suspected = suspected
            self._report(WrongClock(time, None, offset * suspected, tentative=True))


class AssetClock:
    """The time of one asset. Records go in through `add`, and come out on `timeline`."""

    def __init__(self, period: float, roles: Roles, timeline: Timeline, shared: ClockContext):
        self.timeline = timeline
        self.shared = shared
        self._settings = shared.settings
        self._first: list[tuple[Sender, Record]] | None = []  # all records, until it has a time
        self._starts_at = inf
        self._review_at = -inf
        self.sources = Sources(roles)
        self._merger = Merger(self.sources, period, self._emit)
        self._agreement = ClockAgreement(
            self.sources, self._merger, shared.settings, lambda: shared.wall_lead
        )
        self._time_of_day = _TimeOfDay(shared.settings, lambda each: self.timeline.report(each))
        self.move({}, period, roles)

    def move(self, columns: Mapping[int, int], period: float, roles: Roles) -> None:
        """Carry on with another bundle. `columns` maps the old columns to the new ones."""
        if self._first:
            self._first = [(by, r) for by, old in self._first if (r := old.moved(columns)).columns]
        self._merger.move(columns, period)
        self.sources.move(columns, roles)
        self.period, self.roles = period, roles
        self._agreement.set_period(period, has_rounds=bool(roles.awaited))

    def add(self, sender: Sender, record: Record) -> None:
        """Take a record at its arrival."""
        agreement = self._agreement
        source = self.sources.find(sender, record.columns)
        while self.sources.dissolved:
            self._dissolve(self.sources.dissolved.pop())
        if self._first is not None:
            self._gather(source, sender, record)
            return
        if record.stamp < YEAR_1971 <= self._merger.time:
            self.shared.drops["late"] += 1  # the device has rebooted, and has yet to find the time
            return
        stepped = not 0 <= record.stamp - source.stamp <= agreement.overdue
        source.observe(record.stamp, record.arrived, agreement.spacing, agreement.tolerance / 2)
        if source.paced:
            self._compare_lead(source)
        if source.held and record.stamp < source.held[-1].stamp and agreement.keeps_offset(source):
            self._conclude_from_stamps(source)  # before this record ends the evidence
        if source.offset and (stepped or source.lagging) and agreement.is_right_again(source):
            self._conclude(source, 0.0)
        self._sort(source, record)
        if source.held:
            self._judge_jump(source, record.arrived)
        self._merger.release(record.arrived)

    def records(self) -> Iterable[Record]:
        """All that are waiting."""
        yield from (record for _, record in self._first or ())
        yield from self._merger
        yield from (record for source in self.sources for record in source.held)

    def unusable(self, time: float) -> set[int]:
        """The columns of the sources that were reporting at `time`, but with unusable stamps.

        Unless a source's clock has been found wrong, that excuses it only for a few periods.
        """
        grace = self._settings.excused_periods * self.period
        columns: set[int] = set()
        for source in self.sources:
            since, until = source.strayed
            if since <= time <= (until if source.offset else min(until, since + grace)) + grace:
                columns |= source.columns
        return columns

    def expire(self, now: float, at_once: bool = False) -> float:
        """End the waits that are over, or all of them `at_once`. Returns when to call again."""
        if self._first:
            if now < self._starts_at and not at_once:
                return self._starts_at
            self._start(now)
        wait, deadline = 0.0 if at_once else self._settings.wait, inf
        for source in self.sources:
            if source.held and now < source.held[0].arrived + wait:
                deadline = min(deadline, source.held[0].arrived + wait)
            elif source.held:
                self._judge_jump(source, now, waited=True)
                if at_once:
                    self._drop_held(source, keep=[])
        return min(deadline, self._merger.expire(now, wait))

    # The start

    def _gather(self, source: Source, sender: Sender, record: Record) -> None:
        """Wait to hear every source, so that the first to speak does not set the time."""
        assert self._first is not None
        self._first.append((sender, record))
        # A source that has gone on to another round has given the others their turn.
        again = -inf < source.stamp <= record.stamp - self.period / 2
        source.stamp = record.stamp
        wait = min(self.period, self._settings.wait) if again else self.period
        self._starts_at = min(self._starts_at, record.arrived + wait)
        heard = sum(len(each.columns & self.roles.awaited) for each in self.sources.voters)
        lead = record.stamp - record.arrived
        if heard == len(self.roles.awaited) or self._agreement.agrees_with_wall(lead):
            self._start(record.arrived)
        else:
            self.shared.keep(self, record, self._starts_at)

    def _start(self, now: float) -> None:
        """Set the asset's time from the records so far, and then take them in their order."""
        records, self._first = self._first or [], None
        first: dict[Source, Record] = {}
        for sender, record in records:
            source = self.sources.find(sender, record.columns)
            if source not in first or first[source].stamp < YEAR_1971 <= record.stamp:
                first[source] = record
        self._merger.start(self._agreement.start_time(first, now), now)
        for source in self.sources:
            source.stamp = -inf
        for sender, record in records:
            self.add(sender, record)

    # The three cases

    def _sort(self, source: Source, record: Record) -> None:
        time, latest = record.stamp - source.correction, source.time
        if source.lagging:
            self._refuse(source, record)
        elif self._agreement.is_behind(source, time, record.arrived):
            self._fall_behind(source, record)
        elif self._agreement.is_jump(source, time, record.arrived):
            self._hold(source, record)
        else:
            if source.excursion and time > latest:
                self._accept_held(source, before=record.stamp)
                self._drop_held(source, keep=[])
            self._accept(source, record)

    def _accept(self, source: Source, record: Record) -> None:
        agreement = self._agreement
        time, now = record.stamp - source.correction, record.arrived
        if source.correction and not self.roles.physical.issuperset(record.columns):
            # A virtual sensor's readings check the model, so their time must be their own.
            self.shared.drops["time"] += 1
            record = record.moved({c: c for c in record.columns if c in self.roles.physical})
            if not record.columns:
                return
        if agreement.live_lead is None and source.votes:
            offset = source.lead - source.correction - self.shared.wall_lead
            self._time_of_day.suspect(time, offset, source, self.sources.voters, agreement.spacing)
        if agreement.is_due(source, time - now):
            self._merger.add_due(source, time, record, agreement.tolerance)
        elif self._merger.add(source, time, record):
            self.shared.keep(self, record, now + self._settings.wait)

    def _emit(self, time: float, record: Record) -> None:
        self.timeline.add(time, record.columns, record.values)

    def _stray(self, source: Source, record: Record) -> Excursion:
        """Note a record that does not fit, beside the time that it should have had."""
        expected = max(self._merger.front, source.time + self.period if source.awaited else -inf)
        since, until = source.strayed
        if expected > until + self._settings.excused_periods * self.period:
            since = expected
        source.strayed = since, expected
        return source.stray(record.stamp, expected, self.period, self._agreement.spacing)

    def _refuse(self, source: Source, record: Record) -> None:
        """Drop a record of a source whose clock is wrong and may not be corrected."""
        if source.offset > 0:
            self.shared.drops["time"] += 1
        else:
            self.timeline.add_late(record.stamp, record.columns, record.values)
        self.timeline.miss(source.columns, lasting=True)
        self._stray(source, record)

    def _hold(self, source: Source, record: Record) -> None:
        latest = record.stamp + self.period / 2
        if not source.held or source.held[-1].stamp > latest:
            self._drop_held(source, keep=[each for each in source.held if each.stamp <= latest])
        self._stray(source, record)
        source.held.append(record)
        self.timeline.miss(record.columns, lasting=False)
        self.shared.keep(self, record, record.arrived + self._settings.wait)

    def _drop_held(self, source: Source, keep: list[Record]) -> None:
        if dropped := len(source.held) - len(keep):
            self.shared.drops["time"] += dropped
        source.held, source.excursion = keep, None

    def _accept_held(self, source: Source, before: float) -> None:
        """Accept the held records that a later stamp, `before`, confirms."""
        held, limit = source.held, before - self._agreement.spacing
        source.held = [each for each in held if each.stamp > limit]
        for record in held:
            if record.stamp <= limit:
                self._accept(source, record)

    def _sort_held(self, source: Source) -> None:
        held, source.held, source.excursion = source.held, [], None
        for record in held:
            self._sort(source, record)

    def _fall_behind(self, source: Source, record: Record) -> None:
        agreement = self._agreement
        if source.held and not agreement.is_reset(record.stamp):
            # A record that has come again, or out of order, says nothing about the held ones.
            self.timeline.add_late(record.stamp - source.correction, record.columns, record.values)
            return
        if source.held:
            self._drop_held(source, keep=[])
        run = self._stray(source, record)
        if agreement.live_lead is None and run.steps >= self._settings.steps:
            if agreement.is_set_back(source) and agreement.all_moved(source, agreement.overdue):
                self._follow(source, live=False)
                self._accept(source, record)
                return
            if source.physical and agreement.keeps_offset(source):
                self._conclude_from_stamps(source)
                self._sort(source, record)
                return
        self.timeline.add_late(record.stamp - source.correction, record.columns, record.values)

    # Judging by the other sources' stamps

    def _judge_jump(self, source: Source, now: float, waited: bool = False) -> None:
        """Accept a source's held records, correct its clock, or go on holding them."""
        agreement = self._agreement
        first, latest = source.held[0], source.held[-1]
        landing, time = first.stamp - source.correction, latest.stamp - source.correction
        peers = [each for each in agreement.peers(source, now) if not each.absent or each.held]
        live = agreement.live_lead
        if latest.stamp < first.stamp + agreement.spacing:
            # The source has not confirmed it, but the others may have been there when it came.
            run = source.excursion
            if not (waited and live is None and run and abs(landing - run.expected) <= self.period):
                return
        elif live is None or time - latest.arrived > live + agreement.tolerance:
            if not agreement.peers_confirm(source, peers, time):
                if (waited or source.absent) and agreement.keeps_offset(source):
                    self._conclude_from_stamps(source)
                return
            agreement.live_lead = None
        elif not waited:
            return  # a gap in a backlog or a step of the clock: the end of the backlog will tell
        moved = landing > self._merger.front + agreement.overdue
        self._accept_held(source, before=max(latest.stamp, first.stamp + 2 * agreement.spacing))
        self._sort_held(source)
        for other in self.sources if moved else ():
            if other.held and other.excursion and other is not source:
                other.excursion.expected = max(other.excursion.expected, landing)
                if abs(other.held[0].stamp - other.correction - landing) <= agreement.overdue:
                    self._accept_held(other, before=other.held[0].stamp + 2 * agreement.spacing)
                    self._sort_held(other)

    def _conclude_from_stamps(self, source: Source) -> None:
        assert source.excursion
        offset = source.excursion.first - source.excursion.expected
        self._conclude(source, offset if abs(offset) > self._agreement.overdue else 0.0)

    # Judging by arrival time

    def _compare_lead(self, source: Source) -> None:
        """Compare the clock of a source that keeps pace with arrival with the asset's."""
        agreement = self._agreement
        now, settings = source.arrived, self._settings
        steady = source.paced >= settings.steps and now - source.paced_since >= settings.live_span
        due = steady and now >= self._review_at
        if due and (lead := agreement.median_lead(now)) is not None:
            self._review_at = now + self.period
            self._set_lead(lead)
        if agreement.live_lead is None:
            return
        offset, tolerance = source.lead - agreement.live_lead, agreement.tolerance
        # Nothing comes from the future, but a few late records may be a passing delay.
        certain = offset > source.offset or (steady and source.paced >= settings.lag_steps)
        if source.offset and abs(offset) <= tolerance / 2:
            if certain:
                self._conclude(source, 0.0)
        elif not source.offset and -agreement.allowed_lag <= offset <= tolerance:
            return
        elif (steady or offset > source.offset) and agreement.takes_over(source, offset):
            self._follow(source, live=True)
        elif abs(offset - source.offset) > tolerance / 2:
            certain &= source.physical or offset > 0  # a laboratory's results always come late
            if certain and not agreement.all_moved(source, tolerance):
                self._conclude(source, offset)

    # Conclusions

    def _set_lead(self, lead: float) -> None:
        self._agreement.live_lead = lead
        self._time_of_day.conclude(self._merger.time, lead - self.shared.wall_lead)

    def _follow(self, source: Source, live: bool) -> None:
        """Make this source's clock the asset's."""
        agreement = self._agreement
        if agreement.is_set_back(source):
            self._merger.release_up_to(inf, source.arrived)
            self.timeline.restart(source.stamp)
            self._merger.start(source.stamp, source.arrived)
            for each in self.sources:
                self._drop_held(each, keep=[])
        if live:
            self._set_lead(source.lead)
        for each in agreement.agreeing(source, agreement.tolerance if live else agreement.overdue):
            self._conclude(each, 0.0)

    def _dissolve(self, source: Source) -> None:
        """End any finding about a source whose sensors have all gone to others."""
        self._drop_held(source, keep=[])
        self._conclude(source, 0.0)

    def _conclude(self, source: Source, offset: float) -> None:
        """Set a source's offset, and date its held records accordingly."""
        was_wrong, source.offset = bool(source.offset), offset
        allowed = source.physical and (offset > 0 or source.sender.correct_lag)
        source.correction = offset if allowed else 0.0
        if was_wrong != bool(offset):
            time = max(self._merger.time, min(source.time, self._merger.front))
            self.timeline.report(WrongClock(time, source, offset))
        self._sort_held(source)


def _size(records: Iterable[Record]) -> int:
    """The memory that records take, in readings. A record itself takes as much as eight."""
    return sum(8 + len(record.columns) for record in records)
