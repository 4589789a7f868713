"""Readings in, frames out. There is no clock or socket here: every call is told the time.

A frame is one round of an asset's readings. A physical sensor's reading opens it. It closes once
every awaited sensor (one that reports each period) has reported, or a period after it opened.
Four rules keep that to one frame per round:

- The period runs from the first awaited reading, so a slow sensor joins the next round.
- A reading that follows most of a period of quiet starts a new round, so a lost message does not
  leave every later frame straddling two.
- A sensor is no longer awaited once a frame has closed without it, past its `stale_after`.
  It is awaited again once it reports for the present round, or for the one that has just closed.
- Readings that come again unchanged within half a period are dropped.

If no sensor is awaited there are no rounds. A frame then closes a few seconds after the change that
opened it, however long the period. No other frame may come for hours, so a reading that cannot be
used brings one too, which marks its sensor as unconfirmed.

Timestamps are taken at their word. `edge.engine.clocks` decides beforehand which to believe.

A frame holds only what was reported. Holding values and judging their age is the engine's work.
Silence is reported beside the frames and not as one: its readings may yet come as a backlog, and
must then find the engine as it was.
"""

from array import array
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from math import inf, isfinite, isnan, nan

from edge.engine.backlog import ASSET, CLOCK, TIME, Backlog
from edge.engine.frame_state import FrameRules, FrameState
from edge.engine.records import UNAVAILABLE, Frames
from edge.engine.roles import Roles
from edge.fleet import Role
from edge.sensor import Sensor

# All in periods.
QUIET = 0.8  # leaves room for jitter of a tenth either way
OVERDUE = 1.5  # a round that has not begun this long after the last is not coming
SCAN = 0.05  # deadlines are looked over no more often, since that visits every asset

BURST = 2.0  # seconds within which a device's messages about one change have come


class Framer:
    """Columns are positions in `sensors`, of which the first `physical` are physical.

    At most `backlog` closed frames wait to be taken; beyond that the oldest are dropped. If no
    sensor is awaited, a frame stays open for at most `burst` seconds.

    In a fleet, `roles[profile(asset)]` says which of those sensors are physical in each asset.

    >>> framer = Framer([Sensor("a"), Sensor("b")], physical=2, period=60)
    >>> framer.add(0, [0], [1.5], now=0), framer.add(0, [1], [2.5], now=1)
    (None, None)
    >>> framer.take().readings
    array([[1.5, 2.5]])
    """

    def __init__(
        self,
        sensors: Sequence[Sensor],
        physical: int,
        period: float,
        backlog: int | None = None,
        burst: float = BURST,
        *,
        roles: Sequence[Roles] = (),
        profile: Callable[[int], int] = lambda asset: 0,
    ) -> None:
        self.drops: Counter[str] = Counter()
        self.deadline = inf  # arrival time before which `expire` has nothing to do
        self.wall_ahead = 0.0  # added to arrival time to date the frames that have no stamp
        self._columns = {sensor.name: column for column, sensor in enumerate(sensors)}
        self._period = period
        self._review_wait = 2 * burst  # the next messages may yet make a reading usable
        self._holds = [max(sensor.stale_after, OVERDUE * period) for sensor in sensors]
        roles = roles or [Roles.of(sensors, [Role.PHYSICAL] * physical)]
        rules = {each: self._rules_for(each, burst) for each in set(roles)}
        self._rules, self._profile = [rules[each] for each in roles], profile
        self._scan = SCAN * min(each.window for each in rules.values())
        # Seconds without a physical reading after which any asset has fallen silent.
        self.silence = max(each.silence for each in rules.values())
        self._blank = array("d", [nan] * (len(sensors) + 3))  # a row of the backlog
        self._assets: dict[int, FrameState] = {}
        self._backlog = Backlog(
            self._holds, physical, backlog, lambda asset: self._asset(asset).rules.steady
        )
        self._emitted = 0
        self._silent: dict[int, tuple[float, int]] = {}  # since when, and the frames before that

    def __len__(self) -> int:
        """The number of closed frames that wait to be taken."""
        return len(self._backlog.rows)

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
        else:
            if not state.timed:
                self._start_timeline(state, stamp, timed=True)
            if stamp < state.floor and not self._returns(state, columns, stamp):
                self.add_late(asset, columns, values, stamp, now)
                return
            time = stamp
            if stamp >= state.latest:
                state.ahead = stamp - now
        if time >= state.ends:
            self._close(state)
        row, heard, rules = state.row, state.heard, state.rules
        if state.unconfirmed:
            state.unconfirmed -= {column for column in columns if time >= heard[column]}
            self._review_soon(state, now)
        soon = time - heard[columns[0]] < self._period / 2
        if soon and self._is_repeat(state, columns, values, time):
            self.drops["repeated"] += 1
            return
        missed_its_frame = stamp is not None and (
            time <= state.closed or time < state.opened - QUIET * self._period
        )
        if missed_its_frame and all(time <= heard[column] for column in columns):
            self.drops["repeated"] += 1
            if not rules.awaited:  # or they are changes, from a clock that has been set back
                self._doubt(state, columns, values, time, now)
            return
        if missed_its_frame and not state.awaiting.isdisjoint(columns):
            self.add_late(asset, columns, values, time, now)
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
        # With no rounds, no other frame is coming for a change that is stamped before the last one.
        if (missed_its_frame and rules.awaited) or rules.physical.isdisjoint(columns):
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
            if not state.awaiting and (waited or not any(isnan(row[c]) for c in rules.physical)):
                self._close(state)
            else:
                state.ends = min(state.opened + rules.window, state.latest + QUIET * self._period)

    def add_late(
        self, asset: int, columns: Sequence[int], values: Sequence[float], stamp: float, now: float
    ) -> None:
        """Count readings whose frame has gone.

        A steady sensor may not report again for hours, so its late value is still held if it is the
        newest. Either way, a value that differs from the held one puts that in doubt.
        """
        self.drops["late"] += 1
        self._doubt(self._asset(asset), columns, values, stamp, now)

    def miss(self, asset: int, columns: Collection[int], lasting: bool, now: float) -> None:
        """Readings of these sensors were not usable. If that is `lasting`, they have no value."""
        state = self._asset(asset)
        state.unconfirmed |= state.rules.steady.intersection(columns)
        self._review_soon(state, now)
        if lasting and state.heard:
            for column in columns:
                if column in state.rules.physical:
                    self._carry(state, column, UNAVAILABLE, state.latest)
            state.not_awaited.update(state.rules.awaited.intersection(columns))
            state.awaiting.difference_update(columns)

    def interrupt(self) -> None:
        """Messages may have been missed, so any steady sensor may have changed."""
        for state in self._assets.values():
            state.unconfirmed = state.rules.steady

    def differs(self, asset: int, column: int, value: float, stamp: float | None) -> bool:
        """Whether a steady sensor's retained value may be a change that was missed.

        If it equals the held value, it confirms that instead.
        """
        state = self._asset(asset)
        if column not in state.unconfirmed or not state.heard:
            return False
        if value == state.held(column):
            state.unconfirmed -= {column}
            return False
        return stamp is None or stamp > state.heard[column]

    def add_changes(self, asset: int, changed: Mapping[int, float], now: float) -> None:
        """Take steady values that changed at an unknown time, which must not move the clock."""
        state = self._asset(asset)
        if not (state.timed and state.rules.awaited):
            self.add(asset, list(changed), list(changed.values()), now)
            return
        state.unconfirmed = state.unconfirmed.difference(changed)
        for column, value in changed.items():
            self._carry(state, column, value, state.latest)

    def restart(self, asset: int, stamp: float) -> None:
        """The asset's time goes back to `stamp`."""
        self._start_timeline(self._asset(asset), stamp, timed=True)

    def present(self, asset: int, now: float) -> float | None:
        """The asset's time at the arrival time `now`, as in `Frames.times`, once it has one."""
        state = self._asset(asset)
        return now + state.ahead + self.wall_ahead * (not state.timed) if state.heard else None

    def earliest(self, asset: int) -> float:
        """The earliest time, as in `Frames.times`, of a reading that can still join a frame."""
        state = self._asset(asset)
        return state.floor + self.wall_ahead * (not state.timed)

    def last_frame(self, asset: int) -> float:
        """The time of the asset's latest closed frame, as in `Frames.times`."""
        return self._asset(asset).dated

    def count_until(self, times: Mapping[int, float], limit: int) -> int:
        """How many frames wait before the first that is later than its asset's entry in `times`."""
        return self._backlog.count_until(times, limit)

    def clock_at(self, asset: int, stamp: float) -> float:
        """What `Frames.clocks` holds for a frame of this time."""
        return stamp + self._asset(asset).offset

    def expire(self, now: float) -> None:
        """Close the frames that have waited a period, and notice the assets that fall silent."""
        if now < self.deadline:
            return
        for state in self._assets.values():
            if now >= state.deadline and state.ends < inf:
                self._close(state)
            if now >= state.review_at:
                self._review(state, now)
            if now >= state.deadline:
                self._fall_silent(state, now)
        soonest = min((min(s.deadline, s.review_at) for s in self._assets.values()), default=inf)
        self.deadline = max(soonest, now + self._scan)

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

    def set_availability(
        self, asset: int, columns: Sequence[int], values: Sequence[float], now: float
    ) -> None:
        """What an availability topic says of some sensors.

        A number: the sensor is online, with this last value. UNAVAILABLE: its device has gone.
        NaN: its state is no longer known.
        """
        state = self._asset(asset)
        known = len(state.confirmed)
        gone = [c for c, value in zip(columns, values, strict=True) if value == UNAVAILABLE]
        for column, value in zip(columns, values, strict=True):
            if isfinite(value) and column in state.rules.steady:
                state.confirmed[column] = value
            else:
                state.confirmed.pop(column, None)
        if state.confirmed and not state.heard:
            self._start_timeline(state, now)
        if state.confirmed and state.ends == inf:
            news = len(state.confirmed) > known and not state.rules.awaited
            wait = state.rules.window if news else self._timeout(state)
            state.deadline = min(state.deadline, now + wait)
            self.deadline = min(self.deadline, state.deadline)
        if gone and state.heard:
            self.add(asset, gone, [UNAVAILABLE] * len(gone), now)
            state.not_awaited.update(state.rules.awaited.intersection(gone))
            state.awaiting.difference_update(gone)

    def forget(self, asset: int) -> None:
        self._assets.pop(asset, None)
        self._backlog.forget(asset)
        self._silent.pop(asset, None)

    def inherit(self, old: "Framer") -> None:
        """Carry on with the open frames of a framer for another bundle."""
        columns = {c: self._columns[n] for n, c in old._columns.items() if n in self._columns}
        self._assets, self.drops, self.deadline = old._assets, old.drops, old.deadline
        self.wall_ahead, self._silent, self._emitted = old.wall_ahead, old._silent, old._emitted
        for state in self._assets.values():
            state.move(columns, self._blank, len(self._holds))
            state.rules = self._rules[self._profile(state.index)]
            state.not_awaited &= state.rules.awaited
            state.unconfirmed &= state.rules.steady
            expected = state.rules.awaited - state.not_awaited
            state.awaiting = {c for c in expected if isnan(state.row[c]) or c in state.carried}

    def flush(self) -> None:
        """Close every open frame, as at the end of a file."""
        for state in self._assets.values():
            if state.ends < inf:
                self._close(state)

    def take(self, limit: int | None = None) -> Frames:
        """Hand over the oldest closed frames."""
        return self._backlog.take(limit)

    def take_silent(self) -> dict[int, float]:
        """The assets that have fallen silent and have no frame waiting, and the time of that."""
        gone = self._emitted - len(self)
        due = [asset for asset, (_, before) in self._silent.items() if before <= gone]
        return {asset: self._silent.pop(asset)[0] for asset in due}

    def _asset(self, asset: int) -> FrameState:
        if asset not in self._assets:
            rules, blank = self._rules[self._profile(asset)], self._blank
            self._assets[asset] = FrameState(asset, rules, blank[:], blank, set(rules.awaited))
        return self._assets[asset]

    def _rules_for(self, roles: Roles, burst: float) -> FrameRules:
        physical, awaited = roles.physical, roles.awaited
        window = self._period if awaited else min(self._period, burst)
        silence = max((self._holds[c] for c in awaited or physical), default=OVERDUE * self._period)
        return FrameRules(physical, awaited, physical - awaited, window, silence)

    def _returns(self, state: FrameState, columns: Sequence[int], stamp: float) -> bool:
        """Whether the last frame would have taken these readings, had it waited for them."""
        in_last_round = not state.begun and stamp >= state.opened - QUIET * self._period
        return in_last_round and not state.not_awaited.isdisjoint(columns)

    def _is_repeat(
        self, state: FrameState, columns: Sequence[int], values: Sequence[float], time: float
    ) -> bool:
        """Whether readings that follow their sensors' last ones closely only repeat them."""
        row, heard, recent = state.row, state.heard, time - self._period / 2
        if state.hurried:
            return False
        if all(
            heard[c] > recent and value == (state.last[c] if isnan(row[c]) else row[c]) < inf
            for c, value in zip(columns, values, strict=True)
        ):
            state.repeats.update(columns)
            return True
        awaited = state.rules.awaited
        if any(c in awaited and isnan(row[c]) and recent < heard[c] <= time for c in columns):
            # A new value so soon shows a new round, in which the repeats were unchanged readings.
            state.hurried = True
            for column in state.repeats:
                if isnan(row[column]) and heard[column] > recent:
                    row[column], heard[column] = state.last[column], time
                    state.awaiting.discard(column)
        return False

    def _doubt(
        self,
        state: FrameState,
        columns: Sequence[int],
        values: Sequence[float],
        stamp: float,
        now: float,
    ) -> None:
        """Take what late readings show of the steady sensors, as `add_late` describes."""
        for column, value in zip(columns, values, strict=True):
            if state.heard and column in state.rules.steady and value != state.held(column):
                state.unconfirmed |= {column}
                self._review_soon(state, now)
                if stamp > state.heard[column]:
                    self._carry(state, column, value, stamp)

    def _review_soon(self, state: FrameState, now: float) -> None:
        """Call after a change to `unconfirmed`. Where there are rounds, the next one shows it."""
        if not state.rules.awaited and state.review_at == inf:
            state.review_at = now + self._review_wait
            self.deadline = min(self.deadline, state.review_at)

    def _review(self, state: FrameState, now: float) -> None:
        """Make a frame if the last one no longer shows which sensors are unconfirmed."""
        state.review_at = inf
        # An open frame will show them, and a silent asset has no values.
        between_frames = state.ends == inf and state.deadline < inf
        if between_frames and state.unconfirmed != state.shown_unconfirmed:
            state.latest = max(state.latest, now + state.ahead)
            self._close(state)

    def _carry(self, state: FrameState, column: int, value: float, time: float) -> None:
        """Put a reading in the asset's next frame, without opening one."""
        state.row[column], state.heard[column] = value, max(time, state.heard[column])
        state.carried.add(column)

    def _start_timeline(self, state: FrameState, time: float, timed: bool = False) -> None:
        if state.ends < inf:
            self._close(state)
        state.timed = timed
        state.start_timeline(time, self._period, len(self._holds))

    def _open(self, state: FrameState, columns: Sequence[int], time: float, now: float) -> None:
        period = self._period
        state.begun = not state.awaiting or not state.awaiting.isdisjoint(columns)
        if state.begun:
            wait = state.rules.window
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

    def _close(self, state: FrameState) -> None:
        row, heard, time = state.row, state.heard, state.latest
        for column in state.awaiting:
            if time - heard[column] > self._holds[column]:
                state.not_awaited.add(column)
        for column in state.rules.steady:
            if not isnan(row[column]):
                state.steady[column] = row[column]
        for column in state.carried:
            if abs(time - heard[column]) > self._holds[column] and isfinite(row[column]):
                row[column] = nan
        state.carried.clear()
        if state.fell_silent and time - state.closed > state.rules.silence:
            # No backlog has filled the silence, so a change in it may have been lost too.
            state.unconfirmed |= {column for column in state.rules.steady if isnan(row[column])}
        self._emit(state, row, time)
        state.row, state.last = self._blank[:], row
        state.hurried = state.fell_silent = False
        state.repeats.clear()
        awaited = state.rules.awaited
        state.awaiting = set(awaited - state.not_awaited if state.not_awaited else awaited)
        state.begun, state.ends = False, inf
        state.closed, state.floor = time, state.opened if awaited else state.floor
        state.deadline = state.arrived + self._timeout(state)
        for column in state.rules.physical:
            if row[column] != UNAVAILABLE:
                return
        state.deadline = inf  # this frame already shows that every sensor is out

    def _timeout(self, state: FrameState) -> float:
        """If every sensor's device is known to be online, a period without a reading is a frame."""
        rules = state.rules
        return self._period if len(state.confirmed) == len(rules.physical) else rules.silence

    def _fall_silent(self, state: FrameState, now: float) -> None:
        time = now + state.ahead
        if state.confirmed:
            self._emit(state, self._blank[:], time)
            state.deadline = now + self._timeout(state)
        else:
            self._silent[state.index] = (time + self.wall_ahead * (not state.timed), self._emitted)
            state.deadline, state.fell_silent = inf, bool(state.rules.awaited)

    def _emit(self, state: FrameState, row: array, time: float) -> None:
        for column, value in state.confirmed.items():
            if isnan(row[column]):
                row[column] = value
        state.clock = max(time + state.offset, state.clock)
        row[ASSET] = state.index
        row[TIME] = time if state.timed else time + self.wall_ahead
        row[CLOCK], state.dated = state.clock, row[TIME]
        if state.unconfirmed:
            state.unconfirmed = state.unconfirmed.difference(state.confirmed)
        if self._backlog.add(row, state.unconfirmed):
            self.drops["shed"] += 1
        if not state.rules.awaited:
            # The engine does not doubt a reading in the frame that brings it.
            state.shown_unconfirmed = frozenset(c for c in state.unconfirmed if isnan(row[c]))
            state.review_at = inf
        self._emitted += 1
        if self._silent:
            self._silent.pop(state.index, None)
