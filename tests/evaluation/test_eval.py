import csv
import json
from contextlib import suppress

import cv2
import numpy as np
import onnx
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import average_precision_score

import prismd
from prismd.cli.commands.eval import command
from prismd.evaluation.mask import read_mask
from prismd.formats.cube import open_cube
from tests import support
from tests.pipeline.spectral.scenes import scene

CUBE = open_cube(np.ones((6, 9, 3)))
MARKED = np.zeros((6, 9), "u1")
MARKED[1:3, 4:6] = 1
WHITE = MARKED * 255


@pytest.mark.parametrize(
    ("name", "picture"),
    [
        ("ones.png", MARKED),
        ("white.bmp", WHITE),
        ("deep.png", MARKED * np.uint16(65_535)),
        ("numbered.png", MARKED * np.uint16(300)),
        ("red.png", np.dstack([0 * WHITE, 0 * WHITE, WHITE])),
        ("transparent.png", np.dstack([WHITE | 255] * 3 + [WHITE])),
        ("black-ink.png", np.dstack([WHITE & 0] * 3 + [WHITE])),
        ("lossy.jpg", WHITE),
        ("dim.jpg", MARKED * 200),
        ("palette.gif", WHITE),
        ("raster.tif", MARKED.astype("f4")),
        ("raster.hdr", WHITE),
    ],
)
def test_a_mask_reads_the_same_however_it_was_saved(tmp_path, name, picture):
    save = {".tif": tifffile.imwrite, ".hdr": support.save_cube}
    save[".gif"] = lambda path, values: Image.fromarray(values).save(path)
    save.get((tmp_path / name).suffix, cv2.imwrite)(tmp_path / name, picture)
    truth = read_mask(tmp_path / name, CUBE)
    assert (truth.target == MARKED).all() and (truth.background != MARKED).all()


@pytest.mark.parametrize(("stored", "no_data"), [(MARKED, 0), (WHITE, 255)])
def test_no_data_that_is_one_of_a_masks_two_values_is_not_believed(tmp_path, stored, no_data):
    header = support.save_cube(tmp_path / "m.hdr", stored, {"data ignore value": no_data})
    truth = read_mask(header, CUBE)
    assert (truth.target.sum(), truth.background.sum()) == (4, 50)


@pytest.mark.parametrize("depth", [np.uint8(1), np.uint16(257)])
def test_grey_and_the_margin_do_not_count(tmp_path, depth):
    picture = WHITE.copy()
    picture[5, :3] = 128
    cv2.imwrite(tmp_path / "m.png", picture * depth)
    assert read_mask(tmp_path / "m.png", CUBE, margin=1).background.sum() == 54 - 16 - 3


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        (WHITE.T, "9 lines of 6 samples"),
        (255 - WHITE, "marks 93%"),
        (0 * WHITE, "no target"),
        (WHITE + MARKED[::-1], "small numbers and white"),
    ],
)
def test_a_mask_that_cannot_be_meant_is_refused(tmp_path, picture, message):
    cv2.imwrite(tmp_path / "m.png", picture)
    with pytest.raises(prismd.InputError, match=message):
        read_mask(tmp_path / "m.png", CUBE)


@given(st.data())
def test_a_mask_that_is_cut_short_is_refused(tmp_path, data):
    whole = cv2.imencode(".png", WHITE)[1].tobytes()
    (tmp_path / "m.png").write_bytes(whole[: data.draw(st.integers(0, len(whole) - 30))])
    with pytest.raises(prismd.InputError, match="cut short"):
        read_mask(tmp_path / "m.png", CUBE)


@given(st.sampled_from([".png", ".bmp", ".pgm", ".jpg"]), st.data())
def test_a_damaged_mask_is_read_at_the_cubes_size_or_refused(tmp_path, suffix, data):
    encoded = cv2.imencode(suffix, WHITE)[1]
    for place, value in data.draw(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)))):
        encoded[place % len(encoded)] = value
    encoded.tofile(path := tmp_path / f"m{suffix}")
    with suppress(prismd.InputError):
        assert read_mask(path, CUBE).target.shape == MARKED.shape


@pytest.fixture
def files(tmp_path):
    flight, _, mask = scene(60, every=10)
    cv2.imwrite(tmp_path / "mask.png", mask.astype("u1"))
    return *support.save_flight(tmp_path, flight, 60), tmp_path / "mask.png", mask


def test_eval_writes_the_figures_and_plots_of_each_method(files, tmp_path):
    header, target, picture, mask = files
    options = "--mask", picture, "--target", target, "--method", "sam,ace", "--out", tmp_path
    shown = support.prismd("eval", header, *options).stdout.splitlines()
    assert sorted(line.split()[0] for line in shown) == ["ace", "method", "sam"]
    with (tmp_path / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        score = prismd.detect(header, target, row["method"]).score
        assert float(row["ap"]) == pytest.approx(
            average_precision_score(mask.flat[:], score.flat[:])
        )
        assert (row["objects_found"], row["objects"], row["false_detections"]) == ("6", "6", "0")
    for name in "roc.png", "precision-recall.png":
        assert cv2.imread(tmp_path / name).std() > 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["ace"]}, "needs a target"),
        ({"methods": ["bdslsr"]}, "did you mean 'bdslrsr'"),
        ({"methods": ["spectral-nn"]}, "needs a model"),
        ({"region": (0, 0, 1, 1)}, "no target pixels"),
        ({"region": (-5, 0, 20, 20)}, "not within"),
        ({"mask": None}, "give --mask"),
    ],
)
def test_eval_names_what_is_wrong(files, options, message):
    with pytest.raises(prismd.InputError, match=message):
        command(files[0], **{"mask": files[2]} | options)


def test_a_data_set_and_a_yolo_model_give_coco_map(tmp_path):
    """The model always reports the middle of the image, which is right in one image of two."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        fixed (float[1, 3, 64, 64] images) => (float[1, 5, 84] output0) { output0 = Identity(b) }
    """)
    boxes = np.zeros((1, 5, 84), "f4")
    boxes[0, :, 0] = 32, 32, 16, 16, 0.9
    model.graph.initializer.append(onnx.numpy_helper.from_array(boxes, "b"))
    model.metadata_props.add(key="names", value="{0: 'car'}")
    onnx.save(model, tmp_path / "m.onnx")
    for folder in "images", "labels":
        (tmp_path / folder).mkdir()
    for name, centre in ("a", 0.5), ("b", 0.2):
        cv2.imwrite(tmp_path / f"images/{name}.png", np.full((64, 64, 3), 99, "u1"))
        (tmp_path / f"labels/{name}.txt").write_text(f"0 {centre} {centre} 0.25 0.25\n")
    (tmp_path / "data.yaml").write_text("names: [car]\ntest: images\n")
    command(tmp_path, model=tmp_path / "m.onnx", split="test", out=tmp_path)
    assert json.loads((tmp_path / "metrics.json").read_text())["map50"] == pytest.approx(51 / 101)
