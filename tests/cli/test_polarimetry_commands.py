import json
import struct
import tomllib
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from prismd.cli.main import group
from prismd.errors import InputError
from prismd.formats.images import read_raw
from prismd.formats.polarisation import has_bayer_pattern, has_quadrants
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


def lit(angle):
    """A textured scene with a DoLP of 0.5 at 30°, through an analyser."""
    y, x = np.mgrid[:32, :40]
    level = 4_000 + 20 * x + 10 * y
    return (level * (1 + 0.5 * np.cos(np.radians(2 * angle - 60)))).round().astype("u2")


@pytest.mark.parametrize("form", ["pages", "quadrants", "Sony's quadrants", "raw", "named raw"])
def test_stokes_takes_pages_quadrants_and_frames_without_a_header(tmp_path, form):
    a, b, c, d = map(lit, (90, 45, 135, 0) if "Sony" in form else LEVELS)
    path, options = tmp_path / "a.tif", []
    if form == "pages":
        tifffile.imwrite(path, [a, b, c, d], photometric="minisblack")
        with pytest.raises(InputError, match="--angles of its 4 pages"):
            run("stokes", path, "--out", tmp_path)
        options = ["--angles", "0,45,90,135"]
    elif "quadrants" in form:
        tifffile.imwrite(path, np.block([[a, b], [c, d]]))
    else:
        path = tmp_path / ("a.raw" if form == "raw" else "a_40x32.raw")
        np.tile([[c[0, 0], b[0, 0]], [d[0, 0], a[0, 0]]], (16, 20)).tofile(path)
        with pytest.raises(InputError, match="not one frame of 41x32"):
            run("stokes", path, "--size", "41x32", "--out", tmp_path)
        options = ["--size", "40x32"] * (form == "raw")
    run("stokes", path, *options, "--out", tmp_path)
    for name, value in ("dolp", 0.5), ("aolp", np.pi / 6):
        assert_allclose(tifffile.imread(tmp_path / f"{name}.tif"), np.full((32, 40), value), 2e-3)


def test_stokes_asks_for_the_pattern_of_a_colour_mosaic(tmp_path):
    wall = np.tile(np.kron([[180, 80], [80, 20]], np.ones((2, 2))), (8, 8)).astype("u1")
    cv2.imwrite(str(path := tmp_path / "a.png"), wall)
    with pytest.raises(InputError, match="--bayer RGGB"):
        run("stokes", path, "--out", tmp_path)
    assert "saturated" in run("stokes", path, "--layout", "mosaic", "--out", tmp_path)
    run("stokes", path, "--bayer", "RGGB", "--out", tmp_path)
    assert tifffile.imread(tmp_path / "dolp.tif").max() < 1e-5


def test_real_scenes_show_their_layout(data):
    for path in data.glob("mosaics/*.*"):
        assert not has_quadrants(read_raw(path)) and not has_bayer_pattern(read_raw(path))
    for folder in data.glob("four-angle/*"):
        images = [np.atleast_3d(read_raw(path))[..., 0] for path in sorted(folder.iterdir())]
        assert has_quadrants(np.block([images[:2], images[2:]]))


def test_stokes_refuses_a_huge_picture_by_its_header(tmp_path):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">IIB4x", 20_000, 20_000, 8))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
    with pytest.raises(InputError, match="crop it"):
        run("stokes", tmp_path / "a.png", "--out", tmp_path)
