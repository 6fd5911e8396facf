"""The arithmetic on a block of pixels, which has one float32 row per band and a column per pixel.

Row counts are padded with zeros to a multiple of `ROW_STEP`, and `width`, the number of columns
to work on, to a multiple of `COLUMN_STEP`.
"""

import numpy as np

from prismd.formats.validity import HUGE
from prismd.messages import Array
from prismd.pipeline.compute.simd import (
    LANES,
    Vector,
    add_sums,
    array_at,
    fma,
    if_less,
    inlined,
    load,
    maximum,
    prefetch,
    read,
    reduce_sum,
    splat,
    sqrt,
    store,
)
from prismd.pipeline.jit import kernel

ROW_STEP = 12
COLUMN_STEP = 2 * LANES
PANEL_ROWS, PANEL_COLUMNS = 288, 704
"""So much of a block stays in the L2 cache."""
UINT16, INT16, FLOAT32, FLOAT64 = range(4)
READABLE = {np.dtype(name): kind for kind, name in enumerate(("u2", "i2", "f4", "f8"))}
"""The types that `difference` reads as they are, all in one compiled form."""


@kernel
def aligned(rows: int, columns: int) -> Array:
    """An empty float32 array that starts on a cache line, so that no vector straddles two."""
    memory = np.empty(rows * columns + 16, np.float32)
    start = -np.intp(memory.ctypes.data) % 64 // 4
    return memory[start : start + rows * columns].reshape(rows, columns)


@kernel
def difference(
    stored: tuple[int, int, int, int],
    shape: tuple[int, int],
    bands: Array,
    centre: Array,
    limits: tuple[float, float],
    block: Array,
) -> int:
    """Fill the block with columns [1, d0, d1 − d0, …], where d = x[bands] − centre.

    `stored` is the address of the values, their type's number in `READABLE`, and the bytes from
    line to line and band to band. `shape` is (lines, samples). A pixel is valid if every value is
    finite, under the first of the `limits` and not the second, and some value is not zero. The
    column of any other is set to zero. Returns the number of valid pixels.
    """
    (address, kind, line_bytes, band_bytes), (lines, samples) = stored, shape
    (ceiling, ignore), count, valid = limits, lines * samples, 0
    scratch = aligned(2, block.shape[1])
    for y in range(lines):
        line, at = address + y * line_bytes, y * samples
        for s in range(0, samples, LANES):
            store(scratch, 0, s, 0)
            store(scratch, 1, s, 0)
        for top in range(0, len(bands), 8):
            for s in range(0, samples, LANES):
                size, previous = load(scratch, 0, s), load(scratch, 1, s)
                for k in range(top, min(top + 8, len(bands))):
                    x = _read_row(line + bands[k] * band_bytes, kind, samples, s, 8 * band_bytes)
                    usable = if_less(x, ceiling, if_less(-HUGE, x, abs(x - ignore), 0), 0)
                    size = maximum(size, if_less(0, usable, abs(x), HUGE))
                    store(block, k + 1, at + s, x - centre[k] - previous)
                    previous = x - centre[k]
                store(scratch, 0, s, size)
                store(scratch, 1, s, previous)
        for s in range(0, samples, LANES):
            size = load(scratch, 0, s)
            store(block, 0, at + s, if_less(0, size, if_less(size, HUGE, 1, 0), 0))
    width = -(-count // COLUMN_STEP) * COLUMN_STEP
    for s in range(count, width):
        block[0, s] = 0
    for s in range(0, width, LANES):
        good = load(block, 0, s)
        valid += int(reduce_sum(good))
        if reduce_sum(good) < LANES:
            for k in range(1, len(bands) + 1):
                store(block, k, s, if_less(0, good, load(block, k, s), 0))
    return valid


@inlined
def _read_row(address: int, kind: int, samples: int, s: int, ahead: int) -> Vector:
    """From column s on. The same columns of the row so many bytes `ahead` are prefetched."""
    coming, shape = array_at(address + ahead, (1, 1), np.uint16), (1, samples)
    if kind == FLOAT32:
        prefetch(coming, 0, 2 * s)
        return read(array_at(address, shape, np.float32), 0, s)
    if kind == FLOAT64:
        prefetch(coming, 0, 4 * s)
        prefetch(coming, 0, 4 * s + 32)
        return read(array_at(address, shape, np.float64), 0, s)
    prefetch(coming, 0, s)
    x = read(array_at(address, shape, np.uint16), 0, s)
    return if_less(x, 2**15, x, x - 2**16) if kind == INT16 else x


@kernel
def sharpen(block: Array, count: int, lag: int) -> None:
    """Turn each valid column x into 2x − n, where n is `lag` further on, if that is valid too.

    The mean stays, and white noise grows to five times its variance. The last columns pair with
    the first, for which they need spare ones beyond `count`.
    """
    for k in range(len(block) - 1, -1, -1):
        for s in range(lag):
            block[k, count + s] = block[k, s % count]
    for k in range(1, len(block)):
        for s in range(0, count, LANES):
            x, paired = load(block, k, s), load(block, 0, s) * load(block, 0, s + lag)
            store(block, k, s, x + paired * (x - load(block, k, s + lag)))
    for k in range(len(block)):
        for s in range(lag):
            block[k, count + s] = 0


@kernel
def accumulate(block: Array, rows: int, count: int, lag: int, sums: Array) -> None:
    """Add block · blockᵀ of so many rows to the lower triangle of the float64 `sums`, in tiles.

    With a `lag` it sharpens first, since every call takes the GIL from the scoring thread again.
    """
    if lag:
        sharpen(block, count, lag)
    width = -(-count // COLUMN_STEP) * COLUMN_STEP
    for left in range(0, width, PANEL_COLUMNS):
        right = min(left + PANEL_COLUMNS, width)
        for top in range(0, rows, PANEL_ROWS):
            bottom = min(top + PANEL_ROWS, rows)
            for j in range(0, bottom, 4):
                for i in range(max(j // 3 * 3, top), bottom, 3):
                    _add_tile(block, i, j, left, right, sums)


@inlined
def _add_tile(block: Array, i: int, j: int, left: int, right: int, sums: Array) -> None:
    c00 = c01 = c02 = c03 = c10 = c11 = c12 = c13 = c20 = c21 = c22 = c23 = splat(0)
    for s in range(left, right, LANES):
        a0, a1, a2 = load(block, i, s), load(block, i + 1, s), load(block, i + 2, s)
        b = load(block, j, s)
        c00, c10, c20 = fma(a0, b, c00), fma(a1, b, c10), fma(a2, b, c20)
        b = load(block, j + 1, s)
        c01, c11, c21 = fma(a0, b, c01), fma(a1, b, c11), fma(a2, b, c21)
        b = load(block, j + 2, s)
        c02, c12, c22 = fma(a0, b, c02), fma(a1, b, c12), fma(a2, b, c22)
        b = load(block, j + 3, s)
        c03, c13, c23 = fma(a0, b, c03), fma(a1, b, c13), fma(a2, b, c23)
    add_sums(sums, i, j, c00, c01, c02, c03)
    add_sums(sums, i + 1, j, c10, c11, c12, c13)
    add_sums(sums, i + 2, j, c20, c21, c22, c23)


@kernel
def squared_lengths(block: Array, start: int, stop: int, lower: Array, out: Array) -> None:
    """out[0] = ‖lower · column‖² of columns `start` to `stop`, for a lower triangular matrix."""
    for s in range(start, stop, COLUMN_STEP):
        left = right = splat(0)
        for i in range(0, len(lower), 6):
            l0 = l1 = l2 = l3 = l4 = l5 = r0 = r1 = r2 = r3 = r4 = r5 = splat(0)
            for j in range(i + 6):
                x, y = load(block, j, s), load(block, j, s + LANES)
                w = splat(lower[i, j])
                l0, r0 = fma(w, x, l0), fma(w, y, r0)
                w = splat(lower[i + 1, j])
                l1, r1 = fma(w, x, l1), fma(w, y, r1)
                w = splat(lower[i + 2, j])
                l2, r2 = fma(w, x, l2), fma(w, y, r2)
                w = splat(lower[i + 3, j])
                l3, r3 = fma(w, x, l3), fma(w, y, r3)
                w = splat(lower[i + 4, j])
                l4, r4 = fma(w, x, l4), fma(w, y, r4)
                w = splat(lower[i + 5, j])
                l5, r5 = fma(w, x, l5), fma(w, y, r5)
            for x, y in ((l0, r0), (l1, r1), (l2, r2), (l3, r3), (l4, r4), (l5, r5)):
                left, right = fma(x, x, left), fma(y, y, right)
        store(out, 0, s, left)
        store(out, 0, s + LANES, right)


@kernel
def project(block: Array, start: int, stop: int, filters: Array, out: Array) -> None:
    """The first rows of out = filters · block in those columns, four at a time."""
    last = len(filters) - 1
    for s in range(start, stop, COLUMN_STEP):
        for a in range(0, len(filters), 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            la = lb = lc = ld = ra = rb = rc = rd = splat(0)
            for j in range(filters.shape[1]):
                x, y = load(block, j, s), load(block, j, s + LANES)
                la, ra = fma(filters[a, j], x, la), fma(filters[a, j], y, ra)
                lb, rb = fma(filters[b, j], x, lb), fma(filters[b, j], y, rb)
                lc, rc = fma(filters[c, j], x, lc), fma(filters[c, j], y, rc)
                ld, rd = fma(filters[d, j], x, ld), fma(filters[d, j], y, rd)
            for i, x, y in ((a, la, ra), (b, lb, rb), (c, lc, rc), (d, ld, rd)):
                store(out, i, s, x)
                store(out, i, s + LANES, y)


@kernel
def chords(block: Array, width: int, centre: Array, directions: Array, out: Array) -> None:
    """out[t] = the distance from each pixel, scaled to length 1, to the unit vector directions[t].

    That resolves small angles in float32, which their cosine does not.
    """
    origin, last = np.zeros(len(centre), np.float32), len(directions) - 1
    for s in range(0, width, COLUMN_STEP):
        left, right, _, _ = _distances(block, s, centre, (splat(1), splat(1)), origin, origin)
        for a in range(0, len(directions), 2):
            b, scales = min(a + 1, last), (1 / left, 1 / right)
            la, ra, lb, rb = _distances(block, s, centre, scales, directions[a], directions[b])
            for t, x, y in ((a, la, ra), (b, lb, rb)):
                store(out, t, s, x)
                store(out, t, s + LANES, y)


@inlined
def _distances(
    block: Array, s: int, centre: Array, scales: tuple[Vector, Vector], a: Array, b: Array
) -> tuple[Vector, Vector, Vector, Vector]:
    """From two vectors of scaled pixels to two spectra, since one sum would wait for itself."""
    left = right = la = ra = lb = rb = splat(0)
    for k in range(len(centre)):
        left, right = left + load(block, k + 1, s), right + load(block, k + 1, s + LANES)
        x, y = (left + centre[k]) * scales[0], (right + centre[k]) * scales[1]
        la, ra = fma(x - a[k], x - a[k], la), fma(y - a[k], y - a[k], ra)
        lb, rb = fma(x - b[k], x - b[k], lb), fma(y - b[k], y - b[k], rb)
    return sqrt(la), sqrt(ra), sqrt(lb), sqrt(rb)


@kernel
def undo_differences(sums: Array, bands: int) -> tuple[Array, Array]:
    """The mean offset from the centre, and the covariance of plain bands, from `accumulate`."""
    count = sums[0, 0]
    steps, shift = np.empty(bands), np.empty(bands)
    covariance = np.empty((bands, bands))
    for i in range(bands):
        steps[i] = sums[i + 1, 0] / count
        shift[i] = steps[i] + (shift[i - 1] if i else 0.0)
    scale = 1 / max(count - 1, 1.0)
    for i in range(bands):
        along = 0.0
        for j in range(i + 1):
            along += (sums[i + 1, j + 1] - count * steps[i] * steps[j]) * scale
            above = covariance[i - 1, j] if j < i else covariance[i, j - 1] if i else 0.0
            covariance[i, j] = covariance[j, i] = along + above
    return shift, covariance


@kernel
def to_differences(filters: Array, offset: Array) -> Array:
    """Weights w with w · column = filter · (d + offset), for the columns of `difference`."""
    weights = np.empty((len(filters), len(offset) + 1), np.float32)
    for i in range(len(filters)):
        tail = bias = 0.0
        for j in range(len(offset) - 1, -1, -1):
            tail += filters[i, j]
            bias += filters[i, j] * offset[j]
            weights[i, j + 1] = tail
        weights[i, 0] = bias
    return weights
