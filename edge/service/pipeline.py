"""The framer and engine of one bundle, with the table that gives each asset a row in them."""

from math import isfinite

import numpy as np

from edge.bundle import Bundle
from edge.config.settings import Limits
from edge.config.topics import level
from edge.engine.engine import Engine
from edge.engine.framer import Framer
from edge.engine.records import Results
from edge.engine.sources import NO_SENDER, Sender
from edge.errors import InputError
from edge.events import EventKind
from edge.mqtt.decoder import Readings
from edge.mqtt.values import Rejected
from edge.service.tuning import DEFAULT_SETTINGS, ServiceSettings


class AssetTable:
    """The assets that are served, and each one's row in the engine's arrays.

    A full table never evicts an asset that is reporting. It makes room from those that fell silent
    after only a few frames, and from those that have been silent for a long time.
    """

    def __init__(self, capacity: int, settings: ServiceSettings = DEFAULT_SETTINGS) -> None:
        self.index: dict[str, int] = {}
        self.names: list[str] = []  # by row; empty where a row has been freed
        self.frames = np.zeros(capacity, np.int64)
        self.last_seen = np.zeros(capacity)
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
        return row

    def resume(self, names: list[str], frames: np.ndarray, now: float) -> None:
        """Take over the rows and frame counts of a saved or replaced table."""
        self.names = list(names)
        self.index = {name: row for row, name in enumerate(names) if name}
        self._free = [row for row, name in enumerate(names) if not name]
        self.frames[: len(names)] = frames[: len(names)]
        self.last_seen[:] = now

    def make_room(self, now: float, silence: float) -> dict[int, str]:
        """Free the rows of idle assets, and return their names by row.

        `silence` is how many seconds an asset can go without a frame before it is called unknown.
        """
        self.overflowed = False
        established = self.frames >= self._settings.established_frames
        allowed = np.where(established, max(self._settings.retire_after, 2 * silence), 2 * silence)
        idle = np.flatnonzero(now - self.last_seen > allowed).tolist()
        freed = {row: self.names[row] for row in idle if row < len(self.names) and self.names[row]}
        for row, name in freed.items():
            del self.index[name]
            self.names[row] = ""
            self._free.append(row)
        return freed


class Pipeline:
    """Takes readings by asset name, and gives the engine's results.

    The caller keeps `now` at the arrival time of the messages that it feeds in.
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
        self.assets = AssetTable(limits.assets, settings)
        self.engine = Engine(bundle, limits.assets)
        self.framer = Framer(bundle.sensors, len(bundle.physical), bundle.period, limits.backlog)
        self._batch = max(1, settings.batch_values // len(bundle.sensors))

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
        self.framer.add(row, columns, values, self.now, timestamp)

    def add_retained(self, readings: Readings, sender: Sender) -> bool:
        """Use what a retained message shows of a break in the link. Returns whether it was used."""
        return False

    def interrupt(self) -> None:
        """The link to the broker has broken, so messages may be missed."""

    def open_episodes(self, row: int) -> list[tuple[EventKind, tuple[str, ...]]]:
        """The kind and the sensors of each of the asset's episodes that has not ended."""
        return self.engine.open_episodes(row)

    def timed(self, asset: str) -> bool:
        return self.framer.timed(self.assets.index.get(asset, -1))

    def set_availability(self, asset: str, columns: list[int], values: list[float]) -> None:
        if asset not in self.assets.index and any(map(isfinite, values)):
            self.assets.admit(asset, self.now)
        if asset in self.assets.index:
            self.framer.set_availability(self.assets.index[asset], columns, values, self.now)

    def step(self) -> Results:
        """Run the engine on one batch of the waiting frames."""
        results = self.engine.step(self.framer.take(self._batch))
        np.add.at(self.assets.frames, results.assets, 1)
        self.assets.last_seen[results.assets] = self.now
        return results

    def make_room(self) -> list[str]:
        """Forget idle assets and return their names. No frame may be waiting: rows are reused."""
        freed = self.assets.make_room(self.now, self.framer.silence)
        for row in freed:
            self.framer.forget(row)
            self.engine.memory.forget(row)
        return list(freed.values())

    def check_room(self, old: "Pipeline") -> None:
        """Raise `InputError` if the assets of `old` would not fit."""
        if len(old.assets.names) > self.engine.memory.capacity:
            raise InputError(f"limits.assets: {len(old.assets.names):,} are already in use")

    def inherit(self, old: "Pipeline") -> None:
        """Take over the assets and open frames, and what was learnt if it fits this bundle."""
        self.assets.resume(old.assets.names, old.assets.frames, self.now)
        self.framer.inherit(old.framer)
        if self.bundle.fingerprint == old.bundle.fingerprint:
            self.engine.memory.restore(old.engine.memory.snapshot(len(old.assets.names)))
