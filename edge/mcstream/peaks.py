"""The macro step: density-peaks clustering (Rodriguez and Laio, 2014) of the core centres."""

from collections import defaultdict

import numpy as np

from edge.mcstream.distances import pairwise


def density_peaks(
    centres: np.ndarray, masses: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """Labels from 0 and halo flags for `centres` [n, D], in O(n² D). Ties go to the earlier one."""
    distances = pairwise(centres, centres)
    pairs = distances[np.triu_indices(len(centres), 1)]
    cutoff = max(1.5 * radius, np.quantile(pairs, 0.02) if len(pairs) else 0)
    density = np.exp(-np.square(np.minimum(distances / cutoff, 20))) @ masses

    order = np.argsort(-density, kind="stable")
    labels = np.zeros(len(centres), int)
    for rank, point in enumerate(order[1:], 1):
        parent = order[distances[point, order[:rank]].argmin()]
        apart = distances[point, parent] > 2 * radius
        labels[point] = labels.max() + 1 if apart else labels[parent]
    return labels, _halo(labels, density, distances <= cutoff)


def _halo(labels: np.ndarray, density: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Who is less dense than the densest point of their cluster's border with another."""
    inside, outside = (near & (labels[:, None] != labels)).nonzero()
    border = np.zeros(labels.max() + 1)
    np.maximum.at(border, labels[inside], (density[inside] + density[outside]) / 2)
    return density < border[labels]


def inherit_ids(labels: np.ndarray, former_ids: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """For each label, the id that it takes over, or 0 if it is new.

    An id goes to the cluster that holds most of the mass which bore it. So the larger part of a
    split, and the larger party to a merger, keeps its id.

    >>> inherit_ids(np.array([0, 1, 1]), np.array([7, 7, 0]), np.array([1.0, 5.0, 9.0]))
    array([0, 7])
    """
    shared: dict[tuple[int, int], float] = defaultdict(float)
    for label, former, mass in zip(labels, former_ids, masses, strict=True):
        shared[label, former] += mass
    ids = np.zeros(labels.max() + 1, int)
    for label, former in sorted(shared, key=shared.__getitem__, reverse=True):
        if not ids[label] and former not in ids:
            ids[label] = former
    return ids
