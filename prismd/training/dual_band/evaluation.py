"""Judging what the stage would publish for labelled pairs."""

from pathlib import Path

import numpy as np

from prismd.evaluation.mean_ap import Precision, mean_average_precision
from prismd.formats.yolo_dataset import Dataset
from prismd.messages import Detection, Frame
from prismd.pipeline.dual_band.recogniser import UNCLASSIFIED, Recogniser, Recognition
from prismd.progress import progress
from prismd.settings import validated
from prismd.training.dual_band.examples import labelled_images
from prismd.training.dual_band.labelled import (
    block_and_range,
    cat_eye_classes,
    read_notes,
    read_pair,
)


def evaluate_chain(
    classifier: Path, network: Path | None, dataset: Dataset, split: str
) -> tuple[Precision, dict[str, int]]:
    """Also counts what became of the objects. Tracks run through each block."""
    networks = [{"model": network}] if network else []
    settings = validated(Recognition, {"classifier": classifier, "networks": networks})
    images, optics = labelled_images(dataset, split), cat_eye_classes(dataset)
    numbers, latest = {name: number for number, name in enumerate(dataset.names)}, None
    counts = dict.fromkeys(["right", "wrong class", UNCLASSIFIED, "missed", "false cat-eyes"], 0)
    found, truth = [], []
    for seq, image in enumerate(progress("evaluating", len(images), "pair", images)):
        (block, range_m), (planes, objects) = block_and_range(image), read_pair(dataset, image)
        if block != latest:
            recogniser, latest = Recogniser(settings), block
        pair = Frame(source="", time_ns=0, seq=seq, data=planes)
        made = recogniser.examine(pair, range_m, setup=read_notes(image).setup)
        seen = sorted((x for x in made if isinstance(x, Detection)), key=lambda x: -x.score)
        false = {each.track for each in seen if each.label in optics}
        for x0, y0, x1, y1, number in objects:
            name = dataset.names[int(number)]
            on = [each for each in seen if x0 <= each.x <= x1 and y0 <= each.y <= y1]
            outcomes = {name: "right", UNCLASSIFIED: UNCLASSIFIED}
            counts[outcomes.get(on[0].label, "wrong class") if on else "missed"] += 1
            false -= {each.track for each in on if name in optics}
        counts["false cat-eyes"] += len(false)
        rows = [(*each.box, each.score, numbers.get(each.label, -1)) for each in seen]
        found.append(np.reshape(rows, (-1, 6)))
        truth.append(objects)
    return mean_average_precision(found, truth, dataset.names), counts
