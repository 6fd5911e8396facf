from pathlib import Path
from typing import Annotated, Any

import typer

from prismd.cli import options
from prismd.cli.options import argument, given, option, plane_names, spectra
from prismd.errors import InputError


def command(
    inputs: Annotated[list[Path], argument("INPUT...", "Cubes, images, or folders.")],
    out: Annotated[Path, option("DIR", "Write results here.")],
    targets: options.Targets = None,
    reject: options.Reject = None,
    method: options.Method = None,
    model: options.Model = None,
    false_alarm_rate: options.FalseAlarmRate = None,
    review: Annotated[
        int | None, option("N", "How many places under the threshold to list.", min=0, max=100_000)
    ] = None,
    config: options.RigStages = None,
    source: options.Source = None,
    dark: options.DarkCube = None,
    white: options.WhiteCube = None,
    saturation: options.Saturation = None,
    nav: Annotated[
        Path | None, option("LOG", "The navigation log, if not beside the cubes.")
    ] = None,
    fov: Annotated[float | None, option("DEGREES", "The lens's full angle across a line.")] = None,
    ground: Annotated[float | None, option("METRES", "The elevation of flat ground.")] = None,
    dem: Annotated[Path | None, option("FILE.tif", "The ground's elevation model.")] = None,
    area: Annotated[
        Path | None, option("FILE", "The ground that the survey was meant to cover.")
    ] = None,
    control: Annotated[
        Path | None, option("FILE", "Ground control points: file, x, y, lon, lat.")
    ] = None,
    compare: Annotated[
        Path | None, option("DIR", "Say what has changed since these results.")
    ] = None,
    verdicts: Annotated[
        Path | None, option("FILE", "Learn from these, besides those in --out.")
    ] = None,
    site: Annotated[
        str | None, option("NAME", "For the report; by default the folder's name.")
    ] = None,
    strips: Annotated[
        bool,
        typer.Option("--strips", help="Also write calibrated strips and each pixel's position."),
    ] = False,
    scheduler: Annotated[str | None, option("ADDRESS", "Run on this Dask cluster.")] = None,
    confidence: Annotated[float | None, option("SCORE", "YOLO: the least score to report.")] = None,
    planes: options.Planes = None,
    bits: Annotated[int | None, option("N", "YOLO: the depth of the images' values.")] = None,
    tile_px: options.TilePx = None,
    size_px: Annotated[
        int | None, option("N", "YOLO: the input's size, if the model has none.")
    ] = None,
    layout: Annotated[
        str | None, option("NAME", "YOLO: the output's layout, if ambiguous.")
    ] = None,
    provider: Annotated[
        str | None, option("NAME", "YOLO: auto, cpu, cuda or tensorrt.", "--device", "--provider")
    ] = None,
) -> None:
    """Find targets or anomalies; rank, map and report them.

    It sees whole files. Of several, each gets a folder of its own, and an interrupted run resumes.

    Example: prismd detect cube.hdr --target mine.csv --out results
    """
    from prismd.cli.stages import camera_of, choose_source, file_stages, is_yolo

    spectral = spectra(targets, reject) | given(
        method=method, false_alarm_rate=false_alarm_rate, saturation=saturation
    )
    calibrating = given(dark=dark, white=white)
    placing = given(log=nav, fov_deg=fov, ground_m=ground, dem=dem)
    yolo = given(
        confidence=confidence,
        planes=plane_names(planes),
        bits=bits,
        tile_px=tile_px,
        size_px=size_px,
        layout=layout,
        provider=provider,
    )
    if model and is_yolo(model):
        if spectral:
            raise InputError(f"{model} is a YOLO model, so the spectral options don't apply")
        yolo["model"] = model
    elif yolo and not config:
        flag = next(iter(yolo)).replace("_", "-").replace("provider", "device")
        raise InputError(f"--{flag} needs a YOLO --model")
    else:
        spectral |= given(model=model)

    _, table = choose_source(config, source)
    changes = {"calibrate": calibrating, "spectral": spectral, "georeference": placing}
    stages = file_stages(config, table, yolo=yolo, **changes)
    survey: dict[str, Any] = given(
        area=area,
        control=control,
        compare=compare,
        verdicts=verdicts,
        site=site,
        strips=strips or None,
        scheduler=scheduler,
    )
    if any(each.kind == "spectral" for each in stages):
        from prismd.survey.job import Job
        from prismd.survey.main import run_survey

        run_survey(Job(stages, review), inputs, out, **survey)
    elif review or survey:
        raise InputError(f"--{next(iter(survey), 'review')} needs a spectral stage")
    else:
        from prismd.pipeline.file_chain import FileChain
        from prismd.survey.search import search_files

        search_files(FileChain(stages), inputs, out, camera_of(config, table))
