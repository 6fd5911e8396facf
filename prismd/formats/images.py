"""Image files as frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from prismd.errors import InputError
from prismd.messages import Array, Sensor

COLOURS = ("red", "green", "blue")
SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
MAX_VALUES = 2**30


def read_image(path: Path) -> tuple[Array, Sensor]:
    """(planes, rows, columns) at the file's own depth, upright, and without any alpha plane."""
    with path.open("rb") as file:
        try:
            tiff = _read_tiff(file) if path.suffix.lower() in (".tif", ".tiff") else None
            stack, colour = tiff or _read_picture(path)
        except Exception as error:  # the readers and their codecs share no narrower base
            why = "it is empty, damaged or too large" if isinstance(error, cv2.error) else error
            raise InputError(f"{path}: not a readable image: {why}") from None
    return np.ascontiguousarray(stack), Sensor(layout="planes", planes=COLOURS if colour else ())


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


def _read_picture(path: Path) -> tuple[Array, bool]:
    image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if image is None:
        raise ValueError("it may be cut short, or of another kind")
    return (image[None], False) if image.ndim == 2 else (np.stack(cv2.split(image)[::-1]), True)


def _read_tiff(file: Any) -> tuple[Array, bool] | None:
    """Its pages or its samples are the planes. None if they need converting, as a palette does."""
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        first, page = tiff.series[0], tiff.pages.first
        series = [each for each in tiff.series if each.shape == first.shape]
        if first.size * len(series) > MAX_VALUES:
            raise ValueError(f"it holds more than {MAX_VALUES:,} values")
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
