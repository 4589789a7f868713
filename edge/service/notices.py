"""Reports wrong clocks as `low` sensor faults, among the engine's own events.

To the engine, a device whose timestamps cannot be used has fallen silent. The notice names the true
cause, so the engine's fault for those sensors is withheld for as long as that cause explains it.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from edge.engine.clocks import WrongClock
from edge.engine.records import Frames, Results
from edge.engine.roles import Roles
from edge.engine.sources import Source
from edge.events import Event, Severity, Subject
from edge.monitor.episodes import OpenEpisodes
from edge.mqtt.values import brief

_UNITS = (("days", 86_400), ("h", 3600), ("min", 60), ("s", 1))


def describe(finding: WrongClock) -> str:
    """The finding in words, for an event or a log."""
    source, size = finding.source, abs(finding.offset)
    whose = f"The clock of {brief(source.sender.topic)}" if source else "The devices' time"
    if not size:
        return f"{whose} is right again."
    unit, seconds = next((each for each in _UNITS if size >= 2 * each[1]), _UNITS[-1])
    side = "ahead of" if finding.offset > 0 else "behind"
    found = f"{whose} is {round(size / seconds, 1):g} {unit} {side}"
    if not source:
        return f"{found} the gateway's clock. Check both, and the input's \"timezone\"."
    if source.correction:
        return f"{found} the asset's time. Its timestamps are corrected."
    if finding.offset > 0:
        return f"{found} the asset's time. Its readings are not used."
    return (
        f"{found} the asset's time, or its messages are delayed. They are too late to use. "
        'If they are not delayed, set the clock, or give its input "correct_lag: true".'
    )


class _Change(NamedTuple):
    clock: float  # it applies from the first frame with this value in `Frames.clocks`
    source: Source | None
    wrong: bool
    sensors: tuple[str, ...]  # none if there is to be no event
    message: str


@dataclass(slots=True)
class _Asset:
    changes: deque[_Change] = field(default_factory=deque)
    open: dict[Source | None, Event] = field(default_factory=dict)  # the start events
    doubtful: bool = False
    withheld: dict[tuple[str, ...], Event] = field(default_factory=dict)  # by sensors


class ClockNotices:
    """The notices of all assets. `names` are the sensors' by column, and `roles` an asset's own.

    `unusable(asset, time)` gives the columns whose readings arrived then but could not be dated.
    """

    def __init__(
        self,
        names: Sequence[str],
        roles: Callable[[int], Roles],
        unusable: Callable[[int, float], set[int]],
    ) -> None:
        self._names, self._roles, self._unusable = names, roles, unusable
        self._columns = {name: column for column, name in enumerate(names)}
        self._assets: dict[int, _Asset] = {}

    def add(self, asset: int, clock: float, finding: WrongClock, announce: bool = True) -> None:
        """Note a finding that applies from the asset's frame at `clock`."""
        source = finding.source
        columns = sorted(source.columns if source else self._roles(asset).physical)
        sensors = tuple(self._names[column] for column in columns) if announce else ()
        change = _Change(clock, source, bool(finding.offset), sensors, describe(finding))
        self._assets.setdefault(asset, _Asset()).changes.append(change)

    def forget(self, asset: int) -> None:
        self._assets.pop(asset, None)

    def inherit(self, old: "ClockNotices", engine_too: bool) -> None:
        """Carry on after a reload. Withheld faults last only if the engine's memory does."""
        self._assets = old._assets
        for state in () if engine_too else self._assets.values():
            state.withheld.clear()

    def open_episodes(self, asset: int, of_engine: OpenEpisodes) -> dict[Subject, int]:
        """The episodes whose start has been announced, given the engine's own."""
        state = self._assets.get(asset, _Asset())
        withheld = {("sensor_fault", sensors) for sensors in state.withheld}
        told = {Subject(*key): now for key, now in of_engine.items() if key not in withheld}
        own = {Subject(e.kind, e.sensors, e.clock): int(e.severity) for e in state.open.values()}
        return own | told

    def mark(self, frames: Frames) -> Frames:
        """The frames with `doubtful_clock` set. Call `annotate` with their results."""
        if not self._assets:
            return frames
        doubtful = np.zeros(len(frames.assets), bool)
        for _, state, rows in self._rows(frames.assets):
            doubtful[rows] = state.doubtful
            for change in state.changes:
                if change.source is None:
                    doubtful[rows[frames.clocks[rows] >= change.clock]] = change.wrong
        return replace(frames, doubtful_clock=doubtful) if doubtful.any() else frames

    def annotate(self, frames: Frames, results: Results) -> Results:
        """The results with the notices. `frames` must be in the same order."""
        if not (self._assets or results.events):
            return results
        events = [event for event in results.events if not self._withholds(event)]
        severity, fault = results.severity.copy(), results.fault.copy()
        for asset, state, rows in self._rows(results.assets):
            if state.withheld:
                events += self._review_withheld(asset, state, results, rows, severity)
            noticed = np.full(len(rows), bool(state.open))
            at = 0
            while state.changes and frames.clocks[rows[-1]] >= state.changes[0].clock:
                change = state.changes.popleft()
                at = max(at, int(frames.clocks[rows].searchsorted(change.clock)))
                events += _apply(asset, state, change, float(results.times[rows[at]]))
                noticed[at:] = bool(state.open)
            severity[rows] = np.maximum(severity[rows], noticed * Severity.LOW)
            fault[rows] |= noticed
            if not (state.changes or state.open or state.doubtful or state.withheld):
                del self._assets[asset]
        return replace(results, events=events, severity=severity, fault=fault)

    def _rows(self, assets: np.ndarray) -> list[tuple[int, _Asset, np.ndarray]]:
        present = self._assets.keys() & set(assets.tolist())
        return [(a, self._assets[a], np.flatnonzero(assets == a)) for a in sorted(present)]

    def _withholds(self, event: Event) -> bool:
        if event.kind != "sensor_fault":
            return False
        if event.state == "end":
            state = self._assets.get(event.asset)
            return bool(state and state.withheld.pop(event.sensors, None))
        explained = self._unusable(event.asset, event.time).issuperset(
            self._columns_of(event.sensors)
        )
        if explained:
            self._assets.setdefault(event.asset, _Asset()).withheld[event.sensors] = event
        return explained

    def _review_withheld(
        self, asset: int, state: _Asset, results: Results, rows: np.ndarray, severity: np.ndarray
    ) -> list[Event]:
        """Announce the faults that outlast their excuse, and keep the rest out of `severity`."""
        unusable, events = self._unusable(asset, results.times[rows[-1]]), []
        others, physical = results.substituted[rows], self._roles(asset).physical
        for sensors in list(state.withheld):
            columns = [each for each in self._columns_of(sensors) if each in physical]
            if unusable.isdisjoint(columns) and others[-1, columns].any():
                events.append(state.withheld.pop(sensors))
            else:
                others[:, columns] = False
        alone = rows[~(others.any(axis=1) | results.anomaly[rows] | results.drift[rows])]
        severity[alone] = np.minimum(severity[alone], Severity.LOW)
        return events

    def _columns_of(self, sensors: tuple[str, ...]) -> list[int]:
        return [self._columns[name] for name in sensors]


def _apply(asset: int, state: _Asset, change: _Change, time: float) -> list[Event]:
    if change.source is None:
        state.doubtful = change.wrong
    if start := state.open.pop(change.source, None):
        return [replace(start, time=time, state="end", message=change.message, started=start.time)]
    if not (change.wrong and change.sensors):
        return []
    sensors, message = change.sensors, change.message
    event = Event(asset, time, "sensor_fault", "start", sensors, message, Severity.LOW, clock=True)
    state.open[change.source] = event
    return [event]
