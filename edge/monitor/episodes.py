"""The alarm state machine, with the deadband, off-delay and stale-alarm rules of ISA-18.2.

    closed --raised--> open --calm for the off-delay--> closed
                       open --raised to a higher severity--> closed, and open again at once
                       open --long without growing--> open as a notice, with no event

If a condition comes back soon, the time for which it was absent is added to its off-delay, so that
a flickering fault does not chatter. Times are counted in periods of the history.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from edge.batch import Batch, run_with_feedback
from edge.events import Detail, Event, EventKind, Severity
from edge.memory import Memory

OpenEpisodes = dict[tuple[EventKind, tuple[str, ...]], int]  # by kind and sensors, the Severity now


@dataclass(frozen=True)
class EpisodeSettings:
    """The timing of one kind of episode, in periods."""

    off_delay: float = 4  # the least calm that ends an episode
    repeat_within: float = 64  # a return within this time lengthens the off-delay, up to this
    stale_after: float = 1000  # an alarm that has not grown for this long becomes a notice


class Description(NamedTuple):
    """What a start event says."""

    sensors: Sequence[int]  # positions in the `names` of the `Episodes`, most responsible first
    message: str
    details: tuple[Detail, ...] = ()
    joined: Sequence[int] = ()  # other conditions of the same cause, which share the episode
    urgent: bool = False  # whether an alarm's severity is high, and not medium


class Conditions(NamedTuple):
    """Arrays are [frames, conditions]."""

    raised: np.ndarray  # the Severity that each condition calls for, or 0
    calm: np.ndarray  # whether it is clearly absent; between raised and calm lies the deadband
    growing: np.ndarray | None = None  # whether it is getting worse


class Episodes:
    """The episodes of one kind, for `count` conditions, such as one for each sensor."""

    def __init__(
        self,
        kind: EventKind,
        count: int,
        names: Sequence[str],
        memory: Memory,
        settings: EpisodeSettings,
    ) -> None:
        self._kind, self._names, self._settings = kind, names, settings
        self.severity = memory.allocate("severity", count, dtype=np.int8)  # at present; 0 if closed
        self._announced = memory.allocate("announced", count, dtype=np.int8)  # before it went stale
        self._calm_for = memory.allocate("calm_for", count)
        self._quiet_for = memory.allocate("quiet_for", count)
        self._quiet_before = memory.allocate("quiet_before", count)
        self._extra_delay = memory.allocate("extra_delay", count)
        self._standing_for = memory.allocate("standing_for", count)
        self._active = memory.allocate("active", dtype=bool)  # whether any timer is running
        # Conditions that share an episode have the same number, from 1. The next two arrays are by
        # that number, less 1.
        self._episode = memory.allocate("episode", count, dtype=np.int16)
        self._started = memory.allocate("started", count)
        self._first_severity = memory.allocate("first_severity", count, dtype=np.int8)
        # For each name, the number of the episode that names it and its place there, from 1.
        self._named = memory.allocate("named", 2, len(names), dtype=np.int16)

    def step(
        self,
        batch: Batch,
        times: np.ndarray,
        periods: np.ndarray,
        conditions: Conditions,
        describe: Callable[[int, int], Description],
        ending: Callable[[tuple[str, ...]], str],
    ) -> tuple[np.ndarray, list[Event]]:
        """The severity of each condition in each frame, and the events.

        `periods` is the time that each frame covers. `describe(row, condition)` is asked about an
        episode that starts, and `ending(sensors)` for the message of one that ends.
        """
        severity, events = np.zeros(conditions.raised.shape, np.int8, like=periods), []

        def attempt(part: Batch, rows: np.ndarray) -> tuple[np.ndarray, Callable[[int], bool]]:
            some = Conditions(*(None if each is None else each[rows] for each in conditions))  # type: ignore[arg-type]
            severity[rows] = present = part.read(self.severity)
            due = self.due(part, periods[rows], some)

            def change(at: int) -> bool:
                asset, row = int(part.assets[at]), int(rows[at])
                events.extend(
                    self.change(asset, times[row], due[at], lambda c: describe(row, c), ending)
                )
                severity[row] = self.severity[asset]
                return True

            return (due != present).any(axis=1), change

        if conditions.raised.any() or batch.read(self._active).any():
            run_with_feedback(batch, attempt)
        return severity, events

    def due(self, batch: Batch, periods: np.ndarray, conditions: Conditions) -> np.ndarray:
        """The severity that each condition should have in each frame, if none changes before it.

        Where that differs from `severity`, call `change` and run the later frames again.
        """
        raised, settings = conditions.raised, self._settings
        if not (raised.any() or batch.read(self._active).any()):
            return raised
        present, spent, up = batch.read(self.severity), periods[:, None], raised > 0
        calm = conditions.calm & ~up
        calm_for = batch.scan(self._calm_for, calm, calm * spent)
        # The calm since the condition was last raised, counted down from `repeat_within`.
        left = batch.scan(self._quiet_for, ~up, up * settings.repeat_within - calm * spent)
        before = batch.previous(self._quiet_before, left)
        returned = up & (before > 0)
        extra = batch.scan(
            self._extra_delay,
            np.where(up & ~returned, 0, np.exp(-spent / settings.stale_after)),
            returned * (settings.repeat_within - before),
        )
        standing = (
            present > 0 if conditions.growing is None else (present > 0) & ~conditions.growing
        )
        stale = batch.scan(self._standing_for, standing, standing * spent) > settings.stale_after
        batch.keep_last(self._active, np.maximum(left, present).max(axis=1) > 0)
        due = np.maximum(present, raised)
        due[stale & (raised <= batch.read(self._announced))] = Severity.LOW
        due[calm_for >= np.minimum(settings.off_delay + extra, settings.repeat_within)] = 0
        return due

    def change(
        self,
        asset: int,
        time: float,
        due: np.ndarray,
        describe: Callable[[int], Description],
        ending: Callable[[tuple[str, ...]], str],
    ) -> list[Event]:
        """Brings one asset's conditions to the severities that are `due`."""
        severity, events = self.severity[asset], []
        for condition in np.flatnonzero(due < severity).tolist():
            severity[condition] = due[condition]
            if not due[condition]:
                events += self.close(asset, time, condition, ending)
        for condition in np.flatnonzero(due > severity).tolist():
            if due[condition] > severity[condition]:  # else it has joined an earlier one
                events += self.close(asset, time, condition, lambda _: "It has become more severe.")
                events += self.open(asset, time, condition, due[condition], describe(condition))
        return events

    def open(
        self, asset: int, time: float, condition: int, severity: int, description: Description
    ) -> list[Event]:
        """Starts an episode, or joins an open one that has one of its conditions or sensors."""
        episode, members = self._episode[asset], [condition, *description.joined]
        named, events = list(description.sensors), []
        number = max(episode[members].max(), self._named[asset, 0, named].max(initial=0))
        members = [member for member in members if not episode[member]]
        if description.urgent and severity > Severity.LOW and not number:
            severity = Severity.HIGH
        if not number:
            number = min(set(range(1, len(episode) + 1)).difference(episode.tolist()))
            self._started[asset, number - 1] = time
            self._first_severity[asset, number - 1] = severity
            self._named[asset, 0, named], self._named[asset, 1, named] = number, range(len(named))
            events = [self._event(asset, time, number, description.message, description.details)]
        episode[members], self.severity[asset, members] = number, severity
        self._announced[asset, members] = severity
        self._calm_for[asset, members] = self._standing_for[asset, members] = 0
        self._active[asset] = True
        return events

    def close(
        self, asset: int, time: float, condition: int, ending: Callable[[tuple[str, ...]], str]
    ) -> list[Event]:
        """Closes a condition. Its episode ends with the last of those that share it."""
        episode = self._episode[asset]
        number = episode[condition]
        episode[condition] = self.severity[asset, condition] = 0
        if not number or number in episode:
            return []
        message, started = ending(self._sensors(asset, number)), self._started[asset, number - 1]
        event = self._event(asset, time, number, message, started=float(started))
        self._named[asset, :, self._named[asset, 0] == number] = 0
        return [event]

    def open_episodes(self, asset: int) -> OpenEpisodes:
        """Those that have started and not ended."""
        episode, severity = self._episode[asset], self.severity[asset]
        return {
            (self._kind, self._sensors(asset, number)): int(severity[episode == number].max())
            for number in sorted(set(episode.tolist()) - {0})
        }

    def _sensors(self, asset: int, number: int) -> tuple[str, ...]:
        numbers, places = self._named[asset]
        named = np.flatnonzero(numbers == number)
        return tuple(self._names[name] for name in named[places[named].argsort()])

    def _event(
        self,
        asset: int,
        time: float,
        number: int,
        message: str,
        details: tuple[Detail, ...] = (),
        started: float | None = None,
    ) -> Event:
        state: Literal["start", "end"] = "start" if started is None else "end"
        sensors = self._sensors(asset, number)
        severity = Severity(self._first_severity[asset, number - 1])
        return Event(
            asset, float(time), self._kind, state, sensors, message, severity, details, started
        )
