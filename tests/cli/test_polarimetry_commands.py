import json
import tomllib
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from prismd.cli.main import group
from prismd.errors import InputError
from prismd.pipeline.materials.priors import read_prior
from prismd.render.colours import colour_mapped, hues
from prismd.render.panels import faded, stokes_panels
from prismd.sim.grassland import Grassland
from tests.support import prismd, save_cube

CONFIGS = Path(__file__).parents[2] / "configs"
WHITE = "--white", CONFIGS / "calibrations/sim-white.hdr"
LEVELS = {0: 150, 45: 100, 90: 50, 135: 100}


def run(*arguments):
    """In this process, which has the kernels loaded."""
    app = group("prismd.cli.commands")
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False).output


def test_stokes_takes_a_mosaic_saved_as_rgb_and_writes_tiffs_and_pictures(tmp_path):
    mosaic = np.tile(np.array([[60, 110], [110, 160]], np.uint8), (20, 30))
    cv2.imwrite(str(tmp_path / "m.png"), np.dstack([mosaic] * 3))
    run("stokes", tmp_path / "m.png", "--dark", "10", "--out", tmp_path)
    assert_allclose(tifffile.imread(tmp_path / "dolp.tif"), np.full((40, 60), 0.5), atol=1e-5)
    assert cv2.imread(str(tmp_path / "aolp.png")).shape[0] > 40


def test_stokes_reads_angles_from_names_and_never_from_the_order(tmp_path):
    for angle, level in LEVELS.items():
        tifffile.imwrite(tmp_path / f"cam2_{angle}deg.tif", np.full((8, 8), level, np.uint16))
    images = sorted(tmp_path.glob("*.tif"))
    run("stokes", *images, "--out", tmp_path / "out")
    assert_allclose(tifffile.imread(tmp_path / "out/s1.tif"), 100)
    with pytest.raises(InputError, match="--angles"):
        run("stokes", *images[:3], "--out", tmp_path / "out")


def test_the_colours_of_aolp_close_into_a_circle():
    colours = colour_mapped(np.arange(181)[None], 0, 180, hues())[0].astype(int)
    assert abs(colours[0] - colours[-1]).max() <= 1
    assert np.linalg.norm(colours[:90] - colours[90:180], axis=1).min() > 100


def test_invalid_pixels_look_like_no_value():
    plane = np.tile(np.float32([np.nan, 0, 0.5, 1]), (2, 20))
    panels = stokes_panels(plane, plane, plane)
    for panel in *panels, faded(panels[2], plane):
        invalid, *valid = map(tuple, panel.image[0, :4])
        assert invalid == {"magenta": (255, 0, 255), "grey": (128, 128, 128)}[panel.legend.invalid]
        assert len({invalid, *valid}) == 4


def test_stokes_does_not_overwrite_its_input(tmp_path):
    cv2.imwrite(str(tmp_path / "s0.png"), np.ones((8, 8), np.uint8))
    with pytest.raises(InputError, match="overwrite"):
        run("stokes", tmp_path / "s0.png", "--out", tmp_path)


def test_register_prints_the_shift_and_writes_the_aligned_image(tmp_path):
    scene = Grassland(size=200).build().stokes(550)
    tifffile.imwrite(tmp_path / "a.tif", scene[10:, :-7])
    tifffile.imwrite(tmp_path / "b.tif", scene[:-10, 7:])
    shift = json.loads(
        run("register", tmp_path / "a.tif", tmp_path / "b.tif", "--out", tmp_path / "c.tif")
    )
    assert (shift["dx"], shift["dy"]) == pytest.approx((-7, 10), abs=0.01)
    assert_allclose(tifffile.imread(tmp_path / "c.tif")[:-12, 9:], scene[10:-12, 9:-7], atol=0.01)


def test_bands_prints_a_plan_with_the_union_of_the_targets_bands(tmp_path):
    view, nm = Grassland(size=128).build(), list(range(450, 701, 10))
    cube = save_cube(tmp_path / "sweep.hdr", np.dstack([*map(view.stokes, nm)]), {"wavelength": nm})
    targets = [f"--target={CONFIGS}/targets/sim-{name}.csv" for name in ("cloth", "green-plastic")]
    alone, other, both = (
        tomllib.loads(run("bands", cube, *each, "--polarised-nm", 705))["plan"][0]["wavelength_nm"]
        for each in (targets[:1], targets[1:], targets)
    )
    assert len(alone) == len(other) == 4
    assert both == sorted({*alone, *other})


def test_the_shipped_rig_finds_its_targets_and_a_capture_gives_their_prior(tmp_path):
    shipped = (CONFIGS / "sim-spectropolarimetric.toml").read_text()
    rig = shipped.replace('= "calibrations/', f'= "{CONFIGS}/calibrations/')
    rig = rig.replace('"targets/', f'"{CONFIGS}/targets/').replace("period_s = 1.0", "cycles = 1")
    (tmp_path / "rig.toml").write_text(
        f'{rig}\n[publish]\nendpoint = "ipc://{tmp_path}/pub"\n[view]\nenabled = false\n'
    )
    recording = tmp_path / "rig.mcap"
    prismd("run", tmp_path / "rig.toml", "--record", recording)
    prismd("replay", recording, "--speed", "max", "--out", tmp_path / "out")
    found = [*map(json.loads, (tmp_path / "out/detections.jsonl").read_text().splitlines())]
    truth = Grassland().build().truth
    assert [truth[int(each["y"]), int(each["x"])] for each in found] == [1, 1, 2, 2, 3, 3]

    x, y = int(found[2]["x"]), int(found[2]["y"])
    run(
        "prior", recording, *WHITE, "--box", x - 6, y - 6, x + 6, y + 6, "--out", tmp_path / "p.csv"
    )
    field, known = read_prior(tmp_path / "p.csv"), read_prior(CONFIGS / "targets/sim-cloth.csv")
    assert np.corrcoef(field.rows[:, 1], known.reflectance(field.rows[:, 0]))[0, 1] > 0.98
    assert "plan = [" in run("bands", recording, *WHITE, "--target", tmp_path / "p.csv")
    with pytest.raises(InputError, match="--white"):
        run("prior", recording, "--out", tmp_path / "p.csv")
