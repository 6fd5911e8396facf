"""From a labelled data set to the classifier's ONNX file and its report."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from msgspec.structs import asdict, replace

from prismd.errors import InputError
from prismd.formats.yolo_dataset import Dataset
from prismd.messages import Array
from prismd.pipeline.compute.workers import THREADS
from prismd.pipeline.dual_band.bins import Bin
from prismd.pipeline.dual_band.classifier import CLUTTER, BinCard, ClassifierCard
from prismd.pipeline.dual_band.features import FEATURES
from prismd.pipeline.dual_band.fusion import best_preset
from prismd.progress import progress
from prismd.settings import check_choice
from prismd.training.dual_band.conditions import known_spots, needs_of
from prismd.training.dual_band.examples import labelled_images, read_examples, samples_of
from prismd.training.dual_band.graph import save_classifier
from prismd.training.dual_band.labelled import block_and_range, cat_eye_classes
from prismd.training.dual_band.search import FAMILIES, OUTER_FOLDS, BinModel, FeatureSet, search

MIN_BLOCKS = 3
"""Nested cross-validation needs one block to test, one to validate and one to fit."""


@dataclass
class BinResult:
    """One bin's training."""

    card: BinCard
    samples: FeatureSet | None
    """None where there are too few."""
    confusion: Array
    """Counts of true by predicted class, over the outer folds."""
    fitted: BinModel | None = None


def train(
    dataset: Dataset,
    out: Path,
    bins: Sequence[Bin],
    minutes: float,
    families: Sequence[str] = FAMILIES,
) -> str:
    """Write the classifier to `out`, and return its report. `minutes` is for all the searches."""
    for family in families:
        check_choice("family", family, [*FAMILIES])
    card = ClassifierCard(
        labels=(*dataset.names, *([] if CLUTTER in dataset.names else [CLUTTER])),
        cat_eye=cat_eye_classes(dataset),
        bins=(),
        trained_on=dataset.about.description or dataset.file.absolute().parent.name,
    )
    images = labelled_images(dataset, "train")
    _refuse_shared_blocks(dataset, images)
    scenes = read_examples(dataset, images)
    outcomes = []
    for within in bins:
        own = [scene for scene in scenes if within.holds(scene.range_m)]
        samples = _if_enough(samples_of(own, card.labels.index(CLUTTER))) if own else None
        confusion = np.zeros((len(card.labels),) * 2, int)
        known = known_spots(samples, len(card.labels)) if samples else None
        described = BinCard(**asdict(within), known=known, needs=needs_of(own))
        outcomes.append(BinResult(described, samples, confusion))
    if not any(each.samples for each in outcomes):
        raise InputError(
            f"{dataset.file}: no range bin has two labelled classes and {MIN_BLOCKS} blocks in "
            "`train`; label more, or set the bins with --range"
        )
    _search_all(outcomes, card, families, 60 * minutes)
    card = replace(card, bins=tuple(each.card for each in outcomes))
    save_classifier(out, card, [each.fitted for each in outcomes])
    lines = [f"Trained on {card.trained_on}. Errors are from the outer folds, on unseen blocks."]
    if outside := sum(not card.bin_at(scene.range_m) for scene in scenes):
        lines.append(f"{outside} pairs lie outside every bin and were left out.")
    return "\n".join([*lines, *(line for each in outcomes for line in _report(each, card))])


def _refuse_shared_blocks(dataset: Dataset, images: Sequence[Path]) -> None:
    learnt = {block_and_range(image)[0] for image in images}
    try:
        held_out = dataset.images("val")
    except InputError:  # only a network's thresholds need it
        return
    for image in held_out:
        if (block := block_and_range(image)[0]) in learnt:
            raise InputError(f"{image}: block {block!r} is in `train` too; move whole blocks")


def _if_enough(samples: FeatureSet) -> FeatureSet | None:
    if len(set(samples.blocks)) < MIN_BLOCKS or len(set(samples.classes)) < 2:
        return None
    return samples if np.bincount(samples.classes).max() >= MIN_BLOCKS else None


def _search_all(
    outcomes: Sequence[BinResult], card: ClassifierCard, families: Sequence[str], seconds: float
) -> None:
    """For each bin, one search for the model, and one in each outer fold to judge that search."""
    jobs: list[tuple[BinResult, FeatureSet, FeatureSet | None]] = []
    for each in outcomes:
        if samples := each.samples:
            folds = samples.folds(OUTER_FOLDS)
            jobs.append((each, samples, None))
            jobs += [(each, samples.part(fit), samples.part(test)) for fit, test in folds]
    seconds /= math.ceil(len(jobs) / THREADS)
    is_cat_eye = card.is_cat_eye()
    searches = (delayed(search)(fit, is_cat_eye, families, seconds) for _, fit, _ in jobs)
    finished = Parallel(THREADS, return_as="generator")(searches)
    results = progress("searching", len(jobs), "search", finished)
    for (each, _, test), fitted in zip(jobs, results, strict=True):
        if fitted and test:
            presets = fitted.probabilities(test.features, len(card.labels))
            named = best_preset(presets, is_cat_eye).argmax(axis=1)
            np.add.at(each.confusion, (test.classes, named), 1)
        elif fitted:
            features = tuple(FEATURES[column] for column in fitted.columns)
            each.fitted = fitted
            each.card = replace(each.card, family=fitted.settings["family"], features=features)
    if not any(each.fitted for each in outcomes):
        raise InputError("no model could be fitted; each class needs examples in several blocks")


def _report(outcome: BinResult, card: ClassifierCard) -> Iterator[str]:
    own, fitted, counts = outcome.card, outcome.fitted, outcome.confusion
    title = f"\n{own.range_m:g} m ({own.low_m:.0f} to {own.high_m:.0f})"
    if not fitted:
        yield f"{title}: no model; it needs two labelled classes and {MIN_BLOCKS} blocks"
        return
    yield f"{title}: {own.family}, {counts.trace():,} of {counts.sum():,} right"
    settings = {name: value for name, value in fitted.settings.items() if name not in FEATURES}
    del settings["family"]
    yield f"  settings: {', '.join(f'{key} {value:.3g}' for key, value in settings.items())}"
    yield f"  features: {', '.join(own.features)}"
    yield f"  {fitted.trials} trials; true class by row, and predicted by column:"
    present = np.flatnonzero(counts.any(axis=0) | counts.any(axis=1))
    width = max(map(len, card.labels))
    yield " " * (width + 5) + "".join(f"{column:6}" for column in present)
    for row in present:
        cells = "".join(f"{n:6}" for n in counts[row, present])
        yield f"  {row:2} {card.labels[row]:{width}}{cells}"
