"""`contrast`, the default anomaly detector.

A pixel is odd if nothing on a ring around it is like it, so edges, roads and fields are not.
Likeness is measured in the leading components of the ground's broad shape, whitened as far as noise
allows. What is too faint or narrow to show there still counts if it lifts RX above its local level.
The result is discounted where the ground is cluttered.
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
from prismd.pipeline.spectral.method import SpectralScene
from prismd.pipeline.spectral.methods.adaptive import RX_OUTLIER_RATIO, LocalDetector, LocalMethod
from prismd.pipeline.spectral.methods.neighbours import (
    ALONG,
    RADIUS,
    Span,
    Steps,
    blurred,
    line_at,
    local_median,
    nearest_on_ring,
    rows_of,
)
from prismd.pipeline.spectral.pixels import PixelBlock

OUTLINE_BINS, COMPONENTS = 30, 10
WIDE_RADIUS, FAR_RADIUS = 20, 64
"""Wider rings find what is larger than the first."""
WIDE_SHARE = 0.25
"""The weight of the squared distance from them."""
REMOTE = 4
"""As far away as the third ring, any ground may differ by so many of its own deviations."""
COMMON = 16
"""Distance from the wider rings counts beyond this many times what is common on the line."""
FAINT_WEIGHT = 2.0
"""The weight of RX beyond its local level."""
GATE = 1.5
"""The evidence is at most this times a pixel's distance over the local clutter."""
SHADOW = 0.25
"""The expected change of light and of its colour, so that a shadow is no anomaly."""
BLUR_SHARE = 0.7
TAIL = 1 / 3
"""The deviation of the logarithm of ground's scores."""

RX, COARSENESS, SCATTER, COUNT, FIRST = range(5)
"""The planes: RX over its degrees of freedom; one over those; the square of `REMOTE` deviations;
the number of components; then the components, scaled so that neighbours usually differ by 1 in all.
A stream keeps the sums over runs of bands that they come from as well."""
WORK = 4
NEAR, FURTHER, OWN, MOST = range(WORK)
"""What the steps make of them: the distance from the first ring; what the others add to its square;
the pixel's own score; and the most evidence that it can be."""


class Contrast:
    def __init__(self, scene: SpectralScene, ground: BackgroundStats) -> None:
        basis, count = ground.basis, COMPONENTS + 2 * len(scene.rejects)
        background = ground.regularised(scene.rejects, SHADOW, SHADOW)
        averages, variances, axes = background.outline(max(OUTLINE_BINS, 2 * count))
        variances, axes = variances[-count:], axes[-count:]
        axes /= np.sqrt(variances + (axes @ averages) ** 2 @ background.loading)[:, None]
        # Only differences between pixels count, so the origin is one that never changes.
        steps = robust_sigma(ground.sample, basis.weights(axes @ averages, basis.centre))
        usual = max(math.hypot(*steps), 1e-3)
        self._axes = np.ascontiguousarray(axes * averages.max(1) / usual, np.float32)
        self._ends = np.count_nonzero(averages, 1).cumsum()
        self._whiten = basis.triangle(background.whiten, background.mean)
        freedom = background.freedom
        strange = RX_OUTLIER_RATIO * max(freedom, median_rx(ground.sample, self._whiten))
        self._numbers = np.array([strange, 1 / freedom, (REMOTE / usual) ** 2, len(axes)], "f4")
        self._rows = FIRST + len(axes) + len(averages)
        self.planes = self._rows if scene.memory_lines else FIRST + len(axes)

    def measure(self, block: PixelBlock) -> tuple[Array, float, float]:
        """It has no suspects: what is common enough to change the background is no anomaly."""
        planes = np.empty((self._rows, block.width), np.float32)
        strange = _measure(block.data, self._ends, self._axes, self._whiten, self._numbers, planes)
        return planes[: self.planes], 0, strange

    def restate(self, ring: Array) -> None:
        sums = FIRST + len(self._axes)
        np.matmul(self._axes, ring[:, sums:], out=ring[:, FIRST:sums])


@kernel
def _measure(
    block: Array, ends: Array, axes: Array, whiten: Array, numbers: Array, planes: Array
) -> float:
    """Fill the planes, and count the strange pixels. Each run of bands stops before its end."""
    width, sums, strange = planes.shape[1], planes[FIRST + len(axes) :], splat(0)
    squared_lengths(block, 0, width, whiten, planes)
    for s in range(0, width, LANES):
        mask, rx = if_less(0, load(block, 0, s), 0, np.nan), load(planes, RX, s)
        strange = strange + if_less(numbers[RX], rx, 1, 0)
        store(planes, RX, s, rx * numbers[COARSENESS] + mask)
        for k in COARSENESS, SCATTER, COUNT:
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
    return float(reduce_sum(strange))


@kernel
def _from_rings(span: Span, planes: Array, work: Array) -> None:
    for y in range(span.first, span.last):
        own, out = line_at(planes, y), line_at(work, y)
        components = FIRST, FIRST + int(own[COUNT, 0])
        near = nearest_on_ring(span, planes, y, components, RADIUS)
        wide = nearest_on_ring(span, planes, y, components, WIDE_RADIUS)
        far = nearest_on_ring(span, planes, y, components, FAR_RADIUS)
        level = local_median(span, planes, y, RX, rows_of(span), True)
        valid = calm = splat(0)
        for x in range(0, span.samples, LANES):
            # With few bands, chance makes both RX and the nearest neighbour vary widely.
            coarseness = load(own, COARSENESS, x)
            spread = sqrt(2 * coarseness)
            usual = maximum(maximum(0.1, load(level, 0, x)), minimum(1, 2 * spread))
            faint = FAINT_WEIGHT * maximum(0, load(own, RX, x) / usual - 1 - 4 * spread)
            squared = if_less(load(near, 0, x), np.inf, load(near, 0, x), 1)
            store(out, NEAR, x, sqrt(squared + coarseness + faint))
            remote = _excess(load(far, 0, x), load(own, SCATTER, x))
            further = WIDE_SHARE * maximum(_excess(load(wide, 0, x), 1), remote)
            store(out, FURTHER, x, further)
            counts = if_less(faint, np.inf, 1, 0)
            valid, calm = valid + counts, calm + counts / (1 + further)
        # What much of the line shares is a change of ground. The harmonic mean ignores objects.
        common = COMMON * (reduce_sum(valid) / max(reduce_sum(calm), 1e-20) - 1)
        for x in range(0, span.samples, LANES):
            store(out, FURTHER, x, maximum(0, load(out, FURTHER, x) - common))


@inlined
def _excess(squared: Vector, usual: Vector) -> Vector:
    """Zero where nothing on the ring could be compared with."""
    return if_less(squared, np.inf, maximum(0, squared - usual), 0)


@kernel
def _against_clutter(span: Span, _: Array, work: Array) -> None:
    for y in range(span.first, span.last):
        out, around = line_at(work, y), local_median(span, work, y, NEAR, rows_of(span), True)
        # Where the ground or the light has just changed, only the line itself shows the clutter.
        along = local_median(span, work, y, NEAR, ALONG, True)
        for x in range(0, span.samples, LANES):
            near, clutter = load(out, NEAR, x), maximum(0.1, load(around, 0, x))
            distance = sqrt(near * near + load(out, FURTHER, x))
            own = distance / sqrt(clutter)
            store(out, OWN, x, if_less(own, np.inf, own, 1))
            store(out, MOST, x, minimum(own, GATE * distance / maximum(clutter, load(along, 0, x))))


@kernel
def _with_adjacent(span: Span, work: Array) -> Array:
    out = np.empty((2, (span.last - span.first) * span.samples + LANES), np.float32)
    for y in range(span.first, span.last):
        line, blur = line_at(work, y), blurred(span, work, y, OWN)
        for x in range(0, span.samples, LANES):
            score = (1 - BLUR_SHARE) * load(line, OWN, x) + BLUR_SHARE * load(blur, 0, x)
            at, most = (y - span.first) * span.samples + x, load(line, MOST, x)
            store(out, 0, at, if_less(most, np.inf, score, np.nan))
            store(out, 1, at, minimum(score, most))
    return out


RECIPE = LocalMethod(
    Contrast,
    Steps((_from_rings, _against_clutter), _with_adjacent, WORK, FAR_RADIUS),
    to_sigmas=lambda score: np.log(score) / TAIL,
    least_evidence=lambda sigmas: math.exp(TAIL * sigmas),
)
contrast = partial(LocalDetector, RECIPE)
