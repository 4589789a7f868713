"""The part of a history that the reference is made from, and the means to replay it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from edge.batch import Batch

# Beyond these the levels hardly change. The second bounds rows times sensors.
MOST_ROWS, MOST_NUMBERS = 50_000, 2_000_000
STRETCH = 512
# Blocks of time that are held out in turn.
FOLDS = 5
# Keeps duplicate and constant sensors invertible: none is taken as exact to 3% of a deviation.
RIDGE = 1e-3


@dataclass(frozen=True)
class Sample:
    values: np.ndarray  # [T, P] finite
    missing: np.ndarray  # [T, P] where `values` has a stand-in
    elapsed: np.ndarray  # [T]


def folds(rows: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Each held-out block, and a mask of the other rows."""
    edges = np.linspace(0, rows, FOLDS + 1).astype(int)
    for held_out in map(slice, edges[:-1], edges[1:]):
        others = np.ones(rows, bool)
        others[held_out] = False
        yield held_out, others


def choose_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows in evenly spaced stretches, without empty ones, and whether each follows a skip."""
    rows = np.flatnonzero(~np.isnan(values).all(axis=1))
    stretches = min(MOST_ROWS, MOST_NUMBERS // values.shape[1]) // STRETCH + 1
    if len(rows) > stretches * STRETCH:
        starts = np.linspace(0, len(rows) - STRETCH, stretches).astype(int)
        rows = rows[(starts[:, None] + np.arange(STRETCH)).ravel()]
    return rows, np.diff(rows, prepend=-2) > 1


def batches(rows: int) -> Iterator[tuple[Batch, slice]]:
    """`rows` rows as one asset's, in pieces that stay in the cache."""
    for start in range(0, rows, STRETCH):
        size = min(STRETCH, rows - start)
        yield Batch(np.zeros(size, int)), slice(start, start + size)


def covariance(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(axis=0)
    return centred.T @ centred / len(rows) + RIDGE * np.eye(rows.shape[1])


def slow_variance(rows: np.ndarray) -> np.ndarray:
    """The variance of a mean over a quarter of the rows: what they show too seldom to learn."""
    return uniform_filter1d(rows, max(len(rows) // 4, 1), axis=0).var(axis=0)


def whitening(covariance: np.ndarray) -> np.ndarray:
    """The whitening whose axes lie closest to the sensors' own (ZCA), so that they keep names."""
    variances, axes = np.linalg.eigh(covariance)
    return axes / np.sqrt(variances) @ axes.T
