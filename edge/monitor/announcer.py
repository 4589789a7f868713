"""Makes the start and end events of one kind of episode. An end names what its start named."""

from collections.abc import Callable, Sequence

import numpy as np

from edge.batch import Memory
from edge.events import Event, EventKind

MOST_NAMED = 4
# A sensor is named if its part is at least this share of the greatest.
LEAST_PART = 0.25


class Announcer:
    def __init__(self, kind: EventKind, names: Sequence[str], memory: Memory) -> None:
        self._kind, self._names = kind, names
        # Positions in `names`, from 1, so that 0 is nobody.
        self._named = memory.allocate(f"monitor.{kind}_sensors", MOST_NAMED, dtype=np.int64)

    def is_open(self, asset: int) -> bool:
        return bool(self._named[asset, 0])

    def start(
        self, asset: int, time: float, parts: np.ndarray, word: Callable[[Sequence[str]], str]
    ) -> Event:
        order = np.argsort(-parts, kind="stable")[:MOST_NAMED]
        self._named[asset, : len(order)] = (order + 1) * (parts[order] >= LEAST_PART * parts.max())
        sensors = self._sensors(asset)
        return Event(asset, float(time), self._kind, "start", sensors, word(sensors))

    def end(self, asset: int, time: float, message: str) -> Event:
        event = Event(asset, float(time), self._kind, "end", self._sensors(asset), message)
        self._named[asset] = 0
        return event

    def _sensors(self, asset: int) -> tuple[str, ...]:
        return tuple(self._names[number - 1] for number in self._named[asset] if number)
