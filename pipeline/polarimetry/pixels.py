"""Both ends of every Stokes kernel: calibrating raw rows, and writing the planes asked for."""

import math
from typing import NamedTuple

import numpy as np

from prismd.messages import Array
from prismd.pipeline.compute import simd
from prismd.pipeline.compute.simd import LANES, Vector, if_less, inlined, load, maximum, minimum

PLANES = ("s0", "dolp", "aolp", "s1", "s2", "p1", "p2", "i0", "i45", "i90", "i135")
PLANE_P1, PLANE_I0 = PLANES.index("p1"), PLANES.index("i0")
STRIP = 832
"""Kernels work down strips of this many columns, so that their rows fit on the stack."""
MARGIN = 16
"""Columns on each side of a strip's rows, for what its filters need from beyond it."""
WIDTH = STRIP + 3 * MARGIN
CACHE_LINE = 16
BELOW_PI = 3.1415925


class RawImages(NamedTuple):
    """Raw images of one shape and type, whose values are calibrated as (raw − dark) × gain."""

    addresses: Array
    """Of each contiguous image, so that one compiled kernel serves any number and type."""
    shape: tuple[int, int]
    itemsize: int
    """1 for uint8, 2 for uint16, 4 for float32."""
    dark: Array
    gain: Array
    """Each is float32 rows, which repeat: every image's, one image's, or a single value."""
    saturation: float


class Target(NamedTuple):
    """Where the results go."""

    memory: Array
    """float32 (planes × rows, columns)."""
    starts: tuple[int, ...]
    """The first row of each of `PLANES`, or −1 where it is not wanted."""
    min_s0: float


@inlined
def fetch(
    source: RawImages, image: int, y: int, left: int, right: int, rows: Array, row: int
) -> None:
    """Calibrate columns `left` to `right` of row `y`, and their margins, into rows[row].

    Saturated pixels become NaN. The image is mirrored at its edges, which keeps a mosaic's phase.
    """
    (height, width), address, shift = source.shape, source.addresses[image], MARGIN - left
    job = source, image, mirrored(y, height), left, right, rows, row
    if source.itemsize == 1:
        _calibrate(simd.array_at(address, source.shape, np.uint8), *job)
    elif source.itemsize == 2:
        _calibrate(simd.array_at(address, source.shape, np.uint16), *job)
    else:
        _calibrate(simd.array_at(address, source.shape, np.float32), *job)
    for x in range(left - MARGIN // 2, 0):
        rows[row, x + shift] = rows[row, mirrored(x, width) + shift]
    for x in range(width, right + MARGIN // 2):
        rows[row, x + shift] = rows[row, mirrored(x, width) + shift]


@inlined
def _calibrate(
    raw: Array, source: RawImages, image: int, y: int, left: int, right: int, rows: Array, row: int
) -> None:
    darks, gains, line = source.dark, source.gain, image * len(raw) + y
    dark, dark_row = simd.splat(darks[0, 0]), line % len(darks) if darks.size > 1 else -1
    gain, gain_row = simd.splat(gains[0, 0]), line % len(gains) if gains.size > 1 else -1
    for x in range(max(left - MARGIN, 0), min(right + MARGIN, raw.shape[1]), LANES):
        simd.prefetch(raw, y + 2, x)
        if dark_row >= 0:
            dark = simd.read(darks, dark_row, x)
        if gain_row >= 0:
            gain = simd.read(gains, gain_row, x)
        value = simd.read(raw, y, x)
        level = if_less(abs(value), source.saturation, (value - dark) * gain, math.nan)
        simd.store(rows, row, x - left + MARGIN, level)


@inlined
def mirrored(index: int, size: int) -> int:
    while size > 1 and not 0 <= index < size:
        index = -index if index < 0 else 2 * (size - 1) - index
    return index if size > 1 else 0


@inlined
def emit(target: Target, y: int, left: int, right: int, stokes: Array) -> None:
    """Write columns `left` to `right` of row `y` in each wanted plane.

    The rows of `stokes` hold their S0, S1, S2, and (I0 + I90 − I45 − I135) / 2 or 0. Each plane has
    a short loop of its own, whose rounds the processor overlaps better than those of a long one.
    """
    out, at, least = target.memory, target.starts, target.min_s0
    for line in range(left, right, CACHE_LINE):  # half lines of two planes in turn are slow
        if at[0] >= 0:
            for x in range(line, line + CACHE_LINE, LANES):
                simd.write(out, at[0] + y, x, load(stokes, 0, x - left))
        if at[1] >= 0:
            for x in range(line, line + CACHE_LINE, LANES):
                s0, s1, s2 = _three(stokes, x - left)
                dolp = simd.sqrt(s1 * s1 + s2 * s2) / if_less(least, s0, s0, math.nan)
                simd.write(out, at[1] + y, x, minimum(1, dolp))
    if at[2] >= 0:
        for x in range(left, right, LANES):
            s0, s1, s2 = _three(stokes, x - left)
            simd.write(out, at[2] + y, x, if_less(least, s0, _half_angle(s1, s2), math.nan))
    for plane in range(3, len(at)):
        if at[plane] < 0:
            continue
        # From `s1` on, the planes of S1 and of S2 alternate.
        row, sign = 2 - plane % 2, 2 * (plane % 2) - 1
        for x in range(left, right, LANES):
            s0, value = load(stokes, 0, x - left), load(stokes, row, x - left)
            pair = s0 + sign * load(stokes, 3, x - left)
            if plane >= PLANE_I0:
                value = 0.5 * (pair + value if plane < PLANE_I0 + 2 else pair - value)
            elif plane >= PLANE_P1:
                ratio = maximum(-1, minimum(1, value / maximum(1e-30, pair)))
                value = if_less(least, s0, ratio, math.nan)
            simd.write(out, at[plane] + y, x, value)


@inlined
def _three(stokes: Array, i: int) -> tuple[Vector, Vector, Vector]:
    return load(stokes, 0, i), load(stokes, 1, i), load(stokes, 2, i)


@inlined
def _half_angle(s1: Vector, s2: Vector) -> Vector:
    """atan2(s2, s1) / 2, from 0 to π, within 1e-5, by Hastings' polynomial."""
    across, up = abs(s1), abs(s2)
    t = minimum(across, up) / maximum(1e-37, maximum(across, up))
    u = t * t
    angle = t * (
        0.4999330 + u * (-0.16514975 + u * (0.0900705 + u * (-0.0425665 + u * 0.01041755)))
    )
    angle = if_less(across, up, math.pi / 4 - angle, angle)
    angle = if_less(s1, 0, math.pi / 2 - angle, angle)
    return if_less(s2, 0, BELOW_PI - angle, angle)
