"""Pictures of a cube: all of it from afar, and one detection close up."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from prismd.formats.cube import Cube, LazyLines
from prismd.formats.images import COLOURS
from prismd.messages import Array, Detection, Sensor
from prismd.pipeline.compute.workers import in_parallel
from prismd.render.colours import INFERNO, colour_mapped, data_url, false_colour, percentiles

QUICKLOOK_PIXELS, QUICKLOOK_WIDTH = 1_000_000, 256
REACH = 12
"""How many pixels a close-up shows on each side."""


@dataclass(frozen=True, eq=False)
class CloseUp:
    colour: str
    score: str
    mark: tuple[float, float]
    """The candidate's place in them, as shares of their width and height."""
    samples: int
    spectrum: Array
    surroundings: Array
    brightness: float
    """The mean of their colour."""


def colour_bands(sensor: Sensor, used: Array) -> Array:
    """Blue, green and red among the bands `used`: true colour where the sensor sees it."""
    if sensor.layout != "line" or sensor.planes == COLOURS:
        return np.array([2, 1, 0] if sensor.planes == COLOURS else [0, 0, 0])
    used = good if len(good := np.setdiff1d(used, sensor.bad_bands)) else used
    nm = np.array(sensor.wavelength_nm)[used] if sensor.wavelength_nm else np.zeros(1)
    if nm.min() < 500 and nm.max() > 620:
        return np.asarray(used[np.abs(nm[:, None] - [470, 550, 640]).argmin(0)])
    return np.asarray(used[(np.array([0.15, 0.4, 0.7]) * len(used)).astype(int)])


def quicklook_step(lines: int, samples: int) -> int:
    return max(
        math.ceil(math.sqrt(lines * samples / QUICKLOOK_PIXELS)),
        min(samples // QUICKLOOK_WIDTH, 4),
        1,
    )


def quicklook(cube: Cube, used: Array, step: int) -> Array:
    """The stored values (rows, columns, 3) of every `step`th pixel, in the `colour_bands`."""
    bands, data = colour_bands(cube.sensor, used), cube.data
    if isinstance(data, np.ndarray):
        return np.dstack([data[::step, ::step, band] for band in bands])

    def read(first: int) -> Array:
        lines = range(first, data.shape[0], step)[:32]
        return np.array([data[y : y + 1][0, ::step][:, bands] for y in lines])

    return np.concatenate(list(in_parallel(read, range(0, data.shape[0], 32 * step))))


class ColourTap:
    """Keeps a cube's colours as the detector reads it, which spares decoding its lines again."""

    _cube: Cube
    _colours: Array | None = None

    def attach(self, cube: Cube) -> Cube:
        self._cube, lazy = cube, not isinstance(cube.data, np.ndarray)
        return replace(cube, data=LazyLines(cube.data.shape, self._read)) if lazy else cube

    def start(self, path: Path, used: Array, step: int) -> None:
        """Write every `step`th line and sample to a NumPy file."""
        lines, samples, _ = self._cube.data.shape
        shape = len(range(0, lines, step)), len(range(0, samples, step)), 3
        self._bands, self._step = colour_bands(self._cube.sensor, used), step
        self._colours = np.asarray(np.lib.format.open_memmap(path, "w+", np.float32, shape))
        self._kept = np.zeros(shape[0], bool)

    def finish(self, score: Array) -> Array:
        """The colours, with NaN wherever `score` has it."""
        assert self._colours is not None
        colours, step = self._colours, self._step

        def complete(first: int) -> None:
            rows, lines = slice(first, first + 32), slice(first * step, (first + 32) * step)
            if not self._kept[rows].all():
                self._read(lines)
            colours[rows][np.isnan(score[lines][::step, ::step])] = np.nan

        list(in_parallel(complete, range(0, len(colours), 32)))
        self._colours = None
        return colours

    def _read(self, lines: slice) -> Array:
        values = self._cube.data[lines]
        if self._colours is not None:
            row, skipped = divmod(-(lines.start or 0), self._step)
            some = values[skipped :: self._step, :: self._step]
            rows, scale = slice(-row, len(some) - row), np.float32(self._cube.sensor.scale)
            for colour, band in enumerate(self._bands):
                self._colours[rows, :, colour] = some[..., band] / scale
            self._kept[rows] = True
        return values


def close_up(cube: Cube, used: Array, score: Array, detection: Detection) -> CloseUp:
    lines, samples, _ = cube.data.shape
    x, y = np.clip([detection.x, detection.y], 0, [samples - 1, lines - 1]).astype(int).tolist()
    side = 2 * REACH + 1
    left, top = max(min(x - REACH, samples - side), 0), max(min(y - REACH, lines - side), 0)
    stored = cube.data[top : top + side][:, left : left + side]
    scores = score[top : top + len(stored), left : left + side]
    examined = np.isfinite(scores)
    bands = colour_bands(cube.sensor, used)
    colour = np.where(examined[..., None], stored[..., bands], np.nan)
    around = stored[::3, ::3][examined[::3, ::3]]
    spectrum, surroundings = stored[y - top, x - left], np.full(stored.shape[2], np.nan)
    if len(around):
        surroundings[used] = np.median(around[:, used], 0)
    floor, top_score = np.percentile(scores[examined], [50, 100]) if examined.any() else (0, 1)
    return CloseUp(
        data_url(false_colour(colour, percentiles(colour, 0, 100))),
        data_url(colour_mapped(scores, floor, top_score, INFERNO)),
        ((x - left + 0.5) / scores.shape[1], (y - top + 0.5) / scores.shape[0]),
        scores.shape[1],
        np.where(np.isin(np.arange(len(spectrum)), used), spectrum, np.nan) / cube.sensor.scale,
        surroundings / cube.sensor.scale,
        float(surroundings[bands].mean() / cube.sensor.scale),
    )
