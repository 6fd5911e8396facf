"""`prismd ctl set`: finding the stage that is meant, and its new settings."""

from collections.abc import Callable, Mapping
from typing import Any

from prismd.daemon.control import requests
from prismd.daemon.recording.bundle import Bundle
from prismd.daemon.state import DaemonState
from prismd.daemon.stream.source_pipeline import SourcePipeline
from prismd.errors import InputError
from prismd.settings import suggest


def change(
    daemon: DaemonState, request: requests.Set, done: Callable[[str], None] | None
) -> tuple[SourcePipeline, int]:
    """Order it, and say of which stage. `done` is as in `SourcePipeline.changing`."""
    pipeline, index = _find_stage(daemon.pipelines, request)
    current = pipeline.bundles[index]
    settings = current.settings
    for key, value in request.values.items():
        if key == "kind":
            raise InputError("a stage's kind can't change while the daemon runs")
        settings = _with(settings, key.split("."), value)
    changed = Bundle(settings, {**current.files, **request.files}).opened(daemon.place.folder)
    daemon.router.change(*pipeline.changing(index, changed, done))
    return pipeline, index


def _find_stage(
    pipelines: Mapping[str, SourcePipeline], request: requests.Set
) -> tuple[SourcePipeline, int]:
    """The one stage that fits the request and has all its keys."""
    keys = [key.split(".")[0] for key in request.values]
    if request.source and request.source not in pipelines:
        raise InputError(f"unknown source; {suggest(request.source, [*pipelines])}")
    stages = [
        (pipeline, index, bundle.settings)
        for pipeline in pipelines.values()
        for index, bundle in enumerate(pipeline.bundles)
        if request.source in (None, pipeline.name)
        and request.stage in (None, str(index), bundle.settings["kind"])
    ]
    if not stages:
        raise InputError("there is no such stage; `prismd ctl status` lists them")
    known = [*dict.fromkeys(key for *_, settings in stages for key in settings)]
    for key in keys:
        if key not in known:
            raise InputError(f"unknown key {key!r}; {suggest(key, known)}")
    fitting = [each for each in stages if all(key in each[2] for key in keys)]
    if len(fitting) != 1:
        choices = (
            f"--source {pipeline.name} --stage {i} ({s['kind']})" for pipeline, i, s in fitting
        )
        advice = f"add {' or '.join(choices)}" if fitting else "change one stage at a time"
        raise InputError(f"{len(fitting)} stages have these keys; {advice}")
    return fitting[0][:2]


def _with(settings: Any, keys: list[str], value: Any) -> Any:
    """A copy with a value set at a dotted key. One value will do for a list."""
    if not keys:
        if isinstance(settings, list) and not isinstance(value, list):
            return [] if value is None else [value]
        return value
    table = settings if isinstance(settings, dict) else {}
    return table | {keys[0]: _with(table.get(keys[0]), keys[1:], value)}
