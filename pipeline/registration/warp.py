"""Resampling an image onto the reference's pixels. What it did not see becomes NaN."""

import math

import cv2
import numpy as np

from prismd.messages import Array
from prismd.pipeline.compute.buffers import recycled
from prismd.pipeline.registration.shift import Shift

NEGLIGIBLE_PX = 0.005


def aligned(image: Array, shift: Shift) -> Array:
    """Undo all that `register` found, as float32."""
    if shift.rotation_deg or shift.scale != 1:
        return transformed(image, np.vstack([shift.matrix, (0, 0, 1)]), image.shape)
    return shifted(image, shift.dx, shift.dy)


def shifted(image: Array, dx: float, dy: float) -> Array:
    """Undo a plain shift: float32 image(x + dx, y + dy), by cubic convolution."""
    (left, across), (top, down) = _taps(dx), _taps(dy)
    rows, columns = image.shape
    x0, x1 = max(-left, 0), min(columns, columns - left - len(across) + 1)
    y0, y1 = max(-top, 0), min(rows, rows - top - len(down) + 1)
    if x0 >= x1 or y0 >= y1:
        return np.full(image.shape, np.nan, np.float32)
    source = image if image.dtype in (np.uint8, np.uint16) else np.asarray(image, np.float32)
    # Two overlapping views of one buffer make the whole part of the shift, without a copy.
    memory = recycled((rows + 64 * (abs(top) // 64 + 2), columns)).ravel()
    ahead = top * columns + left
    smooth, result = (
        memory[max(start, 0) :][: image.size].reshape(rows, columns) for start in (-ahead, ahead)
    )
    cv2.sepFilter2D(source, cv2.CV_32F, across, down, smooth, anchor=(0, 0))
    result[:y0] = result[y1:] = result[:, :x0] = result[:, x1:] = np.nan
    return result


def transformed(image: Array, matrix: Array, shape: tuple[int, ...]) -> Array:
    """Resample by a 3 × 3 matrix that takes a reference pixel's (column, row, 1) to the image's."""
    return cv2.warpPerspective(
        np.asarray(image, np.float32),
        matrix,
        shape[::-1],
        flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
        borderValue=(math.nan,),
    )


def _taps(shift: float) -> tuple[int, Array]:
    """The offset of the first tap, and the weights of Keys' cubic."""
    if abs(shift - round(shift)) < NEGLIGIBLE_PX:
        return round(shift), np.ones(1, np.float32)
    t = shift - math.floor(shift)
    weights = -t * (1 - t) ** 2, 2 + t * t * (3 * t - 5), t + t * t * (4 - 3 * t), t * t * (t - 1)
    return math.floor(shift) - 1, np.array(weights, np.float32) / 2
