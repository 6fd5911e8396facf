"""What the default detectors share: filters measure each pixel, and steps compare neighbours.

A whole cube and a stream differ only in which lines the background and the neighbours come from.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from prismd.formats.cube import Lines
from prismd.messages import Array
from prismd.pipeline.spectral.background import BackgroundStats
from prismd.pipeline.spectral.kernels import aligned
from prismd.pipeline.spectral.light import Light
from prismd.pipeline.spectral.method import SpectralScene
from prismd.pipeline.spectral.methods.clipped import Completion
from prismd.pipeline.spectral.methods.neighbours import Steps, Window
from prismd.pipeline.spectral.methods.recursive import RecursiveBackground
from prismd.pipeline.spectral.pixels import PixelBlock
from prismd.pipeline.spectral.scored import NOBODY, Doubts, Scored, strongest
from prismd.pipeline.spectral.whole import Blocks, each_stretch, learn_enough, learn_ground

LEARNT_PIXELS = 60_000
"""A larger cube's background comes from evenly spread lines: this many pixels, or more."""
SUSPECT_SHARE = 0.01
"""Likely target pixels make up at most this share of the covariance sample. A few curb false
alarms; many would hide the target."""
CLEANING_PASSES = 3
WIDE = 400
"""Of lines with so many samples, every second one is enough to learn from."""
RX_OUTLIER_RATIO = 3.0
"""A pixel is an outlier if its RX is this many times the median."""
CHANGING, NEW = 0.05, 1 / 3
"""The share of a line that is outliers where the ground is changing, and where it is new."""
NEW_LINES = 32
"""New ground is held for so many lines, and learnt before it is judged."""


class Filters(Protocol):
    """Fitted to one state of the background."""

    completion: Completion
    light: Light | None
    planes: int

    def measure(self, block: PixelBlock, planes: Array) -> tuple[float, float]:
        """Fill (planes, width). Returns how many pixels are suspects, and how many outliers.

        Suspects look like a target. Where there are any, the last plane is 1 for them.
        """

    def restate(self, ring: Array) -> None:
        """Change what earlier filters measured, where it can't be compared with these ones'."""


@dataclass(frozen=True)
class LocalMethod:
    fit: Callable[[SpectralScene, BackgroundStats], Filters]
    steps: Steps
    to_sigmas: Callable[[Array], Array]
    least_evidence: Callable[[float], float]
    """The inverse of `to_sigmas`."""
    reasons: tuple[str, ...]
    """For doubting a pixel, as the last step numbers them."""


class LocalDetector:
    def __init__(self, recipe: LocalMethod, scene: SpectralScene) -> None:
        self._recipe = recipe
        ground, filters = _learn(recipe, scene)
        self._adopt(scene, filters)
        if scene.memory_lines:
            stride = 2 if scene.data.shape[1] >= WIDE else 1
            self._recursive = RecursiveBackground(scene, ground, recipe.fit, filters, stride)
            self._allowance = 0.0
            self._held: list[Array] = []

    @property
    def light(self) -> Light | None:
        return self._filters.light

    def scan(self, data: Lines) -> Iterator[Scored]:
        def measure(blocks: Blocks) -> Array:
            parts = [_measured(self._measure, self._filters.planes, block) for block in blocks]
            return np.concatenate(parts, 1)

        (lines, samples, _), basis, window = data.shape, self._scene.basis, None
        for planes in each_stretch(data, basis, "scoring", measure, self._filters.planes):
            window = window or self._window(samples, planes.shape[1] // samples, lines)
            yield from self._threshold(window.push(planes))
        if window:
            yield from self._threshold(window.flush())

    def push(self, line: Array) -> Iterable[Scored]:
        block = self._recursive.load(line)
        self._follow()
        planes = self._streaming.next_line
        suspects, outliers = self._measure(block, planes)
        earned = SUSPECT_SHARE * block.count
        self._allowance = min(self._allowance + earned, 100 * earned)
        left_out = NOBODY if suspects <= self._allowance else planes[-1, : block.count].nonzero()[0]
        self._allowance -= suspects - len(left_out)
        valid = block.valid_count
        self._recursive.learn(line, left_out, outliers > CHANGING * valid)
        if not self._held and outliers <= NEW * valid:
            return self._threshold(self._streaming.advance())
        self._held.append(line)
        return [*self._catch_up()] if len(self._held) == NEW_LINES else ()

    def flush(self) -> Iterable[Scored]:
        return [*self._catch_up(), *self._threshold(self._streaming.flush())]

    def set_targets(self, scene: SpectralScene) -> None:
        self._recursive.refit(scene)
        self._adopt(scene, self._recursive.filters)

    def close(self) -> None:
        self._recursive.close()

    def _measure(self, block: PixelBlock, planes: Array) -> tuple[float, float]:
        counts = self._filters.measure(block, planes)
        if block.valid_count < block.count and (completed := self._filters.completion.of(block)):
            columns, pixels = completed
            planes[:, columns] = _measured(self._filters.measure, len(planes), pixels)
        return counts

    def _adopt(self, scene: SpectralScene, filters: Filters) -> None:
        self._scene, self.labels, self._filters = scene, scene.labels, filters
        limits = scene.options.least_sigmas, scene.options.sigmas
        self._least, self._sure = map(self._recipe.least_evidence, limits)
        if scene.memory_lines:
            self._streaming = self._window(scene.data.shape[1], 1, None)

    def _window(self, samples: int, at_once: int, total: int | None) -> Window:
        planes = self._filters.planes
        return Window(
            self._recipe.steps, len(self.labels), planes, samples, at_once, total, self._least
        )

    def _follow(self) -> None:
        if self._recursive.filters is not self._filters:
            self._filters = self._recursive.filters
            self._filters.restate(self._streaming.planes)

    def _catch_up(self) -> Iterator[Scored]:
        lines, self._held = self._held, []
        if lines:
            self._recursive.refit(self._scene)
            self._follow()
        for line in lines:
            self._measure(self._recursive.block.fill(line), self._streaming.next_line)
            yield from self._threshold(self._streaming.advance())

    def _threshold(self, planes: Array | None) -> Iterable[Scored]:
        if planes is None:
            return ()
        recipe, scores = self._recipe, planes[0]
        if len(planes) == 1:
            return (Scored(scores),)
        pixels = (np.fmax.reduce(planes[2]) > self._least).nonzero()[0]
        _, evidence, undoubted, reasons = planes[..., pixels]
        hits, hit_planes, found = strongest(evidence, self._least)
        vetoed, vetoed_planes, lost = strongest(undoubted * (evidence <= self._sure), self._sure)
        why = [recipe.reasons[int(each)] for each in reasons[vetoed_planes, vetoed]]
        doubts = Doubts(pixels[vetoed], vetoed_planes, recipe.to_sigmas(lost), why)
        return (Scored(scores, pixels[hits], hit_planes, recipe.to_sigmas(found), doubts=doubts),)


def _measured(measure: Callable[..., object], count: int, block: PixelBlock) -> Array:
    """So many new planes of the block's pixels."""
    measure(block, planes := aligned(count, block.width))
    return planes[:, : block.count]


def _learn(recipe: LocalMethod, scene: SpectralScene) -> tuple[BackgroundStats, Filters]:
    ground, data = learn_enough(scene.data, scene.basis, LEARNT_PIXELS, local=True)
    everything, filters = ground.sums, recipe.fit(scene, ground)

    def count(blocks: Blocks) -> float:
        return sum(filters.measure(b, aligned(filters.planes, b.width))[0] for b in blocks)

    def clean(block: PixelBlock) -> None:
        block.leave_out(np.flatnonzero(_measured(filters.measure, filters.planes, block)[-1]))

    for _ in range(CLEANING_PASSES if len(scene.targets) else 0):
        counts = each_stretch(data, scene.basis, "looking for targets", count, filters.planes)
        share = sum(counts) / everything[0, 0]
        if not SUSPECT_SHARE < share < 0.9:
            break
        ground = learn_ground(data, scene.basis, clean, local=True)
        ground.sums += (everything - ground.sums) * SUSPECT_SHARE / share
        filters = recipe.fit(scene, ground)
    return ground, filters
