"""Labelled images in the usual YOLO layout: `data.yaml`, `images/` and `labels/`."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import yaml
from msgspec import Meta
from msgspec.structs import replace

from prismd.errors import InputError
from prismd.formats.images import SUFFIXES, is_grey, read_image
from prismd.formats.writing import write_atomically
from prismd.messages import Array, Sensor
from prismd.text import read_text

log = logging.getLogger(__name__)

MAX_LIST_MB = 256
Places = str | list[str] | None


class Description(msgspec.Struct, frozen=True):
    """The keys of `data.yaml` that matter here. Those from `planes` on are prismd's own."""

    names: list[str | int] | dict[int, str | int] = []
    nc: Annotated[int, Meta(ge=0, le=100_000)] = 0
    kpt_shape: object = None
    """Set for poses, whose key points follow each box."""
    path: str | None = None
    train: Places = None
    val: Places = None
    test: Places = None
    planes: tuple[str, ...] = ()
    """The name of each channel of the files, in order."""
    mosaic_deg: tuple[tuple[float, float], tuple[float, float]] | None = None
    """The files are raw mosaics with these analyser angles."""
    bits: Annotated[int, Meta(ge=8, le=16)] | None = None
    black_level: Annotated[float, Meta(ge=0)] = 0.0
    description: str | None = None
    """Goes into the model, as what it was trained on."""


@dataclass(frozen=True)
class Dataset:
    file: Path
    about: Description
    names: tuple[str, ...]

    def images(self, split: str) -> list[Path]:
        """The image files of `train`, `val` or `test`."""
        places = getattr(self.about, split) if split in ("train", "val", "test") else None
        if not places:
            raise InputError(f"{self.file}: there is no {split!r} split")
        places = [places] if isinstance(places, str) else places
        images = [image for place in places for image in _listed(self._find(place))]
        if not images:
            raise InputError(f"{self.file}: the {split!r} split holds no images")
        missing = [path for path in map(label_file, images) if not path.is_file()]
        if len(missing) == len(images):
            raise InputError(f"{self.file}: {split!r} has no labels, such as {missing[0]}")
        if missing:
            text = "%d images count as background, for want of labels such as %s"
            log.info(text, len(missing), missing[0])
        return images

    @property
    def sensor(self) -> Sensor:
        """What `data.yaml` says of the files."""
        about = self.about
        return Sensor(
            layout="mosaic" if about.mosaic_deg else "planes",
            mosaic_deg=about.mosaic_deg,
            planes=() if about.mosaic_deg else about.planes,
            black_level=about.black_level,
            saturation=about.bits and 2.0**about.bits - 1,
        )

    def read(self, image: Path) -> tuple[Array, Sensor]:
        """An image, described as the data set says."""
        (data, own), sensor = read_image(image), self.sensor
        if data.dtype == np.uint8:
            sensor = replace(sensor, saturation=None)
        if sensor.mosaic_deg and is_grey(data):
            return data[0], sensor
        expected = 1 if sensor.mosaic_deg else len(sensor.planes) or len(data)
        if len(data) != expected:
            raise InputError(f"{image}: {len(data)} channels, but {self.file} says {expected}")
        return data, replace(sensor, planes=sensor.planes or own.planes)

    def labels(self, image: Path) -> Array:
        """A row for each object: x0, y0, x1, y1 as shares of the image, and its class.

        An image without a label file is background.
        """
        path = label_file(image)
        lines = read_text(path, MAX_LIST_MB).splitlines() if path.is_file() else []
        rows = set()
        for number, line in enumerate(lines, 1):
            fields = line.partition("#")[0].split()[: 5 if self.about.kpt_shape else None]
            try:
                rows |= {_parse_label(fields, len(self.names))} if fields else set()
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {error}") from None
        return np.array(sorted(rows), np.float32).reshape(-1, 5)

    def _find(self, place: str) -> Path:
        """Tools start these paths at `path`, at the file's folder, or one folder below or above."""
        folder, place = self.file.parent, place.replace("\\", "/")
        given = Path((self.about.path or "").replace("\\", "/"))
        root = folder / (given.expanduser() if given.parts[:1] == ("~",) else given)
        tried = [root / place, folder / place, folder / place.removeprefix("../")]
        first, _, rest = place.removeprefix("./").partition("/")
        if first == folder.resolve().name or "/" in rest:  # the folder may have been renamed
            tried.append(folder / rest)
        for path in tried:
            if path.exists():
                return path
        raise InputError(f"{self.file}: there is no {tried[0]}")


def open_dataset(path: Path) -> Dataset:
    """From its `data.yaml`, or the folder that holds that."""
    file = path / "data.yaml" if path.is_dir() else path
    text = read_text(file, 1)
    try:
        given = yaml.safe_load(text) or {}
        about = msgspec.convert(given, Description, strict=False)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        why = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise InputError(f"{file}: {why}") from None
    for key in given.keys() - set(Description.__struct_fields__):
        if close := get_close_matches(str(key).lower(), Description.__struct_fields__, 1, 0.8):
            raise InputError(f"{file}: unknown key {key!r}; did you mean {close[0]!r}?")
    listed = about.names or [f"class{index}" for index in range(about.nc)]
    names = listed if isinstance(listed, dict) else dict(enumerate(listed))
    if not names or sorted(names) != list(range(len(names))):
        raise InputError(f"{file}: `names` must name each class, counting from 0")
    return Dataset(file, about, tuple(str(names[index]) for index in range(len(names))))


def label_file(image: Path) -> Path:
    """In `labels` for the last folder named `images`, or else beside the image."""
    before, found, after = image.absolute().as_posix().rpartition("/images/")
    return Path(f"{before}/labels/{after}" if found else image).with_suffix(".txt")


def write_labels(image: Path, shape: tuple[int, ...], truth: Iterable[Sequence[float]]) -> None:
    lines = []
    for *box, label in truth:
        low, high = np.clip(np.reshape(box, (2, 2)) / shape[:-3:-1], 0, 1)
        numbers = " ".join(f"{value:.6f}" for value in (*(low + high) / 2, *(high - low)))
        lines.append(f"{label:.0f} {numbers}\n")
    label_file(image).parent.mkdir(parents=True, exist_ok=True)
    label_file(image).write_text("".join(lines))


def write_description(folder: Path, splits: Iterable[str], **about: object) -> Path:
    """`about` holds keys of `Description`, as plain values."""
    keys = about | {split: f"images/{split}" for split in splits}
    text = yaml.safe_dump(msgspec.to_builtins(keys), sort_keys=False)
    write_atomically(file := folder / "data.yaml", text.encode())
    return file


def _listed(place: Path) -> list[Path]:
    """The images in a folder, or those that a text file lists."""
    if place.is_dir():
        files = (each for each in place.rglob("*") if not each.name.startswith("."))
        return sorted(each for each in files if each.suffix.lower() in SUFFIXES)
    lines = (line.strip().replace("\\", "/") for line in read_text(place, MAX_LIST_MB).splitlines())
    return [place.parent / line for line in lines if line]


def _parse_label(fields: list[str], classes: int) -> tuple[float, ...]:
    """`class x y width height`, or a class and the corners of an outline."""
    try:
        label, *numbers = map(float, fields)
    except ValueError:
        numbers = []
    if len(numbers) < 4 or len(numbers) % 2:
        raise ValueError("expected 'class x y width height', as in '0 0.5 0.5 0.1 0.2'")
    if not (label.is_integer() and 0 <= label < classes):
        raise ValueError(f"class {label:g} is not among the {classes} in `names`, counted from 0")
    if not all(-0.01 <= value <= 1.01 for value in numbers):
        raise ValueError("positions and sizes must be shares of the image, from 0 to 1")
    xs, ys = numbers[::2], numbers[1::2]
    if len(numbers) == 4:
        xs, ys = ([centre - size / 2, centre + size / 2] for centre, size in (xs, ys))
    return *(min(max(edge, 0), 1) for edge in (min(xs), min(ys), max(xs), max(ys))), label
