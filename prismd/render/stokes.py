"""Stokes planes as pictures. Colours are BGR uint8, as OpenCV has them."""

from functools import cache

import cv2
import numpy as np

from prismd.messages import Array

PICTURES = ("s0", "dolp", "aolp", "aolp-dolp")
INVALID_BGR = (128, 128, 128)
INVALID_INTENSITY_BGR = (255, 0, 255)
LEGEND_ROWS = 56
SHARES = np.linspace(0, 1, 255, dtype=np.float32)
"""What the levels from 1 to 255 stand for. Level 0 is invalid."""


def dolp_colours(dolp: Array, top: float = 1.0) -> Array:
    """Viridis from 0 to `top`; grey where invalid."""
    table = cv2.applyColorMap((255 * SHARES).round().astype(np.uint8), cv2.COLORMAP_VIRIDIS)
    return _looked_up(dolp, top, table, INVALID_BGR)


def aolp_colours(aolp: Array) -> Array:
    """Hue, on a circle of even lightness, so that 0 and π meet; grey where invalid."""
    return _looked_up(aolp, np.pi, _hues(), INVALID_BGR)


def picture(name: str, s0: Array, dolp: Array, aolp: Array) -> Array:
    """One of `PICTURES`, with a legend underneath.

    `aolp-dolp` is the angle, fading to black as DoLP falls to 0, where the angle is only noise.
    """
    ramp = SHARES[None]
    if name == "s0":
        white, greys = _high(s0, 1e-9), (255 * SHARES ** (1 / 2.2)).round().repeat(3)
        shown = _looked_up(s0, white, greys, INVALID_INTENSITY_BGR)
        bar = _looked_up(ramp, 1, greys, INVALID_INTENSITY_BGR)
        return _with_legend(shown, bar, white, "S0; magenta is saturated or missing")
    most = min(np.ceil(20 * _high(dolp, 0.05)) / 20, 1)
    if name == "dolp":
        shown = dolp_colours(dolp, most)
        return _with_legend(shown, dolp_colours(ramp), most, "DoLP; grey is invalid")
    shown, note = aolp_colours(aolp), "grey is invalid"
    if name == "aolp-dolp":
        brightness = _looked_up(dolp, most, (255 * SHARES**0.5).repeat(3), (255, 255, 255))
        shown, note = cv2.multiply(shown, brightness, scale=1 / 255), f"brightest at DoLP {most:g}"
    return _with_legend(shown, aolp_colours(np.pi * ramp), 180, f"AoLP in degrees; {note}")


@cache
def _hues() -> Array:
    """CIELAB colours of one lightness and chroma."""
    turn = 2 * np.pi * SHARES + 0.5
    lab = np.stack([np.full_like(turn, 72), 41 * np.cos(turn), 41 * np.sin(turn)], 1)[:, None]
    return np.asarray((255 * cv2.cvtColor(lab, cv2.COLOR_Lab2BGR)).round())


def _looked_up(plane: Array, top: float, table: Array, invalid: tuple[int, int, int]) -> Array:
    levels = cv2.convertScaleAbs(plane.clip(0, top), alpha=254 / top, beta=1)
    levels *= ~np.isnan(plane)
    return cv2.applyColorMap(levels, np.append(invalid, table).astype(np.uint8).reshape(256, 1, 3))


def _high(plane: Array, least: float) -> float:
    """Nearly the largest value."""
    sample = plane.ravel()[:: plane.size // 100_000 | 1]
    return max(float(np.percentile(np.nan_to_num(sample), 99.5)), least)


def _with_legend(shown: Array, bar: Array, top: float, title: str) -> Array:
    columns = shown.shape[1]
    scale, width = max(columns / 900, 1), max(columns, 360)
    legend = np.full((round(LEGEND_ROWS * scale), width, 3), 255, np.uint8)
    left, right, upper, lower = (round(each * scale) for each in (30, width / scale - 30, 21, 36))
    legend[upper:lower, left:right] = cv2.resize(bar, (right - left, lower - upper))

    def write(text: str, x: float, y: float) -> None:
        font = cv2.FONT_HERSHEY_SIMPLEX, 0.45 * scale
        start = round(x - cv2.getTextSize(text, *font, round(scale))[0][0] / 2), round(y * scale)
        cv2.putText(legend, text, start, *font, (0, 0, 0), round(scale), cv2.LINE_AA)

    write(title, width / 2, 15)
    for share in np.linspace(0, 1, 5 if top == 180 else 6):
        write(f"{share * top:.{5 if top > 999 else 3}g}", left + share * (right - left), 51)
    framed = cv2.copyMakeBorder(
        shown, 0, len(legend), 0, width - columns, cv2.BORDER_CONSTANT, value=(255,) * 3
    )
    framed[len(shown) :] = legend
    return framed
