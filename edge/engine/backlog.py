"""The closed frames that wait for the engine. Beyond a limit the oldest are shed.

A frame holds only what was reported, and a steady sensor may not report again for hours. So its
reading in a frame that is shed passes to the asset's next frame. Otherwise the engine would hold
an old value as the present one.
"""

from array import array
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice
from math import inf, isnan

import numpy as np

from edge.engine.records import Frames

# A row holds the readings, followed by these three columns.
ASSET, TIME, CLOCK = -3, -2, -1


class Backlog:
    """At most `limit` frames, of which the first `physical` columns are physical sensors.

    A column's reading is valid for `holds[column]` seconds. `steady(asset)` gives the columns of
    the asset's steady sensors.
    """

    def __init__(
        self,
        holds: Sequence[float],
        physical: int,
        limit: int | None,
        steady: Callable[[int], Collection[int]],
    ) -> None:
        self.rows: deque[array] = deque(maxlen=limit)
        # For each row, the columns of the steady sensors that may have changed unseen.
        self._unconfirmed: deque[frozenset[int]] = deque(maxlen=limit)
        self._holds, self._physical, self._steady = holds, physical, steady
        self._passed_on: dict[int, dict[int, array]] = {}  # shed rows, by asset and column

    def add(self, row: array, unconfirmed: frozenset[int]) -> bool:
        """Returns whether a frame was shed to make room."""
        if full := len(self.rows) == self.rows.maxlen:
            oldest = self.rows[0]
            asset = int(oldest[ASSET])
            if reported := {c: oldest for c in self._steady(asset) if not isnan(oldest[c])}:
                self._passed_on.setdefault(asset, {}).update(reported)
        self.rows.append(row)
        self._unconfirmed.append(unconfirmed)
        return full

    def count_until(self, times: Mapping[int, float], limit: int) -> int:
        """How many frames wait before the first that is later than its asset's entry in `times`."""
        rows = enumerate(islice(self.rows, limit))
        return next((at for at, row in rows if row[TIME] > times.get(int(row[ASSET]), inf)), limit)

    def take(self, limit: int | None = None) -> Frames:
        """Hand over the oldest frames."""
        count = len(self.rows) if limit is None else min(limit, len(self.rows))
        joined = bytearray().join([self.rows.popleft() for _ in range(count)])
        rows = np.frombuffer(joined).reshape(count, len(self._holds) + 3)
        doubts = [self._unconfirmed.popleft() for _ in range(count)]
        if self._passed_on:
            self._fill_from_shed(rows, doubts)
        unconfirmed = None
        if any(doubts):
            unconfirmed = np.zeros((count, self._physical), bool)
            for row, columns in zip(unconfirmed, doubts, strict=True):
                row[list(columns)] = True
        assets, times, clocks = rows[:, ASSET].astype(np.intp), rows[:, TIME], rows[:, CLOCK]
        return Frames(assets, times, clocks, rows[:, :ASSET], unconfirmed=unconfirmed)

    def forget(self, asset: int) -> None:
        """Drops the readings that were to pass on. The asset must have no frame waiting."""
        self._passed_on.pop(asset, None)

    def _fill_from_shed(self, rows: np.ndarray, unconfirmed: list[frozenset[int]]) -> None:
        for row, doubted in zip(rows, unconfirmed, strict=True):
            asset = int(row[ASSET])
            for column, shed in self._passed_on.pop(asset, {}).items():
                if not isnan(row[column]) or row[CLOCK] - shed[CLOCK] > self._holds[column]:
                    continue
                if column in doubted:  # the engine would take it for a new reading, so it waits
                    self._passed_on.setdefault(asset, {})[column] = shed
                else:
                    row[column] = shed[column]
