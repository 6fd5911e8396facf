"""The survey's rasters, written block by block so that memory doesn't grow with them."""

import math
import tempfile
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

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
        some = [
            (c := read_colours(s.file.folder))[:: 1 + len(c) // 64, ::7].ravel() for s in strips
        ]
        scale, numbers = (
            percentiles(np.concatenate(some), 0.5, 99.5),
            {s: n for n, s in enumerate(strips)},
        )
        none = np.zeros(2), np.zeros((3, len(MAPPED_FILLS)))
        tables = [by_brightness(s.found.trials) if s.found.trials else none for s in strips]
        bounds, chances = map(np.array, zip(*tables, strict=True))

        def planes(segment: Segment) -> Array:
            colours = segment.of(read_colours(segment.strip.file.folder))
            return cv2.merge(
                [colours, np.full(colours.shape[:2], numbers[segment.strip], np.float32)]
            )

        def finish(block: Array) -> tuple[Array, Array]:
            seen = np.isfinite(block[..., 0]).view(np.uint8) * np.uint8(255)
            picture = cv2.cvtColor(
                false_colour(cv2.cvtColor(block, cv2.COLOR_BGRA2RGB), scale), cv2.COLOR_RGB2RGBA
            )
            picture[..., 3] = seen
            whole = cv2.erode(seen, np.ones((CHANCE_CELL,) * 2), anchor=(0, 0))[
                ::CHANCE_CELL, ::CHANCE_CELL
            ]
            cells = np.nan_to_num(block[::CHANCE_CELL, ::CHANCE_CELL])
            strip = cells[..., 3].astype(int)
            third = (cells[..., :3].mean(2, keepdims=True) > bounds[strip]).sum(2)
            return picture, (100 * chances[strip, third] * (whole > 0)[..., None]).astype(np.uint8)

        coarse = Window.around(window.bounds, window.cell_m * CHANCE_CELL)
        sizes = [
            f"% of objects {100 * self._ground.pixel_m * f**0.5:.2g} cm across"
            for f in MAPPED_FILLS
        ]
        rgba = {"dtype": "uint8", "photometric": "rgb", "alpha": "yes", **TILED}
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            plain, chance = Path(folder, "plain.tif"), Path(folder, "chance.tif")
            with (
                map_writer(
                    plain, window[3:], ("red", "green", "blue", "alpha"), self._grid(window), **rgba
                ) as colour,
                map_writer(
                    chance,
                    coarse[3:],
                    sizes,
                    self._grid(coarse),
                    dtype="uint8",
                    photometric="minisblack",
                    **PACKED,
                ) as share,
            ):
                for row, column, (picture, percent) in self._blocks(
                    window, planes, 4, False, finish
                ):
                    colour(row, column, picture)
                    share(row // CHANCE_CELL, column // CHANCE_CELL, percent)
            cloud_optimise(plain, path)
            if any(strip.found.trials for strip in strips):
                chance.replace(chance_path)

    def write_scores(self, path: Path) -> None:
        labels, (_, _, cell_m, rows, columns) = self._ground.strips[0].found.labels, self.window
        window = Window.around(
            self._bounds, cell_m * max(math.sqrt(rows * columns * len(labels) / MAX_SCORES), 1)
        )

        def planes(segment: Segment) -> Array:
            return segment.of(read_scores(segment.strip.file.folder))

        with map_writer(
            path, window[3:], labels, self._grid(window), dtype="float32", nodata=np.nan, **PACKED
        ) as write:
            for row, column, (block,) in self._blocks(
                window, planes, len(labels), True, lambda b: (b,)
            ):
                write(row, column, block)

    def _grid(self, window: Window) -> Grid:
        return Grid(self._ground.crs, window.transform)

    def _blocks(
        self,
        window: Window,
        planes: Callable[[Segment], Array],
        count: int,
        highest: bool,
        finish: Callable[[Array], tuple[Array, ...]],
    ) -> Iterator[tuple[int, int, tuple[Array, ...]]]:
        """Those that any strip reaches, with their first row and column."""
        segments, side = self._segments, BLOCK if count <= 8 else BLOCK // 4

        def jobs() -> Iterator[tuple[int, int, list[tuple[Array, Segment]]]]:
            """Rays are cast here, since a DEM can't be shared between threads."""
            for row, column in product(range(0, window.rows, side), range(0, window.columns, side)):
                if near := [
                    segments.all[n] for n in segments.within(window.block(row, column, side).bounds)
                ]:
                    yield row, column, [(segments.mesh(each, 1), each) for each in near]

        def work(
            job: tuple[int, int, list[tuple[Array, Segment]]],
        ) -> tuple[int, int, tuple[Array, ...]]:
            row, column, near = job
            pieces = ((mesh, planes(each)) for mesh, each in near)
            return (
                row,
                column,
                finish(window.block(row, column, side).paint(pieces, count, highest)),
            )

        return in_parallel(work, jobs())


def write_strip(strip: Strip, cube: Cube) -> None:
    """`calibrated` and `positions`, as ENVI files. The second is what ENVI calls an IGM."""
    folder, (lines, samples, bands) = strip.file.folder, cube.data.shape
    x = np.arange(samples) + 0.5
    with (
        (folder / "calibrated.raw").open("wb") as data,
        (folder / "positions.raw").open("wb") as places,
    ):
        for y in range(0, lines, 64):
            values = cube.data[y : y + 64]
            data.write(np.ascontiguousarray(values.swapaxes(1, 2), "<f4").data)
            rows = np.arange(y, y + len(values))[:, None] + 0.5
            places.write(np.stack(strip.geometry.lon_lat(x, rows), 1).data)
    write_header(
        folder / "calibrated.hdr", (lines, samples, bands), np.dtype("f4"), "bil", cube.sensor
    )
    names = Sensor(planes=("longitude", "latitude"))
    write_header(folder / "positions.hdr", (lines, samples, 2), np.dtype("f8"), "bil", names)
