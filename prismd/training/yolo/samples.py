"""A data set's training images, scaled as the detector will see them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from prismd.errors import InputError
from prismd.formats.images import COLOURS, is_grey, naming
from prismd.formats.yolo_dataset import Dataset
from prismd.messages import Array
from prismd.pipeline.full_scale import image_scale
from prismd.pipeline.yolo.channels import ANALYSERS, channels_of
from prismd.pipeline.yolo.letterbox import fit, letterbox
from prismd.progress import progress

WHITE = 65535
CACHE_BYTES = 4 * 2**30
USUAL_SIZE_PX = 640
SMALL_OBJECT_PX = 10


class Sample(NamedTuple):
    planes: Array
    """(channels, rows, columns), from 0 to WHITE."""
    labels: Array
    """As `Dataset.labels` gives them."""


class DataSummary(NamedTuple):
    """What suits a data set."""

    planes: tuple[str, ...]
    channels: int
    size_px: int
    image_px: float
    """The longer side of a typical file."""
    object_shares: tuple[float, float]
    """Of that side, what nearly all objects exceed, and what nearly all fit within."""


def summarise(dataset: Dataset, images: Sequence[Path]) -> DataSummary:
    """Images keep their size up to 640 px, but are enlarged up to twice if objects are tiny."""
    some = images[:: max(len(images) // 32, 1)]
    shapes, coloured = [], False
    for data, sensor in map(dataset.read, some):
        cell = 2 if sensor.layout == "mosaic" else 1
        shapes.append((len(data), data.shape[-1] / cell, data.shape[-2] / cell))
        coloured |= sensor.planes == COLOURS and not is_grey(data)
    channels, *sides = np.median(shapes, axis=0)
    labels = np.concatenate([dataset.labels(image) for image in images])
    if not len(labels):
        raise InputError(f"{dataset.file}: the training images hold no labelled object")
    extents = ((labels[:, 2:4] - labels[:, :2]) * sides).max(axis=1)
    size = max(sides) * np.clip(SMALL_OBJECT_PX / max(np.median(extents), 1), 1, 2)
    planes = dataset.about.planes
    if dataset.about.mosaic_deg or set(planes) == set(ANALYSERS):
        planes = ("i0", "i45", "i90")
    count = len(planes) or (3 if coloured else 1 if sensor.planes == COLOURS else int(channels))
    size_px = int(np.clip(np.ceil(size / 32) * 32, 64, USUAL_SIZE_PX))
    least, most = np.percentile(extents, [5, 95]) / max(sides)
    return DataSummary(planes, count, size_px, float(cell * max(sides)), (least, most))


class Samples:
    """Reads every image once, so that a bad one shows at the start, and keeps those that fit."""

    def __init__(
        self,
        dataset: Dataset,
        images: Sequence[Path],
        planes: tuple[str, ...],
        channels: int,
        size_px: int,
    ) -> None:
        self.planes, self.channels, self.size_px = planes, channels, size_px
        self._dataset, self._images = dataset, images
        self._kept: list[Sample] = []
        room = CACHE_BYTES
        for sample in progress("reading", len(images), "image", map(self._load, images)):
            room -= sample.planes.nbytes
            self._kept += [sample] if room > 0 else []

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> Sample:
        return self._kept[index] if index < len(self._kept) else self._load(self._images[index])

    def _load(self, image: Path) -> Sample:
        """Shrunk if it is too large. Enlarging is left to augmentation, to interpolate once."""
        data, sensor = self._dataset.read(image)
        with naming(image):
            white = image_scale(sensor, data).white
            channels = channels_of(data, sensor, white, self.channels, self.planes)
        rows, columns = data.shape[-2:]
        side = min(self.size_px, max(rows, columns))
        place = fit((0, 0, columns, rows), (side, side), stride=1)
        planes = place.canvas(self.channels)
        letterbox(channels, place, planes)
        return Sample(np.rint(planes * WHITE).astype(np.uint16), self._dataset.labels(image))
