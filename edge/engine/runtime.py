"""Runs a .tflite model with LiteRT or its predecessor tflite-runtime, whichever is installed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from edge.errors import InputError
from edge.tracing.arrays import primitive

try:
    from ai_edge_litert.interpreter import Interpreter
except ImportError:
    # On ARM this import flushes tiny floats to zero, and NumPy warns if it measures them after.
    np.finfo(np.float32), np.finfo(np.float64)
    from tflite_runtime.interpreter import Interpreter

# Resizing an interpreter costs more than running it, so each of these batch sizes has its own,
# and rows are padded to fit. Beyond 64 rows a call the cost per row hardly falls.
BATCH_SIZES = (1, 8, 64)
STDERR = 2


class Model:
    """A function from float32 [B, inputs] to float32 [B, outputs], for one thread at a time."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        try:
            with _silenced():
                single = _Runner(content, BATCH_SIZES[0])
        except (ValueError, RuntimeError) as error:
            cause = " ".join(str(error).split())
            raise InputError(f"the model cannot be loaded ({cause}); train it again") from error
        self._runners = {BATCH_SIZES[0]: single}
        self.inputs, self.outputs = single.inputs, single.outputs

    @primitive
    def __call__(self, rows: np.ndarray) -> np.ndarray:
        largest = BATCH_SIZES[-1]
        if len(rows) <= largest:
            return self._run(rows)
        results = np.empty((len(rows), self.outputs), np.float32)
        for start in range(0, len(rows), largest):
            results[start : start + largest] = self._run(rows[start : start + largest])
        return results

    def _run(self, rows: np.ndarray) -> np.ndarray:
        for size in BATCH_SIZES:
            if size >= len(rows):
                break
        if size not in self._runners:
            self._runners[size] = _Runner(self._content, size)
        return self._runners[size](rows)


class _Runner:
    """An interpreter for up to `size` rows."""

    def __init__(self, content: bytes, size: int) -> None:
        self._interpreter = Interpreter(model_content=content, num_threads=1)
        (source,) = self._interpreter.get_input_details()
        (result,) = self._interpreter.get_output_details()
        (_, self.inputs), (_, self.outputs) = source["shape"].tolist(), result["shape"].tolist()
        self._source, self._result = source["index"], result["index"]
        self._padded = np.zeros((size, self.inputs), np.float32)
        self._interpreter.resize_tensor_input(self._source, self._padded.shape)
        self._interpreter.allocate_tensors()

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        self._padded[: len(rows)] = rows
        self._interpreter.set_tensor(self._source, self._padded)
        self._interpreter.invoke()
        return self._interpreter.get_tensor(self._result)[: len(rows)]


@contextmanager
def _silenced() -> Iterator[None]:
    """The runtime announces itself once, from C++, on standard error. No setting turns that off."""
    saved = os.dup(STDERR)
    nowhere = os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(nowhere, STDERR)
        yield
    finally:
        os.dup2(saved, STDERR)
        os.close(saved)
        os.close(nowhere)
