import numpy as np
import pytest
from msgspec.structs import replace
from numpy.testing import assert_allclose

from prismd.errors import InputError
from prismd.messages import Frame, Optics, Sensor
from prismd.pipeline.polarimetry.analysers import read_matrix
from prismd.pipeline.polarimetry.stage import StokesSettings

MOSAIC = Sensor(layout="mosaic", units="counts", saturation=4095, black_level=100)


def converted(cell, sensor=MOSAIC, dtype="u2", **options):
    data = np.tile(np.array(cell, dtype), (4, 4))
    frame = Frame(source="cam", time_ns=0, seq=0, data=data, sensor=sensor)
    planes, *_ = StokesSettings(**options).build().process(frame)
    return planes


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_the_sensors_levels_and_phase_are_honoured(dtype):
    _, dolp, aolp = converted([[200, 300], [300, 400]], dtype=dtype).data
    assert_allclose([dolp, np.sin(aolp) + 0.5], 0.5, atol=1e-4)
    cropped = replace(MOSAIC, mosaic_deg=((45, 90), (0, 135)))
    assert_allclose(converted([[300, 200], [400, 300]], cropped, dtype).data[1], dolp, atol=1e-4)
    assert np.isnan(converted([[2000, 4095], [4095, 4095]], dtype=dtype).data).all()
    eight_bits = replace(MOSAIC, saturation=255)
    assert np.isnan(converted([[100, 103], [101, 104]], eight_bits, dtype).data[1:]).all()


def test_words_of_unknown_depth_are_refused():
    with pytest.raises(InputError, match="must state where they saturate"):
        converted([[1, 2], [3, 4]], Sensor(layout="mosaic"))


def test_a_colour_mosaics_planes_are_known_in_advance():
    sensor, options = replace(MOSAIC, bayer="RGGB"), {"colour": True, "planes": ("s0", "dolp")}
    cells = np.kron([[200, 300], [300, 400]], np.ones((2, 2)))
    planes = converted(cells, sensor, **options)
    assert planes.sensor == StokesSettings(**options).build().expect(sensor)
    levels = dict(zip(planes.sensor.planes, planes.data.mean((1, 2)).round(), strict=True))
    assert levels == {"s0.r": 200, "s0.g": 400, "s0.b": 600, "dolp.r": 0, "dolp.g": 0, "dolp.b": 0}
    assert_allclose(converted(cells, sensor).data[0], 400, rtol=1e-5)


def test_the_stokes_stage_evens_out_exposures_and_reports_a_broken_cycle():
    stage, sensor = StokesSettings().build(), Sensor(layout="image", units="counts", black_level=10)
    steps = [
        (500, 0, 4, 20),
        (700, 0, 1, 150),
        (700, 44.99, 2, 100),
        (700, 90, 1, 50),
        (700, 135, 1, 100),
    ]
    frames = [
        Frame(
            source="rig",
            time_ns=0,
            seq=step,
            data=np.full((2, 3), 10 + level * ms, np.uint16),
            sensor=sensor,
            optics=Optics(
                wavelength_nm=nm, analyser_deg=angle, exposure_us=ms * 1e3, step=step, steps=5
            ),
        )
        for step, (nm, angle, ms, level) in enumerate(steps)
    ]
    frames = [replace(each, sensor=replace(sensor, saturation=1_023)) for each in frames]
    gap, planes = (each for frame in frames[:2] + frames for each in stage.process(frame))
    assert (gap.first, gap.count) == (0, 2)
    assert planes.sensor.planes == ("s0", "dolp", "aolp", "500nm", "700nm")
    assert_allclose(planes.data[[0, 1, 3, 4], 1, 2], [200, 0.5, 20, 100], rtol=1e-3)


def test_a_matrixs_columns_are_found_by_name_and_must_include_the_angle(tmp_path):
    (tmp_path / "m.csv").write_text("s2,s1,s0,angle\n6,5,4,90\n3,2,1,179.5\n9,8,7,120\n")
    assert_allclose(read_matrix(tmp_path / "m.csv").ravel(), range(1, 10))
    (tmp_path / "m.csv").write_text("s0,s1,s2,s3\n1,1,0,0.02\n1,0,1,0.01\n1,-1,0,0\n1,0,-1,0.03\n")
    with pytest.raises(InputError, match="the columns angle_deg, s0"):
        read_matrix(tmp_path / "m.csv")
