"""Readings in, frames out. There is no clock or socket here: every call is told the time.

A frame is one round of an asset's readings. A physical sensor's reading opens it. It closes once
every awaited sensor (one that reports each period) has reported, or a period after it opened.
Three rules keep that to one frame per round:

- The period runs from the first awaited reading, so a slow sensor joins the next round.
- A reading that follows most of a period of quiet starts a new round, so a lost message does not
  leave every later frame straddling two.
- A sensor is no longer awaited once a frame has closed without it, past its `stale_after`.

A frame holds only what was reported. Holding values and judging their age is the engine's work.
Silence is reported beside the frames and not as one: its readings may yet come as a backlog, and
must then find the engine as it was.
"""

from array import array
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from math import inf, isfinite, isnan, nan

import numpy as np

from edge.engine.records import UNAVAILABLE, Frames
from edge.sensor import Sensor

# All in periods.
QUIET = 0.8  # leaves room for jitter of a tenth either way
OVERDUE = 1.5  # a round that has not begun this long after the last is not coming
LARGE_JUMP = 10  # stamps that are less far behind are redeliveries, not a new clock
SCAN = 0.05  # deadlines are looked over no more often, since that visits every asset

STAMPS_TO_AGREE = 3  # successive stamps far in the past that show a clock to have been set back
YEAR_1971 = 365 * 86_400  # an earlier stamp counts from a device's start, and is no date


class AssetState:
    """What the framer remembers of one asset.

    Times are those in its payloads if `timed`, and otherwise those of arrival.
    """

    def __init__(self, index: int, blank: array, awaited: frozenset[int]) -> None:
        self.index = index
        self.timed = False
        self.dated = False  # whether the timeline began with a date, and not a count from zero
        self.ahead = 0.0  # how far the asset's time is ahead of arrival time
        self.offset = 0.0  # from the timeline to the engine's clock, which never runs backwards
        self.clock = -inf  # of the last frame

        self.row = blank[:]
        self.heard: list[float] = []  # by column; empty until there is a timeline
        self.carried: set[int] = set()  # columns that were filled before the round began
        self.not_awaited: set[int] = set()  # usually awaited, but silent for too long
        self.awaiting = set(awaited)
        self.steady: dict[int, float] = {}  # last values of the sensors that are never awaited
        self.confirmed: dict[
            int, float
        ] = {}  # of those, the ones whose devices are known to be online

        self.opened = self.latest = -inf  # first and last physical reading of the frame
        self.begun = False  # whether the round's period is running
        self.ends = inf  # a reading from here on is the next frame's; infinite if none is open
        self.closed = -inf  # time of the last frame
        self.floor = -inf  # stamps before this are late
        self.behind: list[float] = []  # successive stamps far in the past

        self.arrived = -inf  # arrival time of the last physical reading
        self.deadline = inf  # arrival time at which to close the frame, or to notice silence
        self.postponed = nan  # `closed`, as it was when the deadline was last put off

    def start_timeline(self, time: float, period: float, columns: int) -> None:
        self.offset = max(0.0, self.clock + period - time)
        self.dated = self.timed and time >= YEAR_1971
        self.heard = [time - period] * columns
        self.opened = self.latest = self.closed = self.floor = -inf
        self.behind.clear()

    def jumped_back(self, stamp: float) -> bool:
        """Whether enough stamps far in the past agree: they advance, by less than they lag."""
        if self.dated and stamp < YEAR_1971:
            return False  # the device has rebooted, and counts from zero until it finds the time
        if self.behind and not 0 <= stamp - self.behind[-1] < self.floor - stamp:
            self.behind.clear()
        if stamp not in self.behind:
            self.behind.append(stamp)
        return len(self.behind) == STAMPS_TO_AGREE

    def move(self, columns: Mapping[int, int], blank: array, width: int) -> None:
        """Renumber the sensors from old to new `columns`, forgetting those that have none."""
        # A new engine has yet to hear the slow sensors, and may not for hours.
        for column, value in self.steady.items():
            if isnan(self.row[column]):
                self.row[column] = value
                self.carried.add(column)
        row, heard = blank[:], [self.latest] * width if self.heard else []
        for old, new in columns.items():
            row[new] = self.row[old]
            if heard:
                heard[new] = self.heard[old]
        self.row, self.heard = row, heard
        self.carried = {columns[old] for old in self.carried if old in columns}
        self.not_awaited = {columns[old] for old in self.not_awaited if old in columns}
        self.steady, self.confirmed = {}, {}


class Framer:
    """Columns are positions in `sensors`, of which the first `physical` are physical.

    At most `backlog` closed frames wait to be taken; beyond that the oldest are dropped.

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
        self._columns = {sensor.name: column for column, sensor in enumerate(sensors)}
        self._physical = physical
        self._period = period
        self._awaited = frozenset(c for c in range(physical) if sensors[c].awaited)
        self._steady = frozenset(range(physical)) - self._awaited
        self._holds = [max(sensor.stale_after, OVERDUE * period) for sensor in sensors]
        # Seconds without a physical reading after which an asset has fallen silent.
        self.silence = max(self._holds[c] for c in self._awaited or self._steady)
        # A row is the readings, then the asset, the time and the clock.
        self._blank = array("d", [nan] * (len(sensors) + 3))
        self._assets: dict[int, AssetState] = {}
        self._closed: deque[array] = deque(maxlen=backlog)
        self._emitted = 0
        self._silent: dict[int, tuple[float, int]] = {}  # since when, and the frames before that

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
        missed_its_frame = stamp is not None and (
            time <= state.closed or time < state.opened - QUIET * self._period
        )
        if missed_its_frame and all(time <= heard[column] for column in columns):
            self.drops["repeated"] += 1
            return
        for column, value in zip(columns, values, strict=True):
            if time >= heard[column] or isnan(row[column]):
                row[column] = value
                heard[column] = time

        if state.not_awaited and not state.not_awaited.isdisjoint(columns):
            state.awaiting.update(state.not_awaited.intersection(columns))
            state.not_awaited.difference_update(columns)
            # So soon after a frame, it is the end of that round and not the start of the next.
            missed_its_frame |= not state.begun and time < state.closed + self._period / 2
        if missed_its_frame or min(columns) >= self._physical:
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
        """Close the frames that have waited a period, and notice the assets that fall silent."""
        if now < self.deadline:
            return
        for state in self._assets.values():
            if now >= state.deadline and state.ends < inf:
                self._close(state)
            if now >= state.deadline:
                self._fall_silent(state, now)
        soonest = min((state.deadline for state in self._assets.values()), default=inf)
        self.deadline = max(soonest, now + SCAN * self._period)

    def postpone(self, seconds: float) -> None:
        """Nobody was listening for this long, so the rest of an open frame may be waiting unread.

        Each frame is postponed only once, so that lasting overload cannot hold it open.
        """
        for state in self._assets.values():
            if state.postponed != state.closed:
                state.postponed = state.closed
                state.deadline += seconds
                if state.ends < inf and not state.timed:
                    state.opened += seconds
                    state.ends += seconds

    def timed(self, asset: int) -> bool:
        """Whether the asset runs on its payloads' time."""
        return asset in self._assets and self._assets[asset].timed

    def set_availability(
        self, asset: int, columns: Sequence[int], values: Sequence[float], now: float
    ) -> None:
        """What an availability topic says of some sensors.

        A number: the sensor is online, with this last value. UNAVAILABLE: its device has gone.
        NaN: its state is no longer known.
        """
        state = self._asset(asset)
        gone = [c for c, value in zip(columns, values, strict=True) if value == UNAVAILABLE]
        for column, value in zip(columns, values, strict=True):
            if isfinite(value) and column in self._steady:
                state.confirmed[column] = value
            else:
                state.confirmed.pop(column, None)
        if state.confirmed and not state.heard:
            self._start_timeline(state, now)
        if state.confirmed and state.ends == inf:
            state.deadline = min(state.deadline, now + self._timeout(state))
            self.deadline = min(self.deadline, state.deadline)
        if gone and state.heard:
            self.add(asset, gone, [UNAVAILABLE] * len(gone), now)
            state.not_awaited.update(self._awaited.intersection(gone))
            state.awaiting.difference_update(gone)

    def forget(self, asset: int) -> None:
        self._assets.pop(asset, None)
        self._silent.pop(asset, None)

    def inherit(self, old: "Framer") -> None:
        """Carry on with the open frames of a framer for another bundle."""
        columns = {c: self._columns[n] for n, c in old._columns.items() if n in self._columns}
        self._assets, self.drops, self.deadline = old._assets, old.drops, old.deadline
        self.wall_ahead, self._silent, self._emitted = old.wall_ahead, old._silent, old._emitted
        for state in self._assets.values():
            state.move(columns, self._blank, len(self._holds))
            state.not_awaited &= self._awaited
            expected = self._awaited - state.not_awaited
            state.awaiting = {c for c in expected if isnan(state.row[c]) or c in state.carried}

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

    def take_silent(self) -> dict[int, float]:
        """The assets that have fallen silent and have no frame waiting, and the time of that."""
        gone = self._emitted - len(self._closed)
        due = [asset for asset, (_, before) in self._silent.items() if before <= gone]
        return {asset: self._silent.pop(asset)[0] for asset in due}

    def _asset(self, asset: int) -> AssetState:
        if asset not in self._assets:
            self._assets[asset] = AssetState(asset, self._blank, self._awaited)
        return self._assets[asset]

    def _admit(self, state: AssetState, stamp: float) -> bool:
        if not state.timed:
            self._start_timeline(state, stamp, timed=True)
        if stamp >= state.floor:
            state.behind.clear()
            return True
        if stamp < state.floor - LARGE_JUMP * self._period and state.jumped_back(stamp):
            self._start_timeline(state, stamp, timed=True)
            return True
        self.drops["late"] += 1
        return False

    def _start_timeline(self, state: AssetState, time: float, timed: bool = False) -> None:
        if state.ends < inf:
            self._close(state)
        state.timed = timed
        state.start_timeline(time, self._period, len(self._holds))

    def _open(self, state: AssetState, columns: Sequence[int], time: float, now: float) -> None:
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

    def _close(self, state: AssetState) -> None:
        row, heard, time = state.row, state.heard, state.latest
        for column in state.awaiting:
            if time - heard[column] > self._holds[column]:
                state.not_awaited.add(column)
        for column in self._steady:
            if not isnan(row[column]):
                state.steady[column] = row[column]
        for column in state.carried:
            if abs(time - heard[column]) > self._holds[column] and isfinite(row[column]):
                row[column] = nan
        state.carried.clear()
        self._emit(state, row, time)
        state.row = self._blank[:]
        state.awaiting = set(
            self._awaited - state.not_awaited if state.not_awaited else self._awaited
        )
        state.begun, state.ends = False, inf
        state.closed, state.floor = time, state.opened
        state.deadline = state.arrived + self._timeout(state)
        if row[0] == UNAVAILABLE and row[: self._physical].count(UNAVAILABLE) == self._physical:
            state.deadline = inf  # this frame already shows that every sensor is out

    def _timeout(self, state: AssetState) -> float:
        """If every sensor's device is known to be online, a period without a reading is a frame."""
        return self._period if len(state.confirmed) == self._physical else self.silence

    def _fall_silent(self, state: AssetState, now: float) -> None:
        time = now + state.ahead
        if state.confirmed:
            self._emit(state, self._blank[:], time)
            state.deadline = now + self._timeout(state)
        else:
            self._silent[state.index] = (time + self.wall_ahead * (not state.timed), self._emitted)
            state.deadline = inf

    def _emit(self, state: AssetState, row: array, time: float) -> None:
        for column, value in state.confirmed.items():
            if isnan(row[column]):
                row[column] = value
        state.clock = max(time + state.offset, state.clock)
        row[-3] = state.index
        row[-2] = time if state.timed else time + self.wall_ahead
        row[-1] = state.clock
        if len(self._closed) == self._closed.maxlen:
            self.drops["shed"] += 1
        self._closed.append(row)
        self._emitted += 1
        if self._silent:
            self._silent.pop(state.index, None)
