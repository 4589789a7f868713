"""Kernel K-Means of the sensors in every block of time at once, with k-means++ seeding.

There are L blocks and N sensors. From a block's Gram matrix G (the dot products of the sensors'
readings), the squared distance of sensor i from the centre of cluster c is

    G[i, i] - 2 mean(G[i, j] for j in c) + mean(G[j, k] for j, k in c)

A library would need the sensors' coordinates, which cost an eigendecomposition per block, and a
call per block. Here the blocks share each array operation, and no cluster can become empty.
"""

import numpy as np

MAX_STEPS = 30  # clusters of a few sensors converge in far fewer


def kmeans(grams: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Labels [L, N] that put the sensors of each of `grams` [L, N, N] in exactly `count` clusters.

    Each step costs L * N * N * count.
    """
    lengths = grams.diagonal(axis1=1, axis2=2)
    block, clusters = np.arange(len(grams))[:, None], np.arange(count)
    anchors = _seeds(grams, count, rng)
    # Distances leave out a sensor's own squared length, which is the same for every centre.
    distances = lengths[block, anchors][:, :, None] - 2 * grams[block, anchors]
    labels = np.full(lengths.shape, -1)
    for _ in range(MAX_STEPS):
        before, labels = labels, distances.argmin(axis=1)
        labels[block, anchors] = clusters
        if np.array_equal(before, labels):
            break
        members = labels[:, None, :] == clusters[:, None]
        shares = members / members.sum(axis=2, keepdims=True)
        products = shares @ grams
        distances = (shares * products).sum(axis=2, keepdims=True) - 2 * products
        # The member nearest to each centre is pinned to it, so that no cluster becomes empty.
        anchors = np.where(members, distances + lengths[:, None, :], np.inf).argmin(axis=2)
    return labels


def _seeds(grams: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Distinct sensors [L, count] by greedy k-means++: each is the best of a few weighted draws."""
    blocks, sensors, _ = grams.shape
    lengths = grams.diagonal(axis1=1, axis2=2)
    block = np.arange(blocks)
    draws = 2 + int(np.log(count))
    seeds = np.empty((blocks, count), int)
    nearest = np.full((blocks, sensors), np.inf)
    chances = np.ones((blocks, sensors))
    for step in range(count):
        edges = chances.cumsum(axis=1)
        points = rng.random((blocks, draws)) * edges[:, -1:]
        drawn = (edges[:, None, :] > points[:, :, None]).argmax(axis=2)
        rows = block[:, None], drawn
        distances = lengths[rows][:, :, None] + lengths[:, None, :] - 2 * grams[rows]
        distances = np.minimum(distances, nearest[:, None, :])
        best = distances.sum(axis=2).argmin(axis=1)
        seeds[:, step], nearest = drawn[block, best], distances[block, best]
        # An exact copy of a seed keeps a tiny chance, for when nothing else is left.
        chances = np.maximum(nearest, 1e-30)
        chances[block[:, None], seeds[:, : step + 1]] = 0
    return seeds
