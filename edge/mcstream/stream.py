"""The MCStream class. docs/mcstream.md gives the algorithm and its departures from the paper."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from edge.mcstream import micro, storage
from edge.mcstream.distances import nearest
from edge.mcstream.peaks import density_peaks, inherit_ids
from edge.mcstream.pools import (
    CLOCK,
    CORE,
    LABELS_HOLD_UNTIL,
    LAST_ID,
    POOL_NAMES,
    POTENTIAL,
    Pools,
)
from edge.mcstream.settings import Settings, WeightRule
from edge.mcstream.vectors import as_rows, as_vector


@dataclass(frozen=True, eq=False)
class MicroClusters:
    """A copy of all m micro-clusters: cores first, then the buffer, then the potential ones."""

    centres: np.ndarray  # [m, D]
    counts: np.ndarray  # [m] rows absorbed
    kernel_counts: np.ndarray  # [m] of those, the rows within half the radius
    weights: np.ndarray  # [m] above 0, at most 1
    pools: np.ndarray  # [m] "core", "buffer" or "potential"


@dataclass(frozen=True, eq=False)
class MacroCluster:
    id: int  # from 1, never reused
    centre: np.ndarray  # [D] the members' mean, weighted by their recent rows
    count: int  # rows absorbed by the members
    members: np.ndarray  # [k, D] centres of core micro-clusters
    halo: np.ndarray  # [k] true for the members in the thin border with another macro-cluster


class MCStream:
    """Clusters a stream of vectors, and scores how new each is.

    >>> stream = MCStream(dimensions=2, radius=1.0)
    >>> _ = stream.learn_many([[0, 0], [8, 0]] * 5)
    >>> stream.score([0, 0.5]), stream.score([0, 3])
    (0.5, 3.0)
    >>> [cluster.id for cluster in stream.macro_clusters()], stream.predict([8, 0.1])
    ([1, 2], 1)

    radius: how far a micro-cluster reaches (r); see `choose_radius`.
    memory: the rows for which an idle core lasts (theta). It then waits half as long in the buffer.
    min_points: the rows that make a micro-cluster a core (minPts).
    capacity: the most micro-clusters held. Their memory is taken at once and never grows.
    weight_rule: with "recharge" a hit restores a share of the lost weight; with "paper" it earns
        at most the cost of one row, so that even busy cores pass through the buffer.
    state: a float64 vector of `state_size` to live in, used in place. All zeros is an empty
        stream, and its owner may copy, overwrite or clear it between calls.
    """

    def __init__(
        self,
        dimensions: int,
        radius: float,
        *,
        memory: int = 1000,
        min_points: int = 5,
        capacity: int = 256,
        weight_rule: WeightRule = "recharge",
        state: np.ndarray | None = None,
    ) -> None:
        self.settings = Settings(dimensions, radius, memory, min_points, capacity, weight_rule)
        size = self.state_size(dimensions, capacity)
        self._owns_state = state is None
        if state is None:
            state = np.zeros(size)
        elif state.shape != (size,) or state.dtype != np.float64 or not state.flags.carray:
            raise ValueError(
                f"state is {state.dtype} of shape {state.shape}; "
                f"expected a writable, contiguous float64 vector of {size}"
            )
        self._state = state
        self._pools = Pools(state, dimensions, capacity)
        # Spares `learn` the search that `score` has just made. Never set for a caller's state,
        # which may change in between.
        self._last_scored: tuple[bytes, tuple[int, float]] | None = None

    @staticmethod
    def state_size(dimensions: int, capacity: int = 256) -> int:
        return Pools.size(dimensions, capacity)

    @property
    def rows(self) -> int:
        """How many rows have been learnt."""
        return int(self._pools.header[CLOCK])

    def score(self, vector: ArrayLike) -> float:
        """The distance to the nearest trusted centre, in radii. Changes nothing.

        Above 1, no known mode covers the vector. Infinite while nothing is trusted.
        """
        checked = as_vector(vector, self.settings.dimensions)
        closest = self._pools.closest(checked, 0, self._pools.trusted)
        if self._owns_state:
            self._last_scored = checked.tobytes(), closest
        return closest[1] / self.settings.radius

    def learn(self, vector: ArrayLike) -> float:
        """Learn one vector, in O(m D). Returns the score that it had before, at no extra cost."""
        return self._learn(as_vector(vector, self.settings.dimensions))

    def score_many(self, rows: ArrayLike) -> np.ndarray:
        checked = as_rows(rows, self.settings.dimensions)
        return nearest(checked, self.trusted_centres())[1] / self.settings.radius

    def learn_many(self, rows: ArrayLike) -> np.ndarray:
        """`learn` for each of `rows` [B, D] in turn. If any row is refused, none is learnt."""
        checked = as_rows(rows, self.settings.dimensions)
        return np.fromiter(map(self._learn, checked), np.float64, len(checked))

    def predict(self, vector: ArrayLike, *, strict: bool = True) -> int | None:
        """The id of the nearest core's macro-cluster, or None if there is no core.

        With `strict`, also None if that core is in the halo or more than a radius away.
        """
        checked, pools = as_vector(vector, self.settings.dimensions), self._pools
        if not pools.header[CORE]:
            return None
        if pools.header[CLOCK] >= pools.header[LABELS_HOLD_UNTIL]:
            self._label_cores()
        slot, distance = pools.closest(checked, 0, int(pools.header[CORE]))
        if strict and (distance > self.settings.radius or pools.halo[slot]):
            return None
        return int(pools.macro_id[slot])

    def trusted_centres(self) -> np.ndarray:
        """A copy of the centres [m, D] that scores are measured from: cores and the buffer."""
        return self._pools.centres[: self._pools.trusted].copy()

    def micro_clusters(self) -> MicroClusters:
        pools = self._pools
        used = pools.span(POTENTIAL).stop
        counts = np.array(pools.count[:used], int)
        return MicroClusters(
            centres=pools.centres[:used].copy(),
            counts=counts,
            kernel_counts=counts - np.array(pools.shell_count[:used], int),
            weights=(np.array(pools.expiry[:used]) - self.rows) / self.settings.memory,
            pools=np.repeat(POOL_NAMES, np.array(pools.header[:3], int)),
        )

    def macro_clusters(self) -> list[MacroCluster]:
        """The cores grouped by density peaks, in order of id. Costs O(n² D) for n cores."""
        pools = self._pools
        cores = pools.span(CORE)
        if not cores.stop:
            return []
        self._label_cores()
        ids, counts = np.array(pools.macro_id[cores], int), np.array(pools.count[cores], int)
        centres, masses, halo = pools.centres[cores], self._masses(), np.array(pools.halo[cores])
        groups = {int(macro_id): ids == macro_id for macro_id in np.unique(ids)}
        return [
            MacroCluster(
                id=macro_id,
                centre=np.average(centres[inside], 0, masses[inside]),
                count=int(counts[inside].sum()),
                members=centres[inside],
                halo=halo[inside] > 0,
            )
            for macro_id, inside in groups.items()
        ]

    def save(self, path: str | Path) -> None:
        storage.write(Path(path), asdict(self.settings), self._state)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """The saved stream, which carries on exactly as the original would have."""
        return storage.read(Path(path), cls._restored)

    def __reduce__(self) -> tuple:
        # Copying the views one by one would cut them off from the state.
        return self._restored, (asdict(self.settings), self._state)

    @classmethod
    def _restored(cls, settings: dict[str, Any], state: np.ndarray) -> Self:
        stream = cls(**settings)
        stream._state[:] = state
        return stream

    def _learn(self, vector: np.ndarray) -> float:
        scored, self._last_scored = self._last_scored, None
        if scored and scored[0] == vector.tobytes():
            closest = scored[1]
        else:
            closest = self._pools.closest(vector, 0, self._pools.trusted)
        micro.learn(self._pools, self.settings, vector, closest)
        return closest[1] / self.settings.radius

    def _masses(self) -> np.ndarray:
        pools = self._pools
        cores = pools.span(CORE)
        idle = self.rows - np.array(pools.last_hit[cores])
        return np.array(pools.mass[cores]) * np.exp(-idle / self.settings.memory)

    def _label_cores(self) -> None:
        pools = self._pools
        by_age = np.argsort(pools.born[pools.span(CORE)])
        masses, macro_id = self._masses()[by_age], np.asarray(pools.macro_id)
        labels, halo = density_peaks(pools.centres[by_age], masses, self.settings.radius)
        ids = inherit_ids(labels, macro_id[by_age].astype(int), masses)
        for label in (ids == 0).nonzero()[0]:
            pools.header[LAST_ID] += 1
            ids[label] = pools.header[LAST_ID]
        macro_id[by_age], np.asarray(pools.halo)[by_age] = ids[labels], halo
        # A change among the cores ends this sooner; otherwise densities shift only slowly.
        pools.header[LABELS_HOLD_UNTIL] = self.rows + self.settings.memory / 10
