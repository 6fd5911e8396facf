"""`prismd check` refuses the rigs that `prismd run` would."""

import re
import tomllib

import pytest

from prismd.cli.shipped import FOLDER
from prismd.daemon.config import Rig
from prismd.errors import InputError
from prismd.pipeline.stage import Expecting, check_fit
from prismd.settings import installed, validated
from tests.support import prismd

SOURCES = {
    path.stem[4:]: next(iter(tomllib.loads(path.read_text())["sources"].values()))
    for path in FOLDER.glob("sim-*.toml")
}
STAGES = {stage["kind"]: stage for _, each in sorted(SOURCES.items()) for stage in each["stages"]}
STAGES["map-grid"] = {"kind": "map-grid", "crs": "EPSG:4326", "transform": [1, 0, 0, 0, 1, 0]}


def built(rig, *stages):
    tables = [STAGES[each] if isinstance(each, str) else each for each in stages]
    given = {"sources": {"a": SOURCES[rig] | {"stages": tables}}}
    source = validated(Rig, given, FOLDER / "rig.toml").sources["a"]
    return source.driver.sensor(), [each.build() for each in source.stages]


def test_every_built_in_stage_states_what_it_takes():
    assert {*STAGES} == installed("prismd.stages").names
    assert all(isinstance(stage, Expecting) for stage in built("pushbroom", *STAGES)[1])


@pytest.mark.parametrize(
    ("rig", "stages", "cause"),
    [
        ("polarisation-camera", ["spectral"], "needs pushbroom lines, not mosaic"),
        ("polarisation-camera", ["georeference", "map-grid", "register"], "needs images"),
        ("polarisation-camera", ["stokes", "calibrate"], "put it first"),
        ("polarisation-camera", ["stokes", "materials"], "needs a plan"),
        ("polarisation-camera", ["dual-band"], "use the dual-band driver"),
        ("pushbroom", ["spectral", "stokes"], "not pushbroom lines"),
        ("pushbroom", ["calibrate"], "reflectance already"),
        ("pushbroom", ["dual-band"], "needs images"),
        ("pushbroom", ["yolo"], "no usable i0"),
        ("pushbroom", [{"kind": "georeference", "ground_m": 0}], "needs fov_deg"),
        ("dual-band", ["stokes"], "three or more analyser angles"),
        ("dual-band", ["dual-band", "spectral"], "not planes"),
        ("spectropolarimetric", ["register", "stokes", "materials"], "needs reflectance"),
        ("spectropolarimetric", ["calibrate", {"kind": "stokes"}, "materials"], "needs a plan"),
        ("spectropolarimetric", [{"kind": "register", "reference": 13}], "only 13 images"),
    ],
)
def test_stages_that_do_not_fit_are_refused_before_the_first_frame(rig, stages, cause):
    with pytest.raises(InputError, match=cause):
        check_fit(*built(rig, *stages))


def test_the_command_refuses_a_mosaic_camera_with_a_spectral_stage(tmp_path):
    text = (FOLDER / "sim-polarisation-camera.toml").read_text()
    (tmp_path / "rig.toml").write_text(
        re.split(r"\[\[", text)[0] + '[[sources.road.stages]]\nkind = "spectral"'
    )
    assert "pushbroom lines" in prismd("check", tmp_path / "rig.toml", status=2).stderr
