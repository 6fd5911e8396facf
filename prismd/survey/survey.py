"""Joining the files' findings into the survey's candidates, coverage and maps."""

from pathlib import Path
from typing import Any

import numpy as np

from prismd.formats import places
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
            if sum(map(is_review, found.sightings)) == job.kept_for_review
        ]
        lowest = max(left_out or 0, job.options.least_sigmas, *cuts)
        self.review_sigmas = min(lowest, job.options.sigmas)
        """Every place above this is listed."""
        self.curves = chance.curves(
            [(found.trials, found.examined_pixels) for found in done.values() if found.trials],
            [spectrum.name for spectrum in job.spectra],
            job.options.sigmas,
            self.review_sigmas,
        )

    def write(self, out: Path) -> None:
        rows = [each.row() for each in self.candidates]
        places.write_csv(out / "candidates.csv", COLUMNS, rows)
        if self.curves:
            columns = "target", "fill", "detected", "detected_or_in_review"
            shares = (
                dict(zip(columns, (each.name, *np.round(values, 3).tolist()), strict=True))
                for each in self.curves
                for values in zip(chance.FILLS, each.detected, each.reviewed, strict=True)
            )
            places.write_csv(out / "chance.csv", columns, shares)
        if self.ground:
            placed = (row for row in rows if row["error_m"] is not None)
            places.write_geojson(out / "candidates.geojson", map(places.point, rows))
            places.write_gpx(out / "candidates.gpx", map(_waypoint, placed))
            self.ground.write(out)


def _waypoint(row: places.Row) -> places.Row:
    text = "{label}, {tier}, {sigmas:.1f} sigma, within {error_m:.2f} m".format_map(row)
    return row | {"desc": text, "sym": "Flag, Blue" if row["tier"] == "review" else "Flag, Red"}
