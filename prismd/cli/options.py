"""Options that several commands share."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from prismd.errors import InputError
from prismd.extras import needing

if TYPE_CHECKING:
    from prismd.formats.cube import Cube


def option(metavar: str, text: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, **limits)


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text)


def numbers(text: str, name: str) -> list[float]:
    try:
        return [float(part) for part in re.split(r"[,;\s]+", text.strip("[]() "))]
    except ValueError:
        raise InputError(f"{name} takes numbers with commas between them, not {text!r}") from None


def coordinates(text: str, name: str, form: str) -> Any:
    """Fractions, as in a detection's position, name the pixel that they lie in."""
    with suppress(ValueError, OverflowError):
        if len(found := tuple(map(math.floor, numbers(text, name)))) == len(form.split(",")):
            return found
    raise InputError(f"{name} takes the numbers {form}, not {text!r}")


def place(text: str, *names: str, form: str = "X0,Y0,X1,Y1") -> Any:
    """An option whose value is a tuple of pixel coordinates."""
    return option(form, text, *names, callback=lambda v: v and coordinates(v, names[0], form))


Split = Literal["train", "val", "test"]
Config = Annotated[Path, argument("CONFIG.toml", "The rig's config.")]
Targets = Annotated[
    list[Path] | None,
    option(
        "SPECTRUM",
        "A spectrum to look for; repeat for several. A library, a folder, or those given as "
        "LABEL=SPECTRUM are one class. With none, anomalies are reported.",
        "--target",
    ),
]
Reject = Annotated[
    list[Path] | None, option("SPECTRUM", "A look-alike that must not be reported; repeatable.")
]
Model = Annotated[Path | None, option("FILE.onnx", "A trained model.")]
Keys = Annotated[Path | None, option("DIR", "A station's folder, from `prismd keys`.")]
Endpoint = Annotated[str | None, argument("[ENDPOINT]", "By default, the local daemon.")]
Since = Annotated[int | None, option("SEQ", "Start from this logged detection.", min=0)]
NewFolder = Annotated[Path | None, option("DIR", "A new or empty folder.")]
BareFolder = Annotated[Path | None, argument("[DIR]", "The same as --out DIR.")]
Mask = Annotated[
    Path | None,
    option(
        "FILE",
        "The cube's targets: white or non-zero on black. Mid-grey pixels don't count.",
        "--mask",
        "--truth",
    ),
]
Planes = Annotated[str | None, option("A,B,...", "YOLO: the model's planes, such as s0,dolp.")]
TilePx = Annotated[int | None, option("N", "YOLO: the tiles' side; 0 for none.")]
RawSize = Annotated[str | None, option("WxH", "Of .raw and .bin files without a header.")]
Method = Annotated[str | None, option("NAME", "The detector, such as cem, mf, ace, sam or rx.")]
FalseAlarmRate = Annotated[
    float | None, option("RATE", "The chance that a pixel of ordinary ground is reported.")
]
Saturation = Annotated[
    float | None, option("VALUE", "Where the sensor clips, such as 4095, if no header says.")
]
Source = Annotated[str | None, option("NAME", "Which source, if there are several.")]
White = Annotated[Path | None, option("FILE", "A white panel, taken with the same plan.")]
Dark = Annotated[Path | None, option("FILE", "Frames with the lens covered.")]
RigStages = Annotated[Path | None, option("FILE", "Use this rig's stages, in their order.")]
RigCalibration = Annotated[Path | None, option("FILE", "Calibrate raw counts as this rig does.")]
DarkCube = Annotated[Path | None, option("CUBE", "The dark reference.")]
WhiteCube = Annotated[Path | None, option("CUBE", "The white reference.")]
WhiteReflectance = Annotated[float, option("SHARE", "The white panel's reflectance.")]


def spectra(targets: list[Path] | None, reject: list[Path] | None) -> dict[str, object]:
    """The settings of a spectral stage that these options replace."""
    from prismd.formats.library import files_of, in_classes

    plain, classes = in_classes(targets or ())
    changes = {"targets": plain, "classes": classes} if targets else {}
    return given(**changes, reject=files_of(reject or ()) or None)


def open_searched(
    path: Path, config: Path | None, dark: Path | None, white: Path | None, saturation: float | None
) -> "Cube":
    """The cube as a survey's detector would see it. `saturation` speaks of raw values."""
    from dataclasses import replace

    from msgspec import structs

    from prismd.formats.cube import open_cube

    if saturation is not None and not saturation > 0:
        raise InputError(f"--saturation must be above 0, not {saturation:g}")
    cube = open_cube(path)
    sensor = structs.replace(cube.sensor, saturation=saturation or cube.sensor.saturation)
    cube = replace(cube, sensor=sensor)
    if not (config or dark or white):
        return cube
    from prismd.cli.stages import before_detector

    return before_detector(config, given(dark=dark, white=white)).run(cube)[0]


def plane_names(text: str | None) -> list[str] | None:
    return [name.strip() for name in text.split(",")] if text else None


def out_folder(out: Path | None, bare: Path | None) -> Path:
    if not (folder := out or bare) or (out and bare):
        raise InputError("name one folder to write, with --out DIR")
    return folder


def check_new(out: Path) -> None:
    if out.exists() or not out.absolute().parent.is_dir():
        raise InputError(f"{out}: give the name of a new file, in a folder that exists")


def given(**options: object) -> dict[str, object]:
    """Those options that the user set."""
    return {name: value for name, value in options.items() if value is not None}


@contextmanager
def training(out: Path) -> Iterator[None]:
    """Around a trainer's imports, and after its inputs have been checked."""
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise InputError(f"{out}: --out must name a file that ends in .onnx")
    with needing("train", "training"):
        import pycocotools  # noqa: F401  (needed only at the end, when it would be too late)

        yield
    out.parent.mkdir(parents=True, exist_ok=True)
