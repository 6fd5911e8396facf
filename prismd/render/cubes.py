"""A cube's colours."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from prismd.formats.cube import Cube, LazyLines
from prismd.formats.images import COLOURS
from prismd.messages import Array, Sensor
from prismd.pipeline.compute.workers import in_parallel


def colour_bands(sensor: Sensor, used: Array) -> Array:
    """Blue, green and red among the bands `used`: true colour where the sensor sees it."""
    if sensor.layout != "line" or sensor.planes == COLOURS:
        return np.array([2, 1, 0] if sensor.planes == COLOURS else [0, 0, 0])
    used = good if len(good := np.setdiff1d(used, sensor.bad_bands)) else used
    nm = np.array(sensor.wavelength_nm)[used] if sensor.wavelength_nm else np.zeros(1)
    if nm.min() < 500 and nm.max() > 620:
        return np.asarray(used[np.abs(nm[:, None] - [470, 550, 640]).argmin(0)])
    return np.asarray(used[(np.array([0.15, 0.4, 0.7]) * len(used)).astype(int)])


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

    def start(self, path: Path, used: Array) -> None:
        """Write them to a NumPy file."""
        shape = *self._cube.data.shape[:2], 3
        self._bands, self._kept = colour_bands(self._cube.sensor, used), np.zeros(shape[0], bool)
        self._colours = np.asarray(np.lib.format.open_memmap(path, "w+", np.float32, shape))

    def finish(self, score: Array) -> Array:
        """The colours, with NaN wherever `score` has it."""
        colours = self._colours
        assert colours is not None

        def complete(lines: slice) -> None:
            if not self._kept[lines].all():
                self._read(lines)
            colours[lines][np.isnan(score[lines])] = np.nan

        list(in_parallel(complete, (slice(y, y + 32) for y in range(0, len(colours), 32))))
        self._colours = None
        return colours

    def _read(self, lines: slice) -> Array:
        values, scale = self._cube.data[lines], np.float32(self._cube.sensor.scale)
        if self._colours is not None:
            for colour, band in enumerate(self._bands):
                self._colours[lines, :, colour] = values[..., band] / scale
            self._kept[lines] = True
        return values
