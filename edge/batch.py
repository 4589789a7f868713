"""Batches of frames, and the linear recurrence that updates each asset's state from them.

A batch holds any number of frames of any number of assets: one frame each of a hundred machines
in the daemon, or a thousand frames of one machine in a replay. Stages work on all rows at once,
and the result does not depend, beyond rounding, on how a stream was cut into batches.
"""

from collections.abc import Callable

import numpy as np

from edge.tracing.arrays import primitive

# Whose part of a fleet's bundle applies to the rows of a batch (see `edge.fleet`): one number for
# all rows, or one for each. None if the bundle names no assets.
Profiles = int | np.ndarray | None
Rows = slice | list[int] | np.ndarray  # selects some rows of a batch


def own(array: np.ndarray, profiles: Profiles) -> np.ndarray:
    """The values for some profiles. In a fleet's bundle, `array` has them as its first axis."""
    if profiles is None:
        return array
    values = array[profiles] if isinstance(profiles, int) else take(array, profiles)
    return values.astype(np.float32) if array.dtype == np.float16 else values


@primitive
def take(table: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """`table[indices]`, in a form that does not make a traced path depend on the indices."""
    # A bundle's indices have 64 bits, which `take` refuses on a 32-bit machine.
    return table.take(indices.astype(np.intp, copy=False), 0)


def pick(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`rows[b, places[b]]` for each b, where `rows` is [B, M, ...]."""
    return rows[:, 0] if rows.shape[1] == 1 else _pick(rows, places)


@primitive
def _pick(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    return rows[:, places.item()] if len(rows) == 1 else rows[np.arange(len(rows)), places]


def products(rows: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Rows [B, M] times one matrix [M, N], or each times its own of [B, M, N]."""
    return rows @ matrices if matrices.ndim == 2 else (rows[:, None] @ matrices)[:, 0]


class Batch:
    """The asset of each of B rows. Assets are in rising order, and an asset's rows in time order.

    Each method takes a `state` of shape [capacity, ...] from `Memory` and rows of shape [B, ...],
    and updates the state in place to its value after each asset's last row.
    """

    traced = False  # see `edge.tracing`

    def __init__(self, assets: np.ndarray, profiles: Profiles = None) -> None:
        self.assets = assets
        # One number gives views of a fleet's arrays, where an array of them would give copies.
        if isinstance(profiles, np.ndarray) and (profiles == profiles[0]).all():
            profiles = int(profiles[0])
        self.profiles = profiles
        self.size = len(assets)
        # With one row per asset, the live case, a recurrence is a single step.
        self.depth = 1
        if self.size == 1:
            # A slice is several times quicker than an index array.
            self._rows: slice | np.ndarray = slice(asset := assets.item(), asset + 1)
            return
        self._rows, starts = assets, (assets[1:] != assets[:-1]).nonzero()[0] + 1
        if len(starts) + 1 < self.size:
            self._first = np.concatenate(([0], starts))
            self._last = np.concatenate((starts, [self.size])) - 1
            self._distinct_assets = assets[self._first]
            self.depth = int((self._last - self._first).max()) + 1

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
            self.keep_last(state, after := plus(keep * self.read(state), add))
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
        before = self.read(state)
        if self.depth == 1:
            self.keep_last(state, keep * before + add)
            return before
        first, after = before[self._first], self.scan(state, keep, add)
        before[1:] = after[:-1]
        before[self._first] = first
        return before

    def hold(self, state: np.ndarray, rows: np.ndarray, when: np.ndarray) -> np.ndarray:
        """The latest of `rows` at which `when` was true."""
        if self.depth == 1:
            self.keep_last(state, held := np.where(when, rows, self.read(state)))
            return held
        return self.scan(state, ~when, np.where(when, rows, 0))

    def previous(self, state: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """For each row, the same asset's row before it."""
        if self.depth == 1:
            before = self.read(state)
            self.keep_last(state, rows)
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

    def profiles_of(self, rows: Rows) -> Profiles:
        """The profiles of some of the rows."""
        return self.profiles[rows] if isinstance(self.profiles, np.ndarray) else self.profiles

    def read(self, state: np.ndarray) -> np.ndarray:
        """A copy of the current state of each row's asset."""
        return state.take(self.assets, 0)

    def read_at(self, state: np.ndarray, places: np.ndarray) -> np.ndarray:
        """As `read`, but only one place on the next axis for each row, such as its mode."""
        return pick(self.read(state), places)

    def defer(self, effect: Callable[..., None], *arrays: np.ndarray) -> None:
        """Calls `effect(batch, *arrays)` by the end of the step, which must not depend on it."""
        effect(self, *arrays)

    def fill(self, state: np.ndarray, value: float) -> None:
        """Sets the whole state of every asset in the batch to one value."""
        if self.depth == 1:
            self.keep_last(state, value)  # type: ignore[arg-type]
        else:
            state[self._distinct_assets] = value

    def keep_last(self, state: np.ndarray, rows: np.ndarray) -> None:
        """Stores each asset's last row as its state."""
        if self.depth == 1:
            state[self._rows] = rows
        else:
            state[self._distinct_assets] = rows[self._last]

    def count(self, state: np.ndarray) -> np.ndarray:
        """Each row's number among all the rows that its asset has had, from 1."""
        numbers = self.read(state) + 1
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
