"""The MCStream class: two-phase clustering of a data stream, with a distance-based outlier score.

Online, each row updates one micro-cluster: a ball of radius r that summarises the rows within it.
A micro-cluster is "potential" until it has enough rows, then "core"; a core that falls out of use
waits in a "buffer" before it is deleted. Offline, on request, density-peaks clustering groups the
cores into macro-clusters. Core and buffered micro-clusters are "trusted", and give the score:

    score(x) = min over trusted centres C of |x - C| / r

Shapes: a batch has B rows, and each row is a vector of D numbers.
docs/architecture.md lists the departures from the MCStream paper.
"""

from dataclasses import asdict, dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from edge.errors import InputError
from edge.files import replacing
from edge.mcstream.density_peaks import density_peaks, inherit_ids
from edge.mcstream.distances import as_rows, as_vector, nearest
from edge.mcstream.micro_clusters import (
    CLOCK,
    CORE,
    LABELS_VALID_UNTIL,
    LAST_ID,
    POOL_NAMES,
    POTENTIAL,
    Pools,
    Settings,
    WeightRule,
    learn_row,
)

FILE_FORMAT = 1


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
    """A group of k core micro-clusters around one density peak."""

    id: int  # from 1, never reused
    centre: np.ndarray  # [D] the members' mean, weighted by their recent rows
    count: int  # rows absorbed by the members
    members: np.ndarray  # [k, D] centres of core micro-clusters
    halo: np.ndarray  # [k] true for members less dense than the border with another cluster


class MCStream:
    """Clusters a stream of vectors, and scores each by its distance from the known clusters.

    >>> stream = MCStream(dimensions=2, radius=1.0)
    >>> _ = stream.learn_many([[0, 0], [8, 0]] * 5)
    >>> stream.score([0, 0.5]), stream.score([0, 3])
    (0.5, 3.0)
    >>> [cluster.id for cluster in stream.macro_clusters()], stream.predict([8, 0.1])
    ([1, 2], 1)

    dimensions: the length of each vector (D).
    radius: the radius of every micro-cluster (r); see `choose_radius`.
    memory: the number of rows after which an idle core moves to the buffer (theta). It is deleted
        after half as many again.
    min_points: the number of rows at which a micro-cluster becomes core (minPts).
    capacity: the greatest number of micro-clusters. Their storage is allocated once.
    weight_rule: with "recharge", a row restores a share of its micro-cluster's lost weight. With
        "paper", it adds at most one row's decay, so even busy cores drop into the buffer.
    state: a float64 vector of length `state_size` to use in place as the storage. All zeros is an
        empty stream. The caller may copy, overwrite or clear it between calls.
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
        # Caches the search of `score` for a following `learn` of the same vector. It is unused
        # when the caller supplies the state, which could change between the two calls.
        self._last_scored: tuple[bytes, tuple[int, float]] | None = None

    @staticmethod
    def state_size(dimensions: int, capacity: int = 256) -> int:
        """The length of the `state` vector for these arguments."""
        return Pools.size(dimensions, capacity)

    @property
    def rows(self) -> int:
        """How many rows have been learnt."""
        return int(self._pools.header[CLOCK])

    def score(self, vector: ArrayLike) -> float:
        """The distance to the nearest trusted centre, in radii. Changes nothing.

        Above 1, no trusted micro-cluster covers the vector. Infinite while there is none.
        """
        checked = as_vector(vector, self.settings.dimensions)
        closest = self._pools.closest(checked, 0, self._pools.trusted)
        if self._owns_state:
            self._last_scored = checked.tobytes(), closest
        return closest[1] / self.settings.radius

    def learn(self, vector: ArrayLike) -> float:
        """Learn one vector and return its score from before, in O(m D) for m micro-clusters."""
        return self._learn(as_vector(vector, self.settings.dimensions))

    def score_many(self, rows: ArrayLike) -> np.ndarray:
        """The `score` of each of `rows` [B, D]."""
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
        if pools.header[CLOCK] >= pools.header[LABELS_VALID_UNTIL]:
            self._label_cores()
        slot, distance = pools.closest(checked, 0, int(pools.header[CORE]))
        if strict and (distance > self.settings.radius or pools.halo[slot]):
            return None
        return int(pools.macro_id[slot])

    def trusted_centres(self) -> np.ndarray:
        """A copy of the centres [m, D] that scores are measured from: cores and the buffer."""
        return self._pools.centres[: self._pools.trusted].copy()

    def micro_clusters(self) -> MicroClusters:
        """A copy of the micro-clusters of all three pools."""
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
        """Write the settings and the state atomically, as a NumPy archive without pickle."""
        with replacing(Path(path)) as file:
            np.savez_compressed(
                file, mcstream_format=FILE_FORMAT, state=self._state, **asdict(self.settings)
            )

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """The saved stream, which continues exactly as the original would. Raises InputError."""
        path = Path(path)
        try:
            content = path.read_bytes()
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        try:
            with np.load(BytesIO(content), allow_pickle=False) as archive:
                entries = dict(archive)
            found = entries.pop("mcstream_format").item()
            if found == FILE_FORMAT:
                state = entries.pop("state")
                settings = {name: value.item() for name, value in entries.items()}
                return cls._from_state(settings, state)
        # NumPy, zipfile and zlib raise many different kinds of error on a damaged archive.
        except Exception as error:
            raise InputError(f"{path}: damaged, or not written by MCStream.save") from error
        raise InputError(
            f"{path}: saved in format {found}; this version reads format {FILE_FORMAT}"
        )

    def __reduce__(self) -> tuple:
        # The pools are views of the state vector, which the default copy would not preserve.
        return self._from_state, (asdict(self.settings), self._state)

    @classmethod
    def _from_state(cls, settings: dict[str, Any], state: np.ndarray) -> Self:
        stream = cls(**settings)
        stream._state[:] = state
        return stream

    def _learn(self, vector: np.ndarray) -> float:
        scored, self._last_scored = self._last_scored, None
        if scored and scored[0] == vector.tobytes():
            closest = scored[1]
        else:
            closest = self._pools.closest(vector, 0, self._pools.trusted)
        learn_row(self._pools, self.settings, vector, closest)
        return closest[1] / self.settings.radius

    def _masses(self) -> np.ndarray:
        """Each core's count of rows, decayed exponentially to the present."""
        pools = self._pools
        cores = pools.span(CORE)
        idle = self.rows - np.array(pools.last_hit[cores])
        return np.array(pools.mass[cores]) * np.exp(-idle / self.settings.memory)

    def _label_cores(self) -> None:
        """Run the offline phase, and store each core's macro-cluster id and halo flag."""
        pools = self._pools
        by_age = np.argsort(pools.created_at[pools.span(CORE)])
        masses, macro_id = self._masses()[by_age], np.asarray(pools.macro_id)
        labels, halo = density_peaks(pools.centres[by_age], masses, self.settings.radius)
        ids = inherit_ids(labels, macro_id[by_age].astype(int), masses)
        for label in (ids == 0).nonzero()[0]:
            pools.header[LAST_ID] += 1
            ids[label] = pools.header[LAST_ID]
        macro_id[by_age], np.asarray(pools.halo)[by_age] = ids[labels], halo
        # Densities change slowly, so `predict` reuses the labels for a tenth of the memory, or
        # until a micro-cluster joins or leaves the core pool.
        pools.header[LABELS_VALID_UNTIL] = self.rows + self.settings.memory / 10
