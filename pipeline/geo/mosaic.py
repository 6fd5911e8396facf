"""Painting cubes' pixels onto north-up maps."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from prismd.formats.grid import Transform
from prismd.messages import Array
from prismd.pipeline.compute.buffers import read_only
from prismd.pipeline.geo.coverage import edges_of
from prismd.pipeline.geo.swath import Geometry
from prismd.pipeline.jit import kernel

KNOT_PX = 32
"""Rays are cast this far apart along a line, and the pixels between them interpolated."""
OFF_NADIR_COST = 0.1
"""For each sample from the middle of a line, against a miss of the cell's centre squared."""

Projection = Callable[[Array, Array], Array]
"""From longitudes and latitudes to (2, ...) metres east and north."""


def mesh(geometry: Geometry, project: Projection, lines: range, samples: int) -> Array:
    """(2, lines, 2, knots): metres along each line's leading and trailing edge. Samples are taken
    at the same step as the lines."""
    count = -(-samples // lines.step)
    x = (np.arange(0, count + KNOT_PX, KNOT_PX).clip(0, count) * lines.step).clip(0, samples)
    y = lines.start + edges_of(np.arange(len(lines))) * lines.step
    return project(*geometry.lon_lat(x, y.clip(0, lines.stop - 1e-7)))


class Window(NamedTuple):
    """A north-up grid of square cells."""

    west: float
    north: float
    cell_m: float
    rows: int
    columns: int

    @classmethod
    def around(cls, bounds: Sequence[float] | Array, cell_m: float) -> "Window":
        west, south, east, north = map(float, bounds)
        rows, columns = (max(math.ceil(m / cell_m - 1e-3), 1) for m in (north - south, east - west))
        return cls(west, north, float(cell_m), rows, columns)

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        west, north, cell_m, rows, columns = self
        return west, north - rows * cell_m, west + columns * cell_m, north

    @property
    def transform(self) -> Transform:
        return self.cell_m, 0.0, self.west, 0.0, -self.cell_m, self.north

    def block(self, row: int, column: int, side: int) -> "Window":
        west, north, cell_m, rows, columns = self
        size = min(side, rows - row), min(side, columns - column)
        return Window(west + column * cell_m, north - row * cell_m, cell_m, *size)

    def paint(self, pieces: Iterable[tuple[Array, Array]], count: int, highest: bool) -> Array:
        """(rows, columns, count) from meshes and their (lines, samples, count) values.

        A cell gets the `highest` values on it, so that no peak is lost; or else the nearest pixel
        of the line that saw it from most nearly above. It is NaN where there is none.
        """
        out = np.full((self.rows, self.columns, count), np.nan, np.float32)
        costs = np.full(out.shape[:2], np.inf, np.float32)
        for (east, north), planes in pieces:
            cells = np.stack([east - self.west, self.north - north], -1) / self.cell_m
            _paint(
                cells, read_only(np.require(planes, np.float32, ["C", "E"])), highest, costs, out
            )
        return out


@kernel
def _paint(cells: Array, planes: Array, highest: bool, costs: Array, out: Array) -> None:
    """Each pixel goes to the cells whose centres lie in its bounding box, and to its own cell.

    `cells` is (lines, 2, knots, 2): column and row along each line's leading and trailing edge.
    """
    (lines, samples, count), (rows, columns) = planes.shape, costs.shape
    for y in range(lines):
        for knot in range(cells.shape[2] - 1):
            width = min(KNOT_PX, samples - knot * KNOT_PX)
            u, du, wide = _axis(cells, y, knot, 0, width, columns)
            v, dv, tall = _axis(cells, y, knot, 1, width, rows)
            for offset in range(width if wide > 0 and tall > 0 else 0):
                x, across, down = knot * KNOT_PX + offset, u + offset * du, v + offset * dv
                (left, right), (top, bottom) = _span(across, wide, columns), _span(down, tall, rows)
                for row in range(top, bottom if highest or not np.isnan(planes[y, x, 0]) else top):
                    for column in range(left, right):
                        cost = (row + 0.5 - down) ** 2 + (column + 0.5 - across) ** 2
                        cost += OFF_NADIR_COST * abs(x - samples / 2)
                        if highest or cost < costs[row, column]:
                            costs[row, column] = cost
                            for plane in range(count):
                                value, old = planes[y, x, plane], out[row, column, plane]
                                if not highest or value > old or np.isnan(old):
                                    out[row, column, plane] = value


@kernel
def _axis(
    cells: Array, y: int, knot: int, axis: int, width: int, size: int
) -> tuple[float, float, float]:
    """The first pixel's centre, the step to the next, and their reach: 0 or NaN if off the map."""
    a, b = cells[y, 0, knot, axis], cells[y, 1, knot, axis]
    c, d = cells[y, 0, knot + 1, axis], cells[y, 1, knot + 1, axis]
    step, inside = (c + d - a - b) / 2 / width, max(a, b, c, d) >= 0 and min(a, b, c, d) <= size
    return (a + b + step) / 2, step, inside * ((max(abs(a - b), abs(c - d)) + abs(step)) / 2 + 1e-3)


@kernel
def _span(centre: float, reach: float, size: int) -> tuple[int, int]:
    own = math.floor(centre)
    first, last = math.ceil(centre - reach - 0.5), math.floor(centre + reach - 0.5)
    return max(min(first, own), 0), min(max(last, own) + 1, size)
