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
from prismd.pipeline.spectral.kernels import project, squared_lengths
from prismd.pipeline.spectral.light import Light
from prismd.pipeline.spectral.method import SpectralScene
from prismd.pipeline.spectral.methods.adaptive import RX_OUTLIER_RATIO, LocalDetector, LocalMethod
from prismd.pipeline.spectral.methods.clipped import Completion
from prismd.pipeline.spectral.methods.neighbours import (
    ALONG,
    RADIUS,
    Span,
    Steps,
    blurred,
    far_ring,
    line_at,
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
        self._rows = FIRST + len(axes) + len(averages)
        self.planes = self._rows if scene.memory_lines else FIRST + len(axes)

    def measure(self, block: PixelBlock) -> tuple[Array, float, float]:
        """It has no suspects: what is common enough to change the background is no anomaly."""
        planes = np.empty((self._rows, block.width), np.float32)
        outliers = _measure(block.data, self._ends, self._axes, self._whiten, self._numbers, planes)
        return planes[: self.planes], 0, outliers

    def restate(self, ring: Array) -> None:
        sums = FIRST + len(self._axes)
        np.matmul(self._axes, ring[:, sums:], out=ring[:, FIRST:sums])


@kernel
def _measure(
    block: Array, ends: Array, axes: Array, whiten: Array, numbers: Array, planes: Array
) -> float:
    """Fill the planes, and count the outliers. Each run of bands stops before its end."""
    width, sums, outliers = planes.shape[1], planes[FIRST + len(axes) :], splat(0)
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
    project(sums, width, axes, planes[FIRST:])
    return float(reduce_sum(outliers))


@kernel
def _from_rings(span: Span, planes: Array, work: Array) -> None:
    for y in range(span.first, span.last):
        own, out = line_at(planes, y), line_at(work, y)
        components = FIRST, FIRST + int(own[COUNT, 0])
        near = nearest_on_ring(span, planes, y, components, (RADIUS, RADIUS))
        wide = nearest_on_ring(span, planes, y, components, (WIDE_RADIUS, WIDE_RADIUS))
        far = nearest_on_ring(span, planes, y, components, far_ring(span.samples, span.streaming))
        level = local_median(span, planes, y, RX, rows_of(span), True)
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


@kernel
def _normalise_by_clutter(span: Span, _: Array, work: Array) -> None:
    for y in range(span.first, span.last):
        out, around = line_at(work, y), local_median(span, work, y, DISTANCE, rows_of(span), True)
        # Where the ground or the light has just changed, only the line itself shows the clutter.
        along = local_median(span, work, y, DISTANCE, ALONG, True)
        for x in range(0, span.samples, LANES):
            near, clutter = load(out, DISTANCE, x), maximum(0.1, load(around, 0, x))
            distance = sqrt(near * near + load(out, OUTER, x))
            own = distance / sqrt(clutter)
            store(out, NORMALISED, x, if_less(own, np.inf, own, 1))
            large = sqrt(2 * load(out, LARGE, x))
            store(out, LARGE, x, large / sqrt(clutter))
            most = GATE * maximum(large, distance) / maximum(clutter, load(along, 0, x))
            store(out, MAX_SCORE, x, most)


@kernel
def _blur(span: Span, work: Array) -> Array:
    out = np.empty((4, (span.last - span.first) * span.samples + LANES), np.float32)
    for y in range(span.first, span.last):
        line, blur = line_at(work, y), blurred(span, work, y, NORMALISED)
        for x in range(0, span.samples, LANES):
            score = (1 - BLUR_SHARE) * load(line, NORMALISED, x) + BLUR_SHARE * load(blur, 0, x)
            at, most = (y - span.first) * span.samples + x, load(line, MAX_SCORE, x)
            store(out, 0, at, if_less(most, np.inf, score, np.nan))
            evidence = maximum(minimum(score, load(line, NORMALISED, x)), load(line, LARGE, x))
            store(out, 1, at, minimum(evidence, most))
            store(out, 2, at, evidence)
            store(out, 3, at, 0)
    return out


RECIPE = LocalMethod(
    Contrast,
    Steps((_from_rings, _normalise_by_clutter), _blur, WORK, far=True),
    to_sigmas=lambda score: np.log(score) / LOG_SIGMA,
    least_evidence=lambda sigmas: math.exp(LOG_SIGMA * sigmas),
    reasons=("its surroundings are as varied",),
)
CONTRAST = SpectralMethod(partial(LocalDetector, RECIPE), "nothing", rejects=True, adapts=0.015)
