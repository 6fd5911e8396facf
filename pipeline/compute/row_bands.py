"""Sharing the rows of an image among the worker threads."""

import os
from collections.abc import Callable
from itertools import pairwise

from prismd.pipeline.compute.workers import THREADS, Outcome, pool

BAND_PIXELS = 700_000
MIN_SHARED_PIXELS = 1 << 17
"""Less is done sooner than another thread wakes."""


def in_bands(work: Callable[[int, int], Outcome], rows: int, columns: int) -> list[Outcome]:
    """work(top, bottom) for an even number of equal bands, which depends on the size alone."""
    if rows * columns <= MIN_SHARED_PIXELS:
        return [work(0, rows)]
    count = min(2 * -(-rows * columns // (2 * BAND_PIXELS)), rows)
    bands = iter([*pairwise(rows * band // count for band in range(count + 1))])

    done: dict[int, Outcome] = {}

    def take_turns() -> None:
        """Handing out the bands one by one would wake the calling thread for each."""
        for top, bottom in bands:
            done[top] = work(top, bottom)

    others = [pool(os.getpid()).submit(take_turns) for _ in range(min(count, THREADS) - 1)]
    take_turns()
    for each in others:
        if not each.cancel():  # one that has not woken yet is not waited for
            each.result()
    return [done[top] for top in sorted(done)]
