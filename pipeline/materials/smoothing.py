"""Averaging each surface's pixels without crossing its edges, so that small objects survive.

It is a recursive filter in the manner of the domain transform (Gastal and Oliveira, 2011): one
pixel's weight in another's mean is the product of the links between them, along a row or a column.
"""

from functools import partial

import cv2
import numpy as np

from prismd.messages import Array
from prismd.pipeline.compute.buffers import recycled
from prismd.pipeline.compute.row_bands import in_bands
from prismd.pipeline.jit import kernel

REACH_PX = 12.0
"""On an even surface, weights fall by 1/e over this distance."""
EVEN_STEP, EDGE_STEP = 0.3, 0.5
"""An RMS step between neighbours up to the first is no edge; each second more weakens by 1/e."""


def smoothed(planes: Array, valid: Array) -> Array:
    """For finite (planes, rows, columns), in units of a usual step. They are overwritten."""
    turned = recycled((len(planes), *valid.shape[::-1]))
    for source, out in [(planes, turned), (turned, planes)] * 2:
        in_bands(partial(_down_columns, source, valid, out), *valid.shape[::-1])
        valid = np.ascontiguousarray(valid.T)
    return planes


def _down_columns(planes: Array, valid: Array, turned: Array, left: int, right: int) -> None:
    part, valid = planes[:, :, left:right], valid[:, left:right]
    squares = sum(np.square(np.diff(plane, axis=0)) for plane in part)
    edges = (np.sqrt(squares / len(part)) - EVEN_STEP).clip(0, 10) / EDGE_STEP
    links = np.exp(-1 / REACH_PX - edges) * (valid[1:] & valid[:-1])
    weights = _sums(np.ones(valid.shape, np.float32), links)
    for plane, out in zip(part, turned, strict=True):
        cv2.transpose(_sums(plane.copy(), links) / weights, out[left:right])


@kernel
def _sums(plane: Array, links: Array) -> Array:
    """In place. With f the weighted sum from above, the whole sum is f + link (below − link f)."""
    for y in range(len(links)):
        for x in range(plane.shape[1]):
            plane[y + 1, x] += links[y, x] * plane[y, x]
    for y in range(len(links) - 1, -1, -1):
        for x in range(plane.shape[1]):
            plane[y, x] += links[y, x] * (plane[y + 1, x] - links[y, x] * plane[y, x])
    return plane
