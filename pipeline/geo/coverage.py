"""Examined and unexamined ground, as polygons in longitude and latitude."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import shapely

from prismd.formats.grid import metres_per_degree
from prismd.messages import Array
from prismd.pipeline.geo.swath import Geometry, Swath

Shape = Any
EXAMINED = "examined"
REASONS = ("dropped", "missing", "masked", "partly masked", "not seen")
STRIP_LINES = 32
"""Outlines are mapped a strip at a time, since a long one would cross itself in a turn."""
STEP_PX = np.array([32, 2])
"""Between the corners of an outline, across and along the flight."""
MAX_CORNERS, BLOCK = 1_024, 16
"""A strip with a more speckled mask than this is outlined in blocks."""
JUST_BEFORE = 1e-7


def edges_of(lines: Array) -> Array:
    """(lines, 2, 1): the y at which each begins and ends."""
    return np.asarray(lines[:, None, None] + [[0], [1 - JUST_BEFORE]])


def outline(
    geometry: Geometry, score: Array, stored_lines: int, pixel_m: float
) -> tuple[dict[str, Shape], int]:
    """One cube's ground, for `EXAMINED` and each of the `REASONS` that occurs; and how many of its
    lines have no place. `score` is (lines, samples), NaN where not examined."""
    lines, samples = score.shape
    blocks = np.split(np.arange(lines), range(4_096, lines, 4_096))
    known = np.concatenate([_is_placed(geometry, each, samples) for each in blocks])
    breaks = geometry.breaks.tolist() if isinstance(geometry, Swath) else []
    cuts = {0, stored_lines, lines, *breaks, *(np.flatnonzero(np.diff(known)) + 1).tolist()}
    pieces: dict[str, list[Shape]] = defaultdict(list)
    for first, last in pairwise(sorted(cuts)):
        for y in range(first, last, STRIP_LINES) if known[first] else ():
            end = min(y + STRIP_LINES + 1, last)  # strips overlap, or slivers would part them
            if first >= stored_lines:
                pieces["missing"].append(shapely.box(0, y, samples, end - JUST_BEFORE))
                continue
            for kind, shape in _strip(np.isnan(score[y:end]), y):
                pieces[kind].append(shape)
    shapes = {kind: _on_ground(each, geometry.lon_lat, pixel_m) for kind, each in pieces.items()}
    if isinstance(geometry, Swath) and breaks:
        shapes["dropped"] = _dropped(geometry, samples, pixel_m)
    return shapes, int(np.sum(~known[:stored_lines]))


def _is_placed(geometry: Geometry, lines: Array, samples: int) -> Array:
    lon, _ = geometry.lon_lat(np.linspace(0, samples, 3), edges_of(lines))
    return np.asarray(np.isfinite(lon).all((1, 2)))


def _strip(masked: Array, y: int) -> Iterator[tuple[str, Shape]]:
    rows, samples = masked.shape
    limit = np.array([samples, y + rows - JUST_BEFORE])
    if not masked.any() or masked.all():
        yield "masked" if masked.any() else EXAMINED, shapely.box(0, y, *limit)
        return
    from rasterio import Affine, features

    kinds: Any = masked.astype(np.uint8)
    size = 1
    if np.diff(np.diff(masked, axis=0), axis=1).sum() > MAX_CORNERS:
        blocks = np.pad(masked, ((0, -rows % BLOCK), (0, -samples % BLOCK)), "edge")
        blocks = blocks.reshape(len(blocks) // BLOCK, BLOCK, -1, BLOCK)
        kinds, size = (2 * blocks.any((1, 3)) - blocks.all((1, 3))).astype(np.uint8), BLOCK
    for rings, kind in features.shapes(kinds, transform=Affine(size, 0, 0, 0, size, y)):
        shell, *holes = (np.minimum(ring, limit) for ring in rings["coordinates"])
        yield (EXAMINED, "masked", "partly masked")[int(kind)], shapely.Polygon(shell, holes)


def _dropped(swath: Swath, samples: int, pixel_m: float) -> Shape:
    """These lines have no rows, so their outlines are drawn against time."""
    ends = swath.time_s(swath.breaks[:, None] - np.array([JUST_BEFORE, 0]))
    origin_s, strips = ends[0, 0], []
    for first, last in (ends - origin_s) / swath.period_s:
        edges = np.linspace(first, last, min(int(last - first) // STRIP_LINES, 10_000) + 2)
        strips += [shapely.box(0, a, samples, min(b + 1, last)) for a, b in pairwise(edges)]

    def lon_lat(x: Array, y: Array) -> tuple[Array, Array]:
        return swath.at_time(x, origin_s + y * swath.period_s)[:2]

    return _on_ground(strips, lon_lat, pixel_m)


def _on_ground(
    pieces: Sequence[Shape], lon_lat: Callable[[Array, Array], tuple[Array, Array]], pixel_m: float
) -> Shape:
    """The union of polygons in pixels, on the ground. One with an unknown corner is left out."""
    united = []
    for first in range(0, len(pieces), 256):
        scaled = shapely.transform(np.array(pieces[first : first + 256]), lambda xy: xy / STEP_PX)
        dense = shapely.segmentize(scaled, 1)
        corners, owners = shapely.get_coordinates(dense, return_index=True)
        corners = np.column_stack(lon_lat(*(corners * STEP_PX).T))
        whole = ~np.isin(np.arange(len(dense)), owners[np.isnan(corners).any(1)])
        mapped = shapely.set_coordinates(dense[whole], corners[whole[owners]])
        united.append(shapely.union_all(_valid(mapped)))
    return _valid(shapely.simplify(shapely.union_all(united), pixel_m / 8 / 111_000))


def _valid(shapes: Shape) -> Shape:
    return shapely.make_valid(shapes, method="structure", keep_collapsed=False)


@dataclass(frozen=True, eq=False)
class Patch:
    """One polygon of a survey's coverage."""

    kind: str
    """`EXAMINED`, or one of the `REASONS`."""
    shape: Shape
    file: str = ""

    @property
    def area_m2(self) -> float:
        east, north = metres_per_degree(self.shape.bounds[1])
        return float(self.shape.area * east * north)

    @property
    def width_m(self) -> float:
        return 2 * self.area_m2 / max(float(self.shape.length) * 111_000, 1e-12)


def combine(
    files: dict[str, dict[str, Shape]],
    pixel_m: float,
    area: Shape | None,
    lost: Sequence[Shape] = (),
) -> list[Patch]:
    """A survey's coverage, without overlaps. What one line missed and another saw is examined.

    Only ground in `area` counts. All else in it is `not seen`; or without one, all else in the
    convex hull of the lines and of the `lost` ground, for which there are none.
    """
    layers = [
        (kind, name) for kind in (EXAMINED, *REASONS) for name in files if kind in files[name]
    ]
    shapes = np.array([files[name][kind] for kind, name in layers])
    if area is None:
        area = shapely.convex_hull(
            shapely.geometrycollections([*shapely.convex_hull(shapes), *lost])
        )
    else:
        shapes = shapely.intersection(shapes, area := _valid(area))
    examined = shapely.union_all(seen := shapes[[kind == EXAMINED for kind, _ in layers]])
    patches, tree = _patches(EXAMINED, examined), shapely.STRtree(shapes)
    for index, (kind, name) in enumerate(layers):
        if kind != EXAMINED:
            near = np.sort(tree.query(shapes[index]))
            rest = shapely.difference(shapes[index], shapely.union_all(shapes[near[near < index]]))
            patches += [each for each in _patches(kind, rest, name) if each.width_m > pixel_m / 50]
    rest = shapely.difference(area, shapely.union_all([examined, *shapes[len(seen) :]]))
    return patches + [patch for patch in _patches("not seen", rest) if patch.width_m > pixel_m / 8]


def _patches(kind: str, shape: Shape, file: str = "") -> list[Patch]:
    parts = shapely.orient_polygons(shapely.get_parts(shapely.get_parts(shape)))
    return [Patch(kind, part, file) for part in parts if part.area > 0]
