"""The rig that replays a cube or a recording."""

import math
import re
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from prismd import wire
from prismd.daemon.config import Rig
from prismd.daemon.replay.playback import Playback, RecordedSource
from prismd.errors import InputError
from prismd.formats.addresses import camera_address
from prismd.formats.capture import focal_length_px
from prismd.formats.cube import open_cube
from prismd.formats.grid import Grid
from prismd.formats.recording import Recording
from prismd.formats.results import ResultFolder
from prismd.formats.run_folder import OF_A_SOURCE, RunFolder
from prismd.messages import Detection, Frame, Gap, Message, Scores
from prismd.pipeline.stage import StageSettings
from prismd.settings import installed

Table = dict[str, Any]


@dataclass(frozen=True)
class ReplayPlan:
    sources: dict[str, Table]
    """As in a config."""
    frames: int | None = None
    playback: Playback | None = None
    first_frames: dict[str, int] = field(default_factory=dict)
    grid: Grid | None = None


def of_cube(path: Path, source: str, stages: list[Table], speed: float | None) -> ReplayPlan:
    cube = open_cube(path)
    name = source or _name(cube.name)
    if (grid := cube.grid) and not any(stage["kind"] == "georeference" for stage in stages):
        stages.append({"kind": "map-grid", "crs": grid.crs, "transform": grid.transform})
    for stage in stages:
        lens = stage.get("fov_deg") or stage.get("focal_length_mm")
        if stage["kind"] == "georeference" and not lens and (px := focal_length_px(cube.fields)):
            stage["fov_deg"] = math.degrees(2 * math.atan(cube.data.shape[1] / 2 / px))
    driver = {"kind": "envi-replay", "path": path, "speed": speed or "max"}
    return ReplayPlan({name: {"driver": driver, "stages": stages}}, cube.data.shape[0], grid=grid)


def of_frames(
    given: str, source: str, stages: list[Table], speed: float | None, camera: Table | None
) -> ReplayPlan:
    """Of images, a video or an ordinary camera."""
    if any(stage["kind"] == "spectral" for stage in stages):
        raise InputError("images and video need a YOLO --model, or a --config with their stages")
    driver: Table = {"kind": "files", "path": given, "speed": speed or "max", "camera": camera}
    if address := camera_address(given):
        driver, source = {"kind": "video-camera", "address": address}, source or "camera"
    return ReplayPlan({source or _name(Path(given).stem): {"driver": driver, "stages": stages}})


def _name(stem: str) -> str:
    return re.sub(r"[^\w.-]", "_", stem).lstrip(".-")[:64] or "input"


def of_recording(
    paths: Sequence[Path],
    folder: Path,
    rig: Rig | None,
    changes: Table,
    speed: float | None,
    as_live: bool,
) -> ReplayPlan:
    """`folder` receives the files that the recorded stages name."""
    recording = Recording(*paths)
    playback = Playback(recording, folder, speed, as_live)

    def adapt(stage: Table) -> Table:
        return stage | {key: changes[key] for key in changes.keys() & _keys(stage)}

    if rig:
        stages = _matched(rig, playback)
    else:
        stages, playback.adapt = {each: playback.stages(each) for each in playback.sources()}, adapt
    known = {key for tables in stages.values() for stage in tables for key in _keys(stage)}
    if unused := sorted(changes.keys() - known):
        raise InputError(f"none of the stages has the setting {unused[0]!r}; give --config")
    sources = {
        name: {"driver": RecordedSource(), "stages": [*map(adapt, stages.get(name, ()))]}
        for name in playback.sources()
    }
    recorded = recording.header.sources if recording.header else {}
    first_frames = {name: each.first_frame for name, each in recorded.items()}
    mapped = (s for tables in stages.values() for s in tables if s.get("kind") == "map-grid")
    grids = (Grid(stage["crs"], tuple(stage["transform"])) for stage in mapped)
    whole = len(sources) == 1 and not any(first_frames.values())
    return ReplayPlan(sources, None, playback, first_frames, next(grids, None) if whole else None)


class ResultFolders:
    """`--out`: where several sources have stages, each gets a folder below the joint logs."""

    def __init__(self, folder: Path, plan: ReplayPlan, inputs: Sequence[Path]) -> None:
        names = [name for name, source in plan.sources.items() if source["stages"]]
        own = {n: folder / n if len(names) > 1 else folder for n in names or [*plan.sources][:1]}
        paths = (each / name for each in (folder, *own.values()) for name in OF_A_SOURCE)
        self._run, self._own, self._plan = RunFolder(folder, paths, inputs), own, plan
        self._out, self._stack = folder, ExitStack()
        self._logs: dict[type, BinaryIO] = {}
        self._folders: dict[str, ResultFolder] = {}
        self._imaging: set[str] = set()
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, message: Message) -> None:
        if not self._folders and isinstance(message, Detection | Gap | Scores):
            self._begin()
        if isinstance(message, Frame) and message.sensor.layout != "line":
            self._imaging.add(message.source)
        if results := self._folders.get(message.source):
            results.write(message, message.source in self._imaging)
        if log := self._logs.get(type(message)):
            log.write(wire.to_json(message) + b"\n")

    def complete(self) -> None:
        """A run that has ended well leaves its files, even if it had nothing to put in them."""
        if not self._folders:
            self._begin()
        self.close()
        self._run.complete()

    def close(self) -> None:
        self._stack.close()

    def _begin(self) -> None:
        """A run that fails before its first result leaves the earlier ones alone."""
        self._run.begin()
        for name, own in self._own.items():
            first_line = self._plan.first_frames.get(name, 0)
            results = ResultFolder(own, self._plan.grid, first_line=first_line)
            self._folders[name] = self._stack.enter_context(closing(results))
        if len(self._own) > 1:
            for kind, name in (Detection, "detections.jsonl"), (Gap, "gaps.jsonl"):
                log = (self._out / name).open("wb", buffering=0)
                self._logs[kind] = self._stack.enter_context(log)


def _matched(rig: Rig, playback: Playback) -> dict[str, list[Table]]:
    """The rig's stages. Sources are matched by name, unless there is only one way to match them."""
    staged = {name: source.stages for name, source in rig.sources.items() if source.stages}
    stages = {name: [stage.model_dump() for stage in own] for name, own in staged.items()}
    recorded = playback.sources()
    if stages.keys() <= set(recorded):
        return stages
    if len(stages) == 1 and len(imaging := playback.imaging_sources()) == 1:
        return {imaging[0]: next(iter(stages.values()))}
    raise InputError(
        f"the config has stages for {', '.join(stages)}, but the recording's sources are "
        f"{', '.join(recorded)}; give them the same names"
    )


def _keys(stage: Table) -> set[str]:
    kinds = installed(StageSettings.group).select(name=str(stage.get("kind")))
    return {key for kind in kinds for key in kind.load().model_fields}
