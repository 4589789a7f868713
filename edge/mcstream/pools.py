"""The three pools of micro-clusters, packed into one vector of floats.

All zeros is the empty state, and nothing is kept outside the vector, so copying it is a snapshot.
The slots in use are the first ones: the cores, then the buffer, then the potential pool. Each pool
is therefore a slice, and so are the first two together, which are the trusted micro-clusters.
"""

from math import inf, sqrt

import numpy as np

# A pool's number is also where the header holds its size.
CORE, BUFFER, POTENTIAL = range(3)
POOL_NAMES = ("core", "buffer", "potential")
# The rest of the header: rows learnt, a time before which nothing expires, the time until which
# the macro labels hold, and the last macro id given out.
CLOCK, NEXT_EXPIRY, LABELS_HOLD_UNTIL, LAST_ID = range(3, 7)
_HEADER = 7
_FIELDS = 8


class Pools:
    """Views of a state vector. Columns are memoryviews, whose items cost a third of an array's."""

    @staticmethod
    def size(dimensions: int, capacity: int) -> int:
        return _HEADER + capacity * (_FIELDS + dimensions)

    def __init__(self, state: np.ndarray, dimensions: int, capacity: int) -> None:
        header, fields, centres = np.split(state, [_HEADER, _HEADER + _FIELDS * capacity])
        self.header = header.data.cast("B").cast("d")
        self.centres = centres.reshape(capacity, dimensions)
        self._fields = fields.reshape(_FIELDS, capacity)
        self._expiries = self._fields[0]
        self._ones = np.ones(dimensions)
        (
            self.expiry,  # when the weight reaches 0, so that idle weights need no updates
            self.count,  # N
            self.shell_count,  # SN; the kernel count CN is N - SN
            self.mass,  # a count that fades, as it stood at `last_hit`
            self.last_hit,
            self.born,
            self.macro_id,  # 0 for none
            self.halo,
        ) = (column.data.cast("B").cast("d") for column in self._fields)

    @property
    def trusted(self) -> int:
        return int(self.header[CORE] + self.header[BUFFER])

    def closest(self, vector: np.ndarray, start: int, stop: int) -> tuple[int, float]:
        """The slot in a range whose centre is nearest, and its distance; infinite if none is."""
        if start == stop:
            return -1, inf
        offsets = self.centres[start:stop] - vector
        offsets *= offsets
        # At these sizes a product with ones is the cheapest way to sum rows.
        squares = offsets.dot(self._ones)
        index = int(squares.argmin())
        return start + index, sqrt(squares.item(index))

    def span(self, pool: int) -> slice:
        start = int(sum(self.header[:pool]))
        return slice(start, start + int(self.header[pool]))

    def weakest(self, pool: int) -> int:
        """The slot of least weight in a pool that is not empty."""
        span = self.span(pool)
        return span.start + int(self._expiries[span].argmin())

    def first_to_expire(self) -> tuple[int, int]:
        """The slot and pool of least weight of all. Some slot must be in use."""
        cores, buffered, potential = self.header[:3]
        slot = int(self._expiries[: int(cores + buffered + potential)].argmin())
        return slot, (slot >= cores) + (slot >= cores + buffered)

    def add(self, centre: np.ndarray) -> int:
        """A new potential micro-cluster with zeros in every column. A slot must be free."""
        slot = self.span(POTENTIAL).stop
        self.header[POTENTIAL] += 1
        self.centres[slot] = centre
        self._fields[:, slot] = 0
        return slot

    def move(self, slot: int, source: int, target: int) -> int:
        """Hand a micro-cluster from pool to pool by swaps across the borders; returns its slot."""
        if CORE in (source, target):
            self.header[LABELS_HOLD_UNTIL] = 0
        step = 1 if target > source else -1
        for pool in range(source, target, step):
            span = self.span(pool)
            border = span.stop - 1 if step > 0 else span.start
            if border != slot:
                for table in (self.centres, self._fields.T):
                    table[slot], table[border] = table[border], table[slot].copy()
            self.header[pool] -= 1
            self.header[pool + step] += 1
            slot = border
        return slot

    def remove(self, slot: int, pool: int) -> None:
        slot = self.move(slot, pool, POTENTIAL)
        last = self.span(POTENTIAL).stop - 1
        self.centres[slot] = self.centres[last]
        self._fields[:, slot] = self._fields[:, last]
        self.header[POTENTIAL] -= 1
