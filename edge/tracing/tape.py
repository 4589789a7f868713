"""The recording of one path through a function: its calls, their buffers, and its guards.

Wherever the function decides by the data, as in `if mask.any()`, a *guard* notes the outcome.
A later input may take the recorded path only if every guard has the same outcome for it. Paths
share their calls up to the first guard at which they differ, so together they are a tree.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

CALL_BYTES = 400  # about what one call's tuple and array objects take
CHUNK_BYTES, ALIGNMENT = 4096, 8


@dataclass(slots=True)
class Segment:
    """The calls between two guards. Each is a function followed by its arguments."""

    calls: list[tuple] = field(default_factory=list)
    buffers: list[np.ndarray] = field(default_factory=list)  # that the calls write
    guard: Callable[[], Hashable] | None = None  # None at the end of a path
    branches: dict[Hashable, "Segment"] = field(default_factory=dict)  # by the guard's outcome
    misses: Counter[Hashable] = field(default_factory=Counter)  # outcomes that had no branch
    result: Any = None  # at the end of a path that could be traced
    untraceable: bool = False  # at the end of one that could not


class Tape:
    """Follows the recorded paths from `root`, and records from where the input leaves them."""

    def __init__(self, root: Segment, constants: dict[Hashable, np.ndarray]) -> None:
        """`constants` are shared by all the tapes of a tree."""
        self.segment, self.size = root, 0  # about the bytes that it has added
        self.recording = root.guard is None
        self._constants, self._used = constants, 0
        # A replay after a pause costs mainly cache misses. So buffers lie side by side, and calls
        # that use the same memory share one array object.
        self._free = np.empty(0, np.uint8)
        self._arrays: dict[Hashable, np.ndarray] = {}

    def call(self, function: Callable, *arguments: Any) -> None:
        """Makes a call and records it."""
        function(*arguments)
        self.append(function, *arguments)

    def append(self, function: Callable, *arguments: Any) -> None:
        """Records a call without making it."""
        if self.recording:
            self.segment.calls.append((function, *map(self._interned, arguments)))
            self.size += CALL_BYTES

    def buffer(self, size: int) -> np.ndarray:
        """So many bytes for a call to write. On a recorded segment, they are the same as before."""
        if self.recording:
            if len(self._free) < size:
                self._free = np.zeros(max(size, CHUNK_BYTES), np.uint8)
                self.size += len(self._free)
            self.segment.buffers.append(self._free[:size])
            self._free = self._free[size + -size % ALIGNMENT :]
        self._used += 1
        return self.segment.buffers[self._used - 1]

    def constant(self, array: np.ndarray) -> np.ndarray:
        """A copy that no one will change. Equal arrays share one."""
        if not self.recording:
            return array
        key = data, shape, dtype = array.tobytes(), array.shape, array.dtype
        if key not in self._constants:
            self._constants[key] = np.ndarray(shape, dtype, data)
            self.size += len(data)
        return self._constants[key]

    def guard(self, test: Callable[[], Hashable]) -> Any:
        """The outcome of `test`, on which the rest of the path depends."""
        outcome, segment = test(), self.segment
        if self.recording:
            segment.guard = test
        if outcome not in segment.branches:
            segment.branches[outcome], self.recording = Segment(), True
        self.segment, self._used = segment.branches[outcome], 0
        return outcome

    def _interned(self, each: Any) -> Any:
        if not isinstance(each, np.ndarray):
            return each
        key = each.ctypes.data, each.shape, each.strides, each.dtype, each.flags.writeable
        return self._arrays.setdefault(key, each)
