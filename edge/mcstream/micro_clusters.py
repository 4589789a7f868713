"""The online phase of MCStream, a stream clustering method: how one row updates the micro-clusters.

The offline phase groups micro-clusters into macro-clusters, whose labels are only stored here.

The micro-clusters are those of CEDAS (Hyde, Angelov and MacKenzie), and the buffer is that of
BOCEDS (Islam, Ahmed and Zamli, 2019). A micro-cluster is a ball of fixed radius r, with a centre C,
a count of rows N and a weight W. Its kernel is the part within r / 2, and its shell is the rest.
It is in one of three pools:

    core       has at least `min_points` rows. At W = 0 it moves to the buffer, with W = 1/2.
    buffer     a former core. One row makes it core again, with W = 1. At W = 0 it is deleted.
    potential  has fewer rows. At `min_points` it becomes core, with W = 1. At W = 0 it is deleted.

Core and buffered micro-clusters are called trusted: a row's outlier score is its distance to them.

A row x goes to the nearest micro-cluster with d = |x - C| <= r, trying the pools in that order. If
there is none, it starts a potential one with C = x and N = SN = W = 1. Otherwise, with theta the
`memory` and t the time, counted in rows:

    N <- N + 1
    SN <- SN + 1,  C <- C + (x - C) / SN     only if x is in the shell; SN is the shell count
    W <- W + (1 - W) (1 - d / r)             with the "recharge" rule
    W <- W + (1 - d / r) / theta             with the "paper" rule
    m <- m exp(-(t - t_last) / theta) + 1    the mass, which weights densities in the offline phase

Then every micro-cluster loses 1 / theta of weight. To avoid updating them all, W is stored as the
time at which it will reach 0: W = (expiry - t) / theta.
"""

from dataclasses import dataclass
from math import exp, inf, sqrt
from numbers import Integral, Real
from typing import Literal, get_args

import numpy as np

from edge.mcstream.distances import MAX_MAGNITUDE

WeightRule = Literal["recharge", "paper"]

# Positions in the header of the state vector. Saved files depend on this layout.
# The first three hold the sizes of the pools, and also serve to identify the pools.
CORE, BUFFER, POTENTIAL = range(3)
CLOCK = 3  # the number of rows learnt
NEXT_EXPIRY = 4  # no weight reaches 0 before this time
LABELS_VALID_UNTIL = 5  # the time at which the cached macro-cluster labels become stale
LAST_ID = 6  # the latest macro-cluster id assigned
_HEADER_SIZE = 7
_FIELD_COUNT = 8  # numbers stored for each micro-cluster, besides its centre

POOL_NAMES = ("core", "buffer", "potential")


@dataclass(frozen=True, slots=True)
class Settings:
    """The parameters of an MCStream, with the paper's symbols in brackets.

    dimensions: the length of each row (D).
    radius: the radius of every micro-cluster (r).
    memory: the number of rows over which an idle micro-cluster's weight falls from 1 to 0 (theta).
    min_points: the number of rows at which a potential micro-cluster becomes core (minPts).
    capacity: the greatest number of micro-clusters held.
    weight_rule: how a row raises the weight of its micro-cluster, "recharge" or "paper".
    """

    dimensions: int
    radius: float
    memory: int
    min_points: int
    capacity: int
    weight_rule: WeightRule

    def __post_init__(self) -> None:
        for name in ("dimensions", "memory", "min_points", "capacity"):
            value = getattr(self, name)
            if not (isinstance(value, Integral) and int(value) >= 1):
                raise ValueError(f"{name} is {value!r}; expected a whole number of at least 1")
            # NumPy's scalars are slow, and a float32 would lower the precision of results.
            object.__setattr__(self, name, int(value))
        if not (isinstance(self.radius, Real) and 0 < float(self.radius) < MAX_MAGNITUDE):
            raise ValueError(f"radius is {self.radius!r}; expected a finite number above 0")
        object.__setattr__(self, "radius", float(self.radius))
        if self.weight_rule not in get_args(WeightRule):
            raise ValueError(f'weight_rule is {self.weight_rule!r}; expected "recharge" or "paper"')


class Pools:
    """The three pools of micro-clusters, as views of one float64 state vector.

    The vector holds a header, then one array per field, then the centres. All zeros is the empty
    state, and nothing is kept outside the vector, so a copy of it is a complete snapshot.

    A slot is an index into the fields and the centres. The slots in use are contiguous from 0:
    cores, then the buffer, then the potential pool. Each pool is therefore a slice.
    """

    @staticmethod
    def size(dimensions: int, capacity: int) -> int:
        """The length of the state vector."""
        return _HEADER_SIZE + capacity * (_FIELD_COUNT + dimensions)

    def __init__(self, state: np.ndarray, dimensions: int, capacity: int) -> None:
        header, fields, centres = np.split(
            state, [_HEADER_SIZE, _HEADER_SIZE + _FIELD_COUNT * capacity]
        )
        # Memoryviews are used because reading one item takes a third of the time of an array's.
        self.header = header.data.cast("B").cast("d")
        self.centres = centres.reshape(capacity, dimensions)
        self._fields = fields.reshape(_FIELD_COUNT, capacity)
        self._expiries = self._fields[0]
        self._ones = np.ones(dimensions)
        (
            self.expiry,  # the time at which the weight reaches 0
            self.count,  # N
            self.shell_count,  # SN
            self.mass,  # m, as of `last_hit`
            self.last_hit,  # the time of the latest row absorbed
            self.created_at,
            self.macro_id,  # the id of its macro-cluster, or 0 for none
            self.halo,  # 1 if it is in the halo (the low-density border) of that macro-cluster
        ) = (column.data.cast("B").cast("d") for column in self._fields)

    @property
    def trusted(self) -> int:
        """The number of core and buffered micro-clusters, which fill the first slots."""
        return int(self.header[CORE] + self.header[BUFFER])

    def closest(self, vector: np.ndarray, start: int, stop: int) -> tuple[int, float]:
        """The nearest slot in [start, stop) and its distance; (-1, inf) for an empty range."""
        if start == stop:
            return -1, inf
        offsets = self.centres[start:stop] - vector
        offsets *= offsets
        # At these sizes a product with ones is the cheapest way to sum rows.
        squares = offsets.dot(self._ones)
        index = int(squares.argmin())
        return start + index, sqrt(squares.item(index))

    def span(self, pool: int) -> slice:
        """The slots of a pool."""
        start = int(sum(self.header[:pool]))
        return slice(start, start + int(self.header[pool]))

    def lowest_weight(self, pool: int) -> int:
        """The slot with the lowest weight in a pool, which must not be empty."""
        span = self.span(pool)
        return span.start + int(self._expiries[span].argmin())

    def first_to_expire(self) -> tuple[int, int]:
        """The slot with the lowest weight of all, and its pool. Some slot must be in use."""
        cores, buffered, potential = self.header[:3]
        slot = int(self._expiries[: int(cores + buffered + potential)].argmin())
        return slot, (slot >= cores) + (slot >= cores + buffered)

    def add(self, centre: np.ndarray) -> int:
        """Add a potential micro-cluster with zeroed fields; return its slot. One must be free."""
        slot = self.span(POTENTIAL).stop
        self.header[POTENTIAL] += 1
        self.centres[slot] = centre
        self._fields[:, slot] = 0
        return slot

    def move(self, slot: int, source: int, target: int) -> int:
        """Move a micro-cluster to another pool, and return its new slot.

        It is swapped with the slot at each pool boundary on the way, so the pools stay contiguous.
        """
        if CORE in (source, target):
            self.header[LABELS_VALID_UNTIL] = 0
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


def learn_row(
    pools: Pools, settings: Settings, vector: np.ndarray, closest: tuple[int, float]
) -> None:
    """Update the pools with one row, and advance the clock.

    `closest` is the nearest trusted slot and its distance, which the caller has found for scoring.
    """
    header = pools.header
    slot, distance = closest
    if distance > settings.radius:
        _learn_outlier(pools, settings, vector)
    elif slot < header[CORE]:
        _absorb(pools, settings, vector, slot, distance)
    else:
        # The nearest is buffered, but a core that also covers the row has priority.
        core, to_core = pools.closest(vector, 0, int(header[CORE]))
        if to_core <= settings.radius:
            _absorb(pools, settings, vector, core, to_core)
        else:
            _absorb(pools, settings, vector, slot, distance)
            _promote(pools, settings, slot, BUFFER)

    header[CLOCK] += 1
    if header[CLOCK] >= header[NEXT_EXPIRY]:
        _expire(pools, settings)


def _learn_outlier(pools: Pools, settings: Settings, vector: np.ndarray) -> None:
    """Give a row that no trusted micro-cluster covers to a potential one, new if need be."""
    trusted = pools.trusted
    used = trusted + int(pools.header[POTENTIAL])
    slot, distance = pools.closest(vector, trusted, used)
    if distance <= settings.radius:
        _absorb(pools, settings, vector, slot, distance)
    else:
        if used == settings.capacity:
            _evict(pools, settings)
        slot, now = pools.add(vector), pools.header[CLOCK]
        pools.count[slot] = pools.shell_count[slot] = pools.mass[slot] = 1.0
        pools.created_at[slot] = pools.last_hit[slot] = now
        pools.expiry[slot] = now + settings.memory
    if pools.count[slot] >= settings.min_points:
        _promote(pools, settings, slot, POTENTIAL)


def _absorb(
    pools: Pools, settings: Settings, vector: np.ndarray, slot: int, distance: float
) -> None:
    """Add a row to the micro-cluster in `slot`, whose centre is `distance` from it."""
    now, memory = pools.header[CLOCK], settings.memory
    closeness = 1 - distance / settings.radius
    pools.count[slot] += 1
    pools.mass[slot] = pools.mass[slot] * exp((pools.last_hit[slot] - now) / memory) + 1
    pools.last_hit[slot] = now
    if closeness < 0.5:  # in the shell
        pools.shell_count[slot] += 1
        centre = pools.centres[slot]
        centre += (vector - centre) / pools.shell_count[slot]
    if settings.weight_rule == "recharge":
        pools.expiry[slot] += (now + memory - pools.expiry[slot]) * closeness
    else:
        pools.expiry[slot] += closeness


def _promote(pools: Pools, settings: Settings, slot: int, source: int) -> None:
    """Make a micro-cluster core, with a weight of 1."""
    pools.expiry[pools.move(slot, source, CORE)] = pools.header[CLOCK] + settings.memory


def _evict(pools: Pools, settings: Settings) -> None:
    """Free a slot by deleting the micro-cluster with the lowest weight in one pool.

    Potential ones go first, but a quarter of the slots is reserved for them. Otherwise, once the
    trusted ones had filled the slots, no new micro-cluster would last long enough to become core.
    """
    if pools.header[POTENTIAL] > (settings.capacity - 1) // 4:
        pool = POTENTIAL
    else:
        pool = BUFFER if pools.header[BUFFER] else CORE
    pools.remove(pools.lowest_weight(pool), pool)


def _expire(pools: Pools, settings: Settings) -> None:
    """Move the cores whose weight has reached 0 to the buffer, and delete the others at 0.

    Learning a row never lowers the earliest expiry, so this need not run again until that time.
    """
    now = pools.header[CLOCK]
    while any(pools.header[:3]):
        slot, pool = pools.first_to_expire()
        if pools.expiry[slot] > now:
            pools.header[NEXT_EXPIRY] = pools.expiry[slot]
            return
        if pool == CORE:
            pools.expiry[pools.move(slot, CORE, BUFFER)] = now + settings.memory / 2
        else:
            pools.remove(slot, pool)
