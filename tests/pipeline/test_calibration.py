import msgspec
import numpy as np
import pytest

from prismd.errors import InputError
from prismd.formats.container import Attachment, Writer
from prismd.formats.cube import open_cube
from prismd.formats.recording import HEADER_NAME, Header, Role, SourceHeader, entry
from prismd.messages import Frame, Optics, Sensor
from prismd.pipeline.calibration.calibration import Calibration
from prismd.pipeline.calibration.stage import Calibrate
from tests.support import save_cube

NM = np.linspace(400, 990, 60)
RNG = np.random.default_rng(0)
DARK = RNG.integers(90, 110, (40, 60))
PER_MS = RNG.uniform(1400, 1600, (40, 60))
SCENE = np.broadcast_to(0.1 + 0.005 * np.arange(60), (6, 40, 60))


@pytest.fixture
def save(tmp_path):
    def save(name, reflectance, ms=2, per_ms=PER_MS, interleave="bil", **options):
        counts = (DARK + reflectance * np.ones((6, 1, 1)) * per_ms * ms).round().clip(0, 4095)
        fields = {"wavelength": NM, "tint": ms}
        path = tmp_path / f"{name}.hdr"
        return save_cube(path, counts.astype("u2"), fields, interleave=interleave, **options)

    return save


def calibrated(path, **options):
    return Calibration(Calibrate(**options)).applied_to(open_cube(path))


@pytest.mark.parametrize("form", [{}, {"interleave": "bip"}, {"interleave": "bsq", "byteorder": 1}])
def test_counts_become_reflectance_at_another_exposure_in_files_and_live(save, form):
    options = {"dark": save("dark", 0), "white": save("white", 0.9), "white_reflectance": 0.9}
    cube = calibrated(path := save("raw", SCENE, ms=5, **form), **options)
    np.testing.assert_allclose(cube.data[:], SCENE, atol=3e-4)
    assert (cube.sensor.units, cube.sensor.scale) == ("reflectance", 1)
    raw, optics = open_cube(path), Optics(exposure_us=5000)
    frame = Frame(source="a", time_ns=0, seq=0, data=raw.data[0], sensor=raw.sensor, optics=optics)
    *_, live = Calibrate(**options).build().process(frame)
    assert np.array_equal(live.data, cube.data[:1][0])


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f2", "u8", ">f8"])
def test_a_line_of_any_type_and_stride_is_calibrated(save, dtype):
    stage = Calibrate(dark=save("dark", 0)).build()
    data = np.repeat(DARK + 7, 2, 1).astype(dtype)[:, ::2]
    *_, frame = stage.process(Frame(source="a", time_ns=0, seq=0, data=data))
    assert (frame.data == 7).all()


def test_weak_bands_are_bad_dead_elements_filled_and_dead_samples_unexamined(save, caplog):
    caplog.set_level("INFO")
    per_ms = PER_MS.copy()
    per_ms[:, :2], per_ms[7, 20:22], per_ms[9] = 5, 0, 0
    references = {"dark": save("dark", 0), "white": save("white", 1, per_ms=per_ms)}
    cube = calibrated(save("raw", SCENE, per_ms=per_ms), bad_nm=[(755, 765)], **references)
    assert cube.sensor.bad_bands == (0, 1, 36)
    assert "bad bands 0–1 (400–410 nm), 36 (760 nm)" in caplog.text
    values, expected = (np.delete(each, [0, 1, 36], 2) for each in (cube.data[:], SCENE))
    expected[:, 9] = np.nan
    np.testing.assert_allclose(values, expected, atol=5e-4)


@pytest.mark.parametrize("white_ms", [2, 0.4, None])
def test_clipped_and_empty_pixels_are_unexamined_though_no_header_states_12_bits(save, white_ms):
    scene = SCENE.copy()
    scene[2, 3, 30], scene[4, 5] = 9, -9
    raw, white = save("raw", scene), white_ms and save("white", 1, white_ms)
    assert (open_cube(raw).data[:] == 1023).any()  # where ten bits would clip
    values = calibrated(raw, dark=save("dark", 0), white=white).data[:]
    assert np.argwhere(np.isnan(values).any(2)).tolist() == [[2, 3], [4, 5]]


@pytest.mark.parametrize("with_white", [False, True])
def test_the_empirical_line_removes_haze_at_any_exposure(save, tmp_path, with_white):
    haze, light = 0.05 * (400 / NM) ** 2, np.linspace(0.5, 0.8, 60)
    per_ms = PER_MS if with_white else 1500
    ground, grey = SCENE.copy(), np.linspace(0.4, 0.6, 60)
    ground[:3, :10], ground[3:, :10], ground[:, 10:20] = 0.05, grey, 5  # the last one clips
    np.savetxt(tmp_path / "grey.csv", np.c_[NM, grey], delimiter=",")
    seen = save("panels", ground * light + haze, per_ms=per_ms)
    boxes = {(0, 0, 10, 3): 0.05, (0, 3, 10, 6): tmp_path / "grey.csv", (10, 0, 20, 6): 0.99}
    cube = calibrated(
        save("raw", SCENE * light + haze, ms=4, per_ms=per_ms),
        dark=save("dark", 0),
        white=save("white", 1) if with_white else None,
        saturation=4095,
        panels=[{"cube": seen, "box": box, "reflectance": known} for box, known in boxes.items()],
    )
    np.testing.assert_allclose(cube.data[:], SCENE, atol=1e-3)


def test_unusable_references_are_explained(save, tmp_path):
    raw, dark, white = save("raw", SCENE), save("dark", 0), save("white", 1)
    narrow = save_cube(tmp_path / "narrow.hdr", np.ones((2, 20, 60), "u2"))
    for options, cause in [
        ({"dark": white, "white": dark}, "swapped"),
        ({"dark": dark, "white": save("bright", 3)}, "saturated"),
        ({"dark": narrow}, "same window and binning"),
        ({"panels": [{"cube": raw, "box": (0, 0, 50, 3), "reflectance": 0.5}]}, "contain the box"),
    ]:
        with pytest.raises(InputError, match=cause):
            calibrated(raw, **options)


def test_a_change_of_exposure_is_allowed_for_once(tmp_path):
    def levels(stage):
        sensor = Sensor(layout="image", black_level=100)
        for ms in 1, 2:
            data, optics = np.full((40, 60), 100 + 500 * ms, "u2"), Optics(exposure_us=1e3 * ms)
            frame = Frame(source="a", time_ns=0, seq=0, data=data, sensor=sensor, optics=optics)
            yield [*stage.process(frame)][-1].data.mean()

    dark = save_cube(tmp_path / "dark.hdr", np.full((40, 60, 1), 100, "u2"))
    assert [*levels(Calibrate(dark=dark).build())] == [500, 1_000]  # counts, as their stamps say
    white = save_cube(tmp_path / "white.hdr", np.full((40, 60, 1), 1_100, "u2"))  # no exposure
    assert [*levels(Calibrate(white=white, white_reflectance=1).build())] == pytest.approx(
        [0.5] * 2
    )


def test_images_take_the_white_of_their_own_wavelength(tmp_path):
    white = 100 + np.stack([PER_MS, 2 * PER_MS], 2)
    path = save_cube(tmp_path / "white.hdr", white, {"wavelength": [500, 600], "tint": 1})
    stage, sensor = Calibrate(white=path).build(), Sensor(layout="image", black_level=100)

    def calibrate(nm):
        data, optics = (
            (100 + PER_MS).round().astype("u2"),
            Optics(wavelength_nm=nm, exposure_us=2000),
        )
        frame = Frame(source="a", time_ns=0, seq=0, data=data, sensor=sensor, optics=optics)
        return list(stage.process(frame))[-1].data

    np.testing.assert_allclose(calibrate(500.02), 0.5, atol=1e-3)
    np.testing.assert_allclose(calibrate(600), 0.25, atol=1e-3)
    with pytest.raises(InputError, match="no frame at 700 nm"):
        calibrate(700)


def test_a_recording_gives_a_white_for_each_analyser_angle_and_one_dark_serves_all(tmp_path):
    def frame(seq, signal, degrees):
        optics = Optics(wavelength_nm=550, analyser_deg=degrees, exposure_us=1000)
        data, sensor = (DARK + signal).round().astype("u2"), Sensor(layout="image")
        return Frame(source="a", time_ns=0, seq=seq, data=data, sensor=sensor, optics=optics)

    def record(name, frames):
        header = Header(version=1, prismd="0", name=name, sources={"a": SourceHeader({}, [])})
        writer = Writer(tmp_path / name, [Attachment(HEADER_NAME, msgspec.json.encode(header))], 0)
        with writer.file:
            writer.add_chunk(
                [entry(Role.INPUT, 0, frame(i, *each)) for i, each in enumerate(frames)]
            )
            writer.finish()
        return tmp_path / name

    white = record("white.mcap", [(0.9 * PER_MS, 0), (PER_MS / 2, 90), (1.1 * PER_MS, 359.9)])
    stage = Calibrate(dark=record("dark.mcap", [(0.0, 45)]), white=white).build()
    for degrees, expected in (0.1, 0.25), (90, 0.5):
        *_, result = stage.process(frame(0, PER_MS / 4, degrees))
        np.testing.assert_allclose(result.data, expected, atol=2e-3)
    with pytest.raises(InputError, match="no frame at 550 nm and 45°"):
        list(stage.process(frame(0, PER_MS, 45)))
