"""From the sightings of all files to ranked candidates, one for each object."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from prismd.formats.grid import metres_per_degree
from prismd.formats.places import Row
from prismd.messages import Array, Detection
from prismd.pipeline.spectral.objects import is_doubted
from prismd.survey.findings import is_review, sigmas_of

SAME_PASS_NS = 5 * 10**9
"""Lines this close in time share their navigation errors, whichever files they are in."""
COLUMNS = (
    *("rank", "name", "tier", "label", "sigmas", "score", "lon", "lat", "error_m"),
    *("pixels", "sightings", "file", "x", "y", "also_in", "reason", "matches"),
)


@dataclass(frozen=True, eq=False)
class Sighting:
    file: str
    detection: Detection
    pixel_m: float = 0.0


@dataclass(frozen=True, eq=False)
class Candidate:
    rank: int
    name: str
    sightings: Sequence[Sighting]
    """The strongest first. It gives the candidate its place."""

    @property
    def best(self) -> Detection:
        return self.sightings[0].detection

    @property
    def error_m(self) -> float | None:
        """Wide enough to hold every sighting, in case they were different objects after all."""
        if self.best.error_m is None:
            return None
        places = _metres([each.detection for each in self.sightings])
        return round(max(self.best.error_m, float(np.hypot(*(places - places[0]).T).max())), 3)

    def row(self) -> Row:
        best, file = self.best, self.sightings[0].file
        values = (
            *(self.rank, self.name, "review" if is_review(best) else "detection", best.label),
            *(sigmas_of(best), float(f"{best.score:.6g}"), best.lon, best.lat, self.error_m),
            *(best.pixels, len(self.sightings), file, best.x, best.y),
            " ".join(sorted({each.file for each in self.sightings} - {file})),
            next(filter(None, (_detail(each.detection, "reason") for each in self.sightings)), "")
            * is_review(best),
            "; ".join(_detail(best, "matches")),
        )
        return dict(zip(COLUMNS, values, strict=True))


def _detail(detection: Detection, key: str) -> Any:
    return (detection.details or {}).get(key, "")


def rank(sightings: Sequence[Sighting], review: int) -> tuple[list[Candidate], float | None]:
    """All detections, all doubted and `review` other places; and the best significance left out."""

    def strength(each: Sighting) -> tuple[bool, float, float]:
        return is_review(each.detection), -sigmas_of(each.detection), -each.detection.score

    groups = [sorted(group, key=strength) for group in _objects(sightings)]
    groups.sort(key=lambda group: strength(group[0]))
    sure = sum(not is_review(group[0].detection) for group in groups)
    weak = [
        n for n, g in enumerate(groups) if n >= sure and not any(is_doubted(s.detection) for s in g)
    ]
    left_out = {*weak[review:]}
    listed = [group for n, group in enumerate(groups) if n not in left_out]
    names = [f"D{n + 1:03}" if n < sure else f"R{n - sure + 1:03}" for n in range(len(listed))]
    best = sigmas_of(groups[weak[review]][0].detection) if left_out else None
    return list(map(Candidate, count(1), names, listed)), best


def _objects(sightings: Sequence[Sighting]) -> list[list[Sighting]]:
    """Join the nearest pairs first. Objects that one pass shows apart are never joined."""
    located = [each for each in sightings if each.detection.lon is not None]
    # A cube that lies on a map has no times, so it is a pass of its own, long before any other.
    long_ago = {each.file: -(10**18) + n * SAME_PASS_NS for n, each in enumerate(located)}
    moments = [each.detection.time_ns or long_ago[each.file] for each in located]
    groups = [[index] for index in range(len(located))]
    for a, b, touching in _pairs(located, np.array(moments)):
        mine, theirs = groups[a], groups[b]
        apart = (abs(moments[m] - moments[t]) < SAME_PASS_NS for m in mine for t in theirs)
        if mine is not theirs and (touching or not any(apart)):
            mine += theirs
            for index in theirs:
                groups[index] = mine
    joined = [[located[i] for i in group] for at, group in enumerate(groups) if group[0] == at]
    return joined + [[each] for each in sightings if each.detection.lon is None]


def _pairs(sightings: Sequence[Sighting], moments: Array) -> Iterable[tuple[int, int, bool]]:
    """Those that may be one object, and whether one pass saw them touch, as in a pitch back."""
    if len({(each.file, each.detection.time_ns) for each in sightings}) < 2:
        return ()
    import shapely

    seen = [each.detection for each in sightings]
    places, pixel_m = _metres(seen), np.array([each.pixel_m for each in sightings])
    size = pixel_m * np.sqrt([each.pixels or 1 for each in seen])
    reach = np.array([each.error_m for each in seen]) + size / 2**0.5
    points = np.asarray(shapely.points(places))
    a, b = shapely.STRtree(points).query(points, "dwithin", 2 * reach)
    wider = (reach[a] > reach[b]) | ((reach[a] == reach[b]) & (a < b))  # each pair once
    a, b = a[wider], b[wider]
    distance = np.hypot(*(places[a] - places[b]).T)
    timed, doubt = np.array([(each.time_ns != 0, is_review(each)) for each in seen], np.int8).T
    _, label = np.unique([each.label for each in seen], return_inverse=True)
    same = abs(moments[a] - moments[b]) < SAME_PASS_NS
    near_m = np.minimum(size[a], size[b]) + pixel_m[a]
    touching = (timed[a] > 0) & (label[a] == label[b]) & (distance <= near_m)
    kept = np.flatnonzero((distance <= reach[a] + reach[b]) & (touching | ~same))
    order = kept[np.lexsort((distance[kept], (doubt[a] + doubt[b])[kept], ~same[kept]))]
    return zip(a[order], b[order], same[order], strict=True)


def _metres(detections: Sequence[Detection]) -> Array:
    """(n, 2): east and north of the first."""
    lon, lat = np.array([(each.lon, each.lat) for each in detections], float).T
    east, north = metres_per_degree(lat)
    return np.column_stack([((lon - lon[0] + 180) % 360 - 180) * east, (lat - lat[0]) * north])
