import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prismd.cli import options
from prismd.cli.options import argument, given, open_searched, option, place, plane_names
from prismd.errors import InputError
from prismd.messages import Region

if TYPE_CHECKING:
    from prismd.formats.cube import Cube


def command(
    data: Annotated[Path, argument("INPUT", "A cube, or a YOLO data set's folder or YAML file.")],
    mask: options.Mask = None,
    targets: options.Targets = None,
    methods: Annotated[
        list[str] | None, option("NAME", "Repeatable; by default all that apply.", "--method")
    ] = None,
    model: Annotated[
        Path | None, option("FILE.onnx", "Spectral-NN, YOLO or a dual-band classifier.")
    ] = None,
    network: Annotated[
        Path | None, option("FILE.onnx", "Goes with a dual-band classifier.")
    ] = None,
    out: Annotated[Path | None, option("DIR", "Write the figures and plots here.")] = None,
    region: Annotated[Any, place("Count only this part of the cube.", "--box", "--region")] = None,
    margin: Annotated[
        int, option("PIXELS", "Don't count the ground this near a target.", min=0, max=100)
    ] = 0,
    split: Annotated[options.Split, typer.Option(help="The part of a data set to use.")] = "val",
    planes: options.Planes = None,
    tile_px: options.TilePx = None,
    reject: options.Reject = None,
    false_alarm_rate: options.FalseAlarmRate = None,
    config: options.RigCalibration = None,
    dark: options.DarkCube = None,
    white: options.WhiteCube = None,
    saturation: options.Saturation = None,
) -> None:
    """Compare methods against a mask, or measure a model's mAP.

    Example: prismd eval cube.hdr --mask mines.png --target mine.csv --out comparison
    """
    if not mask:
        if not model or not (data.is_dir() or data.suffix.lower() in (".yaml", ".yml")):
            raise InputError(f"{data}: give --mask FILE for a cube, or --model for a data set")
        changes = given(planes=plane_names(planes), tile_px=tile_px)
        _data_set(data, model, network, split, changes, out)
        return

    from prismd.evaluation import comparison
    from prismd.evaluation.mask import read_mask
    from prismd.formats.library import files_of, in_classes, read_targets
    from prismd.pipeline.spectral.options import SpectralOptions, find_method
    from prismd.settings import validated

    cube = open_searched(data, config, dark, white, saturation)
    spectra = read_targets(*in_classes(targets or ()))
    rejects = read_targets(files_of(reject or ()), {})
    truth = read_mask(mask, cube, margin)
    region = region or (_unseen(model, cube) if model else None)
    truth = truth.within(region) if region else truth
    names = [name.strip().lower() for each in methods or () for name in each.split(",")]
    names = names or comparison.methods_for(bool(spectra), bool(model))
    runs = []
    for name in dict.fromkeys([*names, "spectral-nn"] if model else names):
        chosen = given(method=name, false_alarm_rate=false_alarm_rate)
        needs = find_method(name).needs
        settings = validated(
            SpectralOptions, chosen | {"model": model if needs == "model" else None}
        )
        wanted = spectra if needs == "target" else []
        shunned = rejects if find_method(name).rejects else []
        runs.append((wanted, shunned, settings.for_targets(len(wanted), len(shunned))))
    if out:
        out.mkdir(parents=True, exist_ok=True)
    outcomes = [comparison.run(cube, truth, *run) for run in runs]
    outcomes.sort(key=lambda outcome: -outcome.figures.ap)
    rows = [outcome.figures for outcome in outcomes]
    print(comparison.table(rows))
    if unexamined := max(row.unexamined_target_pixels for row in rows):
        print(f"{unexamined} target pixels were not examined, and count as missed.")
    if out:
        from prismd.evaluation import plots

        comparison.write_csv(rows, out / "metrics.csv")
        plots.precision_recall(outcomes, cube.name, out / "precision-recall.png")
        plots.roc(outcomes, cube.name, out / "roc.png")


def _unseen(model: Path, cube: "Cube") -> Region | None:
    """Where the model learnt from this cube's mask, the part that it never saw."""
    from prismd.pipeline.spectral.methods.spectral_nn import SpectralNN, fingerprint

    card = SpectralNN(model).card
    if card.marked_cube != fingerprint(cube.data):
        return None
    if not card.held_out:
        raise InputError(f"{model} learnt from all of {cube.name}; test it on another cube")
    print(f"{model} learnt from this cube, so only its held-out region", *card.held_out, "counts.")
    return card.held_out


def _data_set(
    data: Path,
    model: Path,
    network: Path | None,
    split: str,
    changes: dict[str, object],
    out: Path | None,
) -> None:
    from prismd.evaluation.mean_ap import evaluate
    from prismd.formats.yolo_dataset import open_dataset
    from prismd.pipeline.dual_band.classifier import KIND
    from prismd.pipeline.onnx_model import OnnxModel
    from prismd.pipeline.yolo.detector import YoloOptions
    from prismd.settings import validated

    dataset = open_dataset(data)
    if network or OnnxModel(model, "cpu").kind == KIND:
        from prismd.training.dual_band.evaluation import evaluate_chain

        precision, counts = evaluate_chain(model, network, dataset, split)
    else:
        settings = validated(YoloOptions, changes)
        precision, counts = evaluate(model, dataset, dataset.images(split), settings), {}
    print(precision, *(f"{what}: {count:,}" for what, count in counts.items()), sep="\n")
    if out:
        out.mkdir(parents=True, exist_ok=True)
        (out / "metrics.json").write_text(json.dumps(asdict(precision) | counts, indent=2) + "\n")
