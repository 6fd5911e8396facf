import re
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, Any

import typer

from prismd.cli import options
from prismd.cli.options import argument, given, option, spectra
from prismd.errors import InputError
from prismd.formats.addresses import camera_address, without_password


def command(
    paths: Annotated[
        list[Path],
        argument("INPUT...", "A recording, cube, image, folder, video, or camera's address."),
    ],
    config: options.RigStages = None,
    source: options.Source = None,
    targets: options.Targets = None,
    reject: options.Reject = None,
    method: options.Method = None,
    model: options.Model = None,
    false_alarm_rate: options.FalseAlarmRate = None,
    saturation: options.Saturation = None,
    speed: Annotated[str, option("max|FACTOR", "A factor on the sensor's rate.")] = "1",
    as_live: Annotated[
        bool, typer.Option("--as-live", help="Leave out the frames that the live run dropped.")
    ] = False,
    publish: Annotated[str | None, option("ENDPOINT", "Publish detections here.")] = None,
    wait_for: Annotated[int, option("N", "Start once N subscribers have joined.", min=0)] = 0,
    record: Annotated[Path | None, option("FILE", "Record to this new file.")] = None,
    view: Annotated[bool, typer.Option("--view", help="Serve the live view.")] = False,
    view_port: Annotated[int | None, option("PORT", "Serve the live view on this port.")] = None,
    out: Annotated[Path | None, option("DIR", "Write results here.")] = None,
    save: Annotated[
        list[str] | None, option("STAGE", "Also write the frames that leave this stage, or `raw`.")
    ] = None,
) -> None:
    """Stream a recording, cube or video through the daemon.

    No rig is opened. With neither --publish nor --out, detections are printed.

    Example: prismd replay flight.mcap --speed max --out results
    """
    from prismd.cli.console import Printer, ProgressBar
    from prismd.daemon.config import Rig, load_rig
    from prismd.daemon.replay import plan as replay
    from prismd.daemon.replay.saving import saving
    from prismd.daemon.service import Daemon
    from prismd.daemon.stream.dispatcher import Sink
    from prismd.daemon.view import linger, open_view
    from prismd.formats.recording import is_recording
    from prismd.settings import validated
    from prismd.survey.tally import Tally

    if wait_for and not publish:
        raise InputError("--wait-for needs --publish")
    if save and not out:
        raise InputError("--save needs --out")
    if speed != "max" and not (re.fullmatch(r"\d*\.?\d+", speed) and float(speed)):
        raise InputError(f"--speed is max or a factor above 0, not {speed!r}")
    factor = None if speed == "max" else float(speed)
    rig = load_rig(config) if config and (record or is_recording(paths[0])) else None
    changes = spectra(targets, reject) | given(
        method=method,
        model=model,
        false_alarm_rate=false_alarm_rate,
        saturation=saturation,
    )
    tally = Tally()
    with ExitStack() as stack:
        if is_recording(paths[0]):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="prismd-files-")))
            plan = replay.of_recording(paths, folder, rig, changes, factor, as_live)
        elif len(paths) > 1 or as_live:
            raise InputError(f"{paths[0]} is no recording, as several inputs and --as-live need")
        else:
            plan = _of_file(paths[0], config, source, changes, factor)
        tables = {
            "sources": plan.sources,
            "publish": {"endpoint": publish, "wait_for": wait_for},
            "view": given(enabled=view or view_port is not None, port=view_port),
        }
        rig = validated(Rig, tables | given(record=rig and rig.record))
        sinks: list[Sink] = [tally, stack.enter_context(closing(ProgressBar(plan.frames)))]
        if results := out and stack.enter_context(closing(replay.ResultFolders(out, plan, paths))):
            sinks.append(results)
        elif not publish:
            sinks.append(Printer())
        daemon = Daemon(rig, sinks, live=False, record=record, playback=plan.playback)
        watcher = open_view(daemon.state, stack, None) if rig.view.enabled else None
        outputs = stack.enter_context(ExitStack())
        if save and out:
            outputs.enter_context(saving(daemon.state, save, out / "frames"))
        daemon.stop_on_signals()
        try:
            daemon.run()
        except InputError:
            session = daemon.state.recorder.session
            if session and session.bytes:  # or it would block the next attempt
                session.path.unlink()
            raise
        if results:
            results.complete()
        typer.echo(without_password(f"{paths[0]}: {tally}"), err=True)
        if watcher and not daemon.signalled:
            outputs.close()
            linger(watcher)
    if error := daemon.state.recorder.status()["error"]:
        raise InputError(error)


def _of_file(
    path: Path, config: Path | None, source: str | None, changes: Any, speed: float | None
) -> Any:
    """A TIFF is a cube if it is a map, or if the stages or the config's driver are for lines."""
    from msgspec import to_builtins

    from prismd.cli.stages import camera_of, choose_source, file_stages, is_yolo
    from prismd.daemon.replay.plan import of_cube, of_frames
    from prismd.formats.cube import is_tiff
    from prismd.formats.images import geotiff_page
    from prismd.formats.sequence import SUFFIXES

    (name, table), yolo = choose_source(config, source), {}
    if "model" in changes and is_yolo(changes["model"]):
        yolo["model"] = changes.pop("model")
    framed = path.is_dir() or path.suffix.lower() in SUFFIXES or bool(camera_address(path))
    camera = camera_of(config, table) if framed else None
    searched = not (yolo or config) or any(s["kind"] == "spectral" for s in table["stages"])
    if is_tiff(path) and (searched or geotiff_page(path) or (camera and camera.layout == "line")):
        framed = False
    depth = given(saturation=changes.pop("saturation", None)) if framed else {}
    stages = [each.model_dump() for each in file_stages(config, table, spectral=changes, yolo=yolo)]
    if not framed:
        return of_cube(path, name, stages, speed)
    return of_frames(str(path), name, stages, speed, (to_builtins(camera) or {}) | depth or None)
