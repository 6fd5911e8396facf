"""Reading image files."""

import dataclasses
import json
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
from prismd.formats.envi import largest_value
from prismd.messages import Array, Optics, Sensor

COLOURS = ("red", "green", "blue")
RGB, STACK = Sensor(layout="planes", planes=COLOURS), Sensor(layout="planes")
SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
MAX_VALUES = 2**30
MAX_RAW_VALUES = 80_000_000
"""Each takes some 50 bytes on its way to Stokes images."""


def read_image(path: Path, alpha: bool = False, most: int = MAX_VALUES) -> tuple[Array, Sensor]:
    """(planes, rows, columns) at the file's own depth, upright and without opacity.

    A TIFF's pages and samples are its planes. With `alpha`, any other picture is left as it is
    stored, and any opacity is its last plane.
    """
    first, *others = each_page(path, alpha, most // stack_shape(path)[0])
    return (np.concatenate([planes for planes, _ in (first, *others)]), STACK) if others else first


def each_page(
    path: Path, alpha: bool = False, most: int = MAX_VALUES
) -> Iterator[tuple[Array, Sensor]]:
    """The same, a page at a time, so that a stack may be of any length."""
    with path.open("rb") as file:
        try:
            yield from _pages(path, most) if is_tiff(path) else [_picture(file, alpha)]
        except Exception as error:  # the readers and their codecs share no narrower base
            why = "it is empty, cut short or too large" if isinstance(error, cv2.error) else error
            raise InputError(f"{path}: not a readable image: {why}") from None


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
    page = geotiff_page(path) if is_tiff(path) else None
    if page or path.suffix.lower() not in SUFFIXES:
        cube = open_cube(path)
        names = COLOURS if page and is_colour(page) else cube.sensor.planes
        sensor = replace(cube.sensor, planes=names)
        return dataclasses.replace(cube, sensor=sensor, time_ns=path.stat().st_mtime_ns)
    data, sensor = as_taken(*read_image(path), as_saved(path)[0] or camera)
    return cube_of(path.stem, data, sensor, path.stat().st_mtime_ns)


def cube_of(name: str, frame: Array, sensor: Sensor, time_ns: int = 0) -> Cube:
    return Cube(name, np.atleast_3d(frame.T).swapaxes(0, 1), sensor, time_ns=time_ns)


def as_taken(planes: Array, own: Sensor, camera: Sensor | None) -> tuple[Array, Sensor]:
    """Planes as a frame's data: the `camera`'s, if they can be."""
    if camera and camera.layout != "line":
        top = own.saturation or largest_value(planes.dtype) or np.inf
        depth = min(camera.saturation, top) if camera.saturation else own.saturation
        if camera.layout != "planes" and is_grey(planes):
            return planes[0], replace(camera, saturation=depth)
        if camera.layout == "planes" and (camera.planes or not own.planes):
            return planes, replace(camera, saturation=depth)
        own = replace(own, saturation=depth, black_level=camera.black_level)
    return (planes[0], replace(own, layout="image")) if len(planes) == 1 else (planes, own)


def as_saved(path: Path) -> tuple[Sensor | None, Optics]:
    """What a TIFF from `export` or `--save` says of its frame. Any other file says nothing."""
    with suppress(Exception), tifffile.TiffFile(path) as tiff:
        stated = json.loads(tiff.pages.first.description)
        return convert(stated["sensor"], Sensor), convert(stated["optics"], Optics)
    return None, Optics()


def stack_shape(path: Path) -> tuple[int, int]:
    """A TIFF's pages, without any thumbnails, and the samples in each. Any other file is (1, 1)."""
    with suppress(Exception), tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        values = sum(each.size for each in tiff.series if each.keyframe.shape == page.shape)
        stated = (tiff.imagej_metadata or {}).get("images", 0)
        return max(values // page.size, stated), page.samplesperpixel
    return 1, 1


def planes_of(image: Array) -> Array:
    """OpenCV's grey, BGR or BGRA pixels as planes, with red first."""
    planes = np.empty((np.atleast_3d(image).shape[2], *image.shape[:2]), image.dtype)
    cv2.split(image, [*planes[2::-1], *planes[3:]])
    return planes


def geotiff_page(path: Path) -> Any:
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


def _picture(file: Any, alpha: bool) -> tuple[Array, Sensor]:
    flags = cv2.IMREAD_UNCHANGED if alpha else cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    if (image := cv2.imdecode(np.fromfile(file, np.uint8), flags)) is None:
        raise ValueError("it may be cut short, or of another kind")
    return planes_of(image), RGB if image.ndim == 3 else STACK


def _pages(path: Path, most: int) -> Iterator[tuple[Array, Sensor]]:
    """OpenCV has what tifffile lacks, for pages of up to four samples: LZW, JPEG and palettes."""
    left = stack_shape(path)[0]
    with tifffile.TiffFile(path) as tiff:
        if (first := tiff.pages.first).size > most:
            raise ValueError(f"it holds more than {most * left:,} values; crop it")
        for index, page in enumerate(each.aspage() for each in tiff.pages):
            if page.shape != first.shape:
                continue
            plain = page.photometric in (1, 2) or page.bitspersample > 8
            if plain and page.compression in tifffile.TIFF.DECOMPRESSORS:
                data = np.moveaxis(page.asarray(squeeze=False), -1, 0)
                planes = np.ascontiguousarray(data.reshape(-1, *data.shape[-2:]))
            else:
                stored, own = np.memmap(path, mode="r"), (index, index + 1)
                if not (read := cv2.imdecodemulti(stored, cv2.IMREAD_UNCHANGED, range=own)[1]):
                    raise ValueError("it is cut short, or its compression is unknown")
                planes = planes_of(read[0])
            colour, left = is_colour(page) or (not plain and len(planes) >= 3), left - 1
            yield (planes[:3], RGB) if colour else (planes, STACK)
    if left > 0:
        raise ValueError(f"its last {left} pages are cut off, or not listed")
