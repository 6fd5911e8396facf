"""The Stokes kernels that are linear in the pixels. Each fills rows `top` to `bottom`.

Their `table` holds the weights that take a pixel's images to S0, S1, S2 and the fourth row of
`emit`. A mosaic's four images are the places in its cell, row by row.
"""

import numpy as np

from prismd.messages import Array
from prismd.pipeline.compute.simd import LANES, Vector, evens, inlined, load, odds, on_stack, store
from prismd.pipeline.jit import kernel
from prismd.pipeline.polarimetry.pixels import MARGIN, STRIP, WIDTH, RawImages, Target, emit, fetch


def image_table(solve: Array) -> Array:
    """The (4, images) weights, padded with zeros to a multiple of four images."""
    return np.pad(solve, [(0, 0), (0, -solve.shape[1] % 4)]).astype(np.float32, order="C")


def bilinear_table(solve: Array) -> Array:
    """Vectors, in rows (parity of y, result, sum): a pixel, and those beside, upright, diagonal."""
    y, result, image, x = np.ogrid[:2, :4, :4, :LANES]
    table: Array = np.take([1, 0.5, 0.5, 0.25], image) * solve[result, image ^ (2 * y + x % 2)]
    return table.reshape(-1, LANES).astype(np.float32)


@kernel
def from_images(source: RawImages, table: Array, target: Target, top: int, bottom: int) -> None:
    """Any number of images, which are added in fours."""
    width, count = target.memory.shape[1], len(source.addresses)
    rows, stokes = on_stack(4, WIDTH), on_stack(4, WIDTH)
    for y in range(top, bottom):
        for left in range(0, width, STRIP):
            right = min(left + STRIP, width)
            for first in range(0, count, 4):
                for row in range(min(count - first, 4)):
                    fetch(source, first + row, y, left, right, rows, row)
                for i in range(MARGIN, MARGIN + right - left, LANES):
                    four = load(rows, 0, i), load(rows, 1, i), load(rows, 2, i), load(rows, 3, i)
                    for k in range(4):
                        value, j = _weighted(table, k, first, four), i - MARGIN
                        store(stokes, k, j, value + load(stokes, k, j) if first else value)
            emit(target, y, left, right, stokes)


@kernel
def from_cells(source: RawImages, table: Array, target: Target, top: int, bottom: int) -> None:
    """One pixel from each 2 × 2 cell of a mosaic."""
    width, rows, stokes = target.memory.shape[1], on_stack(2, WIDTH), on_stack(4, WIDTH)
    for y in range(top, bottom):
        for left in range(0, 2 * width, STRIP):
            right = min(left + STRIP, 2 * width)
            for row in range(2):
                fetch(source, 0, 2 * y + row, left, right, rows, row)
            for i in range(MARGIN, MARGIN + right - left, 2 * LANES):
                upper = load(rows, 0, i), load(rows, 0, i + LANES)
                lower = load(rows, 1, i), load(rows, 1, i + LANES)
                four = evens(*upper), odds(*upper), evens(*lower), odds(*lower)
                for k in range(4):
                    store(stokes, k, (i - MARGIN) // 2, _weighted(table, k, 0, four))
            emit(target, y, left // 2, right // 2, stokes)


@kernel
def bilinear(source: RawImages, table: Array, target: Target, top: int, bottom: int) -> None:
    """Each place's image is interpolated from its nearest samples."""
    width, rows, stokes = target.memory.shape[1], on_stack(4, WIDTH), on_stack(4, WIDTH)
    for left in range(0, width, STRIP):
        right = min(left + STRIP, width)
        for y in range(top - 2, bottom):
            above, here, below = (y - 1) & 3, y & 3, (y + 1) & 3
            fetch(source, 0, y + 1, left, right, rows, below)
            if y < top:
                continue
            for i in range(MARGIN, MARGIN + right - left, LANES):
                beside = load(rows, here, i - 1) + load(rows, here, i + 1)
                upright = load(rows, above, i) + load(rows, below, i)
                corners = load(rows, above, i - 1) + load(rows, above, i + 1)
                corners = corners + load(rows, below, i - 1) + load(rows, below, i + 1)
                centre = load(rows, here, i)
                for k in range(4):
                    row = 16 * (y & 1) + 4 * k
                    near = load(table, row, 0) * centre + load(table, row + 1, 0) * beside
                    far = load(table, row + 2, 0) * upright + load(table, row + 3, 0) * corners
                    store(stokes, k, i - MARGIN, near + far)
            emit(target, y, left, right, stokes)


@inlined
def _weighted(table: Array, k: int, first: int, four: tuple[Vector, ...]) -> Vector:
    """The share of result `k` from the four images that start at `first`."""
    value = table[k, first] * four[0] + table[k, first + 1] * four[1]
    return value + table[k, first + 2] * four[2] + table[k, first + 3] * four[3]
