"""One bundle at work: readings by asset name in, the engine's results out."""

from math import isfinite

import numpy as np

from edge.bundle import Bundle
from edge.config.settings import Limits
from edge.engine.engine import Engine
from edge.engine.framer import Framer
from edge.engine.records import Results
from edge.errors import InputError
from edge.service.assets import Assets

BATCH_VALUES = 12_500  # in one step: enough to share its cost, and it bounds the memory used


class Pipeline:
    """Its owner keeps `now` at the arrival time of the messages that it feeds."""

    def __init__(self, bundle: Bundle, limits: Limits, now: float) -> None:
        self.bundle = bundle
        self.now = now
        self.assets = Assets(limits.assets)
        self.engine = Engine(bundle, limits.assets)
        self.framer = Framer(bundle.sensors, len(bundle.physical), bundle.period, limits.backlog)
        self._batch = max(1, BATCH_VALUES // len(bundle.sensors))

    def add(self, asset: str, stamp: float | None, columns: list[int], values: list[float]) -> None:
        row = self.assets.index.get(asset)
        if row is None:
            row = self.assets.admit(asset, self.now)
        self.framer.add(row, columns, values, self.now, stamp)

    def timed(self, asset: str) -> bool:
        return self.framer.timed(self.assets.index.get(asset, -1))

    def vouch(self, asset: str, columns: list[int], values: list[float]) -> None:
        if asset not in self.assets.index and any(map(isfinite, values)):
            self.assets.admit(asset, self.now)
        if asset in self.assets.index:
            self.framer.vouch(self.assets.index[asset], columns, values, self.now)

    def step(self) -> Results:
        results = self.engine.step(self.framer.take(self._batch))
        np.add.at(self.assets.frames, results.assets, 1)
        self.assets.heard[results.assets] = self.now
        return results

    def make_room(self) -> list[str]:
        """The assets that were forgotten. No frame may be waiting, as rows change hands."""
        freed = self.assets.make_room(self.now, self.framer.silence)
        for row in freed:
            self.framer.forget(row)
            self.engine.memory.forget(row)
        return list(freed.values())

    def check_room(self, old: "Pipeline") -> None:
        if len(old.assets.names) > self.engine.memory.capacity:
            raise InputError(f"limits.assets: {len(old.assets.names):,} are already in use")

    def inherit(self, old: "Pipeline") -> None:
        """Take over the assets and open frames, and what was learnt if it fits this bundle."""
        self.assets.resume(old.assets.names, old.assets.frames, self.now)
        self.framer.inherit(old.framer)
        if self.bundle.fingerprint == old.bundle.fingerprint:
            self.engine.memory.restore(old.engine.memory.snapshot(len(old.assets.names)))
