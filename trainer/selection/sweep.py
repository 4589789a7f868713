"""The sweep operator: ridge regression's validation error as inputs are added and removed.

See Goodnight, "A Tutorial on the SWEEP Operator" (1979). Each fold of a cross-validation has a
matrix A of training moments and a matrix B of validation moments. Inputs come in groups of columns,
one group per measuring device. Sweeping a device's columns d in A regresses every other column on
them, and the same change of basis is applied to B. Sweeping back undoes it. Adding or removing d
then changes the validation error of a target t by

    w' B[d, d] w - 2 w' B[d, t]        with w = A[d, d]^-1 A[d, t]

so every neighbour (a choice that differs by one device) is scored without a refit.
"""

import numpy as np
from scipy.linalg.blas import dgemm


class Sweep:
    """A regression of some target columns on the columns of the `chosen` devices.

    A change costs O(folds * M^2) for M columns; scoring all neighbours, O(folds * M * targets).
    """

    def __init__(
        self,
        training: np.ndarray,
        validation: np.ndarray,
        devices: list[np.ndarray],
        shared: np.ndarray,
        targets: np.ndarray,
        penalty: float,
    ) -> None:
        """`devices` hold each device's columns; `shared` columns are inputs whatever is chosen."""
        self._width = width = training.shape[1]
        # Targets are copied to extra columns, which have no ridge penalty and are never swept.
        order = np.concatenate((np.arange(width), targets))
        self._training, self._validation = (
            m.take(order, 1).take(order, 2) for m in (training, validation)
        )
        self._training[:, range(width), range(width)] += penalty
        self._devices = devices
        sizes = np.array([len(device) for device in devices])
        by_size = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
        self._by_size = [(group, np.array([devices[d] for d in group])) for group in by_size]
        self.chosen = np.zeros(len(devices), bool)
        self.updates = 0  # matrix entries that toggles have updated: a measure of the time taken
        if shared.size:
            self._sweep(shared, 1)

    def toggle(self, device: int) -> None:
        """Adds a device to the inputs, or removes it if it is among them."""
        self._sweep(self._devices[device], -1 if self.chosen[device] else 1)
        self.chosen[device] ^= True
        self.updates += self._training.size

    def choose(self, chosen: np.ndarray) -> None:
        """Makes the inputs those of the devices in a mask."""
        for sign, devices in ((-1, self.chosen & ~chosen), (1, chosen & ~self.chosen)):
            if devices.any():
                self._sweep(
                    np.concatenate([self._devices[d] for d in np.flatnonzero(devices)]), sign
                )
        self.chosen = chosen.copy()

    def errors(self) -> np.ndarray:
        """[folds, targets] mean squared errors."""
        return np.einsum("kii->ki", self._validation)[:, self._width :].clip(0)

    def weights(self, columns: np.ndarray) -> np.ndarray:
        """[columns, targets] the weights of some chosen columns, averaged over the folds."""
        return self._training[:, columns, self._width :].mean(axis=0)

    def neighbours(self, wanted: np.ndarray) -> np.ndarray:
        """[folds, wanted devices, targets] the errors after toggling each wanted device alone."""
        errors = self.errors()[:, None].repeat(wanted.sum(), axis=1)
        place = wanted.cumsum() - 1
        for group, columns in self._by_size:
            group, columns = group[wanted[group]], columns[wanted[group]]
            own = np.s_[:, columns[:, :, None], columns[:, None]]
            across = np.s_[:, columns, self._width :]
            weights = np.linalg.inv(self._training[own]) @ self._training[across]
            change = self._validation[own] @ weights - 2 * self._validation[across]
            errors[:, place[group]] += np.einsum("kuft,kuft->kut", weights, change)
        return errors.clip(0, out=errors)

    def _sweep(self, columns: np.ndarray, sign: int) -> None:
        own = np.ix_(columns, columns)
        for training, validation in zip(self._training, self._validation, strict=True):
            inverse = np.linalg.inv(training[own])
            inverse = (inverse + inverse.T) / 2
            rows = training[columns]
            weights = inverse @ rows
            _subtract(training, rows, weights)
            training[columns], training[:, columns] = sign * weights, sign * weights.T
            training[own] = -inverse
            weights[:, columns] = np.eye(len(columns)) - sign * inverse
            half = validation[columns] - validation[own] @ weights / 2
            _subtract(validation, np.vstack((weights, half)), np.vstack((half, weights)))


def _subtract(matrix: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """`matrix -= left.T @ right` in place, which is several times quicker than through a copy."""
    dgemm(-1.0, right.T, left.T, 1.0, matrix.T, trans_b=True, overwrite_c=True)
