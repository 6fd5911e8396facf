"""Pairs as a YOLO data set that any labelling tool opens.

A file is named BLOCK_RANGEm_NUMBER.png, so that its acquisition block and range survive being
moved. Red is 808 nm, and green and blue are 905 nm: a symmetric return looks grey.
"""

import re
from pathlib import Path

import msgspec
import numpy as np

from prismd.errors import InputError
from prismd.formats.yolo_dataset import Dataset
from prismd.messages import Array
from prismd.pipeline.dual_band.pairing import PLANES
from prismd.render.colours import save

PAIR_FILES = {"planes": [*PLANES, "blue"], "bits": 16}
"""What `data.yaml` says of them."""
_NAME = re.compile(r"(.+)_(\d{1,6}(?:\.\d+)?)m_\d+", re.ASCII | re.IGNORECASE)


def pair_file(folder: Path, split: str, block: str, range_m: float, number: int) -> Path:
    return folder / "images" / split / f"{block}_{range_m:.0f}m_{number:06}.png"


def block_and_range(image: Path) -> tuple[str, float]:
    if not (name := _NAME.match(image.name)):
        raise InputError(
            f"{image}: the name must give the block and range, as yard_400m_000012.png"
        )
    return name[1], float(name[2])


def write_pair(image: Path, planes: Array) -> None:
    save(image, np.dstack([planes[1], planes[1], planes[0]]))


def read_pair(dataset: Dataset, image: Path) -> tuple[Array, Array]:
    """The planes, and a row for each object: x0, y0, x1, y1 in pixels, and its class."""
    data, sensor = dataset.read(image)
    if sensor.planes[:2] != PLANES or data.dtype not in (np.uint8, np.uint16):
        raise InputError(
            f"{image}: expected 8 or 16 bits, and `planes` in {dataset.file} to start with "
            f"{', '.join(PLANES)}"
        )
    rows, columns = data.shape[1:]
    return data[:2], dataset.labels(image) * (columns, rows, columns, rows, 1)


class _Optics(msgspec.Struct):
    cat_eye: list[str | int]


def cat_eye_classes(dataset: Dataset) -> tuple[str, ...]:
    hint = f"{dataset.file}: `cat_eye` must list those of `names` that are optics"
    try:
        optics = msgspec.yaml.decode(dataset.file.read_bytes(), type=_Optics).cat_eye
    except msgspec.ValidationError:
        raise InputError(hint) from None
    if unknown := [name for name in optics if str(name) not in dataset.names]:
        raise InputError(f"{hint}, and {unknown[0]!r} is not among them")
    return tuple(map(str, optics))
