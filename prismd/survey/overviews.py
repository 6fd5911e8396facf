"""The report's pictures of the ground, with a label for each candidate."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from prismd.formats.grid import projected
from prismd.formats.places import Row
from prismd.messages import Array
from prismd.render.colours import data_url, false_colour
from prismd.survey.files import File
from prismd.survey.findings import read_colours

if TYPE_CHECKING:
    from prismd.survey.maps import SurveyMap

SIZE, LABEL = np.array([960, 860]), np.array([42, 16])
"""The most that a picture takes, and what a label does."""
MOST_MARKS, MOST_OUTLINES = 60, 5_000
"""A picture with more marks is divided into sheets."""


class Mark(NamedTuple):
    row: Row
    at: Array
    label_at: Array
    alone: bool


@dataclass
class View:
    title: str
    size: Array
    image: str
    shown: Array
    """The image's box in the picture."""
    has_blanks: bool
    outlines: list[str] = field(default_factory=list)
    outlines_left_out: int = 0
    bar: tuple[float, float] | None = None
    """Its length in metres, and in the picture."""
    marks: list[Mark] = field(default_factory=list)
    sheets: list[tuple[str, Array]] = field(default_factory=list)


Draw = Callable[[str, Array, float], View]
"""From a title, a box [[left, top], [right, bottom]] and the zoom."""


def svg_path(points: Array) -> str:
    """It breaks at NaN."""
    known = np.isfinite(points.sum(1))
    moves = (known & ~np.r_[False, known[:-1]])[known].tolist()
    form = "".join(["M%.1f %.1f" if move else "L%.1f %.1f" for move in moves])
    return form % tuple(points[known].ravel().tolist())


def of_map(ground: "SurveyMap", orthomosaic: Path, rows: Sequence[Row]) -> list[View]:
    import shapely

    def downwards(shapes: Any) -> Any:
        return shapely.transform(ground.in_metres(shapes), lambda xy: xy * [1, -1])

    missed = downwards(np.array([each.shape for each in ground.patches if each.kind != "examined"]))
    placed = [row for row in rows if row["lon"] is not None]
    points = projected(placed, ground.crs) * [1, -1]
    tree = shapely.STRtree(missed := missed[np.argsort(-shapely.area(missed))])

    def draw(title: str, box: Array, zoom: float) -> View:
        view = draw_orthomosaic(orthomosaic, title, box, zoom)
        near = np.sort(tree.query(shapely.box(*box.ravel()), "intersects"))
        for each in shapely.clip_by_rect(missed[near[:MOST_OUTLINES]], *box.ravel()):
            drawn = shapely.simplify(shapely.transform(each, lambda xy: (xy - box[0]) * zoom), 0.3)
            rings = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(drawn)))
            view.outlines.append("".join(svg_path(ring) + "Z" for ring in rings))
        decade_m = 10.0 ** math.floor(math.log10(longest_m := view.size[0] / zoom / 3))
        bar_m = max(n * decade_m for n in (1, 2, 5) if n == 1 or n * decade_m <= longest_m)
        view.bar, view.outlines_left_out = (bar_m, bar_m * zoom), len(near[MOST_OUTLINES:])
        return view

    box = shapely.total_bounds([downwards(ground.flown), *missed, shapely.MultiPoint(points)])
    return _views(draw, "Map", box.reshape(2, 2), placed, points)


def of_file(file: File, rows: Sequence[Row]) -> list[View]:
    """One without positions, as it was recorded. A long one lies on its side."""
    colours = read_colours(file.folder)
    points = np.reshape([(row["x"], row["y"]) for row in rows], (-1, 2))
    if len(colours) > 1.5 * colours.shape[1]:
        colours, points = np.rot90(colours), np.c_[points[:, 1], colours.shape[1] - points[:, 0]]
    box = np.array([(0, 0), colours.shape[1::-1]], float)
    return _views(partial(draw_colours, colours), file.name, box, rows, points)


def draw_orthomosaic(path: Path, title: str, box: Array, zoom: float) -> View:
    """The box is in metres east and south."""
    from prismd.formats.geotiff import open_raster

    with open_raster(path) as file:
        corner, cell_m = np.array([file.bounds.left, -file.bounds.top]), file.res[0]
        cells = ((box - corner) / cell_m + np.c_[[0, 1]]).astype(int).clip(0, file.shape[::-1])
        shape = (np.ptp(cells, axis=0) * min(1, 1.5 * zoom * cell_m)).astype(int).clip(1)
        rgba = np.zeros((4, 1, 1), np.uint8)
        if np.ptp(cells, axis=0).all():
            rgba = file.read(window=(*cells.T[::-1].tolist(),), out_shape=(4, *shape[::-1]))
    picture = np.where(rgba[3] > 127, rgba[2::-1], np.uint8(230)).transpose(1, 2, 0).copy()
    shown = (corner + cells * cell_m - box[0]) * zoom
    return View(title, np.ptp(box, axis=0) * zoom, data_url(picture), shown, has_blanks=False)


def draw_colours(colours: Array, title: str, box: Array, zoom: float) -> View:
    cells = (box + np.c_[[0, 1]]).astype(int).clip(0, colours.shape[1::-1])
    thinning = max(int(0.7 / zoom), 1)
    part = colours[cells[0, 1] : cells[1, 1] : thinning, cells[0, 0] : cells[1, 0] : thinning]
    part = part if part.size else np.full((1, 1, 3), np.nan)
    image, shown = data_url(false_colour(part)), (cells - box[0]) * zoom
    return View(title, np.ptp(box, axis=0) * zoom, image, shown, bool(np.isnan(part).any()))


def _views(draw: Draw, title: str, box: Array, rows: Sequence[Row], points: Array) -> list[View]:
    def view(name: str, box: Array, mine: Array) -> tuple[View, Array, float]:
        zoom = float(((SIZE - 4 * LABEL) / np.ptp(box, axis=0).clip(1e-3)).min())
        size = np.maximum(np.ptp(box, axis=0) * zoom + 2 * LABEL, (300, 60 + 3 * len(mine)))
        box = box.mean(0) + np.array([[-0.5], [0.5]]) * size / zoom
        drawn = draw(name, box, zoom)
        drawn.marks = [*_marks([rows[n] for n in mine], (points[mine] - box[0]) * zoom, size)]
        return drawn, box[0], zoom

    everything = np.arange(len(points))
    if len(points) <= MOST_MARKS:
        return [view(title, box, everything)[0]]
    (whole, corner, zoom), sheets = view(title, box, everything[:0]), []
    margin = 0.01 * np.ptp(box, axis=0).min()
    for number, mine in enumerate(_divided(points, everything), 1):
        part = np.array([points[mine].min(0) - margin, points[mine].max(0) + margin])
        sheets.append(view(f"{title}, sheet {number}", part, mine)[0])
        whole.sheets.append((sheets[-1].title, (part - corner) * zoom))
    return [whole, *sheets]


def _divided(points: Array, mine: Array) -> Iterator[Array]:
    if len(mine) <= MOST_MARKS:
        yield np.sort(mine)
        return
    order = np.argsort(points[mine, np.ptp(points[mine], axis=0).argmax()], kind="stable")
    for half in np.array_split(mine[order], 2):
        yield from _divided(points, half)


def _marks(rows: Sequence[Row], points: Array, size: Array) -> Iterator[Mark]:
    """Each label takes the nearest place in a grid that has no other, and if it can no mark.
    The least crowded choose first."""
    places = (np.argwhere(np.ones((size // LABEL).astype(int))) + 0.5) * LABEL
    costs = 300.0 * (abs(places[:, None] - points) < LABEL / 2 + 5).all(2).any(1)
    crowding = (np.linalg.norm(points[:, None] - points, axis=2)[..., None] < [14, 80]).sum(1)
    for n in np.argsort(crowding[:, 1], kind="stable").tolist():
        costs[best := (costs + np.hypot(*(places - points[n]).T)).argmin()] = np.inf
        yield Mark(rows[n], points[n], places[best], crowding[n, 0] == 1)
