"""The survey's rasters, written block by block so that memory doesn't grow with them."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from prismd.formats.cube import Cube
from prismd.formats.geotiff import cloud_optimise, map_writer
from prismd.formats.grid import Grid
from prismd.formats.writing import write_header
from prismd.messages import Array, Sensor
from prismd.pipeline.compute.workers import in_parallel
from prismd.pipeline.geo.mosaic import Window
from prismd.render.colours import false_colour, percentiles
from prismd.survey.chance import MAPPED_FILLS, by_brightness
from prismd.survey.findings import read_colours, read_scores
from prismd.survey.maps import SurveyMap
from prismd.survey.strips import Segment, Segments, Strip

BLOCK, CHANCE_CELL = 1_024, 4
MAX_SCORES = 40_000_000
CELLS_PER_PIXEL, LEAST_CELLS = 30, 100_000_000
"""Strips that lie far apart get larger cells, or the empty ground would take most of the time."""
TILED = {"tiled": True, "sparse_ok": True}
PACKED = TILED | {"compress": "deflate", "zlevel": 1, "num_threads": "all_cpus"}
RGBA = TILED | {"dtype": "uint8", "photometric": "rgb", "alpha": "yes"}
PERCENT = PACKED | {"dtype": "uint8", "photometric": "minisblack"}
SCORES = PACKED | {"dtype": "float32", "nodata": np.nan}
Meshes = list[tuple[Array, Segment]]


class Rasters:
    def __init__(self, ground: SurveyMap) -> None:
        self._ground, self._segments = ground, Segments(ground.strips, ground.project)
        self._bounds = ground.in_metres(ground.flown).bounds
        pixels = sum(strip.lines * strip.found.samples for strip in ground.strips)
        area_m2 = float(np.prod(np.subtract(self._bounds[2:], self._bounds[:2])))
        least_m = math.sqrt(area_m2 / max(CELLS_PER_PIXEL * pixels, LEAST_CELLS))
        self.window = Window.around(self._bounds, max(ground.pixel_m, least_m))

    def write_orthomosaic(self, path: Path, chance_path: Path) -> None:
        """And from the same pixels, where targets were planted, the chance of detection."""
        strips, window = self._ground.strips, self.window
        numbers = {strip: number for number, strip in enumerate(strips)}
        every = (read_colours(strip.file.folder) for strip in strips)
        some = np.concatenate([each[:: 1 + len(each) // 64, ::7].ravel() for each in every])
        scale = percentiles(some, 0.5, 99.5)
        none = np.zeros(2), np.zeros((3, len(MAPPED_FILLS)))
        tables = [by_brightness(s.found.trials) if s.found.trials else none for s in strips]
        bounds, chances = map(np.array, zip(*tables, strict=True))

        def planes(segment: Segment) -> Array:
            colours = segment.of(read_colours(segment.strip.file.folder))
            number = np.full(colours.shape[:2], numbers[segment.strip], np.float32)
            return cv2.merge([colours, number])

        def paint(part: Window, near: Meshes) -> tuple[Array, Array]:
            block = part.paint(((mesh, planes(each)) for mesh, each in near), 4, highest=False)
            seen = np.isfinite(block[..., 0]).view(np.uint8) * np.uint8(255)
            picture = false_colour(cv2.cvtColor(block, cv2.COLOR_BGRA2RGB), scale)
            picture = cv2.cvtColor(picture, cv2.COLOR_RGB2RGBA)
            picture[..., 3] = seen
            corners = np.s_[::CHANCE_CELL, ::CHANCE_CELL]
            whole = cv2.erode(seen, np.ones((CHANCE_CELL,) * 2), anchor=(0, 0))[corners]
            cells = np.nan_to_num(block[corners])
            strip = cells[..., 3].astype(int)
            third = (cells[..., :3].mean(2, keepdims=True) > bounds[strip]).sum(2)
            return picture, (100 * chances[strip, third] * (whole > 0)[..., None]).astype(np.uint8)

        coarse = Window.around(window.bounds, window.cell_m * CHANCE_CELL)
        pixel_cm = 100 * self._ground.pixel_m
        sizes = [f"% of objects {pixel_cm * fill**0.5:.2g} cm across" for fill in MAPPED_FILLS]
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            plain, chance = Path(folder, "plain.tif"), Path(folder, "chance.tif")
            with (
                self._writer(plain, window, ("red", "green", "blue", "alpha"), RGBA) as colour,
                self._writer(chance, coarse, sizes, PERCENT) as share,
            ):
                for row, column, (picture, percent) in self._blocks(window, BLOCK, paint):
                    colour(row, column, picture)
                    share(row // CHANCE_CELL, column // CHANCE_CELL, percent)
            cloud_optimise(plain, path)
            if any(strip.found.trials for strip in strips):
                chance.replace(chance_path)

    def write_scores(self, path: Path) -> None:
        labels, (_, _, cell_m, rows, columns) = self._ground.strips[0].found.labels, self.window
        coarser = max(math.sqrt(rows * columns * len(labels) / MAX_SCORES), 1)
        window = Window.around(self._bounds, cell_m * coarser)

        def paint(part: Window, near: Meshes) -> Array:
            pieces = ((mesh, each.of(read_scores(each.strip.file.folder))) for mesh, each in near)
            return part.paint(pieces, len(labels), highest=True)

        with self._writer(path, window, labels, SCORES) as write:
            for block in self._blocks(window, BLOCK if len(labels) <= 8 else BLOCK // 4, paint):
                write(*block)

    def _writer(self, path: Path, window: Window, names: Sequence[str], profile: Any) -> Any:
        grid = Grid(self._ground.crs, window.transform)
        return map_writer(path, (window.rows, window.columns), names, grid, **profile)

    def _blocks(
        self, window: Window, side: int, paint: Callable[[Window, Meshes], Any]
    ) -> Iterator[tuple[int, int, Any]]:
        """Those that any strip reaches, painted, with their first row and column."""
        segments = self._segments

        def jobs() -> Iterator[tuple[int, int, Window, Meshes]]:
            """Rays are cast here, since a DEM can't be shared between threads."""
            for row, column in product(range(0, window.rows, side), range(0, window.columns, side)):
                part = window.block(row, column, side)
                if near := [segments.all[n] for n in segments.within(part.bounds)]:
                    yield row, column, part, [(segments.mesh(each, 1), each) for each in near]

        return in_parallel(lambda job: (job[0], job[1], paint(*job[2:])), jobs())


def write_strip(strip: Strip, cube: Cube) -> None:
    """`calibrated` and `positions`, as ENVI files. The second is what ENVI calls an IGM."""
    lines, samples, bands = cube.data.shape
    data, places = (strip.file.folder / f"{name}.hdr" for name in ("calibrated", "positions"))
    x = np.arange(samples) + 0.5
    with data.with_suffix(".raw").open("wb") as raw, places.with_suffix(".raw").open("wb") as igm:
        for y in range(0, lines, 64):
            values = cube.data[y : y + 64]
            raw.write(np.ascontiguousarray(values.swapaxes(1, 2), "<f4").data)
            rows = np.arange(y, y + len(values))[:, None] + 0.5
            igm.write(np.stack(strip.geometry.lon_lat(x, rows), 1).data)
    write_header(data, (lines, samples, bands), np.dtype("f4"), "bil", cube.sensor)
    names = Sensor(planes=("longitude", "latitude"))
    write_header(places, (lines, samples, 2), np.dtype("f8"), "bil", names)
