"""COCO mean average precision, through pycocotools."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from prismd.errors import InputError
from prismd.extras import needing
from prismd.formats.images import naming
from prismd.formats.yolo_dataset import Dataset
from prismd.messages import Array
from prismd.pipeline.yolo.detector import YoloDetector, YoloOptions
from prismd.progress import progress

MAX_DETECTIONS = 100
"""COCO's limit, for each image and class."""


@dataclass(frozen=True)
class Precision:
    map50: float
    map50_95: float
    ap50: dict[str, float]
    """Of each class that occurs in the truth."""
    images: int

    def __str__(self) -> str:
        classes = ", ".join(f"{name} {value:.3f}" for name, value in self.ap50.items())
        means = f"mAP50 {self.map50:.3f}, mAP50-95 {self.map50_95:.3f}"
        return f"{means} on {self.images} images (AP50: {classes})"


def mean_average_precision(
    found: Sequence[Array], truth: Sequence[Array], names: Sequence[str]
) -> Precision:
    """For each image, `found` has rows of x0, y0, x1, y1, score, class; `truth` has no score."""
    with needing("train", "mAP"):
        from pycocotools.cocoeval import COCOeval
    if not sum(map(len, truth)):
        raise InputError("the images hold no labelled object, so they have no mAP")
    with redirect_stdout(io.StringIO()):
        scorer = COCOeval(_as_coco(truth, len(names)), _as_coco(found, len(names)), "bbox")
        settings = scorer.params
        settings.areaRng, settings.areaRngLbl = settings.areaRng[:1], settings.areaRngLbl[:1]
        settings.maxDets = [MAX_DETECTIONS]
        scorer.evaluate()
        scorer.accumulate()
    table = scorer.eval["precision"][..., 0, 0].mean(axis=1)  # (thresholds, classes); -1 if absent
    present = table[0] >= 0
    return Precision(
        map50=float(table[0, present].mean()),
        map50_95=float(table[:, present].mean()),
        ap50={name: float(ap) for name, ap in zip(names, table[0], strict=True) if ap >= 0},
        images=len(truth),
    )


def evaluate(
    model: Path, dataset: Dataset, images: Sequence[Path], options: YoloOptions | None = None
) -> Precision:
    """Run a model on some of a data set's images just as the stage would, down to a low score."""
    changes = {"confidence": 0.001, "max_detections": 300}
    detector = YoloDetector(model, (options or YoloOptions()).model_copy(update=changes))
    classes = _class_numbers(detector.model.names or dataset.names, dataset)
    found, truth = [], []
    for image in progress("evaluating", len(images), "image", images):
        data, sensor = dataset.read(image)
        with naming(image):
            boxes = detector(data, sensor).boxes
        boxes[:, 5] = [classes.get(int(label), -1) for label in boxes[:, 5]]
        rows, columns = data.shape[-2:]
        found.append(boxes)
        truth.append(dataset.labels(image) * (columns, rows, columns, rows, 1))
    return mean_average_precision(found, truth, dataset.names)


def _class_numbers(names: Sequence[str], dataset: Dataset) -> dict[int, int]:
    """The data set's number for each class of the model, matched by name."""
    if tuple(names) == dataset.names:
        return {number: number for number in range(len(names))}
    known = {name.lower(): number for number, name in enumerate(dataset.names)}
    classes = {own: known[name.lower()] for own, name in enumerate(names) if name.lower() in known}
    if not classes:
        raise InputError(
            f"{dataset.file}: none of its classes ({', '.join(dataset.names[:8])}) is among the "
            f"model's ({', '.join(names[:8])})"
        )
    return classes


def _as_coco(tables: Sequence[Array], classes: int) -> Any:
    from pycocotools.coco import COCO

    rows = (
        (image, row) for image, table in enumerate(tables) for row in np.asarray(table).tolist()
    )
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(len(tables))],
        "categories": [{"id": label} for label in range(classes)],
        "annotations": [
            {
                "id": number,
                "image_id": image,
                "category_id": int(rest[-1]),
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "area": (x1 - x0) * (y1 - y0),
                "score": rest[0],
                "iscrowd": 0,
            }
            for number, (image, (x0, y0, x1, y1, *rest)) in enumerate(rows, 1)
        ],
    }
    coco.createIndex()
    return coco
