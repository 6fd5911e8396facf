"""Covering a large frame with overlapping tiles, and joining what they find."""

import math

import numpy as np

from prismd.messages import Array, Region
from prismd.pipeline.yolo.boxes import not_within

EDGE_PX = 2.0
"""A box this close to a tile's inner edge may be only part of its object."""
MAX_SHRUNK = 1.5
"""A frame up to this much larger than a tile is not cut up, unless tiles are asked for."""
LEVEL_RATIO = 4


def pyramid(shape: tuple[int, int], side: int, overlap: float) -> list[Region]:
    """The whole frame, its tiles, and ever larger ones for objects that those would cut."""
    windows = [(0, 0, shape[1], shape[0])]
    while side < max(shape):
        windows += tile_windows(shape, side, overlap)
        side = LEVEL_RATIO * side if MAX_SHRUNK * LEVEL_RATIO * side < max(shape) else max(shape)
    return windows


def tile_windows(shape: tuple[int, int], side: int, overlap: float) -> list[Region]:
    """Evenly spread tiles, whose neighbours share at least `overlap` of them."""

    def starts(length: int) -> list[int]:
        spare = max(length - side, 0)
        steps = math.ceil(spare / (side * (1 - overlap)))
        return [round(spare * step / max(steps, 1)) for step in range(steps + 1)]

    rows, columns = shape
    return [
        (x, y, min(x + side, columns), min(y + side, rows))
        for y in starts(rows)
        for x in starts(columns)
    ]


def join(found: list[Array], windows: list[Region], shape: tuple[int, int]) -> Array:
    """All windows' boxes, less the pieces of objects that some other window saw whole.

    A piece ends at its tile's edge, or is a weaker part, such as a leg, of what overhangs the tile.
    """
    outer = np.array([0, 0, shape[1], shape[0]])
    seen = [(boxes, np.array(window)) for boxes, window in zip(found, windows, strict=True)]
    cuts = [((abs(b[:, :4] - window) < EDGE_PX) & (outer != window)).any(1) for b, window in seen]
    whole, kept = np.concatenate(found)[~np.concatenate(cuts)], []
    for (boxes, window), cut in zip(seen, cuts, strict=True):
        overhang = ((whole[:, :2] < window[:2]) | (whole[:, 2:4] > window[2:])).any(1)
        kept += [not_within(boxes[~cut], whole[overhang], True), not_within(boxes[cut], whole)]
    return np.concatenate(kept)
