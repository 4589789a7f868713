"""Which assets are served, and the row of the engine's memory that each has.

A full table takes no place from an asset that is reporting. It makes room from those that fell
silent before they had proved to be real, and from those that have been silent for a week.
"""

import numpy as np

from edge.config.topics import level
from edge.mqtt.values import Rejected

PROVEN = 10  # frames
RETIRED = 7 * 86_400.0


class Assets:
    def __init__(self, capacity: int) -> None:
        self.index: dict[str, int] = {}
        self.names: list[str] = []  # by row; empty where a row has been freed
        self.frames = np.zeros(capacity, np.int64)
        self.heard = np.zeros(capacity)
        self.crowded = False  # whether one has been turned away since room was last made
        self._free: list[int] = []

    def admit(self, name: str, now: float) -> int:
        try:
            level(name)
        except ValueError as problem:
            raise Rejected("asset_name", f"the asset {problem}") from None
        if not self._free:
            if len(self.names) == len(self.frames):
                self.crowded = True
                raise Rejected("asset_limit", f'no room for {name!r}; see "limits" and "assets"')
            self._free.append(len(self.names))
            self.names.append("")
        row = self.index[name] = self._free.pop()
        self.names[row], self.frames[row], self.heard[row] = name, 0, now
        return row

    def resume(self, names: list[str], frames: np.ndarray, now: float) -> None:
        self.names = list(names)
        self.index = {name: row for row, name in enumerate(names) if name}
        self._free = [row for row, name in enumerate(names) if not name]
        self.frames[: len(names)] = frames[: len(names)]
        self.heard[:] = now

    def make_room(self, now: float, silence: float) -> dict[int, str]:
        """The rows that were freed, and whose they were."""
        self.crowded = False
        patience = np.where(self.frames < PROVEN, 2 * silence, max(RETIRED, 2 * silence))
        idle = np.flatnonzero(now - self.heard > patience).tolist()
        freed = {row: self.names[row] for row in idle if row < len(self.names) and self.names[row]}
        for row, name in freed.items():
            del self.index[name]
            self.names[row] = ""
            self._free.append(row)
        return freed
