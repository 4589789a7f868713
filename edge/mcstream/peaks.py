"""The macro step: density-peaks clustering (Rodriguez and Laio, 2014) of the core centres."""

from collections import defaultdict

import numpy as np

from edge.mcstream.distances import pairwise

# The paper's d_c, in radii: the distance at which one's kernel meets the other's shell.
_CUTOFF = 1.5
# A peak stands alone only if every way to a higher one sinks below this share of its density.
# Otherwise each chance bump along a ring or a band would be a cluster.
_VALLEY = 2 / 3


def density_peaks(
    centres: np.ndarray, masses: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """Labels from 0 and halo flags for `centres` [n, D], in O(n² D). Ties go to the earlier one.

    In order of falling density, each joins the nearest denser one whose ball touches its own, or
    else is a peak. Labels are in order of falling peak density.
    """
    radii = np.minimum(pairwise(centres, centres), 10 * radius) / radius
    density = np.exp(-np.square(radii / _CUTOFF)) @ masses
    order = np.argsort(-density, kind="stable")
    radii, density = radii[np.ix_(order, order)], density[order]

    peak_of = np.arange(len(centres))
    for point in range(1, len(centres)):
        denser = radii[point, :point]
        peaks = set(peak_of[:point][denser <= 2].tolist())
        if peaks:
            peak_of[point], highest = peak_of[denser.argmin()], min(peaks)
            for peak in peaks - {highest}:
                if density[point] >= _VALLEY * density[peak]:
                    peak_of[peak_of == peak] = highest
    labels = np.unique(peak_of, return_inverse=True)[1]
    as_given = np.argsort(order)
    return labels[as_given], _halo(labels, density, radii <= _CUTOFF)[as_given]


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
