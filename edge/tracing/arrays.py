"""Arrays that record on a tape what NumPy does to them.

A `Traced` is not an `ndarray`, so NumPy cannot read it unnoticed. It reaches NumPy through the
protocols of NEP 13 and NEP 18, and what they do not cover raises an error or becomes a guard.

Most of what a step does needs no call when it is replayed. A view is the same memory. A copy is
made only if either side is written later (copy-on-write). A value that a guard has fixed is a
constant from then on, and so is anything that is computed from constants alone.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partialmethod, wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from edge.tracing.program import assign
from edge.tracing.tape import Block, Tape

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

# The operand that leaves the other as it is. In the last two, it must be on the right.
_COMMUTATIVE = {np.add: 0, np.multiply: 1, np.bitwise_or: 0, np.bitwise_and: 1}
_NEUTRAL = _COMMUTATIVE | {np.subtract: 0, np.true_divide: 1}
# The operand that decides the result alone, if the other is boolean.
_ABSORBING = {np.multiply: 0, np.bitwise_and: 0, np.bitwise_or: 1}
_VIEWS = {np.broadcast_to, np.moveaxis, np.expand_dims}
# Functions whose result has a shape that does not depend on the values.
_FIXED_SHAPE = {np.zeros, np.ones, np.full, np.einsum, np.sort, np.nan_to_num}


class Traced(NDArrayOperatorsMixin):
    """An array in a path that is being traced. An array and its views have one `cell`."""

    def __init__(self, tape: Tape, cell: list[Block], value: np.ndarray) -> None:
        """`value` is a view of the block in `cell`."""
        self.tape, self._cell = tape, cell
        self.shape, self.dtype = value.shape, value.dtype
        self.ndim, self.size = value.ndim, value.size
        start = value.ctypes.data - cell[0].data.ctypes.data if value.size else 0
        self._layout = start, value.strides

    @classmethod
    def of(cls, tape: Tape, buffer: np.ndarray, *, constant: bool = False) -> "Traced":
        """The contiguous `buffer` itself, which is never written through the result."""
        return cls(tape, [Block(buffer.reshape(-1).view(np.uint8), constant, True)], buffer)

    @property
    def value(self) -> np.ndarray:
        """The present values, in the memory that replayed calls use."""
        return np.ndarray(self.shape, self.dtype, self._cell[0].data, *self._layout)

    @property
    def constant(self) -> bool:
        return self._cell[0].constant or not self.size

    # Decisions

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        """The values as a plain array, which makes them a condition of the path."""
        if not self.constant:
            if self.dtype.kind == "f":
                raise TypeError("a path cannot depend on the exact value of a float")
            self.tape.guard(self.value)
            self._mark_constant()
        values = np.array(self.value, dtype)
        values.flags.writeable = False  # a write would not reach this array
        return values

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __index__(self) -> int:
        return operator.index(np.asarray(self))

    __int__ = __index__

    def __getattr__(self, name: str) -> Any:
        """Methods such as `tolist` and `nonzero` need the values."""
        if name not in ("tolist", "tobytes", "nonzero"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def any(self, axis: int | None = None, **options: Any) -> Any:
        if axis is not None:
            return np.logical_or.reduce(self, axis, **options)
        return not self._is_everywhere(False)

    def all(self, axis: int | None = None, **options: Any) -> Any:
        if axis is not None:
            return np.logical_and.reduce(self, axis, **options)
        return self._is_everywhere(True)

    def _is_everywhere(self, truth: bool) -> bool:
        if not truth and self._has_bytes(0):
            return True
        # Only a float can be zero with other bytes, as -0.0.
        if not truth and self.dtype.kind != "f":
            return False
        return self.astype(bool)._has_bytes(truth)

    def _has_bytes(self, byte: int) -> bool:
        """Whether all its bytes are this one."""
        pattern = bytes([byte]) * self.value.nbytes
        if self.constant:
            return self.value.tobytes() == pattern
        if outcome := bool(self.tape.guard(self.value, pattern)):
            self._mark_constant()
        return outcome

    def _mark_constant(self) -> None:
        self._cell[0].constant |= self._is_whole()

    # Views and copies

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["Traced"]:
        return (self[at] for at in range(len(self)))

    def __getitem__(self, key: Any) -> "Traced":
        key = _index(key)
        if _is_basic(key):
            return self._view(self.value[key])
        # How many elements a mask selects depends on its values.
        key = tuple(np.asarray(k) if getattr(k, "dtype", None) == np.bool_ else k for k in key)
        return _recorded(self.tape, operator.getitem, self, key)

    def swapaxes(self, first: int, second: int) -> "Traced":
        return self._view(self.value.swapaxes(first, second))

    def reshape(self, *shape: Any) -> "Traced":
        whole = self if self.value.flags.c_contiguous else self.copy()
        return whole._view(whole.value.reshape(*shape))

    @property
    def T(self) -> "Traced":
        return self._view(self.value.T)

    def copy(self) -> "Traced":
        return self.astype(self.dtype)

    def astype(self, dtype: Any) -> "Traced":
        return _converted(self.tape, self, self.shape, dtype)

    def _view(self, value: np.ndarray) -> "Traced":
        return Traced(self.tape, self._cell, value)

    # Writing

    def __setitem__(self, key: Any, source: Any) -> None:
        key = _index(key)
        masks = [each for each in key if isinstance(each, Traced) and each.dtype == bool]
        if any(each.constant and not each.value.any() for each in masks):
            return
        if _is_basic(key) and (whole := self[key])._is_whole():
            new = _converted(self.tape, source, whole.shape, self.dtype)
            if new._is_whole():
                self._cell[0] = new._cell[0]
                return
        if self.constant and _are_constant((key, source)):
            self._cell[0] = Block(self._cell[0].data.copy(), constant=True)
            self.value[_values(key)] = _values(source)
            return
        self._make_writable()
        if _is_basic(key):
            _copy(self.tape, self.value[key], source)
        elif len(key) == 2 and masks and masks[0].shape == self.shape and np.isscalar(source):
            _copy_where(self.tape, self.value, masks[0], source)
        else:
            self.tape.call(operator.setitem, self.value, *_operands(self.tape, (key, source)))

    def _is_whole(self) -> bool:
        value = self.value
        return value.flags.c_contiguous and value.nbytes == self._cell[0].data.nbytes

    def _make_writable(self) -> None:
        if (block := self._cell[0]).shared or block.constant:
            self._cell[0] = self.tape.block(len(block.data))
            source = self.tape.constant(block.data) if block.constant else block.data
            self.tape.call(assign, self._cell[0].data, source)

    # Arithmetic

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if out := options.pop("out", None):
            if not isinstance(out[0], Traced) or options:
                raise TypeError("the result must go whole into a traced array")
            out[0][...] = self.__array_ufunc__(ufunc, method, *inputs)
            return out[0]
        function = getattr(ufunc, method)
        if method == "reduce":
            return _reduction(ufunc, self, **options)
        if method != "__call__" or options or _are_constant(inputs):
            return _recorded(self.tape, function, *inputs, **options)
        if ufunc is np.matmul:
            return _product(self.tape, *inputs)
        return _elementwise(self.tape, ufunc, inputs)

    def __array_function__(self, function: Callable, _: Any, arguments: Any, options: Any) -> Any:
        tape = self.tape
        if function is np.empty:
            return empty(tape, np.zeros(*arguments, **options))
        if function is np.where:
            return _where(tape, *arguments)
        if function in _VIEWS:
            return self._view(function(self.value, *arguments[1:], **options))
        if function in (np.array, np.stack):
            axis = options.get("axis", 0)
            return _joined(tape, [np.expand_dims(each, axis) for each in arguments[0]], axis)
        if function in (np.concatenate, np.hstack):
            return _joined(tape, arguments[0], options.get("axis", int(function is np.hstack)))
        if function in _FIXED_SHAPE:
            return _recorded(tape, function, *arguments, **options)
        return function(*_mapped(np.asarray, arguments), **options)

    def _reduce(self, ufunc: np.ufunc, axis: int | None = None, keepdims: bool = False) -> Any:
        return _reduction(ufunc, self, axis, keepdims)

    def _method(self, name: str, *arguments: Any, **options: Any) -> "Traced":
        return _recorded(self.tape, getattr(np.ndarray, name), self, *arguments, **options)

    sum = partialmethod(_reduce, np.add)
    max = partialmethod(_reduce, np.maximum)
    argmin = partialmethod(_method, "argmin")

    def take(self, indices: np.ndarray, axis: int) -> "Traced":
        if self.constant or type(indices) is not np.ndarray:
            return self._method("take", indices, axis)
        result = empty(self.tape, self.value.take(indices, axis))
        indices = self.tape.constant(indices)
        self.tape.call(np.ndarray.take, self.value, indices, axis, result.value, "wrap")
        return result

    def clip(self, low: Any, high: Any) -> Any:
        return np.minimum(np.maximum(self, low), high)


@dataclass(frozen=True)
class Opaque:
    """An input that only primitives can read, so that no path depends on it."""

    tape: Tape
    value: np.ndarray


def primitive(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Marks a function as one call, into which tracing does not look.

    It must change nothing, and return one array whose shape and type do not depend on values.
    """

    @wraps(function)
    def call(*arguments: Any) -> Any:
        for each in arguments:
            if isinstance(each, Traced | Opaque):
                return _recorded(each.tape, function, *arguments, copy_constants=False)
        return function(*arguments)  # type: ignore[call-arg]

    return call  # type: ignore[return-value]


def speculate(*arrays: np.ndarray) -> None:
    """A hint that each array is nearly always all zero, or all true. It changes no result.

    A traced path is then specialised for that, and most uses of the array need no call.
    """
    for each in arrays:
        if isinstance(each, Traced) and not each._has_bytes(0) and each.dtype == bool:
            each._has_bytes(1)


def _recorded(
    tape: Tape, function: Callable, *arguments: Any, copy_constants: bool = True, **options: Any
) -> Traced:
    """The result of any function that has no effects."""
    value = np.asarray(function(*_values(arguments), **options))
    if _are_constant(arguments):
        return _constant(tape, value)
    result = empty(tape, value)
    out, given = result.value, _operands(tape, arguments, copy_constants)

    def call() -> None:
        out[...] = function(*given, **options)

    tape.call(call)
    return result


def kept(tape: Tape, structure: Any) -> Any:
    """Replaces each array by memory that still has its present values at the end of the path."""
    copies = _mapped(Traced.copy, structure)
    _mapped(lambda each: tape.pin(each._cell[0]), copies)
    return _operands(tape, copies)


def _elementwise(tape: Tape, ufunc: np.ufunc, inputs: Sequence[Any]) -> Traced:
    values = _values(inputs)
    value, common = np.asarray(ufunc(*values)), np.result_type(*values)
    logical = ufunc in (np.bitwise_and, np.bitwise_or)
    if len(inputs) == 2 and (common == np.bool_ or not logical):
        for side in (1, 0) if ufunc in _COMMUTATIVE else (1,):
            if _are_constant(inputs[side]):
                other = inputs[1 - side]
                if ufunc in _NEUTRAL and np.all(values[side] == _NEUTRAL[ufunc]):
                    return _converted(tape, other, value.shape, value.dtype)
                decides = ufunc in _ABSORBING and np.all(values[side] == _ABSORBING[ufunc])
                if decides and other.dtype == bool:
                    return _constant(tape, value)
    result = empty(tape, value)
    operands = [_operand(tape, each, value.shape, common) for each in inputs]
    tape.call(ufunc, *operands, result.value.squeeze())
    return result


def _where(tape: Tape, mask: Any, chosen: Any, other: Any) -> Traced:
    flags, *values = _values((mask, chosen, other))
    value = np.where(flags, *values)
    if _are_constant(mask) and np.all(flags) == np.any(flags):
        return _converted(tape, chosen if np.all(flags) else other, value.shape, value.dtype)
    if _are_constant((mask, chosen, other)):
        return _constant(tape, value)
    result = empty(tape, value)
    _copy(tape, result.value, other)
    chosen = chosen.astype(value.dtype) if isinstance(chosen, Traced) else chosen
    _copy_where(tape, result.value, mask, chosen)
    return result


def _reduction(ufunc: np.ufunc, array: Traced, axis: int | None, keepdims: bool = False) -> Traced:
    value = np.asarray(ufunc.reduce(array.value, axis, keepdims=keepdims))
    if array.constant:
        return _constant(array.tape, value)
    if value.size == array.size:
        return array.astype(value.dtype).reshape(value.shape)
    result = empty(array.tape, value)
    array.tape.call(ufunc.reduce, array.value, axis, None, result.value, keepdims)
    return result


def _product(tape: Tape, left: Any, right: Any) -> Traced:
    result = empty(tape, value := np.matmul(*_values((left, right))))
    left, right = _operands(tape, (left, right))
    # `dot` starts several times faster than `matmul`, and is the same for plain matrices.
    plain = max(left.ndim, right.ndim) == 2 and value.dtype.kind == "f"
    tape.call(np.ndarray.dot if plain else np.matmul, left, right, result.value)
    return result


def _joined(tape: Tape, parts: Sequence[Any], axis: int) -> Traced:
    value = np.concatenate(_values(parts), axis)
    if _are_constant(parts):
        return _constant(tape, value)
    result, ends = empty(tape, value), np.cumsum([each.shape[axis] for each in parts])
    for target, part in zip(np.split(result.value, ends[:-1], axis), parts, strict=True):
        _copy(tape, target, part)
    return result


def _converted(tape: Tape, source: Any, shape: tuple[int, ...], dtype: Any) -> Traced:
    """A new array with the values of `source`."""
    value = np.empty(shape, dtype)
    value[...] = _values(source)
    if _are_constant(source):
        return _constant(tape, value)
    if (source.size, source.dtype) == (value.size, dtype) and source.value.flags.c_contiguous:
        (block := source._cell[0]).shared = True
        return Traced(tape, [block], source.value.reshape(shape))
    _copy(tape, (result := empty(tape, value)).value, source)
    return result


def _constant(tape: Tape, value: np.ndarray) -> Traced:
    return Traced.of(tape, np.array(value, order="C"), constant=True)


def empty(tape: Tape, value: np.ndarray) -> Traced:
    """An array for a call to write, with the shape and type of `value`."""
    block = tape.block(value.nbytes)
    return Traced(tape, [block], np.ndarray(value.shape, value.dtype, block.data))


def _copy(tape: Tape, target: np.ndarray, source: Any) -> None:
    source = _operand(tape, source, target.shape, target.dtype)
    tape.call(assign, target.squeeze(), source)


def _copy_where(tape: Tape, target: np.ndarray, mask: Any, source: Any) -> None:
    if (flags := _operands(tape, mask)).size != target.size:
        flags = np.broadcast_to(flags, target.shape)
    source = _operand(tape, source, target.shape, target.dtype)
    tape.call(np.putmask, target.squeeze(), flags.squeeze(), source)


def _operand(tape: Tape, each: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An input for a result of `shape`, squeezed. NumPy has a fast path for operands of one type
    that are scalars or have the result's own shape, so constants are put in that form."""
    value = np.asarray(_values(each))
    if constant := _are_constant(each):
        value = value.astype(dtype)
    if 1 != value.size != math.prod(shape):
        value = np.broadcast_to(value, shape)
    return tape.constant(value.squeeze()) if constant else value.squeeze()


def _operands(tape: Tape, structure: Any, copy_constants: bool = True) -> Any:
    def operand(each: Any) -> np.ndarray:
        if isinstance(each, np.ndarray):
            return tape.constant(each) if copy_constants else each
        return tape.constant(each.value) if _are_constant(each) else each.value

    return _mapped(operand, structure, (Traced, Opaque, np.ndarray))


def _values(structure: Any) -> Any:
    return _mapped(lambda each: each.value, structure, (Traced, Opaque))


def _mapped(function: Callable, structure: Any, kinds: tuple[type, ...] = (Traced,)) -> Any:
    if isinstance(structure, tuple | list):
        return tuple(_mapped(function, each, kinds) for each in structure)
    return function(structure) if isinstance(structure, kinds) else structure


def _are_constant(structure: Any) -> bool:
    if isinstance(structure, tuple | list):
        return all(map(_are_constant, structure))
    return structure.constant if isinstance(structure, Traced) else type(structure) is not Opaque


def _index(key: Any) -> tuple:
    """With an ellipsis, so that even a single element comes as a view."""
    key = key if isinstance(key, tuple) else (key,)
    return key if any(each is ... for each in key) else (*key, ...)


def _is_basic(key: tuple) -> bool:
    return all(isinstance(each, int | slice | None) or each is ... for each in key)
