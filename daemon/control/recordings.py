"""Starting and stopping a recording, at the same place in the stream for replay as for the rig."""

import time
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from threading import Semaphore

from prismd.daemon import instance
from prismd.daemon.recording.recorder import RecordingSession
from prismd.daemon.state import DaemonState
from prismd.daemon.stream.source_pipeline import STALL_S, SourcePipeline
from prismd.errors import InputError
from prismd.formats.recording import Role, SourceHeader
from prismd.messages import Message, State


def new_session(daemon: DaemonState, path: Path, one_file: bool | None = None) -> RecordingSession:
    """Unless told, a name that ends in `.mcap` is one file, and any other a folder of parts."""
    one_file = path.suffix.lower() == ".mcap" if one_file is None else one_file

    def stages_lag() -> bool:
        return any(each.queue.filling for each in daemon.pipelines.values())

    describe = partial(_describe, daemon)
    return RecordingSession(path, one_file, daemon.rig.record, describe, stages_lag)


def from_start(daemon: DaemonState, session: RecordingSession) -> None:
    daemon.recorder.session = session
    session.open(daemon.dispatcher.seq)


def start(daemon: DaemonState, name: str | None) -> RecordingSession:
    """The stages start afresh with it, or replay could not repeat what they had learnt."""
    recorder = daemon.recorder
    if recorder.session and recorder.active:
        raise InputError(f"already recording to {recorder.session.path}")
    default = daemon.rig.record.folder or instance.state_root() / "recordings"
    session = new_session(daemon, default / (name or ""))
    pipelines = {name: pipeline for name, pipeline in daemon.pipelines.items() if pipeline.bundles}
    session.awaited, session.unbegun = set(pipelines), set(pipelines)

    def begin(pipeline: SourcePipeline) -> Iterator[Message]:
        session.awaited.discard(pipeline.name)
        values = {"first_seq": daemon.dispatcher.seq}
        yield State(source=pipeline.name, time_ns=time.time_ns(), name="recording", values=values)

    restarts = [each.restarting(partial(begin, each)) for each in pipelines.values()]
    with daemon.router.lock:
        session.open(first_seq=None)
        if session.error:
            raise InputError(session.error)
        recorder.session = session
        for message in daemon.router.navigation:
            session.add(Role.INPUT, message)
        for restart in restarts:
            daemon.router.change(*restart)
    return session


def stop(daemon: DaemonState) -> None:
    """Results are recorded until the stages have reached the last recorded frame."""
    session = daemon.recorder.session
    if not (session and session.active):
        raise InputError("nothing is being recorded")
    reached = Semaphore(0)

    def arrive(name: str) -> Iterable[Message]:
        session.awaited.add(name)
        reached.release()
        return ()

    with daemon.router.lock:
        session.accepts = {Role.OUTPUT, Role.DROPPED}
        for name, pipeline in daemon.pipelines.items():
            pipeline.queue.put(partial(arrive, name))
    for source in daemon.rig.sources.values():
        reached.acquire(timeout=source.queue_s + STALL_S)
    session.close()


def _describe(daemon: DaemonState) -> tuple[dict[str, SourceHeader], Mapping[str, bytes]]:
    sources = {}
    files: dict[str, bytes] = {}
    for name, pipeline in daemon.pipelines.items():
        bundles = list(pipeline.bundles)
        driver = daemon.rig.sources[name].driver.model_dump(mode="json")
        stages = [bundle.settings for bundle in bundles]
        first = daemon.router.next_cycle(name) if stages else daemon.router.expected[name]
        sources[name] = SourceHeader(driver, stages, first)
        for bundle in bundles:
            files |= bundle.files
    return sources, files
