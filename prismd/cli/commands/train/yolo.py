from pathlib import Path
from typing import Annotated

from typer import Context, Option

from prismd.cli.options import Planes, argument, given, option, plane_names, training


def command(
    context: Context,
    data: Annotated[Path, argument("DATA.yaml", "A data set in the YOLO layout.")],
    out: Annotated[Path, option("FILE.onnx", "Where the model goes.")],
    architecture: Annotated[
        str | None, option("NAME", "pfod-net for analyser images, or else yolov8n, unless set.")
    ] = None,
    without: Annotated[
        list[str] | None, option("PART", "Leave out ptfe, dcaspp or ghost; may be repeated.")
    ] = None,
    width: Annotated[float | None, option("N", "Multiplies every layer's channels. [1]")] = None,
    planes: Planes = None,
    size_px: Annotated[int | None, option("N", "Resize each image's longer side to this.")] = None,
    crop_px: Annotated[
        int | None, option("N", "The side of the pieces that are trained on.")
    ] = None,
    epochs: Annotated[int | None, option("N", "Passes over the data. [100]")] = None,
    minutes: Annotated[float | None, option("N", "Fit the schedule into this time.")] = None,
    batch: Annotated[int | None, option("N", "Images in a step, for each process. [16]")] = None,
    learning_rate: Annotated[float | None, option("N", "At its peak. [0.002]")] = None,
    seed: Annotated[
        int | None, option("N", "Decides the first weights and every batch. [0]")
    ] = None,
    device: Annotated[str | None, option("NAME", "cpu or cuda. [a GPU if there is one]")] = None,
    zoom: Annotated[float | None, option("N", "Vary the scale by up to this share. [0.4]")] = None,
    gain: Annotated[
        float | None, option("N", "Vary the exposure by up to this share. [0.4]")
    ] = None,
    haze: Annotated[
        float | None, option("N", "Veil this share of polarimetric images. [0.5]")
    ] = None,
    flip: Annotated[bool, Option(help="Mirror half of the images.")] = True,
    compact: Annotated[bool, Option("--compact", help="Store the weights as float16.")] = False,
    start: Annotated[
        Path | None, option("FILE.onnx", "Fine-tune a model made here.", "--from")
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
    named["planes"] = plane_names(planes and planes.lower())
    chosen = given(**named | {"without": without or None})
    recipe, dataset = validated(Recipe, chosen), open_dataset(data)
    with training(out):
        from prismd.training.yolo.trainer import train
    if precision := train(dataset, out, recipe, start, resume):
        print(f"{out}: {precision}")
