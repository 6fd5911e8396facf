"""`prismd.register`: the translation between two images."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from prismd.errors import InputError
from prismd.messages import Array
from prismd.pipeline.compute.buffers import read_only, recycled
from prismd.pipeline.jit import kernel
from prismd.pipeline.registration.refine import refine, strong_edges
from prismd.pipeline.registration.search import search

MIN_SIDE = 16
MIN_QUALITY = 0.35
SEARCH_PIXELS = 32_768
"""The search starts on images binned to this size or less."""
MAX_SEARCH_PIXELS = 400_000
"""It is repeated on finer ones, up to this size, while the match is in doubt."""
CELL_PX, MIN_CELLS, MAX_CELLS = 24, 3, 9
"""The shift is refined on one tile from each cell of a grid. Smaller cells add only overlap."""


@dataclass(frozen=True)
class Shift:
    """How far the content moved, in pixels to the right and down; NaN where nothing matched."""

    dx: float
    dy: float
    quality: float
    """From 0, where another shift fits as well, to 1, where no other fits at all."""

    @property
    def found(self) -> bool:
        return not math.isnan(self.dx)


def register(reference: Array, moving: Array, max_shift_px: float | None = None) -> Shift:
    """Measure the sub-pixel shift between two images, whose contrast may differ or be inverted.

    The images are (rows, columns), or colour with the channels last; NaN marks missing pixels.
    Shifts of up to a third of their size are found, or of up to `max_shift_px`. A pair without a
    clear match, such as a featureless one, gives a result whose `found` is False.
    """
    if max_shift_px is not None and not max_shift_px >= 0:
        raise InputError(f"max_shift_px must be 0 or more, not {max_shift_px}")
    reach = math.inf if max_shift_px is None else max_shift_px
    pair = _grey(reference), _grey(moving)
    if pair[0].shape != pair[1].shape:
        raise InputError(f"the images differ in size: {pair[0].shape} and {pair[1].shape}")
    if pair[0].dtype != pair[1].dtype:
        pair = pair[0].astype(np.float32), pair[1].astype(np.float32)
    levels = list(zip(_pyramid(pair[0]), _pyramid(pair[1]), strict=True))
    scales = [2 ** round(math.log2(len(pair[0]) / len(level[0]))) for level in levels]
    grid = [min(max(side // CELL_PX, MIN_CELLS), MAX_CELLS) for side in pair[0].shape]
    quality = 0.0
    for start in reversed(range(len(levels))):
        if start + 1 < len(levels) and levels[start][0].size > MAX_SEARCH_PIXELS:
            break
        small = [read_only(np.asarray(image, np.float32)) for image in levels[start]]
        dx, dy, clarity = search(small[0], small[1], reach / scales[start])
        quality = max(quality, clarity)
        if clarity < MIN_QUALITY:
            continue
        places = strong_edges(small[0], round(dx), round(dy), *grid) * scales[start]
        dx, dy = dx * scales[start], dy * scales[start]
        for level in reversed(range(start + 1)):
            scale = scales[level]
            if level and scale == 2 * scales[level - 1]:
                continue  # the search is already exact enough for the next level
            tolerance = 0.1 if level else 0.01
            dx, dy = refine(*levels[level], places / scale, dx / scale, dy / scale, tolerance)
            dx, dy = dx * scale, dy * scale
        if max(abs(dx), abs(dy)) <= reach + 0.5:
            return Shift(dx, dy, quality)
        quality = 0.0
    return Shift(math.nan, math.nan, quality)


def _grey(given: Array) -> Array:
    image = np.asarray(given)
    if image.dtype.kind not in "buif":
        raise InputError(f"an image must be an array of numbers, not of {image.dtype}")
    if image.ndim == 3 and image.shape[2] <= 4:
        image = image[..., :3].mean(2, np.float32)
    if image.ndim != 2 or min(image.shape) < MIN_SIDE:
        raise InputError(
            f"an image to register is (rows, columns), each at least {MIN_SIDE}, not {image.shape}"
        )
    words = image.dtype.kind in "bu" and image.itemsize <= 2
    with np.errstate(over="ignore"):
        return np.asarray(image, np.uint16 if words else np.float32, "C")


def _pyramid(image: Array) -> list[Array]:
    """The image, and ever smaller ones down to the size at which the search starts."""
    levels = [read_only(image)]
    while levels[-1].size > SEARCH_PIXELS and min(levels[-1].shape) >= 8 * MIN_SIDE:
        quarter = levels[-1].size > 4 * SEARCH_PIXELS
        levels.append(read_only((_quartered if quarter else halved)(levels[-1])))
    if np.isfinite(levels[-1]).all():
        return levels
    return _pyramid(_filled(image))


def _filled(image: Array) -> Array:
    """Missing pixels take the mean of their surroundings, so that a mask adds no sharp edge."""
    known, values = cv2.inRange(image, (-1e15,), (1e15,)), recycled(image.shape)
    values.fill(0)
    cv2.copyTo(image, known, values)
    if 0 < cv2.countNonZero(known) < known.size:
        size = (image.shape[1] + 3) // 4, (image.shape[0] + 3) // 4
        sums, shares = (cv2.resize(i, size, interpolation=cv2.INTER_AREA) for i in (values, known))
        means = 255 * sums / np.where(shares >= 15, shares, np.float32(np.nan))
        cv2.resize(_filled(means), image.shape[::-1], values)
        cv2.copyTo(image, known, values)
    return values


def halved(image: Array) -> Array:
    """The float32 means of blocks of 2 × 2 pixels."""
    even = image[: len(image) & ~1, : image.shape[1] & ~1].astype(np.float32, copy=False)
    return cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


@kernel
def _quartered(image: Array) -> Array:
    """The sums of blocks of 4 × 4 pixels."""
    rows, columns = image.shape[0] // 4, image.shape[1] // 4
    result, line = np.empty((rows, columns), np.float32), np.empty(4 * columns, np.float32)
    for y in range(rows):
        a, b, c, d = image[4 * y], image[4 * y + 1], image[4 * y + 2], image[4 * y + 3]
        for x in range(4 * columns):
            line[x] = np.float32(a[x]) + np.float32(b[x]) + np.float32(c[x]) + np.float32(d[x])
        for x in range(columns):
            result[y, x] = line[4 * x] + line[4 * x + 1] + line[4 * x + 2] + line[4 * x + 3]
    return result
