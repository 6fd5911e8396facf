"""Choosing each bin's trigger and acceptance thresholds by the mAP50-95 of its validation pairs."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from joblib import Parallel, delayed
from msgspec.structs import asdict, replace

from prismd.evaluation.mean_ap import mean_average_precision
from prismd.formats.yolo_dataset import Dataset
from prismd.messages import Array
from prismd.pipeline.compute.workers import THREADS
from prismd.pipeline.dual_band.candidates import CandidateNetwork
from prismd.pipeline.dual_band.classifier import KIND, BinCard, Classifier
from prismd.pipeline.dual_band.fusion import Thresholds, fuse
from prismd.pipeline.onnx_model import save_model
from prismd.training.dual_band.examples import Example, labelled_images, read_examples

MIN_GAIN = 0.01
"""A smaller gain on one bin's few pairs is mostly chance."""


def set_thresholds(classifier: Path, network: Path, dataset: Dataset, out: Path) -> str:
    """Write the classifier to `out` with thresholds that suit the network, and return a report."""
    card = Classifier(classifier).card
    images = labelled_images(dataset, "val")
    scenes = read_examples(dataset, images, CandidateNetwork(network, card.labels))
    order = [card.labels.index(name) if name in card.labels else -1 for name in dataset.names]
    for scene in scenes:
        scene.truth[:, 4] = np.take(order, scene.truth[:, 4].astype(int))
    chosen = Parallel(THREADS)(
        delayed(_choose)([scene for scene in scenes if each.holds(scene.range_m)], classifier, each)
        for each in card.bins
    )
    bins = [replace(each, thresholds=own) for each, own in zip(card.bins, chosen, strict=True)]
    save_model(onnx.load(classifier), out, KIND, replace(card, bins=tuple(bins)))
    lines = [f"Thresholds are set for {network.name}, on {len(scenes)} pairs of val."]
    for each in bins:
        if each.family:
            values = (f"{name} {value:g}" for name, value in asdict(each.thresholds).items())
            lines.append(f"  {each.range_m:g} m: {', '.join(values)}")
    return "\n".join(lines)


def _choose(scenes: Sequence[Example], path: Path, within: BinCard) -> Thresholds:
    """Try each threshold's values in turn, twice over."""
    if not within.family or not sum(len(scene.truth) for scene in scenes):
        return Thresholds()
    classifier = Classifier(path)
    card = classifier.card
    presets = [classifier.probabilities(scene.found_features, within) for scene in scenes]
    truth = [scene.truth for scene in scenes]

    @cache
    def precision(limits: Thresholds) -> float:
        found: list[Array] = []
        for scene, each in zip(scenes, presets, strict=True):
            shares = fuse(scene.found, each, card.is_cat_eye(), limits).probabilities
            found.append(np.column_stack([scene.found.boxes, shares.max(1), shares.argmax(1)]))
        return mean_average_precision(found, truth, card.labels).map50_95

    boxes = np.concatenate(truth)
    areas = np.quantile((boxes[:, 2:4] - boxes[:, :2]).prod(axis=1), (0.25, 0.5, 0.75))
    choices = {
        "trigger_score": (0.0, 0.3, 0.5, 0.7, 0.85, 1.0),
        "accept_confidence": (0.0, 0.6, 0.75, 0.9),
        "accept_margin": (0.0, 0.2, 0.5),
        "trigger_area_px": (0.0, *areas.round().tolist()),
    }
    best = Thresholds()
    for name, values in 2 * [*choices.items()]:
        for value in values:
            if precision(tried := replace(best, **{name: value})) > precision(best) + MIN_GAIN:
                best = tried
    return best
