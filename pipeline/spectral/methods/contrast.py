"""`contrast`, the default anomaly detector: nearest neighbours on rings, and local RX.

Pixels are compared in the leading principal components of their binned spectra, whitened with
diagonal loading. dₖ is the least distance to 16 pixels on a ring of radius k, which is small at
edges, roads and fields. The far ring's radius is a quarter of the swath, and at least 64. With
q = RX over its ν degrees of freedom, and medians in a 13 × 13 window:

    e = 2 max(0, q / median(q) − 1 − 4 √(2 / ν))   RX above its local level
    d = √(d₆² + 1 / ν + e)
    o = ¼ max(d₂₀² − 1, d_far² − FAR_VARIANCE, 0), less what is common on the line
    z = √((d² + o) / median(d))
    score = 0.3 z + 0.7 z under a 3 × 3 binomial blur

A large object has no contrast with the near ring. Its significance comes from √(2 o / median(d)),
with o from the far ring alone.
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
from prismd.pipeline.spectral.background import BackgroundStats, median_rx, robust_sigma
from prismd.pipeline.spectral.kernels import COLUMN_STEP, aligned, project, squared_lengths
from prismd.pipeline.spectral.light import Light
from prismd.pipeline.spectral.method import SpectralScene
from prismd.pipeline.spectral.methods.adaptive import RX_OUTLIER_RATIO, LocalDetector, LocalMethod
from prismd.pipeline.spectral.methods.clipped import Completion
from prismd.pipeline.spectral.methods.neighbours import (
    ALONG,
    RADIUS,
    Span,
    Spans,
    Steps,
    blurred,
    count_above,
    far_ring,
    local_median,
    nearest_on_ring,
    rows_of,
)
from prismd.pipeline.spectral.options import SpectralMethod
from prismd.pipeline.spectral.pixels import PixelBlock

SHAPE_BINS, COMPONENTS = 30, 10
WIDE_RADIUS = 20
"""Wider rings find what is larger than the first."""
WIDE_SHARE = 0.25
"""The weight of the squared distance from them."""
FAR_SIGMAS = 4.5
"""As far away as the third ring, any ground may differ by so many of its own deviations."""
FAR_PIXELS = 7
"""With fewer on that ring, one like the pixel is easily missed, and the distance counts less."""
LINE_FACTOR = 16
"""Distance from the wider rings counts beyond this many times what is common on the line, which
is 1 where half of it is odd. For a large object's evidence, that is cubed."""
RX_WEIGHT = 2.0
"""The weight of RX beyond its local level."""
GATE = 1.5
"""The evidence is at most this times a pixel's distance over the local clutter."""
LIGHT_SIGMA = 0.25
"""The expected change of light and of its colour, so that a shadow is no anomaly."""
BLUR_SHARE = 0.7
LOG_SIGMA = 1 / 3
"""The deviation of the logarithm of ground's scores."""

RX, INVERSE_DOF, FAR_VARIANCE, COUNT, FIRST = range(5)
"""The planes: q, 1 / ν, the square of `FAR_SIGMAS` deviations, the number of components, and the
components, in which neighbours usually differ by 1. A stream keeps the binned spectra too."""
WORK = 5
DISTANCE, OUTER, NORMALISED, LARGE, MAX_SCORE = range(WORK)
"""The steps' planes: d, o, z, a large object's evidence, and a cap on all evidence."""


class Contrast:
    def __init__(self, scene: SpectralScene, ground: BackgroundStats) -> None:
        basis, count = ground.basis, COMPONENTS + 2 * len(scene.rejects)
        background = ground.regularised(scene.rejects, LIGHT_SIGMA, LIGHT_SIGMA)
        self.completion = Completion(background, np.zeros((0, len(basis.bands))))
        self.light: Light | None = scene.light if scene.spectra.foreign.any() else None
        averages, variances, axes = background.binned_pca(max(SHAPE_BINS, 2 * count))
        variances, axes = variances[-count:], axes[-count:]
        axes /= np.sqrt(variances + (axes @ averages) ** 2 @ background.loading)[:, None]
        # Only differences between pixels count, so the origin is one that never changes.
        steps = robust_sigma(ground.sample, basis.weights(axes @ averages, basis.centre))
        usual = max(math.hypot(*steps), 1e-3)
        self._axes = np.ascontiguousarray(axes * averages.max(1) / usual, np.float32)
        self._ends = np.count_nonzero(averages, 1).cumsum()
        self._whiten = basis.triangle(background.whiten, background.mean)
        freedom = background.freedom
        outliers = RX_OUTLIER_RATIO * max(freedom, median_rx(ground.sample, self._whiten))
        self._numbers = np.array(
            [outliers, 1 / freedom, (FAR_SIGMAS / usual) ** 2, len(axes)], "f4"
        )
        self.planes = FIRST + len(axes) + (len(averages) if scene.memory_lines else 0)

    def measure(self, block: PixelBlock, planes: Array) -> tuple[float, float]:
        """It has no suspects: what is common enough to change the background is no anomaly."""
        fitted = self._ends, self._axes, self._whiten, self._numbers
        return 0, _measure(block.data, block.width, *fitted, planes)

    def restate(self, ring: Array) -> None:
        width = ring.shape[2] - COLUMN_STEP
        for line in ring:
            project(line[FIRST + len(self._axes) :], 0, width, self._axes, line[FIRST:])


@kernel
def _measure(
    block: Array, width: int, ends: Array, axes: Array, whiten: Array, numbers: Array, planes: Array
) -> float:
    """Fill the planes, and count the outliers. Each run of bands stops before its end."""
    kept, outliers = planes[FIRST + len(axes) :], splat(0)
    sums = kept if len(kept) else aligned(len(ends), width)
    squared_lengths(block, 0, width, whiten, planes)
    for s in range(0, width, LANES):
        mask, rx = if_less(0, load(block, 0, s), 0, np.nan), load(planes, RX, s)
        outliers = outliers + if_less(numbers[RX], rx, 1, 0)
        store(planes, RX, s, rx * numbers[INVERSE_DOF] + mask)
        for k in INVERSE_DOF, FAR_VARIANCE, COUNT:
            store(planes, k, s, numbers[k])
        offset, start = mask, 0
        for run, end in enumerate(ends):
            run_sum = splat(0)
            for k in range(start, end):
                offset = offset + load(block, k + 1, s)
                run_sum = run_sum + offset
            store(sums, run, s, run_sum)
            start = end
    project(sums, 0, width, axes, planes[FIRST:])
    return float(reduce_sum(outliers))


@kernel
def _steps(
    spans: Spans, _: int, __: int, planes: Array, work: Array, out: Array, least: float
) -> float:
    scratch = aligned(8, work.shape[2]).reshape(4, 2, -1)
    _from_rings(Span(*spans[0]), planes, work, scratch)
    _normalise_by_clutter(Span(*spans[1]), work, scratch[0], scratch[1])
    _blur(Span(*spans[2]), work, scratch[0], out[:, 0])
    return count_above(out[2], 0, 1, least)


@inlined
def _from_rings(span: Span, planes: Array, work: Array, scratch: Array) -> None:
    near, wide, far, level = scratch[0], scratch[1], scratch[2], scratch[3]
    rings = (RADIUS, RADIUS), (WIDE_RADIUS, WIDE_RADIUS), far_ring(span.samples, span.streaming)
    for y in range(span.first, span.last):
        own, out = planes[y % len(planes)], work[y % len(work)]
        for k, radii in enumerate(rings):
            nearest_on_ring(span, planes, y, (FIRST, FIRST + int(own[COUNT, 0])), radii, scratch[k])
        local_median(span, planes, y, RX, rows_of(span), True, level)
        valid = calm = splat(0)
        for x in range(0, span.samples, LANES):
            # With few bands, chance makes both RX and the nearest neighbour vary widely.
            inverse_dof = load(own, INVERSE_DOF, x)
            spread = sqrt(2 * inverse_dof)
            usual = maximum(maximum(0.1, load(level, 0, x)), minimum(1, 2 * spread))
            rx_excess = RX_WEIGHT * maximum(0, load(own, RX, x) / usual - 1 - 4 * spread)
            squared = if_less(load(near, 0, x), np.inf, load(near, 0, x), 1)
            store(out, DISTANCE, x, sqrt(squared + inverse_dof + rx_excess))
            remote = _excess(load(far, 0, x), load(own, FAR_VARIANCE, x))
            outer = WIDE_SHARE * maximum(_excess(load(wide, 0, x), 1), remote)
            store(out, OUTER, x, outer)
            seen = minimum(1, load(far, 1, x) / FAR_PIXELS)
            store(out, LARGE, x, WIDE_SHARE * remote * seen * seen)
            counts = if_less(rx_excess, np.inf, 1, 0)
            valid, calm = valid + counts, calm + counts / (1 + outer)
        # What much of the line shares is a change of ground. The harmonic mean ignores objects.
        common = reduce_sum(valid) / max(reduce_sum(calm), 1e-20) - 1
        for x in range(0, span.samples, LANES):
            store(out, OUTER, x, maximum(0, load(out, OUTER, x) - LINE_FACTOR * common))
            store(out, LARGE, x, maximum(0, load(out, LARGE, x) - LINE_FACTOR * common**3))


@inlined
def _excess(squared: Vector, usual: Vector) -> Vector:
    """Zero where nothing on the ring could be compared with."""
    return if_less(squared, np.inf, maximum(0, squared - usual), 0)


@inlined
def _normalise_by_clutter(span: Span, work: Array, around: Array, along: Array) -> None:
    for y in range(span.first, span.last):
        out = work[y % len(work)]
        local_median(span, work, y, DISTANCE, rows_of(span), True, around)
        # Where the ground or the light has just changed, only the line itself shows the clutter.
        local_median(span, work, y, DISTANCE, ALONG, True, along)
        for x in range(0, span.samples, LANES):
            near, clutter = load(out, DISTANCE, x), maximum(0.1, load(around, 0, x))
            distance = sqrt(near * near + load(out, OUTER, x))
            own = distance / sqrt(clutter)
            store(out, NORMALISED, x, if_less(own, np.inf, own, 1))
            large = sqrt(2 * load(out, LARGE, x))
            store(out, LARGE, x, large / sqrt(clutter))
            most = GATE * maximum(large, distance) / maximum(clutter, load(along, 0, x))
            store(out, MAX_SCORE, x, most)


@inlined
def _blur(span: Span, work: Array, blur: Array, out: Array) -> None:
    for y in range(span.first, span.last):
        line = work[y % len(work)]
        blurred(span, work, y, NORMALISED, blur)
        for x in range(0, span.samples, LANES):
            score = (1 - BLUR_SHARE) * load(line, NORMALISED, x) + BLUR_SHARE * load(blur, 0, x)
            at, most = (y - span.first) * span.samples + x, load(line, MAX_SCORE, x)
            store(out, 0, at, if_less(most, np.inf, score, np.nan))
            evidence = maximum(minimum(score, load(line, NORMALISED, x)), load(line, LARGE, x))
            store(out, 1, at, minimum(evidence, most))
            store(out, 2, at, evidence)
            store(out, 3, at, 0)


RECIPE = LocalMethod(
    Contrast,
    Steps(_steps, WORK, far=True),
    to_sigmas=lambda score: np.log(score) / LOG_SIGMA,
    least_evidence=lambda sigmas: math.exp(LOG_SIGMA * sigmas),
    reasons=("its surroundings are as varied",),
)
CONTRAST = SpectralMethod(partial(LocalDetector, RECIPE), "nothing", rejects=True, adapts=0.015)
