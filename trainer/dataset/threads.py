"""Threads in training: one for the linear algebra library (BLAS), and several for separate tasks.

BLAS's default is a thread for each core. Those threads spin while they wait for one another, so two
trainings on one workstation become several times slower, while one alone gains little. Threads also
change the order of sums, and with it the rounding, so one seed would give a different model on a
machine with more cores. docs/benchmarks/speed.md has the measurements.

Tasks that share no state, such as two fits, have neither fault when they run side by side.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")
Other = TypeVar("Other")

MAX_THREADS = 4  # more would mostly wait for Python's global lock, and each needs memory

# The limit applies to the whole process. When several Python threads need it at once, the first to
# enter sets it and the last to leave restores it.
_lock = threading.Lock()
_limit = ExitStack()
_users = 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """A context or a decorator. The caller's setting is restored afterwards."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(threadpool_limits(1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()


_task_threads = ContextVar("task_threads", default=1)


@contextmanager
def task_threads(count: int | None = None) -> Iterator[None]:
    """A context or a decorator, within which `parallel_map` uses `count` threads, or one per core.

    Elsewhere it uses one, as it should in a fleet's worker processes, which fill the cores already.
    """
    import joblib  # slow to import, and a replay has no other use for it

    token = _task_threads.set(count or min(joblib.cpu_count(), MAX_THREADS))
    try:
        yield
    finally:
        _task_threads.reset(token)


def parallel_map(task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """The result for each item, in order. A task that draws random numbers needs its own generator.

    A `parallel_map` within a task starts no further threads.
    """
    if (threads := _task_threads.get()) == 1:
        return list(map(task, items))
    # The caller is one of the threads, because each new one holds on to memory of its own.
    # It works from the last item backwards, on those that the pool has not yet begun.
    with task_threads(1), ThreadPoolExecutor(threads - 1) as pool:
        futures = {pool.submit(task, item): item for item in items}
        own = {future: task(futures[future]) for future in reversed(futures) if future.cancel()}
        return [own[future] if future in own else future.result() for future in futures]


def side_by_side(first: Callable[[], Result], second: Callable[[], Other]) -> tuple[Result, Other]:
    """The results of two different tasks, which run as in `parallel_map`."""
    results: list[Any] = parallel_map(lambda task: task(), (first, second))
    return results[0], results[1]
