"""A background that follows the flight, forgetting old ground.

The sums are updated, never their inverse, which would drift. A second thread adds lines to them
and refits the filters, while the first goes on scoring. New filters take over at a fixed line, so
the results don't depend on how the threads are timed.
"""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from prismd.messages import Array
from prismd.pipeline.spectral.background import BackgroundStats
from prismd.pipeline.spectral.method import SpectralScene
from prismd.pipeline.spectral.pixels import PixelBlock
from prismd.pipeline.spectral.whole import LEAST_BLOCK_PIXELS

Filters = TypeVar("Filters")

REFRESH_LINES = 32
REFRESH_PIXELS = 16_384
MAX_REFRESH_LINES = 256
"""Over steady ground, narrow lines wait for so many pixels between refreshes, but no longer."""
HANDOVER_LINES = 16
"""How long the second thread has for a refresh."""
CHEAP_PRODUCTS = 4_000_000
"""A line with fewer samples × bands² is learnt sooner than it is handed to a second thread."""
BATCH_PIXELS = 2_560
RUN_LINES = 4
"""One line in so many adds to the ground's sample."""


class _Line(NamedTuple):
    number: int
    stored: Array
    suspects: Array


class RecursiveBackground(Generic[Filters]):
    def __init__(
        self,
        scene: SpectralScene,
        ground: BackgroundStats,
        fit: Callable[[SpectralScene, BackgroundStats], Filters],
        filters: Filters,
        stride: int = 1,
    ) -> None:
        """It starts from these `filters`, and learns from one line in `stride`: 1, 2 or 4."""
        self._scene, self._ground, self._fit, self.filters = scene, ground, fit, filters
        _, samples, bands = scene.data.shape
        # Each thread fills a block of its own: reading a line twice costs less than passing
        # a block from one core's cache to another's.
        capacity = max(samples, LEAST_BLOCK_PIXELS)
        self.block, self._other_block = (
            PixelBlock(ground.basis, capacity, bands) for _ in range(2)
        )
        self._block_lines, self._batch_lines = capacity // samples, BATCH_PIXELS / samples
        self._alone = samples * ground.basis.rows**2 < CHEAP_PRODUCTS
        self._learner = ThreadPoolExecutor(1, "background")
        self._batch: list[_Line] = []
        self._learning: deque[Future[None]] = deque()
        self._refreshed: Callable[[], Filters] | None = None
        self._stride, self._lines, self._refreshed_at = stride, 0, 0
        self._wait = REFRESH_LINES
        self._longest_wait = min(REFRESH_PIXELS // samples, MAX_REFRESH_LINES)

    def load(self, line: Array) -> PixelBlock:
        """The block of (samples, bands), for `filters` to score before it is learnt."""
        if self._refreshed and self._lines == self._refreshed_at + HANDOVER_LINES:
            self.filters = self._refreshed()
        return self.block.fill(line)

    def learn(self, line: Array, suspects: Array, changing: bool) -> None:
        """Take the line that was just loaded. Ground that is `changing` gets the next refresh."""
        self._lines += 1
        if not self._lines % self._stride:
            self._take(_Line(self._lines, line, suspects))
        if changing:
            self._wait = REFRESH_LINES
        if self._lines - self._refreshed_at >= self._wait:
            self._refreshed = self._refresh()
            self._wait = max(min(2 * self._wait, self._longest_wait), REFRESH_LINES)

    def refit(self, scene: SpectralScene) -> None:
        """From now on, use filters for this scene's targets on all that has been learnt."""
        self._scene = scene
        self.filters, self._refreshed = self._refresh()(), None

    def close(self) -> None:
        self._learner.shutdown(cancel_futures=True)

    def _take(self, line: _Line) -> None:
        if self._alone:
            self._ground.keep(self._add([line], self.block, self._ground.sums))
            return
        self._batch.append(line)
        if len(self._batch) >= self._batch_lines:
            self._hand_over()

    def _hand_over(self) -> None:
        """The second thread multiplies the batch, or this one if that is behind: the sums agree."""
        lines, self._batch, learning = self._batch, [], self._learning
        if len(learning) == 2 and not learning[0].done():
            self._learner.submit(self._merge, lines, self._multiply(lines, self.block))
            return
        if len(learning) == 2:
            learning.popleft().result()
        learning.append(self._learner.submit(self._merge, lines, None))

    def _merge(self, lines: list[_Line], done: tuple[Array, list[Array]] | None) -> None:
        sums, runs = done or self._multiply(lines, self._other_block)
        self._ground.sums += sums
        self._ground.keep(runs)

    def _multiply(self, lines: list[_Line], block: PixelBlock) -> tuple[Array, list[Array]]:
        sums, runs = self._ground.basis.empty_sums(), []
        for first in range(0, len(lines), self._block_lines):
            some = lines[first : first + self._block_lines]
            block.fill(np.stack([line.stored for line in some]) if some[1:] else some[0].stored)
            runs += self._add(some, block, sums)
        return sums, runs

    def _add(self, lines: list[_Line], block: PixelBlock, sums: Array) -> list[Array]:
        """Add the block, which holds these lines, and return their runs for the sample."""
        runs = []
        for index, (number, stored, suspects) in enumerate(lines):
            if len(suspects):
                block.leave_out(index * len(stored) + suspects)
            if not number % RUN_LINES:
                runs += self._ground.cut_run(block, index, number // RUN_LINES)
        self._ground.add(block, sums)
        return runs

    def _refresh(self) -> Callable[[], Filters]:
        """Start a refit, and return what waits for it."""
        if self._batch:
            self._hand_over()
        lines, self._refreshed_at = self._lines - self._refreshed_at, self._lines
        work = partial(self._fit_and_fade, self._scene, lines)
        if not self._alone:
            return self._learner.submit(work).result
        filters = work()
        return lambda: filters

    def _fit_and_fade(self, scene: SpectralScene, lines: int) -> Filters:
        ground = self._ground
        filters = self._fit(scene, ground)
        # Narrow or mostly masked lines must not fade to fewer pixels than the covariance needs.
        if ground.sums[0, 0] > 20 * len(ground.basis.bands):
            ground.sums *= np.exp(-lines / (scene.memory_lines or np.inf))
        return filters
