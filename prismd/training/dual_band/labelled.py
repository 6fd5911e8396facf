"""Pairs as a YOLO data set that any labelling tool opens.

A file is named BLOCK_RANGEm_NUMBER.png, so that its acquisition block and range survive being
moved. Red is 808 nm, and green and blue are 905 nm: a symmetric return looks grey.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import yaml

from prismd.errors import InputError
from prismd.formats.yolo_dataset import Dataset, label_file
from prismd.messages import Array
from prismd.pipeline.dual_band.pairing import PLANES
from prismd.render.colours import save

_NAME = re.compile(r"(.+)_(\d{1,6}(?:\.\d+)?)m_\d+", re.ASCII | re.IGNORECASE)


class Labelled(NamedTuple):
    planes: Array
    truth: Array
    """A row for each object: x0, y0, x1, y1 in pixels, and its class."""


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


def write_labels(image: Path, shape: tuple[int, ...], truth: Iterable[Sequence[float]]) -> None:
    lines = []
    for *box, label in truth:
        low, high = np.clip(np.reshape(box, (2, 2)) / shape[:-3:-1], 0, 1)
        numbers = " ".join(f"{value:.6f}" for value in (*(low + high) / 2, *(high - low)))
        lines.append(f"{label:.0f} {numbers}\n")
    label_file(image).parent.mkdir(parents=True, exist_ok=True)
    label_file(image).write_text("".join(lines))


def write_description(
    folder: Path, names: Sequence[str], cat_eye: Sequence[str], splits: Iterable[str], about: str
) -> None:
    description = {
        "description": about,
        **{split: f"images/{split}" for split in splits},
        "names": list(names),
        "cat_eye": list(cat_eye),
        "planes": [*PLANES, "blue"],
        "bits": 16,
    }
    (folder / "data.yaml").write_text(yaml.safe_dump(description, sort_keys=False), "utf-8")


def read_pair(dataset: Dataset, image: Path) -> Labelled:
    data, sensor = dataset.read(image)
    if sensor.planes[:2] != PLANES or data.dtype not in (np.uint8, np.uint16):
        raise InputError(
            f"{image}: expected 8 or 16 bits, and `planes` in {dataset.file} to start with "
            f"{', '.join(PLANES)}"
        )
    rows, columns = data.shape[1:]
    return Labelled(data[:2], dataset.labels(image) * (columns, rows, columns, rows, 1))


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
