"""The modes that an asset has found since training, learnt by an MCStream of its own.

It sees only ticks that the history does not explain. A micro-cluster that becomes core is a mode
in which the plant has settled: reason for drift, and the new ground for telling anomalies.
A plant that keeps drifting outruns its micro-clusters, so the trail behind it is such a mode too.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edge.batch import Memory
from edge.mcstream import MCStream
from edge.monitor.novelty import Novelty, Sighting

# Ticks in one place that make a mode; anything briefer is an anomaly.
PROBATION = 12
# Ticks elsewhere after which an unused mode starts to fade.
MEMORY = 250
CAPACITY = 16
# Each tick closes this share of the way from the trail to the plant.
TRAIL_RATE = 0.5
# A new mode is known less well, as is the history to a plant that drifts: they get this much room.
DRIFTED_ROOM = 1.5
# Accepting a mode also accepts movement that has this many times its usual energy, or more.
UNREST = 3.0


@dataclass(frozen=True)
class Placement:
    """One frame's scores. The first two are of its position alone, as if it were at rest."""

    from_history: float
    from_accepted: float  # the nearer of the history and the accepted modes
    in_new_mode: bool  # it would alarm but for a settled mode
    score: float  # from the nearest mode of any kind, as it really moves
    offsets: np.ndarray  # [P] from that nearest centre
    energies: np.ndarray  # [2, P] less what was accepted


class NewModes:
    def __init__(
        self, reference: Mapping[str, np.ndarray], novelty: Novelty, memory: Memory
    ) -> None:
        self._novelty, self._radius = novelty, float(reference["new_mode_radius"])
        self._usual = reference["usual_energies"]
        self._count = count = self._usual.shape[1]
        self._states = memory.allocate("monitor.modes", MCStream.state_size(count, CAPACITY))
        self._accepted = memory.allocate("monitor.accepted_modes", CAPACITY, count)
        self._accepted_count = memory.allocate("monitor.accepted_count", dtype=np.int64)
        self._allowance = memory.allocate("monitor.accepted_energies", 2, count)
        self._trail = memory.allocate("monitor.trail", count)
        self._trail_ticks = memory.allocate("monitor.trail_ticks")
        self._streams: dict[int, MCStream] = {}

    def place(self, asset: int, sighting: Sighting, row: int, drifting: bool) -> Placement:
        accepted = self._accepted[asset, : self._accepted_count[asset]]
        others = sighting.points[row] - np.concatenate((accepted, self._settled(asset)))
        if sighting.weights is not None:
            others *= sighting.weights[row]
        # Accepted unrest scatters the position too.
        others /= DRIFTED_ROOM * np.sqrt(1 + self._allowance[asset, 0])
        offsets = np.concatenate((sighting.offsets[row : row + 1], others))
        energies = sighting.energies[row] / (1 + self._allowance[asset])
        eased = offsets.copy()
        eased[0] /= DRIFTED_ROOM if drifting else 1
        both = np.array((offsets, eased)), np.array((self._usual, energies))[:, None]
        at_rest, moving = self._novelty.scores(*both).max(axis=2).tolist()
        score = min(moving)
        nearest = eased[moving.index(score)]
        known = len(accepted) + 1
        from_accepted = min(at_rest[:known])
        in_new_mode = from_accepted > 1 > min(at_rest) or min(moving[:known]) > 1 > score
        return Placement(at_rest[0], from_accepted, in_new_mode, score, nearest, energies)

    def learn(self, asset: int, point: np.ndarray) -> None:
        self._stream(asset).learn(point)
        rate = TRAIL_RATE if self._trail_ticks[asset] else 1
        self._trail[asset] += rate * (point - self._trail[asset])
        self._trail_ticks[asset] += 1

    def accept(self, asset: int, sighting: Sighting, row: int) -> None:
        """Keeps the present point, its unrest and the settled modes. The oldest make room."""
        earlier = self._accepted[asset, : self._accepted_count[asset]]
        centres = np.vstack((sighting.points[row], self._settled(asset), earlier))[:CAPACITY]
        self._accepted[asset, : len(centres)], self._accepted_count[asset] = centres, len(centres)
        unrest = sighting.energies[row] / self._usual.mean(axis=1, keepdims=True)
        # One frame's energies are a rough measure, so none counts for less than the typical one.
        unrest = np.maximum(unrest, np.median(unrest, axis=1, keepdims=True))
        self._allowance[asset] = np.maximum(self._allowance[asset], unrest * (unrest > UNREST))
        self.forget(asset)

    def forget(self, asset: int) -> None:
        """Forgets all but the accepted, so that a fault which comes again is an anomaly again."""
        self._states[asset] = self._trail_ticks[asset] = 0

    def _settled(self, asset: int) -> np.ndarray:
        centres = self._stream(asset).trusted_centres()
        if self._trail_ticks[asset] <= PROBATION:
            return centres
        return np.vstack((centres, self._trail[asset]))

    def _stream(self, asset: int) -> MCStream:
        if asset not in self._streams:
            self._streams[asset] = MCStream(
                self._count,
                self._radius,
                memory=MEMORY,
                min_points=PROBATION,
                capacity=CAPACITY,
                state=self._states[asset],
            )
        return self._streams[asset]
