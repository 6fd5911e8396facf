"""Another package's drivers, stages and methods, through every command."""

import json
import os
import subprocess
import sys
import tomllib

import numpy as np
import pytest
import tifffile

from prismd.sim.flight import Flight, SimFlight
from tests.support import blocks, prismd, save_cube, save_flight

QUIET = '[publish]\nendpoint = "ipc://pub"\n[view]\nenabled = false\n'
MORE = """
from msgspec.structs import replace
from prismd.messages import Detection, Frame
from prismd.pipeline.stage import StageSettings

class Mirror(StageSettings):
    drop_line: int = -1

    def build(self):
        return self

    def process(self, message):
        if not isinstance(message, Frame):
            yield message
        elif message.seq == self.drop_line:
            raise RuntimeError("no good")
        else:
            yield replace(message, data=message.data[::-1])

    def finish(self):
        return ()

class Rename(Mirror):
    def process(self, message):
        yield replace(message, label="new") if isinstance(message, Detection) else message
"""
FLIGHT = {"samples": 100, "bands": 40, "target_every_lines": 100}


@pytest.fixture(autouse=True)
def _installed(tmp_path, monkeypatch):
    """The manual's examples, and two stages that change what passes."""
    hotspot, sid = blocks("docs/architecture.md", "python")
    project, _, method = blocks("docs/architecture.md", "toml")
    groups = tomllib.loads(project + method)["project"]["entry-points"]
    groups["prismd.stages"] |= {"mirror": "more:Mirror", "rename": "more:Rename"}
    (info := tmp_path / "site/hotspot-1.dist-info").mkdir(parents=True)
    for name, text in ("hotspot", hotspot), ("sid", sid), ("more", MORE):
        (info.parent / f"{name}.py").write_text(text)
    (info / "METADATA").write_text("Name: hotspot\nVersion: 1\n")
    with (info / "entry_points.txt").open("w") as file:
        for name, entries in groups.items():
            print(f"[{name}]", *(f"{k} = {v}" for k, v in entries.items()), sep="\n", file=file)
    monkeypatch.setenv("PYTHONPATH", str(info.parent), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


def config(folder, *stages, driver=""):
    tables = "".join(f"[[sources.a.stages]]\n{each}\n" for each in stages)
    (folder / "rig.toml").write_text(f"{QUIET}[sources.a.driver]\n{driver}\n{tables}")


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def places(path):
    return [(each["x"], each["y"]) for each in rows(path / "detections.jsonl")]


def test_the_manuals_stage_runs_live_in_replay_and_on_files(tmp_path):
    (tmp_path / "rig.toml").write_text(blocks("docs/architecture.md", "toml")[1] + QUIET)
    prismd("run", "rig.toml", "--record", "ir.mcap")
    prismd("replay", "ir.mcap", "--speed", "max", "--out", "again")
    assert places(tmp_path / "again") == [(30.5 + n, 20.5) for n in range(5)]
    image = np.full((60, 80), 290, "f4")
    image[7, 50] = 400
    tifffile.imwrite("ir.tif", image)
    save_cube("cube.hdr", image[..., None])
    for out, command in enumerate(
        [("detect", "ir.tif"), ("detect", "cube.hdr"), ("replay", "cube.hdr")]
    ):
        prismd(*command, "--config", "rig.toml", "--out", out)
        assert places(tmp_path / str(out)) == [(50.5, 7.5)]


def test_the_manuals_method_runs_live_in_replay_and_on_files(tmp_path):
    flight = Flight(SimFlight(**FLIGHT))
    cube = flight.cube(300)
    cube[150:153, 40:43] = 10_000 * flight.target
    flight.cube = lambda _: cube
    header, target = save_flight(tmp_path, flight, 300)
    for command in "detect", "replay":
        prismd(command, header, "--target", target, "--method", "SID", "--out", command)
    stage = 'kind = "spectral"\nmethod = "sid"\ntargets = ["plastic.csv"]\n[log]\nfolder = "run"'
    config(tmp_path, stage, driver='kind = "envi-replay"\npath = "flight.hdr"')
    prismd("run", "rig.toml")
    for log in "detect/detections.jsonl", "replay/detections.jsonl", "run/detections-*":
        best = max(rows(next(tmp_path.glob(log))), key=lambda each: each["score"])
        assert (best["method"], best["box"]) == ("sid", [40, 150, 43, 153])
    p, q = cube[5, 9] / cube[5, 9].sum(), flight.target / flight.target.sum()
    expected = -np.log(((p - q) * np.log(p / q)).sum())
    assert tifffile.imread("detect/score.tif")[5, 9] == pytest.approx(expected, abs=1e-3)


def test_a_survey_runs_outside_stages_in_the_configs_order(tmp_path):
    header, _ = save_flight(tmp_path, Flight(SimFlight(**FLIGHT)), 300)
    spectral, mirror = (
        'kind = "spectral"\nmethod = "mf"\ntargets = ["plastic.csv"]',
        'kind = "mirror"',
    )
    for out, stages in {"before": (mirror, spectral), "after": (spectral, mirror)}.items():
        config(tmp_path, *stages, 'kind = "rename"')
        prismd("detect", header, "--config", "rig.toml", "--out", out)
        assert {each["label"] for each in rows(tmp_path / out / "detections.jsonl")} == {"new"}
        assert ",new," in (tmp_path / out / "candidates.csv").read_text()
    assert len(places(tmp_path / "after")) >= 3
    assert places(tmp_path / "before") == [(100 - x, y) for x, y in places(tmp_path / "after")]


def test_a_line_that_an_outside_stage_fails_on_is_not_examined(tmp_path):
    header, _ = save_flight(tmp_path, Flight(SimFlight(**FLIGHT)), 100)
    config(tmp_path, 'kind = "mirror"\ndrop_line = 40', 'kind = "spectral"')
    command = "-m", "prismd", "detect", header, "--config", "rig.toml", "--out", "out"
    subprocess.run([sys.executable, *command], check=True, capture_output=True)  # it logs its fault
    assert np.flatnonzero(np.isnan(tifffile.imread("out/score.tif")).any(1)).tolist() == [40]
    assert "no good" in rows(tmp_path / "out/gaps.jsonl")[0]["detail"]
