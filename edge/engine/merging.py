"""Merges the records of an asset's sources in time order, by watermarks as in stream processing.

    watermark = the earliest of the awaited sources' latest times + one period

No source can still send anything from before the watermark, so records up to it pass at once. Later
ones wait until the sources that are behind catch up, or have sent nothing for a while.
"""

from collections.abc import Callable, Iterator, Mapping
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf

from edge.engine.framer import OVERDUE
from edge.engine.sources import Record, Source, Sources


class Merger:
    """Takes records with their time on the asset's clock, and calls `emit(time, record)`."""

    def __init__(self, sources: Sources, period: float, emit: Callable[[float, Record], None]):
        self.time = -inf  # of the latest record that was emitted
        self.front = -inf  # of the latest that was added
        self.lead = -inf  # `time`, less the arrival time at which it was reached
        self.highest_lead = -inf  # since `start`; a backlog does not lower it
        self._sources, self._period, self._emit = sources, period, emit
        self._queue: list[tuple[float, int, Record]] = []  # a heap
        self._order = count()
        self._watermark = -inf  # as last computed; the true one is no earlier

    def __iter__(self) -> Iterator[Record]:
        return (record for _, _, record in self._queue)

    def move(self, columns: Mapping[int, int], period: float) -> None:
        """Carry on with another bundle. `columns` maps the old columns to the new ones."""
        self._queue = [(t, n, r) for t, n, old in self._queue if (r := old.moved(columns)).columns]
        heapify(self._queue)
        self._period, self._watermark = period, -inf

    def start(self, time: float, now: float) -> None:
        """Begin at `time`, and wait for every source from there."""
        self.time = self.front = time
        self._watermark, self.lead = -inf, time - now
        self.highest_lead = self.lead
        for source in self._sources:
            source.time, source.absent = time - self._period, False

    def add(self, source: Source, time: float, record: Record) -> bool:
        """Emit a record if the watermark allows, or else queue it. Returns whether it waits."""
        # A frame does not wait for a source that has been away, so at equal times that goes first.
        returned = time > source.time + OVERDUE * self._period
        self._note(source, time, record.arrived)
        if not self._queue and (time <= self._watermark or time <= self._update_watermark()):
            self._release(time, record, record.arrived)
            return False
        heappush(self._queue, (time, next(self._order) * (-1 if returned else 1), record))
        return True

    def add_due(self, source: Source, time: float, record: Record, tolerance: float) -> None:
        """Emit a record of the present, and all before it, without waiting for any source."""
        now, lead = record.arrived, self.lead
        self._note(source, time, now)
        if self._queue:
            self.release_up_to(time, now)
        self._release(time, record, now)
        # Otherwise one source could push the lead up by a tolerance with every record.
        self.lead = max(min(lead, time - now), time - now - tolerance)

    def release(self, now: float) -> None:
        """Emit the records that no longer have to wait."""
        if self._queue:
            self.release_up_to(self._update_watermark(), now)

    def release_up_to(self, time: float, now: float) -> None:
        while self._queue and self._queue[0][0] <= time:
            own, _, record = heappop(self._queue)
            self._release(own, record, now)

    def expire(self, now: float, wait: float) -> float:
        """Give up on sources that have made no progress for `wait`. Returns when to call again."""
        self.release(now)
        while self._queue:
            time, _, record = self._queue[0]
            behind = [each for each in self._awaited() if each.time + self._period < time]
            progress = (each.held[0].arrived if each.held else each.accepted for each in behind)
            if now < (until := max([record.arrived, *progress]) + wait):
                return until
            for source in behind:
                source.absent = True
            self.release(now)
        return inf

    def _note(self, source: Source, time: float, now: float) -> None:
        if time > source.time:
            if source.absent or source.time + self._period < self._watermark:
                source.absent, self._watermark = False, -inf
            source.time, source.accepted = time, now
            if time > self.front:
                self.front = time

    def _awaited(self) -> list[Source]:
        return [s for s in self._sources.voters if s.awaited and not (s.absent or s.lagging)]

    def _update_watermark(self) -> float:
        earliest = inf
        for source in self._awaited():
            if source.time < earliest:
                earliest = source.time
        self._watermark = earliest + self._period
        return self._watermark

    def _release(self, time: float, record: Record, now: float) -> None:
        if time > self.time:
            self.time, self.lead = time, time - now
            self.highest_lead = max(self.highest_lead, self.lead)
        self._emit(time, record)
