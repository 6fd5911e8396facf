"""Frames for subscribers, and video to boxes.

Ultralytics is the peer for video where it is installed, and only offline:

    unshare -n env YOLO_OFFLINE=1 PYTHONPATH=FOLDER python -m benchmarks.bench_frames ultralytics

For video it imports torchvision, for `ops.nms`. The published figures had a stand-in there that
remembers its answer, so the peer's suppression was free.
"""

import sys
import tempfile
import time
from contextlib import closing, contextmanager, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import onnxruntime
import psutil
import zmq

import prismd
from benchmarks.rig import bench
from benchmarks.table import figure, report
from prismd.pipeline.file_chain import FileChain
from prismd.pipeline.yolo.stage import Yolo
from prismd.survey.search import search_files

MOSAICS = 'kind = "looped", images = true, rate_hz = {}'
STOKES = '{ kind = "stokes" }'
FRAMES = 120


@contextmanager
def plain(rig):
    """What any ZMQ client does."""
    with zmq.Context() as context, context.socket(zmq.REQ) as socket:
        socket.linger = 0
        socket.connect(rig.status()["frames"])

        def each():
            while True:
                socket.send_json({"source": "cam", "after": "stokes"})
                yield socket.recv_multipart(copy=False)

        yield each()


def library(rig):
    return closing(prismd.frames("cam", "stokes"))


def rate(frames, seconds=4):
    """Of a subscriber that reads a value from every page of each frame."""
    count, start = -5, time.perf_counter()
    for frame in frames:
        np.frombuffer(getattr(frame, "data", None) if hasattr(frame, "seq") else frame[2], "u1")[
            ::4096
        ].sum()
        count, start = count + 1, start if count >= 0 else time.perf_counter()
        if (elapsed := time.perf_counter() - start) > seconds:
            return count / elapsed
    return 0


def subscribers():
    job = "5 MP Stokes frames (60 MB) to {}, 100 offered"
    with bench() as rig, rig.daemon(MOSAICS.format(100), STOKES):
        rig.source(50)
        with library(rig) as frames:
            figure(
                job.format("`prismd.frames`"), rate(frames), "frames/s", via="daemon", at_least=75
            )
        with plain(rig) as frames:
            figure(
                job.format("a plain socket"), rate(frames), "frames/s", via="daemon", at_least=75
            )
    for name, client in ("`prismd.frames`", library), ("plain", plain):
        with bench() as rig, rig.daemon(MOSAICS.format(75), STOKES) as daemon:
            lost = sum(rig.source(100)["frames_lost"].values())
            memory = psutil.Process(daemon.pid).memory_info
            before, peak = memory().rss, 0
            with client(rig) as frames:
                next(frames)
                for _ in range(100):
                    time.sleep(0.05)
                    peak = max(peak, memory().rss)
                job = f"A stalled {name} subscriber of those, at 75 a second"
                figure(
                    f"{job}: the daemon's peak growth",
                    (peak - before) / 1e6,
                    "MB",
                    via="daemon",
                    at_most=100,
                )
                lost = sum(rig.source()["frames_lost"].values()) - lost
                figure(f"{job}: frames unexamined", lost, "", via="daemon", at_most=0)


def video(folder):
    """The network's random weights find nothing, so 20 objects are put in its output."""
    import av
    import ultralytics

    photo = cv2.resize(cv2.imread(str(ultralytics.utils.ASSETS / "zidane.jpg")), (2400, 1350))
    with av.open(path := folder / "pan.mp4", "w") as file:
        stream = file.add_stream("libx264", 30, options={"preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = 1920, 1080
        for n in range(FRAMES):
            view = photo[n : n + 1080, 2 * n : 2 * n + 1920].copy()
            file.mux(stream.encode(av.VideoFrame.from_ndarray(view, "bgr24")))
        file.mux(stream.encode())
    from prismd.training.yolo.export import export
    from prismd.training.yolo.head import YoloNetwork
    from prismd.training.yolo.networks import Design

    network = YoloNetwork(Design(architecture="yolov8n", channels=3, classes=80))
    export(network, model := folder / "random.onnx", [*map(str, range(80))], 640)
    random, real, calls = np.random.default_rng(0), onnxruntime.InferenceSession.run, []
    objects = random.uniform((50, 50, 20, 20, 0.5), (550, 300, 90, 90, 0.9), (20, 5))
    found = (objects.repeat(10, 0) * random.normal(1, 0.005, (200, 5))).T

    def run(session, *arguments):
        start = time.perf_counter()
        outputs = real(session, *arguments)
        outputs[0][0, :5, :200] = found
        calls.append((start, time.perf_counter() - start))
        return outputs

    def each_frame(work):
        """The time between two runs of the network, and from one frame to the next."""
        times = []
        for _ in range(2):
            with redirect_stdout(None):
                work()
            starts, inside = np.transpose(calls[10 - FRAMES :])
            times.append((np.diff(starts).mean() - inside[:-1].mean(), np.diff(starts).mean()))
        return np.min(times, axis=0)

    with patch.object(onnxruntime.InferenceSession, "run", run):
        chain, yolo = FileChain([Yolo(model=model)]), ultralytics.YOLO(model, task="detect")
        ours = each_frame(lambda: search_files(chain, [path], folder / "out"))
        options = {"stream": True, "iou": 0.45, "verbose": False, "imgsz": 640}
        peer = each_frame(lambda: [r.boxes.data.tolist() for r in yolo.predict(path, **options)])
    job = "A frame of 1080p H.264 to boxes"
    report(f"{job}, outside YOLOv8n", ours[0], peer[0], against="Ultralytics")
    report(f"{job}, with YOLOv8n", ours[1], peer[1], 1, against="Ultralytics")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        video(Path(scratch)) if "ultralytics" in sys.argv else subscribers()
