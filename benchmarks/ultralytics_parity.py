"""Do prismd and Ultralytics find the same boxes, on models that Ultralytics exports itself?

Ultralytics is no dependency. Install it with `--no-deps` in a folder of its own, and run offline:

    unshare -n env YOLO_OFFLINE=1 PYTHONPATH=FOLDER python -m benchmarks.ultralytics_parity

The networks have random weights, normalised on the test images so that they find many boxes.
"""

import tempfile
from pathlib import Path

import cv2
import numpy as np
import tifffile
import torch
import ultralytics
import yaml
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel, yaml_model_load

from prismd.formats.images import read_image
from prismd.pipeline.yolo.detector import YoloDetector, YoloOptions

CASES = {  # architecture, channels, classes, and what to export
    "v8": ("yolov8n", 3, 80, {}),
    "v5u, 1 class, 224×320": ("yolov5n", 3, 1, {"imgsz": (224, 320)}),
    "11, 2 classes, dynamic": ("yolo11n", 3, 2, {"dynamic": True}),
    "11, grey, batch of 2": ("yolo11n", 1, 3, {"batch": 2}),
    "v8, 8 channels": ("yolov8n", 8, 2, {}),
    "v8, float16": ("yolov8n", 3, 2, {"quantize": 16}),
    "v8, int8": ("yolov8n", 3, 2, {"quantize": 8}),
    "v8 with NMS inside": ("yolov8n", 3, 2, {"nms": True}),
    "v10, end to end": ("yolov10n", 3, 2, {"nms": False}),
    "26, end to end, dynamic": ("yolo26n", 3, 1, {"nms": False, "dynamic": True}),
}


def write_images(folder, channels):
    """Tall, wide and small, cut from the photographs that come with Ultralytics."""
    bus, people = (cv2.imread(str(each)) for each in sorted(ultralytics.utils.ASSETS.glob("*.jpg")))
    folder.mkdir(parents=True)
    for number, image in enumerate([bus, people, people[100:251, 700:911]]):
        if channels == 8:
            planes = [np.roll(image[..., k % 3], 3 * k, axis=0) for k in range(8)]
            tifffile.imwrite(folder / f"{number}.tif", np.stack(planes), photometric="minisblack")
        else:
            grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
            cv2.imwrite(str(folder / f"{number}.png"), grey if channels == 1 else image)
    return sorted(folder.iterdir())


def lively_network(architecture, channels, classes, images):
    torch.manual_seed(0)
    design = yaml_model_load(f"{architecture}.yaml") | {"channels": channels}
    network = DetectionModel(design, channels, classes, verbose=False)
    stacks = (torch.tensor(read_image(path)[0][None] / 255).float() for path in images)
    batch = torch.cat([torch.nn.functional.interpolate(each, 320) for each in stacks])
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.constant_(layer.weight, 0.5)  # or noise grows from layer to layer
    head = network.model[-1]
    for branch in [*head.cv3, *getattr(head, "one2one_cv3", [])]:
        branch[-1].weight.data *= 4
        branch[-1].bias.data[:] = -2.6 - 0.4 * np.log(classes)
    with torch.no_grad():
        network.train()(batch)
    return network.eval()


def compare(name, folder):
    architecture, channels, classes, options = CASES[name]
    images = write_images(folder / "images", channels)
    network = lively_network(architecture, channels, classes, images)
    torch.save({"model": network, "train_args": {"task": "detect"}}, folder / "model.pt")
    if options.get("quantize") == 8:
        about = {"path": str(folder), "train": "images", "val": "images", "nc": classes}
        (folder / "data.yaml").write_text(yaml.safe_dump(about))
        options = options | {"data": str(folder / "data.yaml")}
    options = {"imgsz": 320, **options}
    model = YOLO(folder / "model.pt").export(format="onnx", **options)
    theirs, ours = (
        YOLO(model, task="detect"),
        YoloDetector(Path(model), YoloOptions(max_detections=300, tile_px=0)),
    )
    count, unmatched, box_error, score_error = 0, 0, 0.0, 0.0
    for path in images:
        sources = [str(path)] * options.get("batch", 1)
        if channels == 8:
            sources = [np.moveaxis(tifffile.imread(path), 0, -1)]
        wanted = theirs.predict(sources, imgsz=options["imgsz"])[0].boxes.data.float().numpy()
        found = ours(*read_image(path)).boxes
        count, unmatched = count + len(wanted), unmatched + abs(len(wanted) - len(found))
        for box in wanted if len(found) else ():
            errors = np.abs(found - box)
            nearest = errors[(errors[:, :5].max(axis=1) + 1e3 * errors[:, 5]).argmin()]
            box_error, score_error = max(box_error, *nearest[:4]), max(score_error, nearest[4])
    met = count and not unmatched and box_error <= 1 and score_error <= 0.01
    print(
        f"{name:26} {ours.model.layout:11} {count:4} boxes, {unmatched} unmatched, worst "
        f"{box_error:.3f} px and {score_error:.5f}  {'met' if met else 'MISSED'}",
        flush=True,
    )


if __name__ == "__main__":
    ultralytics.utils.LOGGER.setLevel("ERROR")
    print(f"Ultralytics {ultralytics.__version__}")
    with tempfile.TemporaryDirectory() as root:
        for number, name in enumerate(CASES):
            compare(name, Path(root, str(number)))
