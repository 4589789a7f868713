"""FAC2T: ant colony optimisation that fuses the clusterings of sensors found in blocks of time.

From Mani, Gopi, Kumaran, Shekhar and Chandra, "Ant Colony Inspired Machine Learning Algorithm for
Identifying and Emulating Virtual Sensors". docs/architecture.md lists the departures from it.

An ant is one clustering: a label for each of N sensors, with every label in use. A colony has A
ants. Over L blocks,

    score       g = sum over blocks of 1 / (squared error within clusters)
    pheromone   P[i, j] = alpha P[i, j] + (1 - alpha) * sum of g over the ants that join i and j

In each iteration, every ant moves some sensors to the cluster of a partner drawn in proportion to
P, and the best of the parents and mutants survive. In the end each cluster is represented by the
member whose correlations r with the cluster give the highest

    Q = (1 - variance(|r|)) / (1 - mean(|r|))
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from trainer.dataset.tuning import Fac2tSettings
from trainer.selection.kmeans import kmeans

PAPER = Fac2tSettings()
TIE = 1e-9  # Qs this close are equal: in a cluster of two they differ only by rounding


@dataclass(frozen=True)
class Colony:
    """The state after an iteration. Ants are in order of falling score."""

    ants: np.ndarray  # [A, N]
    scores: np.ndarray  # [A]
    pheromone: np.ndarray  # [N, N]


class Objective:
    """The paper's g: the sum over blocks of 1 / (squared error within clusters)."""

    def __init__(self, grams: np.ndarray) -> None:
        self._by_pair = np.ascontiguousarray(grams.reshape(len(grams), -1).T)
        self._totals = grams.trace(axis1=1, axis2=2)
        # A flat block, or clusters of exact copies, would divide by zero.
        self._floor = max(1e-9 * self._totals.mean(), 1e-100)

    def __call__(self, ants: np.ndarray) -> np.ndarray:
        """Scores [A] of clusterings [A, N], at a cost of L for each pair that shares a cluster."""
        count, sensors = ants.shape
        pairs = np.flatnonzero(_together(ants))
        starts = np.searchsorted(pairs, np.arange(count * sensors + 1) * sensors)
        sizes = starts[1:] - starts[:-1]
        shares = csr_array(
            (np.repeat(1 / sizes, sizes), pairs % sensors**2, starts[::sensors]),
            shape=(count, sensors**2),
        )
        errors = self._totals - shares @ self._by_pair
        return (1 / np.maximum(errors, self._floor)).sum(axis=1)


def cluster_sensors(
    grams: np.ndarray,
    count: int,
    rng: np.random.Generator,
    *,
    extended: bool = False,
    settings: Fac2tSettings = PAPER,
) -> np.ndarray:
    """Labels [N] in 0..count-1, all in use, from the Gram matrices [L, N, N] of the blocks.

    `extended` departs from the paper: negative correlations count as positive, errors are pooled
    so that a block with little variance cannot dominate g, K-Means clusterings of all rows join
    the first colony, and the search stops once it has stalled.
    """
    sensors = grams.shape[1]
    if not 1 <= count <= sensors:
        raise ValueError(f"{sensors} sensors cannot form {count} clusters")
    if count in (1, sensors):
        return np.arange(sensors) % count
    if extended:
        whole = np.abs(grams.sum(axis=0, keepdims=True))
        seeds = kmeans(
            np.concatenate([np.abs(grams), *[whole] * settings.whole_history_starts]), count, rng
        )
        objective, patience = Objective(whole), settings.patience
    else:
        seeds = kmeans(grams, count, rng)
        objective, patience = Objective(grams), settings.iterations
    record, stalled = 0.0, 0
    for colony in evolve(seeds, objective, rng, settings):
        stalled = 0 if colony.scores[0] > record else stalled + 1
        record = colony.scores[0]
        if stalled == patience:
            break
    return colony.ants[0]


def evolve(
    seeds: np.ndarray,
    objective: Objective,
    rng: np.random.Generator,
    settings: Fac2tSettings = PAPER,
) -> Iterator[Colony]:
    """The first colony, made from the clusterings `seeds` [L, N], and then each iteration's."""
    if len(seeds) < settings.ants:
        copies, rest = divmod(settings.ants, len(seeds))
        seeds = np.concatenate([*[seeds] * copies, rng.choice(seeds, rest)])
    ants, scores = _fittest(seeds, objective(seeds), settings.ants)
    pheromone = _deposit(ants, scores)
    yield Colony(ants, scores, pheromone)

    retention = settings.retention
    moves_per_ant = round(settings.moved_share * ants.shape[1])
    for iteration in range(1, settings.iterations + 1):
        explore = iteration % settings.iterations_per_exploration == 0
        mutants = _mutate(ants, pheromone, max(1, moves_per_ant), explore, rng)
        mutant_scores = objective(mutants)
        pheromone = retention * pheromone + _deposit(mutants, (1 - retention) * mutant_scores)
        ants, scores = _fittest(
            np.concatenate([ants, mutants]), np.concatenate([scores, mutant_scores]), len(ants)
        )
        yield Colony(ants, scores, pheromone)
        if iteration % settings.iterations_per_fewer_move == 0:
            moves_per_ant -= 1
        retention = min(retention * settings.retention_growth, settings.max_retention)


def representatives(correlation: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The member of highest Q in each cluster, in order of label. Ties go to the first column."""
    chosen = []
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        scores = quality(correlation[np.ix_(members, members)])
        chosen.append(members[np.argmax(scores >= scores.max() * (1 - TIE))])
    return np.array(chosen)


def quality(correlation: np.ndarray) -> np.ndarray:
    """The paper's Q for each member of a cluster: high for a strong and even correlation with all.

    Correlations count by their size, since a negative one predicts as well as a positive one.

    >>> quality(np.array([[1.0, -0.5], [-0.5, 1.0]]))
    array([3.75, 3.75])
    """
    strength = np.abs(correlation)
    return (1 - strength.var(axis=1)) / np.maximum(1 - strength.mean(axis=1), 1e-12)


def move(ant: list[int], sensor: int, partner: int, pheromone: np.ndarray) -> None:
    """Put a sensor in its partner's cluster. If that would empty its own, it swaps with the member
    of the partner's cluster that has the least pheromone to that cluster.

    >>> ant = [0, 1, 1, 1]
    >>> move(ant, 0, 1, np.array([[9, 0, 0, 0], [0, 9, 1, 5], [0, 1, 9, 2], [0, 5, 2, 9]]))
    >>> ant
    [1, 1, 0, 1]
    """
    source, target = ant[sensor], ant[partner]
    if source == target:
        return
    if ant.count(source) == 1:
        members = [member for member, label in enumerate(ant) if label == target]
        ant[members[pheromone[members][:, members].sum(axis=1).argmin()]] = source
    ant[sensor] = target


def _mutate(
    ants: np.ndarray, pheromone: np.ndarray, moves: int, explore: bool, rng: np.random.Generator
) -> np.ndarray:
    sensors = rng.random(ants.shape).argsort(axis=1)[:, :moves]
    if explore:
        partners = rng.integers(ants.shape[1], size=sensors.shape)
    else:
        partners = _draw_partners(sensors, pheromone, rng)
    # Each move depends on the one before, and single items are far quicker in lists than arrays.
    mutants = ants.tolist()
    for mutant, moved, joined in zip(mutants, sensors.tolist(), partners.tolist(), strict=True):
        for sensor, partner in zip(moved, joined, strict=True):
            move(mutant, sensor, partner, pheromone)
    return np.array(mutants)


def _draw_partners(
    sensors: np.ndarray, pheromone: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A partner for each sensor, with chances in proportion to its row of the pheromone."""
    width = len(pheromone)
    edges = np.concatenate([[0], pheromone.cumsum()])
    first = sensors * width
    points = edges[first] + rng.random(sensors.shape) * (edges[first + width] - edges[first])
    return np.minimum(edges.searchsorted(points, side="right") - 1 - first, width - 1)


def _together(ants: np.ndarray) -> np.ndarray:
    """The paper's F [A, N, N]: whether two sensors share a cluster."""
    narrow = ants.astype(np.int16)
    return narrow[:, :, None] == narrow[:, None, :]


def _deposit(ants: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return np.einsum("a,aij->ij", scores, _together(ants))


def _fittest(ants: np.ndarray, scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(-scores, kind="stable")[:count]
    return ants[order], scores[order]
