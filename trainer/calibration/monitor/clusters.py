"""MCStream run over a history."""

from dataclasses import dataclass

import numpy as np

from edge.mcstream import MCStream, choose_radius, nearest

MOST_POINTS, MOST_CENTRES = 1500, 64
# Micro-clusters are this much wider than the points need, so that one blob takes few of them.
WIDTH = 1.5
LEAST_RADIUS = 0.4


@dataclass(frozen=True)
class Clusters:
    centres: np.ndarray  # [K, D] of the micro-clusters
    macro: np.ndarray  # [K] the macro-cluster of each


def cluster(points: np.ndarray, seed: int) -> Clusters:
    """`points` [T, D] are in time order, in units of about a deviation."""
    spaced = points[:: max(len(points) // 1000, 2)]
    varied = len(np.unique(spaced, axis=0)) > 5
    radius = max(WIDTH * choose_radius(spaced), LEAST_RADIUS) if varied else LEAST_RADIUS
    # Shuffled, and with a memory longer than the history, so that no time counts for more.
    chosen = points[np.random.default_rng(seed).permutation(len(points))[:MOST_POINTS]]
    stream = MCStream(
        points.shape[1], radius, memory=2 * MOST_POINTS, min_points=3, capacity=MOST_CENTRES
    )
    stream.learn_many(chosen)
    groups = [macro.members for macro in stream.macro_clusters()] or [chosen[:1]]
    macro = np.repeat(np.arange(len(groups)), [len(members) for members in groups])
    # MCStream moves a centre only by rows in its shell; the mean of all is a steadier one.
    homes = nearest(chosen, np.concatenate(groups))[0]
    used = np.unique(homes)
    return Clusters(np.array([chosen[homes == home].mean(axis=0) for home in used]), macro[used])
