"""Runs a stage of the engine on a lone frame, by replaying calls that it has recorded.

See `edge.tracing` for why. A frame follows the tree of recorded paths from guard to guard. If it
reaches an end, the state is updated and the result is ready. If it leaves the tree, nothing has
changed yet, and the stage runs in the ordinary way. A path that keeps being taken is recorded.
"""

import operator
from collections import Counter, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Any, TypeVar

import numpy as np

from edge.batch import Batch
from edge.engine.settings import JitSettings
from edge.tracing.arrays import Opaque, Traced, kept, primitive, speculate
from edge.tracing.tape import Segment, Tape

COUNTED_OUTCOMES = 64  # of one guard, which bounds the memory where they never repeat

_Record = TypeVar("_Record")


def copied(record: _Record) -> _Record:
    """A dataclass with a copy of each field that is not None."""
    return type(record)(*[each if each is None else each.copy() for each in vars(record).values()])


@dataclass
class _Tree:
    root: Segment
    inputs: list[Any]  # the buffers from which its calls read the arguments' fields


class Jit:
    """`stage(batch, *records)` returns a tuple of records.

    A record is a dataclass. Each field is None, a list of events, or an array whose shape is the
    same for every frame. Frames with events are not replayed.
    """

    def __init__(self, stage: Callable[..., tuple], settings: JitSettings) -> None:
        self._stage, self._settings = stage, settings
        self.hits = self.misses = 0  # frames that were replayed, and the others
        self._asset, self._profile = np.zeros(1, np.intp), np.zeros(1, np.intp)
        self.clear()

    def clear(self) -> None:
        """Forgets all paths. Call it when the stage changes other than by its state in `Memory`."""
        self._trees: dict[Hashable, _Tree] = {}
        self._constants: dict[Hashable, np.ndarray] = {}
        self._size = self._missed_when_full = 0

    def __call__(self, batch: Batch, *records: Any) -> tuple:
        """The stage's result for a batch of one frame. The next call may overwrite its arrays."""
        fields = [each for record in records for each in vars(record).values()]
        key = tuple([getattr(each, "dtype", None) for each in fields])
        if not (tree := self._trees.get(key)):
            inputs = [each.copy() if type(each) is np.ndarray else None for each in fields]
            tree = self._trees[key] = _Tree(Segment(), inputs)
        for buffer, each in zip(tree.inputs, fields, strict=True):
            if buffer is not None:
                buffer[...] = each
            elif each:
                return self._missed(batch, records)
        self._asset[...], self._profile[0] = batch.assets, batch.profiles or 0

        segment = tree.root
        while True:
            deque(starmap(operator.call, segment.calls), 0)
            if segment.result:
                self.hits += 1
                return segment.result
            outcome = segment.guard and segment.guard()
            if outcome not in segment.branches:
                break
            segment = segment.branches[outcome]
        if not segment.untraceable and self._is_worth_recording(segment.misses, outcome):
            self._record(tree, batch, records)
        return self._missed(batch, records)

    def _missed(self, batch: Batch, records: Sequence[Any]) -> tuple:
        self.misses += 1
        return self._stage(batch, *map(copied, records))  # they may be another stage's buffers

    def _is_worth_recording(self, misses: Counter[Hashable], outcome: Hashable) -> bool:
        if self._size >= self._settings.size:
            self._missed_when_full += 1
            if self._missed_when_full >= self._settings.renew_after:
                self.clear()
            return False
        if len(misses) > COUNTED_OUTCOMES:
            misses.clear()
        misses[outcome] += 1
        return misses[outcome] >= self._settings.misses

    def _record(self, tree: _Tree, batch: Batch, records: Sequence[Any]) -> None:
        tape, inputs = Tape(tree.root, self._constants), iter(tree.inputs)
        profiles = None if batch.profiles is None else Traced.of(tape, self._profile)
        traced = _TracedBatch(tape, self._asset, profiles)

        def stand_in(name: str, field: Any) -> Any:
            if (buffer := next(inputs)) is None:
                return field if field is None else []
            return traced.assets if name == "assets" else Traced.of(tape, buffer)

        arguments = [type(each)(*starmap(stand_in, vars(each).items())) for each in records]
        try:
            result = self._stage(traced, *arguments)
        # Tracing changes no state, so whatever has stopped it, the ordinary stage can take over.
        except Exception:
            tape.segment.calls, tape.segment.untraceable = [], True
        else:
            tape.segment.result = tuple(_kept(tape, each) for each in result)
            traced.commit()
        self._size += tape.size


class _TracedBatch(Batch):
    """One frame. What it stores and defers takes effect at the end of the path, past all guards."""

    traced = True

    def __init__(self, tape: Tape, asset: np.ndarray, profiles: Any) -> None:
        self.assets = Opaque(tape, asset)  # type: ignore[assignment]
        self.profiles, self.size, self.depth = profiles, 1, 1
        self._tape, self._asset = tape, asset
        self._present: dict[int, Any] = {}  # the asset's row, by the id of each state array
        self._stored: dict[int, np.ndarray] = {}  # the arrays in which that has changed
        self._deferred: list[tuple] = []

    def read(self, state: np.ndarray) -> np.ndarray:
        if id(state) not in self._present:
            row = np.ndarray((1, *state.shape[1:]), state.dtype, self._tape.buffer(state[0].nbytes))
            self._tape.call(state.take, self._asset, 0, row, "clip")
            self._present[id(state)] = Traced.of(self._tape, row)
            if state.itemsize == 1:  # flags and severities
                speculate(self._present[id(state)])
        return self._present[id(state)].copy()

    def pick(self, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        return rows[:, 0] if rows.shape[1] == 1 else _pick(rows, places)

    def read_at(self, state: np.ndarray, places: np.ndarray) -> np.ndarray:
        return self.pick(self.read(state), places)

    def keep_last(self, state: np.ndarray, rows: np.ndarray) -> None:
        row = Traced.of(self._tape, np.zeros((1, *state.shape[1:]), state.dtype), constant=True)
        row[...] = rows
        self._present[id(state)], self._stored[id(state)] = row, state

    def defer(self, effect: Callable[..., None], *arrays: np.ndarray) -> None:
        self._deferred.append((_deferred, effect, self._asset, *kept(self._tape, arrays)))

    def commit(self) -> None:
        """Records the stores, and the deferred effects."""
        asset = self._asset.reshape(())
        for key, state in self._stored.items():
            self._tape.append(
                operator.setitem, state, asset, kept(self._tape, self._present[key][0])
            )
        for call in self._deferred:
            self._tape.append(*call)


def _kept(tape: Tape, record: Any) -> Any:
    return type(record)(*(f if type(f) is list else kept(tape, f) for f in vars(record).values()))


@primitive
def _pick(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    return rows[:, places.item()]


def _deferred(effect: Callable[..., None], asset: np.ndarray, *arrays: np.ndarray) -> None:
    effect(Batch(asset), *arrays)
