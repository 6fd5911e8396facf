"""The ground under those of a survey's files that have positions: its coverage and its maps."""

from pathlib import Path

import numpy as np
import shapely

from prismd.formats import places
from prismd.formats.cube import open_cube
from prismd.formats.geotiff import write_map
from prismd.messages import Array
from prismd.pipeline.geo.coverage import EXAMINED, Patch, Shape, combine
from prismd.pipeline.geo.mosaic import Mosaic
from prismd.render.cubes import quicklook_step
from prismd.survey.files import File
from prismd.survey.findings import QUICKLOOK, Findings, read_scores
from prismd.survey.job import Job

MAX_MAP_SIDE, MAX_MAP_VALUES = 30_000, 40_000_000
OVERVIEW_SIDE, MAX_OUTLINES = 1_600, 5_000


class SurveyMap:
    def __init__(self, job: Job, files: dict[File, Findings], area: Shape | None) -> None:
        self._job, self._files = job, files
        self.pixel_m = min(found.pixel_m or 0 for found in files.values())
        outlines = {
            file.name: {kind: shapely.from_wkb(wkb) for kind, wkb in found.outlines.items()}
            for file, found in files.items()
        }
        self.patches = combine(outlines, self.pixel_m, area)

    def write(self, out: Path) -> None:
        places.write_geojson(out / "coverage.geojson", map(_feature, self.patches))
        labels = next(iter(self._files.values())).labels
        flown = _corners([each for each in self.patches if each.kind != "not seen"])
        mosaic = Mosaic(flown, self.pixel_m, len(labels), MAX_MAP_SIDE, MAX_MAP_VALUES)
        for file in self._files:
            self._paint(mosaic, file, read_scores(file.folder))
        write_map(out / "map.tif", mosaic.values, labels, mosaic.grid, packed=True)

    def overview(self) -> Mosaic:
        """The whole area in three colours."""
        steps = {file: quicklook_step(f.lines, f.samples) for file, f in self._files.items()}
        cell_m = self.pixel_m * min(steps.values())
        mosaic = Mosaic(_corners(self.patches), cell_m, 3, OVERVIEW_SIDE, MAX_MAP_VALUES)
        for file, step in steps.items():
            self._paint(mosaic, file, np.load(file.folder / QUICKLOOK), step)
        return mosaic

    def missed(self, mosaic: Mosaic, zoom: float) -> list[list[Array]]:
        """The rings of the largest unexamined patches, in `zoom` units to a cell."""
        shapes = [each.shape for each in self.patches if each.kind != EXAMINED]
        shapes = sorted(shapes, key=lambda each: -each.area)[:MAX_OUTLINES]
        drawn = (shapely.transform(each, lambda xy: mosaic.cells(*xy.T) * zoom) for each in shapes)
        rings = (shapely.get_rings(shapely.simplify(each, 0.3)) for each in drawn)
        return [list(map(shapely.get_coordinates, each)) for each in rings]

    def _paint(self, mosaic: Mosaic, file: File, planes: Array, step: int = 1) -> None:
        """The geometry isn't kept, since it may hold a part of the DEM open."""
        geometry = self._job.geometry(open_cube(file.path))
        assert geometry
        mosaic.paint(geometry, planes, step)


def _corners(patches: list[Patch]) -> Array:
    """(n, 2) longitudes and latitudes around them."""
    return shapely.get_coordinates(shapely.convex_hull([each.shape for each in patches]))


def _feature(patch: Patch) -> places.Row:
    examined = patch.kind == EXAMINED
    properties = {
        "status": "examined" if examined else "unexamined",
        "reason": None if examined else patch.kind,
        "file": patch.file or None,
        "area_m2": float(f"{patch.area_m2:.6g}"),
    }
    return places.feature(patch.shape.__geo_interface__, properties)
