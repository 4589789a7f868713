"""The error on later rows of every neighbouring choice of inputs, without refitting.

Each fold has a matrix of moments to fit on and one to be judged on. Sweeping a unit's features in
the first (Goodnight's sweep operator) regresses every other column on them, and the same change of
basis is applied to the second. Sweeping back undoes it. One formula then gives the judged error of
each target after adding, or after removing, any one unit.
"""

import numpy as np
from scipy.linalg.blas import dgemm


class Sweep:
    """A change costs O(folds * M^2) for M columns; all neighbours cost O(folds * M * targets)."""

    def __init__(
        self,
        fitted: np.ndarray,
        judged: np.ndarray,
        units: list[np.ndarray],
        shared: np.ndarray,
        targets: np.ndarray,
        penalty: float,
    ) -> None:
        """`units` hold each unit's columns; `shared` columns are inputs whatever is chosen."""
        self._width = width = fitted.shape[1]
        # Targets get columns of their own, which bear no penalty and are never swept.
        order = np.concatenate((np.arange(width), targets))
        self._fitted, self._judged = (m.take(order, 1).take(order, 2) for m in (fitted, judged))
        self._fitted[:, range(width), range(width)] += penalty
        self._units = units
        sizes = np.array([len(unit) for unit in units])
        alike = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
        self._alike = [(group, np.array([units[u] for u in group])) for group in alike]
        self.chosen = np.zeros(len(units), bool)
        self.changes = 0
        if shared.size:
            self._sweep(shared, 1)

    def toggle(self, unit: int) -> None:
        self._sweep(self._units[unit], -1 if self.chosen[unit] else 1)
        self.chosen[unit] ^= True
        self.changes += 1

    def choose(self, chosen: np.ndarray) -> None:
        for sign, units in ((-1, self.chosen & ~chosen), (1, chosen & ~self.chosen)):
            if units.any():
                self._sweep(np.concatenate([self._units[u] for u in np.flatnonzero(units)]), sign)
        self.chosen = chosen.copy()

    def errors(self) -> np.ndarray:
        """[folds, targets] mean squared errors."""
        return np.einsum("kii->ki", self._judged)[:, self._width :].clip(0)

    def neighbours(self, wanted: np.ndarray) -> np.ndarray:
        """[folds, wanted units, targets] the errors after toggling each wanted unit alone."""
        errors = self.errors()[:, None].repeat(wanted.sum(), axis=1)
        place = wanted.cumsum() - 1
        for group, columns in self._alike:
            group, columns = group[wanted[group]], columns[wanted[group]]
            own = np.s_[:, columns[:, :, None], columns[:, None]]
            across = np.s_[:, columns, self._width :]
            weights = np.linalg.inv(self._fitted[own]) @ self._fitted[across]
            change = self._judged[own] @ weights - 2 * self._judged[across]
            errors[:, place[group]] += np.einsum("kuft,kuft->kut", weights, change)
        return errors.clip(0, out=errors)

    def _sweep(self, columns: np.ndarray, sign: int) -> None:
        own = np.ix_(columns, columns)
        for fitted, judged in zip(self._fitted, self._judged, strict=True):
            inverse = np.linalg.inv(fitted[own])
            inverse = (inverse + inverse.T) / 2
            rows = fitted[columns]
            weights = inverse @ rows
            _subtract(fitted, rows, weights)
            fitted[columns], fitted[:, columns], fitted[own] = (
                sign * weights,
                sign * weights.T,
                -inverse,
            )
            weights[:, columns] = np.eye(len(columns)) - sign * inverse
            half = judged[columns] - judged[own] @ weights / 2
            _subtract(judged, np.vstack((weights, half)), np.vstack((half, weights)))


def _subtract(matrix: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """`matrix -= left.T @ right` in place, which is several times quicker than through a copy."""
    dgemm(-1.0, right.T, left.T, 1.0, matrix.T, trans_b=True, overwrite_c=True)
