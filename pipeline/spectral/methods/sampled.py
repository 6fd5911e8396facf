"""Running a method that learns from a batch of pixels: on whole cubes, in tiles, and in flight."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise

import numpy as np

from prismd.formats.cube import Lines
from prismd.messages import Array
from prismd.pipeline.spectral.bands import scattered
from prismd.pipeline.spectral.method import SpectralScene
from prismd.pipeline.spectral.methods.refit import Refit
from prismd.pipeline.spectral.methods.reservoir import Reservoir
from prismd.pipeline.spectral.pixels import PixelBlock
from prismd.pipeline.spectral.scored import Scored
from prismd.pipeline.spectral.whole import score_each
from prismd.progress import progress

BlockScorer = Callable[[PixelBlock], Scored]
Learn = Callable[[Array], BlockScorer]
"""Takes a `Reservoir`'s sample."""

USUAL_PIXELS = 4_096
"""How much of a sample shows the scores of ordinary ground."""
SCATTERED_PIXELS = 2_048
"""So many show a whole cube's brightness, and the scores of its ground."""
TILE_PIXELS = 131_072
LEAST_TILE_PIXELS = 4_096
"""A tile with fewer valid pixels is judged by what the whole cube teaches."""
SOONEST_LINES, LATEST_LINES = 64, 256
FLOOD = 0.25
"""Hits that fill more of a line than this are new ground."""


class SampleDetector:
    """In a stream, it learns again and again from a sample of recent ground."""

    def __init__(
        self,
        scene: SpectralScene,
        labels: Sequence[str],
        learn: Learn,
        scorer: BlockScorer | None = None,
    ) -> None:
        """Without a `scorer`, each tile of a whole cube is learnt by itself."""
        self.labels, self._scene, self._learn = labels, scene, learn
        lines, samples, _ = scene.data.shape
        tiled = not scorer and not scene.memory_lines
        self._tiles = min(lines, -(-lines * samples // TILE_PIXELS)) if tiled else 1
        self._recent = Reservoir(scene.basis, samples * (scene.memory_lines or np.inf))
        self._block = PixelBlock(scene.basis, samples)
        self._refit = Refit(scorer, SOONEST_LINES, LATEST_LINES)
        if self._tiles == 1:
            self._scene_scorer()

    def scan(self, data: Lines) -> Iterator[Scored]:
        if data is not self._scene.data or self._tiles == 1:
            yield from score_each(data, self._scene.basis, self._scene_scorer())
            return
        edges = np.linspace(0, data.shape[0], self._tiles + 1).astype(int).tolist()
        tiles = (self._refit.thread.submit(self._learn_tile, *each) for each in pairwise(edges))
        with progress("scoring", data.shape[0]) as bar:
            for learnt, _ in pairwise(chain(tiles, [None])):  # the next is learnt meanwhile
                assert learnt
                tile, scorer = learnt.result()
                yield from score_each(tile, self._scene.basis, scorer)
                bar.update(len(tile))

    def push(self, line: Array) -> list[Scored]:
        block = self._block.fill(line)
        self._recent.add(block)
        if self._refit.is_due():
            self._refit.adopt()
            self._refit.start(partial(self._learn, self._recent.sample()))
        scored = self._scene_scorer()(block)
        self._refit.count_line(flooded := len(scored.hits) > FLOOD * len(line))
        if flooded:
            # Its weaker hits would join the objects on it into one.
            scored = scored.above(self._scene.options.least_sigmas)
        return [scored]

    def flush(self) -> list[Scored]:
        return []

    def close(self) -> None:
        self._refit.thread.shutdown(cancel_futures=True)

    def _scene_scorer(self) -> BlockScorer:
        if not self._refit.model:
            self._refit.model = self._learn(self._recent.add_lines(self._scene.data).sample())
        return self._refit.model

    def _learn_tile(self, first: int, end: int) -> tuple[Array, BlockScorer]:
        tile = self._scene.data[first:end]
        sample = Reservoir(self._scene.basis).add_lines(tile).sample()
        enough = len(sample) >= LEAST_TILE_PIXELS
        return tile, self._learn(sample) if enough else self._scene_scorer()


def scattered_sample(scene: SpectralScene) -> Array:
    """Shuffled valid pixels from all over the scene, which may be a sliver in an empty frame."""
    pixels, valid = scene.pixels(scattered(scene.data, SCATTERED_PIXELS))
    if valid.sum() >= SCATTERED_PIXELS / 2:
        return np.asarray(pixels[np.random.default_rng(0).permutation(np.flatnonzero(valid))])
    return Reservoir(scene.basis).add_lines(scene.data).sample()


def peak_of(pixels: Array) -> float:
    """The largest value, but for those of a few glints or hot pixels."""
    return float(np.quantile(np.abs(pixels[:SCATTERED_PIXELS]).max(1), 0.999))
