"""`prismd spectrum`: what it writes is read back as the cube's own values."""

import numpy as np
import pytest

from prismd import InputError, read_spectrum
from prismd.cli.commands.spectrum import command
from prismd.formats.cube import open_cube
from prismd.pipeline.spectral.targets import resample
from tests.support import prismd, save_cube

OVERLAPPING = [400, 410, 420, 430, 440, 425, 435, 445, 455, 465]


def counts(low=200, high=4000):
    return np.random.default_rng(0).integers(low, high, (12, 9, 10)).astype("u2")


@pytest.mark.parametrize("values", [counts(), counts(5, 100)])
@pytest.mark.parametrize(
    "metadata", [{}, {"wavelength": OVERLAPPING}, {"reflectance scale factor": 10_000}]
)
def test_a_spectrum_is_the_mean_of_the_valid_pixels_chosen(tmp_path, values, metadata):
    values = values.copy()
    values[3, 2, 4] = 65_535
    header, out = save_cube(tmp_path / "x.hdr", values, metadata), tmp_path / "panel.csv"
    command(header, ["8.5,11.5", "1,3"], ["1,3,3,5"], out)
    sensor = open_cube(header).sensor
    expected = values[[11, 3, 4, 4], [8, 1, 1, 2]].mean(0) / sensor.scale
    assert np.allclose(resample(read_spectrum(out), sensor, 10), expected)


def test_without_out_the_table_is_printed(tmp_path):
    done = prismd("spectrum", save_cube(tmp_path / "x.hdr", counts()), "--pixel", "2,7")
    assert np.array_equal(np.loadtxt(done.stdout.split()[1:], delimiter=",")[:, 1], counts()[7, 2])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "say where"),
        ({"pixels": ["9,0"]}, "9 samples"),
        ({"pixels": ["-1,0"]}, "no part"),
        ({"boxes": ["4,4,2,2"]}, "no part"),
        ({"pixels": ["1;nan"]}, "takes the numbers X,Y"),
        ({"pixels": ["0,0"]}, "without data"),
        ({"pixels": ["1,1"], "saturation": 0}, "above 0"),
    ],
)
def test_a_place_without_a_spectrum_is_refused_with_its_cause(tmp_path, arguments, cause):
    values = counts()
    values[0, 0] = 0
    with pytest.raises(InputError, match=cause):
        command(save_cube(tmp_path / "x.hdr", values), **arguments)
