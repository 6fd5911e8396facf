"""A labelled data set of simulated pairs, split by acquisition block."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np

from prismd.formats.writing import new_folder
from prismd.formats.yolo_dataset import write_description, write_labels
from prismd.messages import Array, Frame
from prismd.pipeline.compute.workers import THREADS
from prismd.pipeline.dual_band.bins import Bin, bins_at
from prismd.pipeline.dual_band.pairing import Pairing, Pairs
from prismd.progress import progress
from prismd.sim.dual_band.block import BAND_RATIO, AcquisitionBlock
from prismd.sim.dual_band.returns import LABELS, OPTICS
from prismd.training.dual_band import labelled

DESCRIPTION = {"names": LABELS, "cat_eye": OPTICS, **labelled.PAIR_FILES}
PAIRING = Pairing(band_ratio=BAND_RATIO)


@dataclass(frozen=True)
class SplitPlan:
    name: str
    first_seed: int
    share: float
    """Its blocks for each one of `train`."""
    pulses: int
    size_px: int
    objects: tuple[int, int]
    """The fewest and the most in a block."""

    def block(self, within: Bin, number: int) -> AcquisitionBlock:
        """At any range of the bin."""
        seed = self.first_seed + number
        rng = np.random.default_rng([seed, round(within.range_m)])
        range_m = int(rng.integers(np.ceil(within.low_m), np.ceil(within.high_m)))
        objects = int(rng.integers(*self.objects, endpoint=True))
        return AcquisitionBlock(seed, range_m, self.size_px, objects)


TRAIN = SplitPlan("train", 1_000_000, 1, 2, 384, (2, 24))
VAL = SplitPlan("val", 2_000_000, 0.15, 2, 384, (2, 24))
TEST = SplitPlan("test", 3_000_000, 0.08, 5, 832, (10, 10))
"""Test images have the rig's size. The others are smaller and fuller, which trains faster."""


def pair_of(block: AcquisitionBlock, pulse: int, pairs: Pairs) -> Array:
    """What the stage makes of one trigger."""
    made = [each for frame in block.frames(pulse) for each in pairs.add(frame)]
    return next(each.data for each in made if isinstance(each, Frame))


def truth_of(block: AcquisitionBlock, pulse: int) -> Array:
    rows = [(*each.box, LABELS.index(each.label)) for each in block.truth(pulse)]
    return np.reshape(rows, (-1, 5))


def write_data_set(folder: Path, blocks: int, bins: list[Bin] | None = None) -> int:
    """`blocks` is how many each bin has in `train`. Returns the number of pairs."""
    new_folder(folder)
    splits = TRAIN, VAL, TEST
    jobs = [
        (split, within, number)
        for split in splits
        for within in bins or bins_at()
        for number in range(max(round(blocks * split.share), 1))
    ]

    with ProcessPoolExecutor(THREADS, get_context("spawn"), cv2.setNumThreads, (1,)) as pool:
        counts = pool.map(partial(_write_block, folder), jobs)
        written: int = sum(progress("simulating", len(jobs), "block", counts))
    names = (split.name for split in splits)
    write_description(folder, names, description="simulation only", **DESCRIPTION)
    return written


def _write_block(folder: Path, job: tuple[SplitPlan, Bin, int]) -> int:
    split, within, number = job
    block, pairs = split.block(within, number), Pairs(PAIRING)
    name = f"{split.name}-{within.range_m:.0f}-{number}"
    for pulse in range(split.pulses):
        image = labelled.pair_file(folder, split.name, name, block.range_m, pulse)
        planes = pair_of(block, pulse, pairs)
        labelled.write_pair(image, planes, labelled.Notes(pairs.setup))
        write_labels(image, planes.shape, truth_of(block, pulse).tolist())
    return split.pulses
