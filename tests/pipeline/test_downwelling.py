import numpy as np
import pytest

from prismd.errors import InputError
from prismd.formats.cube import open_cube
from prismd.messages import Frame
from prismd.pipeline.calibration.stage import Calibrate
from tests.support import save_cube

NM, START = np.linspace(400, 900, 11), 1_800_000_000
GROUND = np.random.default_rng(0).uniform(0.1, 0.5, (40, 6, 11))


def light(seconds, nm):
    """A cloud comes, and dims the red most."""
    return 1 - np.multiply.outer(seconds / 10, nm / 1_000)


def flight(folder, nm, header, separator=",", start=START):
    seconds = np.arange(40) / 10
    seen = GROUND * light(seconds, NM if len(nm) > 1 else nm)[:, None]
    path = save_cube(folder / "cube.hdr", seen.astype("f4"), {"wavelength": list(NM)})
    np.savetxt(folder / "cube.times", START + seconds, "%.3f")
    rows = np.c_[start + np.arange(6), 50 * light(np.arange(6), nm)]
    np.savetxt(folder / "light.csv", rows, "%.4f", separator, header=header, comments="")
    return Calibrate(downwelling=folder / "light.csv").build(), open_cube(path)


@pytest.mark.parametrize(
    ("nm", "header", "separator"),
    [
        ([600], "time,irradiance", ","),
        ([600], "", "\t"),
        ([399.5, 650, 900], "Time (UTC),399.5,650.0,900.0", ","),
        ([400, 900], "time 400 900", " "),
        ([900, 400], "Light log\ntime;900 nm;400 nm", ";"),
        ([400, 900], ",400,900", ","),
    ],
)
def test_lines_are_brought_to_the_first_light_in_files_and_live(tmp_path, nm, header, separator):
    stage, cube = flight(tmp_path, np.array(nm), header, separator)
    np.testing.assert_allclose(stage.process_cube(cube, iter(()))[0].data[:], GROUND, 1e-4)
    time_ns = (10 * START + 25) * 10**8
    frame = Frame(source="", time_ns=time_ns, seq=0, data=cube.data[25], sensor=cube.sensor)
    np.testing.assert_allclose([*stage.process(frame)][-1].data, GROUND[25], 1e-4)


def test_a_log_of_another_time_is_refused(tmp_path):
    stage, cube = flight(tmp_path, np.array([600]), "", start=START + 3_600)
    with pytest.raises(InputError, match="3,600 s from a line"):
        stage.process_cube(cube, iter(()))
