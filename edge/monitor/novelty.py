"""How far the plant is from the micro-clusters of its history, seen in three ways.

    shift   one whitened sensor has moved from the nearest centre
    spread  all of them together lie too far from it, as when a relation between them breaks
    jolt    one sensor moves faster than it used to, wherever the plant is

The score is the worst of the three, each scaled so that 1 is its alarm level.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edge.batch import Batch, Memory
from edge.mcstream import nearest
from edge.monitor.motion import SPAN, Movement

SHIFT, SPREAD, JOLT = range(3)
# A moving average is as steady as the plain mean of this many frames; a younger one is less so.
STEADY = 2 * SPAN - 1
# One frame adds no more than this to an energy, so that a spike is forgotten as soon as a nudge.
GREATEST_ENERGY = 40.0
# A stand-in is allowed this many of its standard deviations, since its error may last.
DOUBT = 2.0
LEAST_DOUBT = 1e-4


@dataclass(frozen=True)
class Sighting:
    """Arrays are [B, P] unless said otherwise."""

    points: np.ndarray  # the position, in the space of the micro-clusters
    offsets: np.ndarray  # from the nearest of them, times `weights`
    weights: np.ndarray | None  # below 1 where a stand-in or a young average blurs the view
    energies: np.ndarray  # [B, 2, P] mean squares of the whitened surprise and of the steps
    doubt: np.ndarray | None  # the variance that stand-ins may have put into the position


class Novelty:
    def __init__(self, reference: Mapping[str, np.ndarray], memory: Memory) -> None:
        self._whitening, self._centres = reference["whitening"], reference["centres"]
        self._step_scale, self._spans = reference["step_scale"], reference["position_scale"]
        self._levels, self._powers = reference["levels"], reference["powers"]
        self._projection = self._whitening / self._spans
        self._leaks = self._whitening**2
        count = len(self._spans)
        self._shares = self._spans**2 / count
        self._mean = np.full(count, 1 / count)
        self._energies = memory.allocate("monitor.energies", 2, count)
        self._doubt = memory.allocate("monitor.doubt", count)

    def step(self, batch: Batch, movement: Movement, doubt: np.ndarray | None) -> Sighting:
        """`doubt` [B, P] is the standard deviation of values that are not fresh readings."""
        points = movement.position @ self._projection
        offsets = points - self._centres[nearest(points, self._centres)[0]]
        terms = np.empty((batch.size, *self._energies.shape[1:]))
        terms[:, 0], terms[:, 1] = movement.surprise @ self._whitening, movement.steps
        terms[:, 1] /= self._step_scale
        weights, doubt = None, self._lingering(batch, doubt)
        pace = 1.0 if movement.pace is None else movement.pace
        rate = pace / SPAN
        keep = 1 - rate
        if movement.age.min() < STEADY:
            weights = np.sqrt(np.minimum(movement.age / STEADY, 1))
            keep = keep * (movement.age > pace)
        if doubt is not None:
            blur = doubt @ self._leaks
            terms[:, 0] /= np.sqrt(1 + blur)
            terms[:, 1] /= np.sqrt(1 + doubt / self._step_scale**2)
            weights = (1 if weights is None else weights) / np.sqrt(1 + blur / self._spans**2)
        if weights is not None:
            offsets *= weights
        terms *= terms
        np.minimum(terms, GREATEST_ENERGY, out=terms)
        if isinstance(keep, np.ndarray):
            keep, rate = keep[..., None], np.expand_dims(rate, -1)
        energies = batch.scan(self._energies, keep, terms * rate)
        return Sighting(points, offsets, weights, energies, doubt)

    def views(self, offsets: np.ndarray, energies: np.ndarray) -> np.ndarray:
        """[..., 3] squared distances, for offsets [..., P] and energies [..., 2, P]."""
        squares = offsets * offsets
        spread = squares @ self._shares + energies[..., 0, :] @ self._mean
        views = np.empty((*spread.shape, 3))
        views[..., SHIFT], views[..., SPREAD] = squares.max(axis=-1), spread
        views[..., JOLT] = energies[..., 1, :].max(axis=-1)
        return views

    def scores(self, offsets: np.ndarray, energies: np.ndarray) -> np.ndarray:
        return (self.views(offsets, energies) / self._levels) ** self._powers

    def explain(self, offsets: np.ndarray, energies: np.ndarray) -> tuple[int, np.ndarray]:
        """One frame's worst view, and each sensor's part in it."""
        view = int(self.scores(offsets, energies).argmax())
        parts = offsets**2, (offsets * self._spans) ** 2 + energies[0], energies[1]
        # Whitening shares a broken relation among its sensors; the one that moved comes first.
        return view, parts[view] * (1 if view == JOLT else (1 + energies[1]) ** 2)

    def _lingering(self, batch: Batch, doubt: np.ndarray | None) -> np.ndarray | None:
        """Doubt about a value lasts until the averages have forgotten it, and is then dropped."""
        if doubt is None:
            if not batch.read(self._doubt).max() > LEAST_DOUBT:
                batch.clear(self._doubt)
                return None
            doubt = np.zeros((batch.size, len(self._spans)))
        variance = batch.scan(self._doubt, (doubt == 0) * (1 - 1 / SPAN) ** 2, (DOUBT * doubt) ** 2)
        return variance * (variance > LEAST_DOUBT)
