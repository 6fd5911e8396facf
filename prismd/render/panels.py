"""Arrays as pictures for the page."""

import re
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from prismd.messages import Array, Frame
from prismd.render.false_colour import false_colour
from prismd.render.stokes import INVALID_BGR, aolp_colours, dolp_colours

MAX_SIDE = 840
GAMMA = (255 * np.linspace(0, 1, 256) ** 0.5).astype(np.uint8)
"""Shows a dim scene around bright returns."""

Colours = Callable[[Array], Array]
"""From shares of a scale, or NaN, to BGR."""


@dataclass(frozen=True)
class ImagePanel:
    title: str
    image: str
    """A data URL."""
    legend: tuple[str, str, list[str]] | None = None
    """The lowest and highest value, and CSS colours from one to the other."""


def ground_panel(values: Array, clipped_percent: float = 0.5, unseen: int = 0) -> ImagePanel:
    """Three bands, as BGR. The first `unseen` rows passed before the viewer came."""
    image = false_colour(values, clipped_percent)
    image[:unseen] = 0
    return ImagePanel("Colour", _url(image))


def coloured(
    title: str, values: Array, low: float, high: float, colours: Colours, unit: str = ""
) -> ImagePanel:
    ramp = colours(np.linspace(0, 1, 13, dtype=np.float32)[None])[0]
    stops = [f"#{red:02x}{green:02x}{blue:02x}" for blue, green, red in ramp]
    image = colours((values.astype(np.float32) - low) / (high - low))
    return ImagePanel(title, _url(image), (f"{low:.3g}{unit}", f"{high:.3g}{unit}", stops))


def score_panel(scores: Array) -> ImagePanel:
    """Scaled to the ground's own spread, so that empty ground stays dark."""
    median, upper = _range(scores, (50, 90))
    return coloured("Score", scores, median, median + 10 * (upper - median), _score_colours)


def _score_colours(share: Array) -> Array:
    image = cv2.applyColorMap(_bytes(share, 0, 1), cv2.COLORMAP_INFERNO)
    image[np.isnan(share)] = INVALID_BGR
    return image


def frame_panels(frame: Frame, close_up: bool = False) -> list[ImagePanel]:
    """Intensity, DoLP and AoLP where the frame has them, or else its planes side by side."""
    planes = named_planes(frame)
    step = -(-max(next(iter(planes.values())).shape) // MAX_SIDE)
    if {"s0", "dolp", "aolp"} <= planes.keys() or {"i0", "i45", "i90"} <= planes.keys():
        return _polarisation({name: plane[::step, ::step] for name, plane in planes.items()})
    shown = list(planes.items())[:4]
    # One scale for all, and the brightest pixel of each block: a return may be a single pixel.
    reduced = [brightest(plane, step) for _, plane in shown]
    low, high = _range(np.concatenate(reduced), (1, 100 if close_up else 99.99))
    titles = [re.sub(r"(\d)nm", r"\1 nm", name) for name, _ in shown]
    images = (cv2.LUT(_bytes(each, low, high), GAMMA) for each in reduced)
    return [ImagePanel(title, _url(image)) for title, image in zip(titles, images, strict=True)]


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


def _polarisation(planes: dict[str, Array]) -> list[ImagePanel]:
    if "dolp" in planes and "aolp" in planes and "s0" in planes:
        s0, dolp, aolp = planes["s0"], planes["dolp"], planes["aolp"]
    else:  # a preview only, which must not make the daemon compile anything
        i0, i45, i90 = (planes[name].astype(np.float32) for name in ("i0", "i45", "i90"))
        s0 = i0 + i90
        polarised, angle = cv2.cartToPolar(i0 - i90, 2 * i45 - s0)
        dolp, aolp = polarised / np.where(s0 > 0, s0, np.nan), angle / 2
    top = min(max(np.ceil(10 * _range(dolp, (1, 99.5))[1]) / 10, 0.2), 1)
    return [
        ImagePanel("Intensity", _url(_bytes(s0, *_range(s0, (1, 99.5))))),
        coloured("DoLP", dolp, 0, top, dolp_colours),
        coloured("AoLP", np.degrees(aolp), 0, 180, lambda share: aolp_colours(share * np.pi), "°"),
    ]


def _range(values: Array, percentiles: tuple[float, float]) -> tuple[float, float]:
    sample = values.ravel()[:: 1 + 2 * (values.size // 60_000)]
    sample = sample[np.isfinite(sample)]
    low, high = np.percentile(sample, percentiles) if len(sample) else (0, 1)
    return float(low), float(high) if high > low else float(low) + 1


def _bytes(values: Array, low: float, high: float) -> Array:
    above = np.fmax(values.astype(np.float32) - np.float32(low), 0)  # NaN becomes 0
    return np.asarray(cv2.convertScaleAbs(above, alpha=255 / (high - low)))


def _url(image: Array) -> str:
    kind = "png" if image.size < 30_000 else "jpeg"
    encoded = cv2.imencode(f".{kind}", image)[1].tobytes()
    return f"data:image/{kind};base64,{b64encode(encoded).decode()}"
