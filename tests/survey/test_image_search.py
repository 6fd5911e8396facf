import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import rasterio
import tifffile

from prismd.daemon.config import load_rig
from prismd.errors import InputError
from prismd.evaluation.mean_ap import mean_average_precision
from prismd.formats.images import open_image
from prismd.messages import Detection, Frame
from prismd.pipeline.file_chain import FileChain
from prismd.pipeline.yolo.stage import Yolo
from prismd.sim.road import NAMES, Road, RoadView
from prismd.sim.road_dataset import SHOT
from prismd.survey.search import search as search_cube
from tests.support import prismd, save_cube
from tests.yolo_models import SHIPPED, brightness_model


def searcher(model, options):
    chain = FileChain([Yolo(model=model, **options)])
    return lambda path, folder: search_cube(chain, open_image(path), folder)


def detections(folder):
    return [json.loads(line) for line in (folder / "detections.jsonl").read_text().splitlines()]


def test_detect_finds_and_draws_what_a_raw_mosaic_shows(tmp_path):
    mosaic, truth = RoadView(Road(seed=1)).labelled(SHOT)
    cv2.imwrite(tmp_path / "road.png", mosaic)
    prismd("detect", tmp_path / "road.png", "--model", SHIPPED, "--out", tmp_path / "out")
    rows = [[*d["box"], d["score"], NAMES.index(d["label"])] for d in detections(tmp_path / "out")]
    assert mean_average_precision([np.array(rows)], [truth], NAMES).map50 > 0.6
    picture = cv2.imread(tmp_path / "out/boxes.jpg").astype(int)
    assert (np.ptp(picture, axis=2) > 100).sum() > 500  # the boxes are all that has colour


def test_an_image_with_nothing_in_it_still_gets_its_files_and_is_a_gap_if_black(tmp_path):
    cv2.imwrite(tmp_path / "black.png", np.zeros((64, 64), np.uint8))
    search = searcher(brightness_model(tmp_path / "m.onnx", 3), {})
    assert search(tmp_path / "black.png", tmp_path).pixels_missed == 64 * 64
    assert detections(tmp_path) == []


def test_chosen_bands_of_a_cube_are_searched(tmp_path):
    cube = np.zeros((64, 64, 4), np.float32)
    cube[8:16, 24:32, 2] = 0.9
    header = save_cube(tmp_path / "cube.hdr", cube, {"wavelength": [450, 550, 650, 750]})
    search = searcher(brightness_model(tmp_path / "m.onnx", 2), {"planes": ["450nm", "650nm"]})
    assert search(header, tmp_path).pixels_missed == 64 * 64 - 8 * 8
    assert [(d["label"], d["box"]) for d in detections(tmp_path)] == [("channel1", [24, 8, 32, 16])]


def test_a_small_object_on_a_large_map_gets_its_position_and_a_hole_is_a_gap(tmp_path):
    data = np.full((4, 64, 448), 30, np.uint8)
    data[0, 8:16, 24:32] = data[3, :, :400] = 255
    data[3, :, 400:] = 0
    place = {"crs": "EPSG:4326", "transform": rasterio.Affine(1e-5, 0, 30, 0, -1e-5, 50)}
    how = {"dtype": "uint8", "photometric": "RGB", "alpha": "yes", "compress": "zstd"}
    with rasterio.open(tmp_path / "map.tif", "w", "GTiff", 448, 64, 4, **place, **how) as file:
        file.write(data)
    search = searcher(brightness_model(tmp_path / "m.onnx", 3), {"confidence": 0.6})
    assert search(tmp_path / "map.tif", tmp_path).pixels_missed == 64 * 48
    (found,) = json.loads((tmp_path / "detections.geojson").read_text())["features"]
    assert found["geometry"]["coordinates"] == pytest.approx([30.00028, 49.99988], abs=1e-7)


def test_a_photograph_is_not_taken_for_analyser_images(tmp_path):
    cv2.imwrite(tmp_path / "a.png", np.full((64, 64, 3), (10, 20, 30), np.uint8))
    with pytest.raises(InputError, match="no usable i0: it has red, green, blue"):
        searcher(SHIPPED, {})(tmp_path / "a.png", tmp_path)


@pytest.mark.parametrize(
    ("plane", "files", "pages"),
    [
        ("i0", {"layout": "mosaic", "mosaic_deg": [[0, 45], [135, 90]]}, [[[200, 0], [0, 0]]]),
        ("s0", {"layout": "mosaic", "mosaic_deg": [[0, 45], [135, 90]]}, [[[200] * 2] * 2]),
        ("b", {"planes": ["a", "b"]}, [[[0] * 2] * 2, [[200] * 2] * 2]),
    ],
)
def test_files_are_read_as_those_that_the_model_learnt_from(tmp_path, plane, files, pages):
    card = json.dumps({"format": 1, "kind": "yolo", "planes": [plane], "files": files})
    tifffile.imwrite(tmp_path / "a.tif", np.tile(np.uint8(pages), (32, 32)))
    search = searcher(brightness_model(tmp_path / "m.onnx", 1, prismd=card), {})
    search(tmp_path / "a.tif", tmp_path)
    assert [d["score"] for d in detections(tmp_path)] == pytest.approx([200 / 255] * 64, 1e-4)


def test_the_simulated_rig_follows_its_traffic():
    source = load_rig(SHIPPED.parents[1] / "sim-polarisation-camera.toml").sources["road"]
    camera, stage = source.driver.camera, source.stages[0].build()
    view, sensor, found = camera.scene.build(), camera.sensor((512, 640), camera.bits), []
    for seq in range(4):
        data = view.render(replace(SHOT, frame=seq, time_s=seq / camera.rate_hz))
        results = stage.process(Frame(source="road", time_ns=0, seq=seq, data=data, sensor=sensor))
        found.append({(d.label, d.track) for d in results if isinstance(d, Detection)})
    assert len(set.intersection(*found)) >= 3


def test_a_rigs_stages_run_on_its_cameras_files(tmp_path):
    cv2.imwrite(tmp_path / "road.png", RoadView(Road(seed=1)).labelled(SHOT)[0])
    config = SHIPPED.parents[1] / "sim-polarisation-camera.toml"
    prismd("detect", tmp_path / "road.png", "--config", config, "--out", tmp_path / "rig")
    prismd("detect", tmp_path / "road.png", "--model", SHIPPED, "--out", tmp_path / "model")
    assert detections(tmp_path / "rig") == detections(tmp_path / "model") != []
