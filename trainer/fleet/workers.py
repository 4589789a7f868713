"""Spreads work over this machine's cores with joblib, or over a Dask cluster behind joblib."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import joblib

from edge.errors import InputError
from trainer.dataset.threads import one_blas_thread

ATTEMPTS = 3  # in a row that end in a dead worker, before the work is given up
CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Workers:
    """Runs a function on many items. By default, in a process for each core."""

    backend: str = "loky"
    deaths: tuple[type[BaseException], ...] = (BrokenProcessPool,)  # how a dead worker shows

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """The results in the order of the items. What a dead worker left undone is done again."""
        waiting, failures = list(items), 0
        while waiting:
            done = 0
            try:
                for result in self._run(function, waiting):
                    done, failures = done + 1, 0
                    yield result
            except self.deaths:
                failures += 1
                if failures == ATTEMPTS:
                    raise InputError(
                        f"a worker process died {ATTEMPTS} times at the same step; "
                        "it may have too little memory for one asset"
                    ) from None
            waiting = waiting[done:]

    def _run(self, function: Callable[[Any], Any], items: list[Any]) -> Iterable[Any]:
        if len(items) == 1 and self.backend == "loky":
            return [_call(function, items[0])]
        with joblib.parallel_config(self.backend):
            parallel = joblib.Parallel(-1, return_as="generator", batch_size=1, max_nbytes=None)
            return parallel(joblib.delayed(_call)(function, item) for item in items)


@contextmanager
def workers_at(scheduler: str | None) -> Iterator[Workers]:
    """The workers of the Dask scheduler at this address, or else this machine's cores."""
    if scheduler is None:
        yield Workers()
        return
    try:
        import dask.config
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError('--scheduler needs Dask: install "softgauge[trainer,cluster]"') from None
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"--scheduler {scheduler}: cannot connect ({error})") from None
    # The sample is sent to the workers on purpose, and its size is bounded.
    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 GB"}):
        try:
            client.wait_for_workers(1, CONNECT_SECONDS)
        except TimeoutError:
            raise InputError(f"--scheduler {scheduler}: it has no workers") from None
        yield Workers("dask", (KilledWorker, CancelledError))


def _call(function: Callable[[Any], Any], item: Any) -> Any:
    # With one thread, sums are rounded alike on every worker.
    with one_blas_thread():
        return function(item)
