"""Splitting a colour polarisation mosaic into a plain mosaic for each colour.

The pixels of one angle, two apart, are a Bayer mosaic. Green is interpolated along edges, after
Hamilton and Adams, and lends its detail to all three colours.
"""

import math
from typing import Literal

import numpy as np

from prismd.messages import Array
from prismd.pipeline.compute import simd
from prismd.pipeline.compute.simd import LANES, Vector, if_less, inlined, load, minimum, write
from prismd.pipeline.jit import kernel
from prismd.pipeline.polarimetry.pixels import MARGIN, STRIP, WIDTH, RawImages, fetch

Bayer = Literal["RGGB", "BGGR", "GRBG", "GBRG"]
DETAIL = 0.8
"""The share of green's detail that the adaptive method adds to each bilinear colour."""


def colour_table(bayer: str, x: Array, y: Array) -> Array:
    """Vectors that say, for each colour and row of four, which neighbours have that colour.

    0 is the pixel itself; then come those two pixels away: 1 beside it, 2 above and below, 3 on the
    diagonals, and 4 both beside and upright. `x` and `y` are where the frame's first four columns
    and rows lie on the sensor.
    """
    red = bayer.index("R")
    places = 2 * (y[:, None] // 2 % 2) + np.tile(x, LANES // 4) // 2 % 2
    green = np.where(np.isin(places ^ red, (1, 2)), 0, 4)
    return np.vstack([places ^ red, green, places ^ red ^ 3]).astype(np.float32)


@kernel
def sharp_green(source: RawImages, table: Array, out: Array, top: int, bottom: int) -> None:
    """Fill those rows of `out`. Where green is missing, the smoother direction counts for more."""
    width, rows = out.shape[1], simd.on_stack(5, WIDTH)
    for y in range(top, bottom):
        for left in range(0, width, STRIP):
            right = min(left + STRIP, width)
            for row in range(5):
                _fetch_cells(source, y + 2 * row - 4, left, right, rows, row)
            for x in range(left, right, LANES):
                i = x - left + MARGIN
                (across, rough_x), (down, rough_y) = _along(rows, i, 0, 2), _along(rows, i, 1, 0)
                green = across + (down - across) * rough_x / (rough_x + rough_y)
                write(out, y, x, if_less(load(table, 4 + y % 4, 0), 1, load(rows, 2, i), green))


@inlined
def _along(rows: Array, i: int, dy: int, dx: int) -> tuple[Vector, Vector]:
    """Green by the neighbours on one line and the pixel's curvature; and the line's roughness."""
    before, after = load(rows, 2 - dy, i - dx), load(rows, 2 + dy, i + dx)
    far = load(rows, 2 - 2 * dy, i - 2 * dx) + load(rows, 2 + 2 * dy, i + 2 * dx)
    curvature = 2 * load(rows, 2, i) - far
    rough = abs(after - before) + abs(curvature)
    return 0.5 * (before + after) + 0.25 * curvature, rough * rough + 1e-30


@kernel
def split_colours(
    pair: tuple[RawImages, RawImages], share: float, table: Array, out: Array, top: int, bottom: int
) -> None:
    """Fill those rows of R, G and B in `out`, (3 × rows, columns), from a mosaic and its green."""
    height, width, rows = len(out) // 3, out.shape[1], simd.on_stack(6, WIDTH)
    for y in range(top, bottom):
        for left in range(0, width, STRIP):
            right = min(left + STRIP, width)
            for row in range(6):
                _fetch_cells(pair[row // 3], y + 2 * (row % 3) - 2, left, right, rows, row)
            for colour in range(3):
                kind = load(table, 4 * colour + y % 4, 0)
                for x in range(left, right, LANES):
                    i = x - left + MARGIN
                    value, green = _bilinear(rows, 1, i, kind), _bilinear(rows, 4, i, kind)
                    detail = share * minimum(1, abs(value / green)) * (load(rows, 4, i) - green)
                    detail = if_less(abs(detail), math.inf, detail, 0)  # another colour clipped
                    write(out, colour * height + y, x, value + detail)


@inlined
def _bilinear(rows: Array, row: int, i: int, kind: Vector) -> Vector:
    """The mean of the neighbours that `colour_table` names."""
    beside = 0.5 * (load(rows, row, i - 2) + load(rows, row, i + 2))
    upright = 0.5 * (load(rows, row - 1, i) + load(rows, row + 1, i))
    corners = load(rows, row - 1, i - 2) + load(rows, row - 1, i + 2)
    corners = 0.25 * (corners + load(rows, row + 1, i - 2) + load(rows, row + 1, i + 2))
    value = if_less(kind, 3, upright, if_less(kind, 4, corners, 0.5 * (beside + upright)))
    return if_less(kind, 1, load(rows, row, i), if_less(kind, 2, beside, value))


@inlined
def _fetch_cells(source: RawImages, y: int, left: int, right: int, rows: Array, row: int) -> None:
    """Past an edge, the nearest pixel of the same colour and angle lies four pixels back."""
    height, width = source.shape
    fetch(source, 0, y + 4 * (y < 0) - 4 * (y >= height), left, right, rows, row)
    for x in range(left - 4, 0):
        rows[row, x - left + MARGIN] = rows[row, x - left + MARGIN + 4]
    for x in range(width, right + 4):
        rows[row, x - left + MARGIN] = rows[row, x - left + MARGIN - 4]
