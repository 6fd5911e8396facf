"""The simulated road as a YOLO data set of raw mosaics: clear weather to learn, and fog to test."""

from collections.abc import Mapping
from pathlib import Path

import tifffile

from prismd.formats.writing import new_folder
from prismd.formats.yolo_dataset import write_description, write_labels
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
    new_folder(folder)

    def write(job: tuple[str, int]) -> None:
        split, number = job
        world = ((seed + 1) * len(SPLITS) + SPLITS.index(split)) * MAX_IMAGES + number
        road = Road(weather="fog" if split == "test" else "clear", seed=world)
        mosaic, truth = RoadView(road).labelled(SHOT)
        image = folder / f"images/{split}/{number:06}.tif"
        image.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(image, mosaic)
        write_labels(image, mosaic.shape, truth.tolist())

    splits = [split for split in SPLITS if counts.get(split)]
    jobs = [(split, number) for split in splits for number in range(counts[split])]
    list(progress("simulating", len(jobs), "image", in_parallel(write, jobs)))
    about = {"names": NAMES, "mosaic_deg": SONY_DEG, "bits": SHOT.bits}
    description = "simulation only (roads in clear weather)"
    return write_description(folder, splits, description=description, **about)
