"""`match`, the default target detector.

Two matched filters see each pixel. The exact one is best for a faint target whose spectrum is
right. The tolerant one has a loaded covariance, so that it doesn't mind a spectrum that is a
little wrong. Each output is measured from its local median and discounted by what the target
leaves unexplained; the tolerant one is also discounted where the ground is cluttered. Their
mean counts alone or blurred, whichever gives more, since a target's size is unknown.

Whatever is odd enough moves some filter. So a pixel that the target does not explain is believed
only if it is full enough of the target, and has the target's broad shape.
"""

import math
from functools import partial

import numpy as np

from prismd.messages import Array
from prismd.pipeline.compute.simd import (
    LANES,
    Vector,
    if_less,
    inlined,
    load,
    maximum,
    minimum,
    reduce_sum,
    splat,
    sqrt,
    store,
)
from prismd.pipeline.jit import kernel
from prismd.pipeline.spectral.background import Background, BackgroundStats, median_rx, robust_sigma
from prismd.pipeline.spectral.kernels import project, squared_lengths
from prismd.pipeline.spectral.method import SpectralScene
from prismd.pipeline.spectral.methods.adaptive import RX_OUTLIER_RATIO, LocalDetector, LocalMethod
from prismd.pipeline.spectral.methods.neighbours import (
    Span,
    Steps,
    blurred,
    line_at,
    local_median,
    rows_of,
)
from prismd.pipeline.spectral.pixels import PixelBlock

MAX_LEVEL = 4.0
"""Ground is never taken to be more target-like than this many deviations, nor its clutter to be
greater, so that a large target can't hide itself."""
BLUR_GAIN = 1.6
"""Blurring shrinks ground by about this factor, as neighbours are partly correlated."""
TAIL = 16
"""Ground's scores have the tail of Student's t with about this many degrees of freedom."""
SUSPECT = 8.0
"""A pixel with this score by itself stays out of the background."""
MAX_ODDNESS = 16
"""No pixel is asked for more than this many times the least fill."""
DEEPEST_SHADE = 0.4
"""A target shows less in shade, so the least fill falls with the light, down to this share."""
LIGHT = 0.07
"""The expected change of light. More would hide targets that are only darker than the ground."""
OUTLINE_BINS = 9
SHAPE_ERROR = 0.03
"""A target's broad shape may be wrong by this share of its spectrum, in each direction."""
MISFIT = 0.3
"""A pixel may leave unexplained this share of the energy that the target explains: 29°."""

MEASURED = 6
EXACT, TOLERANT, UNEXPLAINED, LEAST, WORTH, LIKENESS = range(MEASURED)
"""Each target's planes: the filters' outputs, in deviations of the ground; the unexplained energy
over its usual value; the least plausible tolerant output; the worth of the exact output by itself;
and how far the broad shape is the target's, from 0 to 1."""
WORK = 6
RAISED_EXACT, RAISED, CLUTTER, BELIEVED, OWN, ALONE = range(WORK)
"""What the steps make of them: both outputs above their local level; the tolerant one's local size;
the share of the evidence that is believed; the pixel's own score; the exact filter's evidence."""


class Match:
    def __init__(self, scene: SpectralScene, ground: BackgroundStats) -> None:
        basis, count = ground.basis, len(scene.targets)
        background = ground.regularised(scene.rejects, LIGHT)
        mean, offsets = background.mean, scene.targets - background.mean
        filters = np.array([background.solve(offsets), background.solve_loaded(offsets)])
        full = np.sqrt(np.maximum(np.einsum("ftb,tb->ft", filters, offsets), 1e-30))
        weights = basis.weights((filters / full[..., None]).reshape(2 * count, -1), mean)
        usual = np.maximum(robust_sigma(ground.sample, weights), 1e-3)
        weights[count:] /= usual[count:, None]
        outline, self._shapes, scatter = _shapes(background, scene.targets)
        others = basis.weights(np.vstack([mean / max(mean @ mean, 1e-30), outline]), mean)
        self._weights = np.concatenate([weights, others])
        self._whiten = basis.triangle(background.whiten, mean)
        self._usual_rx = max(background.freedom, median_rx(ground.sample, self._whiten))
        least = scene.options.min_fill * full[1] / usual[count:]
        # Targets in the background shrink the exact output, which the sample shows.
        worth = 1 / usual[:count].clip(0.7, 1)
        self._numbers = np.array([least, worth, scatter], np.float32)
        self.planes = MEASURED * count + 1

    def measure(self, block: PixelBlock) -> tuple[Array, float, float]:
        planes = np.empty((self.planes, block.width), np.float32)
        fitted = self._weights, self._whiten, self._usual_rx, self._numbers, self._shapes
        return planes, *_measure(block.data, *fitted, planes)

    def restate(self, ring: Array) -> None:
        """Outputs are in deviations of the ground, whatever the filters."""


def _shapes(background: Background, targets: Array) -> tuple[Array, Array, Array]:
    """Filters for the components of a broad shape; for each target, the weight of each component's
    square and the filter that finds the target in them; and ground's usual weighted energy."""
    averages, variances, axes = background.outline(OUTLINE_BINS)
    filters = axes @ averages
    scale = math.sqrt(max(variances.sum(), 1e-60))  # keeps any units within float32
    errors = SHAPE_ERROR**2 * np.einsum("tb,tb->t", targets, targets)
    weights = 1 / (variances + errors[:, None])
    offsets = (targets - background.mean) @ filters.T
    lengths = np.sqrt(np.maximum(np.einsum("tk,tk->t", offsets * weights, offsets), 1e-30))
    shapes = np.array([weights * scale**2, offsets * weights * scale / lengths[:, None]], "f4")
    return filters / scale, shapes, weights @ variances


@kernel
def _measure(
    block: Array,
    weights: Array,
    whiten: Array,
    median_rx: float,
    numbers: Array,
    shapes: Array,
    planes: Array,
) -> tuple[float, float]:
    count, width = numbers.shape[1], planes.shape[1]
    outputs = np.empty((len(weights) + 1, width), np.float32)
    light, outline, rx = outputs[2 * count :], outputs[2 * count + 1 :], outputs[len(weights) :]
    project(block, width, weights, outputs)
    squared_lengths(block, 0, width, whiten, rx)
    suspects = strange = splat(0)
    for s in range(0, width, LANES):
        mask = if_less(0, load(block, 0, s), 0, np.nan)
        lit = minimum(1, maximum(DEEPEST_SHADE, 1 + load(light, 0, s)))
        suspect, odd = splat(0), splat(1)
        for t in range(count):
            exact, tolerant = load(outputs, t, s) + mask, load(outputs, count + t, s) + mask
            unexplained = maximum(0.25, (load(rx, 0, s) - exact * exact) / median_rx)
            doubt, least = maximum(1, unexplained), numbers[0, t] * lit
            energy = along = splat(0)
            for k in range(shapes.shape[2]):
                part = load(outline, k, s)
                energy, along = (
                    energy + shapes[0, t, k] * part * part,
                    along + shapes[1, t, k] * part,
                )
            explained = maximum(0, along) * maximum(0, along)
            fit = (MISFIT * explained + numbers[2, t]) / maximum(1e-20, energy - explained)
            likeness = minimum(1, maximum(fit, 1 / doubt))
            values = exact, tolerant, unexplained, least, numbers[1, t] / doubt, likeness
            for k in range(MEASURED):
                store(planes, MEASURED * t + k, s, values[k])
            score = _fuse(exact, tolerant, unexplained) * likeness
            suspect = if_less(SUSPECT, if_less(least, tolerant, score, 0), 1, suspect)
            odd = if_less(RX_OUTLIER_RATIO, unexplained, odd, 0)
        store(planes, MEASURED * count, s, suspect)
        suspects, strange = suspects + suspect, strange + odd
    return reduce_sum(suspects), reduce_sum(strange)


@inlined
def _fuse(exact: Vector, tolerant: Vector, unexplained: Vector) -> Vector:
    return (exact / sqrt(unexplained) + tolerant / sqrt(sqrt(unexplained))) / 2


@kernel
def _from_level(span: Span, planes: Array, work: Array) -> None:
    for y in range(span.first, span.last):
        for t in range(work.shape[1] // WORK):
            at, rows = MEASURED * t, rows_of(span)
            own, out = line_at(planes, y)[at:], line_at(work, y)[WORK * t :]
            for k in EXACT, TOLERANT:
                level = local_median(span, planes, y, at + k, rows, False)
                for x in range(0, span.samples, LANES):
                    store(out, k, x, load(own, k, x) - minimum(MAX_LEVEL, load(level, 0, x)))
            level = local_median(span, planes, y, at + UNEXPLAINED, rows, False)
            for x in range(0, span.samples, LANES):
                # The odder a pixel is than its surroundings, the more of it the target must fill.
                odd = load(own, UNEXPLAINED, x) / maximum(1, minimum(MAX_LEVEL, load(level, 0, x)))
                raised, least = load(out, RAISED, x), load(own, LEAST, x)
                asked = least * minimum(MAX_ODDNESS, maximum(1, 4 * odd - 3))
                share = minimum(1, raised / maximum(1e-6, asked)) * if_less(least, raised, 1, 0)
                store(out, BELIEVED, x, share * share * share * load(own, LIKENESS, x))
                # A normal variable's deviation is 1.25 times its mean size.
                sizes = abs(load(out, RAISED, x - 1)) + abs(raised) + abs(load(out, RAISED, x + 1))
                store(out, CLUTTER, x, sizes * (1.25 / 3))
            for x in 0, span.samples - 1:
                out[CLUTTER, x] = 1.25 * abs(out[RAISED, x])


@kernel
def _against_clutter(span: Span, planes: Array, work: Array) -> None:
    for y in range(span.first, span.last):
        for t in range(work.shape[1] // WORK):
            own, out = line_at(planes, y)[MEASURED * t :], line_at(work, y)[WORK * t :]
            level = local_median(span, work, y, WORK * t + CLUTTER, rows_of(span), True)
            for x in range(0, span.samples, LANES):
                clutter = if_less(load(level, 0, x), MAX_LEVEL, load(level, 0, x), MAX_LEVEL)
                exact, tolerant = load(out, RAISED_EXACT, x), load(out, RAISED, x)
                score = _fuse(exact, tolerant * 2 / (clutter + 1), load(own, UNEXPLAINED, x))
                store(out, OWN, x, if_less(score, np.inf, score, 0))
                store(out, ALONE, x, minimum(exact * load(own, WORTH, x), 2 * score))


@kernel
def _at_either_size(span: Span, work: Array) -> Array:
    count = work.shape[1] // WORK
    out = np.empty((2 * count, (span.last - span.first) * span.samples + LANES), np.float32)
    for y in range(span.first, span.last):
        for t in range(count):
            line, blur = line_at(work, y)[WORK * t :], blurred(span, work, y, WORK * t + OWN)
            for x in range(0, span.samples, LANES):
                own, believed = load(line, OWN, x), load(line, BELIEVED, x)
                score = maximum(own, BLUR_GAIN * load(blur, 0, x))
                # A pixel doesn't become a hit on its neighbours' strength alone.
                evidence = maximum(minimum(score, 2 * own), load(line, ALONE, x))
                at = (y - span.first) * span.samples + x
                store(out, t, at, if_less(believed, np.inf, score, np.nan))
                store(out, count + t, at, evidence * believed)
    return out


RECIPE = LocalMethod(
    Match,
    Steps((_from_level, _against_clutter), _at_either_size, WORK),
    to_sigmas=lambda score: np.sqrt(TAIL * np.log1p(score**2 / TAIL)),
    least_evidence=lambda sigmas: math.sqrt(TAIL * math.expm1(sigmas**2 / TAIL)),
)
match = partial(LocalDetector, RECIPE)
