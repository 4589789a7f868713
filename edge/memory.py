"""What the engine remembers of each asset, as named arrays that can be saved and handed on."""

import math
import mmap
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from edge.batch import Batch

Lasting = dict[str, float | list[float]]


def _copy(rows: np.ndarray) -> np.ndarray:
    if np.count_nonzero(rows):
        return rows.copy()
    return np.broadcast_to(np.zeros((), rows.dtype), rows.shape)


class _Sparse(NamedTuple):
    arrays: dict[int, np.ndarray]  # by asset
    blank: np.ndarray
    rows: dict[str, int]  # by name and key, if the arrays are lasting


class Memory:
    """Named arrays with the asset as their first axis. A new asset's rows are all zero.

    Most fit only the bundle that they were allocated for. The columns of a *lasting* array have
    keys, such as sensors' names, by which their values pass from one bundle's memory to another's.
    """

    def __init__(self, capacity: int, identify: Callable[[int], str] | None = None) -> None:
        """For a fleet's bundle, `identify` gives a profile a name that it has in any bundle."""
        self.capacity, self._identify = capacity, cache(identify) if identify else None
        # Each asset's profile in a fleet's bundle. It follows from its name, so it is not saved.
        self.profiles = np.zeros(capacity, np.intp) if identify else None
        self._arrays: dict[str, np.ndarray] = {}
        self._prefix, self._by_profile = "", False
        self._keys_by_profile: set[str] = set()
        self._columns: dict[str, np.ndarray] = {}  # of the lasting arrays, by name and key
        self._kept: dict[int, Lasting] = {}  # by asset, the values that no column has a key for
        self._sparse: dict[str, _Sparse] = {}

    def profile(self, asset: int) -> int | None:
        """The asset's profile, or None if the bundle names no assets."""
        return None if self.profiles is None else int(self.profiles[asset])

    def batch(self, assets: np.ndarray) -> Batch:
        """A batch of rows of these assets, with their profiles."""
        return Batch(assets, None if self.profiles is None else self.profiles[assets])

    def section(self, name: str, *, by_profile: bool = False) -> "Memory":
        """The same memory, in which every name that is allocated begins with `name` and a dot.

        Lasting values `by_profile` pass only to a bundle in which the asset's profile is the same.
        """
        section = copy(self)
        section._by_profile |= by_profile
        section._prefix += f"{name}."
        return section

    def allocate(self, name: str, *shape: int, dtype: DTypeLike = np.float64) -> np.ndarray:
        """Zeros [capacity, *shape]. The array is saved under its name, which must be unique."""
        name = self._prefix + name
        if name in self._arrays:
            raise ValueError(f'"{name}" is already allocated')
        # Anonymous mmap pages take no RAM until written; `np.zeros` may write to all of them.
        size = self.capacity * math.prod(shape) * np.dtype(dtype).itemsize
        pages = mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY)
        self._arrays[name] = np.ndarray((self.capacity, *shape), dtype, pages)
        return self._arrays[name]

    def allocate_lasting(self, name: str, keys: Sequence[str], *shape: int) -> np.ndarray:
        """Zeros [capacity, *shape, keys], for values that are nearly always zero."""
        array = self.allocate(name, *shape, len(keys))
        columns = {f"{name}/{key}": array[..., at] for at, key in enumerate(keys)}
        self._columns.update(columns)
        self._keys_by_profile.update(columns if self._by_profile else ())
        return array

    def allocate_sparse(
        self, name: str, *shape: int, dtype: DTypeLike = np.float64, keys: Sequence[str] = ()
    ) -> dict[int, np.ndarray]:
        """An empty dict for large arrays that few assets have. The caller adds and removes them.

        With a key for each place on their first axis, they are lasting.
        """
        name = self._prefix + name
        rows = {f"{name}/{key}": at for at, key in enumerate(keys)}
        self._sparse[name] = _Sparse({}, np.zeros(shape, dtype), rows)
        self._keys_by_profile.update(rows if self._by_profile else ())
        return self._sparse[name].arrays

    def lasting(self, assets: int) -> dict[int, Lasting]:
        """The lasting values that are not zero, of each of the first `assets` that has any."""
        found = {asset: dict(values) for asset, values in self._kept.items()}
        for key, column in self._columns.items():
            for asset in sorted(set(column[:assets].nonzero()[0].tolist())):
                found.setdefault(asset, {})[self._own_key(key, asset)] = column[asset].tolist()
        for arrays, _, rows in self._sparse.values():
            for asset, array in arrays.items() if rows else ():
                values = {self._own_key(key, asset): array[at].tolist() for key, at in rows.items()}
                found.setdefault(asset, {}).update(values)
        return found

    def adopt(self, lasting: Mapping[int, Lasting]) -> None:
        """Replaces all lasting values. Those of other bundles are kept, for when one returns."""
        self._kept.clear()
        for column in self._columns.values():
            column[column.nonzero()] = 0  # leaves untouched pages unallocated
        owners = {key: each for each in self._sparse.values() for key in each.rows}
        for sparse in owners.values():
            sparse.arrays.clear()
        for asset, values in lasting.items():
            for key, value in values.items():
                name = key if key in self._columns or key in owners else key.rpartition("@")[0]
                fits = self._own_key(name, asset) == key
                if fits and name in self._columns:
                    self._columns[name][asset] = value
                elif fits and name in owners:
                    arrays, blank, rows = owners[name]
                    arrays.setdefault(asset, blank.copy())[rows[name]] = value
                else:
                    self._kept.setdefault(asset, {})[key] = value

    def _own_key(self, key: str, asset: int) -> str:
        if self._identify and key in self._keys_by_profile:
            return f"{key}@{self._identify(self.profile(asset) or 0)}"
        return key

    def forget(self, asset: int) -> None:
        """Resets an asset's state to zeros."""
        self._kept.pop(asset, None)
        for array in self._arrays.values():
            array[asset] = 0
        for sparse in self._sparse.values():
            sparse.arrays.pop(asset, None)

    def snapshot(self, assets: int) -> dict[str, np.ndarray]:
        """A copy of the state of the first `assets` assets. An array of zeros takes no memory."""
        return {name: _copy(rows) for name, rows in self.views(assets).items()}

    def views(self, assets: int) -> dict[str, np.ndarray]:
        """As `snapshot`, but all except the sparse arrays change with the state."""
        views = {name: array[:assets] for name, array in self._arrays.items()}
        for name, (arrays, blank, _) in self._sparse.items():
            owners = [asset for asset in arrays if asset < assets]
            views[f"{name}.assets"] = np.array(owners, np.int64)
            views[name] = np.stack([blank, *(arrays[asset] for asset in owners)])[1:]
        return views

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> None:
        for name, array in self._arrays.items():
            rows = array[: len(snapshot[name])]
            # Writing only what differs leaves the pages of unused state unallocated.
            np.copyto(rows, snapshot[name], where=rows != snapshot[name])
        for name, sparse in self._sparse.items():
            sparse.arrays.clear()
            for at, asset in enumerate(snapshot[f"{name}.assets"].tolist()):
                sparse.arrays[asset] = snapshot[name][at, ...].copy()
