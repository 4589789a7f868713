"""Splits a wide table into groups of related sensors, which can be searched one at a time.

A stepwise search costs about the cube of the number of sensors. A sensor is mostly estimated from
those that it moves with, so little is lost by searching groups of whole FAC2T clusters separately.
Clusters are merged by average linkage: the two with the highest mean absolute correlation first.
"""

import numpy as np


def merge_clusters(correlation: np.ndarray, clusters: np.ndarray, most: int) -> np.ndarray:
    """Each sensor's group. No merger makes a group of more than `most` sensors.

    >>> r = np.array([[1, 0.1, -0.8], [0.1, 1, 0.2], [-0.8, 0.2, 1]])
    >>> merge_clusters(r, np.arange(3), most=2)
    array([0, 1, 0])
    """
    groups = np.unique(clusters, return_inverse=True)[1]
    members = np.eye(groups.max() + 1)[:, groups]
    sizes, totals = members.sum(axis=1), members @ np.abs(correlation) @ members.T
    while True:
        pairs = np.outer(sizes, sizes)
        allowed = np.triu((pairs > 0) & (sizes[:, None] + sizes <= most), 1)
        if not allowed.any():
            return groups
        likeness = np.where(allowed, totals / pairs.clip(1), -1)
        into, other = np.unravel_index(likeness.argmax(), likeness.shape)
        totals[into] += totals[other]
        totals[:, into] += totals[:, other]
        sizes[into], sizes[other] = sizes[into] + sizes[other], 0
        groups[groups == other] = into
