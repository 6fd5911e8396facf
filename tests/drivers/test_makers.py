"""The GenICam camera through the real GenApi: its cache, dependent limits and makers' names."""

from contextlib import closing

import numpy as np
import pytest

from prismd.drivers.cameras.genicam import GenICam
from prismd.drivers.device import DeviceError
from prismd.messages import Detection, Frame, Gap, Idle, State
from prismd.pipeline.polarimetry.stage import StokesSettings
from prismd.pipeline.stage import check_fit
from prismd.pipeline.yolo.stage import Yolo
from prismd.sim.bench import bench
from tests.drivers.described import MODELS, Described, Model, connect
from tests.drivers.rigs import FakeLink, driver, first, take
from tests.drivers.test_lasers import armed
from tests.yolo_models import brightness_model

pytestmark = pytest.mark.usefixtures("clock")
each_maker = pytest.mark.parametrize("model", sorted(MODELS.keys() - {"unheard-of"}))


@pytest.fixture
def camera(monkeypatch, model):
    return connect(monkeypatch, Described(model))


def free(triggered=False, **settings):
    return driver(kind="camera", camera=GenICam(**settings), triggered=triggered)


@each_maker
def test_any_valid_rate_and_exposure_may_follow_any_other(camera):
    for rate_hz, exposure_us in (100, 5_000), (20, 20_000), (200, 1_000), (2, 400_000):
        frames = first(3, free(rate_hz=rate_hz, exposure_us=exposure_us))
        assert (frames[2].time_ns - frames[1].time_ns) / 1e9 == pytest.approx(1 / rate_hz, 0.01)
        assert frames[0].optics.exposure_us == camera.firmware["ExposureTime"] == exposure_us
    assert not camera.firmware["GammaEnable"]


@each_maker
def test_a_plan_is_not_held_to_an_earlier_rate_or_trigger(camera):
    first(1, free(rate_hz=100))
    camera.firmware["TriggerMode"] = "On"
    plan = driver(kind="plan", camera=GenICam(exposure_us=20_000), plan=[{}, {"exposure_us": 9e4}])
    frames = first(4, plan, kind=Frame | Gap)
    assert [(f.optics.exposure_us, f.optics.doubt) for f in frames] == 2 * [(2e4, ""), (9e4, "")]


@each_maker
def test_every_trigger_that_was_left_on_is_switched_off(camera):
    for selector in reversed(camera.firmware.features["TriggerSelector"]):
        camera.firmware["TriggerSelector"], camera.firmware["TriggerMode"] = selector, "On"
    assert first(1, free())


@pytest.mark.parametrize("model", ["standard", Model(features={"ExposureAuto": None})])
def test_an_unplugged_camera_that_waits_for_triggers_is_noticed_in_seconds(camera):
    with closing(free(triggered=True, timeout_s=3_600).messages(FakeLink())) as messages:
        take(3, messages, Idle)
        camera.firmware.plugged_in = False
        with pytest.raises(DeviceError, match="does not answer"):
            take(3, messages, Idle)


@pytest.mark.parametrize("model", ["standard"])
def test_a_setting_is_read_back_from_the_camera_and_not_from_the_cache(camera):
    write = camera.firmware.write
    camera.firmware.write = lambda *given: (write(*given), camera.firmware.__setitem__("Gain", 3.0))
    with pytest.raises(DeviceError, match=r"made Gain 3\.0, not 12"):
        first(1, free(gain_db=12))


@pytest.mark.parametrize("model", ["unheard-of"])
def test_a_rate_that_does_not_hold_is_a_problem_until_the_config_names_the_switch(camera):
    def problems(**settings):
        messages = first(150, free(rate_hz=20, exposure_us=30_000, **settings), kind=Frame | State)
        return [
            each.values["problem"]
            for each in take(9, messages, State)
            if each.values.get("problem")
        ]

    assert "33.3 frames a second, not 20" in problems()[0]
    assert not problems(names={"AcquisitionFrameRateEnable": "PaceOn"})


@pytest.mark.parametrize("model", ["standard"])
@pytest.mark.parametrize(
    "settings", [{"nodes": {"GammaEnable": True}}, {"names": {"GammaEnable": ""}}]
)
def test_a_config_overrides_what_prismd_would_set(camera, settings):
    first(1, free(**settings))
    assert camera.firmware["GammaEnable"]


@pytest.mark.parametrize("model", ["standard"])
def test_a_name_that_the_camera_lacks_is_refused(camera):
    with pytest.raises(DeviceError, match="has no feature Pace"):
        first(1, free(names={"AcquisitionFrameRateEnable": "Pace"}))


LOCKED_RATE = {"AcquisitionFrameRate": ("V = 0", "AcquisitionFrameRateEnable")}
LOCKED_COUNTER = {"CounterEventSource": ("V = 0", "CounterValue")}


@pytest.mark.parametrize("model", [Model(names=MODELS["unheard-of"].names, locks=LOCKED_RATE)])
def test_a_rate_switch_may_also_be_set_among_the_nodes(camera):
    first(1, free(rate_hz=20, exposure_us=20_000, nodes={"PaceOn": True}))
    assert camera.firmware.rate_hz() == 20


@pytest.mark.parametrize("model", [Model(locks=LOCKED_COUNTER)])
def test_a_counter_that_cannot_be_set_up_is_done_without(camera):
    assert first(1, driver(kind="plan", camera=GenICam(), plan=[{}]))


@pytest.mark.parametrize("model", ["older-basler"])
def test_a_raw_gain_is_set_and_never_guessed(camera):
    assert first(1, free())[0].optics.gain_db is None
    assert first(1, free(gain_db=0))[0].optics.gain_db == 0
    assert camera.firmware["GainRaw"] == 136
    frame = first(1, free(gain_db=6, gain_step_db=0.0359))[0]
    assert camera.firmware["GainRaw"] == 136 + 167
    assert frame.optics.gain_db == pytest.approx(5.995, abs=0.001)
    with pytest.raises(DeviceError, match="set gain_step_db"):
        first(1, free(gain_db=6))


@pytest.mark.parametrize("model", ["fx10"])
def test_a_shutter_that_moves_only_on_a_change_is_opened(camera):
    first(1, free(nodes={"MotorShutter_PulseRev": 200}))
    assert camera.firmware.shutter_open


@pytest.mark.parametrize(
    ("model", "name", "top"),
    [
        ("point-grey", "Mono16", 65_520),
        ("standard", "Mono16", 65_408),
        ("older-basler", "Mono16", 4_095),
        (Model("Basler", {"PixelDynamicRangeMax": 65_535}), "Mono16", 65_520),
        (Model(features={"PixelDynamicRangeMax": 1_023}), "Mono16", 1_023),
        (Model(features={"AdcBitDepth": ("Bit10", "Bit12")}), "Mono12", 4_092),
    ],
)
def test_clipped_pixels_are_masked_and_bright_ones_are_not(camera, name, top):
    light = np.tile([[0.15, 0.5], [0.5, 0.85]], (32, 32))  # a DoLP of 0.7
    light[:, 32:] *= 2
    camera.image = (light.clip(0, 1) * top).astype("<u2")
    (frame,) = first(1, free(layout="mosaic", pixel_format=name))
    stage = StokesSettings(planes=["dolp"]).build()
    (dolp,) = take(9, stage.process(frame))[-1].data
    assert dolp[8:-8, 8:24] == pytest.approx(0.7, abs=0.01)
    assert np.isnan(dolp[8:-8, 40:]).all()


@pytest.mark.parametrize("model", ["standard"])
@pytest.mark.parametrize("name", ["BayerRG8", "BayerGB12", "RGB8", "BGR8", "BGRa8"])
def test_yolo_sees_each_colour_of_an_ordinary_camera(camera, name, tmp_path):
    scene = np.zeros((64, 64, 4), "<u2" if "12" in name else "u1")
    for colour in range(3):
        scene[8:16, 16 * colour + 8 : 16 * colour + 16, colour] = 4_095 if "12" in name else 255
    if name.startswith("Bayer"):
        cell = [[0, 1], [1, 2]] if "RG" in name else [[1, 2], [0, 1]]
        camera.image = np.take_along_axis(scene, np.tile(cell, (32, 32))[..., None], 2)
    else:
        camera.image = scene[..., ["RGBa".index(letter) for letter in name[:-1]]]
    source, planes = free(pixel_format=name), ["red", "green", "blue"]
    stage = Yolo(model=brightness_model(tmp_path / "m.onnx", 3), planes=planes).build()
    check_fit(source.sensor(), [stage])
    found = take(9, stage.process(first(1, source)[0]), Detection)
    assert {each.label: each.x for each in found} == {f"channel{k}": 16 * k + 12 for k in range(3)}
    assert camera.firmware["GammaEnable"]  # models are trained on ordinary pictures


@pytest.fixture
def usb(monkeypatch, tmp_path):
    """Cameras of 5 MP on a USB that allows them this many MiB between them."""

    def plug_in(allowed_mb, cameras=1):
        (limit := tmp_path / "usbfs_memory_mb").write_text(f"{allowed_mb}\n")
        monkeypatch.setattr("prismd.drivers.cameras.gentl.USB_LIMIT", limit)
        model, share = Model(features={"PayloadSize": 2_448 * 2_048}), allowed_mb * 2**20 / cameras
        found = [Described(model, "U3V", share or np.inf) for _ in range(cameras)]
        for index, each in enumerate(found):
            each.info.serial_number = str(index)
        return connect(monkeypatch, *found)

    return plug_in


@pytest.mark.parametrize(
    ("allowed_mb", "cameras", "buffers"), [(16, 1, 3), (16, 2, 1), (1_000, 2, 53), (0, 1, 53)]
)
def test_buffers_fit_what_linux_allows_usb(usb, allowed_mb, cameras, buffers):
    camera = usb(allowed_mb, cameras)
    assert first(1, free(serial="0"))
    assert camera.num_buffers == buffers


@pytest.mark.parametrize("triggered", [False, True])
def test_check_finds_a_camera_that_cannot_start(usb, triggered):
    usb(4)
    with pytest.raises(DeviceError, match=r"usbcore\.usbfs_memory_mb"):
        free(triggered).probes()["camera"]()


@pytest.mark.parametrize("model", ["standard"])
def test_check_takes_a_frame_unless_something_else_triggers_the_camera(camera):
    free(triggered=True).probes()["camera"]()
    assert not camera.exposed
    assert "took a frame" in free().probes()["camera"]()
    camera.image = np.zeros(9)  # as when a network drops large packets
    with pytest.raises(DeviceError, match=r"no whole frame .*packet size"):
        free().probes()["camera"]()


class Wired:
    """Puts a camera on the bench's trigger line. A stray pulse comes before the third trigger."""

    def __init__(self, camera):
        self.camera, self.pulses = camera, 0

    def expose_at(self, moment):
        self.pulses += 1
        for stray in [True, False] if self.pulses == 3 else [False]:
            if "Line0" in self.camera.firmware.triggered_by().values():
                self.camera.take_trigger()
            self.camera.busy = stray


@each_maker
def test_a_laser_rig_gets_its_ambient_frames_and_finds_a_stray_trigger(camera, model):
    bench().cameras.append(line := Wired(camera))
    generator = {"kind": "quantum-composers", "port": "sim://quantum-composers"}
    rig = {"generator": generator, "interlock": "unmonitored", "ambient": True}
    messages = first(7, driver(kind="dual-band", cameras=[GenICam()], **rig), armed(), Frame | Gap)
    locked = model == "point-grey"  # its trigger's source can't change while the trigger is on
    assert line.pulses == (6 if locked else 4)
    assert [each.first for each in take(9, messages[1:], Gap)] == [2 if locked else 3]
    assert not any(frame.optics.doubt for frame in take(9, messages))
