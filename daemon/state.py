"""The parts of a running daemon, which its service, its controls and a replay all work on."""

import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from threading import Event
from typing import Any

from msgspec.structs import replace

from prismd.daemon import instance
from prismd.daemon.arming import Arming
from prismd.daemon.config import Rig
from prismd.daemon.hosting.supervisor import Supervisor
from prismd.daemon.recording.bundle import readable
from prismd.daemon.recording.recorder import Recorder
from prismd.daemon.stream.bookmarks import SavedBookmarks
from prismd.daemon.stream.detection_log import DetectionLog
from prismd.daemon.stream.dispatcher import OutputDispatcher, Sink
from prismd.daemon.stream.router import InputRouter
from prismd.daemon.stream.source_pipeline import SourcePipeline, Tap
from prismd.formats.recording import Role
from prismd.messages import Frame


class DaemonState:
    place: instance.Instance

    def __init__(self, rig: Rig, sinks: Sequence[Sink]) -> None:
        self.stop = Event()
        """Set it to end the run, which first delivers whatever is pending."""
        self.rig, self.ready, self.started = rig, False, time.monotonic()
        self.emitters = [name for name, source in rig.sources.items() if source.driver.emits]
        self.arming, self.recorder = Arming(), Recorder()
        self.dispatcher = OutputDispatcher(sinks, self.recorder)
        self.pipelines = {
            name: SourcePipeline(name, rig.sources[name], self.dispatcher) for name in rig.sources
        }
        queues = {name: pipeline.queue for name, pipeline in self.pipelines.items()}
        self.router = InputRouter(queues, self.recorder)
        self.supervisors: dict[str, Supervisor] = {}
        self.log: DetectionLog | None = None
        self.bookmarks: SavedBookmarks | None = None
        self.operator_address: str | None = None
        """Of the page, with its key. It must stay out of the status, which the page shows."""
        self.addresses: dict[str, Any] = {}
        self.tap(rig.record.after, partial(self.recorder.add, Role.OUTPUT))

    def tap(self, stages: Sequence[str], keep: Tap) -> None:
        """`keep` gets the frames that leave each of these stages, as from `SOURCE.STAGE`."""

        def renamed(stage: str, frame: Frame) -> None:
            keep(replace(frame, source=f"{frame.source}.{stage}"))

        for stage in dict.fromkeys(map(str.lower, stages)):
            having = [each for each in self.pipelines.values() if stage in each.taps]
            for pipeline in having or self.pipelines.values():  # which then say what they have
                pipeline.taps_after(stage).append(partial(renamed, stage))

    def status(self) -> dict[str, Any]:
        """Plain JSON values, for any thread at any time."""
        return {
            "ready": self.ready and not self.stop.is_set(),
            "uptime_s": round(time.monotonic() - self.started, 3),
            "problems": self.problems(),
            "seq": self.dispatcher.seq,
            **self.addresses,
            "sources": {name: self._source(name) for name in self.pipelines},
            "recording": self.recorder.status(),
            "disk": self._disk(),
            "laser": self.arming.status() | {"sources": self.emitters},
        }

    def problems(self) -> list[str]:
        """Whatever needs an operator now."""
        recording = self.recorder.status()
        found = [part.error for part in (self.log, self.bookmarks) if part]
        found += [recording["error"], *self.dispatcher.failures]
        if recording["active"] and recording["frames_lost"]:
            found.append("the disk has been too slow to record every frame")
        for name, pipeline in self.pipelines.items():
            supervisor = self.supervisors.get(name)
            if supervisor and supervisor.state in ("restarting", "failed"):
                found.append(f"{name}: {supervisor.error}")
            if pipeline.stuck:
                found.append(f"{name}: the stages are stuck, and nothing is being examined")
            elif cause := pipeline.stats.trouble():
                found.append(f"{name}: frames are going unexamined: {cause}")
            found += [f"{name}: {each}" for each in pipeline.stats.problems()]
        return [each for each in found if each]

    def _source(self, name: str) -> dict[str, Any]:
        pipeline, supervisor = self.pipelines[name], self.supervisors.get(name)
        state = supervisor.state if supervisor else "running" if self.ready else "starting"
        return {
            "driver": self.rig.sources[name].driver.kind,
            "state": "stuck" if pipeline.stuck else state,
            "pid": supervisor.pid if supervisor else None,
            "restarts": supervisor.restarts if supervisor else 0,
            "last_error": supervisor.error if supervisor else "",
            "frames_in": self.router.frames[name],
            "queue_bytes": pipeline.queue.bytes,
            **pipeline.stats.status(),
            "stages": [readable(bundle.settings) for bundle in pipeline.bundles],
        }

    def _disk(self) -> dict[str, Any] | None:
        session = self.recorder.session
        path = session.folder if session else self.rig.record.folder or instance.state_root()
        for folder in path, *path.parents:
            with suppress(OSError):
                disk = shutil.disk_usage(folder)
                return {"path": str(path), "free_bytes": disk.free, "total_bytes": disk.total}
        return None
