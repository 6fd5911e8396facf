"""From the sightings of all files to ranked candidates, one for each object."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from prismd.formats.grid import in_metres, near_pairs
from prismd.formats.places import Row
from prismd.formats.verdicts import SAID
from prismd.messages import Array, Detection
from prismd.pipeline.spectral.objects import is_doubted, is_review, sigmas_of

SAME_PASS_S, SLOWEST_M_S = 1.0, 1.0
"""Sightings are of one pass within this time, plus what it takes to fly from one to the other."""
CERTAIN_M, CERTAIN_PX = 0.5, 4
"""With a relative error beyond both of these, sightings are linked and never joined."""
MOST_LINKS = 3
COLUMNS = (
    *("rank", "name", "tier", "label", "sigmas", "score", "lon", "lat", "error_m"),
    *("pixels", "sightings", "file", "x", "y", "also_in", "reason", "matches", "id", "size_cm"),
    *("maybe_same_as", "utm_zone", "easting", "northing", "mgrs", "cluster", "change"),
    *("sigmas_before", *SAID),
)
SIGHTING_COLUMNS = (
    *("candidate", "id", "tier", "label", "sigmas", "score", "lon", "lat", "error_m"),
    *("pixels", "size_cm", "file", "x", "y", "time_ns"),
)


class Sighting(NamedTuple):
    file: str
    detection: Detection
    cube: str = ""
    pixel_m: float = 0.0
    relative_m: float = 0.0
    """Its error radius against sightings from other passes."""
    cut: bool = False
    """Whether the edge of the file may hide a part of it."""

    @property
    def size_m(self) -> float:
        """The side of a square of its area."""
        area = _detail(self.detection, "area_px") or self.detection.pixels or 1
        return float(self.pixel_m * area**0.5)

    def row(self) -> Row:
        return structs.asdict(self.detection) | {
            "tier": "review" if is_review(self.detection) else "detection",
            "sigmas": sigmas_of(self.detection),
            "score": float(f"{self.detection.score:.6g}"),
            "size_cm": round(100 * self.size_m, 1) or None,
            "file": self.file,
        }


@dataclass(eq=False)
class Candidate:
    sightings: Sequence[Sighting]
    """The strongest first. It gives the candidate its place."""
    name: str = ""
    id: str = ""
    linked: list["Candidate"] = field(default_factory=list)
    """Those that may be the same object."""

    @property
    def best(self) -> Detection:
        return self.sightings[0].detection

    def row(self, rank: int) -> Row:
        best, seen = self.sightings[0], [each.detection for each in self.sightings]
        reasons = filter(None, (_detail(each, "reason") for each in seen))
        known = best.row() | {
            "rank": rank,
            "name": self.name,
            "sightings": len(seen),
            "also_in": " ".join(sorted({each.file for each in self.sightings} - {best.file})),
            "reason": next(reasons, "") * is_review(self.best),
            "matches": "; ".join(_detail(self.best, "matches")),
            "id": self.id,
            "maybe_same_as": " ".join(each.name for each in self.linked if each.name),
        }
        return {column: known.get(column) for column in COLUMNS}


class Naming(NamedTuple):
    """What a sighting's candidate was called in an earlier run."""

    cube: str
    label: str
    x: float
    y: float
    id: str
    name: str


def _detail(detection: Detection, key: str) -> Any:
    return (detection.details or {}).get(key, "")


def rank(sightings: Sequence[Sighting], review: int) -> tuple[list[Candidate], list[Candidate]]:
    """All detections, all doubted and `review` other places, strongest first; and the rest."""

    def strength(each: Sighting) -> tuple[bool, float, float]:
        return is_review(each.detection), -sigmas_of(each.detection), -each.detection.score

    found = _objects(sorted(sightings, key=strength))
    undoubted = (c for c in found if not any(is_doubted(s.detection) for s in c.sightings))
    weak = [each for each in undoubted if is_review(each.best)]
    left_out = {*weak[review:]}
    return [each for each in found if each not in left_out], weak[review:]


def name(candidates: Sequence[Candidate], earlier: Sequence[Naming]) -> None:
    """What an earlier run saw in the same pixels keeps its id, and within its tier its name."""
    owners = [(each, seen) for each in candidates for seen in each.sightings]
    keys = [(s.cube, s.detection.label, s.detection.x, s.detection.y) for _, s in owners]
    keys += [each[:4] for each in earlier]
    _, kinds = np.unique([cube + label for cube, label, _, _ in keys], return_inverse=True)
    places = np.reshape([key[2:] for key in keys], (-1, 2)) + kinds[:, None] * [1e6, 0]
    reach = np.array([2 + (seen.detection.pixels or 1) ** 0.5 / 2 for _, seen in owners])
    taken = set()
    now, then = np.split(places, [len(owners)])
    for mine, theirs in zip(*near_pairs(now, then, reach)[:2], strict=True):
        candidate, before = owners[mine][0], earlier[theirs]
        if not candidate.id and before.id not in taken:
            candidate.id, candidate.name = before.id, before.name
            taken.add(before.id)
    numbers = {
        letter: max((int(e.name[1:]) for e in earlier if taken and e.name[0] == letter), default=0)
        for letter in "DR"
    }
    for each in candidates:
        if not each.name.startswith(letter := "R" if is_review(each.best) else "D"):
            numbers[letter] += 1
            each.name = f"{letter}{numbers[letter]:03}"
        fresh = (id_of(each.sightings, salt) for salt in count())
        each.id = each.id or next(new for new in fresh if new not in taken)
        taken.add(each.id)


def id_of(sightings: Sequence[Sighting], salt: int = 0) -> str:
    first = min(sightings, key=lambda seen: (is_review(seen.detection), seen.cube))
    key = first.cube, first.detection.label, int(first.detection.x), int(first.detection.y), salt
    return "c" + hashlib.sha256(repr(key).encode()).hexdigest()[:9]


def places_m(sightings: Sequence[Sighting]) -> Array:
    """(sightings, 2): east and north of the first."""
    lon, lat = np.array([(each.detection.lon, each.detection.lat) for each in sightings]).T
    return in_metres(lon, lat, lon[0], lat[0]).T


def _objects(sightings: Sequence[Sighting]) -> list[Candidate]:
    """Join the nearest pairs first, but never objects that one pass shows apart."""
    # A cube that lies on a map has no times, so it is a pass of its own, long before any other.
    long_ago = {each.file: -1e6 * (n + 1) for n, each in enumerate(sightings)}
    moments = [each.detection.time_ns / 1e9 or long_ago[each.file] for each in sightings]
    groups, links = [[index] for index in range(len(sightings))], []
    for a, b, touching, certain in _pairs(sightings, moments):
        mine, theirs = groups[a], groups[b]
        apart = (abs(moments[m] - moments[t]) < SAME_PASS_S for m in mine for t in theirs)
        if mine is theirs or (not touching and any(apart)):
            continue
        if certain:
            mine += theirs
            for index in theirs:
                groups[index] = mine
        else:
            links.append((a, b))
    found = {
        first: Candidate([sightings[index] for index in sorted(group)])
        for first, group in enumerate(groups)
        if min(group) == first
    }
    for a, b in links:
        one, other = found[min(groups[a])], found[min(groups[b])]
        has_room = min(len(one.linked), len(other.linked)) < MOST_LINKS
        if has_room and one is not other and other not in one.linked:
            one.linked.append(other)
            other.linked.append(one)
    return [*found.values()]


def _pairs(
    sightings: Sequence[Sighting], moments: list[float]
) -> Iterator[tuple[int, int, bool, bool]]:
    """Those that may be one object; whether one pass saw them touch, as in a pitch back; and
    whether they are certainly one. The certain ones come first."""
    index = np.flatnonzero([each.detection.lon is not None for each in sightings])
    if len({*(time_s := np.array(moments)[index])}) < 2:
        return iter(())
    seen = [sightings[n] for n in index.tolist()]
    pixel_m, error_m, size = np.array([(s.pixel_m, s.relative_m, s.size_m) for s in seen]).T
    cut, weak = np.array([(s.cut, is_review(s.detection)) for s in seen], int).T
    _, label = np.unique([each.detection.label for each in seen], return_inverse=True)
    places = places_m(seen)
    a, b, apart = near_pairs(places, places, 3 * (error_m + 2 * pixel_m) + size, 12)
    small, large = np.minimum(size[a], size[b]), np.maximum(size[a], size[b])
    same = abs(time_s[a] - time_s[b]) < SAME_PASS_S + apart / SLOWEST_M_S
    touching = same & (time_s[a] > 0) & (apart <= small + pixel_m[a])
    error = np.hypot(error_m[a], error_m[b])
    alike = (large <= 2 * (small + pixel_m[a])) | (cut[a] + cut[b] + weak[a] + weak[b] > 0)
    near = apart <= error + pixel_m[a] + large / 2
    sharp = error <= np.maximum(CERTAIN_M, CERTAIN_PX * pixel_m[a])
    certain = (label[a] == label[b]) & (touching | (alike & near & sharp))
    kept = np.flatnonzero((a != b) & (touching | (~same & (near | sharp))))
    kept = kept[np.lexsort(((weak[a] + weak[b])[kept], ~same[kept], ~certain[kept]))]
    columns = index[a], index[b], touching, certain
    return zip(*(each[kept].tolist() for each in columns), strict=True)
