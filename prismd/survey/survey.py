"""Joining the files' findings into the survey's candidates, coverage and maps."""

from pathlib import Path
from typing import Any

import numpy as np

from prismd.formats import places
from prismd.pipeline.spectral.objects import is_doubted
from prismd.survey import chance
from prismd.survey.candidates import COLUMNS, Sighting, rank
from prismd.survey.files import File
from prismd.survey.findings import Findings, is_review, sigmas_of
from prismd.survey.job import MAX_REVIEW, Job

LEAST_REVIEW, PIXELS_PER_REVIEW = 10, 50_000


class Survey:
    def __init__(
        self, job: Job, done: dict[File, Findings], failed: dict[File, str], area: Any
    ) -> None:
        self.job, self.files, self.failed, self.ground = job, done, failed, None
        if located := {file: found for file, found in done.items() if found.pixel_m}:
            from prismd.survey.maps import SurveyMap

            self.ground = SurveyMap(job, located, area)
        pixels = sum(found.examined_pixels for found in done.values())
        usual = min(max(pixels // PIXELS_PER_REVIEW, LEAST_REVIEW), MAX_REVIEW)
        sightings = [
            Sighting(file.name, each, found.pixel_m or 0)
            for file, found in done.items()
            for each in found.sightings
        ]
        self.candidates, left_out = rank(sightings, usual if job.review is None else job.review)
        self.tiers = [[c for c in self.candidates if is_review(c.best) == r] for r in (False, True)]
        cuts = [  # where a file had more places than it kept
            sigmas_of(found.sightings[-1])
            for found in done.values()
            if sum(is_review(each) - is_doubted(each) for each in found.sightings)
            == job.kept_for_review
        ]
        lowest = max(left_out or 0, job.options.review_sigmas, *cuts)
        self.review_sigmas = min(lowest, job.options.sigmas)
        """Every place above this is listed."""
        self.curves = self._curves(*done.values())
        self.own_curves = {file: self._curves(found) for file, found in done.items()}

    def _curves(self, *files: Findings) -> list[chance.ChanceCurve]:
        trials = [(found.trials, found.examined_pixels) for found in files if found.trials]
        return chance.curves(trials, self.job.labels, self.review_sigmas)

    def write(self, out: Path) -> None:
        rows = [each.row() for each in self.candidates]
        places.write_csv(out / "candidates.csv", COLUMNS, rows)
        for file, found in self.files.items():
            _write_chance(file.folder, self.own_curves[file], found.pixel_m)
        _write_chance(out, self.curves, self.ground.pixel_m if self.ground else None)
        if self.ground:
            placed = (row for row in rows if row["error_m"] is not None)
            places.write_geojson(out / "candidates.geojson", map(places.point, rows))
            places.write_gpx(out / "candidates.gpx", map(_waypoint, placed))
            self.ground.write(out)


def _waypoint(row: places.Row) -> places.Row:
    text = "{label}, {tier}, {sigmas:.1f} sigma, within {error_m:.2f} m".format_map(row)
    return row | {"desc": text, "sym": "Flag, Blue" if row["tier"] == "review" else "Flag, Red"}


def _write_chance(folder: Path, curves: list[chance.ChanceCurve], pixel_m: float | None) -> None:
    columns = "target", "fill", "detected", "detected_or_in_review", "detected_if_wrong", "size_cm"
    rows = [
        (
            each.name,
            fill,
            *np.round(shares, 3).tolist(),
            pixel_m and round(100 * pixel_m * fill**0.5, 1),
        )
        for each in curves
        for fill, *shares in zip(
            chance.FILLS, each.detected, each.reviewed, each.if_wrong, strict=True
        )
    ]
    if rows:
        places.write_csv(
            folder / "chance.csv", columns, (dict(zip(columns, row, strict=True)) for row in rows)
        )
