"""Sharing the rows of an image among the worker threads."""

from collections.abc import Callable
from itertools import pairwise

from prismd.pipeline.compute.workers import Outcome, together

BAND_PIXELS = 700_000
MIN_SHARED_PIXELS = 1 << 17
"""Less is done sooner than another thread wakes."""


def in_bands(work: Callable[[int, int], Outcome], rows: int, columns: int) -> list[Outcome]:
    """work(top, bottom) for an even number of equal bands, which depends on the size alone."""
    if rows * columns <= MIN_SHARED_PIXELS:
        return [work(0, rows)]
    count = min(2 * -(-rows * columns // (2 * BAND_PIXELS)), rows)
    bands = iter([*pairwise(rows * band // count for band in range(count + 1))])

    def take_turns() -> dict[int, Outcome]:
        """Handing out the bands one by one would wake the calling thread for each."""
        return {top: work(top, bottom) for top, bottom in bands}

    shares = together(take_turns, count)
    done = {top: outcome for share in shares for top, outcome in share.items()}
    return [done[top] for top in sorted(done)]
