"""The YOLO stage and `detect --model` against the usual numpy, OpenCV and ONNX Runtime code.

`tiles` runs only the tiled jobs. Ultralytics is a peer too where it is installed, and only offline:

    unshare -n env YOLO_OFFLINE=1 PYTHONPATH=FOLDER python -m benchmarks.bench_yolo ultralytics
"""

import inspect
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import polanalyser
import tifffile
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import prismd
from benchmarks.machine import least_seconds
from benchmarks.rig import bench
from benchmarks.table import figure, report
from benchmarks.timing import best_seconds, cli_seconds, script_seconds
from prismd.messages import Frame, Sensor
from prismd.pipeline.tracking import Tracker
from prismd.pipeline.yolo.detector import YoloDetector, YoloOptions
from prismd.pipeline.yolo.stage import Yolo, YoloStage
from prismd.sim.road import Road, RoadView
from prismd.sim.road_dataset import SHOT
from prismd.training.yolo.export import export
from prismd.training.yolo.head import YoloNetwork
from prismd.training.yolo.networks import Design

SHIPPED = Path(prismd.__file__).parent / "configs/models/sim-road.onnx"
PFOD_FLOP_PER_PIXEL = 16_600
"""In the shipped model's convolutions."""
AROUND = [  # channels and classes; then each frame's rows, columns, type and goal
    (8, 2, [(1024, 1224, dtype, 4) for dtype in (np.uint8, np.uint16, np.float32)]),
    (3, 80, [(241, 323, np.uint8, 2), (3001, 4003, np.uint16, 2)]),
]
WHITE = {np.uint8: 255, np.uint16: 4095, np.float32: 1}


def usual_code(image, white, network, size=640):
    """As in the ONNX Runtime examples, but with the decoding vectorised. Channels are last."""
    ratio = size / max(image.shape[:2])
    image = cv2.resize(image, (round(image.shape[1] * ratio), round(image.shape[0] * ratio)))
    pad = -len(image) % 32
    image = cv2.copyMakeBorder(image, pad // 2, pad - pad // 2, 0, 0, cv2.BORDER_CONSTANT)
    tensor = np.ascontiguousarray(image.transpose(2, 0, 1), np.float32)
    tensor /= white
    table = network(tensor).T
    table = table[table[:, 4:].max(axis=1) > 0.25]
    scores, labels = table[:, 4:].max(axis=1), table[:, 4:].argmax(axis=1)
    boxes = np.hstack([table[:, :2] - table[:, 2:4] / 2 - (0, pad // 2), table[:, 2:4]]) / ratio
    return boxes[list(cv2.dnn.NMSBoxesBatched(boxes, scores, labels, 0.25, 0.45))]


def usual_session(model):
    """Its threads don't spin against OpenCV's."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options)


def usual_from_a_mosaic(mosaic, session, size):
    images = cv2.merge(polanalyser.demosaicing(mosaic, polanalyser.COLOR_PolarMono)[:3])
    return usual_code(images, 255, lambda x: session.run(None, {"images": x[None]})[0][0], size)


SCRIPT = f"""
import json, sys, cv2, numpy as np, onnxruntime, polanalyser
from pathlib import Path
{inspect.getsource(usual_code)}
{inspect.getsource(usual_session)}
{inspect.getsource(usual_from_a_mosaic)}
session = usual_session(sys.argv[1])
for path in map(Path, sys.argv[2:]):
    mosaic = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    boxes = usual_from_a_mosaic(mosaic, session, 320)
    path.with_suffix(".json").write_text(json.dumps(boxes.tolist()))
    picture = cv2.cvtColor(cv2.resize(mosaic, None, fx=0.5, fy=0.5), cv2.COLOR_GRAY2BGR)
    for box in (boxes / 2).astype(int).tolist():
        cv2.rectangle(picture, box, (0, 200, 255), 2)
    cv2.imwrite(str(path.with_suffix(".jpg")), picture)
"""


class TimedNetwork:
    """Runs the network. Its random weights find nothing, so 20 objects are put in its output."""

    def __init__(self, run):
        self._run, self.seconds = run, 0.0
        random = np.random.default_rng(0)
        objects = random.uniform((50, 50, 20, 20, 0.5), (550, 450, 90, 90, 0.9), (20, 5))
        self._found = (objects.repeat(10, axis=0) * random.normal(1, 0.005, (200, 5))).T

    def __call__(self, image):
        start = time.perf_counter()
        output = self._run(image)
        output[:5, :200] = self._found
        self.seconds = time.perf_counter() - start
        return output

    def outside_and_inside(self, work):
        """The medians of the time around the network, and in it."""
        times = []
        for _ in range(16):
            start = time.perf_counter()
            work()
            times.append((time.perf_counter() - start - self.seconds, self.seconds))
        return np.median(times[1:], axis=0)


def around_the_network(model, channels, rows, columns, dtype, goal):
    detector, white = YoloDetector(model, YoloOptions(tile_px=0)), WHITE[dtype]
    detector.model.run = network = TimedNetwork(detector.model.run)
    data = (np.random.default_rng(0).random((channels, rows, columns), "f") * white).astype(dtype)
    sensor, image = Sensor(layout="planes", saturation=white), np.dstack(list(data))
    ours, _ = network.outside_and_inside(lambda: detector(data, sensor))
    peer, _ = network.outside_and_inside(lambda: usual_code(image, white, network))
    job, fitted = f"{channels}×{rows}×{columns} {dtype.__name__}", 640 * rows // columns
    moved = data[:, : 2 * fitted].nbytes + 4 * channels * fitted * 640
    against, limit = "numpy, OpenCV", least_seconds(moved=moved)
    report(f"Around YOLO, {job}", ours, peer, goal, against=against, limit=limit)
    if goal == 4:
        stage = YoloStage(detector, track_frames=10)
        frame = Frame(source="", time_ns=0, seq=0, data=data, sensor=sensor)
        outside, inside = network.outside_and_inside(lambda: list(stage.process(frame)))
        share = 100 * outside / (outside + inside)
        figure(f"Share of a frame outside YOLO, with tracking, {job}", share, "%", at_most=10)


def tiled(model, data, sensor, name):
    """Against the time that the same call spends in the runtime."""
    stage, inside = Yolo(model=model).build(), []
    onnx = stage._detector.model.onnx
    run = onnx.run

    def timed(*inputs, **named):
        start = time.perf_counter()
        outputs = run(*inputs, **named)
        inside.append(time.perf_counter() - start)
        return outputs

    onnx.run, ratios = timed, []
    for seq in range(4):
        inside.clear()
        start = time.perf_counter()
        list(stage.process(Frame(source="", time_ns=0, seq=seq, data=data, sensor=sensor)))
        ratios.append((time.perf_counter() - start) / sum(inside))
    job = f"Tiled YOLO over the network's own time, {name}, {len(inside)} runs"
    figure(job, np.median(ratios[1:]), "×", at_most=1.1)


def tracking(count):
    """The peer only assigns by distance."""
    corners = np.random.default_rng(1).uniform(0, 4000, (count, 2))
    boxes, tracker = np.hstack([corners, corners + 20]), Tracker()
    ours = best_seconds(lambda: tracker.update(0, boxes), 20)
    peer = best_seconds(lambda: linear_sum_assignment(cdist(corners, corners + 3)), 20)
    report(f"Tracking {count:,} objects", ours, peer, against="scipy")


def from_a_mosaic(mosaic, size, peer, against):
    stage = Yolo(model=SHIPPED, size_px=size, tile_px=0).build()
    frame = Frame(source="", time_ns=0, seq=0, data=mosaic, sensor=Sensor(layout="mosaic"))
    ours = best_seconds(lambda: list(stage.process(frame)), 20)
    limit = least_seconds(PFOD_FLOP_PER_PIXEL * size * 32 * -(-size * 2048 // 2448 // 32))
    job = f"5 MP mosaic to boxes, PFOD-Net at {size} px"
    report(job, ours, best_seconds(peer, 20), against=f"polanalyser, {against}", limit=limit)


def against_ultralytics(mosaic, size):
    from ultralytics import YOLO

    model = YOLO(SHIPPED, task="detect")

    def peer():
        i0, i45, i90, _ = polanalyser.demosaicing(mosaic, polanalyser.COLOR_PolarMono)
        return model.predict(cv2.merge([i90, i45, i0]), imgsz=size, iou=0.45, verbose=False)

    from_a_mosaic(mosaic, size, peer, "Ultralytics")


def against_the_runtime(mosaic, size):
    session = usual_session(SHIPPED)
    from_a_mosaic(mosaic, size, lambda: usual_from_a_mosaic(mosaic, session, size), "ONNX Runtime")


def on_files(folder, mosaic, count):
    files = [folder / f"{count}-{number}.tif" for number in range(count)]
    for file in files:
        tifffile.imwrite(file, mosaic)
    ours = cli_seconds(
        "detect", *files, "--model", SHIPPED, "--tile-px", 0, "--out", folder / str(count)
    )
    peer = script_seconds(SCRIPT, SHIPPED, *files)
    job = f"{count} 5 MP mosaic{'s' * (count > 1)} to boxes and pictures"
    report(job, ours, peer, via="CLI", against="polanalyser, ONNX Runtime")


def through_the_daemon():
    stage = f'{{ kind = "yolo", model = "{SHIPPED}", tile_px = 0 }}'
    with bench() as rig, rig.daemon('kind = "looped", images = true, rate_hz = 150', stage):
        before, start = rig.source(100)["frames_examined"], time.perf_counter()
        time.sleep(3)
        rate = (rig.source()["frames_examined"] - before) / (time.perf_counter() - start)
    figure(
        "5 MP mosaics to tracks, PFOD-Net at 320 px", rate, "frames/s", via="daemon", at_least=75
    )


def main(folder):
    np.empty(30_000_000, np.uint8)  # malloc now keeps blocks this large, which the peers need
    mosaic = RoadView(Road(seed=2, rows=2048, columns=2448)).render(replace(SHOT, bits=8))
    if "tiles" in sys.argv or len(sys.argv) == 1:
        network = YoloNetwork(Design(architecture="yolov8n", channels=3, classes=80))
        export(network, folder / "random.onnx", [*map(str, range(80))], 640)
        photo = np.random.default_rng(0).integers(256, size=(3, 4000, 6000), dtype=np.uint8)
        tiled(folder / "random.onnx", photo, Sensor(layout="planes"), "6000×4000 RGB, YOLOv8n")
        tiled(SHIPPED, mosaic, Sensor(layout="mosaic"), "5 MP mosaic, PFOD-Net at 320 px")
    if "tiles" in sys.argv:
        return
    for size in 320, 640:
        (against_ultralytics if "ultralytics" in sys.argv else against_the_runtime)(mosaic, size)
    if "ultralytics" in sys.argv:
        return
    for channels, classes, frames in AROUND:
        network = YoloNetwork(Design(architecture="yolov8n", channels=channels, classes=classes))
        export(network, folder / "random.onnx", [*map(str, range(classes))], 640)
        for frame in frames:
            around_the_network(folder / "random.onnx", channels, *frame)
    tracking(1000)
    for count in 1, 60:
        on_files(folder, mosaic, count)
    through_the_daemon()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
