"""The default demosaicing kernel.

With u = (−1)^x and v = (−1)^y, a mosaic is L × (1 + a u + b v + c u v). The intensity L is sharp,
while a, b and c, which hold the polarisation, are smooth. So a first L comes from a 1-2-1 filter,
which nulls the three carriers, and a, b and c from demodulating mosaic / L. An edge in L leaks into
them, so a and b are averaged along their carriers with weights that shun edges. The carriers are
then taken out of the mosaic, which leaves a sharper L.

Each step keeps a ring of rows, a few rows behind the step before. It filters down the columns one
vector ahead, and then along the row in registers.
"""

import math

import numpy as np

from prismd.messages import Array
from prismd.pipeline.compute import simd
from prismd.pipeline.compute.simd import LANES, Vector, if_less, inlined, load, slide, splat, store
from prismd.pipeline.jit import kernel
from prismd.pipeline.polarimetry.pixels import MARGIN, STRIP, WIDTH, RawImages, Target, emit, fetch

# The first row of each ring, of which up to five rows are in use.
MOSAIC, BAD, LEVEL, RATIO, EDGES, WEIGHT, WEIGHTED_A, WEIGHTED_B, CARRIER_C, ROWS = range(0, 50, 5)

FLAT = 0.03
"""A difference across two pixels of less than this share of L is no edge."""
INVALID = 1e15
"""The strength of edge that marks a saturated or missing pixel, and so masks its neighbours."""
CHEQUER = 0.6
"""The share of what the analysers can't produce, c, that is taken for noise and not detail."""


def carrier_table(solve: Array, analysers: Array) -> Array:
    """Vectors of weights on (1, 16a, 16b, 16c), for S0, S1, S2, and even and odd mosaic rows.

    All are in units of L, for the (4, 3) analyser matrix.
    """
    places = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]])
    stokes = solve[:3] @ places / [1, 16, 16, 16]
    fitted = CHEQUER * places / [1, 16, 16, 16] + (1 - CHEQUER) * analysers @ stokes
    fitted = fitted.reshape(2, 2, 4).transpose(0, 2, 1).reshape(8, 2)
    pairs = np.vstack([stokes.reshape(12, 1).repeat(2, 1), fitted])
    return np.tile(pairs, LANES // 2).astype(np.float32)


@kernel
def adaptive(
    reach: int, source: RawImages, table: Array, target: Target, top: int, bottom: int
) -> None:
    """Fill rows `top` to `bottom`, averaging 1 or 2 pixels each way with a `carrier_table`."""
    width, rows = target.memory.shape[1], simd.on_stack(ROWS, WIDTH)
    stokes = simd.on_stack(4, WIDTH)
    for lane in range(LANES):
        stokes[0, lane] = 1 - 2 * (lane % 2)
    u = load(stokes, 0, 0)
    for left in range(0, width, STRIP):
        right = min(left + STRIP, width)
        end = right - left + 3 * MARGIN
        for y in range(top - 4 - reach, bottom + 2 + reach):  # two rows stand in for invalid pixels
            fetch(source, 0, y, left, right, rows, MOSAIC + y % 5)
            _divide(rows, y - 1, end)
            _demodulate(rows, y - 2, end, u, 2 * reach + 1)
            if y - 2 - reach >= top:
                _finish(rows, y - 2 - reach, end, table, stokes, 2 * reach + 1)
                emit(target, y - 2 - reach, left, right, stokes)


@inlined
def _beside(three: tuple[Vector, ...]) -> Vector:
    """The sum of the left and right neighbours of the middle vector's pixels."""
    return slide(three[0], three[1], -1) + slide(three[1], three[2], 1)


@inlined
def _across(three: tuple[Vector, ...], span: int) -> Vector:
    """The sum of 3 or 5 pixels around each of the middle vector's."""
    near = three[1] + _beside(three)
    return near + slide(three[0], three[1], -2) + slide(three[1], three[2], 2) if span > 3 else near


@inlined
def _upright(rows: Array, ring: int, i: int, span: int) -> Vector:
    """The sum of a ring's 3 or 5 rows."""
    near = load(rows, ring, i) + load(rows, ring + 1, i) + load(rows, ring + 2, i)
    return near + load(rows, ring + 3, i) + load(rows, ring + 4, i) if span > 3 else near


@inlined
def _divide(rows: Array, y: int, end: int) -> None:
    """The first L of row y, the mosaic's ratio to it, and the strength of its edges."""
    above, here, below, slot = (y - 1) % 5, y % 5, (y + 1) % 5, y % 3
    sums = splat(0), splat(0), splat(0)
    for i in range(-LANES, end - LANES, LANES):
        j = i + LANES
        up, middle = load(rows, MOSAIC + above, j), load(rows, MOSAIC + here, j)
        down = load(rows, MOSAIC + below, j)
        store(rows, BAD + (y + 1) % 3, j, if_less(down, math.inf, 0, INVALID))
        down = if_less(down, math.inf, down, up)  # the nearest at the same angle stands in
        store(rows, MOSAIC + below, j, down)
        sums = sums[1], sums[2], 2 * middle + up + down
        if i < MARGIN - LANES:
            continue
        level, value = (2 * sums[1] + _beside(sums)) * (1 / 16), load(rows, MOSAIC + here, i)
        inverse = 1 / simd.maximum(simd.maximum(1e-30, 0.5 * abs(value)), level)
        gx = (slide(value, middle, 1) - load(rows, MOSAIC + here, i - 1)) * inverse
        gy = (load(rows, MOSAIC + below, i) - load(rows, MOSAIC + above, i)) * inverse
        edges = gx * gx + gy * gy
        store(rows, LEVEL + y % 4, i, level)
        store(rows, RATIO + slot, i, value * inverse)
        store(rows, EDGES + slot, i, if_less(edges, 1e3, edges, 1e3) + load(rows, BAD + slot, i))


@inlined
def _demodulate(rows: Array, y: int, end: int, u: Vector, span: int) -> None:
    """Row y's weights, and 16 times a and b times them, and 16 times c."""
    above, here, below, v = (y - 1) % 3, y % 3, (y + 1) % 3, 1 - 2 * (y & 1)
    sums = differences = edges = splat(0), splat(0), splat(0)
    for i in range(-LANES, end - LANES, LANES):
        j = i + LANES
        centre = 2 * load(rows, RATIO + here, j)
        around = load(rows, RATIO + above, j) + load(rows, RATIO + below, j)
        sums = sums[1], sums[2], centre + around
        differences = differences[1], differences[2], (centre - around) * v
        edges = edges[1], edges[2], _upright(rows, EDGES, j, 3) + load(rows, EDGES + here, j)
        if i < MARGIN - LANES:
            continue
        weight = 1 / (2 * edges[1] + _beside(edges) + 32 * FLAT**2)
        centre, around = 2 * differences[1], _beside(differences)
        store(rows, WEIGHT + y % span, i, weight)
        store(rows, WEIGHTED_A + y % span, i, weight * u * (2 * sums[1] - _beside(sums)))
        store(rows, WEIGHTED_B + y % span, i, weight * (centre + around))
        store(rows, CARRIER_C + y % span, i, u * (centre - around))


@inlined
def _finish(rows: Array, y: int, end: int, table: Array, stokes: Array, span: int) -> None:
    """Row y's averaged a and b, its last L, and its Stokes vector."""
    here, mosaic, parity = y % span, MOSAIC + y % 5, y & 1
    for i in range(MARGIN, end - 2 * MARGIN, LANES):
        weights, weighted = _three(rows, WEIGHT + here, i), _three(rows, WEIGHTED_A + here, i)
        a = _across(weighted, span) / _across(weights, span)
        b = _upright(rows, WEIGHTED_B, i, span) / _upright(rows, WEIGHT, i, span)
        c, first = load(rows, CARRIER_C + here, i), load(rows, LEVEL + y % 4, i)
        misfit = load(rows, mosaic, i) - first * _fitted(table, 12 + 4 * parity, a, b, c)
        level = if_less(3 / INVALID, weights[1], first + misfit, math.nan)
        for k in range(3):
            store(stokes, k, i - MARGIN, level * _fitted(table, 4 * k, a, b, c))


@inlined
def _three(rows: Array, row: int, i: int) -> tuple[Vector, ...]:
    return load(rows, row, i - LANES), load(rows, row, i), load(rows, row, i + LANES)


@inlined
def _fitted(table: Array, row: int, a: Vector, b: Vector, c: Vector) -> Vector:
    first = load(table, row, 0) + load(table, row + 1, 0) * a
    return first + load(table, row + 2, 0) * b + load(table, row + 3, 0) * c
