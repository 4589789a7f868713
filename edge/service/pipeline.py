"""The clocks, framer and engine of one bundle, and the table that gives each asset a row."""

import time
from array import array
from collections.abc import Callable, Collection, Container, Sequence
from dataclasses import replace
from math import inf, isfinite
from typing import Protocol

import numpy as np

from edge.bundle import Bundle
from edge.config.settings import Limits
from edge.config.topics import level
from edge.engine.agreement import YEAR_1971
from edge.engine.clocks import AssetClock, ClockContext, WrongClock
from edge.engine.engine import Engine
from edge.engine.framer import OVERDUE, Framer
from edge.engine.records import Frames, Results
from edge.engine.roles import Roles, roles_by_profile
from edge.engine.sources import NO_SENDER, Record, Sender
from edge.errors import InputError
from edge.events import Subject
from edge.memory import Lasting
from edge.mqtt.decoder import Readings
from edge.mqtt.values import Rejected
from edge.service.late import LateReadings
from edge.service.notices import ClockNotices
from edge.service.tuning import DEFAULT_SETTINGS, ServiceSettings

RETAINED_VALUES = 50_000  # that are remembered, which bounds the memory
PAST_BYTES = 12 * 2**20  # for the estimates that late readings are compared with


class Observer(Protocol):
    """Is shown every reading on its way to the engine, as the rolling record is."""

    def add_frames(self, frames: Frames) -> None: ...

    def add_late(self, row: int, when: float, column: int, value: float) -> None: ...


class AssetTable:
    """The assets that are served, and each one's row in the engine's arrays.

    A full table never evicts an asset that is reporting. It makes room from those that fell silent
    after only a few frames, and from those that have been silent for a long time.
    """

    def __init__(
        self,
        capacity: int,
        settings: ServiceSettings = DEFAULT_SETTINGS,
        assign: Callable[[int, str], None] = lambda row, name: None,
    ) -> None:
        """`assign` is told the name of each row that is taken."""
        self._assign = assign
        self.index: dict[str, int] = {}
        self.names: list[str] = []  # by row; empty where a row has been freed
        self.frames = array("q", [0]) * capacity
        self.last_seen = array("d", [0.0]) * capacity
        self.overflowed = False  # whether an asset was refused since the last `make_room`
        self._free: list[int] = []
        self._settings = settings

    def admit(self, name: str, now: float) -> int:
        """The row for a new asset. Raises `Rejected` for a bad name or a full table."""
        try:
            level(name)
        except ValueError as problem:
            raise Rejected("asset_name", f"the asset {problem}") from None
        if not self._free:
            if len(self.names) == len(self.frames):
                self.overflowed = True
                raise Rejected("asset_limit", f'no room for {name!r}; see "limits" and "assets"')
            self._free.append(len(self.names))
            self.names.append("")
        row = self.index[name] = self._free.pop()
        self.names[row], self.frames[row], self.last_seen[row] = name, 0, now
        self._assign(row, name)
        return row

    def resume(self, names: list[str], frames: Sequence[int], now: float) -> None:
        """Take over the rows and frame counts of a saved or replaced table."""
        self.names = list(names)
        self.index = {name: row for row, name in enumerate(names) if name}
        self._free = [row for row, name in enumerate(names) if not name]
        self.frames[: len(names)] = array("q", frames[: len(names)])
        self.last_seen = array("d", [now]) * len(self.frames)
        for name, row in self.index.items():
            self._assign(row, name)

    def make_room(self, now: float, silence: float) -> dict[int, str]:
        """Free the rows of idle assets, and return their names by row.

        `silence` is how many seconds an asset can go without a frame before it is called unknown.
        """
        self.overflowed = False
        established = np.array(self.frames) >= self._settings.established_frames
        allowed = np.where(established, max(self._settings.retire_after, 2 * silence), 2 * silence)
        idle = np.flatnonzero(now - np.array(self.last_seen) > allowed).tolist()
        freed = {row: self.names[row] for row in idle if row < len(self.names) and self.names[row]}
        for row, name in freed.items():
            del self.index[name]
            self.names[row] = ""
            self._free.append(row)
        return freed


class _FramedAsset:
    """Passes what an asset's clock decides on to the pipeline's framer and notices."""

    def __init__(self, pipeline: "Pipeline", row: int) -> None:
        self._pipeline, self._framer, self._row = pipeline, pipeline.framer, row

    def add(self, time: float, columns: list[int], values: list[float]) -> None:
        self._framer.add(self._row, columns, values, self._pipeline.now, time)

    def add_late(self, time: float, columns: list[int], values: list[float]) -> None:
        self._framer.add_late(self._row, columns, values, time, self._pipeline.now)

    def miss(self, columns: Collection[int], lasting: bool) -> None:
        self._framer.miss(self._row, columns, lasting, self._pipeline.now)

    def restart(self, time: float) -> None:
        self._framer.restart(self._row, time)
        self._pipeline.late.forget(self._row)

    def report(self, finding: WrongClock) -> None:
        # Devices that count from zero have no time of day by design, which needs no notice.
        dated = finding.source is not None or finding.time >= YEAR_1971
        clock = self._framer.clock_at(self._row, finding.time)
        self._pipeline.notices.add(self._row, clock, finding, dated and not finding.tentative)


class Pipeline:
    """Takes readings by asset name, and gives the engine's results.

    The caller keeps `now` at the arrival time of the messages that it feeds in, and calls `expire`
    by `deadline`.
    """

    def __init__(
        self,
        bundle: Bundle,
        limits: Limits,
        now: float,
        settings: ServiceSettings = DEFAULT_SETTINGS,
    ) -> None:
        self.bundle = bundle
        self.now = now
        self.muted_assets: Container[str] = ()  # by name; its owner sets this
        self.engine = Engine(bundle, limits.assets)
        self.assets = AssetTable(limits.assets, settings, self.engine.assign)
        self._roles = roles_by_profile(bundle)
        self._any_absent = any(roles.absent for roles in self._roles)
        self.framer = Framer(
            bundle.inputs,
            len(bundle.physical),
            bundle.period,
            limits.backlog,
            roles=self._roles,
            profile=self.profile,
        )
        self.engine.keep_past(PAST_BYTES)
        self.late = LateReadings(self.engine, self.framer.drops)
        self._first_estimated = len(bundle.model_inputs)
        self._names = [sensor.name for sensor in bundle.inputs]
        self.notices = ClockNotices(self._names, self.roles, self._unusable)
        self._clocks: dict[int, AssetClock] = {}  # by row, of the assets with payload time
        self._shared = ClockContext(self.framer.drops, settings.clocks)
        self._shared.wall_lead = time.time() - now
        self._retained: dict[tuple[str, str], float] = {}  # steady values, by asset and sensor
        values = settings.fleet_batch_values if bundle.fleet else settings.batch_values
        self._batch = max(1, values // len(bundle.inputs))
        self.observer: Observer | None = None

    @property
    def deadline(self) -> float:
        """The arrival time before which `expire` has nothing to do."""
        return min(self.framer.deadline, self._shared.deadline)

    def profile(self, row: int) -> int:
        """The asset's profile, as `Bundle.profile` gives it for the asset's name."""
        return self.engine.memory.profile(row) or 0

    def roles(self, row: int) -> Roles:
        """Which sensors the asset has, and which of them are physical."""
        return self._roles[self.profile(row)]

    def muted(self, row: int) -> bool:
        """Whether an operator has muted the asset, so that nothing is to be learnt from it."""
        return self.assets.names[row] in self.muted_assets

    def set_wall_clock(self, wall: float) -> None:
        """Give the gateway's date and time at `now`."""
        self.framer.wall_ahead = self._shared.wall_lead = wall - self.now

    def add(
        self,
        asset: str,
        timestamp: float | None,
        columns: list[int],
        values: list[float],
        sender: Sender = NO_SENDER,
    ) -> None:
        row = self.assets.index.get(asset)
        if row is None:
            row = self.assets.admit(asset, self.now)
        if self._any_absent and not (absent := self.roles(row).absent).isdisjoint(columns):
            pairs = zip(columns, values, strict=True)
            kept = {column: value for column, value in pairs if column not in absent}
            self.framer.drops["absent"] += len(absent.intersection(columns))
            if not kept:
                return
            columns, values = list(kept), list(kept.values())
        if timestamp is None:
            self.framer.add(row, columns, values, self.now)
            return
        if max(columns) >= self._first_estimated:
            columns, values = self._take_samples(row, timestamp, columns, values)
            if not columns:
                return
        if not (clock := self._clocks.get(row)):
            timeline = _FramedAsset(self, row)
            clock = AssetClock(self.bundle.period, self.roles(row), timeline, self._shared)
            self._clocks[row] = clock
        clock.add(sender, Record(timestamp, self.now, columns, values))

    def _take_samples(
        self, row: int, timestamp: float, columns: list[int], values: list[float]
    ) -> tuple[list[int], list[float]]:
        """Takes the virtual sensors' readings that must not reach the clock, and returns the rest.

        Those are the late ones, and all those of an asset that runs on arrival time.
        """
        roles = self.roles(row)
        if not roles.awaited.isdisjoint(columns):
            return columns, values  # its device reports every period, and its clock may be wrong
        framer, margin = self.framer, OVERDUE * self.bundle.period
        present, timed = framer.present(row, self.now), row in self._clocks
        untimed = present is not None and not timed
        if present is None:
            present = -inf if timed else self.now + self._shared.wall_lead
        late = timestamp < max(present - margin, framer.earliest(row))
        rest = {}
        for column, value in zip(columns, values, strict=True):
            if column not in roles.virtual or not (late or untimed):
                rest[column] = value
            elif late:
                self.late.add(row, timestamp, column, value, framer.last_frame(row))
                if self.observer:
                    self.observer.add_late(row, timestamp, column, value)
            elif timestamp <= present + margin:
                framer.add(row, [column], [value], self.now)
            else:
                framer.drops["time"] += 1
        return list(rest), list(rest.values())

    def add_retained(self, readings: Readings, sender: Sender) -> bool:
        """Use what a retained message shows of a break in the link. Returns whether it was used."""
        asset, timestamp, columns, values = readings
        row, changed = self.assets.index.get(asset), {}
        roles = self._roles[self.bundle.profile(asset)]
        for column, value in zip(columns, values, strict=True):
            if column not in roles.physical or column in roles.awaited:
                continue
            key = asset, self._names[column]
            # A device that does not retain its later messages leaves an old one with the broker.
            is_new = timestamp is not None or self._retained.get(key) != value
            if key in self._retained or len(self._retained) < RETAINED_VALUES:
                self._retained[key] = value
            else:
                is_new = timestamp is not None
            if row is not None and self.framer.differs(row, column, value, timestamp) and is_new:
                changed[column] = value
        if row is None:
            return False
        if changed and timestamp is not None:
            self.add(asset, timestamp, list(changed), list(changed.values()), sender)
        elif changed:
            self.framer.add_changes(row, changed, self.now)
        return bool(changed)

    def interrupt(self) -> None:
        """The link to the broker has broken, so messages may be missed."""
        self.framer.interrupt()

    def timed(self, asset: str) -> bool:
        return self.assets.index.get(asset) in self._clocks

    def set_availability(self, asset: str, columns: list[int], values: list[float]) -> None:
        if asset not in self.assets.index and any(map(isfinite, values)):
            self.assets.admit(asset, self.now)
        if asset in self.assets.index:
            row = self.assets.index[asset]
            absent, pairs = self.roles(row).absent, zip(columns, values, strict=True)
            kept = {column: value for column, value in pairs if column not in absent}
            self.framer.set_availability(row, list(kept), list(kept.values()), self.now)

    def expire(self) -> None:
        """End the waits for other sources and for the rest of a frame that are over by `now`."""
        self._shared.expire(self.now)
        self.framer.expire(self.now)

    def stop_waiting(self) -> None:
        """Pass on every reading that is waiting for another source, as before a stop."""
        for clock in list(self._shared.waiting):
            clock.expire(self.now, at_once=True)

    def step(self) -> Results:
        """Run the engine on one batch of the waiting frames."""
        count = self._batch
        if self.late:
            count = max(self.framer.count_until(self.late.due(), count), 1)
        frames = self.notices.mark(self.framer.take(count).grouped())
        if self.muted_assets and any(muted := list(map(self.muted, frames.assets.tolist()))):
            frames = replace(frames, muted=np.array(muted))
        if self.observer:
            self.observer.add_frames(frames)
        results = self.notices.annotate(frames, self.engine.step(frames))
        self.late.after(results)
        counts, last_seen = self.assets.frames, self.assets.last_seen
        for row in results.assets.tolist():
            counts[row] += 1
            last_seen[row] = self.now
        return results

    def open_episodes(self, row: int) -> dict[Subject, int]:
        """The present severity of each of the asset's episodes that has not ended."""
        return self.notices.open_episodes(row, self.engine.open_episodes(row))

    def lasting(self) -> dict[int, Lasting]:
        """The doubts and other values that pass from one bundle to the next, by row."""
        return self.engine.memory.lasting(len(self.assets.names))

    def make_room(self) -> dict[int, str]:
        """Forget idle assets, and return their names by row. No frame may be waiting."""
        freed = self.assets.make_room(self.now, self.framer.silence)
        for row in freed:
            self.framer.forget(row)
            self.engine.memory.forget(row)
            self.notices.forget(row)
            self.late.forget(row)
            for past in self.engine.past:
                past.forget(row)
            if clock := self._clocks.pop(row, None):
                self._shared.waiting.discard(clock)
        return freed

    def check_room(self, old: "Pipeline") -> None:
        """Raise `InputError` if the assets of `old` would not fit."""
        if len(old.assets.names) > self.engine.memory.capacity:
            raise InputError(f"limits.assets: {len(old.assets.names):,} are already in use")

    def inherit(self, old: "Pipeline") -> None:
        """Take over the assets, clocks, open frames and doubts, and what was learnt if it fits."""
        self.assets.resume(old.assets.names, old.assets.frames, self.now)
        self.framer.inherit(old.framer)
        self.muted_assets = old.muted_assets
        same_bundle = self.bundle.fingerprint == old.bundle.fingerprint
        if same_bundle:
            self.engine.memory.restore(old.engine.memory.views(len(old.assets.names)))
            for past, old_past in zip(self.engine.past, old.engine.past, strict=True):
                past.restore(old_past.snapshot())
        for past in self.engine.past:
            past.expect(name for each in old.engine.past for name in each.sampled)
        self.late.inherit(old.late, same_bundle)
        self.engine.memory.adopt(old.lasting())
        self._clocks, self._shared, self._retained = old._clocks, old._shared, old._retained
        columns = {c: self._names.index(n) for c, n in enumerate(old._names) if n in self._names}
        for row, clock in self._clocks.items():
            clock.timeline, roles = _FramedAsset(self, row), self.roles(row)
            present = {before: c for before, c in columns.items() if c not in roles.absent}
            clock.move(present, self.bundle.period, roles)
        self.notices.inherit(old.notices, same_bundle)

    def _unusable(self, row: int, time: float) -> set[int]:
        return self._clocks[row].unusable(time) if row in self._clocks else set()
