"""Passes over many lines at once, in parallel and in bounded memory."""

from collections.abc import Callable, Iterator
from threading import local
from typing import TypeVar

import numpy as np

from prismd.formats.cube import LazyLines, Lines
from prismd.messages import Array
from prismd.pipeline.compute.workers import in_parallel
from prismd.pipeline.spectral.background import RUNS, BackgroundStats
from prismd.pipeline.spectral.bands import spread
from prismd.pipeline.spectral.pixels import Basis, PixelBlock, round_up
from prismd.pipeline.spectral.scored import Scored
from prismd.progress import progress

Outcome = TypeVar("Outcome")
Blocks = Iterator[PixelBlock]

BLOCK_VALUES = 160_000
"""So many stay in the L2 cache."""
LEAST_BLOCK_PIXELS, MOST_BLOCK_PIXELS = 640, 8_192
JOB_BLOCKS = 20
SMALL_VALUES = 400_000
"""Up to so many, sharing the work between threads costs more than it saves."""
MAX_STRIDE = 8
PIXELS_PER_BAND = 100
"""Enough for a first background."""


def each_stretch(
    data: Lines, basis: Basis, title: str, work: Callable[[Blocks], Outcome], planes: int = 0
) -> Iterator[Outcome]:
    """Give `work` the blocks of each stretch of lines, and yield its outcomes in order.

    Where it makes many `planes` of each block, the stretches are shorter.
    """
    lines, samples, _ = data.shape
    capacity = max(BLOCK_VALUES // (basis.rows + planes) // 32 * 32, LEAST_BLOCK_PIXELS)
    capacity = min(capacity, MOST_BLOCK_PIXELS, lines * samples)
    rows, pieces = max(1, capacity // samples), -(-samples // capacity)
    columns = round_up(-(-samples // pieces), 32)
    step = rows * max(1, min(JOB_BLOCKS // pieces, -(-lines // rows // 4)))
    if lines * samples * basis.rows <= SMALL_VALUES:
        step = lines
    buffers = local()

    def blocks(first: int) -> Blocks:
        if not hasattr(buffers, "block"):
            buffers.block = PixelBlock(basis, capacity)
        stretch = data[first : first + step]
        for y in range(0, len(stretch), rows):
            for x in range(0, samples, columns):
                yield buffers.block.fill(stretch[y : y + rows, x : x + columns])

    if step >= lines:
        yield work(blocks(0))
        return
    with progress(title, lines) as bar:
        for outcome in in_parallel(lambda first: work(blocks(first)), range(0, lines, step)):
            bar.update(min(step, lines - bar.n))
            yield outcome


def score_each(
    data: Lines, basis: Basis, scorer: Callable[[PixelBlock], Scored], planes: int = 0
) -> Iterator[Scored]:
    """For a method that judges each pixel by itself."""
    return each_stretch(data, basis, "scoring", lambda b: Scored.join([*map(scorer, b)]), planes)


def learn_ground(
    data: Lines,
    basis: Basis,
    prepare: Callable[[PixelBlock], None] | None = None,
    local: bool = False,
    sampled: bool = True,
    exact: bool = False,
) -> BackgroundStats:
    """From all valid pixels, as `prepare` leaves them. Only a `sampled` one has a `sample`."""
    lines, samples, _ = data.shape
    ground = BackgroundStats(basis, samples, local)

    def work(blocks: Blocks) -> Array:
        sums = basis.empty_sums()
        for block in blocks:
            if prepare:
                prepare(block)
            ground.add(block, sums, exact)
        return sums

    for part in each_stretch(data, basis, "learning the background", work):
        ground.sums += part
    if sampled:
        block = PixelBlock(basis, samples)
        for turn, y in enumerate(spread(lines, RUNS)):
            ground.keep(ground.cut_run(block.fill(data[y : y + 1]), 0, turn))
    return ground


def learn_enough(
    data: Lines, basis: Basis, pixels: int, local: bool
) -> tuple[BackgroundStats, Lines]:
    """From so many pixels or more, in evenly spread lines, which are returned too."""
    stride = min(data.shape[0] * data.shape[1] // pixels, MAX_STRIDE)
    if stride > 1:
        some = _strided(data, stride)
        ground = learn_ground(some, basis, local=local, sampled=local)
        if ground.sums[0, 0] >= pixels / 4:  # else they are mostly without data
            return ground, some
    return learn_ground(data, basis, local=local, sampled=local), data


def _strided(data: Lines, stride: int) -> Lines:
    if isinstance(data, np.ndarray):
        return data[::stride]
    rows = range(0, data.shape[0], stride)
    shape = len(rows), *data.shape[1:]
    return LazyLines(shape, lambda lines: np.concatenate([data[y : y + 1] for y in rows[lines]]))
