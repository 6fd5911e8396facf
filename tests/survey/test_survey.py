"""The survey job on simulated flights with known truth."""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice

import msgspec
import numpy as np
import pytest
import rasterio
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from pyproj import Transformer

from prismd.daemon.config import load_rig
from prismd.errors import InputError
from prismd.messages import Detection, Frame, Gap, Idle
from prismd.pipeline.stage import Chain
from prismd.sim.survey import START_S, SimSurvey, write_survey
from prismd.sim.survey_flight import PIXEL_M
from prismd.survey.candidates import Sighting, rank
from prismd.survey.candidates import name as give_names
from prismd.survey.files import File, list_files
from prismd.survey.findings import COLOURS, STATE, Findings
from prismd.survey.main import run_survey
from prismd.survey.survey import Site, Survey
from tests.support import job_for, prismd, save_cube
from tests.survey.flights import SMALL, distances, ground, needs_gdal, survey, table

SHARED = "candidates.csv", "candidates.gpx", "chance.csv", "coverage.geojson", "report.html"


def test_each_object_is_one_candidate_within_a_pixel_of_the_truth(flown):
    _, out, truth = flown
    rows = [row for row in table(out / "candidates.csv") if row["tier"] == "detection"]
    apart = distances(truth.objects[truth.objects[:, 2] > 0.4], rows)
    assert len(apart) >= 18
    assert apart.min(1).max() < PIXEL_M
    assert ((apart < 0.15).sum(1) == 1).all()
    assert distances(truth.objects, rows).min(0).max() < 0.15
    assert any(row["also_in"] for row in rows)
    seen = json.loads((out / "raw_0/detections.jsonl").read_text().splitlines()[0])
    assert seen["time_ns"] / 1e9 - START_S == pytest.approx(seen["y"] / 350, abs=0.08)


def test_dropped_lines_are_unexamined_unless_another_line_saw_them(flown, tmp_path):
    folder, out, truth = flown
    dropped, examined = ground(out, reason="dropped"), ground(out, status="examined")
    shown = shapely.contains_xy(dropped, *truth.dropped.T)
    assert (shown ^ shapely.contains_xy(examined, *truth.dropped.T)).all()
    assert shown.reshape(-1, 9)[:, 4].all()  # no other pass reaches the middle of a line
    run_survey(job_for(folder / "survey.toml", review=0), [folder / "raw_0"], tmp_path)
    assert ground(tmp_path, reason="dropped").area > ground(out, file="raw_0").area


def test_the_score_map_peaks_on_the_objects(flown):
    _, out, truth = flown
    with rasterio.open(out / "map.tif") as file:
        place = Transformer.from_crs(4326, file.crs.to_wkt(), always_xy=True)
        points = np.column_stack(place.transform(*truth.objects[truth.objects[:, 2] > 0.9, :2].T))
        assert min(file.sample(points)) > np.nanpercentile(file.read(1), 99)


@needs_gdal
def test_gdal_opens_every_geographic_output(flown):
    _, out, _ = flown
    count = len(table(out / "candidates.csv"))
    for name in (
        "candidates.geojson",
        "candidates.gpx",
        "coverage.geojson",
        "raw_0/detections.geojson",
    ):
        said = subprocess.run(["ogrinfo", "-so", "-al", out / name], capture_output=True, text=True)
        assert (said.returncode, said.stderr) == (0, "")
        assert "Extent: (19.4" in said.stdout
        assert f"Feature Count: {count}" in said.stdout or "candidates" not in name
    assert b"UTM zone 34N" in subprocess.check_output(["gdalinfo", out / "map.tif"])


def test_the_report_stands_alone_and_promises_no_safety(flown):
    _, out, _ = flown
    report = (out / "report.html").read_text()
    assert "No detection does not mean safe ground" in report
    assert "http://" not in report.replace("http-equiv", "") and "https://" not in report
    rows = table(out / "candidates.csv")
    assert report.count('class="card"') == report.count('<path class="target"') == len(rows)
    assert {row["tier"] for row in rows} == {"detection", "review"}


def test_the_estimated_chance_is_near_the_share_really_found(tmp_path):
    field = SimSurvey(
        **SMALL | {"lines": 900}, passes=1, objects=300, sizes_px=(0.06, 0.1, 0.15, 0.25, 0.4)
    )
    truth = write_survey(tmp_path / "flight", field).objects
    survey(tmp_path / "flight", tmp_path)
    areas = np.resize(field.sizes_px, len(truth))[truth[:, 2] > 0]
    truth, curve, rows = (
        truth[truth[:, 2] > 0],
        table(tmp_path / "chance.csv"),
        table(tmp_path / "candidates.csv"),
    )
    for column, tiers in (
        ("detected", ["detection"]),
        ("detected_or_in_review", ["detection", "review"]),
    ):
        found = distances(truth, [row for row in rows if row["tier"] in tiers]).min(1) < 2 * PIXEL_M
        fills, shares = np.array([(row["fill"], row[column]) for row in curve], float).T
        assert 0.2 < found.mean() < 0.8
        assert np.interp(areas, fills, shares).mean() == pytest.approx(found.mean(), abs=0.1)


def test_a_bad_file_is_reported_and_the_next_run_does_only_that_one(flown, tmp_path, capsys):
    folder, out = shutil.copytree(flown[0], tmp_path / "flight"), tmp_path / "results"
    (folder / "raw_400").write_bytes(b"x")
    with pytest.raises(InputError, match="raw_400: no whole line"):
        survey(folder, out)
    assert "These files were not examined" in (out / "report.html").read_text()
    assert ground(out, reason="not seen").area > 2 * ground(flown[1], reason="not seen").area
    shutil.copy(flown[0] / "raw_400", folder)
    capsys.readouterr()
    survey(folder, out)
    assert capsys.readouterr().out.count("done before") == 2
    resumed, whole = ([row["lon"] for row in table(f / "candidates.csv")] for f in (out, flown[1]))
    assert resumed == whole and ground(out, status="examined") == ground(
        flown[1], status="examined"
    )
    (folder / "target.csv").write_text((folder / "target.csv").read_text().replace("0.05", "0.06"))
    survey(folder, out)
    assert "done before" not in capsys.readouterr().out


def test_lost_navigation_and_a_cut_file_leave_ground_unexamined(flown, tmp_path):
    folder = shutil.copytree(flown[0], tmp_path / "flight")
    rows = (folder / "imu_gps.txt").read_text().splitlines(keepends=True)
    (folder / "imu_gps.txt").write_text("".join(rows[:250] + rows[330:]))
    os.truncate(folder / "raw_800", (folder / "raw_800").stat().st_size // 2)
    area = shapely.box(*ground(flown[1]).bounds).buffer(1e-4)
    (tmp_path / "area.geojson").write_text(shapely.to_geojson(area))
    survey(folder, out := tmp_path / "results", area=tmp_path / "area.geojson")
    assert "have no position" in (out / "report.html").read_text()
    assert any(not row["lon"] for row in table(out / "candidates.csv"))
    assert ground(out, reason="missing").area > 0.1 * ground(out, status="examined").area
    assert ground(out).area == pytest.approx(area.area, rel=1e-3)


def test_dask_gives_the_same_result_though_a_worker_is_killed(flown, tmp_path):
    distributed = pytest.importorskip("distributed")
    folder, out, _ = flown
    (held := tmp_path / "out/raw_400").mkdir(parents=True)
    os.mkfifo(
        pipe := held / f"{STATE}.part"
    )  # the first worker hangs here, with its work half done
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with ExitStack() as stack:
        thread = stack.enter_context(ThreadPoolExecutor(1))
        address = stack.enter_context(
            distributed.LocalCluster(n_workers=0, **local)
        ).scheduler_address

        def worker():
            command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-nanny"]
            command += ["--nthreads=1", "--no-dashboard", "--host=127.0.0.1", "--memory-limit=0"]
            started = stack.enter_context(
                subprocess.Popen([*command, f"--local-directory={tmp_path}"])
            )
            stack.callback(started.kill)
            return started

        first, running = (
            worker(),
            thread.submit(survey, folder, tmp_path / "out", scheduler=address),
        )
        while not (held / COLOURS).exists():
            assert first.poll() is None and not running.done(), running.result(0)
            time.sleep(0.02)
        first.kill()
        first.wait()
        pipe.unlink()
        worker()
        running.result()
    assert all(
        (tmp_path / "out" / name).read_bytes() == (out / name).read_bytes() for name in SHARED
    )


class Link:
    source, first_seq = "vnir", 0

    def wait(self, seconds):
        time.sleep(seconds)
        return True


def test_the_same_config_finds_the_same_places_live(flown):
    folder, _, truth = flown
    source = load_rig(folder / "survey.toml").sources["vnir"]
    chain, messages = Chain([stage.build() for stage in source.stages]), []
    for message in islice(sent := source.driver.messages(Link()), 5_000):
        messages += chain.process(message)
        if isinstance(message, Idle):
            break
    sent.close()
    rows = [{"lon": each.lon, "lat": each.lat} for each in messages if isinstance(each, Detection)]
    assert distances(truth.objects[truth.objects[:, 2] > 0.6], rows).min(1).max() < 2.5 * PIXEL_M
    gaps = [each for each in messages if isinstance(each, Gap) and each.reason == "dropped"]
    assert sum(gap.count for gap in gaps if gap.count < 100) == len(truth.dropped) // 9
    numbered = sum(isinstance(each, Frame) for each in messages) + sum(gap.count for gap in gaps)
    assert numbered == max(each.seq for each in messages if isinstance(each, Frame)) + 1


def test_raw_counts_need_no_references_and_the_results_say_how_the_light_was_found(flown, tmp_path):
    folder, calibrated, _ = flown
    done = prismd("detect", folder / "raw_0", "--target", folder / "target.csv", "--out", tmp_path)
    for text in done.stdout, (tmp_path / "report.html").read_text():
        assert "s vegetation, for uncalibrated data" in text
    raw, expected = (
        np.array([(d["x"], d["y"]) for d in map(json.loads, lines.read_text().splitlines())])
        for lines in (tmp_path / "detections.jsonl", calibrated / "raw_0/detections.jsonl")
    )
    assert (abs(raw - expected[:, None]).max(2).min(1) < 3).mean() >= 0.8


@needs_gdal
@pytest.mark.parametrize("rotation", ["", ", rotation=-31.7"])
def test_real_positions_agree_with_gdal_to_a_centimetre(data, tmp_path, rotation):
    hysu = data / "cubes/hysu"
    header = (hysu / "cube.hdr").read_text().replace("units=Meters", f"units=Meters{rotation}")
    (tmp_path / "cube.hdr").write_text(header)
    shutil.copy(hysu / "cube.raw", tmp_path)
    job = job_for(spectral={"targets": [hysu / "red-fabric.csv"]})
    run_survey(job, [tmp_path / "cube.hdr"], out := tmp_path / "out")
    rows = [
        f["properties"] for f in json.loads((out / "detections.geojson").read_text())["features"]
    ]
    rows += table(out / "candidates.csv")
    pixels = "\n".join(f"{row['x']} {row['y']}" for row in rows)
    for raster in tmp_path / "cube.raw", out / "score.tif":
        said = subprocess.check_output(
            ["gdaltransform", "-t_srs", "EPSG:4326", raster], input=pixels, text=True
        )
        assert distances(np.array(said.split(), float).reshape(-1, 3), rows).diagonal().max() < 0.01


def test_a_cube_without_positions_still_gets_a_report_and_its_name_stays_text(tmp_path):
    cube = np.random.default_rng(0).normal(1, 0.01, (60, 40, 12)).astype("f4")
    cube[20, 30] += np.linspace(0, 1, 12)
    header = save_cube(tmp_path / "=<b>.hdr", cube)
    (out := tmp_path / "out").mkdir()
    run_survey(job_for(), [header, header.with_suffix(".img")], out)
    best = table(out / "candidates.csv")[0]
    assert (best["x"], best["y"], best["lon"], best["file"]) == ("30.5", "20.5", "", "'=<b>")
    assert "=&lt;b&gt;" in (out / "report.html").read_text()
    assert not [*out.glob("*.geojson"), *out.glob("*.gpx")]


def test_a_loose_threshold_still_has_a_review_tier_below_it():
    options = job_for(spectral={"false_alarm_rate": 0.01}).options
    assert options.least_sigmas < options.sigmas - 0.5


def test_the_review_threshold_is_no_lower_than_what_a_file_left_out(flown):
    folder, out, _ = flown
    job = job_for(folder / "survey.toml", review=1_000)
    job.kept_for_review = 5
    found = msgspec.msgpack.decode((out / "raw_0" / STATE).read_bytes(), type=Findings)
    done = {}
    for file, sigmas in ("strong", 9), ("weak", 4):
        seen = [sighting(file, 10 * n, sigmas).detection for n in range(job.kept_for_review)]
        done[File(file, folder / "raw_0", out)] = msgspec.structs.replace(
            found, sightings=seen, pixel_m=None
        )
    joined = Survey(job, done, {}, Site(), out)
    assert (len(joined.left_out), joined.review_sigmas) == (0, 4)


def test_each_stage_keeps_its_own_saturation_and_the_typed_one_is_raw(flown, tmp_path):
    (config := tmp_path / "rig.toml").write_text(
        f'[[sources.a.stages]]\nkind = "calibrate"\ndark = "{flown[0]}/darkReference"\n'
        'saturation = 4000\n[[sources.a.stages]]\nkind = "spectral"\nsaturation = 1.5\n'
    )
    for typed, raw in ({}, 4000), ({"saturation": 3000}, 3000):
        job = job_for(config, spectral=typed)
        assert (job.stages[0].saturation, job.options.saturation) == (raw, 1.5)


def test_a_folder_is_its_cubes_with_or_without_headers_but_not_its_references(tmp_path):
    for name in ["a.hdr", "a.bil", "dark.hdr", "dark.raw", "raw_7", "site.tif", "notes.txt"]:
        (tmp_path / name).touch()
    aids = [tmp_path / "dark.raw", tmp_path / "site.tif"]
    assert [file.name for file in list_files([tmp_path], tmp_path / "out", aids=aids)] == [
        "a",
        "raw_7",
    ]


def test_lines_too_far_apart_to_touch_are_reported(flown, tmp_path):
    folder, out, _ = flown
    assert "went unseen" not in (out / "report.html").read_text()
    for name in "raw_0", "frameIndex_0.txt", "imu_gps.txt":
        (tmp_path / name).symlink_to(folder / name)
    (tmp_path / "raw_0.hdr").write_text(
        (folder / "raw_0.hdr").read_text().replace("= 2.5", "= 0.5")
    )
    job = job_for(spectral={"method": "rx"}, georeference={"fov_deg": 2, "ground_m": 250})
    run_survey(job, [tmp_path / "raw_0"], tmp_path / "out")
    assert "cm of ground went unseen" in (tmp_path / "out/report.html").read_text()


def sighting(file, east_m, sigmas, time_s=0, relative_m=0.1, label="", pixels=4):
    details = {"sigmas": sigmas} | ({"tier": "review"} if sigmas < 5 else {})
    place = {"lon": east_m / 111_319.5, "lat": 0, "error_m": 3, "x": 50 * east_m, "y": 0}
    seen = Detection(
        source="",
        time_ns=round(time_s * 1e9),
        seq=0,
        label=label,
        score=sigmas,
        box=(0, 0, 1, 1),
        pixels=pixels,
        details=details,
        **place,
    )
    return Sighting(file, seen, file, 0.02, relative_m)


def scores(candidates):
    return [[seen.detection.score for seen in each.sightings] for each in candidates]


def test_neighbours_in_one_pass_stay_apart_and_each_pairs_with_its_own_second_sighting():
    first = [sighting("a", 0, 9), sighting("a", 0.1, 8)]
    second = [sighting("b", *each) for each in ((0.03, 7), (0.13, 6), (0.01, 4), (50, 3.5))]
    candidates, left_out = rank(first + second, review=1)
    give_names(candidates, [])
    assert (scores(candidates), scores(left_out)) == ([[9, 7], [8, 6], [4]], [[3.5]])
    assert [each.name for each in candidates] == ["D001", "D002", "R001"]


def test_a_pass_is_told_by_time():
    assert len(rank([sighting("a", 0, 9, 10), sighting("b", 0.1, 8, 10.3)], 0)[0]) == 2
    assert len(rank([sighting("a", 0, 9, 10), sighting("a", 0.1, 8, 14)], 0)[0]) == 1


@pytest.mark.parametrize("doubt", [{"label": "other"}, {"pixels": 400}, {"relative_m": 3}])
def test_in_doubt_both_are_kept_and_linked(doubt):
    (one, other), _ = rank([sighting("a", 0, 9), sighting("b", 0.05, 8, **doubt)], 0)
    assert (one.linked, other.linked) == ([other], [one])


@settings(deadline=None, derandomize=True, max_examples=40)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.floats(0, 1), st.floats(3, 9)), max_size=30))
def test_no_sighting_is_lost_and_no_two_of_one_pass_are_joined(seen):
    sightings = [sighting(*each) for each in seen]
    listed, left_out = rank(sightings, 2)
    give_names(listed, [])
    groups = [each.sightings for each in listed + left_out]
    assert sorted(id(each) for group in groups for each in group) == sorted(map(id, sightings))
    assert all(len({each.file for each in group}) == len(group) for group in groups)
    assert len({each.id for each in listed}) == len({each.name for each in listed}) == len(listed)
