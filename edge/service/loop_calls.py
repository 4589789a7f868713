"""Lets other threads have a function called by the gateway's loop, which owns all its state."""

import socket
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class LoopCalls:
    """A queue of calls that the loop makes between two steps. A byte to `waker` ends its wait."""

    def __init__(self, waker: socket.socket) -> None:
        self._waker = waker
        self._queue: SimpleQueue[tuple[Callable[[], Any], Future]] = SimpleQueue()

    def submit(self, function: Callable[[], T]) -> "Future[T]":
        """For any thread but the loop's."""
        future: Future[T] = Future()
        self._queue.put((function, future))
        with suppress(OSError):  # it is full, so the loop will wake anyway, or closed
            self._waker.send(b"\0")
        return future

    def run_waiting(self) -> None:
        """For the loop. Calls that are submitted meanwhile wait for its next pass."""
        for _ in range(self._queue.qsize()):
            function, future = self._queue.get()
            future.set_result(function())
