"""Pairs as a YOLO data set that any labelling tool opens.

A file is named BLOCK_RANGEm_NUMBER.png, so that its acquisition block and range survive being
moved. Red is 808 nm, and green and blue are 905 nm: a symmetric return looks grey.
"""

import re
from pathlib import Path

import msgspec
import numpy as np

from prismd.errors import InputError
from prismd.formats.writing import write_atomically
from prismd.formats.yolo_dataset import Dataset
from prismd.messages import Array, Box, Record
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


class Notes(Record, frozen=True):
    """What is known of a pair besides its pixels."""

    setup: dict[str, str] = msgspec.field(default_factory=dict)
    tracks: dict[str, Box] | None = None
    """The proposed boxes."""


def write_pair(image: Path, planes: Array, notes: Notes) -> None:
    write_atomically(_notes_file(image), msgspec.json.encode(notes))
    save(image, np.dstack([planes[1], planes[1], planes[0]]))


def read_notes(image: Path) -> Notes:
    file = _notes_file(image)
    try:
        return msgspec.json.decode(file.read_bytes() if file.exists() else "{}", type=Notes)
    except msgspec.DecodeError as error:
        raise InputError(f"{file}: {error}") from None


def _notes_file(image: Path) -> Path:
    return image.absolute().parent.parent.parent / "notes" / f"{image.stem}.json"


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
