"""Labelled pairs reduced to what the classifier learns from and is judged on."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from prismd.formats.yolo_dataset import Dataset, label_file
from prismd.messages import Array
from prismd.pipeline.compute.workers import in_parallel
from prismd.pipeline.dual_band.candidates import spots_in
from prismd.pipeline.dual_band.features import measure
from prismd.pipeline.dual_band.fusion import Candidates
from prismd.progress import progress
from prismd.training.dual_band.labelled import block_and_range, read_notes, read_pair
from prismd.training.dual_band.search import FeatureSet

log = logging.getLogger(__name__)


class Example(NamedTuple):
    """One pair."""

    block: str
    range_m: float
    setup: dict[str, str]
    truth: Array
    truth_features: Array
    found: Candidates
    found_features: Array

    def strays(self) -> Array:
        """Which candidates have their centre in no labelled box."""
        centres = (self.found.boxes[:, None, :2] + self.found.boxes[:, None, 2:]) / 2
        inside = (centres >= self.truth[:, :2]) & (centres <= self.truth[:, 2:4])
        stray: Array = ~inside.all(axis=2).any(axis=1)
        return stray


def labelled_images(dataset: Dataset, split: str) -> list[Path]:
    """An image without a label file may hold optics that nobody has marked, so it is left out."""
    images = dataset.images(split)
    kept = [image for image in images if label_file(image).is_file()]
    if len(kept) < len(images):
        log.warning(
            "%s: %d images have no label file and are left out", split, len(images) - len(kept)
        )
    return kept


def read_examples(
    dataset: Dataset, images: Sequence[Path], find: Callable[[Array], Candidates] = spots_in
) -> list[Example]:
    scenes = []
    pairs = in_parallel(lambda image: read_pair(dataset, image), images)
    read = progress("reading", len(images), "pair", pairs)
    for (planes, truth), image in zip(read, images, strict=True):
        found = find(planes)
        features = measure(planes, truth[:, :4]), measure(planes, found.boxes)
        place = *block_and_range(image), read_notes(image).setup
        scenes.append(Example(*place, truth, features[0], found, features[1]))
    return scenes


def samples_of(scenes: Sequence[Example], clutter: int) -> FeatureSet:
    """The labelled objects, and the stray candidates as the class `clutter`."""
    features, classes, blocks = [], [], []
    for scene in scenes:
        strays = scene.found_features[scene.strays()]
        features += [scene.truth_features, strays]
        classes += [scene.truth[:, 4].astype(int), np.full(len(strays), clutter)]
        blocks += [scene.block] * (len(scene.truth) + len(strays))
    return FeatureSet(np.concatenate(features), np.concatenate(classes), np.array(blocks))
