"""Which stored value is an image's white, and which values are clipped.

What is stated always wins. A stream is never guessed at here, since a guess from each frame would
change with the light: a camera's driver states its level. Only a lone file or array is.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from prismd.errors import InputError
from prismd.formats.unstated import clipping_level
from prismd.messages import Array, Sensor

DEPTHS = (8, 10, 12, 14, 16)


class FullScale(NamedTuple):
    white: float
    """The stored value that stands for full brightness."""
    saturation: float
    """Stored values at or above this are clipped. It may be infinite."""


def stream_scale(sensor: Sensor, dtype: np.dtype[Any]) -> FullScale:
    """The same for all of a source's frames, whatever they show."""
    if known := _known(sensor, dtype):
        return known
    raise InputError(
        f"frames of {dtype} must state where they saturate; set `saturation` for their source"
    )


def image_scale(sensor: Sensor, *images: Array) -> FullScale:
    """For the images of one capture. White is guessed as the least depth that holds them.

    Floating-point values below 2 are taken to be scaled to 1 already.
    """
    dtype = images[0].dtype
    known, counts = _known(sensor, dtype), dtype.kind in "ui"
    if known and (sensor.saturation or sensor.units == "reflectance"):
        return known
    level = clipping_level(*images) if counts else None
    if known:
        return FullScale(known.white, level or known.saturation)
    peak = level or max(float(np.fmax.reduce(image, axis=None, initial=0)) for image in images)
    if peak < 2 and not counts:
        return FullScale(1.0, math.inf)
    white = next((2.0**bits - 1 for bits in DEPTHS if peak < 2**bits), peak)
    return FullScale(white, level or (float(np.iinfo(dtype).max) if counts else math.inf))


def _known(sensor: Sensor, dtype: np.dtype[Any]) -> FullScale | None:
    top = float(np.iinfo(dtype).max) if dtype.kind in "ui" else math.inf
    saturation = sensor.saturation or top
    if sensor.units == "reflectance":
        return FullScale(sensor.scale, saturation)
    return FullScale(saturation, saturation) if sensor.saturation or top == 255 else None
