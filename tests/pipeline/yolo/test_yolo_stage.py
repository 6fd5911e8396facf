import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from prismd.errors import InputError
from prismd.messages import Detection, Frame, Gap, Idle, Sensor, State
from prismd.pipeline.stage import Chain, check_fit
from prismd.pipeline.yolo.detector import YoloDetector
from prismd.pipeline.yolo.stage import Yolo, YoloStage
from prismd.sim.road import NAMES, Road, RoadView
from prismd.sim.road_dataset import SHOT
from tests.yolo_models import SHIPPED, brightness_model


@pytest.fixture
def settings(tmp_path):
    return Yolo(model=brightness_model(tmp_path / "m.onnx", 1), confidence=0.6)


def image(seq, *corners):
    data = np.full((64, 64), 0.2, np.float32)
    for x, y in corners:
        data[y : y + 8, x : x + 8] = 1
    return Frame(
        source="a", time_ns=seq, seq=seq, data=data, sensor=Sensor(layout="image", saturation=1)
    )


def run(stage, messages, kind):
    results = [each for message in messages for each in stage.process(message)]
    return [each for each in (*results, *stage.finish()) if isinstance(each, kind)]


def test_a_frame_passes_on_before_its_detections_and_the_provider_is_told(settings):
    frame = image(7, (8, 16))
    passed, state, found = settings.model_copy(update={"provider": "cpu"}).build().process(frame)
    assert passed is frame
    assert isinstance(state, State) and state.values["provider"] == "cpu"
    assert (found.label, found.box, found.frame) == ("channel0", (8, 16, 16, 24), 7)


def test_a_gpu_that_is_not_used_is_a_problem(settings, monkeypatch):
    monkeypatch.setattr("prismd.pipeline.onnx_model.GPU_DEVICES", [settings.model])
    (state,) = run(settings.build(), [image(0)], State)
    assert ("GPU" in state.values.get("problem", "")) == (state.values["provider"] == "cpu")


def test_moving_objects_keep_their_tracks_through_a_change_of_threshold(settings):
    stage = settings.build()
    frames = [image(seq, (8 * seq, 0), (56 - 8 * seq, 48)) for seq in range(6)]
    found = run(stage, frames[:3], Detection)
    assert stage.retune(settings.model_copy(update={"confidence": 0.7}))
    assert not stage.retune(settings.model_copy(update={"tile_px": 32}))
    found += run(stage, frames[3:], Detection)
    assert len(found) == 12
    assert {(each.y, each.track) for each in found} == {(4, 1), (52, 2)}


def test_what_was_not_examined_is_a_gap(settings):
    blind = image(0)
    blind.data[:16] = np.nan
    crowded = image(1, (0, 0), (16, 16), (32, 32))
    stage = settings.model_copy(update={"max_detections": 2}).build()
    masked, full = run(stage, [blind, crowded], Gap)
    assert (masked.reason, masked.first, masked.pixels) == ("masked", 0, 16 * 64)
    assert (full.first, "limit of 2" in full.detail) == (1, True)


def exposed(level, share, white=255, shape=(3, 512, 640), noise=0):
    """A picture whose first `share` of the rows is at `level`."""
    random = np.random.default_rng(0)
    data = random.uniform(0.1, 0.5, shape) * white
    lost = data[..., : round(share * shape[-2]), :]
    lost[:] = level + random.normal(0, noise, lost.shape)
    return data.clip(0).round().astype(np.uint8 if white == 255 else np.uint16)


@pytest.mark.parametrize(
    ("data", "sensor", "share"),
    [
        (exposed(255, 0.97), {}, 0.97),
        (exposed(0, 1), {}, 1),
        (exposed(0, 0.25), {}, 0.25),
        (exposed(16, 1, noise=1), {}, 1),
        (exposed(4080, 0.97, 4095), {"saturation": 4095}, 0.97),
        (exposed(240, 0.5, 4095), {"saturation": 4095, "black_level": 240}, 0.5),
        (exposed(255, 0.97, shape=(511, 639)), {"layout": "mosaic"}, 0.97),
        (exposed(255, 0.01), {}, 0),
        (exposed(128, 1), {}, 0),
        (exposed(0, 0) // 6, {}, 0),
    ],
)
def test_what_is_clipped_or_black_is_a_gap(data, sensor, share):
    sensor = Sensor(**{"layout": "planes"} | sensor)
    frame = Frame(source="a", time_ns=0, seq=0, data=data, sensor=sensor)
    gaps = run(Yolo(model=SHIPPED).build(), [frame], Gap)
    assert [(gap.reason, gap.detail) for gap in gaps] == [("masked", "clipped or black")] * (
        share > 0
    )
    for gap in gaps:
        assert gap.pixels / (512 * 640) == pytest.approx(share, abs=0.03)
        assert gap.box == pytest.approx((0, 0, 640, 512 * share), abs=16)


def test_no_polarisation_and_a_bright_s0_are_neither_black_nor_clipped(tmp_path):
    sensor = Sensor(layout="planes", planes=("s0", "dolp"), saturation=1000)
    data = np.float32([1500, 0])[:, None, None] * np.ones((64, 64), np.float32)
    frame = Frame(source="a", time_ns=0, seq=0, data=data, sensor=sensor)
    for plane in sensor.planes:
        stage = Yolo(model=brightness_model(tmp_path / "m.onnx", 1), planes=(plane,)).build()
        assert not run(stage, [frame], Gap)


def test_a_large_frame_is_tiled_unless_the_operator_gives_up_small_objects():
    mosaic, truth = RoadView(Road(seed=10)).labelled(SHOT)
    data = np.pad(mosaic, [(1000, 488), (1400, 960)], constant_values=500)
    sensor = Sensor(layout="mosaic", saturation=4095)
    frame = Frame(source="a", time_ns=0, seq=0, data=data, sensor=sensor)
    (person,) = truth[truth[:, 4] == NAMES.index("person"), :4] + [1400, 1000] * 2
    for tile_px, smallest_px, seen in (None, 32, True), (0, 150, False):
        state, *found = run(
            Yolo(model=SHIPPED, tile_px=tile_px).build(), [frame], State | Detection
        )
        assert state.values["smallest_object_px"] == smallest_px
        assert any(each.box == pytest.approx(person, abs=10) for each in found) == seen


def test_a_network_that_overflows_gives_a_gap(settings):
    detector = YoloDetector(settings.model, settings)
    detector.model.run = lambda image: np.full((5, 84), np.nan)
    (gap,) = run(Chain([YoloStage(detector, 10)]), [image(3)], Gap)
    assert (gap.first, gap.reason, "NaN" in gap.detail) == (3, "failed", True)


def test_the_white_of_a_stream_is_never_guessed(settings):
    frame = replace(
        image(0), data=np.full((64, 64), 1000, np.uint16), sensor=Sensor(layout="image")
    )
    with pytest.raises(InputError, match="must state where they saturate"):
        run(settings.build(), [frame], Detection)
    assert not run(settings.model_copy(update={"bits": 12}).build(), [frame], Detection)


@pytest.mark.parametrize(
    ("sensor", "reason"),
    [
        (Sensor(layout="image"), "takes 2 channels, but the input has 1"),
        (Sensor(layout="mosaic"), "does not say what it takes from a polarisation mosaic"),
        (Sensor(layout="planes", planes=("s0", "dolp", "aolp")), "has s0, dolp, aolp; choose 2"),
        (Sensor(wavelength_nm=tuple(range(400, 900, 10))), "has 50, 400nm to 890nm; choose 2"),
    ],
)
def test_a_source_that_does_not_fit_is_refused_before_its_first_frame(tmp_path, sensor, reason):
    stage = Yolo(model=brightness_model(tmp_path / "m.onnx", 2)).build()
    check_fit(Sensor(layout="planes", planes=("s0", "dolp")), [stage])
    with pytest.raises(InputError, match=reason):
        check_fit(sensor, [stage])


def test_a_camera_whose_depth_is_not_yet_known_is_not_refused(settings):
    sensor = Sensor(layout="image", black_level=240)
    assert settings.build().expect(sensor) == sensor


def lines_of(cube):
    sensor = Sensor(wavelength_nm=(500, 600, 700), saturation=4095)
    return [Frame(source="a", time_ns=0, seq=n, data=x, sensor=sensor) for n, x in enumerate(cube)]


@given(st.integers(0, 24), st.none() | st.integers(0, 25))
def test_an_object_in_pushbroom_lines_is_reported_at_its_line(settings, cell, pause):
    cube = np.zeros((208, 64, 3), np.uint16)
    cube[8 * cell : 8 * cell + 8, 16:24, 1] = 4095
    lines = lines_of(cube)
    if pause is not None:
        lines.insert(8 * pause, Idle(source="a", time_ns=0))
    stage = settings.model_copy(update={"planes": ("603nm",), "confidence": 0.49}).build()
    found = run(stage, lines, Detection)
    # A short strip is centred in the model's input, where the object may lie across two cells.
    assert sum(each.score for each in found) >= 0.99
    assert len(found) == 1 or pause is not None
    assert all(each.x == 20 and abs(each.y - 8 * cell - 4) <= 4 for each in found)


@pytest.mark.parametrize("views", [(56.2, 55.8), (55.8, 56.2), (60, None), (None, 52)])
def test_an_object_where_strips_meet_is_reported_once_however_they_see_it(settings, views):
    """The first strip is of lines 0 to 64 and the second starts at 48, so they meet at 56."""
    detector = YoloDetector(settings.model, settings.model_copy(update={"planes": ("1",)}))
    outputs = np.zeros((3, 5, 84))
    for output, y, first in zip(outputs, views, (0, 48), strict=False):
        output[:, 0] = (20, y - first, 6, 6, 0.9) if y else 0
    detector.model.run = lambda image, each=iter(outputs): next(each)  # noqa: B008
    (found,) = run(YoloStage(detector, 10), lines_of(np.zeros((112, 64, 3), np.uint16)), Detection)
    assert round(found.y, 1) in views and found.frame == int(found.y)
