"""MCStream's offline phase: density-peaks clustering of the centres of the core micro-clusters.

The method is that of Rodriguez and Laio, "Clustering by fast search and find of density peaks"
(Science, 2014). With d_ij the distance between centres, r the micro-cluster radius, d_c the cut-off
distance and m_j a micro-cluster's mass (its exponentially decayed count of rows):

    density         rho_i = sum over all j of m_j exp(-(d_ij / d_c)²)
    border density  b_k = max of (rho_i + rho_j) / 2 over i in cluster k, j not in k, d_ij <= d_c
    halo            the members i of cluster k with rho_i < b_k

In order of falling density, each centre joins the cluster of the nearest denser centre. If there is
none within 2 r, so that it touches no denser micro-cluster, it is the peak of a new cluster.

The original has no masses, and its peaks are picked by eye. Here a centre that touches several
clusters is a saddle point between them, and they merge unless the valley there is deep.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from edge.mcstream.distances import pairwise

# Two micro-clusters touch when their centres are within this many radii.
_TOUCHING = 2
# Distances are clipped to this many radii, where the kernel is negligible, to avoid overflow.
_MAX_DISTANCE = 10


@dataclass(frozen=True)
class DensityPeaksSettings:
    """The tuning values of `density_peaks`.

    cutoff: d_c, the width of the density kernel, in radii. At 1.5, the inner half of one
        micro-cluster just touches the other micro-cluster.
    merge_ratio: a cluster merges into one with a higher peak if the density at a saddle point
        between them is at least this share of its own peak's. Without merging, every random
        fluctuation of density along a ring or a band would be a cluster.
    """

    cutoff: float = 1.5
    merge_ratio: float = 2 / 3


DEFAULT_SETTINGS = DensityPeaksSettings()


def density_peaks(
    centres: np.ndarray,
    masses: np.ndarray,
    radius: float,
    settings: DensityPeaksSettings = DEFAULT_SETTINGS,
) -> tuple[np.ndarray, np.ndarray]:
    """Cluster labels [n] and halo flags [n] for n `centres` of D dimensions, in O(n² D).

    Labels count from 0 in order of falling peak density. Of two centres with equal density, the
    earlier one counts as denser.
    """
    distances = np.minimum(pairwise(centres, centres), _MAX_DISTANCE * radius) / radius
    density = np.exp(-np.square(distances / settings.cutoff)) @ masses
    order = np.argsort(-density, kind="stable")
    distances, density = distances[np.ix_(order, order)], density[order]

    peak_of = np.arange(len(centres))
    for point in range(1, len(centres)):
        to_denser = distances[point, :point]
        touched_peaks = set(peak_of[:point][to_denser <= _TOUCHING].tolist())
        if touched_peaks:
            peak_of[point], highest = peak_of[to_denser.argmin()], min(touched_peaks)
            for peak in touched_peaks - {highest}:
                if density[point] >= settings.merge_ratio * density[peak]:
                    peak_of[peak_of == peak] = highest
    labels = np.unique(peak_of, return_inverse=True)[1]
    halo = _halo(labels, density, distances <= settings.cutoff)
    original_order = np.argsort(order)
    return labels[original_order], halo[original_order]


def _halo(labels: np.ndarray, density: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Flags the centres below their cluster's border density. `near` [n, n] is d_ij <= d_c."""
    inside, outside = (near & (labels[:, None] != labels)).nonzero()
    border = np.zeros(labels.max() + 1)
    np.maximum.at(border, labels[inside], (density[inside] + density[outside]) / 2)
    return density < border[labels]


def inherit_ids(labels: np.ndarray, former_ids: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """For each label, the id that it inherits from the previous clustering, or 0 if it is new.

    The arguments have one entry per micro-cluster. New clusters are matched greedily to former
    ids by the mass that they share, so in a split or a merge the larger part keeps its id.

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
