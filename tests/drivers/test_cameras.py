import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prismd.drivers.cameras.camera import read_bands
from prismd.drivers.cameras.genicam import GenICam, GenICamStream
from prismd.drivers.cameras.pixels import PixelFormat
from prismd.drivers.cameras.shutter import Shutter, Window
from prismd.drivers.device import DeviceError
from prismd.errors import InputError
from prismd.messages import Frame, State
from prismd.sim.bench import bench
from tests.drivers.rigs import CAMERA, CONFIGS, FakeLink, driver, first, mutated, take
from tests.drivers.stand_ins import Acquirer, Node
from tests.support import prismd

pytestmark = pytest.mark.usefixtures("clock")


def test_the_real_producer_in_a_network_of_its_own():
    isolated = ["unshare", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("cameras are looked for only in a network namespace, and none can be made")
    cases = Path(__file__).with_name("viky.py")
    command = [*isolated, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", cases]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("name", "data", "pixels"),
    [
        ("Mono8", "ABCD", [0xAB, 0xCD]),
        ("PolarizeMono8", "ABCD", [0xAB, 0xCD]),
        ("Mono12", "AB0DFC0E", [0xDAB, 0xEFC]),
        ("Mono12p", "ABCDEF", [0xDAB, 0xEFC]),
        ("Polarized12p", "ABCDEF", [0xDAB, 0xEFC]),
        ("Mono12Packed", "ABCDEF", [0xABD, 0xEFC]),
        ("Mono10Packed", "AB21EF", [0x2AD, 0x3BE]),
        ("Mono10p", "FF030000C0", [0x3FF, 0, 0, 0x300]),
    ],
)
def test_known_bytes_give_known_pixels(name, data, pixels):
    buffer = np.frombuffer(bytes.fromhex(data), "u1")
    assert PixelFormat.named(name).decode(buffer, 1, len(pixels)).tolist() == [pixels]


def packed(pixels, name):
    bits = PixelFormat.named(name).bits
    if name.endswith("Packed"):
        low, pairs = bits - 8, zip(pixels[::2], [*pixels[1::2], 0], strict=False)
        data = [(a >> low, a % 2**low | b % 2**low << 4, b >> low) for a, b in pairs]
        return bytes(byte for three in data for byte in three)[: -(-len(pixels) * 3 // 2)]
    step = bits if name.endswith("p") or bits == 8 else 16
    stream = sum(pixel << step * index for index, pixel in enumerate(pixels))
    return stream.to_bytes(-(-len(pixels) * step // 8), "little")


FORMATS = "Mono8 Mono10 Mono16 Mono10p Mono12p Mono10Packed Mono12Packed"


@given(st.sampled_from(FORMATS.split()), st.integers(1, 5), st.integers(1, 9), st.integers(0, 3))
def test_any_shape_and_padding_comes_out_straight(name, rows, columns, padding):
    pixel_format = PixelFormat.named(name)
    image = np.random.default_rng(columns).integers(2**pixel_format.bits, size=(rows, columns))
    runs = image.tolist() if padding else [image.ravel().tolist()]
    data = np.frombuffer((b"\xff" * padding).join(packed(run, name) for run in runs), "u1")
    decoded = pixel_format.decode(data, rows, columns, padding)
    assert decoded.tolist() == image.tolist()
    assert not np.shares_memory(decoded, data)
    assert pixel_format.decode(data[:-1], rows, columns, padding) is None


@pytest.mark.parametrize("name", ["Mono12p", "Mono12Packed", "Mono10p"])
def test_a_large_frame_unpacks_as_in_harvesters(name):
    from harvesters.util.pfnc import Dictionary

    data = np.random.default_rng(0).integers(256, size=600 * 500 * int(name[4:6]) // 8, dtype="u1")
    ours = PixelFormat.named(name).decode(data, 600, 500)
    assert np.array_equal(ours.ravel(), Dictionary.get_proxy(name).expand(data))


FIELDS = "size_filled image_offset padding_x width delivered_image_height frame_id timestamp_ns"
CLAIMS = st.dictionaries(
    st.sampled_from(FIELDS.split()), st.integers(0, 9) | st.integers(0, 2**64 - 1)
)


@given(st.sampled_from(FORMATS.split()), st.binary(max_size=40), CLAIMS)
def test_any_buffer_is_a_whole_picture_or_is_counted(name, data, claims):
    acquirer = Acquirer([{"raw_buffer": data} | claims], PixelFormat=name)
    stream = GenICamStream(GenICam(), acquirer, "camera")
    picture = stream.fetch(0)
    assert picture.data.shape == (2, 4) if picture else stream.incomplete == 1
    assert acquirer.requeued == 1


@pytest.mark.parametrize(
    "name", ["YUV422_8", "RGB10p", "Mono14p", "PolarizedAngles_0d_45d_90d_135d_Mono8"]
)
def test_an_unknown_format_is_refused_by_name(name):
    with pytest.raises(DeviceError, match=name):
        PixelFormat.named(name)


def whole(frame_id, **fields):
    return {"raw_buffer": bytes(range(12)), "frame_id": frame_id} | fields


def test_lost_damaged_and_renumbered_frames_are_counted():
    short, cropped = whole(65_535, size_filled=7), whole(1, delivered_image_height=1)
    acquirer = Acquirer([whole(65_531), None, whole(65_534), short, cropped, whole(2)])
    stream = GenICamStream(GenICam(), acquirer, "camera")
    assert [stream.fetch(1).number for _ in range(3)] == [0, 3, 6]
    assert (stream.incomplete, acquirer.requeued) == (3, 5)


@pytest.mark.parametrize("layout", ["image", "mosaic", "line"])
@pytest.mark.parametrize("name", [*FORMATS.split(), "Polarized12p", "BayerRGPolarized8"])
def test_every_pixel_format_gives_the_two_axes_that_its_layout_needs(name, layout):
    layout = "mosaic" if "Polarized" in name else layout
    acquirer = Acquirer([{"raw_buffer": bytes(16)}], PixelFormat=name)
    stream = GenICamStream(GenICam(layout=layout), acquirer, "camera")
    assert stream.sensor.layout == layout
    assert stream.fetch(0).data.shape == ((4, 2) if layout == "line" else (2, 4))


@pytest.mark.parametrize(
    ("latch", "value"),
    [("TimestampLatch", "TimestampLatchValue"), ("GevTimestampControlLatch", "GevTimestampValue")],
)
@pytest.mark.parametrize(
    ("after_s", "kept"), [(0, True), (0.002, True), (-0.001, False), (-0.2, False), (-900, True)]
)
def test_a_frame_stamped_before_its_trigger_is_lost_unless_another_clock_stamped_it(
    clock, latch, value, after_s, kept
):
    def ticks(moment):
        return 2**60 + round(moment * 125e6)

    acquirer = Acquirer(**{latch: None, value: 0})
    nodes = vars(acquirer.remote_device.node_map)
    nodes[latch].execute = lambda: setattr(nodes[value], "value", ticks(clock.monotonic()))
    shutter = Shutter(GenICamStream(GenICam(), acquirer, "camera"), 0.5)
    shutter.clear()
    clock.sleep(0.1)
    sent = clock.monotonic()
    acquirer.buffers.append(whole(1, timestamp=ticks(sent + after_s)))
    clock.sleep(0.03)
    assert bool(shutter.collect(300, Window(sent, sent + 0.002))) == kept


def test_a_buffers_offset_and_padding_are_left_out():
    stream = GenICamStream(GenICam(), Acquirer([whole(1, image_offset=1, padding_x=2)]), "camera")
    assert stream.fetch(1).data.tolist() == [[1, 2, 3, 4], [7, 8, 9, 10]]


@pytest.mark.parametrize("x", [0, 1])
@pytest.mark.parametrize("y", [0, 3])
@pytest.mark.parametrize("flip", ["", "ReverseX", "ReverseY"])
def test_the_mosaic_follows_offsets_and_flips(x, y, flip):
    sensor = np.tile([[90, 45], [135, 0]], (4, 4))
    seen = {"": sensor, "ReverseX": sensor[:, ::-1], "ReverseY": sensor[::-1]}[flip][y:, x:]
    acquirer = Acquirer(OffsetX=x, OffsetY=y, WidthMax=8, HeightMax=8, **{flip or "Other": True})
    stream = GenICamStream(GenICam(layout="mosaic"), acquirer, "camera")
    assert np.array_equal(stream.sensor.mosaic_deg, seen[:2, :2])


@pytest.mark.parametrize(
    ("features", "settings", "problem"),
    [
        ({"PixelFormat": "Polarized8"}, {}, 'needs layout = "mosaic"'),
        ({"BinningVertical": 2}, {"layout": "mosaic"}, "binning would mix up"),
        ({}, {"gain_db": 3}, "has no feature Gain"),
    ],
)
def test_a_camera_that_would_mislead_is_refused(features, settings, problem):
    with pytest.raises(DeviceError, match=problem):
        GenICamStream(GenICam(**settings), Acquirer(**features), "camera")


def test_an_exposure_is_stamped_as_kept_and_refused_if_clamped():
    acquirer = Acquirer()
    acquirer.remote_device.node_map.ExposureTimeAbs = Node(0.0, lambda us: min(us + 3, 5e3))
    assert GenICamStream(GenICam(exposure_us=100), acquirer, "camera").expose() == 103
    with pytest.raises(DeviceError, match=r"made ExposureTime 5000\.0, not 9000"):
        GenICamStream(GenICam(exposure_us=9_000), acquirer, "camera")


@pytest.mark.parametrize(
    "table", ["400 5\n500 6\n", "band,nm,fwhm\n1,400,5\n2,500,6\n", "0,4;0,005\n0,5;0,006\n"]
)
def test_a_line_camera_gives_samples_by_bands(tmp_path, table):
    (path := tmp_path / "bands.csv").write_text(table)
    line = CAMERA | {"layout": "line", "wavelengths": path, "rate_hz": 100}
    scene = {"kind": "sim-polariser", "size": (2, 6)}
    frame = first(1, driver(kind="camera", camera=line | {"scene": scene}))[0]
    assert frame.data.shape == (6, 2)
    assert frame.sensor.wavelength_nm == (400, 500)
    assert frame.sensor.fwhm_nm == (5, 6)
    with pytest.raises(DeviceError, match="lists 2 bands, but the camera gives 8 rows"):
        first(1, driver(kind="camera", camera=line))


BANDS = b"band,nm,fwhm\n1,400,5\n2,500,6\n3,600,6\n"


@given(st.binary(max_size=60) | mutated(BANDS) | mutated(BANDS).flatmap(mutated))
def test_any_table_of_bands_is_read_or_refused(tmp_path, data):
    (path := tmp_path / "bands.csv").write_bytes(data)
    try:
        assert all(0 < nm < np.inf for nm in read_bands(path)["wavelength_nm"])
    except InputError as error:
        assert str(path) in str(error)


@pytest.mark.parametrize(
    ("table", "problem"),
    [("5.1 400\n5.2 500\n", "wavelength first"), ("400 5\n600 5\n500 5\n", "rise or fall")],
)
def test_a_table_that_would_misplace_the_bands_is_refused(tmp_path, table, problem):
    (path := tmp_path / "bands.csv").write_text(table)
    with pytest.raises(InputError, match=problem):
        read_bands(path)


def test_the_settings_alone_tell_what_they_can_of_the_frames():
    colour = GenICam(layout="mosaic", pixel_format="BayerRGPolarized12p", saturation=60_000)
    sensor = driver(kind="camera", camera=colour).sensor()
    assert (sensor.layout, sensor.bayer, sensor.saturation) == ("mosaic", "RGGB", 4_095)
    assert driver(kind="camera", camera=GenICam(layout="mosaic")).sensor().layout == "mosaic"


def test_a_free_running_camera_skips_lost_numbers_and_fails_when_unplugged():
    camera = CAMERA | {"rate_hz": 50, "faults": {1: "lost", 2: "incomplete"}, "timeout_s": 0.1}
    with closing(driver(kind="camera", camera=camera).messages(FakeLink(first_seq=7))) as messages:
        assert [frame.seq for frame in take(3, messages, Frame)] == [7, 10, 11]
        state = take(1, messages, State)[0]
        assert (state.values["lost"], state.values["incomplete"]) == (2, 1)
        bench().cameras[0].plugged_in = False
        with pytest.raises(DeviceError, match="no whole frame"):
            list(messages)


def test_without_a_usable_genicam_library_a_config_loads_and_check_says_why(tmp_path):
    """As on an Arm board that lacks the shared libpython."""
    (tmp_path / "genicam.py").write_text("raise ImportError('no libpython3.11.so.1.0')")
    check, env = ("check", CONFIGS / "polarisation-camera.toml"), {"PYTHONPATH": str(tmp_path)}
    problems = prismd(*check, status=2, env=os.environ | env).stderr
    assert "driver.camera: GenICam's library won't load: no libpython" in problems
