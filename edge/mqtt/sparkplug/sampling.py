"""Turns a device's changes into readings: by sample and hold for the engine, or else as they are.

The engine expects a *row* of readings each period, and a Sparkplug device sends only changes. So
`Sampler` holds the values that an edge node has for an asset, and passes on all of them together:

- after each *round* of changes. A round ends once every physical sensor has changed, once a change
  comes for a later period, or once the time has passed that the node's recent rounds have taken;
- a period after the last row, if nothing has changed. That row is dated by the node's clock.

A virtual sensor's value is neither held nor taken from a birth, since a controller may keep the
last value of one that is unplugged.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import inf
from typing import NamedTuple

from edge.bundle import Bundle
from edge.engine.framer import OVERDUE, QUIET
from edge.engine.records import UNAVAILABLE
from edge.engine.roles import Roles, roles_by_profile
from edge.mqtt.router import Sink
from edge.mqtt.sparkplug.devices import Device
from edge.mqtt.sparkplug.host import Changes
from edge.mqtt.sparkplug.rebirths import NodeId, trim
from edge.mqtt.stats import Stats
from edge.mqtt.values import Rejected

TICK = 0.001  # seconds; the resolution of Sparkplug's timestamps

AddHistorical = Callable[[str, float, list[int], list[float]], None]  # asset, time, columns, values
IsVirtual = Callable[[str, int], bool]  # asset, column


class Forwarder:
    """Passes each change on to `sink` as it is. Historical values go to `on_historical`, if any.

    A birth's values are left out for the sensors that `is_virtual` picks.
    """

    needs_births = False

    def __init__(
        self,
        sink: Sink,
        stats: Stats,
        on_historical: AddHistorical | None = None,
        is_virtual: IsVirtual | None = None,
    ):
        self.sink = sink
        self._stats, self._on_historical = stats, on_historical
        self._is_virtual = is_virtual or (lambda asset, column: False)

    def birth(self, device: Device, readings: Changes, sent: float) -> None:
        """It is dated by the newest metric, unless the asset's time may already be past that."""
        time = sent if self.sink.timed(device.asset) else max(readings, default=sent)
        values = _latest(readings).items()
        self.add(device, time, {c: v for c, v in values if not self._is_virtual(device.asset, c)})

    def change(self, device: Device, time: float, readings: dict[int, float], sent: float) -> None:
        self.add(device, time, readings)

    def add(self, device: Device, time: float | None, readings: dict[int, float]) -> None:
        try:
            if readings:
                columns, values = list(readings), list(readings.values())
                self.sink.add(device.asset, time, columns, values, device.sender)
        except Rejected as rejection:
            self._stats.drop(*rejection.args)

    def historical(self, device: Device, time: float, readings: dict[int, float]) -> None:
        try:
            if not self._on_historical:
                raise Rejected("historical", f"{device}: a historical value is not a present one")
            self._on_historical(device.asset, time, list(readings), list(readings.values()))
        except Rejected as rejection:
            self._stats.drop(*rejection.args)

    def death(self, device: Device, ended: set[int]) -> None:
        try:
            if ended:
                self.sink.set_availability(device.asset, sorted(ended), [UNAVAILABLE] * len(ended))
        except Rejected as rejection:
            self._stats.drop(*rejection.args)

    def remap(self, device: Device, readings: dict[int, float]) -> None:
        """Nothing is held here."""


@dataclass(frozen=True)
class SamplerSettings:
    """How long a row waits for changes. Times are in periods, unless they say otherwise."""

    settle: float = 0.1
    """A round stays open this much longer than recent rounds took."""
    settle_seconds: float = 0.25
    """The upper limit of that extra time."""
    span_decay: float = 0.9
    """The time that recent rounds took is a running maximum, which shrinks by this each round."""
    longest_pause: float = 0.4
    """A round ends this long after its latest change. A delay of 0.5 would seem a slow clock."""
    margin: float = 0.2
    """A row without changes waits this long for any that are on their way."""
    steady_round_seconds: float = 5.0
    """The longest round if all sensors are steady, since the period may then be an hour."""


class _Rules(NamedTuple):
    """How an asset's changes are sampled, which follows from its sensors' roles."""

    physical: frozenset[int]
    not_held: frozenset[int]  # virtual sensors, and those of a fleet that the asset lacks
    # In seconds:
    length: float  # of the longest round
    settle: float
    margin: float

    def held(self, readings: dict[int, float]) -> dict[int, float]:
        return {column: value for column, value in readings.items() if column not in self.not_held}


@dataclass(slots=True)
class _Row:
    """The held values that one edge node has for one asset, and their timing.

    A name that ends in `_at` is an arrival time. Other times are by the node's clock.
    """

    rules: _Rules
    time: float  # of the latest change in the round
    heard_at: float
    lead: float  # the node's clock, less arrival time
    last_lead: float  # the same by the latest change, which may have had a wild timestamp
    values: dict[int, float] = field(default_factory=dict)
    devices: dict[Device, None] = field(default_factory=dict)  # the living ones, as a set
    passed: float = -inf  # time of the last row that was passed on

    opened: float = -inf  # time of the round's first change
    opened_at: float = -inf
    is_open: bool = False  # whether the round has yet to be passed on
    ending: bool = False  # whether a death opened it
    unchanged: set[int] = field(default_factory=set)  # the physical sensors, so far in the round
    span: float = 0.0  # seconds for which this round's changes have kept arriving
    usual_span: float = 0.0  # the same of recent rounds

    due_at: float = inf
    latest_at: float = inf  # a later row would soon be overdue for the framer

    def date(self, stamp: float, sent: float) -> float:
        """The time for a change with this timestamp, in a message of the time `sent`.

        A row that is older than the last would be dropped as late, and the old values would stand
        for another period. Yet a metric that turns bad may keep the timestamp of its last change.
        """
        if stamp > self.passed:
            return stamp
        time = max(stamp, sent)
        set_back = time <= self.passed - self.rules.length  # the asset's clock must judge that
        return time if set_back else max(time, self.passed + TICK)


class Sampler:
    """Holds the living devices' values, and gives `sink` a row of them each period.

    `clock()` is the arrival time. Call `expire` by `deadline`.
    """

    needs_births = True

    def __init__(
        self,
        sink: Sink,
        bundle: Bundle,
        clock: Callable[[], float],
        stats: Stats,
        settings: SamplerSettings | None = None,
    ) -> None:
        self.deadline = inf
        self._clock, self._stats, self._settings = clock, stats, settings or SamplerSettings()
        self._row_of: dict[Device, _Row] = {}  # also for a device without sensors, for its clock
        self._ended: dict[tuple[str, NodeId], float] = {}  # when each row's last device died
        self.configure(sink, bundle)

    def configure(self, sink: Sink, bundle: Bundle) -> None:
        """To change them, call `flush` before this, and `remap` for each device after it."""
        self._rows: dict[tuple[str, NodeId], _Row] = {}
        self._out = Forwarder(sink, self._stats)
        self._period, self._profile = bundle.period, bundle.profile
        roles = roles_by_profile(bundle)
        rules = {each: self._rules_for(each) for each in set(roles)}
        self._rules = [rules[each] for each in roles]
        self._scan = min(each.settle for each in rules.values()) / 2

    def birth(self, device: Device, readings: Changes, sent: float) -> None:
        """It is dated `sent`, since a metric's own time may be that of a change long ago."""
        now, rules = self._clock(), self._rules[self._profile(device.asset)]
        values = rules.held(_latest(readings))
        row = self._join(device, _Row(rules, sent, now, sent - now, sent - now))
        if row.values and values:
            self.change(device, sent, values, sent)
        elif values:
            # A death is dated by its arrival, so a birth that follows at once may seem the older.
            row.passed = self._ended.pop((device.asset, device.node), -inf)
            row.values, row.time, row.heard_at = values, row.date(sent, sent), now
            self._emit(row)

    def change(self, device: Device, time: float, readings: dict[int, float], sent: float) -> None:
        row, now = self._row_of[device], self._clock()
        stamp, time = time, row.date(time, sent)
        length = row.rules.length
        ends = min(row.opened + length, row.time + QUIET * length)
        if row.is_open and time >= ends:
            self._emit(row)
        if not (readings := self._pass_unheld(device, row.rules, stamp, readings)):
            return
        self._follow_clock(row, time, now)
        if row.opened - QUIET * length < time < ends:
            row.time, row.span = max(row.time, time), now - row.opened_at
        else:
            self._open(row, time, now)
        row.values.update(readings)
        row.unchanged.difference_update(readings)
        if not row.is_open:  # its round has been passed on, so it waits for the next row
            self._schedule(row, min(row.due_at, row.opened_at + length + row.rules.margin))
            return
        row.heard_at = now
        if row.unchanged:
            expected_at = row.opened_at + max(row.span, row.usual_span) + row.rules.settle
            pause = self._settings.longest_pause * length
            self._schedule(row, min(expected_at, now + pause, row.latest_at))
        else:
            self._emit(row)
            row.opened = -inf

    def historical(self, device: Device, time: float, readings: dict[int, float]) -> None:
        self._out.historical(device, time, readings)

    def death(self, device: Device, ended: set[int]) -> None:
        row, key = self._row_of.pop(device), (device.asset, device.node)
        if self._rows.get(key) is not row:
            return
        last = len(row.devices) == 1
        gone = dict.fromkeys(ended.intersection(row.values), UNAVAILABLE)
        if row.is_open and not row.ending and (gone or last):
            self._emit(row)
        del row.devices[device]
        row.values.update(gone)
        if last:
            del self._rows[key]
            self._ended[key] = self._clock() + row.lead
            trim(self._ended)
            # With no timestamp, the clocks cannot hold it back.
            out = {column: value for column, value in row.values.items() if value == UNAVAILABLE}
            self._out.add(device, None, out if gone or row.ending else {})
        elif gone:  # it waits for `expire`, since the node's other devices may be dying too
            now = self._clock()
            row.time, row.heard_at = max(now + row.lead, row.time + TICK), now
            row.is_open, row.ending, row.opened = True, True, -inf
            self._schedule(row, now)

    def remap(self, device: Device, readings: dict[int, float]) -> None:
        old, now = self._row_of[device], self._clock()
        rules = self._rules[self._profile(device.asset)]
        row = self._join(device, replace(old, rules=rules, values={}, devices={}, unchanged=set()))
        row.values.update(rules.held(readings))
        self._schedule(row, min(row.due_at, now + self._period))

    def expire(self) -> None:
        """Pass on the rows that are due. Call it only when no message is waiting to be read."""
        if (now := self._clock()) < self.deadline:
            return
        for row in self._rows.values():
            if now < row.due_at:
                continue
            if not row.is_open:
                stalled = now > row.due_at + row.rules.margin
                row.heard_at = (now if stalled else row.due_at) - row.rules.margin
                row.time, row.opened = row.heard_at + row.lead, -inf
            self._emit(row)
        soonest = min((row.due_at for row in self._rows.values()), default=inf)
        self.deadline = max(soonest, now + self._scan)  # each pass visits every row

    def flush(self) -> None:
        """Pass on every open round."""
        for row in self._rows.values():
            if row.is_open:
                self._emit(row)

    def _rules_for(self, roles: Roles) -> _Rules:
        settings, period = self._settings, self._period
        length = period if roles.awaited else min(period, settings.steady_round_seconds)
        settle = min(settings.settle * length, settings.settle_seconds)
        not_held = roles.virtual | roles.absent
        return _Rules(roles.physical, not_held, length, settle, settings.margin * length)

    def _join(self, device: Device, new: _Row) -> _Row:
        """The device's row: the one that its node has for its asset, or else `new`."""
        row = self._rows.setdefault((device.asset, device.node), new) if device.columns else new
        self._row_of[device], row.devices[device] = row, None
        return row

    def _open(self, row: _Row, time: float, now: float) -> None:
        if row.is_open:
            self._emit(row)
        row.time, row.opened, row.opened_at, row.is_open = time, time, now, True
        row.unchanged = {column for column in row.values if column in row.rules.physical}
        row.usual_span = max(row.span, self._settings.span_decay * row.usual_span)
        row.span = 0.0

    def _pass_unheld(
        self, device: Device, rules: _Rules, time: float, readings: dict[int, float]
    ) -> dict[int, float]:
        """Pass on the readings that are not held under their own time, and return the others."""
        if rules.not_held.isdisjoint(readings):
            return readings
        self._out.add(device, time, {c: v for c, v in readings.items() if c in rules.not_held})
        return rules.held(readings)

    def _follow_clock(self, row: _Row, time: float, now: float) -> None:
        """A timestamp sets the node's clock only if it agrees with the one before.

        Otherwise the rows that follow a wild one would seem to confirm it.
        """
        lead = time - now
        keeps_pace = abs(lead - row.last_lead) <= self._period / 2
        if keeps_pace or 0 <= time - row.time <= OVERDUE * self._period:
            row.lead = lead
        row.last_lead = lead

    def _emit(self, row: _Row) -> None:
        self._out.add(next(iter(row.devices)), row.time, row.values)
        row.passed, row.is_open, row.ending = row.time, False, False
        row.latest_at = row.heard_at + OVERDUE * self._period - row.rules.margin
        self._schedule(row, row.heard_at + self._period + row.rules.margin)

    def _schedule(self, row: _Row, due_at: float) -> None:
        row.due_at = due_at if row.values else inf
        self.deadline = min(self.deadline, row.due_at)


def _latest(readings: Changes) -> dict[int, float]:
    return {column: value for when in sorted(readings) for column, value in readings[when].items()}
