"""Euclidean distances, a radius chosen from them, and the input checks that keep them finite.

Shapes: B or T rows and m centres, each a vector of D numbers.

Distances are computed from the differences a - b. The faster expansion |a|² - 2 a·b + |b|² suffers
catastrophic cancellation far from the origin, and its rounding depends on the size of the batch.
"""

from collections.abc import Iterator
from math import hypot

import numpy as np
from numpy.typing import ArrayLike

# Squared distances between vectors with values below this still fit a float64.
MAX_MAGNITUDE = 1e150
# Differences are computed in chunks of about this many numbers, to fit a Raspberry Pi's cache.
_CHUNK_SIZE = 1 << 15
# `choose_radius` finds the neighbours of at most this many rows; more hardly change the quantile.
_MAX_QUERY_ROWS = 500


def nearest(rows: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of `rows` [B, D], the index of the nearest of `centres` [m, D] and its distance.

    Without centres the index is -1 and the distance infinite.

    >>> nearest(np.array([[3.0, 4.0], [9.0, 0.0]]), np.array([[0.0, 0.0], [10.0, 0.0]]))
    (array([0, 1]), array([5., 1.]))
    """
    index, min_squares = np.full(len(rows), -1), np.full(len(rows), np.inf)
    if len(centres):
        for chunk, squares in _squared_distances(rows, centres):
            index[chunk], min_squares[chunk] = squares.argmin(1), squares.min(1)
    return index, np.sqrt(min_squares)


def pairwise(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The distances [B, m] from each of `rows` [B, D] to each of `others` [m, D]."""
    table = np.empty((len(rows), len(others)))
    for chunk, squares in _squared_distances(rows, others):
        table[chunk] = squares
    return np.sqrt(table, out=table)


def choose_radius(
    rows: ArrayLike, min_points: int = 5, quantile: float = 0.95, *, memory: int = 1000
) -> float:
    """A clustering radius: a quantile of the rows' distances to their k-th nearest neighbour.

    This is the k-distance heuristic used with DBSCAN, with k = `min_points`. `rows` [T, D] is a
    sample of the stream. Duplicate rows count once, since they would pull the radius towards 0.
    The rest are subsampled evenly to `memory` rows, the number that the clustering remembers, which
    also removes neighbours that are close only because they are consecutive in time.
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
    sample = sample[_subsample(first_seen, memory)]
    kth_squares = [
        np.partition(squares, min_points)[:, min_points].copy()
        for _, squares in _squared_distances(_subsample(sample, _MAX_QUERY_ROWS), sample)
    ]
    return float(np.quantile(np.sqrt(np.concatenate(kth_squares)), quantile))


def _subsample(rows: np.ndarray, max_rows: int) -> np.ndarray:
    """At most `max_rows` evenly spaced rows."""
    return rows[np.linspace(0, len(rows) - 1, min(max_rows, len(rows))).round().astype(int)]


def _squared_distances(rows: np.ndarray, others: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Yields slices of `rows`, each with its squared distances to all of `others`."""
    step = _CHUNK_SIZE // max(others.size, 1) + 1
    for start in range(0, len(rows), step):
        chunk = slice(start, start + step)
        offsets = rows[chunk, None] - others
        yield chunk, np.einsum("ijk,ijk->ij", offsets, offsets)


def as_vector(values: ArrayLike, dimensions: int) -> np.ndarray:
    """`values` as a float64 vector [D]. Raises ValueError for a wrong shape or value."""
    vector = _as_floats(values)
    if vector.shape != (dimensions,):
        raise ValueError(f"expected a vector of {dimensions} numbers, got shape {vector.shape}")
    # For one short vector this is several times faster than a check in NumPy.
    if not hypot(*vector.tolist()) < MAX_MAGNITUDE:
        _check_values(vector)
    return vector


def as_rows(values: ArrayLike, dimensions: int | None = None) -> np.ndarray:
    """`values` as a float64 matrix [B, D]. Raises ValueError for a wrong shape or value."""
    rows = _as_floats(values)
    if rows.ndim != 2 or dimensions not in (None, rows.shape[1]):
        raise ValueError(f"expected shape (rows, {dimensions or 'dimensions'}), got {rows.shape}")
    _check_values(rows)
    return rows


def _as_floats(values: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"expected a list or array of numbers: {error}") from None


def _check_values(array: np.ndarray) -> None:
    valid = np.abs(array) < MAX_MAGNITUDE
    if not valid.all():
        position = np.argwhere(~valid)[0].tolist()
        raise ValueError(
            f"the value at {position} is {array[tuple(position)]}; "
            f"expected a finite number within ±{MAX_MAGNITUDE:g}"
        )
