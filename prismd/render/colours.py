"""Values as colours. A picture is uint8, grey or BGR as OpenCV has it."""

from base64 import b64encode
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from prismd.messages import Array

_LEVELS = np.linspace(0, 1, 255, dtype=np.float32)[:, None]


def _palette(colours: Array, invalid: tuple[int, int, int] = (128, 128, 128)) -> Array:
    """Level 0 is for NaN, and 1 to 255 span the scale."""
    return np.append(invalid, np.round(colours)).astype(np.uint8).reshape(256, 1, 3)


@cache
def hues() -> Array:
    """A circle of even lightness and chroma in CIELAB."""
    turn = 2 * np.pi * _LEVELS + 0.5
    lab = np.dstack([np.full_like(turn, 72), 41 * np.cos(turn), 41 * np.sin(turn)])
    return _palette(255 * cv2.cvtColor(lab, cv2.COLOR_Lab2BGR))


GREYS = _palette((255 * _LEVELS ** (1 / 2.2)).repeat(3), invalid=(255, 0, 255))
VIRIDIS, INFERNO = (
    _palette(cv2.applyColorMap((255 * _LEVELS).astype(np.uint8), each))
    for each in (cv2.COLORMAP_VIRIDIS, cv2.COLORMAP_INFERNO)
)
_TONES = np.append(230, 255 * _LEVELS**0.7).astype(np.uint8)


def levels(values: Array, low: float, high: float) -> Array:
    gain = 254 / max(high - low, 1e-20)
    inside = values.astype(np.float32, copy=False).clip(low, high)
    return np.asarray(cv2.convertScaleAbs(inside, None, gain, 1 - gain * low) * (inside == inside))


def colour_mapped(values: Array, low: float, high: float, palette: Array) -> Array:
    return cv2.applyColorMap(levels(values, low, high), palette)


def false_colour(values: Array, scale: tuple[float, float] | None = None) -> Array:
    """Three bands on one scale, so that hues stay true. NaN is pale grey."""
    low, high = scale or percentiles(values, 0.5, 99.5)
    return cv2.LUT(levels(values, min(low, low / 2), high), _TONES)


def percentiles(values: Array, lower: float, upper: float) -> tuple[float, float]:
    """Of a sample of the finite values. The second is the greater."""
    sample = values.flat[:: 1 + 6 * (values.size // 300_000)]
    sample = sample[np.isfinite(sample)]
    at = np.round(np.multiply((lower, upper), (len(sample) - 1) / 100)).astype(int)
    low, high = np.sort(sample)[at].tolist() if len(sample) else (0, 1)
    return low, high if high > low else low + max(abs(low), 1e-9)


def data_url(picture: Array) -> str:
    kind = "png" if picture.size < 30_000 else "jpeg"
    encoded = b64encode(cv2.imencode(f".{kind}", picture)[1].data).decode()
    return f"data:image/{kind};base64,{encoded}"


def save(path: Path, picture: Array) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, picture)[1].data)
