"""Turns a device's changes into readings: by sample and hold for the engine, or else as they are.

The engine expects a *row* of readings each period, and a Sparkplug device sends only changes. So
`Sampler` holds the device's values, and passes on all of them together:

- after each *round* of changes. A round ends once every physical sensor has changed, once a change
  comes for a later period, or once the time has passed that the device's recent rounds have taken;
- a period after the last row, if nothing has changed. That row is dated by the device's clock.

Virtual sensors are not held, since a controller may keep the last value of one that is unplugged.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf

from edge.bundle import Bundle
from edge.engine.framer import OVERDUE, QUIET
from edge.engine.records import UNAVAILABLE
from edge.mqtt.router import Sink
from edge.mqtt.sparkplug.devices import Device
from edge.mqtt.sparkplug.host import Changes
from edge.mqtt.stats import Stats
from edge.mqtt.values import Rejected

AddHistorical = Callable[[str, float, list[int], list[float]], None]  # asset, time, columns, values


class Forwarder:
    """Passes each change on to `sink` as it is. Historical values go to `on_historical`, if any."""

    needs_births = False

    def __init__(self, sink: Sink, stats: Stats, on_historical: AddHistorical | None = None):
        self.sink = sink
        self._stats, self._on_historical = stats, on_historical

    def birth(self, device: Device, readings: Changes, sent: float) -> None:
        if readings:
            row = {c: value for when in sorted(readings) for c, value in readings[when].items()}
            self.change(device, self.birth_time(device, readings, sent), row)

    def birth_time(self, device: Device, readings: Changes, sent: float) -> float:
        """The time of the newest metric, unless the asset's time may already be past that."""
        return sent if self.sink.timed(device.asset) else max(readings, default=sent)

    def change(self, device: Device, time: float, readings: dict[int, float]) -> None:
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
    """A round stays open this much longer than recent ones took,"""
    settle_seconds: float = 0.25
    """but no more than this longer."""
    spread_decay: float = 0.9
    """The time that recent rounds took is their longest, times this for each round since."""
    longest_pause: float = 0.4
    """A round ends this long after its latest change. Half a period would seem a slow clock."""
    margin: float = 0.2
    """A row without changes waits this long for any that are on their way."""
    steady_round_seconds: float = 5.0
    """The longest round if all sensors are steady, since the period may then be an hour."""


@dataclass(slots=True)
class _Held:
    """One device's values and timing. A name that ends in `_at` is an arrival time."""

    values: dict[int, float]
    time: float  # of the latest change in the round
    heard_at: float
    lead: float  # the device's clock, less arrival time
    last_lead: float  # the same by the latest change, which may have had a wild timestamp
    opened: float = -inf  # time of the round's first change
    opened_at: float = -inf
    is_open: bool = False  # whether the round's row has yet to be passed on
    unchanged: set[int] = field(default_factory=set)  # the physical sensors, so far in the round
    spread: float = 0.0  # seconds for which recent rounds have kept arriving
    next_at: float = inf  # when the next row is due if nothing changes
    due_at: float = inf


class Sampler:
    """Holds each living device's values, and gives `sink` a row of them each period.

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
        self._devices: dict[Device, _Held] = {}
        self.configure(sink, bundle)

    def configure(self, sink: Sink, bundle: Bundle) -> None:
        """Call `flush` before changing the sink."""
        settings = self._settings
        self._out = Forwarder(sink, self._stats)
        self._physical = len(bundle.physical)
        self._virtual = range(self._physical, len(bundle.sensors))
        self._period = self._round = bundle.period
        if not any(sensor.awaited for sensor in bundle.physical):
            self._round = min(bundle.period, settings.steady_round_seconds)
        self._settle = min(settings.settle * self._round, settings.settle_seconds)
        self._margin = settings.margin * self._round

    def birth(self, device: Device, readings: Changes, sent: float) -> None:
        now, time, values = self._clock(), self._out.birth_time(device, readings, sent), {}
        for when in sorted(readings):
            values.update(self._pass_virtual(device, when, readings[when]))
        held = self._devices[device] = _Held(values, time, now, sent - now, sent - now)
        self._emit(device, held)

    def change(self, device: Device, time: float, readings: dict[int, float]) -> None:
        held, now, length = self._devices[device], self._clock(), self._round
        ends = min(held.opened + length, held.time + QUIET * length)
        same_round = held.opened - QUIET * length < time < ends
        if held.is_open and time >= ends:
            self._emit(device, held)
        if not (readings := self._pass_virtual(device, time, readings)):
            return
        self._follow_clock(held, time, now)
        if same_round:
            held.time, held.spread = max(held.time, time), max(held.spread, now - held.opened_at)
        else:
            if held.is_open:
                self._emit(device, held)
            held.time, held.opened, held.opened_at, held.is_open = time, time, now, True
            held.unchanged = {column for column in held.values if column < self._physical}
            held.spread *= self._settings.spread_decay
        held.values.update(readings)
        held.unchanged.difference_update(readings)
        if not held.is_open:  # its row has gone, so it waits for the next
            self._schedule(held, min(held.due_at, held.opened_at + length + self._margin))
            return
        held.heard_at = now
        if held.unchanged:
            pause = self._settings.longest_pause * length
            wait = min(held.opened_at + held.spread + self._settle - now, pause)
            # The framer would call the asset silent if its row were much later than the period.
            self._schedule(held, min(now + wait, max(held.next_at, held.opened_at + self._settle)))
        else:
            self._emit(device, held)
            held.opened = -inf

    def historical(self, device: Device, time: float, readings: dict[int, float]) -> None:
        self._out.historical(device, time, readings)

    def death(self, device: Device, ended: set[int]) -> None:
        if (held := self._devices.pop(device)).is_open and device.columns:
            self._emit(device, held)
        self._out.death(device, ended)

    def remap(self, device: Device, readings: dict[int, float]) -> None:
        held = self._devices[device]
        held.values = {c: value for c, value in readings.items() if c not in self._virtual}
        self._schedule(held, min(held.due_at, self._clock() + self._period))

    def expire(self) -> None:
        """Pass on the rows that are due. Call it only when no message is waiting to be read."""
        if (now := self._clock()) < self.deadline:
            return
        for device, held in self._devices.items():
            if now < held.due_at:
                continue
            if not held.is_open:
                stalled = now > held.due_at + self._margin
                held.heard_at = (now if stalled else held.due_at) - self._margin
                held.time, held.opened = held.heard_at + held.lead, -inf
            self._emit(device, held)
        soonest = min((held.due_at for held in self._devices.values()), default=inf)
        self.deadline = max(soonest, now + self._settle / 2)  # each pass visits every device

    def flush(self) -> None:
        """Pass on every open round."""
        for device, held in self._devices.items():
            if held.is_open:
                self._emit(device, held)

    def _pass_virtual(
        self, device: Device, time: float, readings: dict[int, float]
    ) -> dict[int, float]:
        """Pass on the virtual sensors' readings under their own time, and return the others."""
        if max(readings) < self._physical:
            return readings
        self._out.change(device, time, {c: v for c, v in readings.items() if c in self._virtual})
        return {c: value for c, value in readings.items() if c not in self._virtual}

    def _follow_clock(self, held: _Held, time: float, now: float) -> None:
        """A timestamp sets the device's clock only if it agrees with the one before.

        Otherwise the rows that follow a wild one would seem to confirm it.
        """
        lead = time - now
        keeps_pace = abs(lead - held.last_lead) <= self._period / 2
        if keeps_pace or 0 <= time - held.time <= OVERDUE * self._period:
            held.lead = lead
        held.last_lead = lead

    def _emit(self, device: Device, held: _Held) -> None:
        unknown = device.in_doubt and not held.is_open
        row = dict.fromkeys(held.values, UNAVAILABLE) if unknown else held.values
        self._out.change(device, held.time, row)
        held.is_open = False
        held.next_at = held.heard_at + self._period + self._margin
        self._schedule(held, held.next_at)

    def _schedule(self, held: _Held, due_at: float) -> None:
        held.due_at = due_at if held.values else inf
        self.deadline = min(self.deadline, held.due_at)
