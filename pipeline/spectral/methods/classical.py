"""CEM, MF, signed ACE, SAM and RX on one background, and deciding which pixels are hits.

With mean m, covariance C, correlation matrix R, target t, s = t − m and y = x − m:

    rx  = yᵀC⁻¹y                mf  = sᵀC⁻¹y / sᵀC⁻¹s         cem = tᵀR⁻¹x / tᵀR⁻¹t
    ace = sign(mf) (sᵀC⁻¹y)² / (sᵀC⁻¹s · rx)                  sam = −angle(x, t)
"""

from collections.abc import Iterable
from functools import partial
from statistics import NormalDist

import numpy as np
from msgspec.structs import replace

from prismd.formats.cube import Lines
from prismd.messages import Array
from prismd.pipeline.compute.simd import LANES, if_less, load, maximum, reduce_sum, store
from prismd.pipeline.jit import kernel
from prismd.pipeline.spectral.background import Background, BackgroundStats, quantile
from prismd.pipeline.spectral.kernels import COLUMN_STEP, project, squared_lengths
from prismd.pipeline.spectral.method import SpectralScene
from prismd.pipeline.spectral.methods.recursive import RecursiveBackground
from prismd.pipeline.spectral.options import SpectralMethod, SpectralOptions
from prismd.pipeline.spectral.pixels import PixelBlock
from prismd.pipeline.spectral.scored import NOBODY, Scored
from prismd.pipeline.spectral.whole import PIXELS_PER_BAND, learn_enough, learn_ground, score_each

FLOOD = 0.05
"""What fills more of a line than this is new ground."""
MAX_ROUNDING = 5e-5
"""Where bands nearly follow from each other, the background is learnt again in float64."""
CLEANING_PASSES = 2
"""How often a stream's first lines are learnt again, without what looks like a target."""


class ClassicalFilters:
    """The filters and thresholds for one state of the background."""

    def __init__(
        self,
        background: Background,
        targets: Array,
        options: SpectralOptions,
        sample: PixelBlock | None = None,
    ) -> None:
        """`targets` is (targets, bands) in stored units. `sample` shows RX its usual values."""
        basis, mean, count = background.basis, background.mean, len(targets)
        self._options, methods = options, options.methods
        self._whiten, self._bands = basis.triangle(background.whiten, mean), len(mean)
        if options.chosen == "rx":
            assert sample
            self._fit_tail(sample.squared_lengths(self._whiten)[sample.valid])
        solved = background.solve(targets - mean)
        energy = np.maximum(np.einsum("tb,tb->t", solved, targets - mean), 1e-30)
        self._weights = basis.weights(solved / energy[:, None], mean)
        centre, spread = np.zeros(count), energy**-0.5
        if "cem" in methods:
            cem = _cem_filters(background, targets)
            self._weights = np.concatenate([self._weights, basis.weights(cem, 0 * mean)])
            if options.chosen == "cem":
                centre = cem @ mean
                spread = np.sqrt(np.einsum("tb,tb->t", cem @ background.covariance, cem))
        limit = np.maximum(centre + options.least_sigmas * spread, options.min_fill)
        self._numbers = np.array([energy, centre, spread, limit], np.float32)
        self._how = self._bands, count * (options.chosen == "cem"), bool({"rx", "ace"} & {*methods})
        self._directions = None
        if "sam" in methods:
            lengths = np.linalg.norm(targets, axis=1, keepdims=True)
            self._directions = np.ascontiguousarray(targets / lengths, np.float32)
        self._rows = np.array([row for method in methods for row in _rows(method, count)])

    def score(self, block: PixelBlock) -> Scored:
        count, options = self._numbers.shape[1], self._options
        planes = np.empty((5 * count + 1, block.width), np.float32)
        likely = _score(block.data, self._weights, self._whiten, self._numbers, *self._how, planes)
        if self._directions is not None:
            np.negative(block.angles(self._directions), out=planes[3 * count : 4 * count])
        scores = block.masked(planes.take(self._rows, 0)[:, : block.count])
        if options.chosen == "rx":
            return self._oddities(scores)
        if not likely:
            return Scored(scores)
        found = Scored.of(scores, planes[4 * count : -1, : block.count], options.least_sigmas)
        return replace(found, suspects=found.hits[found.sigmas > options.sigmas])

    def _fit_tail(self, rx: Array) -> None:
        """RX must be rare by χ² (after Wilson and Hilferty), and by a normal fit to the upper half
        of its logarithm, whose tail is the heavier on real ground."""
        logs = np.log(np.append(rx, self._bands) + 1e-20)
        self._spread, self._median = (2 / (9 * self._bands)) ** 0.5, float(quantile(logs, 0.5))
        upper = float(quantile(logs, 0.9))
        self._deviation = max(upper - self._median, 1e-6) / NormalDist().inv_cdf(0.9)
        least = self._options.least_sigmas
        self._least_rx = self._bands * (least * self._spread + 1 - self._spread**2) ** 3

    def _oddities(self, scores: Array) -> Scored:
        hits = (scores[0] > self._least_rx).nonzero()[0]
        if not len(hits):
            return Scored(scores)
        rx = scores[0, hits]
        sigmas = (np.cbrt(rx / self._bands) - 1 + self._spread**2) / self._spread
        if self._bands >= 16:
            sigmas = np.minimum(sigmas, (np.log(rx) - self._median) / self._deviation)
        found = Scored(scores, hits, 0 * hits, sigmas).above(self._options.least_sigmas)
        sure = hits[sigmas > self._options.sigmas]
        return replace(found, suspects=sure if len(sure) < FLOOD * scores.shape[1] else NOBODY)


def _rows(method: str, targets: int) -> range:
    """Where `_score` puts a method's planes."""
    first = targets * ("mf", "cem", "ace", "sam", "sigmas", "rx").index(method)
    return range(first, first + (1 if method == "rx" else targets))


@kernel
def _score(
    block: Array,
    weights: Array,
    whiten: Array,
    numbers: Array,
    bands: int,
    lead: int,
    all_rx: bool,
    planes: Array,
) -> bool:
    """Fill the `_rows` of `planes` but for SAM's, and say whether any pixel may be a hit.

    A hit's filter output, in the rows from `lead` on, stands out, and does so in the target's
    direction. Real ground has heavy tails, so anything odd enough passes the first test. The second
    needs RX, which is worked out only there unless `all_rx` is wanted. On Gaussian ground,
    −(bands − 1.5) · log(1 − ACE) is very nearly χ² with one degree. With few bands that asks for a
    perfect angle, which no real target has, so an ACE of 0.5 always passes.
    """
    count, width, found = numbers.shape[1], planes.shape[1], False
    energy, centre, spread, limit = numbers[0], numbers[1], numbers[2], numbers[3]
    ace, sigmas, rx = planes[2 * count :], planes[4 * count :], planes[5 * count :]
    project(block, 0, width, weights, planes)
    for left in range(0, width, COLUMN_STEP):
        likely = 0.0
        for t in range(count):
            for s in left, left + LANES:
                likely += reduce_sum(if_less(limit[t], load(planes, lead + t, s), 1, 0))
                store(sigmas, t, s, 0)
        if likely or all_rx:
            squared_lengths(block, left, left + COLUMN_STEP, whiten, rx)
            for t in range(count):
                for s in left, left + LANES:
                    mf = load(planes, t, s)
                    store(ace, t, s, mf * abs(mf) * energy[t] / maximum(1e-20, load(rx, 0, s)))
        for t in range(count if likely else 0):
            found = True
            for s in range(left, left + COLUMN_STEP):
                if planes[lead + t, s] > limit[t] and ace[t, s] > 0:
                    sigmas[t, s] = (planes[lead + t, s] - centre[t]) / spread[t]
                    if ace[t, s] <= 0.5:
                        chi = np.sqrt(-max(bands - 1.5, 1) * np.log1p(-ace[t, s]))
                        sigmas[t, s] = min(sigmas[t, s], chi)
    return found


def _cem_filters(background: Background, targets: Array) -> Array:
    """R⁻¹t / tᵀR⁻¹t, where R = C + m mᵀ shares the factors of C by Sherman and Morrison."""
    mean, count = background.mean, background.count
    to_mean, to_targets = background.solve(mean), background.solve(targets)
    bessel = (count - 1) / count  # C is divided by count − 1, and R by count
    filters = to_targets - np.outer(to_targets @ mean, to_mean) / (bessel + to_mean @ mean)
    return np.asarray(filters / np.sum(filters * targets, 1, keepdims=True))


class ClassicalDetector:
    """On a whole cube's statistics, or on recursive ones."""

    _recursive: RecursiveBackground[ClassicalFilters]
    """Of a stream."""

    def __init__(self, scene: SpectralScene) -> None:
        self.labels, self._basis, methods = scene.labels, scene.basis, scene.options.methods
        learn = partial(learn_ground, scene.data, scene.basis, sampled=methods[0] == "rx")
        if methods == ("sam",):  # only its threshold needs a background
            pixels = PIXELS_PER_BAND * len(scene.basis.bands)
            ground, _ = learn_enough(scene.data, scene.basis, pixels, local=False)
        else:
            ground = learn()
        background = ground.background()
        if background.rounding > MAX_ROUNDING and methods != ("sam",):
            background = learn(exact=True).background()
        self._filters = ClassicalFilters(background, scene.targets, scene.options, ground.sample)
        if scene.memory_lines:
            for _ in range(CLEANING_PASSES):
                ground = learn(lambda block: block.leave_out(self._filters.score(block).suspects))
                self._filters = _fit(scene, ground)
            self._recursive = RecursiveBackground(scene, ground, _fit, self._filters)

    def scan(self, data: Lines) -> Iterable[Scored]:
        return score_each(data, self._basis, self._filters.score, 5 * len(self.labels))

    def push(self, line: Array) -> Iterable[Scored]:
        block = self._recursive.load(line)
        scored = self._recursive.filters.score(block)
        self._recursive.learn(line, scored.suspects, len(scored.hits) > FLOOD * block.count)
        return (scored,)

    def flush(self) -> Iterable[Scored]:
        return ()

    def set_targets(self, scene: SpectralScene) -> None:
        self._recursive.refit(scene)
        self.labels = scene.labels

    def close(self) -> None:
        self._recursive.close()


def _fit(scene: SpectralScene, ground: BackgroundStats) -> ClassicalFilters:
    return ClassicalFilters(ground.background(), scene.targets, scene.options, ground.sample)


TARGET_DETECTOR = SpectralMethod(ClassicalDetector, "target")
RX_DETECTOR = SpectralMethod(ClassicalDetector, "nothing")
