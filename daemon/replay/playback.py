"""Feeding a recording to the stages, in place of every driver."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

from prismd.daemon.recording.bundle import Bundle
from prismd.daemon.state import DaemonState
from prismd.drivers.driver import Driver
from prismd.errors import InputError, explain
from prismd.formats.container import Attachment
from prismd.formats.recording import Recorded, Recording, Role
from prismd.messages import Detection, Frame, Gap, Message, State
from prismd.pipeline.stage import StageSettings
from prismd.settings import validated

log = logging.getLogger(__name__)

Adapt = Callable[[dict[str, Any]], dict[str, Any]]


class RecordedSource(Driver):
    """Marks a source whose messages come from a recording. It opens nothing."""

    can_wait: ClassVar[bool] = True

    kind: str = "recording"


class Playback:
    def __init__(
        self, recording: Recording, folder: Path, speed: float | None, as_live: bool
    ) -> None:
        """The recording's files are written below `folder`. A `speed` of None is unlimited."""
        self.adapt: Adapt | None = None
        """Turns recorded settings into those to use. With None, recorded changes are left out."""
        self._recording, self._folder, self._speed = recording, folder, speed
        self._files: dict[str, bytes] = {}
        for item in recording.contents():
            if isinstance(item, Recorded):
                break
            if isinstance(item, Attachment):
                self._files[item.name] = item.data
        self._drops: dict[str, dict[int, Gap]] = defaultdict(dict)
        self._dropped_until: dict[str, int] = {}
        if as_live:
            for gap in self._messages(Role.DROPPED):
                if isinstance(gap, Gap):
                    self._drops[gap.source][gap.first] = gap

    def sources(self) -> list[str]:
        if header := self._recording.header:
            return list(header.sources)
        return list(dict.fromkeys(message.source for message in self._messages(Role.INPUT)))

    def imaging_sources(self) -> list[str]:
        header = self._recording.header
        staged = [name for name, each in header.sources.items() if each.stages] if header else []
        frames = (each for each in self._messages(Role.INPUT) if isinstance(each, Frame))
        return staged or list(dict.fromkeys(frame.source for frame in frames))

    def stages(self, source: str) -> list[dict[str, Any]]:
        """As they were recorded."""
        try:
            if not self._recording.header:
                raise InputError("its settings are damaged")
            return [self._unpacked(each) for each in self._recording.header.sources[source].stages]
        except InputError as error:
            raise InputError(f"{self._recording.files[0]}: {error}; give --config") from None

    def prepare(self, daemon: DaemonState) -> None:
        daemon.dispatcher.seq = self._first_seq()
        if header := self._recording.header:
            for name, source in header.sources.items():
                daemon.router.expected[name] = source.first_frame
            if header.prismd != version("prismd"):
                log.info("prismd %s made this recording, and may detect otherwise", header.prismd)
            if header.part > 1:
                log.info("this is part %d: the stages start without the earlier ones", header.part)

    def play(self, daemon: DaemonState) -> None:
        origin: tuple[float, int] | None = None
        for item in self._recording.items():
            if isinstance(item, Attachment):
                self._files[item.name] = item.data
                continue
            role, time_ns, message = item
            if role not in (Role.INPUT, Role.CHANGE) or message.source not in daemon.pipelines:
                continue
            origin = origin or (time.monotonic(), time_ns)
            due = origin[0] + (time_ns - origin[1]) / 1e9 / self._speed if self._speed else 0
            wait = due - time.monotonic()
            if daemon.stop.wait(wait) if wait > 0 else daemon.stop.is_set():
                for name in daemon.pipelines:
                    daemon.router.report_loss(name, "the replay was stopped early")
                return
            if role is Role.INPUT:
                for each in self._as_the_stages_saw(message):
                    daemon.router.receive(message.source, each)
            elif isinstance(message, State) and self.adapt:
                self._repeat(message, daemon, self.adapt)

    def _as_the_stages_saw(self, message: Message) -> Iterator[Message]:
        if isinstance(message, Frame):
            if gap := self._drops[message.source].pop(message.seq, None):
                self._dropped_until[message.source] = gap.first + gap.count
                yield gap
            if message.seq < self._dropped_until.get(message.source, 0):
                return
        yield message

    def _repeat(self, change: State, daemon: DaemonState, adapt: Adapt) -> None:
        pipeline = daemon.pipelines[change.source]
        try:
            if change.name == "restart":
                task = pipeline.restarting()
            else:
                index, settings = change.values["stage"], self._unpacked(change.values["settings"])
                task = pipeline.changing(index, validated(StageSettings, adapt(settings)))
        except (InputError, LookupError, TypeError) as error:
            log.error("a recorded change is left out: %s", explain(error))
        else:
            daemon.router.place(*task)

    def _unpacked(self, settings: dict[str, Any]) -> dict[str, Any]:
        return Bundle(settings, self._files).unpacked(self._folder)

    def _messages(self, role: Role) -> Iterator[Message]:
        for item in self._recording.contents():
            if isinstance(item, Recorded) and item.role is role:
                yield item.message

    def _first_seq(self) -> int:
        """So that detections get the numbers that they had."""
        header = self._recording.header
        if not header or header.first_seq is not None or header.part > 1:
            return (header and header.first_seq) or 0
        for message in self._messages(Role.OUTPUT):
            if isinstance(message, Detection):
                return message.seq
            if isinstance(message, State) and message.name == "recording":
                return int(message.values.get("first_seq", 0))
        return 0
