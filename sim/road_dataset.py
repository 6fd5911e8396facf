"""The simulated road as a YOLO data set of raw mosaics: clear weather to learn, and fog to test."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tifffile
import yaml

from prismd.errors import InputError
from prismd.pipeline.compute.workers import in_parallel
from prismd.pipeline.polarimetry.analysers import SONY_DEG
from prismd.progress import progress
from prismd.sim.road import NAMES, Road, RoadView
from prismd.sim.scene import Shot

SPLITS = ("train", "val", "test")
SHOT = Shot(bits=12, mosaic_deg=SONY_DEG)
MAX_IMAGES = 1_000_000


def write_dataset(folder: Path, counts: Mapping[str, int], seed: int = 0) -> Path:
    """Every image shows another road. Returns the path of `data.yaml`."""
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder}: this folder is not empty; name a new one")

    def write(job: tuple[str, int]) -> None:
        split, number = job
        world = ((seed + 1) * len(SPLITS) + SPLITS.index(split)) * MAX_IMAGES + number
        road = Road(weather="fog" if split == "test" else "clear", seed=world)
        mosaic, truth = RoadView(road).labelled(SHOT)
        low, high = truth[:, :4].reshape(-1, 2, 2).transpose(1, 0, 2) / mosaic.shape[::-1]
        labels = np.column_stack([truth[:, 4], (low + high) / 2, high - low])
        tifffile.imwrite(folder / f"images/{split}/{number:06}.tif", mosaic)
        np.savetxt(folder / f"labels/{split}/{number:06}.txt", labels, "%d %.6f %.6f %.6f %.6f")

    splits = [split for split in SPLITS if counts.get(split)]
    for split in splits:
        for kind in "images", "labels":
            (folder / kind / split).mkdir(parents=True)
    jobs = [(split, number) for split in splits for number in range(counts[split])]
    with progress("simulating", len(jobs), "image") as bar:
        for _ in in_parallel(write, jobs):
            bar.update()
    description = {
        "description": "simulation only (roads in clear weather)",
        **{split: f"images/{split}" for split in splits},
        "names": list(NAMES),
        "mosaic_deg": [list(row) for row in SONY_DEG],
        "bits": SHOT.bits,
    }
    file = folder / "data.yaml"
    file.write_text(yaml.safe_dump(description, sort_keys=False, default_flow_style=None))
    return file
