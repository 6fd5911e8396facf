"""Dual-band registration on simulated pairs, and the spot finder on real images.

python -m benchmarks.spot_accuracy [SIRST_FOLDER [OTHER_IMAGE]...]
"""

import sys
from pathlib import Path

import numpy as np

from prismd.formats.images import read_image
from prismd.formats.yolo_dataset import open_dataset
from prismd.pipeline.dual_band.bins import RANGES_M
from prismd.pipeline.dual_band.pairing import Pairs
from prismd.pipeline.dual_band.spots import find_spots
from prismd.sim.dual_band.block import AcquisitionBlock
from prismd.sim.dual_band.data_set import PAIRING, pair_of


def registration():
    errors = []
    for seed in range(260):
        block = AcquisitionBlock(seed, RANGES_M[seed % len(RANGES_M)], objects=1 + seed % 10)
        pair_of(block, 0, pairs := Pairs(PAIRING))
        shift = (pairs.shift.dx, pairs.shift.dy) if pairs.shift else (np.inf, np.inf)
        errors.append(np.hypot(*(shift - block.offset(0))))
    within = np.mean(np.less(errors, 0.5))
    print(
        f"registration: {within:.1%} of {len(errors)} within 0.5 px; median {np.median(errors):.3f}"
    )


def small_targets(folder, split):
    """The share of targets found, and false spots per image.

    A spot finds at most one target, whose box, widened by 2 pixels, must hold the spot's centre.
    """
    dataset = open_dataset(folder)
    images, targets, hits, spots = dataset.images(split), 0, 0, 0
    for image in images:
        grey = dataset.read(image)[0].mean(axis=0)
        left = list(dataset.labels(image)[:, :4] * np.tile(grey.shape[::-1], 2))
        boxes = find_spots(grey).boxes
        targets, spots = targets + len(left), spots + len(boxes)
        for centre in (boxes[:, :2] + boxes[:, 2:]) / 2:
            for index, box in enumerate(left):
                if (box[:2] - 2 <= centre).all() and (centre <= box[2:] + 2).all():
                    hits += 1
                    del left[index]
                    break
    return hits / targets, (spots - hits) / len(images)


if __name__ == "__main__":
    registration()
    for split in ("train", "val") if sys.argv[1:] else ():
        found, false = small_targets(Path(sys.argv[1]), split)
        print(f"real small targets, {split}: {found:.1%} found, {false:.2f} false spots an image")
    for path in map(Path, sys.argv[2:]):
        data = read_image(path)[0]
        spots = find_spots(data.mean(axis=0) * (255 / np.iinfo(data.dtype).max))
        print(f"{path.name}, {data.shape[2]}×{data.shape[1]}: {len(spots.boxes)} spots")
