"""A survey's candidates, ranked again by the operators' verdicts."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec
import numpy as np

from prismd.formats.cube import Cube
from prismd.formats.grid import in_metres, located, near_pairs
from prismd.formats.places import Row
from prismd.formats.verdicts import SAID
from prismd.formats.writing import write_atomically
from prismd.messages import Array, Detection
from prismd.pipeline.geo.swath import Drift, Swath
from prismd.pipeline.spectral.objects import is_review, sigmas_of
from prismd.pipeline.spectral.verdicts import BINS, Pool, learnt, pool
from prismd.pipeline.stage import StageSettings
from prismd.settings import validated
from prismd.survey.candidates import Candidate, Sighting, id_of
from prismd.survey.files import File
from prismd.survey.findings import POOL, Findings, read_findings, read_scores
from prismd.survey.job import Job
from prismd.survey.saved import Saved

NEXT_BEST = 10
"""So many of the best unjudged places are always listed."""
SAME_PLACE_PX = 4


def job_of(saved: Saved) -> Job:
    return Job([validated(StageSettings, table) for table in saved.stages])


class Learner:
    """It changes the rows of `saved`, and adds to them."""

    def __init__(self, job: Job, saved: Saved, out: Path) -> None:
        self._saved, self._unlisted = saved, list[Sighting]()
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
            self._unlisted += (Sighting(name, d, found.cube, found.pixel_m or 0) for d in placed)
        listed = {id_of(each) for each in saved.sightings} | {row["id"] for row in saved.rows}
        self._unlisted = [each for each in self._apart() if id_of([each]) not in listed]
        places = [*(each[0] for each in saved.sightings), *self._unlisted]
        found_at = (
            contrasts.get((s.file, s.detection.x, s.detection.y), np.zeros(BINS)) for s in places
        )
        self._contrasts = np.reshape([*found_at], (-1, BINS)).astype(np.float32)
        self._before = np.array([sigmas_of(each.detection) for each in places])
        self._ids = np.array(
            [row["id"] for row in saved.rows] + [id_of([s]) for s in self._unlisted]
        )
        self._rows: list[Row | None] = [*saved.rows, *(None for _ in self._unlisted)]
        self._places = places

    def apply(self, verdicts: dict[str, Row], names: Mapping[str, str] = {}) -> None:
        """Unlisted places come in if they rise enough, or have a verdict or an earlier name."""
        saved, said = (
            self._saved,
            np.array([verdicts.get(key, {}).get("verdict", "") for key in self._ids.tolist()]),
        )
        judged = np.isin(said, ("true", "false"))
        sigmas, alike = learnt(
            self._before, self._contrasts, self._contrasts[judged], said[judged] == "true"
        )
        promoted = (alike & (sigmas > saved.sigmas) & (said != "false")) | (said == "true")
        wanted = promoted | np.isin(self._ids, [*verdicts, *names])
        wanted[np.argsort(np.where(said == "", -sigmas, np.inf))[: NEXT_BEST * judged.any()]] = True
        taken = *names.values(), *(row["name"] for row in saved.rows)
        numbers = count(1 + max((int(name[1:]) for name in taken if name[0] == "R"), default=0))
        for n in np.flatnonzero(wanted).tolist():
            if not self._rows[n]:
                name = names.get(key := str(self._ids[n])) or f"R{next(numbers):03}"
                candidate = Candidate([self._places[n]], name, key)
                self._rows[n] = row = candidate.row(0)
                saved.rows.append(row)
                saved.sightings.append([self._places[n]])
        for each, place, value, before, sure in zip(
            self._rows,
            self._places,
            sigmas.tolist(),
            self._before.tolist(),
            promoted.tolist(),
            strict=True,
        ):
            if each:
                each["sigmas"], each["sigmas_before"] = value, before if judged.any() else None
                each["tier"] = "review" if is_review(place.detection) and not sure else "detection"

    def _apart(self) -> Iterator[Sighting]:
        """The unlisted places, but those that another pass has shown already."""
        listed = [each[0] for each in self._saved.sightings]
        placed = [each for each in listed + self._unlisted if each.detection.lon is not None]
        again = set()
        if placed:
            lon, lat, pixel_m = np.array(
                [(s.detection.lon, s.detection.lat, s.pixel_m) for s in placed]
            ).T
            metres = in_metres(lon, lat, lon[0], lat[0]).T
            pairs = zip(*near_pairs(metres, metres, SAME_PLACE_PX * pixel_m)[:2], strict=True)
            again = {id(placed[a]) for a, b in pairs if b < a and placed[a].file != placed[b].file}
        return (each for each in self._unlisted if id(each) not in again)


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
        made_for, unlisted, values = msgspec.msgpack.decode(
            stored, type=tuple[str, list[Detection], bytes]
        )
        if made_for == found.fingerprint:
            return Pool(unlisted, np.frombuffer(values, np.float32).reshape(-1, BINS))
    points = np.reshape([(each.x, each.y) for each in found.sightings], (-1, 2))
    boxes = np.reshape([each.box for each in found.sightings], (-1, 4)).astype(int)
    made = pool(cube, read_scores(file.folder), found.labels, points, boxes)
    with suppress(OSError):
        kept = found.fingerprint, made.unlisted, made.contrasts.tobytes()
        write_atomically(file.folder / POOL, msgspec.msgpack.encode(kept))
    return made
