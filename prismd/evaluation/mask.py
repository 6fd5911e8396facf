"""Reading a mask of known targets."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from prismd.errors import InputError
from prismd.evaluation.metrics import Truth
from prismd.formats.cube import Cube, is_tiff, open_cube
from prismd.formats.images import read_image
from prismd.messages import Array

LOSSY = ".jpg", ".jpeg", ".webp"
PICTURES = ".png", ".bmp", ".gif", ".pbm", ".pgm", *LOSSY
GREY = 64, 192
"""In a mask that is drawn in white, these levels are neither target nor background."""


def read_mask(path: Path, cube: Cube, margin: int = 0) -> Truth:
    """A picture, TIFF or ENVI raster of the cube's size, where zero or black is background."""
    levels = _levels(path, cube)
    if (top := np.fmax.reduce(levels, None)) == 65_535:
        levels /= 257
    elif top and path.suffix.lower() in LOSSY:  # its faint levels are echoes of the edges
        levels *= 255 / top
    target, ignored = levels > 0, ~(levels >= 0)
    if (levels >= 250).any() and not (levels > 255).any():
        if path.suffix.lower() not in LOSSY and _has_labels(levels):
            raise InputError(
                f"{path}: the mask has both small numbers and white, so either may be the "
                "targets; use 0 for background, 255 for targets and 128 for what doesn't count"
            )
        target = levels >= GREY[1]
        ignored |= ~target & (levels >= GREY[0])
    if target.sum() > (~ignored).sum() / 2:
        raise InputError(
            f"{path}: the mask marks {target.mean():.0%} of the pixels as targets; draw the "
            "targets in white, or as any number but zero, on black"
        )
    try:
        return Truth.of(target, ignored, margin)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _has_labels(levels: Array) -> bool:
    """Whether its dark levels are class numbers, rather than the soft edge of a white brush."""
    dark = (levels > 0) & (levels < GREY[0])
    edge = ndimage.maximum_filter(levels >= GREY[0], 9)
    return bool((dark & ~edge).any() or (dark.any() and len(np.unique(levels)) <= 6))


def _check_size(path: Path, shape: tuple[int, ...], cube: Cube) -> None:
    lines, samples = cube.data.shape[0] + cube.missing_lines, cube.data.shape[1]
    if shape[:2] != (lines, samples):
        raise InputError(
            f"{path}: the mask has {shape[0]} lines of {shape[1]} samples, and {cube.name} has "
            f"{lines} of {samples}"
        )


def _levels(path: Path, cube: Cube) -> Array:
    """(lines, samples): the brightest channel, dimmed where transparent; NaN without data."""
    if path.suffix.lower() in PICTURES:
        planes, _ = read_image(path, alpha=True)
        _check_size(path, planes.shape[1:], cube)
        channels = np.moveaxis(planes, 0, 2).astype(np.float32)
    else:
        channels = _raster(path, cube)
    if channels.shape[2] in (2, 4):
        opacity = channels[..., -1]
        if opacity.min() < opacity.max() / 2 and not channels[..., :-1].any():
            return opacity  # black ink on a transparent layer
        return np.asarray(channels[..., :-1].max(2) * opacity / max(opacity.max(), 1))
    return np.asarray(channels.max(2))


def _raster(path: Path, cube: Cube) -> Array:
    raster = open_cube(path)
    if (bands := raster.data.shape[2]) > 4 or (bands > 1 and not is_tiff(path)):
        raise InputError(f"{path}: a mask has one band, and this has {bands}")
    _check_size(path, raster.data.shape, cube)
    channels = raster.data[:].astype(np.float32)
    void = channels == (raster.sensor.ignore or np.nan)
    if channels[~void].any():  # or else what is called no data is the targets' own white
        channels[void] = np.nan if (channels == 0).any() else 0
    return channels
