"""How a daemon is doing, in plain JSON values."""

import shutil
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from prismd.daemon import instance
from prismd.daemon.recording.bundle import readable

if TYPE_CHECKING:
    from prismd.daemon.service import Daemon


def status(daemon: "Daemon") -> dict[str, Any]:
    return {
        "ready": daemon.ready and not daemon.stop.is_set(),
        "uptime_s": round(time.monotonic() - daemon.started, 3),
        "problems": problems(daemon),
        "seq": daemon.dispatcher.seq,
        **daemon.addresses,
        "sources": {name: _source(daemon, name) for name in daemon.pipelines},
        "recording": daemon.recorder.status(),
        "disk": _disk(daemon),
        "laser": daemon.arming.status() | {"sources": daemon.emitters},
    }


def problems(daemon: "Daemon") -> list[str]:
    recording = daemon.recorder.status()
    found = [daemon.detection_log.error if daemon.detection_log else "", recording["error"]]
    if recording["active"] and recording["frames_lost"]:
        found.append("the disk has been too slow to record every frame")
    for name, pipeline in daemon.pipelines.items():
        supervisor = daemon.supervisors.get(name)
        if supervisor and supervisor.state in ("restarting", "failed"):
            found.append(f"{name}: {supervisor.error}")
        if pipeline.stuck:
            found.append(f"{name}: the stages are stuck, and nothing is being examined")
        elif cause := pipeline.stats.trouble():
            found.append(f"{name}: frames are going unexamined: {cause}")
    return [each for each in found if each]


def _source(daemon: "Daemon", name: str) -> dict[str, Any]:
    pipeline, supervisor = daemon.pipelines[name], daemon.supervisors.get(name)
    state = supervisor.state if supervisor else "running" if daemon.ready else "starting"
    return {
        "driver": daemon.rig.sources[name].driver.kind,
        "state": "stuck" if pipeline.stuck else state,
        "pid": supervisor.pid if supervisor else None,
        "restarts": supervisor.restarts if supervisor else 0,
        "last_error": supervisor.error if supervisor else "",
        "frames_in": daemon.router.frames[name],
        "queue_bytes": pipeline.queue.bytes,
        **pipeline.stats.status(),
        "stages": [readable(bundle.settings) for bundle in pipeline.bundles],
    }


def _disk(daemon: "Daemon") -> dict[str, Any] | None:
    session = daemon.recorder.session
    path = session.folder if session else daemon.rig.record.folder or instance.state_root()
    for folder in path, *path.parents:
        with suppress(OSError):
            disk = shutil.disk_usage(folder)
            return {"path": str(path), "free_bytes": disk.free, "total_bytes": disk.total}
    return None
