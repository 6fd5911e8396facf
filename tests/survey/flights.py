"""Running a survey of a simulated flight, and reading its results."""

import csv
import json
import shutil

import numpy as np
import pytest
import shapely
from pyproj import Geod

from prismd.survey.main import run_survey
from tests.support import job_for

SMALL = {"lines": 400, "samples": 128, "bands": 48}
needs_gdal = pytest.mark.skipif(not shutil.which("ogrinfo"), reason="GDAL's programs are absent")


def survey(folder, out, **options):
    return run_survey(job_for(folder / "survey.toml"), [folder], out, **options)


def table(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def distances(truth, rows):
    """(objects, rows) in metres."""
    lon, lat = np.array([(row["lon"], row["lat"]) for row in rows], float).T
    ends = np.broadcast_arrays(truth[:, :1], truth[:, 1:2], lon, lat)
    return Geod(ellps="WGS84").inv(*(each.copy() for each in ends))[2]


def ground(out, **wanted):
    features = json.loads((out / "coverage.geojson").read_text())["features"]
    chosen = (f for f in features if wanted.items() <= f["properties"].items())
    return shapely.union_all([shapely.geometry.shape(each["geometry"]) for each in chosen])
