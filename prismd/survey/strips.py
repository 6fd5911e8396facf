"""The files that have positions, and the segments of them that maps are made from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import shapely

from prismd.messages import Array
from prismd.pipeline.geo import mosaic
from prismd.pipeline.geo.swath import Geometry, pixel_size_m
from prismd.survey.files import File
from prismd.survey.findings import Findings

KEPT_SEGMENTS = 64


@dataclass(frozen=True, eq=False)
class Strip:
    file: File
    found: Findings
    geometry: Geometry
    lines: int
    """Those that are stored."""


@dataclass(frozen=True, eq=False)
class Segment:
    strip: Strip
    lines: range

    def of(self, planes: Array) -> Array:
        return planes[self.lines.start : self.lines.stop]


class Segments:
    """Strips in pieces about as long as they are wide, found by their place in a projection."""

    def __init__(self, strips: Sequence[Strip], project: mosaic.Projection) -> None:
        self.all: list[Segment] = []
        self.mesh = lru_cache(KEPT_SEGMENTS)(partial(_mesh, project))
        boxes = []
        for strip in strips:
            samples, margin = strip.found.samples, 8 * (strip.found.pixel_m or 0)
            across_m, along_m = pixel_size_m(strip.geometry, strip.lines, samples)
            square = np.clip(min(samples, 1_024) * across_m / max(along_m, 1e-9), 64, 2_048)
            for lines in np.array_split(np.arange(strip.lines), round(strip.lines / square) or 1):
                y = np.linspace(lines[0], lines[-1] + 1, len(lines) // 2 + 2)[:, None]
                edges = project(*strip.geometry.lon_lat(np.linspace(0, samples, 3), y))
                if (known := edges[:, np.isfinite(edges).all(0)]).size:
                    self.all.append(Segment(strip, range(lines[0], lines[-1] + 1)))
                    boxes.append([*known.min(1) - margin, *known.max(1) + margin])
        self.bounds = np.reshape(boxes, (-1, 4))
        self._tree = shapely.STRtree(np.asarray(shapely.box(*self.bounds.T)))

    def within(self, bounds: Sequence[float] | Array) -> list[int]:
        return sorted(self._tree.query(shapely.box(*bounds)).tolist())


def _mesh(project: mosaic.Projection, segment: Segment, step: int) -> Array:
    strip = segment.strip
    return mosaic.mesh(strip.geometry, project, segment.lines[::step], strip.found.samples)
