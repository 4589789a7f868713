"""Readings in, frames out. There is no clock or socket here: every call is told the time.

A physical reading opens a frame, which closes once every awaited sensor has reported, or a period
after it opened. Three refinements keep that to one frame per round of readings:

- The period runs from the first awaited reading, so a slow sensor joins the next round.
- A reading that follows most of a period of quiet starts a new round, so a lost message does not
  leave every later frame straddling two.
- A sensor is no longer awaited once a frame has closed without it, past its `stale_after`.

A frame holds only what was reported. Holding values and judging their age is the engine's work.
"""

from array import array
from collections import Counter, deque
from collections.abc import Sequence
from math import inf, isfinite, isnan, nan

import numpy as np

from edge.engine.records import UNAVAILABLE, Frames
from edge.sensor import Sensor

# All in periods.
QUIET = 0.8  # leaves room for jitter of a tenth either way
OVERDUE = 1.5  # a round that has not begun this long after the last is not coming
LARGE_JUMP = 10  # stamps that are less far behind are redeliveries, not a new clock
SCAN = 0.05  # deadlines are looked over no more often, since that visits every asset

STAMPS_TO_AGREE = 3


class _Asset:
    """Times are on the asset's timeline: its payloads' if `timed`, else that of arrival."""

    def __init__(self, index: int, blank: array, awaited: frozenset[int]) -> None:
        self.index = index
        self.timed = False
        self.ahead = 0.0  # of arrival time
        self.offset = 0.0  # from the timeline to the engine's clock, which never runs backwards
        self.clock = -inf  # of the last frame

        self.row = blank[:]
        self.heard: list[float] = []  # by column; empty until there is a timeline
        self.carried: set[int] = set()  # columns that were filled before the round began
        self.lapsed: set[int] = set()  # awaited sensors that have been given up on
        self.awaiting = set(awaited)
        self.steady: dict[int, float] = {}  # last values of the sensors that are never awaited
        self.vouched: set[int] = set()

        self.opened = self.latest = -inf  # first and last physical reading of the frame
        self.begun = False  # whether the round's period is running
        self.ends = inf  # a reading from here on is the next frame's; infinite if none is open
        self.closed = -inf  # time of the last frame
        self.floor = -inf  # stamps before this are late
        self.behind: list[float] = []  # successive stamps far in the past

        self.arrived = -inf  # arrival time of the last physical reading
        self.deadline = inf  # arrival time at which to close the frame, or to notice silence


class Framer:
    """Columns are positions in `sensors`, of which the first `physical` are physical.

    At most `backlog` closed frames wait to be taken; beyond that the oldest are shed.

    >>> framer = Framer([Sensor("a"), Sensor("b")], physical=2, period=60)
    >>> framer.add(0, [0], [1.5], now=0), framer.add(0, [1], [2.5], now=1)
    (None, None)
    >>> framer.take().readings
    array([[1.5, 2.5]])
    """

    def __init__(
        self, sensors: Sequence[Sensor], physical: int, period: float, backlog: int | None = None
    ) -> None:
        self.drops: Counter[str] = Counter()
        self.deadline = inf  # arrival time before which `expire` has nothing to do
        self.wall_ahead = 0.0  # added to arrival time to date the frames that have no stamp
        self._physical = physical
        self._period = period
        self._awaited = frozenset(c for c in range(physical) if sensors[c].awaited)
        self._steady = frozenset(range(physical)) - self._awaited
        self._holds = [max(sensor.stale_after, OVERDUE * period) for sensor in sensors]
        self._silence = max(self._holds[c] for c in self._awaited or self._steady)
        # A row is the readings, then the asset, the time and the clock.
        self._blank = array("d", [nan] * (len(sensors) + 3))
        self._assets: dict[int, _Asset] = {}
        self._closed: deque[array] = deque(maxlen=backlog)

    def __len__(self) -> int:
        """The number of closed frames that wait to be taken."""
        return len(self._closed)

    def add(
        self,
        asset: int,
        columns: Sequence[int],
        values: Sequence[float],
        now: float,
        stamp: float | None = None,
    ) -> None:
        """Take one or more readings that arrived together at `now`, and were made at `stamp`."""
        state = self._assets.get(asset) or self._asset(asset)
        if stamp is None:
            time = now + state.ahead
            if not state.heard:
                self._start_timeline(state, time)
        elif self._admit(state, stamp):
            time = stamp
            state.ahead = stamp - now
        else:
            return
        if time >= state.ends:
            self._close(state)
        row, heard = state.row, state.heard
        straggler = stamp is not None and (
            time <= state.closed or time < state.opened - QUIET * self._period
        )
        if straggler and all(time <= heard[column] for column in columns):
            self.drops["repeated"] += 1
            return
        for column, value in zip(columns, values, strict=True):
            if time >= heard[column] or isnan(row[column]):
                row[column] = value
                heard[column] = time

        if state.lapsed and not state.lapsed.isdisjoint(columns):
            state.awaiting.update(state.lapsed.intersection(columns))
            state.lapsed.difference_update(columns)
            # On the heels of a frame, it is the tail of that round and not the head of the next.
            straggler |= not state.begun and time < state.closed + self._period / 2
        if straggler or min(columns) >= self._physical:
            state.carried.update(columns)
            return

        state.arrived = now
        if time > state.latest:
            state.latest = time
        if not state.begun:
            self._open(state, columns, time, now)
        if state.begun:
            waited = bool(state.awaiting)
            state.awaiting.difference_update(columns)
            if not state.awaiting and (waited or not any(map(isnan, row[: self._physical]))):
                self._close(state)
            else:
                state.ends = min(state.opened + self._period, state.latest + QUIET * self._period)

    def expire(self, now: float) -> None:
        """Close the frames that have waited a period, and speak once for assets fallen silent."""
        if now < self.deadline:
            return
        for state in self._assets.values():
            if now >= state.deadline and state.ends < inf:
                self._close(state)
            if now >= state.deadline:
                self._fall_silent(state, now)
        soonest = min(state.deadline for state in self._assets.values())
        self.deadline = max(soonest, now + SCAN * self._period)

    def flush(self) -> None:
        """Close every open frame, as at the end of a file."""
        for state in self._assets.values():
            if state.ends < inf:
                self._close(state)

    def take(self, limit: int | None = None) -> Frames:
        """Hand over the oldest closed frames."""
        count = len(self._closed) if limit is None else min(limit, len(self._closed))
        joined = bytearray().join([self._closed.popleft() for _ in range(count)])
        rows = np.frombuffer(joined).reshape(count, len(self._blank))
        return Frames(rows[:, -3].astype(np.intp), rows[:, -2], rows[:, -1], rows[:, :-3])

    def _asset(self, asset: int) -> _Asset:
        if asset not in self._assets:
            self._assets[asset] = _Asset(asset, self._blank, self._awaited)
        return self._assets[asset]

    def _admit(self, state: _Asset, stamp: float) -> bool:
        if not state.timed:
            self._start_timeline(state, stamp)
            state.timed = True
        behind = state.behind
        if stamp >= state.floor:
            behind.clear()
            return True
        if stamp < state.floor - LARGE_JUMP * self._period:
            # Stamps agree if they advance, by less than they are behind.
            if behind and not 0 <= stamp - behind[-1] < state.floor - stamp:
                behind.clear()
            if stamp not in behind:
                behind.append(stamp)
            if len(behind) == STAMPS_TO_AGREE:
                self._start_timeline(state, stamp)
                return True
        self.drops["late"] += 1
        return False

    def _start_timeline(self, state: _Asset, time: float) -> None:
        if state.ends < inf:
            self._close(state)
        state.offset = max(0.0, state.clock + self._period - time)
        state.heard = [time - self._period] * len(self._holds)
        state.opened = state.latest = state.closed = state.floor = -inf
        state.behind.clear()

    def _open(self, state: _Asset, columns: Sequence[int], time: float, now: float) -> None:
        period = self._period
        state.begun = not state.awaiting or not state.awaiting.isdisjoint(columns)
        if state.begun:
            wait = period
        else:
            state.carried.update(columns)
            if state.ends < inf:
                return
            state.ends = max(time + QUIET * period, state.closed + OVERDUE * period)
            wait = max(period, state.ends - time)
        state.opened = time
        state.floor = max(state.floor, time - OVERDUE * period)
        state.deadline = now + wait
        self.deadline = min(self.deadline, state.deadline)

    def _close(self, state: _Asset) -> None:
        row, heard, time = state.row, state.heard, state.latest
        for column in state.awaiting:
            if time - heard[column] > self._holds[column]:
                state.lapsed.add(column)
        for column in self._steady:
            if not isnan(row[column]):
                state.steady[column] = row[column]
        for column in state.carried:
            if abs(time - heard[column]) > self._holds[column] and isfinite(row[column]):
                row[column] = nan
        state.carried.clear()
        self._emit(state, row, time, time + state.offset)
        state.row = self._blank[:]
        state.awaiting = set(self._awaited - state.lapsed if state.lapsed else self._awaited)
        state.begun, state.ends = False, inf
        state.closed, state.floor = time, state.opened
        state.deadline = state.arrived + self._silence

    def _fall_silent(self, state: _Asset, now: float) -> None:
        row = array("d", [UNAVAILABLE] * len(self._blank))
        # Payload time has not moved: the readings of this silence may yet come as a backlog.
        clock = state.clock if state.timed else now + state.offset
        self._emit(state, row, now + state.ahead, clock)
        state.deadline = inf
        # That frame ends every hold, though a slow sensor's may have had long to run.
        for column, value in state.steady.items():
            if isnan(state.row[column]):
                state.row[column] = value
                state.carried.add(column)

    def _emit(self, state: _Asset, row: array, time: float, clock: float) -> None:
        state.clock = max(clock, state.clock)
        row[-3] = state.index
        row[-2] = time if state.timed else time + self.wall_ahead
        row[-1] = state.clock
        if len(self._closed) == self._closed.maxlen:
            self.drops["shed"] += 1
        self._closed.append(row)
