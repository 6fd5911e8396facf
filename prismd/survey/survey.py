"""Joining the files' findings into the survey's candidates and coverage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from prismd.formats.cube import stored_cube
from prismd.formats.grid import located
from prismd.formats.navigation import log_beside
from prismd.formats.places import Row
from prismd.pipeline.geo.swath import Geometry, Swath, pixel_size_m
from prismd.pipeline.spectral.objects import is_doubted, is_review, sigmas_of
from prismd.settings import with_leaves
from prismd.survey import chance
from prismd.survey.candidates import Candidate, Naming, Sighting, name, rank
from prismd.survey.changes import compare
from prismd.survey.control import ControlPoint
from prismd.survey.files import File
from prismd.survey.findings import Findings
from prismd.survey.job import MAX_REVIEW, Job
from prismd.survey.saved import Saved

if TYPE_CHECKING:
    from prismd.survey.alignment import Alignment
    from prismd.survey.maps import SurveyMap

LEAST_REVIEW, PIXELS_PER_REVIEW = 10, 50_000
TIERS = "detection", "review"


@dataclass(frozen=True)
class Site:
    """What is known of it besides this flight's files."""

    name: str = ""
    area: Any = None
    control: Sequence[ControlPoint] = ()
    earlier: list[Row] | None = None
    """The candidates to compare with."""
    namings: Sequence[Naming] = ()
    verdicts: dict[str, Row] = field(default_factory=dict)


class Survey:
    def __init__(
        self, job: Job, done: dict[File, Findings], failed: dict[File, str], site: Site, out: Path
    ) -> None:
        self.job, self.files, self.failed, self.site = job, done, failed, site
        self.ground: SurveyMap | None = None
        self.alignment: Alignment | None = None
        self.geometries: dict[File, Geometry] = {}
        if any(found.pixel_m for found in done.values()):
            self._place()
        pixels = sum(found.examined_pixels for found in done.values())
        usual = min(max(pixels // PIXELS_PER_REVIEW, LEAST_REVIEW), MAX_REVIEW)
        sightings = [each for file in done for each in self._sightings(file)]
        review = usual if job.review is None else job.review
        self.candidates, self.left_out = rank(sightings, review)
        name(self.candidates, site.namings)
        self.rows = {each: each.row(n) for n, each in enumerate(self.candidates, 1)}
        self.saved = self._saved(out)
        if site.verdicts:
            self._learn(out)
        self.tiers = [[c for c, row in self.rows.items() if row["tier"] == t] for t in TIERS]
        self.changes: list[Row] | None = None
        if self.ground and site.earlier is not None:
            self.changes = compare([*self.rows.values()], site.earlier, self.ground)
        cuts = [  # where a file had more places than it kept
            sigmas_of(found.sightings[-1])
            for found in done.values()
            if sum(is_review(each) - is_doubted(each) for each in found.sightings)
            == job.kept_for_review
        ]
        cuts += [sigmas_of(each.best) for each in self.left_out[:1]]
        self.review_sigmas = min(max(job.options.review_sigmas, *cuts, 0), job.options.sigmas)
        """Every place above this is listed."""
        self.curves = self._curves(*done.values())
        self.own_curves = {file: self._curves(found) for file, found in done.items()}
        self.warnings = [*self._warnings()]
        """All that makes the survey less complete than it looks."""
        self.saved.warnings = [f"{f.name} was not examined: {why}" for f, why in failed.items()]
        self.saved.warnings += self.warnings

    def _place(self) -> None:
        from prismd.survey.alignment import align
        from prismd.survey.maps import SurveyMap
        from prismd.survey.strips import Strip

        strips = []
        for file, found in self.files.items():
            if found.pixel_m and (geometry := self.job.geometry(cube := stored_cube(file.path))):
                strips.append(Strip(file, found, geometry, cube.data.shape[0]))
        self.alignment = align(strips, self.site.control)
        self.geometries = {strip.file: strip.geometry for strip in self.alignment.strips}
        lost = [file.path for file in self.failed]
        self.ground = SurveyMap(self.job, self.alignment.strips, lost, self.site.area)

    def _saved(self, out: Path) -> Saved:
        stages = self.job.stages
        tables = [{"kind": s.kind} if s.kind == "spectral" else s.model_dump() for s in stages]
        return Saved(
            site=self.site.name,
            stages=with_leaves(tables, lambda v: str(v.absolute()) if isinstance(v, Path) else v),
            files=[
                (f.name, bytes(f.path.absolute()), bytes(f.folder.relative_to(out)))
                for f in self.files
            ],
            adjustment=self.alignment.adjustment if self.alignment else [],
            crs=self.ground.crs if self.ground else None,
            sigmas=self.job.options.sigmas,
            rows=[*self.rows.values()],
            sightings=[[*each.sightings] for each in self.candidates],
        )

    def _learn(self, out: Path) -> None:
        from prismd.survey.learning import Learner, annotate, ranked

        saved, known = self.saved, {each.id: each for each in self.candidates}
        names = {each.id: each.name for each in self.site.namings}
        Learner(self.job, saved, out).apply(self.site.verdicts, names)
        annotate(saved.rows, self.site.verdicts)
        for row, seen in [*zip(saved.rows, saved.sightings, strict=True)][len(known) :]:
            known[row["id"]] = Candidate(seen, row["name"], row["id"])
        self.rows = {known[row["id"]]: row for row in ranked(saved.rows)}
        self.candidates = [*self.rows]

    def _sightings(self, file: File) -> Iterator[Sighting]:
        found, geometry = self.files[file], self.geometries.get(file)
        seen = [*located(found.sightings, geometry)]
        relative_m, pixel_m = np.array([each.error_m or 0 for each in seen]), 0.0
        if geometry:
            pixel_m = float(np.prod(pixel_size_m(geometry, found.lines, found.samples)) ** 0.5)
        if isinstance(geometry, Swath) and self.alignment:
            moments_s = geometry.moment_s(np.array([each.y for each in seen]))
            relative_m = np.fmin(relative_m, self.alignment.relative_m(moments_s))
        for each, error_m in zip(seen, relative_m.tolist(), strict=True):
            x0, y0, x1, y1 = each.box
            cut = not (x0 > 0 and y0 > 0 and x1 < found.samples and y1 < found.lines)
            yield Sighting(file.name, each, found.cube, pixel_m, error_m, cut)

    def _curves(self, *files: Findings) -> list[chance.ChanceCurve]:
        trials = [(found.trials, found.examined_pixels) for found in files if found.trials]
        return chance.curves(trials, self.job.labels, self.review_sigmas)

    def _warnings(self) -> Iterator[str]:
        for file, found in self.files.items():
            yield from (f"{file.name}: {text}" for text in (*found.faults, *self._unplaced(file)))
        if self.ground and (count := sum(row["lon"] is None for row in self.rows.values())):
            yield f"{count:,} of the candidates have no position, and are on no map"
        if lost := self.site.verdicts.keys() - {row["id"] for row in self.saved.rows}:
            yield f"{len(lost):,} verdicts match no candidate of this run, such as {min(lost)!r}"
        if self.site.earlier is not None and self.changes is None:
            yield "nothing was compared, since this survey has no positions"
        flown = {file.name for file, each in self.geometries.items() if isinstance(each, Swath)}
        if unused := [point for point in self.site.control if point.file not in flown]:
            yield f"{unused[0].name} was not used: control points move only cubes that a log places"
        if self.alignment and self.alignment.failed:
            twice = any(each.linked for each in self.candidates)
            yield self.alignment.summary + ". An object may be listed once for each pass" * twice

    def _unplaced(self, file: File) -> Iterator[str]:
        geometry, found = self.geometries.get(file), self.files[file]
        lines = self.ground.unplaced.get(file.name) if self.ground else None
        if lines or (not geometry and self.job.places):
            yield (
                f"{lines or found.lines:,} of {found.lines:,} lines have no position, and "
                "are on no map: the log has no fix then, or their rays miss the given ground"
            )
        elif not geometry and (log := log_beside(self.job.data_of(file.path))):
            how = "give the lens and the ground's height (--fov and --ground, or --config)"
            yield f"for positions from {log.name}, {how}"
        if not isinstance(geometry, Swath):
            return
        first_s, last_s = geometry.time_s(np.array([0, found.lines]))
        if count := sum(first_s <= each <= last_s for each in {*geometry.track.distrusted_s}):
            yield f"the navigation jumps impossibly in {count:,} of its readings, which are ignored"
        pixel_m, step_m = pixel_size_m(geometry, found.lines, found.samples)
        unseen_m = step_m * (1 - (found.exposure_us or np.inf) / 1e6 / geometry.period_s) - pixel_m
        if unseen_m > pixel_m / 4:
            yield (
                f"between one line and the next, {100 * unseen_m:.2g} cm of ground went unseen, "
                "which the coverage does not show; fly slower or take lines faster"
            )
