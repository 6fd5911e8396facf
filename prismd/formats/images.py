"""Reading image files."""

import dataclasses
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile
from msgspec import convert
from msgspec.structs import replace

from prismd.errors import InputError
from prismd.formats.cube import Cube, is_tiff, open_cube
from prismd.messages import Array, Sensor

COLOURS = ("red", "green", "blue")
SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
MAX_VALUES = 2**30
MAX_RAW_VALUES = 80_000_000
"""Each takes some 50 bytes on its way to Stokes images."""


def read_image(path: Path, alpha: bool = False, most: int = MAX_VALUES) -> tuple[Array, Sensor]:
    """(planes, rows, columns) at the file's own depth, upright and without opacity.

    With `alpha`, a picture is left as it is stored, and any opacity is its last plane.
    """
    with path.open("rb") as file:
        try:
            tiff = _read_tiff(file, most) if path.suffix.lower() in (".tif", ".tiff") else None
            stack, colour = tiff or _read_picture(path, alpha)
        except Exception as error:  # the readers and their codecs share no narrower base
            why = "it is empty, cut short or too large" if isinstance(error, cv2.error) else error
            raise InputError(f"{path}: not a readable image: {why}") from None
    return np.ascontiguousarray(stack), Sensor(layout="planes", planes=COLOURS if colour else ())


def read_raw(path: Path, size: str | None = None) -> Array:
    """The one image of `read_pages`."""
    first, *others = read_pages(path, size)
    if others:
        raise InputError(
            f"{path}: it holds {1 + len(others)} images; save each in a file of its own"
        )
    return first


def read_pages(path: Path, size: str | None = None) -> list[Array]:
    """Each is (rows, columns) if it `is_grey`, or else has R, G and B last.

    A file without a header needs its `size`, as in `2448x2048`, here or in its name.
    """
    if path.suffix.lower() in (".raw", ".bin"):
        return [_read_headerless(path, size)]
    if _stated_pixels(path) > MAX_RAW_VALUES:
        raise InputError(f"{path}: it has more than {MAX_RAW_VALUES:,} pixels; crop it")
    planes, sensor = read_image(path, most=4 * MAX_RAW_VALUES)
    if not sensor.planes:
        return [*planes]
    return [planes[0] if is_grey(planes) else np.dstack(list(planes))]


def _stated_pixels(path: Path) -> float:
    """By its header, since OpenCV tells a size only by decoding."""
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            return image.width * image.height
    except Image.DecompressionBombError:
        return np.inf
    except (OSError, ValueError):  # `read_image` will say what is wrong, if anything is
        return 0


def _read_headerless(path: Path, size: str | None) -> Array:
    if not (found := re.search(r"(\d+)[x×](\d+)", size or path.stem)):
        raise InputError(f"{path}: a file without a header needs a size, as in --size 2448x2048")
    (columns, rows), stored = map(int, found.groups()), path.stat().st_size
    if not 0 < columns * rows <= MAX_RAW_VALUES or stored / (columns * rows) not in (1, 2):
        raise InputError(
            f"{path}: {stored:,} bytes are not one frame of {found[0]} in 8 or 16 bits, with up to "
            f"{MAX_RAW_VALUES:,} pixels; check --size, and save packed formats unpacked"
        )
    return np.fromfile(path, f"<u{stored // (columns * rows)}").reshape(rows, columns)


def open_image(path: Path, camera: Sensor | None = None) -> Cube:
    """An ENVI cube or a GeoTIFF as lines, or a picture as one frame: of this `camera`, if grey."""
    page = _geotiff_page(path) if is_tiff(path) else None
    if page or path.suffix.lower() not in SUFFIXES:
        cube = open_cube(path)
        names = COLOURS if page and is_colour(page) else cube.sensor.planes
        sensor = replace(cube.sensor, planes=names)
        return dataclasses.replace(cube, sensor=sensor, time_ns=path.stat().st_mtime_ns)
    planes, sensor = read_image(path)
    if stated := stated_sensor(path):
        sensor = stated
    elif camera and camera.layout != "line" and is_grey(planes):
        planes, sensor = planes[:1], camera
    elif len(planes) == 1:
        sensor = Sensor(layout="image")
    return Cube(path.stem, np.moveaxis(planes, 0, 2), sensor, time_ns=path.stat().st_mtime_ns)


def stated_sensor(path: Path) -> Sensor | None:
    """What `export` wrote into a TIFF's description."""
    with suppress(Exception), tifffile.TiffFile(path) as tiff:
        return convert((tiff.shaped_metadata or ())[0]["sensor"], Sensor)
    return None


def _geotiff_page(path: Path) -> Any:
    # `read_image` will say what is wrong with a damaged file.
    with suppress(Exception), tifffile.TiffFile(path) as tiff:
        return tiff.pages.first if tiff.is_geotiff else None


def is_grey(stack: Array) -> bool:
    """Many camera programs save one plane as three equal colours."""
    return len(stack) == 1 or (len(stack) == 3 and bool((stack[1:] == stack[0]).all()))


def is_colour(page: Any) -> bool:
    """Whether a TIFF page holds red, green and blue, and at most an alpha plane beside them."""
    alpha = page.samplesperpixel == 4 and page.extrasamples != (0,)  # 0 marks a band, as infrared
    return bool(page.photometric in (2, 6) and page.samplesperpixel - alpha == 3)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Say which image a model could not take."""
    try:
        yield
    except (InputError, FloatingPointError) as error:
        raise InputError(f"{path}: {error}") from None


def _read_picture(path: Path, alpha: bool) -> tuple[Array, bool]:
    flags = cv2.IMREAD_UNCHANGED if alpha else cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    image = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    if image is None:
        raise ValueError("it may be cut short, or of another kind")
    planes = cv2.split(image)
    return np.stack([*planes[2::-1], *planes[3:]]), len(planes) >= 3


def _read_tiff(file: Any, most: int) -> tuple[Array, bool] | None:
    """Its pages or its samples are the planes. None if they need converting, as a palette does."""
    with tifffile.TiffFile(file) as tiff:
        first, page = tiff.series[0], tiff.pages.first
        series = [each for each in tiff.series if each.shape == first.shape]
        if first.size * len(series) > most:
            raise ValueError(f"it holds more than {most:,} values; crop it")
        if page.photometric not in (1, 2) and page.bitspersample <= 8 and first.ndim <= 3:
            return None
        if page.compression in tifffile.TIFF.DECOMPRESSORS:
            data = np.stack([each.asarray() for each in series])
        else:  # tifffile lacks LZW and JPEG, which OpenCV has for pages of up to four samples
            file.seek(0)
            whole, pages = cv2.imdecodemulti(np.fromfile(file, np.uint8), cv2.IMREAD_UNCHANGED)
            if not whole or len(pages) < len(series):
                raise ValueError("it is cut short, or its compression is unknown")
            data = np.stack([each for each in pages if each.shape == pages[0].shape])
            data = data[..., [2, 1, 0, 3][: data.shape[-1]]] if data.ndim == 4 else data
    if page.samplesperpixel > 1 and data.shape[-1] == page.samplesperpixel:
        data = np.moveaxis(data, -1, -3)
    stack = data.reshape(-1, *data.shape[-2:])
    colour = is_colour(page) and len(stack) == page.samplesperpixel
    return (stack[:3] if colour else stack), colour
