"""A camera's geometry and calibration, ready to turn its raw frames into Stokes planes."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from prismd.errors import InputError
from prismd.messages import Array
from prismd.pipeline.compute.buffers import recycled
from prismd.pipeline.compute.row_bands import in_bands
from prismd.pipeline.full_scale import FullScale
from prismd.pipeline.polarimetry import linear
from prismd.pipeline.polarimetry.adaptive import adaptive, carrier_table
from prismd.pipeline.polarimetry.analysers import (
    Retarders,
    analyser_matrix,
    retarded_solver,
    solver,
)
from prismd.pipeline.polarimetry.colour import DETAIL, colour_table, sharp_green, split_colours
from prismd.pipeline.polarimetry.per_pixel import MIN_FLAT, PixelCorrection, make_ideal
from prismd.pipeline.polarimetry.pixels import PLANES, RawImages, Target

Method = Literal["adaptive", "bilinear", "half"]
LINEAR = {None: linear.from_images, "bilinear": linear.bilinear, "half": linear.from_cells}

MAX_IMAGES = 360
MIN_COUNTS = 4.0
MIN_SHARE_OF_WHITE = 1 / 512
ONE = np.ones((1, 1), np.float32)
UNSCALED = FullScale(0.0, math.inf)
"""For floating-point values about which nothing is stated."""


class Polarimeter:
    """The arguments are those of `prismd.stokes`. `like` is a frame of those to come.

    A frame is a list of images from `as_raw`: one mosaic, or several images and no `method`.
    `units` are the raw values that stand for one unit of the result, in all images or in each.
    With no `angles_deg`, `s0` is the images' calibrated mean.
    """

    def __init__(
        self,
        like: Sequence[Array],
        angles_deg: Sequence[float],
        scale: FullScale,
        *,
        method: Method | None,
        bayer: str | None = None,
        offset: tuple[int, int] = (0, 0),
        flip: str = "",
        dark: ArrayLike = 0.0,
        flat: ArrayLike | None = None,
        matrix: ArrayLike | None = None,
        correction: PixelCorrection | None = None,
        retarders: Retarders = (),
        min_level: float | None = None,
        units: Sequence[float] = (1.0,),
    ) -> None:
        shape = _common_shape(like, (4 if bayer else 2) if method else 1)
        x, y = (
            range(start + size - 1, start + size - 5, -1)
            if axis in flip
            else range(start, start + 4)
            for axis, start, size in zip("xy", offset, shape[1::-1], strict=True)
        )  # where the first four columns and rows lie on the sensor
        places = (2 * (row % 2) + column % 2 for row in y[:2] for column in x[:2])
        order = tuple(places if method else range(len(like)))
        measured = None if matrix is None else _flattened(numbers("matrix", matrix))
        self._tables = _tables(tuple(angles_deg), measured, retarders, tuple(units), order, method)
        # Colours have a half or a quarter of the samples, so they are averaged further.
        self._kernel = LINEAR.get(method) or partial(adaptive, 2 if bayer else 1)
        self._detail, self._correction = DETAIL * (method == "adaptive"), correction
        self._binning = 2 if method == "half" else 1
        self._colours = colour_table(bayer, np.array(x), np.array(y)) if method and bayer else None
        if correction:
            if np.any(dark) or any(offset) or flip or flat is not None or measured:
                raise InputError(
                    "a calibration takes no dark, flat, matrix, offset or flip with it"
                )
            correction.check(like, angles_deg, bayer)
        self._dark = correction.dark if correction else _as_rows("dark", dark, len(like), shape)
        self._gain = ONE
        if flat is not None:
            self._gain = _gain(_as_rows("flat", flat, len(like), shape), self._dark)
        if min_level is None:
            white = scale.white if math.isfinite(scale.white) else 0
            min_level = max(white * MIN_SHARE_OF_WHITE, MIN_COUNTS * (white >= 255))
        if not (scale.saturation > 0 and min_level >= 0):
            raise InputError("saturation must be above 0, and min_level at least 0")
        self._saturation, self._min_s0 = float(scale.saturation), 2.0 * min_level / min(units)

    def planes(
        self,
        raw: Sequence[Array],
        names: Sequence[str],
        out: Array | None = None,
        rgb: bool = True,
        copies: Sequence[Array] = (),
    ) -> Array:
        """float32 (names, colours, *the images' shape), where only a colour mosaic has colours.

        It has R, G and B, or green alone without `rgb`. Any `copies` receive the raw images, band
        by band while those are in the cache.
        """
        sources = [_source(raw, self._dark, self._gain, self._saturation)]
        if self._correction:
            ideal, (rows, columns) = recycled(raw[0].shape), raw[0].shape
            job = partial(make_ideal, sources[0], self._correction.weights, ideal)
            in_bands(job, rows // 2, 2 * columns)
            sources = [_source([ideal])]
        if self._colours is not None:
            mosaics, pair = recycled((4, *raw[0].shape)), (sources[0], sources[0])
            if self._detail:
                in_bands(partial(sharp_green, sources[0], self._colours, mosaics[3]), *raw[0].shape)
                pair = sources[0], _source([mosaics[3]])
            colours = _rows_of(mosaics[:3], 2)
            job = partial(split_colours, pair, self._detail, self._colours, colours)
            in_bands(job, *raw[0].shape)
            sources = [_source([each]) for each in (mosaics[:3] if rgb else mosaics[1:2])]
        shape = len(names), len(sources), *(size // self._binning for size in raw[0].shape)
        if out is not None and out.shape != shape:
            raise InputError(f"out holds (planes, colours, rows, columns) {out.shape}, not {shape}")
        block = recycled(shape) if out is None else out
        memory, rows = _rows_of(block, 3), shape[2]
        jobs = []
        for colour, source in enumerate(sources):
            first = {name: (i * len(sources) + colour) * rows for i, name in enumerate(names)}
            # A second pass has S3 in the place of S0.
            for table, at in zip(self._tables, (first, {"s0": first.get("s3", -1)}), strict=False):
                if max(starts := tuple(at.get(name, -1) for name in PLANES)) >= 0:
                    target = Target(memory, starts, self._min_s0)
                    jobs.append(partial(self._kernel, source, table, target))

        def work(top: int, bottom: int) -> None:
            for job in jobs:
                job(top, bottom)
            band = slice(len(raw[0]) * top // rows, len(raw[0]) * bottom // rows)
            for copy, image in zip(copies, raw, strict=False):
                copy[band] = image[band]

        in_bands(work, rows, sources[0].shape[1])
        return block


@lru_cache(64)
def _tables(
    angles_deg: tuple[float, ...],
    measured: tuple[float, ...] | None,
    retarders: Retarders,
    units: tuple[float, ...],
    order: tuple[int, ...],
    method: Method | None,
) -> list[Array]:
    """What the method's kernel takes, for the analysers in that order; then the same for S3."""
    if not angles_deg:
        return [linear.image_table(np.outer([1 / len(units), 0, 0, 0], 1 / np.array(units)))]
    analysers = (analyser_matrix(angles_deg, measured) * np.array(units)[:, None])[list(order)]
    if retarders:
        solve = retarded_solver(analyser_matrix(angles_deg, measured), retarders) / units
        linear_part = np.pad(solve[:3], [(0, 1), (0, 0)])
        return [linear.image_table(linear_part), linear.image_table(solve[::-1])]
    solve = solver([angles_deg[i] for i in order], analysers)
    if method == "adaptive":
        return [carrier_table(solve, analysers)]
    return [linear.bilinear_table(solve) if method == "bilinear" else linear.image_table(solve)]


def _flattened(matrix: Array) -> tuple[float, ...]:
    if matrix.shape[1:] != (3,):
        raise InputError(f"the analyser matrix has rows of three numbers; it is {matrix.shape}")
    return tuple(matrix.ravel().tolist())


def numbers(what: str, given: ArrayLike) -> Array:
    try:
        values = np.asarray(given)
    except ValueError:
        raise InputError(f"the rows of the {what} differ in length") from None
    if values.dtype.kind not in "uif":
        raise InputError(f"the {what} must be an array of real numbers, not of {values.dtype}")
    return values


def as_raw(image: Array) -> Array:
    """The image as contiguous uint8, uint16 or float32, which are what the kernels read."""
    small = image.dtype.kind == "u" and image.itemsize <= 2
    with np.errstate(over="ignore"):  # what float32 can't hold is masked as infinite
        return np.asarray(image, f"u{image.itemsize}" if small else np.float32, "C")


def _common_shape(images: Sequence[Array], least: int) -> tuple[int, ...]:
    if not 0 < len(images) <= MAX_IMAGES:
        raise InputError(f"Stokes images take at most {MAX_IMAGES} angles, not {len(images)}")
    if len(kinds := {(image.shape, image.dtype) for image in images}) > 1:
        listed = ", ".join(sorted(f"{shape} {dtype}" for shape, dtype in kinds))
        raise InputError(f"the images differ in size or type: {listed}")
    shape = images[0].shape
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,), (4,)) or min(shape[:2]) < least:
        raise InputError(f"an image is (rows, columns), each at least {least}, not {shape}")
    return shape


def _rows_of(array: Array, axes: int) -> Array:
    """Its first so many axes as rows. A colour image's channels are then so many more columns."""
    return array.reshape(math.prod(array.shape[:axes]), -1)


def _as_rows(what: str, given: ArrayLike, count: int, shape: tuple[int, ...]) -> Array:
    """A number, a frame, or a frame for each image, as `RawImages` holds it."""
    values = np.array(numbers(what, given), np.float32, order="C")
    if values.ndim == 0:
        return values.reshape(1, 1)
    if values.shape not in (shape, (count, *shape)):
        raise InputError(f"the {what} frame is {values.shape}, but the images are {shape}")
    return values.reshape(-1, math.prod(shape[1:]))


def _gain(flat: Array, dark: Array) -> Array:
    """What brings each pixel's flat field to the median; NaN for dead pixels."""
    shape = max(flat.shape, dark.shape)
    lit = np.resize(flat, shape) - np.resize(dark, shape)
    usual = np.median(np.nan_to_num(lit))
    if not usual > 0:
        raise InputError("the flat frame is no brighter than the dark level")
    return np.asarray(usual / np.where(lit > MIN_FLAT * usual, lit, np.float32(math.nan)))


def _source(
    images: Sequence[Array], dark: Array = 0 * ONE, gain: Array = ONE, saturation: float = math.inf
) -> RawImages:
    addresses = np.array([image.ctypes.data for image in images], np.uintp)
    rows, columns = _rows_of(images[0], 1).shape
    return RawImages(addresses, (rows, columns), images[0].itemsize, dark, gain, saturation)
