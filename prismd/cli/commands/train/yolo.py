from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from prismd.cli.options import given
from prismd.errors import InputError


def _option(text: str, metavar: str = "N") -> object:
    return Option(help=text, metavar=metavar, show_default=False)


def command(
    context: Context,
    data: Annotated[Path, Argument(metavar="DATA.yaml", help="A data set in the YOLO layout.")],
    out: Annotated[Path, Option(metavar="FILE.onnx", help="Where the model goes.")],
    architecture: Annotated[
        str | None, _option("pfod-net for analyser images, or else yolov8n, unless set.", "NAME")
    ] = None,
    without: Annotated[
        list[str] | None, _option("Leave out ptfe, dcaspp or ghost; may be repeated.", "PART")
    ] = None,
    width: Annotated[float | None, _option("Multiplies every layer's channels. [1]")] = None,
    planes: Annotated[str | None, _option("The planes to use, such as s0,dolp.", "NAMES")] = None,
    size_px: Annotated[int | None, _option("Resize each image's longer side to this.")] = None,
    crop_px: Annotated[int | None, _option("The side of the pieces that are trained on.")] = None,
    epochs: Annotated[int | None, _option("Passes over the data. [100]")] = None,
    minutes: Annotated[float | None, _option("Fit the schedule into this time.")] = None,
    batch: Annotated[int | None, _option("Images in a step, for each process. [16]")] = None,
    learning_rate: Annotated[float | None, _option("At its peak. [0.002]")] = None,
    seed: Annotated[int | None, _option("Decides the first weights and every batch. [0]")] = None,
    device: Annotated[str | None, _option("cpu or cuda. [a GPU if there is one]", "NAME")] = None,
    zoom: Annotated[float | None, _option("Vary the scale by up to this share. [0.4]")] = None,
    gain: Annotated[float | None, _option("Vary the exposure by up to this share. [0.4]")] = None,
    haze: Annotated[float | None, _option("Veil this share of polarimetric images. [0.5]")] = None,
    flip: Annotated[bool, Option(help="Mirror half of the images.")] = True,
    compact: Annotated[bool, Option("--compact", help="Store the weights as float16.")] = False,
    start: Annotated[
        Path | None, Option("--from", metavar="FILE.onnx", help="Fine-tune a model made here.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with an interrupted run.")] = False,
) -> None:
    """Train a YOLO detector or PFOD-Net, and write it as one ONNX file.

    Example: prismd train yolo road/data.yaml --out road.onnx
    """
    from prismd.formats.yolo_dataset import open_dataset
    from prismd.settings import validated
    from prismd.training.yolo.recipe import Recipe

    named = {key: value for key, value in context.params.items() if key in Recipe.model_fields}
    named["planes"] = planes and [name.strip().lower() for name in planes.split(",")]
    chosen = given(**named | {"without": without or None})
    recipe, dataset = validated(Recipe, chosen), open_dataset(data)
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise InputError(f"{out}: --out must name a file that ends in .onnx")
    try:
        import pycocotools  # noqa: F401  (needed only at the end, when it would be too late)

        from prismd.training.yolo.trainer import train
    except ModuleNotFoundError as error:
        raise InputError(f"training needs {error.name}: pip install 'prismd[train]'") from None
    if precision := train(dataset, out, recipe, start, resume):
        print(f"{out}: {precision}")
