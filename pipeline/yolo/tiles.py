"""Covering a large frame with overlapping tiles, and joining what they find."""

import math

import numpy as np

from prismd.messages import Array, Region
from prismd.pipeline.yolo.boxes import not_within

EDGE_PX = 2.0
"""A box this close to a tile's inner edge may be only part of its object."""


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
    """All windows' boxes, less the pieces of objects that some other window saw whole."""
    outer = np.array([0, 0, shape[1], shape[0]])
    cut = np.concatenate(
        [
            ((np.abs(boxes[:, :4] - window) < EDGE_PX) & (outer != window)).any(axis=1)
            for boxes, window in zip(found, windows, strict=True)
        ]
    )
    boxes = np.concatenate(found)
    return np.concatenate([boxes[~cut], not_within(boxes[cut], boxes[~cut])])
