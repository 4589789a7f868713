"""The recording of one path through a function: its calls, their buffers, and its guards.

Wherever the function decides by the data, as in `if mask.any()`, a *guard* notes the outcome.
A later input may take the recorded path only if every guard has the same outcome for it. Paths
share their calls up to the first guard at which they differ, so together they are a tree of
*traces* (Gal and others, 2009): each begins at a side exit of an earlier one.
"""

import weakref
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edge.tracing.program import Program

Exit = tuple[int, Hashable]  # the number of a guard in its trace, and its outcome
START: Exit = (-1, "start")  # by which every input leaves a tree's root
END: Exit = (-1, "end")
UNTRACEABLE: Exit = (-1, "untraceable")  # the end of a path that could not be recorded whole


@dataclass(slots=True, weakref_slot=True)
class Block:
    """The memory of an array and its views. A register is free once its block is unreferenced."""

    data: np.ndarray  # bytes
    constant: bool = False  # it has these values whenever the path is taken
    shared: bool = False  # it stands for several arrays, so it must be copied before it is written


@dataclass(slots=True)
class Trace:
    """Calls and guards, from a side exit to the end of a path."""

    run: Callable[[], Exit] = lambda: START
    outcomes: list[Hashable] = field(default_factory=list)  # that its guards expect
    registers: list[np.ndarray] = field(default_factory=list)  # that its calls write, in order
    branches: dict[Exit, "Trace"] = field(default_factory=dict)
    misses: Counter[Exit] = field(default_factory=Counter)  # exits that had no branch
    result: Any = None


class Tape:
    """Follows the recorded paths from `root`, and records from where the input leaves them."""

    def __init__(self, root: Trace, program: Program) -> None:
        self._program, self._recording = program, False
        self._statements: list[str] = []
        self._guarded = 0  # the number of statements up to and including the last guard
        self._owners: dict[int, weakref.ref[Block]] = {}  # the latest, by the id of each register
        self._pinned: list[Block] = []
        self._leave(root, START)

    def call(self, function: Callable, *arguments: Any) -> None:
        """Makes a call and records it. A ufunc's last argument is its output."""
        if isinstance(function, np.ufunc):
            function(*arguments[:-1], out=arguments[-1])
        else:
            function(*arguments)
        self.append(function, *arguments)

    def append(self, function: Callable, *arguments: Any) -> None:
        """Records a call without making it."""
        if self._recording:
            self._statements.append(self._program.statement(function, arguments))

    def block(self, size: int) -> Block:
        """So many bytes for a call to write. On a recorded trace, they are the same as before."""
        if self._recording:
            free = next(filter(self._is_free, self._program.registers[size]), None)
            self._trace.registers.append(self._program.add_register(size) if free is None else free)
        block = Block(self._trace.registers[self._blocks])
        self._blocks += 1
        self._owners[id(block.data)] = weakref.ref(block)
        return block

    def pin(self, block: Block) -> None:
        """Keeps the block's register from other uses, to the end of the path."""
        self._pinned.append(block)

    def constant(self, array: np.ndarray) -> np.ndarray:
        """A copy that no one will change."""
        return self._program.constant(array) if self._recording else array

    def guard(self, array: np.ndarray, pattern: bytes | None = None) -> Hashable:
        """The array's bytes, or whether they are `pattern`. The rest of the path depends on it."""
        outcome = array.tobytes() if pattern is None else array.tobytes() == pattern
        trace, number, name = self._trace, self._guards, self._program.name
        self._guards += 1
        if self._recording:
            trace.outcomes.append(outcome)
            found = f"{name(array)}.tobytes()"
            if pattern is None:
                test = f"if {found} != {name(outcome)}: return {number}, {found}"
            else:
                differs = "!=" if outcome else "=="
                test = f"if {found} {differs} {name(pattern)}: return {number}, {not outcome}"
            self._statements.append(test)
            self._guarded = len(self._statements)
        elif outcome != trace.outcomes[number]:
            self._leave(trace, (number, outcome))
        return outcome

    def finish(self, result: Any) -> None:
        """Adds the new trace to the tree. `result` is None if the path could not be recorded."""
        if not self._recording:
            return
        if result is None:
            del self._statements[self._guarded :]
        ending = self._program.name(UNTRACEABLE if result is None else END)
        self._trace.run = self._program.compiled([*self._statements, f"return {ending}"])
        self._trace.result = result

    def _leave(self, trace: Trace, side_exit: Exit) -> None:
        self._recording = side_exit not in trace.branches
        self._trace = trace.branches.setdefault(side_exit, Trace())
        self._guards = self._blocks = 0  # of the present trace, so far

    def _is_free(self, register: np.ndarray) -> bool:
        return id(register) not in self._owners or self._owners[id(register)]() is None
