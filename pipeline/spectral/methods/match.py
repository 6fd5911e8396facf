"""`match`, the default target detector: two matched filters, normalised locally.

With the background's mean μ and regularised covariance Σ, s = target − μ and y = pixel − μ:

    m = sᵀΣ⁻¹y / √(sᵀΣ⁻¹s)             the matched filter, best where the spectrum is right
    l = sᵀ(Σ + Λ + E)⁻¹y / σ           the same with diagonal loading, over its robust deviation
    r = max(¼, (yᵀΣ⁻¹y − m²) / RX₅₀)   the residual RX, over the median RX
    m', l'                             each less its local median (13 × 13 window)
    c = the local median of 1.25 |l'|  the clutter
    z = (m' / √r + 2 l' / ((1 + c) ⁴√r)) / 2
    score = max(z, 1.6 × z under a 3 × 3 binomial blur), since a target's size is unknown

E is the covariance of the target's smooth error, and of the light's where that is estimated. Then
the target is tried both as given and in that light, and each pixel keeps the better fit.

Any outlier moves some filter. So the significance is scaled down where l' implies less than
`min_fill` of the target, or the pixel's coarsely binned spectrum is at an angle to the target's.
"""

import math
from functools import partial

import numpy as np

from prismd.messages import Array
from prismd.pipeline.compute.row_bands import in_bands
from prismd.pipeline.compute.simd import (
    LANES,
    Vector,
    if_less,
    inlined,
    load,
    maximum,
    minimum,
    prefetch,
    splat,
    sqrt,
    store,
)
from prismd.pipeline.jit import kernel
from prismd.pipeline.spectral.background import Background, BackgroundStats, median_rx, robust_sigma
from prismd.pipeline.spectral.kernels import COLUMN_STEP, aligned, project, squared_lengths
from prismd.pipeline.spectral.light import Light, smooth_modes
from prismd.pipeline.spectral.method import SpectralScene
from prismd.pipeline.spectral.methods.adaptive import RX_OUTLIER_RATIO, LocalDetector, LocalMethod
from prismd.pipeline.spectral.methods.clipped import Completion
from prismd.pipeline.spectral.methods.neighbours import (
    Span,
    Spans,
    Steps,
    blurred,
    count_above,
    local_median,
    rows_of,
)
from prismd.pipeline.spectral.methods.reservoir import spectra
from prismd.pipeline.spectral.options import SpectralMethod
from prismd.pipeline.spectral.pixels import PixelBlock

MAX_LEVEL, MAX_CLUTTER = 2.0, 4.0
"""Cap the local median and the clutter, in deviations, so that a large target can't hide."""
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
LIGHT_ERROR_FILL = 0.2
"""The filter allows for the light's error in a target that fills this share of a pixel."""
LIGHT_PIXELS = 512
MISFIT = 0.3
"""A pixel may leave unexplained this share of the energy that the target explains: 29°."""

MEASURED = 6
MF, LOADED, RESIDUAL, MIN_OUTPUT, MF_WEIGHT, SHAPE_SIMILARITY = range(MEASURED)
"""Each target's planes: m, l, r, the l of `min_fill`, the weight of m alone, and a similarity."""
WORK = 5
NET_MF, NET_LOADED, CLUTTER, CONFIDENCE, DOUBT = range(WORK)
"""The steps' planes: m', l', 1.25 |l'|, the factor on the significance, and why."""
MF_ALONE, FUSED = NET_MF, NET_LOADED
"""The second step puts m' weighted and z in their place, so that a library needs less cache."""


class Match:
    def __init__(self, scene: SpectralScene, ground: BackgroundStats) -> None:
        basis, sought = ground.basis, len(scene.targets)
        self.light = _light(scene, ground)
        variants, light_errors = _variants(scene, self.light)
        targets, rejects = (np.concatenate(each) for each in np.split(variants, [sought], 1))
        errors = np.concatenate(light_errors[:, :sought])
        background, count = ground.regularised(rejects, LIGHT_SIGMA), len(targets)
        mean, offsets = background.mean, targets - background.mean
        self.completion = Completion(background, targets)
        bends = SHAPE_ERROR * targets[:, None] * smooth_modes(len(mean))
        tolerant = _tolerant(background, offsets, np.hstack([bends, LIGHT_ERROR_FILL * errors]))
        filters = np.array([background.solve(offsets), tolerant])
        full = np.sqrt(np.maximum(np.einsum("ftb,tb->ft", filters, offsets), 1e-30))
        weights = basis.weights((filters / full[..., None]).reshape(2 * count, -1), mean)
        usual = np.maximum(robust_sigma(ground.sample, weights), 1e-3)
        weights[count:] /= usual[count:, None]
        outline, self._shapes, scatter = _shapes(background, targets, errors)
        others = basis.weights(np.vstack([mean / max(mean @ mean, 1e-30), outline]), mean)
        self._weights = np.concatenate([weights, others])
        self._whiten = basis.triangle(background.whiten, mean)
        self._usual_rx = max(background.freedom, median_rx(ground.sample, self._whiten))
        # A target may be dimmer than it seems by two deviations of the light.
        dimming = 2 * np.linalg.norm(errors, axis=(1, 2)) / np.linalg.norm(targets, axis=1)
        least = scene.options.min_fill * np.exp(-dimming) * full[1] / usual[count:]
        # Targets in the background shrink m, which the sample shows.
        mf_weight = 1 / usual[:count].clip(0.7, 1)
        self._numbers = np.array([least, mf_weight, scatter], np.float32)
        self.planes = MEASURED * sought + 1

    def measure(self, block: PixelBlock, planes: Array) -> tuple[float, float]:
        fitted = self._weights, self._whiten, self._usual_rx, self._numbers, self._shapes

        def work(start: int, stop: int) -> tuple[float, float]:
            return _measure(block.data, start * COLUMN_STEP, stop * COLUMN_STEP, *fitted, planes)

        counts = in_bands(work, block.width // COLUMN_STEP, COLUMN_STEP * len(self._weights))
        suspects, outliers = zip(*counts, strict=True)
        return sum(suspects), sum(outliers)

    def restate(self, ring: Array) -> None:
        """Outputs are in deviations of the ground, whatever the filters."""


def _light(scene: SpectralScene, ground: BackgroundStats) -> Light | None:
    """On the ground that was seen last."""
    if scene.light and not ground.light and len(valid := ground.sample.valid.nonzero()[0]):
        some = ground.sample.take(valid[:: len(valid) // LIGHT_PIXELS + 1])
        ground.light = scene.light_on(spectra(some))
    return scene.light and (ground.light or scene.light)


def _variants(scene: SpectralScene, light: Light | None) -> tuple[Array, Array]:
    """How the spectra may look, as (variants, spectra, bands), and each one's modes of error."""
    (given, *_, foreign), (lit, changed) = scene.spectra, scene.spectra.under(light)
    if not (light and changed.any()):
        return given[None], np.zeros((1, len(given), 0, given.shape[1]))
    errors = changed[:, None, None] * (lit - light.dark)[:, None] * light.errors
    if (foreign == changed).all():
        return lit[None], errors[None]
    plain = np.where(foreign[:, None], lit, given)
    return np.array([plain, lit]), np.array([errors * foreign[:, None, None], errors])


def _tolerant(background: Background, offsets: Array, errors: Array) -> Array:
    """(Σ + Λ + E)⁻¹s by Woodbury's identity, for each target's (modes, bands) of error."""
    both = np.hstack([offsets[:, None], errors])
    solved = background.solve_loaded(both.reshape(-1, both.shape[2])).reshape(both.shape)
    inner = errors @ solved.mT
    shares = np.linalg.solve(np.eye(errors.shape[1]) + inner[..., 1:], inner[..., :1])
    return np.asarray(solved[:, 0] - (shares * solved[:, 1:]).sum(1))


def _shapes(
    background: Background, targets: Array, light_errors: Array
) -> tuple[Array, Array, Array]:
    """Filters for the components of a broad shape; for each target, the weight of each component's
    square and the filter that finds the target in them; and ground's usual weighted energy."""
    averages, variances, axes = background.binned_pca(SHAPE_BINS)
    filters = axes @ averages
    scale = math.sqrt(max(variances.sum(), 1e-60))  # keeps any units within float32
    errors = SHAPE_ERROR**2 * np.einsum("tb,tb->t", targets, targets)
    weights = 1 / (variances + errors[:, None] + ((light_errors @ filters.T) ** 2).sum(1))
    offsets = (targets - background.mean) @ filters.T
    lengths = np.sqrt(np.maximum(np.einsum("tk,tk->t", offsets * weights, offsets), 1e-30))
    shapes = np.array([weights * scale**2, offsets * weights * scale / lengths[:, None]], "f4")
    return filters / scale, shapes, weights @ variances


@kernel
def _measure(
    block: Array,
    start: int,
    stop: int,
    weights: Array,
    whiten: Array,
    median_rx: float,
    numbers: Array,
    shapes: Array,
    planes: Array,
) -> tuple[float, float]:
    """Fill those columns of the planes, and count their suspects and outliers."""
    count, sought = numbers.shape[1], len(planes) // MEASURED
    outputs = aligned(len(weights) + 2, block.shape[1])
    light, outline = outputs[2 * count :], outputs[2 * count + 1 :]
    rx, outlying, suspect = outputs[-2:], outputs[-1:], planes[-1:]
    project(block, start, stop, weights, outputs)
    squared_lengths(block, start, stop, whiten, rx)
    outlying[0, start:stop], suspect[0, start:stop] = 1, 0
    for own in range(sought):
        for s in range(start, stop, LANES):
            mask, best = if_less(0, load(block, 0, s), 0, np.nan), splat(np.nan)
            lit = minimum(1, maximum(DEEPEST_SHADE, 1 + load(light, 0, s)))
            for t in range(own, count, sought):
                mf, loaded = load(outputs, t, s) + mask, load(outputs, count + t, s) + mask
                residual = maximum(0.25, (load(rx, 0, s) - mf * mf) / median_rx)
                doubt, least = maximum(1, residual), numbers[0, t] * lit
                fit = _shape_fit(outline, s, shapes, t, numbers[2, t])
                similarity = minimum(1, maximum(fit, 1 / doubt))
                values = mf, loaded, residual, least, numbers[1, t] / doubt, similarity
                score = _fuse(mf, loaded, residual) * similarity
                for k in range(MEASURED):
                    row = MEASURED * own + k
                    prefetch(planes, row + MEASURED, s)
                    store(planes, row, s, if_less(score, best, load(planes, row, s), values[k]))
                best, filling = maximum(best, score), if_less(least, loaded, score, 0)
                store(suspect, 0, s, if_less(SUSPECT_SCORE, filling, 1, load(suspect, 0, s)))
                store(outlying, 0, s, if_less(RX_OUTLIER_RATIO, residual, load(outlying, 0, s), 0))
    return suspect[0, start:stop].sum(), outlying[0, start:stop].sum()


@inlined
def _shape_fit(outline: Array, s: int, shapes: Array, t: int, scatter: float) -> Vector:
    """What a pixel's broad shape may leave unexplained by the target, over what it does."""
    energy = along = splat(0)
    for k in range(shapes.shape[2]):
        part = load(outline, k, s)
        energy, along = energy + shapes[0, t, k] * part * part, along + shapes[1, t, k] * part
    explained = maximum(0, along) * maximum(0, along)
    return (MISFIT * explained + scatter) / maximum(1e-20, energy - explained)


@inlined
def _fuse(mf: Vector, loaded: Vector, residual: Vector) -> Vector:
    return (mf / sqrt(residual) + loaded / sqrt(sqrt(residual))) / 2


@kernel
def _steps(
    spans: Spans, start: int, stop: int, planes: Array, work: Array, out: Array, least: float
) -> float:
    level = aligned(2, work.shape[2] + 16)
    for t in range(start, stop):
        _subtract_median(Span(*spans[0]), t, planes, work, level)
        _normalise_by_clutter(Span(*spans[1]), t, planes, work, level)
        _max_over_scales(Span(*spans[2]), work, t, level, out[:, t])
    return count_above(out[2], start, stop, least)


@inlined
def _subtract_median(span: Span, t: int, planes: Array, work: Array, level: Array) -> None:
    at, rows = MEASURED * t, rows_of(span)
    for y in range(span.first, span.last):
        own, out = planes[y % len(planes)][at:], work[y % len(work)][WORK * t :]
        for k in MF, LOADED:
            local_median(span, planes, y, at + k, rows, False, level, MEASURED)
            for x in range(0, span.samples, LANES):
                store(out, k, x, load(own, k, x) - minimum(MAX_LEVEL, load(level, 0, x)))
        local_median(span, planes, y, at + RESIDUAL, rows, False, level, MEASURED)
        for x in range(0, span.samples, LANES):
            # The higher a pixel's residual is than its neighbours', the more must be target.
            odd = load(own, RESIDUAL, x) / maximum(1, minimum(MAX_CLUTTER, load(level, 0, x)))
            net, least = load(out, NET_LOADED, x), load(own, MIN_OUTPUT, x)
            asked = least * minimum(MAX_FILL_FACTOR, maximum(1, 4 * odd - 3))
            share = minimum(1, net / maximum(1e-6, asked)) * if_less(least, net, 1, 0)
            filled, similarity = share * share * share, load(own, SHAPE_SIMILARITY, x)
            store(out, CONFIDENCE, x, filled * similarity)
            store(out, DOUBT, x, if_less(similarity, filled, 1, 0))
            # A normal variable's deviation is 1.25 times its mean size.
            sizes = abs(load(out, NET_LOADED, x - 1)) + abs(net) + abs(load(out, NET_LOADED, x + 1))
            store(out, CLUTTER, x, sizes * (1.25 / 3))
        for x in 0, span.samples - 1:
            out[CLUTTER, x] = 1.25 * abs(out[NET_LOADED, x])


@inlined
def _normalise_by_clutter(span: Span, t: int, planes: Array, work: Array, level: Array) -> None:
    for y in range(span.first, span.last):
        own, out = planes[y % len(planes)][MEASURED * t :], work[y % len(work)][WORK * t :]
        local_median(span, work, y, WORK * t + CLUTTER, rows_of(span), True, level, WORK)
        for x in range(0, span.samples, LANES):
            clutter = if_less(load(level, 0, x), MAX_CLUTTER, load(level, 0, x), MAX_CLUTTER)
            mf, loaded = load(out, NET_MF, x), load(out, NET_LOADED, x)
            score = _fuse(mf, loaded * 2 / (clutter + 1), load(own, RESIDUAL, x))
            store(out, FUSED, x, if_less(score, np.inf, score, 0))
            store(out, MF_ALONE, x, minimum(mf * load(own, MF_WEIGHT, x), 2 * score))


@inlined
def _max_over_scales(span: Span, work: Array, t: int, blur: Array, out: Array) -> None:
    for y in range(span.first, span.last):
        line = work[y % len(work)][WORK * t :]
        blurred(span, work, y, WORK * t + FUSED, blur)
        for x in range(0, span.samples, LANES):
            own, confidence = load(line, FUSED, x), load(line, CONFIDENCE, x)
            score = maximum(own, BLUR_GAIN * load(blur, 0, x))
            # A pixel doesn't become a hit on its neighbours' strength alone.
            evidence = maximum(minimum(score, 2 * own), load(line, MF_ALONE, x))
            at = (y - span.first) * span.samples + x
            store(out, 0, at, if_less(confidence, np.inf, score, np.nan))
            store(out, 1, at, evidence * confidence)
            store(out, 2, at, evidence)
            store(out, 3, at, load(line, DOUBT, x))


RECIPE = LocalMethod(
    Match,
    Steps(_steps, WORK),
    to_sigmas=lambda score: np.sqrt(TAIL_DOF * np.log1p(score**2 / TAIL_DOF)),
    least_evidence=lambda sigmas: math.sqrt(TAIL_DOF * math.expm1(sigmas**2 / TAIL_DOF)),
    reasons=("it holds too little of the target", "its broad shape is unlike the target's"),
)
MATCH = SpectralMethod(partial(LocalDetector, RECIPE), "target", rejects=True, adapts=0.15)
