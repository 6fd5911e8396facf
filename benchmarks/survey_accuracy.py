"""Simulated surveys against their truth: positions, and the estimated chance of detection."""

import csv
import tempfile
from pathlib import Path

import numpy as np
from pyproj import Geod

from benchmarks.timing import python
from prismd.sim.survey import SimSurvey, write_survey
from prismd.sim.survey_flight import PIXEL_M


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def pixels_apart(objects, rows):
    """(objects, rows)."""
    lon, lat = np.array([(row["lon"], row["lat"]) for row in rows], float).T
    ends = np.broadcast_arrays(objects[:, :1], objects[:, 1:2], lon, lat)
    return Geod(ellps="WGS84").inv(*(each.copy() for each in ends))[2] / PIXEL_M


def fly(folder, settings):
    """The longitude, latitude and area of the objects that a recorded line saw."""
    objects = write_survey(folder, settings).objects
    python(
        "-m",
        "prismd",
        "detect",
        folder,
        "--config",
        folder / "survey.toml",
        "--out",
        folder / "out",
    )
    return np.c_[objects[:, :2], np.resize(settings.sizes_px, len(objects))][objects[:, 2] > 0]


def chance(folder):
    sizes = 0.05, 0.08, 0.12, 0.17, 0.25, 0.4
    objects = fly(folder, SimSurvey(seed=2, objects=600, sizes_px=sizes))
    rows, curve = table(folder / "out/candidates.csv"), table(folder / "out/chance.csv")
    groups = np.array_split(np.argsort(objects[:, 2]), 4)
    for column, tiers in ("detected", 1), ("detected_or_in_review", 2):
        listed = [row for row in rows if row["tier"] in ("detection", "review")[:tiers]]
        found = pixels_apart(objects, listed).min(1) < 2
        fills, shares = np.array([(row["fill"], row[column]) for row in curve], float).T
        estimate = np.interp(objects[:, 2], fills, shares)
        quarters = ", ".join(f"{estimate[g].mean():.0%}/{found[g].mean():.0%}" for g in groups)
        print(
            f"{column}, of {len(objects)} faint objects: estimated {estimate.mean():.1%}, really "
            f"{found.mean():.1%} (goal within 10 points); by quarter of area {quarters}"
        )


def flight(folder):
    settings = SimSurvey(seed=1, passes=3, lines=2_000, samples=640, bands=272, objects=60)
    objects = fly(folder, settings)
    rows = [row for row in table(folder / "out/candidates.csv") if row["tier"] == "detection"]
    apart = pixels_apart(objects, rows)
    errors = apart.min(1)[apart.min(1) < 10]
    print(
        f"Of {len(objects)} objects, {np.sum((apart < 10).sum(1) == 1)} are listed exactly once, "
        f"with {np.sum(apart.min(0) >= 10)} other candidates; position error median "
        f"{np.median(errors):.2f} px, worst {errors.max():.2f} px (goal 1)"
    )


if __name__ == "__main__":
    for measure in chance, flight:
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder))
