"""Setting each pixel against those around it, however the lines are cut into stretches.

Planes are float32 (lines, planes, columns), and NaN where a pixel is invalid or beyond the swath.
They are a ring that holds line y at y modulo its length. A line that is not there is replaced by
the one on the opposite side.

The steps are `inlined`, and so are the parts here, which fill an `out` of (2, columns): allocating
and counting references for each line of each label would take longer than the arithmetic.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from prismd.messages import Array
from prismd.pipeline.compute.row_bands import in_bands
from prismd.pipeline.compute.simd import (
    LANES,
    Vector,
    fma,
    if_less,
    inlined,
    load,
    maximum,
    minimum,
    prefetch,
    reduce_sum,
    splat,
    store,
)
from prismd.pipeline.jit import kernel
from prismd.pipeline.spectral.kernels import aligned
from prismd.pipeline.spectral.pixels import round_up

RADIUS = 6
"""How far away the ground is taken from, in pixels."""
AROUND = (-6, -3, 0, 3, 6)
"""The lines that are looked at where all are known."""
BEHIND = (-8, -6, -4, -2, 0)
"""The same while streaming, when waiting for later lines would delay a detection."""
ALONG = (0, 0, 0, 0, 0)
FIRST_LINES = 2 * RADIUS
"""These have none behind them, and look ahead instead."""
FAR_RADIUS, MAX_FAR_RADIUS = 64, 320
RING = np.exp(2j * np.pi * np.arange(16) / 16)

Rows = tuple[int, int, int, int, int]


class Span(NamedTuple):
    """A step's task: lines `first` to `last`, of the `known` ones that the step before has done."""

    first: int
    last: int
    known: int
    samples: int
    streaming: bool


Spans = tuple[tuple[int, int, int, int, bool], ...]
"""Each step's `Span` as a plain tuple, which is quicker to pass to a kernel."""


class Steps(NamedTuple):
    """Two that look at the ground around each pixel, and one that looks at adjacent pixels."""

    apply: Callable[[Spans, int, int, Array, Array, Array, float], float]
    """A kernel for a range of labels. It takes the measured planes and those to work in, and fills
    (4, labels, pixels): the score, the evidence, that before any doubt, and the reason's number.
    It returns `count_above` of the third."""
    work: int
    """How many planes they work in for each label."""
    far: bool = False
    """Whether the first looks as far as `far_ring`, or only `RADIUS`."""


class Window:
    """Applies the steps to each line as soon as its neighbours have come."""

    def __init__(
        self,
        steps: Steps,
        labels: int,
        planes: int,
        samples: int,
        at_once: int,
        total: int | None,
        least: float = -np.inf,
    ) -> None:
        """It is pushed up to `at_once` lines, of a cube's `total`. A stream has none.

        A result in which no evidence is above `least` holds just the scores.
        """
        streaming = total is None
        across, reach = far_ring(samples, streaming) if steps.far else (RADIUS, RADIUS)
        lines = max(reach, FIRST_LINES) + 1 if streaming else 2 * reach + FIRST_LINES + at_once
        lines = min(lines, total or lines)
        # Rows share their margins of NaN, and the first has a spare line before it.
        columns = round_up(samples + across + LANES, 16)
        ring = aligned((lines + 1) * planes, columns)
        ring.fill(np.nan)
        self.planes = ring.reshape(-1, planes, columns)[1:]
        self._work = aligned(lines * labels * steps.work, columns).reshape(lines, -1, columns)
        self._steps, self._labels, self._least = steps, labels, least
        self._samples, self._streaming = samples, streaming
        self._lags = (0, 0, 1) if streaming else (reach, RADIUS, 1)
        self._known, self._done = 0, [0, 0, 0]

    @property
    def next_line(self) -> Array:
        """(planes, columns), to fill before `advance`."""
        line: Array = self.planes[self._known % len(self.planes)]
        return line

    def advance(self, lines: int = 1) -> Array | None:
        """Take so many filled lines, and return the last step's result, if any."""
        self._known += lines
        return self._apply(self._lags) if self._known >= FIRST_LINES else None

    def push(self, planes: Array) -> Array | None:
        """The same for (planes, pixels) of whole lines."""
        lines = planes.reshape(len(planes), -1, self._samples).swapaxes(0, 1)
        for y, line in enumerate(lines, self._known):
            self.planes[y % len(self.planes), :, : self._samples] = line
        return self.advance(len(lines))

    def flush(self) -> Array | None:
        """The same for all lines still held. Those pushed afterwards are not their neighbours."""
        result = self._apply((0, 0, 0))
        self._known, self._done = 0, [0, 0, 0]
        return result

    def _apply(self, lags: tuple[int, ...]) -> Array | None:
        known, spans = self._known, []
        for step, first in enumerate(self._done):
            last = max(known - lags[step], first)
            spans.append((first, last, known, self._samples, self._streaming))
            known = self._done[step] = last
        pixels = (last - first) * self._samples
        out = np.empty((4, self._labels, pixels + LANES), np.float32)
        arguments = self.planes, self._work, out, self._least

        def work(start: int, stop: int) -> float:
            return self._steps.apply(tuple(spans), start, stop, *arguments)

        passing = any(in_bands(work, self._labels, self._steps.work * pixels))
        return out[: 4 if passing else 1, :, :pixels] if pixels else None


@inlined
def count_above(evidence: Array, start: int, stop: int, least: float) -> float:
    count = splat(0)
    for t in range(start, stop):
        for x in range(0, evidence.shape[1] - LANES, LANES):
            count = count + if_less(least, load(evidence, t, x), 1, 0)
    return float(reduce_sum(count))


@kernel
def far_ring(samples: int, streaming: bool) -> tuple[int, int]:
    """The radii across and along that clear an object a third as wide as the swath.

    A stream finds such an object by its first lines.
    """
    radius = min(max(samples // 4, FAR_RADIUS), MAX_FAR_RADIUS)
    return radius, FAR_RADIUS if streaming else radius


@inlined
def _beside(span: Span, y: int, offset: int) -> int:
    """The line that stands in for y + offset."""
    return y + offset if 0 <= y + offset < span.known else min(max(y - offset, 0), span.known - 1)


@inlined
def _or_extreme(value: Vector, extreme: Vector) -> tuple[Vector, Vector]:
    return if_less(value, np.inf, value, extreme), if_less(value, np.inf, extreme, 0 - extreme)


@inlined
def _median(a: Vector, b: Vector, c: Vector, d: Vector, e: Vector) -> Vector:
    """Of those that aren't NaN, which are sent to the top and the bottom in turn."""
    a, extreme = _or_extreme(a, np.inf)
    b, extreme = _or_extreme(b, extreme)
    c, extreme = _or_extreme(c, extreme)
    d, extreme = _or_extreme(d, extreme)
    e, extreme = _or_extreme(e, extreme)
    low, high = maximum(minimum(a, b), minimum(c, d)), minimum(maximum(a, b), maximum(c, d))
    median = maximum(minimum(low, high), minimum(maximum(low, high), e))
    return if_less(median, np.inf, median, np.nan)


@inlined
def rows_of(span: Span) -> Rows:
    return BEHIND if span.streaming else AROUND


@inlined
def local_median(
    span: Span, ring: Array, y: int, k: int, rows: Rows, mirror: bool, out: Array, ahead: int = 0
) -> None:
    """out[0] = for plane k, the median of five medians along the `rows`, 3 samples apart.

    Beyond the swath the outermost sample is repeated, which follows a slope to the edge. A `mirror`
    image instead keeps an object at the edge from being its own surroundings. The plane so
    many `ahead` is prefetched, since a library's planes don't fit in the cache.
    """
    samples, n = span.samples, len(ring)
    a, b = ring[_beside(span, y, rows[0]) % n], ring[_beside(span, y, rows[1]) % n]
    c, d = ring[_beside(span, y, rows[2]) % n], ring[_beside(span, y, rows[3]) % n]
    e = ring[_beside(span, y, rows[4]) % n]
    for x in range(0, samples, LANES):
        five = load(a, k, x), load(b, k, x), load(c, k, x), load(d, k, x), load(e, k, x)
        store(out, 1, x + RADIUS, _median(*five))
        for line in a, b, c, d, e:
            prefetch(line, k + ahead, x)
    for x in range(RADIUS):
        inward = mirror * min(x + 1, samples - 1)
        out[1, RADIUS - 1 - x] = out[1, RADIUS + inward]
        out[1, RADIUS + samples + x] = out[1, RADIUS + samples - 1 - inward]
    for x in range(0, samples, LANES):
        left, right = (load(out, 1, x), load(out, 1, x + 3)), load(out, 1, x + 12)
        store(out, 0, x, _median(*left, load(out, 1, x + 6), load(out, 1, x + 9), right))


@inlined
def blurred(span: Span, ring: Array, y: int, k: int, out: Array) -> None:
    """out[0] = plane k under a 3 × 3 binomial kernel. It must hold no NaN."""
    samples, own = span.samples, ring[y % len(ring)]
    above, below = ring[_beside(span, y, -1) % len(ring)], ring[_beside(span, y, 1) % len(ring)]
    for x in range(0, samples, LANES):
        store(out, 1, x + 1, load(above, k, x) + 2 * load(own, k, x) + load(below, k, x))
    out[1, 0], out[1, samples + 1] = out[1, min(2, samples)], out[1, max(samples - 1, 1)]
    for x in range(0, samples, LANES):
        store(out, 0, x, (load(out, 1, x) + 2 * load(out, 1, x + 1) + load(out, 1, x + 2)) / 16)


@inlined
def nearest_on_ring(
    span: Span, ring: Array, y: int, planes: tuple[int, int], radii: tuple[int, int], out: Array
) -> None:
    """out = the least squared distance, over a range of planes, from each pixel to one of
    16 on a ring, and how many there were. Those invalid, beyond an edge or not yet due are not.

    On the ring of `RADIUS`, the pixel halfway there must be as near: a road is unbroken, and a row
    of objects is not. A wide ring shrinks where it reaches neither way, or whatever runs that way
    would be odd.
    """
    own = ring[y % len(ring)]
    known = min(span.known, max(y + 1, FIRST_LINES)) if span.streaming else span.known
    (across, along), wide = radii, radii[0] > RADIUS
    if wide:
        across, along = min(across, (span.samples - 1) // 2), min(along, max(y, known - 1 - y))
    for x in range(0, span.samples, LANES):
        store(out, 0, x, np.inf)
        store(out, 1, x, 0)
    for turn in RING:
        dy, dx = along * turn.imag, across * turn.real
        if 0 <= y + round(dy) < known:
            other = ring[(y + round(dy)) % len(ring)]
            between = ring[(y + round(dy / 2)) % len(ring)]
            step, half_step = round(dx), round(dx / 2)
            for x in range(0, span.samples, LANES):
                squared = _squared_distance(own, other, planes, x, step)
                if wide:
                    store(out, 1, x, load(out, 1, x) + if_less(squared, np.inf, 1, 0))
                else:
                    halfway = _squared_distance(own, between, planes, x, half_step)
                    squared = maximum(halfway, squared)
                store(out, 0, x, if_less(squared, load(out, 0, x), squared, load(out, 0, x)))


@inlined
def _squared_distance(own: Array, other: Array, planes: tuple[int, int], x: int, dx: int) -> Vector:
    squared = splat(0)
    for k in range(planes[0], planes[1]):
        step = load(own, k, x) - load(other, k, x + dx)
        squared = fma(step, step, squared)
    return squared
