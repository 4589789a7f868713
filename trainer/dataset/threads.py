"""Running the linear algebra library (BLAS) on one thread.

Its default is a thread for each core. Those threads spin while they wait for one another, so two
trainings on one workstation become several times slower, while one alone gains little. Threads also
change the order of sums, and with it the rounding, so one seed would give a different model on a
machine with more cores. docs/benchmarks/training-speed.md has the measurements.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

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
