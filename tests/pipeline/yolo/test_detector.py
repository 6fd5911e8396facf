import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prismd.errors import InputError
from prismd.formats.images import COLOURS
from prismd.messages import Sensor
from prismd.pipeline.full_scale import image_scale
from prismd.pipeline.yolo.boxes import suppress
from prismd.pipeline.yolo.channels import channels_of
from prismd.pipeline.yolo.detector import YoloDetector, YoloOptions
from prismd.pipeline.yolo.letterbox import fit, letterbox
from prismd.pipeline.yolo.tiles import join, pyramid, tile_windows
from tests.yolo_models import brightness_model

PLANES = Sensor(layout="planes")
sides = st.integers(1, 300)


def fitted(data, sensor=PLANES, planes=(), size=96):
    rows, columns = data.shape[-2:]
    place = fit((0, 0, columns, rows), (size, size), stride=1)
    out = place.canvas(len(planes) or len(data))
    letterbox(
        channels_of(data, sensor, image_scale(sensor, data).white, len(out), planes), place, out
    )
    return out


@given(sides, sides, st.sampled_from([(np.uint8, 255), (np.uint16, 4095), (np.float32, 1)]))
def test_resizing_matches_opencv(rows, columns, depth):
    dtype, white = depth
    data = np.random.default_rng(rows).uniform(0, white, (1, rows, columns)).astype(dtype)
    ours = fitted(data, Sensor(layout="planes", saturation=white))[0]
    tolerance = 1 / 4095 if dtype == np.uint16 else 1e-4
    np.testing.assert_allclose(ours, cv2.resize(data[0], ours.shape[::-1]) / white, atol=tolerance)


def test_work_shared_among_threads_gives_the_same_picture():
    data = np.random.default_rng(0).integers(256, size=(3, 333, 777), dtype=np.uint8)
    wanted = [cv2.resize(plane, (1000, 429)) / 255 for plane in data]
    np.testing.assert_allclose(fitted(data, size=1000), wanted, atol=1e-6)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_any_depth_gives_the_same_input_without_being_told(bits):
    picture = np.random.default_rng(0).random((2, 96, 96))
    counts = np.rint(picture * (2**bits - 1)).astype(np.uint16)
    np.testing.assert_allclose(fitted(counts), picture, atol=0.5 / 255 + 1e-6)


def test_a_mosaic_gives_aligned_analyser_images_in_any_phase():
    y, x = np.mgrid[:192, :192]
    ramp, cell = 4.0 * x + 3 * y, ((0, 135), (45, 90))
    mosaic = (100 + ramp + 10 * np.tile(cell, (96, 96))).astype(np.uint16)
    sensor = Sensor(layout="mosaic", mosaic_deg=cell, saturation=4100, black_level=100)
    planes = fitted(mosaic, sensor, ("i0", "i45", "i90"))[:, 1:-1, 1:-1] * 4000
    wanted = cv2.resize(ramp, (96, 96))[1:-1, 1:-1] + np.reshape([0, 450, 900], (3, 1, 1))
    np.testing.assert_allclose(planes, wanted, atol=0.01)


def test_stokes_planes_span_zero_to_one():
    values = {"aolp": np.pi / 4, "dolp": 0.3, "s1": -500, "s0": 1000, "660nm": 100}
    data = np.float32([np.full((4, 4), value) for value in values.values()])
    sensor = Sensor(layout="planes", planes=tuple(values), saturation=1000)
    chosen = fitted(data, sensor, ("s0", "s1", "dolp", "aolp", "655nm", "1"))[:, 0, 0]
    np.testing.assert_allclose(chosen, [0.5, 0.25, 0.3, 0.25, 0.1, 0.3], 1e-5)


@given(st.integers(0, 1000), st.booleans())
def test_suppression_matches_opencv(seed, across_classes):
    random = np.random.default_rng(seed)
    corner, size = random.uniform(0, 60, (2, 200, 2))
    scores, labels = random.permutation(200) / 200 + 0.001, random.integers(3, size=200)
    boxes = np.float32(np.column_stack([corner, corner + size, scores, labels]))
    groups = labels * (not across_classes)
    kept = cv2.dnn.NMSBoxesBatched(np.hstack([corner, size]), scores, groups, 0, 0.45)
    np.testing.assert_array_equal(suppress(boxes, 0.45, across_classes, 1000), boxes[kept])


@given(sides, sides, st.integers(32, 128), st.floats(0, 0.75))
def test_tiles_cover_every_pixel(rows, columns, side, overlap):
    covered = np.zeros((rows, columns), bool)
    for x0, y0, x1, y1 in tile_windows((rows, columns), side, overlap):
        assert (x1 - x0, y1 - y0) == (min(side, columns), min(side, rows))
        covered[y0:y1, x0:x1] = True
    assert covered.all()


def test_a_piece_cut_by_a_tile_goes_only_if_its_object_was_seen_whole():
    windows = [(0, 0, 100, 100), (80, 0, 180, 100)]
    pieces = np.float32([[90, 10, 100, 20, 0.9, 0], [90, 60, 100, 70, 0.9, 0]])
    whole = np.float32([[90, 10, 130, 20, 0.8, 0]])
    assert join([pieces, whole], windows, (100, 180))[:, 1:3].tolist() == [[60, 100], [10, 130]]


def test_a_small_object_survives_only_with_tiles(tmp_path):
    path, frame = brightness_model(tmp_path / "m.onnx", 1), np.zeros((256, 512), np.uint8)
    frame[136:144, 328:336] = 255
    assert not len(YoloDetector(path, YoloOptions(confidence=0.6, tile_px=0))(frame).boxes)
    tiled = YoloDetector(path, YoloOptions(confidence=0.6, tile_overlap=0.5))
    assert tiled(frame).boxes.tolist() == [[328, 136, 336, 144, 1, 0]]


def test_a_weaker_part_of_what_overhangs_a_tile_is_no_object_of_its_own():
    windows = [(0, 0, 180, 100), (0, 0, 100, 100)]
    whole = np.float32([[50, 10, 150, 50, 0.8, 0], [10, 60, 90, 90, 0.8, 0]])
    leg, sure, beside = [60, 20, 70, 30, 0.5, 0], [80, 20, 90, 30, 0.9, 0], [20, 70, 30, 80, 0.5, 0]
    joined = join([whole, np.float32([leg, sure, beside])], windows, (100, 180))
    assert joined[:, 0].tolist() == [50, 10, 80, 20]


def test_an_object_of_any_size_is_whole_in_a_view_that_leaves_it_30_px():
    windows = np.array(pyramid((4000, 6000), 640, 0.2))
    shrunk = (windows[:, 2] - windows[:, 0]) / 640
    random = np.random.default_rng(0)
    for size in np.geomspace(30, 3900, 500):
        corner = random.uniform(0, np.array([6000, 4000]) - size)
        holds = ((windows[:, :2] <= corner) & (windows[:, 2:] >= corner + size)).all(1)
        assert size / shrunk[holds].min() >= 30


def test_channels_that_do_not_fit_are_refused(tmp_path):
    path = brightness_model(tmp_path / "m.onnx", 8)
    with pytest.raises(InputError, match="takes 8 channels, but `planes` names 2"):
        YoloDetector(path, YoloOptions(planes=("s0", "dolp")))
    with pytest.raises(InputError, match="takes 8 channels, but the input has 3"):
        YoloDetector(path)(np.zeros((3, 64, 64)))
    with pytest.raises(InputError, match="no usable dolp: it has s0"):
        fitted(np.zeros((1, 8, 8)), Sensor(layout="planes", planes=("s0",)), ("dolp",))
    with pytest.raises(InputError, match="no usable gren"):
        fitted(np.zeros((3, 8, 8)), Sensor(planes=COLOURS), ("red", "gren", "blue"))


def test_a_wavelength_takes_the_nearest_good_band():
    data = np.float32([0.1, 0.2, 0.3])[:, None, None] * np.ones((4, 4), np.float32)
    sensor = Sensor(layout="planes", wavelength_nm=(650, 660, 665), bad_bands=(1,))
    assert fitted(data, sensor, ("660nm",))[0, 0, 0] == pytest.approx(0.3)


def test_only_a_pixel_that_has_no_data_in_any_channel_is_left_out(tmp_path):
    data = np.zeros((3, 64, 64), np.uint8)
    data[0, 16:] = 255
    detector = YoloDetector(brightness_model(tmp_path / "m.onnx", 3), YoloOptions(confidence=0.6))
    found = detector(data, Sensor(layout="planes", ignore=0))
    assert (found.blind_pixels, len(found.boxes)) == (16 * 64, 6 * 8)
    assert fitted(data, Sensor(layout="planes", ignore=0))[:, -1, 0].tolist() == [1, 0, 0]


def test_odd_arrays_give_the_plain_ones_result_or_are_refused(tmp_path):
    detector = YoloDetector(brightness_model(tmp_path / "m.onnx", 1), YoloOptions(confidence=0.6))
    plain = np.zeros((64, 64), np.float32)
    plain[8:16, 24:32] = 1
    alike = [plain.astype(kind) for kind in (">f4", "f2", "f8")]
    alike += [(plain * 255).astype(kind) for kind in ("u1", ">u2", "i8")]
    alike += [np.asfortranarray(plain), np.broadcast_to(plain, (1, 64, 64))]
    for data in alike:
        assert detector(data).boxes.tolist() == [[24, 8, 32, 16, 1, 0]]
    assert len(detector(np.ones((1, 1), np.float32)).boxes) == 64
    for value in np.nan, np.inf:
        assert detector(np.full((64, 64), value, np.float32)).blind_pixels == 64 * 64
    for data in plain[:0], plain[0], plain[None, None], plain > 0, plain * 1j:
        with pytest.raises(InputError, match="can't be searched"):
            detector(data)
