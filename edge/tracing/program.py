"""Turns recorded calls into Python functions, and holds the objects that those use.

After a pause the processor's caches are cold, and a frame costs in proportion to the memory that it
touches. So a path is one function without loops, and all paths share a few small buffers, the
*registers*, and one array object for each view of them.

The source text consists of the templates here and of numbered names. No data is ever part of it.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

LINE_BYTES, OBJECT_BYTES = 100, 300  # about what a compiled line and a named object take
CHUNK_BYTES, ALIGNMENT = 4096, 8


def assign(target: np.ndarray, source: np.ndarray) -> None:
    target[...] = source


# For single numbers, Python's operators are several times quicker than NumPy's calls. These give
# the same result for every float64 and bool, NaN included. Division does not: it raises at zero.
_OF_NUMBERS: dict[Callable, str] = {
    np.add: "{2} = {0} + {1}",
    np.subtract: "{2} = {0} - {1}",
    np.multiply: "{2} = {0} * {1}",
    np.less: "{2} = {0} < {1}",
    np.greater: "{2} = {0} > {1}",
    np.greater_equal: "{2} = {0} >= {1}",
    np.equal: "{2} = {0} == {1}",
    np.not_equal: "{2} = {0} != {1}",
    np.bitwise_and: "{2} = {0} & {1}",
    np.bitwise_or: "{2} = {0} | {1}",
    np.invert: "{1} = not {0}",
    np.maximum: "{2} = {0} if {0} > {1} or {0} != {0} else {1}",
    np.minimum: "{2} = {0} if {0} < {1} or {0} != {0} else {1}",
    np.putmask: "if {1}: {0} = {2}",
    assign: "{0} = {1}",
}
_OF_ARRAYS: dict[Callable, str] = {
    np.maximum: "{f}({0}, {1}, out={2})",
    np.minimum: "{f}({0}, {1}, out={2})",
    assign: "{0}[...] = {1}",
    operator.setitem: "{0}[{1}] = {2}",
}


class Program:
    """What all the recorded paths share. `size` is about the bytes that they take."""

    def __init__(self) -> None:
        self.size = 0
        self.registers: dict[int, list[np.ndarray]] = defaultdict(list)  # by their size in bytes
        self._spare = np.empty(0, np.uint8)
        self._constants: dict[Hashable, np.ndarray] = {}
        self._names: dict[Hashable, str] = {}
        self._objects: dict[str, Any] = {}  # the functions' globals

    def add_register(self, size: int) -> np.ndarray:
        """A new buffer of so many bytes, beside the previous one."""
        if len(self._spare) < size:
            self._spare = np.zeros(max(size, CHUNK_BYTES), np.uint8)
            self.size += len(self._spare)
        register, self._spare = self._spare[:size], self._spare[size + -size % ALIGNMENT :]
        self.registers[size].append(register)
        return register

    def constant(self, array: np.ndarray) -> np.ndarray:
        """A copy that no one will change. Equal arrays share one."""
        key = data, shape, dtype = array.tobytes(), array.shape, array.dtype
        if key not in self._constants:
            self._constants[key] = np.ndarray(shape, dtype, data)
            self.size += len(data)
        return self._constants[key]

    def statement(self, function: Callable, arguments: Sequence[Any]) -> str:
        """The source of one call. A ufunc's last argument is its output."""
        if function in _OF_NUMBERS and all(map(_is_number, arguments)):
            return _OF_NUMBERS[function].format(*map(self._number, arguments))
        names = [self.name(each) for each in arguments]
        template = _OF_ARRAYS.get(function, "{f}({all})")
        return template.format(*names, f=self.name(function), all=", ".join(names))

    def name(self, each: Any) -> str:
        """The object's name in the source. Arrays that view the same memory alike have one."""
        if isinstance(each, np.ndarray):
            layout = each.shape, each.strides, each.dtype, each.flags.writeable
            return self._named((each.ctypes.data, *layout), each)
        return self._named(id(each), each)

    def compiled(self, statements: Sequence[str]) -> Callable[[], Any]:
        exec("\n ".join(["def path():", *statements]), self._objects)
        self.size += LINE_BYTES * len(statements)
        return self._objects.pop("path")

    def _number(self, array: np.ndarray) -> str:
        key = array.ctypes.data, array.dtype, array.flags.writeable
        return self._named(key, array.reshape(1).data) + "[0]"

    def _named(self, key: Hashable, each: Any) -> str:
        if key not in self._names:
            self._names[key] = name = f"v{len(self._names)}"
            self._objects[name] = each
            self.size += OBJECT_BYTES
        return self._names[key]


def _is_number(each: Any) -> bool:
    return isinstance(each, np.ndarray) and each.size == 1 and each.dtype in (np.float64, np.bool_)
