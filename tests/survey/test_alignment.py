"""Aligning simulated flights whose mount and navigation are not what their config says."""

import shutil
import tomllib

import numpy as np
import pytest
import rasterio
from pyproj import Transformer

from prismd.errors import InputError
from prismd.sim.survey import STAMP_DELAY_S, SimSurvey, _Field, write_survey
from prismd.sim.survey_flight import BORESIGHT_DEG, LEVER_ARM_M, ORIGIN, PIXEL_M
from prismd.survey.main import run_survey
from tests.support import job_for, prismd
from tests.survey.flights import distances, table

UNMEASURED = {"boresight_deg": (0, 0, 0), "time_offset_s": 0.04, "position_error_m": 3}


@pytest.fixture(scope="module")
def flight(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flight")
    return folder, write_survey(folder, SimSurvey(bands=32)).objects


def fly(folder, out, inputs=None, **options):
    job = job_for(folder / "survey.toml", georeference=UNMEASURED)
    return run_survey(job, inputs or [folder], out, **options)


def detections(out):
    return [row for row in table(out / "candidates.csv") if row["tier"] == "detection"]


def changed_log(flight, tmp_path, change):
    folder = shutil.copytree(flight[0], tmp_path / "flight")
    heading, *rows = (folder / "imu_gps.txt").read_text().splitlines()
    cells = [row.split("\t") for row in rows]
    for n, row in enumerate(cells):
        change(n, row)
    (folder / "imu_gps.txt").write_text("\n".join([heading, *map("\t".join, cells)]))
    return folder


def test_the_mount_is_recovered_and_printed_as_a_config(flight, tmp_path):
    found = tomllib.loads("\n".join(fly(flight[0], tmp_path).alignment.settings))
    assert found["boresight_deg"] == pytest.approx(BORESIGHT_DEG, abs=0.1)
    assert found["time_offset_s"] == pytest.approx(-STAMP_DELAY_S, abs=0.005)
    assert (
        job_for(flight[0] / "survey.toml", georeference=found).stages[-1].lever_arm_m == LEVER_ARM_M
    )


def test_the_manuals_command_lists_each_object_once_and_the_mosaic_shows_it_there(flight, tmp_path):
    folder, truth = flight
    references = "--dark", folder / "darkReference.hdr", "--white", folder / "whiteReference.hdr"
    options = "--target", folder / "target.csv", "--fov", 12.2, "--ground", 250, "--out", tmp_path
    assert "boresight_deg = [0." in prismd("detect", folder, *references, *options).stdout
    apart = distances(truth, rows := detections(tmp_path))
    assert len(rows) == 12 and apart.min(1).max() < 1.5 * PIXEL_M
    sizes_cm = [float(rows[n]["size_cm"]) for n in apart.argmin(1)]
    assert sizes_cm == pytest.approx(np.resize([4, 2.8, 6], 12), abs=1.5)
    with rasterio.open(tmp_path / "orthomosaic.tif") as file:
        assert file.res[0] == pytest.approx(PIXEL_M, rel=0.05)
        green, seen, corner = file.read(2), file.read(4) > 0, file.xy(0, 0)
        rows, columns = np.indices(green.shape) * file.res[0]
        local = "+proj=aeqd +lon_0={} +lat_0={} +ellps=WGS84".format(*ORIGIN)
        place = Transformer.from_crs(file.crs.to_wkt(), local, always_xy=True)
    east, north = place.transform(corner[0] + columns.ravel(), corner[1] - rows.ravel())
    true = _Field(SimSurvey(bands=32)).reflectance(np.c_[north, east], [])[8].reshape(green.shape)
    tiles = [np.s_[y : y + 96, x : x + 96] for y in range(0, 768, 96) for x in range(0, 768, 96)]
    misses = []
    for tile in (each for each in tiles if seen[each].sum() == 96**2):  # by Lucas and Kanade
        terms = np.reshape([true[tile], *np.gradient(true[tile]), seen[tile]], (4, -1)).T
        gain, down, right, _ = np.linalg.lstsq(terms, green[tile].ravel() ** (1 / 0.7))[0]
        misses.append(np.hypot(down, right) / gain)
    assert len(misses) > 15 and max(misses) < 1


def test_a_receiver_that_drifts_still_gives_one_candidate_an_object(flight, tmp_path):
    def drift(n, row):
        row[3] = f"{float(row[3]) + 0.6 / 111_000 * np.sin(n / 350):.9f}"

    survey = fly(changed_log(flight, tmp_path, drift), tmp_path)
    rows = detections(tmp_path)
    assert len(rows) == 12 and survey.alignment.drift_m > 0.05
    assert (distances(flight[1], rows).min(0) < [float(row["error_m"]) for row in rows]).all()


def test_control_points_remove_the_receivers_bias(flight, tmp_path):
    def bias(_, row):
        row[4] = f"{float(row[4]) + 2 / 79_000:.9f}"

    folder, truth = changed_log(flight, tmp_path, bias), flight[1]
    fly(flight[0], tmp_path / "true")
    rows = detections(tmp_path / "true")[:3]
    places = truth[distances(truth, rows).argmin(0)]
    lines = [
        f"{r['file']}.hdr;{r['x']};{r['y']};{p[1]};{p[0]}"
        for r, p in zip(rows, places, strict=True)
    ]
    (control := tmp_path / "control.csv").write_text(
        "\n".join(["Markers", "File;X;Y;Lat;Lon", *lines])
    )
    assert "control points fit" in fly(folder, tmp_path / "out", control=control).alignment.summary
    assert distances(truth, detections(tmp_path / "out")).min(1).max() < 2 * PIXEL_M
    control.write_text(control.read_text().replace("Lat;Lon", "Lon;Lat"))
    with pytest.raises(InputError, match="line 3: that pixel is not within 30 m"):
        fly(folder, tmp_path / "out", control=control)


@pytest.mark.parametrize("column", [0, 3, 6, 8])
def test_one_bad_row_of_the_log_changes_nothing(flight, tmp_path, column):
    def spoil(n, row):
        if n == 400:
            row[column : column + 1] = [{0: "0.9", 3: "44.7707", 6: "17", 8: "0"}[column]]
            row[7] = row[7].replace(" 09:", " 11:") if column == 8 else row[7]

    fly(changed_log(flight, tmp_path, spoil), tmp_path)
    assert distances(flight[1], detections(tmp_path)).min(1).max() < 2 * PIXEL_M
    assert "<b>203 m²</b>examined" in (tmp_path / "report.html").read_text()


def test_without_overlap_it_says_so_and_loses_nothing(flight, tmp_path):
    survey = fly(flight[0], tmp_path, [flight[0] / "raw_0", flight[0] / "raw_1400"])
    assert survey.alignment.failed and "Could not align" in survey.warnings[-1]
    assert len(detections(tmp_path)) == sum(len(each.detections) for each in survey.files.values())


def test_featureless_ground_is_not_aligned_and_its_sightings_are_linked(tmp_path, monkeypatch):
    monkeypatch.setattr("prismd.sim.survey.np.tanh", lambda values: np.full_like(values, -0.9))
    write_survey(folder := tmp_path / "flight", SimSurvey(bands=32, objects=8))
    monkeypatch.undo()
    survey = fly(folder, tmp_path)
    assert survey.alignment.failed and "Could not align" in (tmp_path / "report.html").read_text()
    rows = detections(tmp_path)
    assert len(rows) == sum(len(each.detections) for each in survey.files.values()) > 8
    assert any(row["maybe_same_as"] for row in rows)
