"""Whether a source's timestamps agree with the asset's time. `clocks` acts on the answers.

There are two kinds of evidence. While the asset is *live*, which is when timestamps keep pace with
arrival, a source's offset is its lead (see `sources`) less the median lead. In a backlog arrival
says nothing, so the offset is measured against the timestamps that the other sources send
meanwhile. A source whose records keep missing by the same offset has a wrong clock.

The gateway's own clock may be wrong too. It breaks ties and raises doubt, but dates nothing here.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import inf
from statistics import median_high, median_low

from edge.engine.framer import BURST, OVERDUE, QUIET
from edge.engine.merging import Merger
from edge.engine.sources import Record, Source, Sources

YEAR_1971 = 365 * 86_400  # an earlier stamp counts from a device's start, and is no date


@dataclass(frozen=True)
class ClockSettings:
    """How clocks are judged. Times are in seconds."""

    resolution: float = 1.0
    """Stamps are often whole seconds. Clocks agree within this, or within a shorter period, and
    always within half a period."""
    wait: float = 2.0
    """How long a backlog waits for a source that sends nothing."""
    steps: int = 2
    """How often stamps must advance at one offset before that offset is believed."""
    lag_steps: int = 4
    """The same for a live source that has fallen behind, since a delay often passes."""
    live_span: float = 1.0
    """The least time for which stamps must keep pace with arrival for an asset to be live."""
    reset_periods: float = 10.0
    """Sources that are less far behind are sending readings again, and have no new clock."""
    excused_periods: float = 5.0
    """For this long after unusable stamps, they explain why a source's sensors seem silent."""
    doubtful_offset: float = 600.0
    """A live asset whose time is this far from the gateway's has a doubtful time of day."""
    capacity: int = 400_000
    """The readings that may wait, of all assets together. It bounds the memory to about 20 MB."""


class ClockAgreement:
    """Answers questions about one asset's sources, and changes none of them.

    `wall_lead()` is the gateway's date and time, less arrival time. The owner calls `set_period`
    first, and keeps `live_lead` up to date. A `time` is by the asset's clock, and `now` by arrival.
    """

    def __init__(
        self,
        sources: Sources,
        merger: Merger,
        settings: ClockSettings,
        wall_lead: Callable[[], float],
    ) -> None:
        self.live_lead: float | None = None  # the asset's when it was last live; kept in a backlog
        self._sources, self._merger = sources, merger
        self._settings, self._wall_lead = settings, wall_lead

    def set_period(self, period: float, has_rounds: bool) -> None:
        """Set the margins, which are in seconds. An asset has rounds if any sensor is awaited."""
        self._period, self._has_rounds = period, has_rounds
        # Records this far apart are separate evidence. Without rounds, each change is.
        self.spacing = period / 2 if has_rounds else min(period / 2, BURST)
        self.tolerance = max(period / 2, min(period, self._settings.resolution))
        # A smaller lag still reaches its frame.
        self.allowed_lag = max(QUIET * period, self.tolerance)
        self.overdue = OVERDUE * period

    def start_time(self, first: Mapping[Source, Record], now: float) -> float:
        """By each source's `first` record, the time of most, or of one that the gateway shares."""
        voters = [each for each in first if each.votes] or list(first)
        voters = [each for each in voters if first[each].stamp >= YEAR_1971] or voters
        right = [each for each in voters if self.agrees_with_wall(each.stamp - now)]
        start = median_low(first[each].stamp for each in right or voters)
        # A source may have begun before the others, if it has since reached them.
        present = median_low(each.stamp for each in right or voters) - self.overdue
        start = min([start, *(first[each].stamp for each in voters if each.stamp >= present)])
        # A start in the future is a jump from the gateway's time, and needs confirming like any.
        return min(start, now + self._wall_lead())

    # Whether a record fits

    def is_behind(self, source: Source, time: float, now: float) -> bool:
        """Whether `time` is too far back to be merged."""
        earliest = max(self._merger.time, source.time) - self.overdue
        if source.correction:  # any step back may mean that the correction no longer holds
            earliest = max(earliest, source.time - self._period / 2)
        return time < earliest or self._still_behind(source, time, now)

    def _still_behind(self, source: Source, time: float, now: float) -> bool:
        """Whether a source that has gone back in time has yet to return."""
        if not source.excursion or source.held:
            return False
        if source.correction and self.live_lead is not None:
            # Its clock may have been put right, and only a live record can show that it has not.
            return time - now < self.live_lead - self.tolerance
        return time <= source.time

    def is_jump(self, source: Source, time: float, now: float) -> bool:
        """Whether `time` is further ahead than a round, and than arrival time accounts for."""
        if self.live_lead is not None and source.held and source.in_burst(self.spacing):
            return time > source.time + self.overdue
        if self.live_lead is not None and time - now > self.live_lead - self.tolerance:
            return time - now > self.live_lead + self.tolerance
        if not self._has_rounds and time - now <= self._merger.highest_lead + self.tolerance:
            return False  # a backlog of changes has gaps of any length
        reached = max(source.time, self._merger.time if source.awaited else self._merger.front)
        return time > max(reached + self.overdue, now + self._merger.lead + self.tolerance)

    def is_due(self, source: Source, lead: float) -> bool:
        """Whether arrival time has reached a record, so that no other source need be waited for."""
        if not source.votes or source.in_burst(self.spacing):
            return False
        live = self.live_lead is not None and lead >= self.live_lead - self.tolerance
        return live or lead <= self._merger.lead + self.tolerance

    def is_reset(self, stamp: float) -> bool:
        """Whether `stamp` is too far back for readings that are merely sent again."""
        return stamp < self._merger.time - self._settings.reset_periods * self._period

    def is_set_back(self, source: Source) -> bool:
        """Whether the asset's time would have to go back to follow this source's clock."""
        if self._has_rounds or source.paced < self._settings.steps:
            return self.is_reset(source.stamp)
        # Without rounds the period may be an hour, which is too long to wait for it to catch up.
        return source.stamp < self._merger.time - self.tolerance

    # By the other sources' stamps

    def _heard_lately(self, source: Source, now: float) -> bool:
        return now - source.arrived <= self.overdue + self._settings.wait

    def peers(self, source: Source, now: float) -> list[Source]:
        """The other voters that are reporting, with a clock that is right or corrected."""
        others = (each for each in self._sources.voters if each is not source and not each.lagging)
        return [each for each in others if each.stamp == -inf or self._heard_lately(each, now)]

    def peers_confirm(self, source: Source, peers: list[Source], time: float) -> bool:
        """Whether enough of the other sources have reached `time` for the asset to jump there."""
        behind = [each for each in peers if each.stamp - each.correction < time - self.overdue]
        if any(self.agrees_with_wall(each.lead) for each in behind):
            return False
        reached = len(peers) - len(behind)
        if self.live_lead is not None:  # arrival time says otherwise, so it takes a majority
            return 2 * (reached + source.votes) > len(self._sources.voters)
        return reached >= len(behind) and bool(peers or source.votes)

    def keeps_offset(self, source: Source) -> bool:
        """Whether a source's stray stamps have advanced in step with the others' right ones."""
        run = source.excursion
        if self.live_lead is not None or not run or run.steps < self._settings.steps:
            return False
        times = [each.time for each in self.peers(source, source.arrived) if not each.excursion]
        if not times:
            return False
        advance = median_high(times) - run.expected
        return advance >= self._period / 2 and abs(run.latest - run.first - advance) <= self.overdue

    def is_right_again(self, source: Source) -> bool:
        """Whether the latest stamp of a wrong clock fits the asset's time as it stands."""
        if self.live_lead is not None:
            # One delayed record could make a clock that is a little ahead look right.
            clear = not 0 < source.offset <= self._settings.reset_periods * self._period
            clear &= source.pause >= self.spacing
            return clear and abs(source.lead - self.live_lead) <= self.tolerance / 2
        return -self.tolerance <= source.stamp - self._merger.front <= self.overdue

    # By arrival time

    def agrees_with_wall(self, lead: float) -> bool:
        """Whether a clock with this lead agrees with the gateway's."""
        return abs(lead - self._wall_lead()) <= self.tolerance

    def median_lead(self, now: float) -> float | None:
        """That of the live sources that are on the asset's time, if there are any."""
        live, wall = self.live_lead, self._wall_lead()
        voters = [s for s in self._sources.voters if s.paced and self._heard_lately(s, now)]
        leads = [each.lead for each in voters if not (each.offset or each.excursion)]
        if live is not None:
            leads = [lead for lead in leads if abs(lead - live) <= self.tolerance]
        if not leads:
            return None
        return min(median_low(leads), median_high(leads), key=lambda x: abs(x - wall))

    def agreeing(self, source: Source, margin: float) -> list[Source]:
        """The voters whose latest lead is within `margin` of this source's."""
        return [each for each in self._sources.voters if abs(each.lead - source.lead) <= margin]

    def all_moved(self, source: Source, margin: float) -> bool:
        """Whether most sources agree with this one, and none is left on the asset's time."""
        moved = self.agreeing(source, margin)
        left = (p for p in self.peers(source, source.arrived) if not (p.offset or p in moved))
        return 2 * len(moved) > len(self._sources.voters) and not any(left)

    def takes_over(self, source: Source, offset: float) -> bool:
        """Whether the asset should follow a live source that is `offset` ahead of it."""
        assert self.live_lead is not None
        if not source.votes:
            return False
        if self.agrees_with_wall(source.lead) and not self.agrees_with_wall(self.live_lead):
            agreeing = len(self.agreeing(source, self.tolerance))
            return offset > 0 or 2 * agreeing >= len(self._sources.voters)
        return self.all_moved(source, self.tolerance)
