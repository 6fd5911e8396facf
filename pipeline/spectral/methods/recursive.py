"""A background that follows the flight, forgetting old ground.

The sums are updated, never their inverse, which would drift. The refit's thread adds lines to
them as well.
"""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from prismd.messages import Array
from prismd.pipeline.spectral.background import BackgroundStats
from prismd.pipeline.spectral.method import SpectralScene
from prismd.pipeline.spectral.methods.refit import Refit
from prismd.pipeline.spectral.pixels import PixelBlock
from prismd.pipeline.spectral.whole import LEAST_BLOCK_PIXELS

Filters = TypeVar("Filters")

REFRESH_LINES = 32
REFRESH_PIXELS = 16_384
MAX_REFRESH_LINES = 256
"""Over steady ground, narrow lines wait for so many pixels between refreshes, but no longer."""
HANDOVER_LINES = 16
"""How long the second thread has for a refresh."""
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
        self._scene, self._ground, self._fit = scene, ground, fit
        samples = scene.data.shape[1]
        # Each thread fills a block of its own: reading a line twice costs less than passing
        # a block from one core's cache to another's.
        capacity = max(samples, LEAST_BLOCK_PIXELS)
        self.block = PixelBlock(ground.basis, capacity)
        self._other_block = PixelBlock(ground.basis, capacity)
        self._block_lines, self._batch_lines = capacity // samples, BATCH_PIXELS / samples
        longest_wait = min(REFRESH_PIXELS // samples, MAX_REFRESH_LINES)
        self._refit = Refit(filters, REFRESH_LINES, longest_wait)
        self._batch: list[_Line] = []
        self._learning: deque[Future[None]] = deque()
        self._stride, self._lines = stride, 0

    @property
    def filters(self) -> Filters:
        return self._refit.model

    def load(self, line: Array) -> PixelBlock:
        """The block of (samples, bands), for `filters` to score before it is learnt."""
        if self._refit.lines == HANDOVER_LINES:
            self._refit.adopt()
        return self.block.fill(line)

    def learn(self, line: Array, suspects: Array, changing: bool) -> None:
        """Take the line that was just loaded. Ground that is `changing` gets the next refresh."""
        self._lines += 1
        if not self._lines % self._stride:
            self._batch.append(_Line(self._lines, line, suspects))
        if len(self._batch) >= self._batch_lines:
            self._hand_over()
        self._refit.count_line(changing)
        if self._refit.is_due():
            self._refresh()

    def refit(self, scene: SpectralScene) -> None:
        """From now on, use filters for this scene's targets on all that has been learnt."""
        self._scene = scene
        self._refresh()
        self._refit.adopt()

    def close(self) -> None:
        self._refit.thread.shutdown(cancel_futures=True)

    def _hand_over(self) -> None:
        """The second thread multiplies the batch, or this one if that is behind: the sums agree."""
        lines, self._batch, learning = self._batch, [], self._learning
        if len(learning) == 2 and not learning[0].done():
            self._refit.thread.submit(self._merge, lines, self._multiply(lines, self.block))
            return
        if len(learning) == 2:
            learning.popleft().result()
        learning.append(self._refit.thread.submit(self._merge, lines, None))

    def _merge(self, lines: list[_Line], done: tuple[Array, list[Array]] | None) -> None:
        sums, runs = done or self._multiply(lines, self._other_block)
        self._ground.sums += sums
        self._ground.keep(runs)

    def _multiply(self, lines: list[_Line], block: PixelBlock) -> tuple[Array, list[Array]]:
        sums, runs = self._ground.basis.empty_sums(), []
        for first in range(0, len(lines), self._block_lines):
            some = lines[first : first + self._block_lines]
            block.fill(np.stack([line.stored for line in some]) if some[1:] else some[0].stored)
            for index, (number, stored, suspects) in enumerate(some):
                if len(suspects):
                    block.leave_out(index * len(stored) + suspects)
                if not number % RUN_LINES:
                    runs += self._ground.cut_run(block, index, number // RUN_LINES)
            self._ground.add(block, sums)
        return sums, runs

    def _refresh(self) -> None:
        if self._batch:
            self._hand_over()
        self._refit.start(partial(self._fit_and_fade, self._scene, self._refit.lines))

    def _fit_and_fade(self, scene: SpectralScene, lines: int) -> Filters:
        ground = self._ground
        filters = self._fit(scene, ground)
        # Narrow or mostly masked lines must not fade to fewer pixels than the covariance needs.
        if ground.sums[0, 0] > 20 * len(ground.basis.bands):
            ground.sums *= np.exp(-lines / (scene.memory_lines or np.inf))
        return filters
