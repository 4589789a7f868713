"""The sweep operator: ridge regression's validation error as inputs are added and removed.

See Goodnight, "A Tutorial on the SWEEP Operator" (1979). Each fold of a cross-validation has a
matrix A of training moments and a matrix B of validation moments. Inputs come in groups of columns,
one group per measuring device. Sweeping a device's columns d in A regresses every other column on
them, and the same change of basis is applied to B. Sweeping back undoes it. Adding or removing d
then changes the validation error of a target t by

    w' B[d, d] w - 2 w' B[d, t]        with w = A[d, d]^-1 A[d, t]

so every neighbour (a choice that differs by one device) is scored without a refit.

A search undoes most of its changes, and scoring reads only a small part of A and B. So a change
updates that part, and is otherwise kept as low-rank factors until it is committed.
"""

import numpy as np
from scipy.linalg.blas import dgemm


class Sweep:
    """A regression of some target columns on the columns of the `chosen` devices.

    For M columns, a toggle or the scoring of all neighbours costs O(folds * M * targets), and a
    commit O(folds * M^2).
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
        folds, width, _ = training.shape
        self._devices = devices
        sizes = np.array([len(device) for device in devices])
        self._groups = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
        self._columns = [np.array([devices[d] for d in group]) for group in self._groups]
        self._training = _Moments(training, targets, self._columns, penalty)
        self._validation = _Moments(validation, targets, self._columns, 0.0)
        self._size = folds * (width + len(targets)) ** 2
        self.chosen = np.zeros(len(devices), bool)
        self.updates = 0  # toggles times matrix entries: a measure of the time taken
        if shared.size:
            self._sweep(shared, 1)
        self.commit()

    def toggle(self, device: int) -> None:
        """Adds a device to the inputs, or removes it if it is among them."""
        self.chosen[device] ^= True
        if (self.chosen == self._committed).all():
            self._roll_back()
        else:
            self._sweep(self._devices[device], 1 if self.chosen[device] else -1)
        self.updates += self._size

    def commit(self) -> None:
        """Makes the present choice the one from which `choose` starts."""
        self._committed = self.chosen.copy()
        self._training.commit()
        self._validation.commit()

    def choose(self, chosen: np.ndarray) -> None:
        """Makes the inputs those of the devices in a mask, and commits them.

        It is quickest for the present choice and for the one that was last committed.
        """
        if (chosen != self.chosen).any():
            self._roll_back()
            for sign, devices in ((-1, self._committed & ~chosen), (1, chosen & ~self._committed)):
                if columns := [self._devices[d] for d in np.flatnonzero(devices)]:
                    self._sweep(np.concatenate(columns), sign)
        self.chosen = chosen.copy()
        self.commit()

    def errors(self) -> np.ndarray:
        """[folds, targets] mean squared errors."""
        return self._validation.of_targets.clip(0)

    def weights(self, columns: np.ndarray) -> np.ndarray:
        """[columns, targets] the weights of some chosen columns, averaged over the folds."""
        return self._training.across[:, columns].mean(axis=0)

    def neighbours(self, wanted: np.ndarray) -> np.ndarray:
        """[folds, wanted devices, targets] the errors after toggling each wanted device alone."""
        training, validation = self._training, self._validation
        errors = self.errors()[:, None].repeat(wanted.sum(), axis=1)
        place = wanted.cumsum() - 1
        for number, group in enumerate(self._groups):
            among = wanted[group]
            columns = self._columns[number][among]
            inverses = np.linalg.inv(training.of_devices[number][:, among])
            own = validation.of_devices[number][:, among]
            # One fold at a time fits in the cache.
            for fold, result in enumerate(errors):
                weights = inverses[fold] @ training.across[fold, columns]
                change = own[fold] / 2 @ weights
                change -= validation.across[fold, columns]
                result[place[group[among]]] += 2 * np.einsum("uft,uft->ut", weights, change)
        return errors.clip(0, out=errors)

    def _roll_back(self) -> None:
        self._training.roll_back()
        self._validation.roll_back()

    def _sweep(self, columns: np.ndarray, sign: int) -> None:
        """Sweeps the columns d in (`sign` 1) or out (-1). With E the rows d of the identity,

        u = A[d] - sign E        A -= u' w + 2 sign E' E        w = A[d, d]^-1 u
        h = B[d] - B[d, d] w / 2        B -= w' h + h' w
        """
        rows, validation = self._training.rows(columns), self._validation.rows(columns)
        inverse = np.linalg.inv(rows[:, :, columns])
        rows[:, range(len(columns)), columns] -= sign
        weights = (inverse + inverse.mT) / 2 @ rows
        self._training.subtract(rows, weights)
        self._training.add_to_diagonal(columns, -2 * sign)
        half = validation - validation[:, :, columns] @ weights / 2
        self._validation.subtract(np.hstack((weights, half)), np.hstack((half, weights)))


class _Moments:
    """A symmetric matrix for each fold, of M input columns and then copies of the T targets.

    The copies have no ridge penalty and are never swept. These parts are always up to date:

        across       [folds, M, T] between inputs and targets
        of_targets   [folds, T] the targets' diagonal
        of_devices   for each group of devices of one size, [folds, devices, size, size]

    The part among the inputs is `_inputs` less the pending changes: left' right - diag(diagonal).
    """

    _left: np.ndarray  # [folds, rank, M]
    _right: np.ndarray

    def __init__(
        self, moments: np.ndarray, targets: np.ndarray, groups: list[np.ndarray], penalty: float
    ) -> None:
        self._groups, self._width = groups, moments.shape[1]
        self._inputs = np.ascontiguousarray(moments + penalty * np.eye(self._width))
        self.across, self.of_targets = moments.take(targets, 2), moments[:, targets, targets]
        self.of_devices = [self._inputs[:, g[:, :, None], g[:, None]] for g in groups]
        self._committed = [part.copy() for part in self._parts()]
        self._clear_pending()

    def rows(self, columns: np.ndarray) -> np.ndarray:
        """[folds, columns, M + T] the rows of some input columns."""
        rows = self._inputs[:, columns] - self._left[:, :, columns].mT @ self._right
        rows[:, range(len(columns)), columns] += self._diagonal[columns]
        return np.concatenate((rows, self.across[:, columns]), axis=2)

    def subtract(self, left: np.ndarray, right: np.ndarray) -> None:
        """Subtracts left' right, which must be symmetric. Both are [folds, rank, M + T]."""
        inputs, targets = np.s_[..., : self._width], np.s_[..., self._width :]
        _subtract(self.across, left[inputs], right[targets])
        self.of_targets -= (left[targets] * right[targets]).sum(axis=1)
        for blocks, columns in zip(self.of_devices, self._groups, strict=True):
            blocks -= left.mT[:, columns] @ right.mT[:, columns].mT
        self._left = np.hstack((self._left, left[inputs]))
        self._right = np.hstack((self._right, right[inputs]))

    def add_to_diagonal(self, columns: np.ndarray, amount: float) -> None:
        added = np.bincount(columns, minlength=self._width) * amount
        self._diagonal += added
        for blocks, group in zip(self.of_devices, self._groups, strict=True):
            np.einsum("kdii->kdi", blocks)[:] += added[group]

    def commit(self) -> None:
        if self._left.size:
            _subtract(self._inputs, self._left, self._right)
            np.einsum("kii->ki", self._inputs)[:] += self._diagonal
            for committed, part in zip(self._committed, self._parts(), strict=True):
                committed[:] = part
            self._clear_pending()

    def roll_back(self) -> None:
        if self._left.size:
            for committed, part in zip(self._committed, self._parts(), strict=True):
                part[:] = committed
            self._clear_pending()

    def _parts(self) -> list[np.ndarray]:
        return [self.across, self.of_targets, *self.of_devices]

    def _clear_pending(self) -> None:
        self._left = self._right = np.empty((len(self._inputs), 0, self._width))
        self._diagonal = np.zeros(self._width)


def _subtract(matrices: np.ndarray, lefts: np.ndarray, rights: np.ndarray) -> None:
    """`matrices -= lefts.mT @ rights` in place, several times quicker than through a copy."""
    for matrix, left, right in zip(matrices, lefts, rights, strict=True):
        dgemm(-1.0, right.T, left.T, 1.0, matrix.T, trans_b=True, overwrite_c=True)
