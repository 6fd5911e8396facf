import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prismd.errors import InputError
from prismd.pipeline.yolo.detector import YoloDetector, YoloOptions
from tests.yolo_models import ANCHORS, brightness_model, constant_model

IMAGE = np.zeros((3, 64, 128), np.uint8)  # halved, and padded by 16 rows
WHOLE = YoloOptions(tile_px=0)


def output(layout, classes):
    """One object of the last class, with a score of 0.72, and a weaker copy of it."""
    if layout == "end-to-end":
        return np.pad([[30, 25, 50, 35, 0.72, classes - 1]], ((0, 299), (0, 0)))
    v5 = layout == "v5"
    table = np.zeros((ANCHORS * (3 if v5 else 1), 4 + v5 + classes))
    table[5:7, :4] = 40, 30, 20, 10
    table[5:7, 4] = 0.8 * v5
    table[5:7, -1] = np.array([0.72, 0.5]) / (0.8 if v5 else 1)
    return table.T if layout == "v8" else table


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("classes", [1, 2, 20])
@pytest.mark.parametrize("layout", ["v5", "v8", "end-to-end"])
def test_each_layout_is_recognised_and_mapped_to_the_frame(tmp_path, layout, classes, named):
    metadata = {"names": {k: f"thing{k}" for k in range(classes)}} if named else {}
    detector = YoloDetector(
        constant_model(tmp_path / "m.onnx", output(layout, classes), **metadata), WHOLE
    )
    assert detector.model.layout == layout
    assert detector.model.label(classes - 1) == f"{'thing' if named else 'class'}{classes - 1}"
    np.testing.assert_allclose(detector(IMAGE).boxes, [[60, 18, 100, 38, 0.72, classes - 1]], 1e-6)


@pytest.mark.parametrize(
    "how", [{"dtype": np.float16}, {"shape": (4, 3, 64, 64)}, {"shape": ("n", 3, "h", "w")}]
)
def test_half_floats_batches_and_dynamic_sizes_run(tmp_path, how):
    path = constant_model(tmp_path / "m.onnx", output("v8", 1), imgsz=[64, 64], **how)
    assert YoloDetector(path)(np.zeros((64, 64))).boxes[0, :4].tolist() == [30, 25, 50, 35]


def test_an_ambiguous_model_runs_only_once_its_layout_is_given(tmp_path):
    path = constant_model(tmp_path / "m.onnx", output("v8-transposed", 2))
    with pytest.raises(InputError, match=r"\[1, 84, 6\] is ambiguous.*set `layout`"):
        YoloDetector(path)
    found = YoloDetector(path, YoloOptions(layout="v8-transposed", tile_px=0))(IMAGE)
    assert found.boxes[:, 4:].tolist() == [[pytest.approx(0.72), 1]]


@pytest.mark.parametrize(
    ("table", "how", "reason"),
    [
        (np.zeros(1000), {}, "not a table of boxes"),
        (output("v8", 2), {"task": "segment"}, "task 'segment'"),
        (output("v8", 2), {"head": "RTDETRDecoder"}, "RT-DETR"),
        (output("v8", 2), {"names": ["a", "b", "c"]}, "for 3 classes fits no YOLO layout"),
        (output("v8", 2), {"names": "{0: 'a"}, "'names' is damaged"),
        (output("v8", 2), {"names": {0: "a", 5: "b"}}, "counting from 0"),
        (output("v8", 2), {"shape": (1, 3, "h", "w"), "stride": 10**6}, "268,435,456 values"),
        (output("v8", 2), {"maps": [np.zeros((32, 16, 16))]}, "segmenting"),
        (output("v8", 2), {"end2end": True}, "is not 'end-to-end'"),
        (output("v8", 2) * 3, {}, "not between 0 and 1"),
        (output("v8", 2) / 64, {}, "not in pixels"),
        (output("v8", 2) * np.nan, {}, "NaN"),
        (output("v8", 2), {"shape": (1, 64, 64, 3)}, "channels first"),
        (output("v8", 2), {"shape": (1, 272)}, "not one"),
        (output("v8", 2), {"dtype": np.uint8}, "takes uint8"),
    ],
)
def test_a_wrong_model_is_refused_with_the_reason(tmp_path, table, how, reason):
    with pytest.raises(InputError, match=reason):
        YoloDetector(constant_model(tmp_path / "m.onnx", table, **how))


def test_yolov5_runs_beside_its_raw_maps_and_suppresses_as_it_does_itself(tmp_path):
    table = output("v5", 2)
    table[6, 0] += 6  # an overlap of 0.54
    maps = [np.zeros((3, side, side, 7)) for side in (8, 4, 2)]
    path = constant_model(tmp_path / "m.onnx", table, maps=maps, stride=32, names=["a", "b"])
    assert len(YoloDetector(path, WHOLE)(IMAGE).boxes) == 1
    assert len(YoloDetector(path, YoloOptions(iou=0.7, tile_px=0))(IMAGE).boxes) == 2


@pytest.mark.parametrize(("rows", "full"), [(20, True), (19, False)])
def test_a_model_that_fills_its_own_limit_may_have_missed_objects(tmp_path, rows, full):
    table = np.pad([[30, 25, 50, 35, 0.7, 0]] * rows, ((0, 20 - rows), (0, 0)))
    path = constant_model(tmp_path / "m.onnx", table, args={"nms": True})
    assert YoloDetector(path)(IMAGE).overflowed == full


def test_a_size_that_the_model_fails_on_is_refused(tmp_path):
    detector = YoloDetector(brightness_model(tmp_path / "m.onnx", 3, side="any", imgsz=[64, 64]))
    with pytest.raises(InputError, match="fails on an image of 64×32"):
        detector(IMAGE)


VALID = {
    "names": "{0: 'a'}",
    "imgsz": "[64, 64]",
    "stride": "32",
    "channels": "3",
    "args": "{'nms': False}",
    "end2end": "False",
    "prismd": '{"format": 1, "kind": "yolo", "planes": ["a", "b", "c"], "iou": 0.5}',
}


@given(st.sampled_from([*VALID]), st.text("{}[]():,'\"01 a-e.\0") | st.text(), st.slices(70))
def test_any_metadata_is_read_or_refused(tmp_path, key, text, cut):
    metadata = VALID | {key: VALID[key][: cut.start or 0] + text + VALID[key][cut.stop or 70 :]}
    path = constant_model(tmp_path / "m.onnx", output("v8", 1), (1, "c", "h", "w"), **metadata)
    try:
        assert YoloDetector(path).model.layout == "v8"
    except InputError as error:
        assert str(error).startswith(str(path))


@pytest.mark.parametrize("count", [0, 1])
def test_yolov7s_end_to_end_rows_have_the_class_before_the_score(tmp_path, count):
    rows = np.float32([[0, 30, 25, 50, 35, 1, 0.9], [1, 0, 0, 9, 9, 0, 0.9]])[: 2 * count]
    detector = YoloDetector(listing_model(tmp_path / "m.onnx", rows), WHOLE)
    expected = np.array([[60, 18, 100, 38, 0.9, 1]])[:count]
    np.testing.assert_allclose(detector(IMAGE).boxes, expected, 1e-6)
    assert detector.model.most_boxes is None


def listing_model(path, rows):
    model = onnx.load(constant_model(path, rows))
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(rows, "value0"))
    onnx.save(model, path)
    return path
