"""`match`, the default target detector: two matched filters, normalised locally.

With the background's mean μ and regularised covariance Σ, s = target − μ and y = pixel − μ:

    m = sᵀΣ⁻¹y / √(sᵀΣ⁻¹s)             the matched filter, best where the spectrum is right
    l = sᵀ(Σ + Λ)⁻¹y / σ               the same with diagonal loading, over its robust deviation
    r = max(¼, (yᵀΣ⁻¹y − m²) / RX₅₀)   the residual RX, over the median RX
    m', l'                             each less its local median (13 × 13 window)
    c = the local median of 1.25 |l'|  the clutter
    z = (m' / √r + 2 l' / ((1 + c) ⁴√r)) / 2
    score = max(z, 1.6 × z under a 3 × 3 binomial blur), since a target's size is unknown

Any outlier moves some filter. So the significance is scaled down where l' implies less than
`min_fill` of the target, or the pixel's coarsely binned spectrum is at an angle to the target's.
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
from prismd.pipeline.spectral.options import SpectralMethod
from prismd.pipeline.spectral.pixels import PixelBlock

MAX_LEVEL = 4.0
"""Caps the local median and the clutter, in deviations, so that a large target can't hide."""
BLUR_GAIN = 1.6
"""Blurring shrinks ground by about this factor, as neighbours are partly correlated."""
TAIL_DOF = 16
"""Ground's scores have the tail of Student's t with about this many degrees of freedom."""
SUSPECT_SCORE = 8.0
"""A pixel with this score by itself stays out of the background."""
MAX_FILL_FACTOR = 16
"""No pixel is asked for more than this many times the least fill."""
DEEPEST_SHADE = 0.4
"""A target shows less in shade, so the least fill falls with the light, down to this share."""
LIGHT_SIGMA = 0.07
"""The expected change of light. More would hide targets that are only darker than the ground."""
SHAPE_BINS = 9
SHAPE_ERROR = 0.03
"""A target's broad shape may be wrong by this share of its spectrum, in each direction."""
MISFIT = 0.3
"""A pixel may leave unexplained this share of the energy that the target explains: 29°."""

MEASURED = 6
MF, LOADED, RESIDUAL, MIN_OUTPUT, MF_WEIGHT, SHAPE_SIMILARITY = range(MEASURED)
"""Each target's planes: m, l, r, the l of `min_fill`, the weight of m alone, and a similarity."""
WORK = 6
NET_MF, NET_LOADED, CLUTTER, CONFIDENCE, FUSED, MF_ALONE = range(WORK)
"""The steps' planes: m', l', 1.25 |l'|, the factor on the significance, z, and m' weighted."""


class Match:
    def __init__(self, scene: SpectralScene, ground: BackgroundStats) -> None:
        basis, count = ground.basis, len(scene.targets)
        background = ground.regularised(scene.rejects, LIGHT_SIGMA)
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
        # Targets in the background shrink m, which the sample shows.
        mf_weight = 1 / usual[:count].clip(0.7, 1)
        self._numbers = np.array([least, mf_weight, scatter], np.float32)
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
    averages, variances, axes = background.binned_pca(SHAPE_BINS)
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
    suspects = outliers = splat(0)
    for s in range(0, width, LANES):
        mask = if_less(0, load(block, 0, s), 0, np.nan)
        lit = minimum(1, maximum(DEEPEST_SHADE, 1 + load(light, 0, s)))
        suspect, odd = splat(0), splat(1)
        for t in range(count):
            mf, loaded = load(outputs, t, s) + mask, load(outputs, count + t, s) + mask
            residual = maximum(0.25, (load(rx, 0, s) - mf * mf) / median_rx)
            doubt, least = maximum(1, residual), numbers[0, t] * lit
            energy = along = splat(0)
            for k in range(shapes.shape[2]):
                part = load(outline, k, s)
                energy, along = (
                    energy + shapes[0, t, k] * part * part,
                    along + shapes[1, t, k] * part,
                )
            explained = maximum(0, along) * maximum(0, along)
            fit = (MISFIT * explained + numbers[2, t]) / maximum(1e-20, energy - explained)
            similarity = minimum(1, maximum(fit, 1 / doubt))
            values = mf, loaded, residual, least, numbers[1, t] / doubt, similarity
            for k in range(MEASURED):
                store(planes, MEASURED * t + k, s, values[k])
            score = _fuse(mf, loaded, residual) * similarity
            suspect = if_less(SUSPECT_SCORE, if_less(least, loaded, score, 0), 1, suspect)
            odd = if_less(RX_OUTLIER_RATIO, residual, odd, 0)
        store(planes, MEASURED * count, s, suspect)
        suspects, outliers = suspects + suspect, outliers + odd
    return reduce_sum(suspects), reduce_sum(outliers)


@inlined
def _fuse(mf: Vector, loaded: Vector, residual: Vector) -> Vector:
    return (mf / sqrt(residual) + loaded / sqrt(sqrt(residual))) / 2


@kernel
def _subtract_median(span: Span, planes: Array, work: Array) -> None:
    for y in range(span.first, span.last):
        for t in range(work.shape[1] // WORK):
            at, rows = MEASURED * t, rows_of(span)
            own, out = line_at(planes, y)[at:], line_at(work, y)[WORK * t :]
            for k in MF, LOADED:
                level = local_median(span, planes, y, at + k, rows, False)
                for x in range(0, span.samples, LANES):
                    store(out, k, x, load(own, k, x) - minimum(MAX_LEVEL, load(level, 0, x)))
            level = local_median(span, planes, y, at + RESIDUAL, rows, False)
            for x in range(0, span.samples, LANES):
                # The higher a pixel's residual is than its neighbours', the more must be target.
                odd = load(own, RESIDUAL, x) / maximum(1, minimum(MAX_LEVEL, load(level, 0, x)))
                net, least = load(out, NET_LOADED, x), load(own, MIN_OUTPUT, x)
                asked = least * minimum(MAX_FILL_FACTOR, maximum(1, 4 * odd - 3))
                share = minimum(1, net / maximum(1e-6, asked)) * if_less(least, net, 1, 0)
                store(out, CONFIDENCE, x, share * share * share * load(own, SHAPE_SIMILARITY, x))
                # A normal variable's deviation is 1.25 times its mean size.
                sizes = (
                    abs(load(out, NET_LOADED, x - 1)) + abs(net) + abs(load(out, NET_LOADED, x + 1))
                )
                store(out, CLUTTER, x, sizes * (1.25 / 3))
            for x in 0, span.samples - 1:
                out[CLUTTER, x] = 1.25 * abs(out[NET_LOADED, x])


@kernel
def _normalise_by_clutter(span: Span, planes: Array, work: Array) -> None:
    for y in range(span.first, span.last):
        for t in range(work.shape[1] // WORK):
            own, out = line_at(planes, y)[MEASURED * t :], line_at(work, y)[WORK * t :]
            level = local_median(span, work, y, WORK * t + CLUTTER, rows_of(span), True)
            for x in range(0, span.samples, LANES):
                clutter = if_less(load(level, 0, x), MAX_LEVEL, load(level, 0, x), MAX_LEVEL)
                mf, loaded = load(out, NET_MF, x), load(out, NET_LOADED, x)
                score = _fuse(mf, loaded * 2 / (clutter + 1), load(own, RESIDUAL, x))
                store(out, FUSED, x, if_less(score, np.inf, score, 0))
                store(out, MF_ALONE, x, minimum(mf * load(own, MF_WEIGHT, x), 2 * score))


@kernel
def _max_over_scales(span: Span, work: Array) -> Array:
    count = work.shape[1] // WORK
    out = np.empty((2 * count, (span.last - span.first) * span.samples + LANES), np.float32)
    for y in range(span.first, span.last):
        for t in range(count):
            line, blur = line_at(work, y)[WORK * t :], blurred(span, work, y, WORK * t + FUSED)
            for x in range(0, span.samples, LANES):
                own, confidence = load(line, FUSED, x), load(line, CONFIDENCE, x)
                score = maximum(own, BLUR_GAIN * load(blur, 0, x))
                # A pixel doesn't become a hit on its neighbours' strength alone.
                evidence = maximum(minimum(score, 2 * own), load(line, MF_ALONE, x))
                at = (y - span.first) * span.samples + x
                store(out, t, at, if_less(confidence, np.inf, score, np.nan))
                store(out, count + t, at, evidence * confidence)
    return out


RECIPE = LocalMethod(
    Match,
    Steps((_subtract_median, _normalise_by_clutter), _max_over_scales, WORK),
    to_sigmas=lambda score: np.sqrt(TAIL_DOF * np.log1p(score**2 / TAIL_DOF)),
    least_evidence=lambda sigmas: math.sqrt(TAIL_DOF * math.expm1(sigmas**2 / TAIL_DOF)),
)
MATCH = SpectralMethod(partial(LocalDetector, RECIPE), "target", rejects=True)
