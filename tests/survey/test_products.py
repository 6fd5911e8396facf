"""What a survey hands over, and what it does to the folder that it writes to."""

import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
import shapely
import spectral
from mgrs import MGRS
from pyproj import Transformer

import prismd as library
from prismd.errors import InputError
from prismd.sim.survey import SimSurvey, write_survey
from prismd.survey.findings import read_scores
from prismd.survey.main import run_survey
from tests.support import job_for, prismd, save_cube
from tests.survey.flights import SMALL, distances, ground, needs_gdal, survey, table


@pytest.fixture
def copies(flown, tmp_path):
    return shutil.copytree(flown[0], tmp_path / "flight"), shutil.copytree(
        flown[1], tmp_path / "out"
    )


def unexamined_m2(out):
    features = json.loads((out / "coverage.geojson").read_text())["features"]
    return sum(f["properties"]["area_m2"] for f in features if f["properties"]["reason"])


@needs_gdal
def test_gdal_reads_every_product(flown, tmp_path):
    survey(flown[0], tmp_path, compare=flown[1], strips=True)
    rasters = [*tmp_path.rglob("*.tif"), *tmp_path.glob("raw_0/*.raw")]
    vectors = [f for kind in ("geojson", "kml", "gpx", "csv") for f in tmp_path.glob(f"*.{kind}")]
    assert (len(rasters), len(vectors)) == (8, 11)
    for command in *(["gdalinfo", f] for f in rasters), *(["ogrinfo", "-al", f] for f in vectors):
        said = subprocess.run(command, capture_output=True, text=True)
        assert (said.returncode, said.stderr) == (0, "")
        assert "LAYOUT=COG" in said.stdout or command[-1].name != "orthomosaic.tif"
    best = table(tmp_path / "candidates.csv")[0]
    x, y, folder = int(float(best["x"])), int(float(best["y"])), tmp_path / best["file"]
    place = spectral.open_image(folder / "positions.hdr")[y, x]
    assert distances(np.array([place]), [best])[0, 0] < 0.02
    taken = library.read_spectrum(f"{tmp_path}/spectra.csv#{best['name']}")
    calibrated = spectral.open_image(folder / "calibrated.hdr")
    own = np.interp(taken.wavelength_nm, calibrated.bands.centers, calibrated[y, x])
    assert taken.value == pytest.approx(own, abs=1e-4)


def test_grid_references_and_outlines_agree_with_longitude_and_latitude(flown):
    rows = table(flown[1] / "candidates.csv")
    utm = Transformer.from_crs(32634, 4326, always_xy=True)
    (cluster,) = json.loads((flown[1] / "clusters.geojson").read_text())["features"]
    for row in rows:
        places = [
            utm.transform(row["easting"], row["northing"]),
            MGRS().toLatLon(row["mgrs"])[::-1],
        ]
        assert (distances(np.array(places, float), [row])[:, 0] < [0.01, 1.5]).all()
        assert (
            shapely.contains_xy(shapely.geometry.shape(cluster["geometry"]), *places[0])
            or not row["cluster"]
        )
    seen = table(flown[1] / "sightings.csv")
    assert sum(int(row["sightings"]) for row in rows) == sum(bool(each["id"]) for each in seen)


def test_the_chance_is_mapped_lower_in_shade_and_as_none_in_gaps(flown):
    _, out, _ = flown
    with (
        rasterio.open(out / "chance.tif") as file,
        rasterio.open(out / "orthomosaic.tif") as mosaic,
    ):
        place = Transformer.from_crs(4326, file.crs.to_wkt(), always_xy=True)
        gap = max(shapely.get_parts(ground(out, reason="dropped")), key=lambda each: each.area)
        assert not next(file.sample([place.transform(*gap.point_on_surface().coords[0])])).any()
        chance, green = file.read(1), mosaic.read(2)[::4, ::4]
    assert (
        0 < chance[(chance > 0) & (green < 70)].mean() < chance[(chance > 0) & (green > 150)].mean()
    )


@pytest.mark.parametrize("how", ["damaged", "deleted"])
def test_a_lost_outer_file_is_unexamined_ground_that_the_plan_flies_over(flown, copies, how):
    folder, out = copies
    if how == "damaged":
        (folder / "raw_800").write_bytes(b"")
        with pytest.raises(InputError):
            survey(folder, out)
    else:
        for path in folder.glob("*_800*"):
            path.unlink()
        survey(folder, out)
    assert unexamined_m2(out) > unexamined_m2(flown[1]) + 8
    assert not (out / "raw_800").exists()
    items = json.loads((out / "refly.plan").read_text())["mission"]["items"]
    assert {each["command"] for each in items} == {16, 178}
    lat, lon, height_m = np.array([each["params"][4:] for each in items[1:]]).T
    assert height_m == pytest.approx(30, abs=0.5)
    legs = shapely.linestrings(np.c_[lon, lat].reshape(-1, 2, 2))
    reflown = shapely.union_all(shapely.buffer(legs, 1.2 / 79_000))
    lost = ground(flown[1], status="examined") - ground(out, status="examined")
    assert (lost - reflown).area < 0.03 * lost.area


def test_ground_outside_the_site_is_not_counted(flown, tmp_path):
    site = ground(flown[1], status="examined").centroid.buffer(1e-5)
    (area := tmp_path / "site.geojson").write_text(shapely.to_geojson(site))
    survey(flown[0], tmp_path, area=area)
    assert ground(tmp_path).area == pytest.approx(site.area, rel=0.01)


def test_a_cut_file_is_in_the_last_lines_and_at_the_top_of_the_report(tmp_path):
    header = save_cube(
        tmp_path / "cut.hdr", np.random.default_rng(0).normal(1, 0.01, (300, 40, 12))
    )
    os.truncate(tmp_path / "cut.img", 21 * 40 * 12 * 8)
    warning = "279 of its 300 lines (93%) were not examined"
    assert warning in prismd("detect", header, "--out", tmp_path).stderr.splitlines()[-1]
    report = (tmp_path / "report.html").read_text()
    assert warning in report.split("<h2>")[0]
    assert not re.search("target|Grey|magenta", report.split("</style>")[1])


def test_candidates_keep_their_ids_and_names_when_the_settings_change(flown, copies):
    folder, out = copies
    run_survey(job_for(folder / "survey.toml", spectral={"method": "ace"}), [folder], out)
    before, after = (
        [row for row in table(each / "candidates.csv") if row["tier"] == "detection"]
        for each in (flown[1], out)
    )
    apart = distances(np.array([(row["lon"], row["lat"]) for row in after], float), before)
    same = [
        (row, before[n.argmin()]) for row, n in zip(after, apart, strict=True) if n.min() < 0.05
    ]
    assert len(same) > 10 and any(new["rank"] != old["rank"] for new, old in same)
    assert all((new["id"], new["name"]) == (old["id"], old["name"]) for new, old in same)


def test_a_later_flight_tells_gone_from_not_covered(flown, tmp_path):
    _, earlier, truth = flown
    features = json.loads((earlier / "candidates.geojson").read_text())["features"]
    sure = [f["properties"] for f in features if f["properties"]["tier"] == "detection"]
    middle = ground(earlier, status="examined").centroid
    new, *kept = sorted(sure, key=lambda row: row["file"])
    gone = new | {"name": "D900", "lon": middle.x - 1e-5, "lat": middle.y - 5e-6}
    assert distances(truth.objects, [gone]).min() > 0.3
    rows = [*kept, gone, gone | {"name": "D901", "lat": middle.y + 1e-3}]
    shifted = [{"properties": row | {"lon": row["lon"] + 2e-5, "error_m": 3}} for row in rows]
    (tmp_path / "candidates.geojson").write_text(json.dumps({"features": shifted}))
    survey(flown[0], tmp_path / "out", compare=tmp_path)
    changes = [
        (r["change"], r["name"], r["earlier_name"]) for r in table(tmp_path / "out/changes.csv")
    ]
    assert changes[:3] == [
        ("new", new["name"], ""),
        ("gone", "", "D900"),
        ("not covered this time", "", "D901"),
    ]
    assert sorted(changes[3:]) == sorted(("unchanged", row["name"], row["name"]) for row in kept)


def test_a_run_leaves_nothing_of_the_one_before_but_what_users_made(copies):
    folder, out = copies
    (out / "raw_0/notes.txt").write_text("mine")
    (out / "candidates.csv").write_text("edited")
    run_survey(job_for(), [folder / "raw_0"], out)
    left = {str(path.relative_to(out)) for path in out.rglob("[!.]*") if path.is_file()}
    assert left == {
        *("raw_0/notes.txt", "candidates-edited-1.csv", "candidates.csv", "sightings.csv"),
        *("spectra.csv", "report.html", "detections.jsonl", "gaps.jsonl", "score.tif"),
    }
    assert not (out / "raw_400").exists()


def test_a_run_that_fails_neither_loses_earlier_results_nor_shows_them_as_its_own(flown, copies):
    folder, out = copies
    with pytest.raises(InputError):
        run_survey(job_for(), [folder / "target.csv"], out)
    assert [path.name for path in out.glob("[!.]*")] == ["earlier-run"]
    assert (out / "earlier-run/report.html").read_bytes() == (flown[1] / "report.html").read_bytes()
    survey(folder, out)
    assert not (out / "earlier-run").exists()


def test_results_without_a_manifest_are_replaced_too(copies):
    folder, out = copies
    known = re.compile(
        r"report|map|cover|candidates\.(csv|g)|chance\.csv|raw_|score|gaps|detections"
    )
    for path in [each for each in out.rglob("*") if not known.match(each.name)]:
        path.unlink()
    run_survey(job_for(), [folder / "raw_0"], out)
    assert not [*out.glob("raw_*"), *out.glob("*.gpx")]


def test_resuming_trusts_no_damaged_file(flown, tmp_path, capsys):
    survey(flown[0], tmp_path)
    with (tmp_path / "raw_0/score.tif").open("r+b") as file:
        file.seek(50_000)
        file.write(b"damage")
    (tmp_path / "raw_400/detections.jsonl").write_text("")
    survey(flown[0], tmp_path)
    assert capsys.readouterr().out.count("done before") == 2
    for name in "raw_0/score.tif", "raw_400/detections.jsonl":
        assert (tmp_path / name).read_bytes() == (flown[1] / name).read_bytes()


def test_no_input_and_no_file_of_a_user_is_replaced(copies, tmp_path):
    folder, out = copies
    with pytest.raises(InputError, match="geojson is an input"):
        survey(folder, out, area=out / "coverage.geojson")
    with pytest.raises(InputError, match="tif is an input"):
        run_survey(job_for(), [out / "map.tif"], out)
    (tmp_path / "orthomosaic.tif").write_text("from another program")
    with pytest.raises(InputError, match="prismd did not write"):
        survey(folder, tmp_path)
    for name in "imu_gps.txt", "target.csv":
        said = prismd(
            "spectrum", folder / "raw_0", "--pixel", "3,3", "--out", folder / name, status=2
        )
        assert "change --out" in said.stderr


def test_a_false_alarm_in_raw_counts_can_be_rejected(flown, tmp_path):
    folder, out, _ = flown
    best, config = table(out / "candidates.csv")[0], ("--config", folder / "survey.toml")
    cube, confuser = folder / best["file"], tmp_path / "confuser.csv"
    for _ in range(2):
        prismd("spectrum", cube, *config, "--pixel", f"{best['x']},{best['y']}", "--out", confuser)
    assert library.read_spectrum(confuser).value.max() < 1
    run_survey(job_for(config[1], spectral={"reject": [confuser]}), [cube], tmp_path / "out")
    at = int(float(best["y"])), int(float(best["x"]))
    before, after = (read_scores(each)[at] for each in (out / best["file"], tmp_path / "out"))
    assert after < before / 4


def test_replay_takes_the_lens_from_the_header(flown, tmp_path):
    folder, _, truth = flown
    text = re.sub(r"focal_length_mm.*\npixel_pitch.*\n", "", (folder / "survey.toml").read_text())
    (config := shutil.copytree(folder, tmp_path / "f") / "survey.toml").write_text(text)
    said = prismd("replay", folder / "raw_0", "--config", config, "--speed", "max").stdout
    assert np.median(distances(truth.objects, [*map(json.loads, said.splitlines())]).min(0)) < 0.05


def test_a_crowds_marks_each_have_a_label_of_their_own_and_names_stay_text(tmp_path):
    write_survey(folder := tmp_path / "flight", SimSurvey(**SMALL, objects=250))
    (target := tmp_path / "<i>&.csv").write_text((folder / "target.csv").read_text())
    run_survey(
        job_for(folder / "survey.toml", spectral={"targets": [target]}),
        [folder],
        tmp_path,
        site="<b>",
    )
    report = (tmp_path / "report.html").read_text()
    assert "Survey report: &lt;b&gt;" in report and "<i>&" not in report and "2026-05-12" in report
    marks = [
        re.findall(r'"#(\w+)" class="mark[^>]*translate(.*?)"', each)
        for each in report.split("<svg")
    ]
    assert all(len({place for _, place in each}) == len(each) for each in marks)
    names = sorted(name for each in marks for name, _ in each)
    assert len(names) > 200 and names == sorted(re.findall(r'class="card" id="(\w+)"', report))
    assert re.search(r"target in [1-5]\d% light", report)
    kml = ElementTree.parse(tmp_path / "candidates.kml")
    assert kml.findtext(".//{*}description").startswith("&lt;i&gt;&amp;, detection")
