"""`prismd.register`: the shift, rotation and scale between two images."""

import cmath
import math
from dataclasses import dataclass
from itertools import product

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
TURNING_CELLS = 16
"""Rotation and scale take a finer grid, since the corners magnify their errors."""
MARGIN = 0.08
"""They leave out the border that they may take out of view, so that any turn has the same tiles."""
TURNS = [0.03 * complex(*each) for each in product((-1, 0, 1), range(-2, 3)) if any(each)]
"""The scales and rotations at which the search is tried. Each covers about 2% and 1°."""
EVIDENCE_PX = 8.0
"""A turn counts once its F statistic, times how far it moves the corners, reaches this."""
GOOD_QUALITY, GOOD_IN_LINE = 0.6, 0.85
"""Below these, rotation or scale may be what spoils the match."""
Levels = list[tuple[Array, Array]]


@dataclass(frozen=True)
class Shift:
    """How far the content at the centre moved, in pixels to the right and down, and how it turned
    and grew about there. `dx` and `dy` are NaN where nothing matched."""

    dx: float
    dy: float
    quality: float
    """From 0 to 1: how clear the match is, times `in_line`."""
    rotation_deg: float = 0.0
    """Anticlockwise."""
    scale: float = 1.0
    in_line: float = 0.0
    """The share of the image's detail that is left within about a pixel."""
    centre: tuple[float, float] = (0.0, 0.0)

    @property
    def found(self) -> bool:
        return not math.isnan(self.dx)

    @property
    def figures(self) -> dict[str, float]:
        digits = {"dx": 3, "dy": 3, "rotation_deg": 4, "scale": 6, "quality": 3}
        return {name: round(getattr(self, name), each) for name, each in digits.items()}

    @property
    def matrix(self) -> Array:
        """2 × 3, from a reference pixel's (column, row, 1) to the moving image's, as in OpenCV."""
        matrix = cv2.getRotationMatrix2D(self.centre, self.rotation_deg, self.scale)
        return np.add(matrix, [[0, 0, self.dx], [0, 0, self.dy]])


def register(reference: Array, moving: Array, max_shift_px: float | None = None) -> Shift:
    """Measure the shift, rotation and scale between two images, whose contrast may differ.

    The images are (rows, columns), or colour with the channels last; NaN marks missing pixels.
    Shifts of up to a third of their size are found, or of up to `max_shift_px`, with up to 4° and
    4%. A pair without a clear match, such as a featureless one, gives a result that isn't `found`.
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
    for start in reversed(range(len(levels))):
        shift, clarity = _searched(levels[: start + 1], 0j, reach)
        if clarity >= MIN_QUALITY or not start or levels[start - 1][0].size > MAX_SEARCH_PIXELS:
            break
    best = _fitted(levels[: start + 1], shift, 0j, clarity, reach)
    if best.quality < GOOD_QUALITY:
        tries = ((*_searched(levels, turn, reach), turn) for turn in TURNS)
        shift, turned_clarity, turn = max(tries, key=lambda each: each[1])
        if turned_clarity > clarity or not best.found:
            other = _fitted(levels, shift, turn, turned_clarity, reach)
            best = max(best, other, key=lambda each: (each.found, each.quality))
    return best


def _searched(levels: Levels, turn: complex, reach: float) -> tuple[complex, float]:
    """The shift that goes with this turn, to about a pixel of the last level; and its clarity."""
    reference, moving = (read_only(np.asarray(image, np.float32)) for image in levels[-1])
    if turn:
        back, size = _found(0j, 1 / (1 + turn) - 1, moving.shape).matrix, moving.shape[::-1]
        moving = read_only(cv2.warpAffine(moving, back, size, borderMode=cv2.BORDER_REPLICATE))
    dx, dy, clarity = search(reference, moving, reach / _binning(levels, -1))
    return complex(dx, dy) * (1 + turn) * _binning(levels, -1), clarity


def _fitted(levels: Levels, start: complex, turn: complex, clarity: float, reach: float) -> Shift:
    """Refine a match. A plain shift is preferred, unless the tiles show a turn."""
    if clarity < MIN_QUALITY:
        return Shift(math.nan, math.nan, clarity)
    shift, turn, evident, in_line = _refined(levels, start, turn, turning=bool(turn))
    if not turn and (evident or in_line < GOOD_IN_LINE):
        *turned, evident, share = _refined(levels, start, turn, turning=True)
        if evident:
            (shift, turn), in_line = turned, share
    if turn:  # the search is clearer with the turn undone, and must agree
        start, clarity = _searched(levels, turn, reach)
        clarity *= abs(start - shift) < 2 * _binning(levels, -1)
    if clarity < MIN_QUALITY or max(abs(shift.real), abs(shift.imag)) > reach + 0.5:
        return Shift(math.nan, math.nan, 0.0)
    return _found(shift, turn, levels[0][0].shape, clarity, in_line)


def _refined(
    levels: Levels, shift: complex, turn: complex, turning: bool
) -> tuple[complex, complex, bool, float]:
    """From coarse to fine. Also returns whether a turn is evident, and the share in line."""
    shape, top = levels[0][0].shape, _binning(levels, -1)
    most = TURNING_CELLS if turning else MAX_CELLS
    grid = [min(max(side // CELL_PX, MIN_CELLS), most) for side in shape]
    small = read_only(np.asarray(levels[-1][0], np.float32))
    margin = round(min(MARGIN * max(small.shape), min(small.shape) / 4)) if turning else 0
    places = strong_edges(small, round(shift.real / top), round(shift.imag / top), margin, *grid)
    in_line, evidence = 1.0, 0.0
    for level in reversed(range(len(levels))):
        size = _binning(levels, level)
        if level and not turning and size == 2 * _binning(levels, level - 1):
            continue  # the search is already exact enough for the next level
        tolerance = 0.1 if level else 0.01
        shift, turn, shown, share = refine(
            *levels[level], places * (top / size), shift / size, turn, turning, tolerance
        )
        shift, in_line, evidence = shift * size, in_line * share, max(evidence, shown)
    return shift, turn, evidence * math.hypot(*shape) / 2 > EVIDENCE_PX, in_line


def _found(
    shift: complex, turn: complex, shape: tuple[int, ...], clarity: float = 0, in_line: float = 0
) -> Shift:
    scale, degrees = abs(1 + turn), 0 - math.degrees(cmath.phase(1 + turn))
    centre = (shape[1] - 1) / 2, (shape[0] - 1) / 2
    return Shift(shift.real, shift.imag, clarity * in_line, degrees, scale, in_line, centre)


def _binning(levels: Levels, level: int) -> int:
    return 1 << round(math.log2(len(levels[0][0]) / len(levels[level][0])))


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
