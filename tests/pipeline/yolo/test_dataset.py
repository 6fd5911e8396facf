import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from prismd.errors import InputError
from prismd.evaluation.mean_ap import evaluate, mean_average_precision
from prismd.formats.images import COLOURS, read_image
from prismd.formats.yolo_dataset import open_dataset
from tests.yolo_models import brightness_model

STACK = np.random.default_rng(0).integers(4096, size=(8, 20, 30), dtype=np.uint16)


@pytest.fixture
def folder(tmp_path):
    for kind in "images", "labels":
        (tmp_path / "valid" / kind).mkdir(parents=True)
    picture = np.zeros((64, 128), np.uint8)
    picture[16:32, 32:48] = 255
    cv2.imwrite(tmp_path / "valid/images/a.b.PNG", picture)
    cv2.imwrite(tmp_path / "valid/images/empty.png", picture * 0)
    (tmp_path / "valid/labels/a.b.txt").write_text("1 0.3125 0.375 0.125 0.25\n")
    (tmp_path / "data.yaml").write_text("val: ../valid/images\nnc: 2\nnames: [other, channel0]\n")
    return tmp_path


def test_a_model_is_scored_with_classes_matched_by_name(folder):
    dataset = open_dataset(folder)
    precision = evaluate(brightness_model(folder / "m.onnx", 1), dataset, dataset.images("val"))
    assert (precision.ap50, precision.images) == ({"channel0": pytest.approx(1)}, 2)


def test_map_agrees_with_a_sum_by_hand():
    truth = [np.array([[0, 0, 10, 10, 0], [20, 20, 30, 30, 0]])]
    found = [
        np.array([[0, 0, 10, 10, 0.9, 0], [50, 50, 60, 60, 0.8, 0], [20, 20, 30, 27.2, 0.7, 0]])
    ]
    both, first = (51 + 50 * 2 / 3) / 101, 51 / 101  # at 101 recalls; the last box's IoU is 0.72
    precision = mean_average_precision(found, truth, ["a"])
    assert (precision.map50, precision.map50_95) == pytest.approx((both, (both + first) / 2))
    assert mean_average_precision([np.empty((0, 6))], truth, ["a"]).map50 == 0


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        ("", "\ufeff1\t0.5 0.5 0.5 0.25\r\n\r\n"),
        ("", "1.0 .25 .375 .75 .375 .75 .625 .25 .5"),
        ("", "# twice\n1 .5 .5 .5 .25\n1 .5 .5 .5 .25"),
        ("kpt_shape: [2, 2]", "1 .5 .5 .5 .25 .1 .1 .9 .9"),
    ],
)
def test_labels_from_other_tools_read_alike(folder, keys, text):
    (folder / "data.yaml").write_text(f"val: valid\\images\nnc: 2\n{keys}")
    (folder / "valid/labels/a.b.txt").write_bytes(text.encode())
    dataset = open_dataset(folder)
    assert dataset.labels(dataset.images("val")[0]).tolist() == [[0.25, 0.375, 0.75, 0.625, 1]]


def changed(valid, words):
    """Any bytes, or the valid text with one stretch replaced."""
    new = st.lists(st.sampled_from(words), max_size=4).map(" ".join) | st.text(max_size=4)
    places = st.integers(0, len(valid)), st.integers(0, 6)
    edits = st.builds(lambda at, n, text: valid[:at] + text + valid[at + n :], *places, new)
    return edits.map(str.encode) | st.binary(max_size=30)


@given(changed("1 0.3 0.4 0.1 0.2\n0 .1 .1 .2 .1 .2 .2", ["2", "-1", "nan", "1e999", "1", "\n"]))
def test_any_label_file_is_valid_or_refused(folder, text):
    (folder / "valid/labels/a.b.txt").write_bytes(text)
    dataset = open_dataset(folder)
    try:
        labels = dataset.labels(dataset.images("val")[0])
    except InputError as error:
        assert "a.b.txt, line " in str(error) or "UTF-8" in str(error)
    else:
        assert ((labels >= 0) & (labels <= 1)).all() and (labels[:, :2] <= labels[:, 2:4]).all()


ODD_YAML = [
    "[" * 2000,
    "2024-13-45",
    "!!bool x",
    "!!timestamp x",
    "&a [*a]",
    ".nan",
    "~x",
    "\n",
    ":",
]


@given(changed("path: .\nval: valid/images\nnames: {0: a, 1: b}\nblack_level: 4\n", ODD_YAML))
def test_any_description_is_valid_or_refused(folder, text):
    (folder / "data.yaml").write_bytes(text)
    try:
        assert open_dataset(folder).images("val")
    except InputError as error:
        assert "data.yaml" in str(error)


def test_a_misspelt_key_is_refused_and_those_of_other_tools_are_not(folder):
    (folder / "data.yaml").write_text("names: [a]\ndownload: x\nroboflow: {}\nchannels: 1\n")
    assert open_dataset(folder).names == ("a",)
    (folder / "data.yaml").write_text("names: [a]\nmosaic-deg: [[0, 45], [135, 90]]\n")
    with pytest.raises(InputError, match="did you mean 'mosaic_deg'"):
        open_dataset(folder)


def test_planes_read_alike_however_a_tiff_keeps_them(tmp_path):
    pages, samples, lzw = (tmp_path / f"{number}.tif" for number in range(3))
    for plane in STACK:
        tifffile.imwrite(pages, plane, append=True)
    tifffile.imwrite(samples, STACK.transpose(1, 2, 0), photometric=1, planarconfig="contig")
    cv2.imwritemulti(lzw, list(STACK))
    for path in pages, samples, lzw:
        np.testing.assert_array_equal(read_image(path)[0], STACK)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("order", [[2, 1, 0], [2, 1, 0, 3]])
def test_colour_is_red_first_and_without_alpha(tmp_path, suffix, order):
    cv2.imwrite(path := tmp_path / f"a.{suffix}", STACK[order].transpose(1, 2, 0))
    data, sensor = read_image(path)
    np.testing.assert_array_equal(data, STACK[:3])
    assert sensor.planes == COLOURS


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg"])
@pytest.mark.parametrize("share", [0, 0.02, 0.6])
def test_a_cut_image_is_refused(tmp_path, suffix, share):
    whole = cv2.imencode(f".{suffix}", STACK.reshape(80, 60).astype(np.uint8))[1]
    whole[: int(len(whole) * share)].tofile(path := tmp_path / f"a.{suffix}")
    with pytest.raises(InputError, match="not a readable"):
        read_image(path)


def test_a_palette_gives_its_colours(tmp_path):
    palette = np.zeros((3, 256), np.uint16)
    palette[:, 7] = 65535, 0, 128 * 257
    tifffile.imwrite(tmp_path / "a.tif", np.full((4, 4), 7, np.uint8), colormap=palette)
    assert read_image(tmp_path / "a.tif")[0][:, 0, 0].tolist() == [255, 0, 128]


@pytest.mark.parametrize("first", ["{}", "./{}", "since-renamed"])
def test_paths_may_start_with_the_sets_own_folder(folder, first):
    (folder / "data.yaml").write_text(f"val: {first.format(folder.name)}/valid/images\nnc: 2")
    assert len(open_dataset(folder).images("val")) == 2
