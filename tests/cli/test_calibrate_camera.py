import re

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose

import prismd
from prismd.errors import InputError
from prismd.formats.camera_calibration import read_calibration
from prismd.pipeline.polarimetry.stage import StokesSettings
from prismd.sim.bench import bench
from tests.cli.test_polarimetry_commands import run
from tests.drivers.described import Described, connect
from tests.drivers.rigs import driver, first

RIG = """
[sources.lab.driver]
{driver}
[sources.lab.driver.camera]
kind = "sim"
layout = "mosaic"
bits = 12
black_level = 100
exposure_us = 10_000
scene = {{ kind = "sim-polariser", dolp = 0.05, size = [32, 48] }}
mosaic = {{ gain_error = 0.02, angle_error_deg = 1, extinction_ratio = 100, dark_error = 5 {more} }}
"""
MOTORISED = """kind = "plan"
plan = [{ analyser_deg = 0 }]
optics = [{ kind = "ell14", port = "sim://ell14" }]"""


@pytest.fixture(autouse=True)
def fresh_bench():
    bench.cache_clear()
    yield
    bench.cache_clear()


def frame_of(dolp, aolp_deg, **mosaic):
    """From the same camera as the rig's, without noise."""
    bench.cache_clear()
    scene = {"kind": "sim-polariser", "dolp": dolp, "angle_deg": aolp_deg, "size": (32, 48)}
    camera = {"kind": "sim", "layout": "mosaic", "bits": 12, "black_level": 100}
    camera |= {"scene": scene | {"noise": 0}, "mosaic": {"dark_error": 5} | mosaic}
    return first(1, driver(kind="camera", camera=camera))[0]


def worst(dolp, aolp, true_dolp, true_deg):
    return abs(dolp - true_dolp).max(), abs((np.rad2deg(aolp) - true_deg + 90) % 180 - 90).max()


@pytest.mark.parametrize(("rig", "bayer"), [('kind = "camera"', None), (MOTORISED, "RGGB")])
def test_calibration_brings_every_pixel_within_the_goal(tmp_path, rig, bayer):
    more, out = f', bayer = "{bayer}"' if bayer else "", tmp_path / "camera.npz"
    (tmp_path / "rig.toml").write_text(RIG.format(driver=rig, more=more))
    said = run(
        "calibrate-camera", tmp_path / "rig.toml", "--steps", 6, "--frames", 16, "--out", out
    )
    assert ("Turn the polariser to 30°" in said) == (rig != MOTORISED)
    assert f"residual error {read_calibration(out).residual:.2%}" in said
    stage = StokesSettings(calibration=out, colour=True, planes=("dolp", "aolp")).build()
    for light in (0.3, 10), (0.6, 75), (0.95, 140):
        frame = frame_of(*light, bayer=bayer)
        before, after = prismd.stokes(frame.data, bayer=bayer, dark=100), next(stage.process(frame))
        assert np.greater(worst(before.dolp, before.aolp, *light), (0.02, 0.6)).all()
        assert np.less(worst(*np.split(after.data, 2), *light), (0.005, 0.3)).all()
    tifffile.imwrite(tmp_path / "frame.tif", frame.data)
    run("stokes", tmp_path / "frame.tif", "--calibration", out, "--out", tmp_path)
    assert_allclose(tifffile.imread(tmp_path / "dolp.tif"), 0.95, atol=0.005)


class Camera:
    """Malus's law for each pixel, apart from the simulator. Its corners are dim."""

    def __init__(self, shape=(24, 852)):
        self.random = random = np.random.default_rng(0)
        self.deg = np.tile([[91.5, 44], [136, -2]], np.array(shape) // 2) + random.normal(
            0, 1, shape
        )
        self.gain = random.normal(1, 0.02, shape) * np.linspace(1, 0.5, shape[1])
        self.contrast, self.dark = random.uniform(0.85, 0.95, shape), random.uniform(50, 70, shape)
        self.gain[5, 7], self.dark[15, 40] = 0, 4095

    def frame(self, s0, dolp=0.0, deg=0.0):
        light = s0 / 2 * (1 + dolp * self.contrast * np.cos(np.deg2rad(2 * (self.deg - deg))))
        return (self.dark + self.gain * light).round().clip(0, 4095).astype("u2")

    def save(self, folder, angles=(0, 22.5, 45, 90, 135, 157.5), named=lambda deg: deg):
        """The lamp drifts, the polariser is uneven, and the flat is polarised."""
        sheet = np.linspace(0.8, 1, self.deg.shape[1])
        (folder / "dark").mkdir(parents=True)
        cv2.imwrite(str(folder / "dark/1.png"), self.frame(0))
        cv2.imwrite(str(folder / "flat.png"), self.frame(3_000, 0.05))
        for deg in angles:
            frame = self.frame(self.random.uniform(2_500, 3_500) * sheet, 1, deg)
            cv2.imwrite(str(folder / f"cam2_{named(deg)}deg.png"), frame)
        return folder


def test_a_genicam_camera_is_calibrated_as_a_person_follows_the_prompts(tmp_path, monkeypatch):
    device = connect(monkeypatch, Described("standard"))
    camera, out = Camera((64, 64)), tmp_path / "camera.npz"

    def follow(task):
        angles = [*map(float, re.findall(r"(\d+)°", task))]
        device.image = camera.frame(0 if "Cover" in task else 3_000, len(angles), sum(angles))

    monkeypatch.setattr("builtins.input", follow)
    (tmp_path / "rig.toml").write_text(
        '[sources.lab.driver]\nkind = "camera"\n'
        'camera = { kind = "genicam", layout = "mosaic", pixel_format = "Mono12" }'
    )
    run("calibrate-camera", tmp_path / "rig.toml", "--steps", 4, "--frames", 2, "--out", out)
    result = prismd.stokes(camera.frame(3_000, 0.6, 30), calibration=out)
    assert np.nanmax(abs(result.dolp - 0.6)) < 0.005


@pytest.fixture
def calibrated(tmp_path):
    camera, out = Camera(), tmp_path / "camera.npz"
    run("calibrate-camera", camera.save(tmp_path / "frames"), "--out", out)
    return camera, out


@pytest.mark.parametrize("method", ["adaptive", "bilinear", "half"])
def test_files_calibrate_despite_a_poor_lamp_and_dead_pixels_are_masked(calibrated, method):
    camera, path = calibrated
    result = prismd.stokes(camera.frame(3_000, 0.6, 30), calibration=path, method=method)
    valid = np.isfinite(result.dolp)
    assert 2 <= (~valid).sum() <= 32
    assert np.less(worst(result.dolp[valid], result.aolp[valid], 0.6, 30), (0.003, 0.15)).all()
    assert np.ptp(result.s0[valid]) < 0.02 * np.nanmean(result.s0)


def test_a_calibration_is_refused_where_it_does_not_hold(calibrated):
    camera, path = calibrated
    frame = camera.frame(200)
    for image, options in (
        (frame[:12], {}),
        (frame.astype("u1"), {}),
        ([frame] * 4, {}),
        (frame, {"bayer": "RGGB"}),
        (frame, {"angles_deg": [0, 45, 90, 135]}),
        (frame, {"dark": 64}),
        (frame, {"flip": "x"}),
    ):
        with pytest.raises(InputError, match=r"calibration (is for|takes no)"):
            prismd.stokes(image, calibration=path, **options)


def test_a_damaged_or_newer_file_is_refused_and_none_is_replaced(calibrated, tmp_path):
    camera, path = calibrated
    with pytest.raises(InputError, match="new file"):
        run("calibrate-camera", tmp_path / "frames", "--out", path)
    whole = path.read_bytes()
    for damaged in b"", whole[:-100], whole[:9_000] + b"junk" + whole[9_004:]:
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="not a whole file"):
            read_calibration(path)
    np.savez(path, version=2)
    with pytest.raises(InputError, match="version 2"):
        prismd.stokes(camera.frame(200), calibration=path)


@pytest.mark.parametrize(
    ("options", "replaced", "cause"),
    [
        ({"named": lambda deg: 180 - deg}, {}, "zero and direction"),
        ({"named": lambda deg: deg + 20}, {}, "zero and direction"),
        ({"named": lambda deg: {45: 90, 90: 45}.get(deg, deg)}, {}, "Malus"),
        ({"angles": (0, 60, 120, 180)}, {}, "four or more angles"),
        ({}, {"cam2_45deg.png": (3_000,)}, "at 45° there is no polarised light"),
        ({}, {"cam2_45deg.png": (9_000, 1, 45)}, "45°: .* saturated"),
        ({}, {"dark/1.png": (600,)}, "keep all light"),
        ({}, {"flat.png": (0,)}, "flat is hardly brighter"),
        ({}, {"notes.png": (0,)}, "name it or its folder"),
    ],
)
def test_a_mistake_at_the_bench_is_named(tmp_path, options, replaced, cause):
    camera = Camera((24, 48))
    camera.save(tmp_path, **options)
    for name, light in replaced.items():
        cv2.imwrite(str(tmp_path / name), camera.frame(*light))
    with pytest.raises(InputError, match=cause):
        run("calibrate-camera", tmp_path, "--out", tmp_path / "camera.npz")
    assert not (tmp_path / "camera.npz").exists()
