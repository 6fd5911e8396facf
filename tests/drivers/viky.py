"""The GenICam camera on a real GenTL producer. `test_cameras` runs these with no network."""

import signal
from contextlib import closing
from pathlib import Path

import genicam
import numpy as np
import pytest

from prismd.drivers.cameras import nodes
from prismd.drivers.cameras.genicam import GenICam
from prismd.drivers.cameras.shutter import Shutter
from prismd.drivers.device import DeviceError
from tests.drivers.rigs import FakeLink, driver, first, take, until
from tests.drivers.stand_ins import Node
from tests.support import prismd

pytestmark = pytest.mark.usefixtures("real_time", "clock")
VIKY = Path(genicam.__file__).with_name("viky.cti")
CAMERA = {"producer": VIKY, "serial": 1, "pixel_format": "Mono8", "region": (0, 0, 120, 100)}
CAMERA |= {"timeout_s": 60}


@pytest.fixture(autouse=True)
def _few_buffers(monkeypatch):
    monkeypatch.setattr("prismd.drivers.cameras.gentl.BUFFERS", (4, 4))


@pytest.fixture
def lacking(monkeypatch):
    """Adds the nodes that viky lacks to its own."""
    values = {"ExposureTime": 1.0, "ExposureAuto": "Continuous", "Gain": 0.0, "OffsetX": 0}
    values |= {"TriggerMode": "On", "TriggerSource": "", "TriggerActivation": "FallingEdge"}
    added, usual = {name: Node(value) for name, value in values.items()}, nodes.Nodes._node
    monkeypatch.setattr(nodes.Nodes, "_node", lambda self, n: added.get(n) or usual(self, n))
    return added


def test_frames_are_whole_numbered_and_never_overwritten(lacking):
    handler = signal.getsignal(signal.SIGINT)
    extras = {"rate_hz": 50, "exposure_us": 900, "gain_db": 3, "region": (5, 0, 120, 100)}
    camera = GenICam(**CAMERA | extras, layout="mosaic")
    with closing(driver(kind="camera", camera=camera).messages(FakeLink())) as messages:
        (frame,) = take(1, messages)
        copy = frame.data.copy()
        later = take(10, messages)
        assert signal.getsignal(signal.SIGINT) is handler
    assert np.array_equal(frame.data, copy)
    assert frame.data.shape == (100, 120)
    assert np.median(frame.data) == 255 > frame.data.min()
    assert (np.diff([each.seq for each in [frame, *later]]) > 0).all()
    assert (frame.optics.exposure_us, frame.optics.gain_db) == (900, 3)
    assert frame.sensor.mosaic_deg == ((45, 90), (0, 135))
    assert lacking["ExposureAuto"].value == lacking["TriggerMode"].value == "Off"


def test_a_colour_camera_gives_red_green_and_blue_planes():
    (frame,) = first(1, driver(kind="camera", camera=GenICam(**CAMERA | {"pixel_format": None})))
    assert (frame.data.shape, frame.sensor.planes) == ((3, 100, 120), ("red", "green", "blue"))


def test_check_takes_a_frame_and_reports_every_feature(tmp_path):
    (tmp_path / "rig.toml").write_text(
        '[sources.a.driver]\nkind = "camera"\n[sources.a.driver.camera]\nkind = "genicam"\n'
        f'producer = "{VIKY}"\nserial = 1\npixel_format = "Mono8"\ntimeout_s = 60'
    )
    assert "took a frame" in prismd("check", "rig.toml", "--report", "r.txt", cwd=tmp_path).stdout
    report = (tmp_path / "r.txt").read_text()
    for line in "PixelFormat = RGBa8", "set PixelFormat = 'Mono8'", "ChunkSelector = ":
        assert line in report


def test_frames_lost_while_the_driver_stalls_are_counted():
    camera = GenICam(**CAMERA, rate_hz=100)
    with closing(driver(kind="camera", camera=camera).messages(FakeLink())) as messages:
        # Taken at a fifth of their rate, the frames soon fill the four buffers.
        until(lambda: getattr(next(messages), "values", {}).get("lost"))


def test_a_camera_with_no_trigger_serves_a_plan_with_fresh_frames():
    frames = first(3, driver(kind="plan", camera=GenICam(**CAMERA, rate_hz=50), plan=[{}]))
    assert [frame.seq for frame in frames] == [0, 1, 2]


def test_a_camera_that_ignores_its_trigger_line_is_found_out(lacking):
    with GenICam(**CAMERA, rate_hz=100, trigger_line="Line2").open() as stream:
        stream.start("line")
        wired = [lacking[f"Trigger{name}"].value for name in ("Mode", "Source", "Activation")]
        assert wired == ["On", "Line2", "RisingEdge"]
        with pytest.raises(DeviceError, match="nothing asked for"):
            while True:
                Shutter(stream, 1).clear()


def test_looking_for_a_second_camera_leaves_the_first_streaming():
    for _ in range(2):
        with GenICam(**CAMERA).open() as one:
            one.start("free")
            with GenICam(**CAMERA | {"serial": "2"}).open() as two:
                assert "serial 2" in two.identity
                assert all(one.fetch(60) for _ in range(6))


def test_any_node_is_set_from_the_config():
    features = {"Width": 300, "ChunkSelector=NrBounces.ChunkEnable": True}
    camera = GenICam(**CAMERA | {"region": None}, nodes=features)
    assert "300×400 Mono8" in camera.probe()


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"serial": "9"}, "no camera with serial 9; found: .*serial 0"),
        ({"serial": None}, "set the camera's serial"),
        ({"pixel_format": None, "layout": "line"}, 'RGBa8 needs layout = "image"'),
        ({"pixel_format": "Mono12"}, "refused PixelFormat = 'Mono12'"),
        ({"region": (0, 0, 5, 100)}, r"refused Width = 5: .*Min = 100\.$"),
        ({"nodes": {"Width": 1.5}}, "wrong kind of value"),
        ({"nodes": {"Widht": 300}}, "has no feature Widht"),
        ({"producer": Path(__file__)}, "no usable GenTL producer"),
    ],
)
def test_a_wrong_setting_is_named(settings, problem):
    with pytest.raises(DeviceError, match=problem):
        GenICam(**CAMERA | settings).probe()


def test_the_devices_command_lists_cameras_as_a_config_names_them(monkeypatch):
    monkeypatch.setenv("GENICAM_GENTL64_PATH", str(VIKY.parent))
    listing = prismd("devices").stdout
    assert 'serial = "2"  # Machine Vision Games Ltd. Viky' in listing
    assert "Serial ports" in listing
