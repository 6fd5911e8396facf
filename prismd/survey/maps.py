"""The ground under those of a survey's files that have positions: its coverage and its outlines."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import shapely

from prismd.errors import InputError
from prismd.formats import envi, places
from prismd.formats.grid import WGS84, envi_grid, reproject, utm_around
from prismd.formats.navigation import NavLog
from prismd.messages import Array
from prismd.pipeline.geo.coverage import EXAMINED, Patch, Shape, combine, outline
from prismd.pipeline.geo.swath import Swath
from prismd.survey.findings import read_scores
from prismd.survey.job import Job
from prismd.survey.strips import Strip

STEP_S, SHORTEST_S = 0.25, 1.5
"""At which the log is followed, and the least that makes a flight line."""
ASKEW_DEG, WIDER = 15, 1.25
"""A flight line keeps within these of the usual direction and width of the swath."""


class SurveyMap:
    def __init__(
        self, job: Job, strips: Sequence[Strip], failed: list[Path], area: Shape | None
    ) -> None:
        self.strips, self.has_area = strips, area is not None
        self.pixel_m = min(strip.found.pixel_m or 0 for strip in strips)
        self.unplaced: dict[str, int] = {}
        """How many lines of each file have no position."""
        outlines = {}
        for strip in strips:
            score, name = read_scores(strip.file.folder)[..., 0], strip.file.name
            found = outline(strip.geometry, score, strip.lines, self.pixel_m)
            outlines[name], self.unplaced[name] = found
        shapes = [shape for each in outlines.values() for shape in each.values()]
        self.flown = shapely.convex_hull(shapely.geometrycollections(shapes))
        self.crs = utm_around(*self.flown.centroid.coords[0])
        self.project = partial(reproject, WGS84, self.crs)
        self.swaths = {s: s.geometry for s in strips if isinstance(s.geometry, Swath)}
        self.across = self._usual_line() if self.swaths else 0j
        """From a line's first sample to its last, as metres east + j north; or the reverse."""
        lost = [*self._unrecorded(job, failed), *filter(None, map(_footprint, failed))]
        self.patches = combine(outlines, self.pixel_m, area, lost)
        self.examined = shapely.union_all([each.get(EXAMINED) for each in outlines.values()])
        """Outside the area too."""

    def in_metres(self, shape: Shape) -> Shape:
        return shapely.transform(shape, lambda xy: self.project(*xy.T).T)

    def in_degrees(self, shape: Shape) -> Shape:
        return shapely.transform(shape, lambda xy: reproject(self.crs, WGS84, *xy.T).T)

    def write(self, path: Path) -> None:
        places.write_geojson(path, map(_feature, self.patches))

    def _ends(self, strip: Strip, swath: Swath, time_s: Array) -> tuple[Array, Array]:
        """The (2, times, 2) longitudes and latitudes of lines' ends, and the way between them."""
        ends = np.array(swath.at_time(np.array([0, strip.found.samples]), time_s[:, None])[:2])
        east, north = np.diff(self.project(*ends))[..., 0]
        return ends, east + 1j * north

    def _usual_line(self) -> complex:
        found = [
            self._ends(s, g, g.time_s(np.arange(0, s.lines, 32) + 0.5))[1]
            for s, g in self.swaths.items()
        ]
        lines = (lines := np.concatenate(found))[np.isfinite(lines)]
        if not len(lines):
            return 0j
        doubled = (lines / abs(lines)) ** 2
        some = doubled[:: 1 + len(lines) // 200]
        usual = max((abs(doubled - one) < 0.5 for one in some), key=np.count_nonzero)
        return complex(np.median(abs(lines)) * np.exp(0.5j * np.angle(doubled[usual].mean())))

    def _unrecorded(self, job: Job, failed: list[Path]) -> Iterator[Shape]:
        """Flight lines that the logs show and no cube does. Where no file has failed, what joins
        a cube and is shorter than one is a run-in, and doesn't count."""
        if not self.across or self.has_area:
            return
        spans = np.sort([g.time_s(np.array([0, s.found.lines])) for s, g in self.swaths.items()], 0)
        least_s = 0 if failed else 0.9 * np.median(np.diff(spans))
        logs: dict[NavLog, None] = {}
        for path in *(strip.file.path for strip in self.swaths), *failed:
            with suppress(InputError, OSError):
                logs[job.log_for(path)] = None
        strip, swath = next(iter(self.swaths.items()))
        for log in logs:
            time_s = np.unique(log.time_s // STEP_S) * STEP_S - swath.camera.options.time_offset_s
            ends, lines = self._ends(strip, swath.along(log), time_s)
            ratio = np.nan_to_num(lines) / self.across
            flying = (abs(ratio.imag) < np.radians(ASKEW_DEG)) & (abs(abs(ratio) - 1) < WIDER - 1)
            recorded = np.searchsorted(spans[:, 0], time_s) > np.searchsorted(spans[:, 1], time_s)
            lost = np.flatnonzero(flying & ~recorded)
            for run in np.split(lost, np.flatnonzero(np.diff(time_s[lost]) > 1.5 * STEP_S) + 1):
                joins = len(run) and recorded[max(run[0] - 1, 0) : run[-1] + 2].any()
                if len(run) * STEP_S > max(least_s * joins, SHORTEST_S * (not failed)):
                    yield shapely.MultiPoint(ends[:, run].reshape(2, -1).T).convex_hull


def _footprint(path: Path) -> Shape | None:
    """Where a header says that its cube lies."""
    with suppress(InputError, OSError):
        header = envi.read_header(path if path.suffix == ".hdr" else envi.find_files(path)[0])
        if grid := envi_grid(header.fields, path.name):
            x, y = np.array([[0, 1, 1, 0], [0, 0, 1, 1]]) * [[header.samples], [header.lines]]
            return shapely.Polygon(np.transpose(grid.lon_lat(x, y)))
    return None


def _feature(patch: Patch) -> places.Row:
    examined = patch.kind == EXAMINED
    properties = {
        "status": "examined" if examined else "unexamined",
        "reason": None if examined else patch.kind,
        "file": patch.file or None,
        "area_m2": float(f"{patch.area_m2:.6g}"),
    }
    return places.feature(patch.shape.__geo_interface__, properties)
