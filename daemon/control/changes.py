"""`prismd ctl set`: finding the stage or camera that is meant, and its new settings."""

from collections.abc import Callable, Mapping
from typing import Any

from prismd.daemon.control import requests
from prismd.daemon.hosting.supervisor import Supervisor
from prismd.daemon.recording.bundle import Bundle, readable
from prismd.daemon.state import DaemonState
from prismd.daemon.stream.source_pipeline import SourcePipeline
from prismd.drivers.cameras.metering import CameraDriver
from prismd.drivers.driver import Driver
from prismd.errors import InputError
from prismd.settings import check_choice, validated

CAMERA_KEYS = {"exposure_us", "band_exposure_us", "auto_exposure", "max_auto_exposure_us"}


def change(
    daemon: DaemonState, request: requests.Set, done: Callable[[str], None] | None
) -> dict[str, Any]:
    """Order it, and say what it changes. `done` is as in `SourcePipeline.changing`."""
    if request.source:
        check_choice("source", request.source, [*daemon.pipelines])
    cameras = [
        name
        for name, each in daemon.supervisors.items()
        if isinstance(each.driver, CameraDriver) and request.source in (None, name)
    ]
    if not request.stage and CAMERA_KEYS & {key.split(".")[0] for key in request.values}:
        if daemon.emitters:
            raise InputError("a rig with lasers takes its exposures from its config alone")
        if len(cameras) > 1:
            raise InputError(f"several sources have a camera; add --source {' or '.join(cameras)}")
        if cameras:
            exposures = _expose(daemon.supervisors[cameras[0]], request, done)
            return {"source": cameras[0], "stage": 0, "settings": exposures}
    pipeline, index = _find_stage(daemon.pipelines, request)
    current = pipeline.bundles[index]
    settings = current.settings
    for key, value in request.values.items():
        if key == "kind":
            raise InputError("a stage's kind can't change while the daemon runs")
        settings = _with(settings, key.split("."), value)
    changed = Bundle(settings, {**current.files, **request.files}).opened(daemon.place.folder)
    daemon.router.change(*pipeline.changing(index, changed, done))
    now = readable(pipeline.bundles[index].settings)
    return {"source": pipeline.name, "stage": index, "settings": now}


def _expose(
    supervisor: Supervisor, request: requests.Set, done: Callable[[str], None] | None
) -> dict[str, Any]:
    latest = [supervisor.driver, *(each for each, _ in supervisor.changes.copy())][-1]
    settings = latest.model_dump(mode="json")
    settings["auto_exposure"] &= "exposure_us" not in request.values
    for key, value in request.values.items():
        if (path := key.split(".", 1))[0] not in CAMERA_KEYS:
            raise InputError(f"change the camera's exposure first, and then {key}")
        settings = _with(settings, ["camera", *path] if path[0] == "exposure_us" else path, value)
    driver = validated(Driver, settings)
    assert isinstance(driver, CameraDriver)
    if not driver.exposures():
        raise InputError("each step of the plan states its own exposure_us; change the config")
    supervisor.changes.append((driver, done))
    shown = driver.model_dump(mode="json", include=CAMERA_KEYS)
    return shown | {"exposure_us": driver.camera.exposure_us}


def _find_stage(
    pipelines: Mapping[str, SourcePipeline], request: requests.Set
) -> tuple[SourcePipeline, int]:
    """The one stage that fits the request and has all its keys."""
    keys = [key.split(".")[0] for key in request.values]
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
        check_choice("key", key, known)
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
