"""The report's pictures of the ground."""

import base64
import io
import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from prismd.formats.cube import Cube
from prismd.messages import Array, Detection
from prismd.pipeline.compute.workers import in_parallel
from prismd.render.false_colour import UNEXAMINED, colour_bands, false_colour

QUICKLOOK_PIXELS, QUICKLOOK_WIDTH = 1_000_000, 256
REACH = 12
"""How many pixels a close-up shows on each side."""


@dataclass(frozen=True, eq=False)
class CloseUp:
    colour: str
    score: str
    mark: tuple[float, float]
    """The candidate's place in them, as shares of their width and height."""
    spectrum: Array
    surroundings: Array


def quicklook_step(lines: int, samples: int) -> int:
    return max(
        math.ceil(math.sqrt(lines * samples / QUICKLOOK_PIXELS)),
        min(samples // QUICKLOOK_WIDTH, 4),
        1,
    )


def quicklook(cube: Cube, used: Array, score: Array) -> Array:
    """(rows, columns, 3) of every `quicklook_step`th pixel; NaN where it was not examined."""
    step, bands = quicklook_step(*score.shape), colour_bands(cube.sensor, used)

    def read(lines: range) -> Array:
        return np.array([cube.data[y : y + 1][0, ::step][:, bands] for y in lines])

    chosen = range(0, cube.data.shape[0], step)
    parts = (chosen[first : first + 32] for first in range(0, len(chosen), 32))
    rows = np.concatenate(list(in_parallel(read, parts)))
    examined = np.isfinite(score[: cube.data.shape[0] : step, ::step, None])
    return (np.where(examined, rows, np.nan) / cube.sensor.scale).astype(np.float32)


def close_up(cube: Cube, used: Array, score: Array, detection: Detection) -> CloseUp:
    lines, samples, _ = cube.data.shape
    x, y, side = int(detection.x), int(detection.y), 2 * REACH + 1
    left, top = max(min(x - REACH, samples - side), 0), max(min(y - REACH, lines - side), 0)
    stored = cube.data[top : top + side][:, left : left + side]
    scores = score[top : top + len(stored), left : left + side]
    examined = np.isfinite(scores)
    colour = np.where(examined[..., None], stored[..., colour_bands(cube.sensor, used)], np.nan)
    around = stored[::3, ::3][examined[::3, ::3]]
    spectrum, surroundings = stored[y - top, x - left], np.full(stored.shape[2], np.nan)
    if len(around):
        surroundings[used] = np.median(around[:, used], 0)
    floor = np.nanmedian(scores)
    heat = 3 * (scores[..., None] - floor) / max(np.nanmax(scores) - floor, 1e-20) - [0, 1, 2]
    return CloseUp(
        encoded(false_colour(colour, 0)),
        encoded((255 * np.nan_to_num(heat.clip(0, 1), nan=UNEXAMINED)).astype(np.uint8)),
        ((x - left + 0.5) / scores.shape[1], (y - top + 0.5) / scores.shape[0]),
        np.where(np.isin(np.arange(len(spectrum)), used), spectrum, np.nan) / cube.sensor.scale,
        surroundings / cube.sensor.scale,
    )


def encoded(colour: Array, suffix: str = "png") -> str:
    """A data URL of RGB bytes."""
    data = io.BytesIO()
    Image.fromarray(colour).save(data, suffix, quality=85)
    return f"data:image/{suffix};base64,{base64.b64encode(data.getvalue()).decode()}"
