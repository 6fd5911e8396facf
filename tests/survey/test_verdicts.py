"""Learning from verdicts: in Python, in a survey and in a stream; and their file."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import prismd as library
from prismd.errors import InputError
from prismd.formats.verdicts import read_verdicts, save_verdicts, verdict_on
from prismd.messages import Detection, Frame, Sensor
from prismd.pipeline.spectral.stage import Spectral
from prismd.pipeline.spectral.verdicts import RecentLines
from prismd.web.results import ResultsBoard
from tests.support import prismd, save_cube
from tests.survey.flights import table

TRUE, FAINT, FALSE = [(20, 30), (50, 70), (80, 130)], (60, 170), [(30, 100), (70, 40), (15, 150)]


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """Objects so unlike the target that they are doubted, a faint one, and closer look-alikes."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("scene")
    cube, bands = rng.normal(1, 0.01, (200, 100, 32)).astype("f4"), np.linspace(0, np.pi, 32)
    sought, own, other = (np.cos(n * bands) for n in (1, 2, 3))
    for (x, y), fill in zip([*TRUE, FAINT], [1, 1, 1, 0.6], strict=True):
        cube[y, x] += fill * (0.05 * sought + 0.04 * own)
    for x, y in FALSE:
        cube[y, x] += 0.08 * sought + 0.03 * other
    np.savetxt(
        folder / "target.csv",
        np.c_[1:33, 1 + 0.1 * sought],
        delimiter=",",
        header="band,value",
        comments="",
    )
    return cube, folder / "target.csv", save_cube(folder / "cube.hdr", cube)


def order(detections):
    return [(int(d.x), int(d.y)) for d in sorted(detections, key=lambda d: -d.details["sigmas"])]


def test_true_ones_rise_false_ones_fall_and_none_is_removed(scene):
    cube, target, _ = scene
    plain = order(library.detect(cube, target).detections)
    learnt = order(
        library.detect(
            cube, target, verdicts=[(*TRUE[0], True), (*FALSE[0], False), (*FALSE[1], False)]
        ).detections
    )
    assert {*plain} == {*FALSE}
    assert learnt[0] in {*TRUE, FAINT} and {*learnt} == {*TRUE, FAINT, *FALSE}


def test_one_wrong_verdict_buries_no_true_object(scene):
    cube, target, _ = scene
    verdicts = [(*TRUE[0], True), (*TRUE[1], False), (*FALSE[0], False)]
    found = library.detect(cube, target, review_rate=1e-2, verdicts=verdicts).detections
    assert {*order(found)[:7]} == {*TRUE, FAINT, *FALSE}


@pytest.mark.parametrize("verdicts", [[(100, 0, True)], [(1, 2)], ["true"], [(np.nan, 1, True)]])
def test_bad_verdicts_are_refused(scene, verdicts):
    with pytest.raises(InputError, match="verdict"):
        library.detect(*scene[:2], verdicts=verdicts)


def test_a_stream_learns_from_examples_and_brings_in_what_was_under_the_threshold(scene):
    cube, target, _ = scene
    frames = [
        Frame(source="a", time_ns=0, seq=y, data=line, sensor=Sensor())
        for y, line in enumerate(cube)
    ]

    def run(**options):
        stage = Spectral(targets=[target], **options).build()
        results = [each for frame in frames for each in stage.process(frame)] + stage.finish()
        return [each for each in results if isinstance(each, Detection)]

    (recent := RecentLines(frames[0])).frames.extend(frames[1:])
    seen = next(each for each in run(review_rate=1e-4) if (int(each.x), int(each.y)) == TRUE[0])
    taught = run(examples=[(True, recent.contrast(seen).tolist())])
    assert {*order(taught)} - {*order(run())} >= {*TRUE[1:]}


def test_a_spreadsheets_verdicts_teach_a_survey_as_the_pages_do(scene, tmp_path):
    _, target, header = scene
    command = "detect", header, "--target", target, "--review", 0, "--out"
    prismd(*command, out := tmp_path / "out")
    ids = {(int(float(r["x"])), int(float(r["y"]))): r["id"] for r in table(out / "candidates.csv")}
    (given := tmp_path / "sheet.csv").write_text(
        f"Site 4\n\nVerdict;ID\nYES;{ids[TRUE[0]]}\n;;\nFALSE;{ids[FALSE[0]]}\nf;{ids[FALSE[1]]}"
    )
    prismd(*command, tmp_path / "given", "--verdicts", given)
    with (board := ResultsBoard(out)).following():
        while board.state("", 0)["problems"]:
            pass
        shutil.copy(given, out / "verdicts.csv")
    ranks = [
        [(r["id"], r["sigmas"], r["tier"], r["verdict"]) for r in table(f / "candidates.csv")]
        for f in (out, tmp_path / "given")
    ]
    assert ranks[0] == ranks[1]
    sure = [row for row in table(out / "candidates.csv") if row["tier"] == "detection"]
    assert {(int(float(r["x"])), int(float(r["y"]))) for r in sure} == {*TRUE, FAINT, *FALSE}
    assert "Verdicts so far: 2 false, 1 true." in (out / "report.html").read_text()
    prismd(*command, out)
    assert [row["id"] for row in table(out / "candidates.csv")] == [each[0] for each in ranks[0]]


def test_verdicts_are_kept_where_the_cubes_are_absent(scene, tmp_path):
    header = save_cube(tmp_path / "cube.hdr", scene[0])
    prismd("detect", header, "--out", out := tmp_path / "out")
    header.unlink()
    with (board := ResultsBoard(out)).following():
        while "teach nothing" not in str((state := board.state("", 0))["problems"]):
            pass
        key = state["rows"][0]["id"]
        assert board.card(key)["looks"][0]["crop"]
        board.judge(key, "true", "", "me")
    assert table(out / "candidates.csv")[0]["verdict"] == "true"


@settings(deadline=None, derandomize=True, max_examples=40)
@given(st.text(st.characters(exclude_categories=["Cs"]), max_size=20))
def test_any_note_comes_back_and_other_columns_are_kept(tmp_path_factory, note):
    (path := tmp_path_factory.mktemp("notes") / "verdicts.csv").write_text(
        "id,verdict,team\na,no,3\n"
    )
    save_verdicts(path, {"b": (said := verdict_on({"id": "b"}, "true", note, "me"))})
    found = read_verdicts(path)
    assert (found["a"]["verdict"], found["a"]["team"], found["b"]["note"]) == (
        "false",
        "3",
        said["note"],
    )


def test_verdicts_come_from_a_gis_and_an_unclear_one_is_named(tmp_path):
    features = [
        {"properties": {"id": "a", "verdict": True}},
        {"properties": {"id": "b", "verdict": None}},
    ]
    (path := tmp_path / "layer.geojson").write_text(json.dumps({"features": features}))
    assert {key: row["verdict"] for key, row in read_verdicts(path).items()} == {"a": "true"}
    for text, cause in (
        ("a,mine,1", "line 2: a verdict is"),
        ("a,true,2", "version 2"),
        ("a,t,\na,f,", "another"),
    ):
        (path := tmp_path / "verdicts.csv").write_text(f"id,verdict,version\n{text}\n")
        with pytest.raises(InputError, match=cause):
            read_verdicts(path)
