"""What each physical sensor should read, given the others: a Gaussian conditional mean."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

# Solved patterns are kept up to this many numbers (2 MB), whatever the number of sensors.
CACHE_NUMBERS = 1 << 18


@dataclass(frozen=True)
class Witnesses:
    """The regression of every sensor on those others that are not left out."""

    weights: np.ndarray  # [P, P] column j gives sensor j; rows left out and the diagonal are 0
    intercept: np.ndarray  # [P]
    error: np.ndarray  # [P] standard deviation of what the regression misses


class Redundancy:
    def __init__(self, reference: Mapping[str, np.ndarray]) -> None:
        self._mean, self._precision = reference["mean"], reference["precision"]
        self._optimism = reference["optimism"]
        self._solved = lru_cache(max(CACHE_NUMBERS // self._precision.size, 4))(self._solve)
        self.complete = self.without(np.zeros(len(self._mean), bool))

    def without(self, out: np.ndarray) -> Witnesses:
        return self._solved(out.tobytes())

    def expect(self, values: np.ndarray, out: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """[B, P] expected values and their errors, from finite `values` that are not `out`."""
        if out is None:
            return values @ self.complete.weights + self.complete.intercept, self.complete.error
        expected, error = np.empty(values.shape), np.empty(values.shape)
        for rows in _alike(out):
            witnesses = self.without(out[rows[0]])
            expected[rows] = values[rows] @ witnesses.weights + witnesses.intercept
            error[rows] = witnesses.error
        return expected, error

    def _solve(self, pattern: bytes) -> Witnesses:
        out = np.frombuffer(pattern, bool)
        covariance = np.linalg.inv(self._precision[np.ix_(out, out)])
        stand_ins = -self._precision[:, out] @ covariance
        marginal = self._precision + stand_ins @ self._precision[out]
        variance = 1 / np.where(out, 1, marginal.diagonal())
        variance[out] = covariance.diagonal()
        weights = -marginal * variance
        weights[:, out] = stand_ins
        weights[out] = 0
        np.fill_diagonal(weights, 0)
        # Held-out rows showed how much the fit flatters itself, which adds to any pattern's error.
        error = np.sqrt(variance + self._optimism)
        return Witnesses(weights, self._mean - self._mean @ weights, error)


def _alike(out: np.ndarray) -> Iterator[list[int]]:
    """The row numbers that share each pattern."""
    groups: dict[bytes, list[int]] = {}
    for row, pattern in enumerate(out):
        groups.setdefault(pattern.tobytes(), []).append(row)
    return iter(groups.values())
