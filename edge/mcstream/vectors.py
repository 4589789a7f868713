"""What counts as a vector, and what to say of anything else."""

from math import hypot

import numpy as np
from numpy.typing import ArrayLike

# Squared distances between vectors of this size still fit a float64.
LARGEST = 1e150


def as_vector(values: ArrayLike, dimensions: int) -> np.ndarray:
    vector = _numbers(values)
    if vector.shape != (dimensions,):
        raise ValueError(f"expected a vector of {dimensions} numbers, got shape {vector.shape}")
    # For one short vector this is several times quicker than any test in NumPy.
    if not hypot(*vector.tolist()) < LARGEST:
        _check_values(vector)
    return vector


def as_rows(values: ArrayLike, dimensions: int | None = None) -> np.ndarray:
    rows = _numbers(values)
    if rows.ndim != 2 or dimensions not in (None, rows.shape[1]):
        raise ValueError(f"expected shape (rows, {dimensions or 'dimensions'}), got {rows.shape}")
    _check_values(rows)
    return rows


def _numbers(values: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"expected a list or array of numbers: {error}") from None


def _check_values(array: np.ndarray) -> None:
    sound = np.abs(array) < LARGEST
    if not sound.all():
        place = np.argwhere(~sound)[0].tolist()
        raise ValueError(
            f"the value at {place} is {array[tuple(place)]}; "
            f"expected a finite number within ±{LARGEST:g}"
        )
