"""Runs the engine's stages on a lone frame, by replaying calls that it has recorded.

See `edge.tracing` for why. In each stage, a frame follows the tree of recorded paths. If it reaches
an end, the state is updated and the result is ready. If it leaves the tree, nothing has changed
yet, and the stage runs in the ordinary way. A path that keeps being taken is recorded.
"""

import operator
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from edge.batch import Batch
from edge.engine.settings import JitSettings
from edge.tracing.arrays import Opaque, Traced, empty, kept, speculate
from edge.tracing.program import Program, assign
from edge.tracing.tape import END, START, UNTRACEABLE, Exit, Tape, Trace

COUNTED_EXITS = 64  # of one trace, which bounds the memory where outcomes never repeat

_Record = TypeVar("_Record")


@dataclass
class _Tree:
    """A stage's paths for one kind of arguments."""

    arguments: tuple  # the records from whose arrays the paths read
    root: Trace = field(default_factory=Trace)


class Jit:
    """Each `stage(batch, *records)` returns a tuple of records, which the next one is given.

    A record is a dataclass. Each field is None, a list of events, or an array whose shape is the
    same for every frame. Frames with events are not replayed.
    """

    def __init__(self, stages: Sequence[Callable[..., tuple]], settings: JitSettings) -> None:
        self._stages, self._settings = stages, settings
        self.frames = 0
        self.hits = [0] * len(stages)  # the frames that each stage has replayed
        self._asset, self._profile = np.zeros(1, np.intp), np.zeros(1, np.intp)
        self.clear()

    def clear(self) -> None:
        """Forgets all paths. Call it when a stage changes other than by its state in `Memory`."""
        self._trees: dict[Hashable, _Tree] = {}
        self._program, self._missed_when_full = Program(), 0

    def __call__(self, batch: Batch, *records: Any) -> tuple:
        """The last stage's result for a batch of one frame."""
        if self._missed_when_full >= self._settings.renew_after:
            self.clear()
        self.frames += 1
        self._asset[...], self._profile[0] = batch.assets, batch.profiles or 0
        tree = None
        for number, stage in enumerate(self._stages):
            tree = tree or self._entered(number, records)
            if tree := tree and self._replayed(number, tree, batch):
                self.hits[number] += 1
                records = tree.arguments
            else:
                records = stage(batch, *map(_copied, records))
        return tuple(map(_copied, records)) if tree else records

    def _tree(self, number: int, records: Sequence[Any]) -> _Tree:
        key = number, *[getattr(each, "dtype", None) for each in _fields(records)]
        if key not in self._trees:
            blanks = (type(each)(*map(_blank, vars(each).values())) for each in records)
            self._trees[key] = _Tree(tuple(blanks))
        return self._trees[key]

    def _entered(self, number: int, records: Sequence[Any]) -> _Tree | None:
        """The stage's tree, with these records as its arguments. None if they have events."""
        tree = self._tree(number, records)
        for target, each in zip(_fields(tree.arguments), _fields(records), strict=True):
            if type(target) is np.ndarray:
                target[...] = each
            elif each:
                return None
        return tree

    def _replayed(self, number: int, tree: _Tree, batch: Batch) -> _Tree | None:
        """The next stage's tree, with the result as its arguments. None if there is no path."""
        trace, side_exit = tree.root, START
        while side_exit in trace.branches:
            trace = trace.branches[side_exit]
            if (side_exit := trace.run()) == END:
                return trace.result
        if side_exit != UNTRACEABLE and self._is_worth_recording(trace.misses, side_exit):
            self._record(number, tree, batch)
        return None

    def _is_worth_recording(self, misses: Counter[Exit], side_exit: Exit) -> bool:
        if self._program.size >= self._settings.size:
            self._missed_when_full += 1
            return False
        if len(misses) > COUNTED_EXITS:
            misses.clear()
        misses[side_exit] += 1
        return misses[side_exit] >= self._settings.misses

    def _record(self, number: int, tree: _Tree, batch: Batch) -> None:
        tape = Tape(tree.root, self._program)
        profiles = None if batch.profiles is None else Traced.of(tape, self._profile)
        traced = _TracedBatch(tape, self._asset, profiles)
        try:
            records = self._stages[number](traced, *(_traced(tape, r) for r in tree.arguments))
        # Tracing changes no state, so whatever has stopped it, the ordinary stage can take over.
        except Exception:
            tape.finish(None)
            return
        records = tuple(_kept(tape, each) for each in records)
        traced.commit()
        if number + 1 == len(self._stages):
            tape.finish(_Tree(records))
            return
        following = self._tree(number + 1, records)
        for target, each in zip(_fields(following.arguments), _fields(records), strict=True):
            if type(target) is np.ndarray:
                tape.append(assign, target, each)
        tape.finish(following)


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
            self._present[id(state)] = row = empty(self._tape, state[:1])
            self._tape.call(np.ndarray.take, state, self._asset, 0, row.value, "clip")
            if state.itemsize == 1:  # flags and severities
                speculate(row)  # type: ignore[arg-type]
        return self._present[id(state)].copy()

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
            row = kept(self._tape, self._present[key][0])
            self._tape.append(operator.setitem, state, asset, row)
        for call in self._deferred:
            self._tape.append(*call)


def _fields(records: Sequence[Any]) -> list[Any]:
    return [each for record in records for each in vars(record).values()]


def _copied(record: _Record) -> _Record:
    return type(record)(*[each if each is None else each.copy() for each in vars(record).values()])


def _blank(each: Any) -> Any:
    """A new field of the same kind."""
    if each is None:
        return None
    return [] if type(each) is list else np.zeros(each.shape, each.dtype)


def _traced(tape: Tape, record: Any) -> Any:
    fields = vars(record).values()
    return type(record)(
        *(Traced.of(tape, f) if type(f) is np.ndarray else _blank(f) for f in fields)
    )


def _kept(tape: Tape, record: Any) -> Any:
    return type(record)(*(f if type(f) is list else kept(tape, f) for f in vars(record).values()))


def _deferred(effect: Callable[..., None], asset: np.ndarray, *arrays: np.ndarray) -> None:
    effect(Batch(asset), *arrays)
