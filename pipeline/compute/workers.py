"""The threads that kernels run on."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")

THREADS = int(os.environ.get("PRISMD_THREADS", 0)) or min(len(os.sched_getaffinity(0)), 16)


@cache
def pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since threads don't survive a fork."""
    return ThreadPoolExecutor(THREADS, "worker")


def in_parallel(work: Callable[[Job], Outcome], jobs: Iterable[Job]) -> Iterator[Outcome]:
    """Like `map`, on the shared pool and only a few jobs ahead. `work` must not call this.

    Choose the jobs without regard to `THREADS`, so that results don't depend on it.
    """
    running: deque[Future[Outcome]] = deque()
    for job in jobs:
        running.append(pool(os.getpid()).submit(work, job))
        if len(running) > 2 * THREADS:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (it brings a BLAS of its own, which must be loaded to be found)

    return ThreadpoolController()


def single_threaded_blas() -> AbstractContextManager[object]:
    """BLAS threads spin against ours, and their number changes the last bits of a result."""
    limit: AbstractContextManager[object] = _libraries().limit(limits=1, user_api="blas")
    return limit
