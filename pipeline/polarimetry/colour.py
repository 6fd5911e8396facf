"""Splitting a colour polarisation mosaic into a plain mosaic for each colour."""

from typing import Literal

import numpy as np

from prismd.messages import Array
from prismd.pipeline.compute.simd import LANES, if_less, load, on_stack, write
from prismd.pipeline.jit import kernel
from prismd.pipeline.polarimetry.pixels import MARGIN, STRIP, WIDTH, RawImages, fetch

Bayer = Literal["RGGB", "BGGR", "GRBG", "GBRG"]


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
def split_colours(source: RawImages, table: Array, out: Array, top: int, bottom: int) -> None:
    """Fill those rows of each of R, G and B in `out`, which is (3 × rows, columns)."""
    height, width, rows = len(out) // 3, out.shape[1], on_stack(3, WIDTH)
    for y in range(top, bottom):
        # Past an edge, the nearest cell of the same colour lies on the other side.
        above, below = y - 2 if y >= 2 else y + 2, y + 2 if y + 2 < height else y - 2
        for left in range(0, width, STRIP):
            right = min(left + STRIP, width)
            for row, line in enumerate((above, y, below)):
                fetch(source, 0, line, left, right, rows, row)
                for x in (-2, -1, width, width + 1):
                    if left - 2 <= x < right + 2:
                        i = x - left + MARGIN
                        rows[row, i] = rows[row, i + 4 if x < 0 else i - 4]
            for x in range(left, right, LANES):
                i = x - left + MARGIN
                beside = 0.5 * (load(rows, 1, i - 2) + load(rows, 1, i + 2))
                upright = 0.5 * (load(rows, 0, i) + load(rows, 2, i))
                corners = load(rows, 0, i - 2) + load(rows, 0, i + 2)
                corners = 0.25 * (corners + load(rows, 2, i - 2) + load(rows, 2, i + 2))
                for colour in range(3):
                    kind = load(table, 4 * colour + y % 4, 0)
                    value = if_less(kind, 4, corners, 0.5 * (beside + upright))
                    value = if_less(kind, 2, beside, if_less(kind, 3, upright, value))
                    write(out, colour * height + y, x, if_less(kind, 1, load(rows, 1, i), value))
