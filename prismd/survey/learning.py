"""A survey's candidates, ranked again by the operators' verdicts."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec
import numpy as np

from prismd.formats.cube import Cube
from prismd.formats.grid import located, near_pairs
from prismd.formats.places import Row
from prismd.formats.verdicts import SAID
from prismd.formats.writing import write_atomically
from prismd.messages import Array, Detection
from prismd.pipeline.geo.swath import Drift, Swath
from prismd.pipeline.spectral.objects import is_review, sigmas_of
from prismd.pipeline.spectral.verdicts import BINS, Pool, learnt, pool
from prismd.survey.candidates import Candidate, Sighting, id_of, places_m
from prismd.survey.files import File
from prismd.survey.findings import POOL, Findings, read_findings, read_scores
from prismd.survey.job import Job
from prismd.survey.saved import Saved

NEXT_BEST = 10
"""So many of the best unjudged places are always listed."""
SAME_PLACE_PX = 4


class Learner:
    """It changes the rows of `saved`, and adds to them."""

    def __init__(self, job: Job, saved: Saved, out: Path) -> None:
        self._saved, weak = saved, list[Sighting]()
        contrasts: dict[tuple[str, float, float], Array] = {}
        for name, file in saved.files_in(out).items():
            found, cube = read_findings(file.folder), job.as_searched(file.path)
            unlisted, values = _pool(cube, file, found)
            geometry = job.geometry(cube) if found.pixel_m else None
            if isinstance(geometry, Swath) and saved.adjustment:
                change, *drift = map(np.array, saved.adjustment)
                geometry = geometry.adjusted(change, Drift(*drift))  # type: ignore[arg-type]
            keys = ((name, each.x, each.y) for each in found.sightings + unlisted)
            contrasts |= zip(keys, values, strict=True)
            placed = located(unlisted, geometry)
            weak += (Sighting(name, each, found.cube, found.pixel_m or 0) for each in placed)
        listed = [each[0] for each in saved.sightings]
        taken = {id_of(each) for each in saved.sightings} | {row["id"] for row in saved.rows}
        new = [each for each in _not_seen_again(listed, weak) if id_of([each]) not in taken]
        self._places = places = listed + new
        keys = ((s.file, s.detection.x, s.detection.y) for s in places)
        found_at = [contrasts.get(key, np.zeros(BINS)) for key in keys]
        self._contrasts = np.array(found_at, np.float32).reshape(-1, BINS)
        self._before = np.array([sigmas_of(each.detection) for each in places])
        self._ids = [row["id"] for row in saved.rows] + [id_of([each]) for each in new]
        self._rows = dict(enumerate(saved.rows))
        """Of those places that are listed."""

    def apply(self, verdicts: dict[str, Row], names: Mapping[str, str] = {}) -> None:
        """Unlisted places come in if they rise enough, or have a verdict or an earlier name."""
        saved = self._saved
        said = np.array([verdicts.get(key, {}).get("verdict", "") for key in self._ids])
        examples = self._contrasts[judged := np.isin(said, ("true", "false"))]
        sigmas, alike = learnt(self._before, self._contrasts, examples, said[judged] == "true")
        promoted = (alike & (sigmas > saved.sigmas) & (said != "false")) | (said == "true")
        wanted = promoted | np.isin(self._ids, [*verdicts, *names])
        wanted[np.argsort(np.where(said == "", -sigmas, np.inf))[: NEXT_BEST * judged.any()]] = True
        taken = *names.values(), *(row["name"] for row in saved.rows)
        numbers = count(1 + max((int(name[1:]) for name in taken if name[0] == "R"), default=0))
        for n in np.flatnonzero(wanted).tolist():
            if n not in self._rows:
                name = names.get(self._ids[n]) or f"R{next(numbers):03}"
                self._rows[n] = Candidate([self._places[n]], name, self._ids[n]).row(0)
                saved.rows.append(self._rows[n])
                saved.sightings.append([self._places[n]])
        for n, row in self._rows.items():
            row["sigmas"] = float(sigmas[n])
            row["sigmas_before"] = float(self._before[n]) if len(examples) else None
            weak = is_review(self._places[n].detection) and not promoted[n]
            row["tier"] = "review" if weak else "detection"


def _not_seen_again(listed: list[Sighting], unlisted: list[Sighting]) -> list[Sighting]:
    """The unlisted places, but those that another pass has shown already."""
    if not (placed := [each for each in listed + unlisted if each.detection.lon is not None]):
        return unlisted
    metres, reach = places_m(placed), SAME_PLACE_PX * np.array([each.pixel_m for each in placed])
    pairs = zip(*near_pairs(metres, metres, reach)[:2], strict=True)
    again = {id(placed[a]) for a, b in pairs if b < a and placed[a].file != placed[b].file}
    return [each for each in unlisted if id(each) not in again]


def annotate(rows: list[Row], verdicts: dict[str, Row]) -> None:
    for row in rows:
        if (said := verdicts.get(row["id"])) or row.get("when") is not None:
            row.update({key: said[key] if said else None for key in SAID})


def ranked(rows: list[Row]) -> list[Row]:
    order = sorted(rows, key=lambda row: (row["tier"] == "review", -row["sigmas"]))
    for rank, row in enumerate(order, 1):
        row["rank"] = rank
    return order


def _pool(cube: Cube, file: File, found: Findings) -> Pool:
    """Kept beside the file's other results, since it takes a pass over the cube."""
    with suppress(OSError, msgspec.DecodeError):
        stored = (file.folder / POOL).read_bytes()
        form = tuple[str, list[Detection], bytes]
        made_for, unlisted, values = msgspec.msgpack.decode(stored, type=form)
        if made_for == found.fingerprint:
            return Pool(unlisted, np.frombuffer(values, np.float32).reshape(-1, BINS))
    points = np.reshape([(each.x, each.y) for each in found.sightings], (-1, 2))
    boxes = np.reshape([each.box for each in found.sightings], (-1, 4)).astype(int)
    made = pool(cube, read_scores(file.folder), found.labels, points, boxes)
    with suppress(OSError):
        kept = found.fingerprint, made.unlisted, made.contrasts.tobytes()
        write_atomically(file.folder / POOL, msgspec.msgpack.encode(kept))
    return made
