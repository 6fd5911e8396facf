"""Choosing a model's input channels from a frame, and mapping their values to 0–1."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from prismd.errors import InputError
from prismd.formats.images import COLOURS
from prismd.messages import Array, Sensor
from prismd.pipeline.polarimetry.analysers import SONY_DEG

ANALYSERS = {"i0": 0.0, "i45": 45.0, "i90": 90.0, "i135": 135.0}
STOKES = {"s0": (0.5, 0.0), "s1": (0.5, 0.5), "s2": (0.5, 0.5)}
"""The gain and offset that bring a plane to 0–1, where white is 1."""
RATIOS = {"p1": (0.5, 0.5), "p2": (0.5, 0.5), "dolp": (1.0, 0.0), "aolp": (1 / math.pi, 0.0)}
"""The same for planes that don't depend on the light."""
MAX_DISTANCE_NM = 10

Names = tuple[str, ...]


class Channels(NamedTuple):
    stack: Array
    """(planes, rows, columns) of uint8, uint16 or float32, contiguous."""
    places: Array
    """For each channel: its plane, the step between its pixels, and its first row and column."""
    mappings: Array
    """For each channel: a gain and an offset."""


def channels_of(data: Array, sensor: Sensor, white: float, count: int, planes: Names) -> Channels:
    """The `count` channels of a model that takes the named `planes`, or all if none is named.

    One plane fills all three channels of a colour model, and colour is made grey for a grey one.
    """
    stack = data.reshape(-1, *data.shape[-2:])
    if sensor.layout == "mosaic" and not _in_cell(sensor, planes):
        stack, white = _stokes(stack[0], sensor, white, planes), white - sensor.black_level
        sensor = Sensor(layout="planes", planes=planes)
    places, mappings = _choose(sensor, len(stack), white, count, planes)
    usual = stack.dtype in (np.uint8, np.uint16, np.float32)
    if not usual or not stack.flags.c_contiguous or sensor.ignore is not None:
        used, numbers = np.unique(places[:, 0], return_inverse=True)
        stack, places = stack[used], np.column_stack([numbers, places[:, 1:]])
        blank = sensor.ignore is not None and (stack == sensor.ignore).all(axis=0)
        if np.any(blank):
            stack, usual = np.where(blank, np.float32("nan"), stack), False
        stack = np.ascontiguousarray(stack, None if usual else np.float32)
    if len(places) != count:
        import cv2

        grey = cv2.cvtColor(np.dstack(list(stack)), cv2.COLOR_RGB2GRAY)
        return Channels(grey[None], places[:1], mappings[:1])
    return Channels(stack, places, mappings)


@lru_cache(64)
def select(sensor: Sensor, offered: int, count: int, planes: Names) -> tuple[list[int], Names]:
    """Which of the `offered` planes or bands a model of `count` channels takes, and their names."""
    numbers = tuple(map(str, range(offered)))
    by_wavelength = tuple(f"{nm:g}nm" for nm in sensor.wavelength_nm)
    names = next(each for each in (sensor.planes, by_wavelength, numbers) if len(each) == offered)
    has = f"{offered} without names" if names == numbers else ", ".join(names)
    has = f"{offered}, {names[0]} to {names[-1]}" if offered > 12 and names != numbers else has
    if names == numbers and len(planes) == offered and not any(map(str.isdecimal, planes)):
        names = planes  # as in a file, which names no planes
    converted = (offered, count) == (1, 3) or (names, count) == (COLOURS, 1)
    if not planes and offered != count and not converted:
        raise InputError(
            f"the model takes {count} channel{'s' * (count != 1)}, but the input has {has}; "
            f"choose {count} with `planes`, or use another model"
        )
    found = [_index(name, names, sensor.bad_bands) for name in planes] or list(range(offered))
    if -1 in found:
        raise InputError(
            f"the model takes {', '.join(planes)}, but the input has no usable "
            f"{planes[found.index(-1)]}: it has {has}; choose among those with `planes`"
        )
    return found, tuple(names[index] for index in found)


def _index(name: str, names: Names, bad: tuple[int, ...]) -> int:
    """Of a plane by its name, its number, or the nearest good wavelength, as `660nm`; else −1."""
    if name in names and names.index(name) not in bad:
        return names.index(name)
    if name.isdecimal():
        return int(name) if int(name) < len(names) else -1
    distance = np.abs(np.array([_wavelength(each) for each in names]) - _wavelength(name))
    distance[list(bad)] = math.nan
    return int(np.nanargmin(distance)) if (distance <= MAX_DISTANCE_NM).any() else -1


def _wavelength(name: str) -> float:
    return float(name[:-2]) if re.fullmatch(r"[0-9]+(\.[0-9]+)? ?nm", name) else math.nan


@lru_cache(64)
def _choose(
    sensor: Sensor, offered: int, white: float, count: int, planes: Names
) -> tuple[Array, Array]:
    if (span := white - sensor.black_level) <= sensor.black_level:
        raise InputError(f"a black level of {sensor.black_level:g} is too near white, {white:g}")
    if sensor.layout == "mosaic":
        places = [(0, 2, *divmod(corner, 2)) for corner in _in_cell(sensor, planes)]
    else:
        found, planes = select(sensor, offered, count, planes)
        places = [(index, 1, 0, 0) for index in found]
    known = {name: (gain / span, offset) for name, (gain, offset) in STOKES.items()} | RATIOS
    intensity = 1 / span, -sensor.black_level / span
    mappings = [known.get(name.partition(".")[0], intensity) for name in planes]
    copies = max(count // len(places), 1)
    return np.array(places * copies), np.array(mappings * copies, np.float32)


@lru_cache(64)
def _in_cell(sensor: Sensor, planes: Names) -> list[int]:
    """Where in a mosaic's cell each plane is sampled, if they are all analyser images."""
    if sensor.bayer:
        raise InputError("a colour mosaic needs a `stokes` stage before the model")
    if not planes:
        raise InputError(
            "the model does not say what it takes from a polarisation mosaic; set `planes`, "
            "such as s0 for a model of ordinary pictures, or i0, i45 and i90"
        )
    angles = [angle % 180 for row in sensor.mosaic_deg or SONY_DEG for angle in row]
    direct = all(ANALYSERS.get(name) in angles for name in planes)
    return [angles.index(ANALYSERS[name]) for name in planes] if direct else []


def _stokes(mosaic: Array, sensor: Sensor, white: float, planes: Names) -> Array:
    """Saturated pixels are kept, as they are in analyser images."""
    from prismd.pipeline.polarimetry.stokes import stokes

    cell, dark = sensor.mosaic_deg or SONY_DEG, sensor.black_level
    result = stokes(
        mosaic, cell, method="bilinear", dark=dark, saturation=2 * white, min_level=0, planes=planes
    )
    found = [getattr(result, name) for name in planes]
    return np.stack(found) if len(found) > 1 else np.asarray(found[0][None])
