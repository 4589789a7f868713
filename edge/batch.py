"""Batches of frames, per-asset state, and the linear recurrence that updates that state.

A batch holds any number of frames of any number of assets: one frame each of a hundred machines
in the daemon, or a thousand frames of one machine in a replay. Stages work on all rows at once,
and the result does not depend, beyond rounding, on how a stream was cut into batches.
"""

import math
import mmap
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

Lasting = dict[str, float | list[float]]
# Whose part of a fleet's bundle applies to the rows of a batch (see `edge.fleet`): one number for
# all rows, or one for each. None if the bundle names no assets.
Profiles = int | np.ndarray | None


def own(array: np.ndarray, profiles: Profiles) -> np.ndarray:
    """The values for some profiles. In a fleet's bundle, `array` has them as its first axis."""
    if profiles is None:
        return array
    return array[profiles].astype(np.float32) if array.dtype == np.float16 else array[profiles]


def products(rows: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Rows [B, M] times one matrix [M, N], or each times its own of [B, M, N]."""
    return rows @ matrices if matrices.ndim == 2 else (rows[:, None] @ matrices)[:, 0]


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

    def batch(self, assets: np.ndarray) -> "Batch":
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
            for asset in np.unique(column[:assets].nonzero()[0]).tolist():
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


class Batch:
    """The asset of each of B rows. Assets are in rising order, and an asset's rows in time order.

    Each method takes a `state` of shape [capacity, ...] from `Memory` and rows of shape [B, ...],
    and updates the state in place to its value after each asset's last row.
    """

    def __init__(self, assets: np.ndarray, profiles: Profiles = None) -> None:
        self.assets = assets
        # One number gives views of a fleet's arrays, where an array of them would give copies.
        if isinstance(profiles, np.ndarray) and (profiles == profiles[0]).all():
            profiles = int(profiles[0])
        self.profiles = profiles
        self.size = len(assets)
        starts = (assets[1:] != assets[:-1]).nonzero()[0] + 1
        # With one row per asset, the live case, a recurrence is a single step.
        self.depth = 1
        if len(starts) + 1 < self.size:
            self._first = np.concatenate(([0], starts))
            self._last = np.concatenate((starts, [self.size])) - 1
            self._distinct_assets = assets[self._first]
            self.depth = int((self._last - self._first).max()) + 1
        # A slice is several times quicker than an index array.
        self._rows = slice(int(assets[0]), int(assets[0]) + 1) if self.size == 1 else assets

    def scan(
        self, state: np.ndarray, keep: np.ndarray | float, add: np.ndarray, plus: np.ufunc = np.add
    ) -> np.ndarray:
        """`state = keep * state + add` for each row in turn; returns the state after each.

        Moving averages, run lengths and latches are all of this form. `keep` broadcasts against
        `add`, and both must be finite. This is a parallel prefix scan (Hillis and Steele), which
        costs log2(depth) passes over the rows, where depth is the most rows of one asset.
        With `np.maximum` as `plus`, it is the running peak of numbers that are not negative.

        >>> Batch(np.array([0, 0, 0, 1])).scan(np.array([8.0, 0.0]), 0.5, np.ones(4))
        array([5.  , 3.5 , 2.75, 1.  ])
        """
        if self.depth == 1:
            after = plus(keep * state[self._rows], add)
            state[self._rows] = after
            return after
        after = add.astype(state.dtype)
        shape = np.broadcast_shapes(np.shape(keep), (self.size,) + (1,) * (add.ndim - 1))
        carry = np.broadcast_to(keep, shape).astype(state.dtype)
        first = self._first
        after[first] = plus(after[first], carry[first] * state[self._distinct_assets])
        carry[first] = 0
        stride = 1
        while stride < self.depth and carry.any():
            plus(after[stride:], carry[stride:] * after[:-stride], out=after[stride:])
            carry[stride:] = carry[stride:] * carry[:-stride]
            stride *= 2
        state[self._distinct_assets] = after[self._last]
        return after

    def lagged(self, state: np.ndarray, keep: np.ndarray | float, add: np.ndarray) -> np.ndarray:
        """As `scan`, but returns the state before each row."""
        before = state[self._rows].copy()
        after = self.scan(state, keep, add)
        if self.depth > 1:
            first = before[self._first]
            before[1:] = after[:-1]
            before[self._first] = first
        return before

    def hold(self, state: np.ndarray, rows: np.ndarray, when: np.ndarray) -> np.ndarray:
        """The latest of `rows` at which `when` was true."""
        if self.depth == 1:
            held = np.where(when, rows, state[self._rows])
            state[self._rows] = held
            return held
        return self.scan(state, ~when, np.where(when, rows, 0))

    def previous(self, state: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """For each row, the same asset's row before it."""
        if self.depth == 1:
            before = state[self._rows].copy()
            state[self._rows] = rows
            return before
        before = np.empty(rows.shape, state.dtype)
        before[1:] = rows[:-1]
        before[self._first] = state[self._distinct_assets]
        state[self._distinct_assets] = rows[self._last]
        return before

    def before(self, state: np.ndarray, rows: np.ndarray, when: np.ndarray) -> np.ndarray:
        """As `hold`, but of the earlier rows only."""
        return self.lagged(state, ~when, np.where(when, rows, 0))

    def own(self, array: np.ndarray) -> np.ndarray:
        """The values of an array of the bundle for these rows: one set for all, or one for each."""
        return own(array, self.profiles)

    def profiles_of(self, rows: np.ndarray) -> Profiles:
        """The profiles of some of the rows."""
        return self.profiles[rows] if isinstance(self.profiles, np.ndarray) else self.profiles

    def read(self, state: np.ndarray) -> np.ndarray:
        """The current state of each row's asset. It may be a view, so do not write to it."""
        return state[self._rows]

    def clear(self, *states: np.ndarray) -> None:
        """Zeroes the state of every asset in the batch."""
        for state in states:
            state[self._rows if self.depth == 1 else self._distinct_assets] = 0

    def keep_last(self, state: np.ndarray, rows: np.ndarray) -> None:
        """Stores each asset's last row as its state."""
        if self.depth == 1:
            state[self._rows] = rows
        else:
            state[self._distinct_assets] = rows[self._last]

    def count(self, state: np.ndarray) -> np.ndarray:
        """Each row's number among all the rows that its asset has had, from 1."""
        numbers = state[self._rows] + 1
        if self.depth > 1:
            numbers += np.arange(self.size) - np.repeat(self._first, self._last - self._first + 1)
        self.keep_last(state, numbers)
        return numbers


class _RewindableBatch(Batch):
    """A batch that remembers the state after each row, so that an asset can be taken back to it."""

    def __init__(self, assets: np.ndarray, profiles: Profiles) -> None:
        super().__init__(assets, profiles)
        self._history: list[tuple[np.ndarray, np.ndarray]] = []

    def scan(
        self, state: np.ndarray, keep: np.ndarray | float, add: np.ndarray, plus: np.ufunc = np.add
    ) -> np.ndarray:
        after = super().scan(state, keep, add, plus)
        self._history.append((state, after))
        return after

    def previous(self, state: np.ndarray, rows: np.ndarray) -> np.ndarray:
        self._history.append((state, rows))
        return super().previous(state, rows)

    def keep_last(self, state: np.ndarray, rows: np.ndarray) -> None:
        self._history.append((state, rows))
        super().keep_last(state, rows)

    def rewind(self, row: int) -> None:
        for state, after in self._history:
            state[self.assets[row]] = after[row]


def run_with_feedback(
    batch: Batch, attempt: Callable[[Batch, np.ndarray], tuple[np.ndarray, Callable[[int], bool]]]
) -> None:
    """Runs a stage in which a rare decision at one row changes how the later rows are computed.

    `attempt(part, rows)` computes some `rows` of the batch as if no decision fell among them. It
    returns a mask of those that need one, and `decide(i)`, which takes the decision at the i-th of
    them and says whether anything changed. While it decides, the asset's state is that just after
    the row. After a change, the asset's later rows are attempted again. `attempt` must not modify
    arrays that it has passed to, or received from, the methods of `part`.
    """
    rows = np.arange(batch.size)
    if batch.depth == 1:
        needed, decide = attempt(batch, rows)
        for row in needed.nonzero()[0].tolist():
            decide(row)
        return
    while rows.size:
        part = _RewindableBatch(batch.assets[rows], batch.profiles_of(rows))
        needed, decide = attempt(part, rows)
        ends, again = part.assets.searchsorted(part.assets, "right"), np.zeros(part.size, bool)
        for row in needed.nonzero()[0].tolist():
            if not again[row]:
                part.rewind(row)
                if decide(row):
                    again[row + 1 : ends[row]] = True
                else:
                    part.rewind(ends[row] - 1)
        rows = rows[again]
