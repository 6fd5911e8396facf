"""`prior` and `bands` on the files of a lab's own software."""

import numpy as np
import pytest
import tifffile
from scipy.ndimage import gaussian_filter

from prismd.errors import InputError
from prismd.pipeline.materials.priors import read_prior
from tests.daemon.rig.harness import command
from tests.support import save_cube

NM, ANGLES = [500, 600, 700, 1000], [0, 45, 90, 135]
REFLECTANCE, DOLP = np.array([0.1, 0.2, 0.4, 0.5]), 0.3


def sample(degrees):
    """(rows, columns, bands), polarised at 45°."""
    return np.ones((16, 16, 1)) * REFLECTANCE * (1 + DOLP * np.sin(np.radians(2 * degrees)))


def images(folder, cubes, dtype):
    folder.mkdir()
    for degrees, cube in cubes.items():
        for nm, band in zip(NM, np.moveaxis(cube, 2, 0), strict=True):
            tifffile.imwrite(folder / f"shot 2_{nm}NM_{degrees}deg.tif", band.astype(dtype))
    return folder


@pytest.mark.parametrize("form", ["counts", "reflectance", "cubes"])
def test_a_prior_from_files_is_what_the_sample_reflects(tmp_path, form):
    if form == "counts":
        white = images(tmp_path / "white", dict.fromkeys(ANGLES, np.full((16, 16, 4), 4000)), "u2")
        counts = {degrees: np.rint(4000 * sample(degrees)) for degrees in ANGLES}
        arguments = [images(tmp_path / "sample", counts, "u2"), "--white", white]
        with pytest.raises(InputError, match="give --white"):
            command("prior", arguments[0], "--out", tmp_path / "p.csv")
    elif form == "reflectance":
        arguments = [images(tmp_path / "sample", {a: sample(a) for a in ANGLES}, "f4")]
    else:
        keys = {"wavelength": NM, "reflectance scale factor": 10_000}
        cubes = {a: np.rint(1e4 * sample(a)).astype("u2") for a in ANGLES}
        arguments = [save_cube(tmp_path / f"s_{a:03}.hdr", cubes[a], keys) for a in ANGLES]
    command("prior", *arguments, "--out", tmp_path / "p.csv")
    truth = [[nm, value, 0, DOLP, DOLP] for nm, value in zip(NM, REFLECTANCE, strict=True)]
    np.testing.assert_allclose(read_prior(tmp_path / "p.csv").rows, truth, atol=1e-4)


def test_a_folder_gives_the_bands_that_its_cube_gives(tmp_path):
    texture = gaussian_filter(np.random.default_rng(0).random((64, 64, 1)), 1)
    ground = (texture * [0.1, 0.12, 0.6, 0.9]).astype("f4")
    np.savetxt(target := tmp_path / "t.csv", np.c_[NM, REFLECTANCE], delimiter=",")
    cube = save_cube(tmp_path / "ground.hdr", ground, {"wavelength": NM})
    folder, options = images(tmp_path / "a", {0: ground}, "f4"), ("--target", target, "--count", 2)
    assert command("bands", folder, *options) == command("bands", cube, *options)
    tifffile.imwrite(folder / "unnamed.tif", ground[..., 0])
    with pytest.raises(InputError, match="names like 550nm_45deg"):
        command("bands", folder, *options)
