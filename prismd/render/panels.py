"""Frames and scores as titled pictures, each with its colour scale."""

import math
import re
from dataclasses import dataclass

import cv2
import numpy as np

from prismd.messages import Array, Frame
from prismd.render.colours import GREYS, INFERNO, VIRIDIS, colour_mapped, hues, percentiles

MAX_SIDE = 840


@dataclass(frozen=True)
class Legend:
    low: float
    high: float
    unit: str
    stops: list[list[int]]
    """BGR colours from `low` to `high`."""
    invalid: str
    """The name of NaN's colour."""


@dataclass(frozen=True)
class ImagePanel:
    title: str
    image: Array
    legend: Legend | None = None


def scaled(
    title: str, values: Array, low: float, high: float, palette: Array, unit: str = ""
) -> ImagePanel:
    invalid = "magenta" if palette is GREYS else "grey"
    legend = Legend(low, high, unit, palette[1::11, 0].tolist(), invalid)
    return ImagePanel(title, colour_mapped(values, low, high, palette), legend)


def score_panel(scores: Array) -> ImagePanel:
    """Scaled to the ground's own spread, so that empty ground stays dark."""
    median, upper = percentiles(scores, 50, 90)
    reduced = brightest(scores, -(-max(scores.shape) // MAX_SIDE))
    return scaled("Score", reduced, median, median + 10 * (upper - median), INFERNO)


def stokes_panels(s0: Array, dolp: Array, aolp: Array, dolp_top: float = 0) -> list[ImagePanel]:
    return [
        scaled("Intensity", s0, 0, percentiles(s0, 0, 99.5)[1], GREYS),
        scaled("DoLP", dolp, 0, dolp_top or _top(dolp), VIRIDIS),
        scaled("AoLP", aolp * np.float32(180 / np.pi), 0, 180, hues(), "°"),
    ]


def faded(aolp: ImagePanel, dolp: Array) -> ImagePanel:
    """The angle, fading to black as DoLP falls to 0, where the angle is only noise."""
    top = _top(dolp)
    brightness = colour_mapped(np.nan_to_num(dolp, nan=top), 0, top, GREYS)
    image = cv2.multiply(aolp.image, brightness, scale=1 / 255)
    return ImagePanel(f"AoLP, brightest at DoLP {top:g}", image, aolp.legend)


def _top(dolp: Array) -> float:
    return min(math.ceil(20 * percentiles(dolp, 0, 99.5)[1]) / 20, 1)


def frame_panels(frame: Frame, close_up: bool = False, dolp_top: float = 0) -> list[ImagePanel]:
    """Intensity, DoLP and AoLP where the frame has them, or else its planes side by side."""
    planes = named_planes(frame)
    step = -(-max(next(iter(planes.values())).shape) // MAX_SIDE)
    small = {name: plane[::step, ::step] for name, plane in planes.items()}
    if {"s0", "dolp", "aolp"} <= planes.keys():
        return stokes_panels(small["s0"], small["dolp"], small["aolp"], dolp_top)
    if {"i0", "i45", "i90"} <= planes.keys():  # a preview, which must not compile anything
        i0, i45, i90 = (small[name].astype(np.float32) for name in ("i0", "i45", "i90"))
        s0 = i0 + i90
        polarised, angle = cv2.cartToPolar(i0 - i90, 2 * i45 - s0)
        return stokes_panels(s0, polarised / np.where(s0 > 0, s0, np.nan), angle / 2, dolp_top)
    # One scale for all, and the brightest pixel of each block: a return may be a single pixel.
    reduced = {name: brightest(planes[name], step) for name in [*planes][:4]}
    low, high = percentiles(np.array([*reduced.values()]), 1, 100 if close_up else 99.99)
    return [
        ImagePanel(re.sub(r"(\d)nm", r"\1 nm", name), colour_mapped(plane, low, high, GREYS))
        for name, plane in reduced.items()
    ]


def named_planes(frame: Frame) -> dict[str, Array]:
    """A mosaic gives its analysers' images, at half its size."""
    sensor, data = frame.sensor, frame.data
    if sensor.layout == "mosaic" and sensor.mosaic_deg:
        even = data[: len(data) // 2 * 2, : data.shape[1] // 2 * 2]
        cells = np.ndenumerate(sensor.mosaic_deg)
        return {f"i{angle:g}": even[y::2, x::2] for (y, x), angle in cells}
    if data.ndim == 2:
        return {"Image": data}
    names = sensor.planes or [f"Plane {index + 1}" for index in range(len(data))]
    return dict(zip(names, data, strict=False))


def brightest(values: Array, step: int) -> Array:
    """The maximum of each step × step block."""
    if step == 1:
        return values
    rows, columns = (size // step * step for size in values.shape)
    shifted = [values[y:rows:step, :columns] for y in range(step)]
    tallest = np.fmax.reduce(shifted)
    return np.asarray(np.fmax.reduce([tallest[:, x::step] for x in range(step)]))
