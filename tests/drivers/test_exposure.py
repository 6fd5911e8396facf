"""Exposures that change while a camera runs, and where it clips."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from prismd.daemon.control import requests
from prismd.daemon.control.changes import change
from prismd.drivers.cameras.genicam import GenICam
from prismd.drivers.cameras.metering import Meter
from prismd.drivers.device import DeviceError
from prismd.errors import InputError
from prismd.messages import Frame, Gap
from prismd.sim.camera import SimCamera
from prismd.sim.scene import Scene
from tests.drivers.described import Described, connect
from tests.drivers.rigs import CAMERA, FakeLink, assert_true_stamp, driver, first, take, truthful

pytestmark = pytest.mark.usefixtures("clock")
FILTER = {"kind": "varispec", "port": "sim://varispec"}
BANDS = [{"wavelength_nm": [450, 550, 700]}]


class Lamp(Scene):
    """Texture with one hot pixel, twenty times as bright at 700 nm as at 450."""

    kind: str = "lamp"
    top: int = 4_095

    def build(self):
        return self

    def render(self, shot):
        light = shot.exposure_us / 5 * 20 ** (((shot.wavelength_nm or 550) - 550) / 250)
        image = light * np.random.default_rng(shot.frame).uniform(0.2, 1, (64, 64))
        image[3, 3] = 1e6
        return image.clip(0, self.top)


def lamp(top=4_095, **settings):
    return SimCamera(scene=Lamp(top=top), bits=12, **settings)


def assert_well_exposed(frame, top=4_095):
    assert (frame.data >= top).sum() == 1
    assert 0.39 < np.quantile(frame.data, 0.999) / frame.sensor.saturation < 0.91


def test_no_frame_that_was_on_its_way_gets_the_new_exposure(clock):
    link, cameras = FakeLink(), [truthful(exposure_us=us, readout_ms=150) for us in (900, 300)]
    with closing(driver(kind="camera", camera=cameras[0]).messages(link)) as messages:
        take(2, messages)
        link.changes.append(driver(kind="camera", camera=cameras[1]))
        later = take(6, messages, Frame | Gap)
    assert [getattr(each, "seq", 0) or each.first for each in later] == [*range(2, 8)]
    assert later[0].detail == "the exposure was changing"
    assert later[-1].optics.exposure_us == 300
    for frame in take(9, later):
        assert_true_stamp(frame)


@pytest.mark.parametrize("top", [4_095, 3_000])
@pytest.mark.parametrize("exposure_us", [100, 500_000])
def test_automatic_exposure_settles_below_clipping(exposure_us, top):
    frames = first(
        70, driver(kind="camera", camera=lamp(top, exposure_us=exposure_us), auto_exposure=True)
    )
    assert len({frame.optics.exposure_us for frame in frames[-20:]}) == 1
    assert_well_exposed(frames[-1], top)


def test_automatic_exposure_keeps_the_frame_rate():
    rig = driver(kind="camera", camera=lamp(exposure_us=500, rate_hz=200), auto_exposure=True)
    assert first(700, rig)[-1].optics.exposure_us == 4_500


def test_each_band_of_a_plan_finds_its_own_exposure_and_a_stated_one_stays():
    plan = [*BANDS, {"wavelength_nm": 700, "exposure_us": 50_000}]
    rig = driver(kind="plan", camera=lamp(), optics=[FILTER], plan=plan, auto_exposure=True)
    *frames, stated = first(16, rig)[-4:]
    assert stated.optics.exposure_us == 50_000
    for frame in frames:
        assert_well_exposed(frame)


def test_a_band_has_its_own_exposure_which_changes_between_cycles():
    def rig(bands):
        camera = truthful(exposure_us=900)
        return driver(
            kind="plan", camera=camera, optics=[FILTER], plan=BANDS, band_exposure_us=bands
        )

    with closing(rig({"450": 4_000}).messages(link := FakeLink())) as messages:
        frames = take(1, messages)
        link.changes.append(rig({"450": 2_000, "700": 100}))
        frames += take(5, messages)
    assert [each.optics.exposure_us for each in frames] == [4_000, 900, 900, 2_000, 900, 100]
    for frame in frames:
        assert_true_stamp(frame)
    with pytest.raises(InputError, match="no step at 600 nm"):
        rig({"600": 100})


def test_an_exposure_that_the_camera_refuses_leaves_the_old_one(monkeypatch):
    camera = connect(monkeypatch, Described("standard"))
    old, new = (
        driver(kind="camera", camera=GenICam(rate_hz=100, exposure_us=us)) for us in (900, 5e4)
    )
    with old.camera.open() as stream:
        meter = Meter(stream, old)
        with pytest.raises(DeviceError, match="refused ExposureTime"):
            meter.change(new)
    assert meter.exposure_us[None] == camera.firmware["ExposureTime"] == 900


@pytest.mark.parametrize("top", [1_022, 3_855, 4_080, 4_094])
@pytest.mark.parametrize("rig", [{"kind": "camera"}, {"kind": "plan", "plan": [{}]}])
def test_a_camera_that_clips_early_says_so_from_its_first_clipped_frame(rig, top):
    for frame in first(2, driver(**rig, camera=lamp(top, exposure_us=25_000))):
        assert frame.sensor.saturation == top
    assert first(1, driver(**rig, camera=CAMERA))[0].sensor.saturation == 4_095


@pytest.mark.parametrize("values", [{"exposure_us": 500}, {"auto_exposure": True}])
def test_no_source_of_a_rig_with_lasers_takes_a_new_exposure(values):
    sources = {"view": SimpleNamespace(driver=driver(kind="camera", camera=CAMERA), changes=[])}
    daemon = SimpleNamespace(emitters=["lasers"], supervisors=sources, pipelines=sources)
    with pytest.raises(InputError, match="a rig with lasers"):
        change(daemon, requests.Set(values, source="view"), None)
    assert not sources["view"].changes
    with pytest.raises(InputError, match="unknown key 'auto_exposure'"):
        driver(kind="dual-band", auto_exposure=True)
