"""Euclidean distances, and a radius chosen from them.

They are taken from differences. The quicker |a|² - 2ab + |b|² loses every digit when the vectors
are far from the origin, and would make a score depend on the rows that it was batched with.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from edge.mcstream.vectors import as_rows

# Differences are worked out in pieces of this many numbers, which stay in a Pi's cache.
_PIECE = 1 << 15
# More rows than this hardly move a quantile.
_PROBES = 500


def nearest(rows: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of `rows` [B, D], which of `centres` [m, D] is nearest and how far away it is.

    Without centres the index is -1 and the distance infinite.

    >>> nearest(np.array([[3.0, 4.0], [9.0, 0.0]]), np.array([[0.0, 0.0], [10.0, 0.0]]))
    (array([0, 1]), array([5., 1.]))
    """
    index, least = np.full(len(rows), -1), np.full(len(rows), np.inf)
    if len(centres):
        for piece, squares in _squares(rows, centres):
            index[piece], least[piece] = squares.argmin(1), squares.min(1)
    return index, np.sqrt(least)


def pairwise(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The distance from each of `rows` to each of `others`."""
    table = np.empty((len(rows), len(others)))
    for piece, squares in _squares(rows, others):
        table[piece] = squares
    return np.sqrt(table, out=table)


def choose_radius(
    rows: ArrayLike, min_points: int = 5, quantile: float = 0.95, *, memory: int = 1000
) -> float:
    """A radius within which `quantile` of the rows find `min_points` others before they fade.

    `rows` [T, D] is a sample of the stream. It is thinned evenly to the `memory` rows that the
    stream can hold at once, which also parts neighbours in time. Repeated rows count once, since
    they say nothing of scale.
    """
    sample = as_rows(rows)
    if min_points < 1 or not 0 <= quantile <= 1 or memory <= min_points:
        raise ValueError(
            "expected 1 <= min_points < memory and a quantile from 0 to 1, "
            f"got min_points={min_points}, memory={memory}, quantile={quantile}"
        )
    first_seen = np.sort(np.unique(sample, axis=0, return_index=True)[1])
    if len(first_seen) <= min_points:
        raise ValueError(
            f"a radius takes at least {min_points + 1} different rows, got {len(first_seen)}"
        )
    sample = sample[_thinned(first_seen, memory)]
    reaches = [
        np.partition(squares, min_points)[:, min_points].copy()
        for _, squares in _squares(_thinned(sample, _PROBES), sample)
    ]
    return float(np.quantile(np.sqrt(np.concatenate(reaches)), quantile))


def _thinned(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)]


def _squares(rows: np.ndarray, others: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    step = _PIECE // max(others.size, 1) + 1
    for start in range(0, len(rows), step):
        piece = slice(start, start + step)
        offsets = rows[piece, None] - others
        yield piece, np.einsum("ijk,ijk->ij", offsets, offsets)
