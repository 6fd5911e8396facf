"""Writing recordings, in a thread that nothing else waits for."""

import errno
import logging
import os
import shutil
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from threading import Condition, Thread
from typing import Any

from prismd import wire
from prismd.daemon.config import RecordSettings
from prismd.daemon.recording.compressor import FrameCompressor
from prismd.errors import InputError, explain
from prismd.formats.addresses import without_password
from prismd.formats.container import Attachment, Writer
from prismd.formats.recording import HEADER_NAME, VERSION, Header, Role, SourceHeader, entry, span
from prismd.messages import Frame, Gap, Message, State

log = logging.getLogger(__name__)

FLUSH_S = 0.2
CHUNK_BYTES = 4 << 20
QUEUE_BYTES = 256 << 20
LAG_S, LAG_BYTES = 0.4, 32 << 20
"""A backlog beyond either leaves no time for compression."""
MESSAGE_BYTES = 512
"""About what a message takes without its array."""

Describe = Callable[[], tuple[dict[str, SourceHeader], Mapping[str, bytes]]]
"""The sources as they are now, and the files that their stages name."""


class Recorder:
    """The current recording, if there is one. Any thread may add to it."""

    def __init__(self) -> None:
        self.session: RecordingSession | None = None
        """The latest, which may have ended."""

    @property
    def active(self) -> bool:
        return bool(self.session and self.session.active)

    def add(self, role: Role, message: Message) -> None:
        if session := self.session:
            session.add(role, message)

    def wait_for_room(self) -> None:
        if session := self.session:
            session.wait_for_room()

    def close(self) -> None:
        if self.session:
            self.session.close()

    def status(self) -> dict[str, Any]:
        session = self.session
        return {
            "active": self.active,
            "path": str(session.path) if session else None,
            "bytes": session.bytes if session else 0,
            "frames_lost": session.frames_lost if session else 0,
            "error": session.error if session else "",
        }


class RecordingSession:
    """One recording: a single file, or numbered parts in a folder. A failure just ends it."""

    def __init__(
        self,
        path: Path,
        one_file: bool,
        settings: RecordSettings,
        describe: Describe,
        stages_lag: Callable[[], bool],
    ) -> None:
        if one_file and path.exists():
            raise InputError(f"{path} exists, and a recording never overwrites; choose another")
        self.path, self.active, self.error = path.absolute(), False, ""
        self.bytes = self.frames_lost = 0
        self.disk_is_full = False
        self.accepts = set(Role)
        self.awaited: set[str] = set()
        """Sources whose results still stem from frames before the recording."""
        self.unbegun: set[str] = set()
        """Sources whose frames still belong to a cycle that began before it."""
        self.folder = self.path.parent if one_file else self.path
        self._in_parts, self._settings, self._describe = not one_file, settings, describe
        self._compressor, self._stages_lag = FrameCompressor(), stages_lag
        self._queue: deque[tuple[Role, int, Message] | Attachment] = deque()
        self._queued = 0
        self._changed = Condition()
        self._next_frames: dict[str, int] = {}
        self._losing = self._unsynced = False
        self._filled = 0
        """Bytes in this part, apart from the files at its start."""
        self._part = 0
        self._writer: Writer | None = None
        self._syncing = Thread()
        self._thread = Thread(target=self._run, name="recorder", daemon=True)
        # Times follow the monotonic clock, so that replay keeps pace across a change of the date.
        self._epoch_ns = time.time_ns() - time.monotonic_ns()
        self._name = f"{datetime.now(UTC):%Y%m%dT%H%M%S}Z-{os.urandom(2).hex()}"

    def open(self, first_seq: int | None) -> None:
        self.active, self._first_seq = True, first_seq
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._check_reserve(0)
            self._next_part()
        except OSError as error:
            self._fail(error, quietly=True)
        else:
            log.info("recording to %s", self.path)
            self._thread.start()

    def add(self, role: Role, message: Message) -> None:
        if not self.active or role not in self.accepts:
            return
        if role in (Role.OUTPUT, Role.DROPPED) and message.source in self.awaited:
            return
        if message.source in self.unbegun:
            if isinstance(message, Frame | Gap):
                return
            if role is Role.CHANGE and isinstance(message, State) and message.name == "restart":
                self.unbegun.discard(message.source)
        # A stage's frames can be made again from the raw ones, so they give way first.
        share = (0.5 if role is Role.OUTPUT else 1) if isinstance(message, Frame) else 1.25
        with self._changed:
            if self._queued > QUEUE_BYTES * share:
                # The numbers that are skipped show the reader what is missing.
                self.frames_lost += isinstance(message, Frame)
                if not self._losing:
                    log.error("the disk of %s is too slow: frames go unrecorded", self.folder)
                self._losing = True
                return
            self._queue.append((role, self._epoch_ns + time.monotonic_ns(), message))
            self._queued += _size(message)
            if self._queued >= CHUNK_BYTES:
                self._changed.notify_all()

    def attach(self, files: Mapping[str, bytes]) -> None:
        with self._changed:
            if self.active:
                self._queue.extend(Attachment(*each) for each in files.items())

    def wait_for_room(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._queued < 4 * CHUNK_BYTES or not self.active)

    def close(self) -> None:
        with self._changed:
            self.active = False
            self._changed.notify_all()
        if self._thread.is_alive():
            self._thread.join()

    def report(self) -> None:
        if self.error:
            log.error("%s; detection goes on", self.error)

    def _run(self) -> None:
        try:
            while self.active or self._queue:
                self._write_some()
            log.info("recorded %.1f MB to %s", self.bytes / 1e6, self.path)
        except Exception as error:
            self._fail(error)
        try:
            self._end_part()
        except OSError as error:
            self._fail(error)
        if self._syncing.is_alive():
            self._syncing.join()

    def _write_some(self) -> None:
        assert self._writer
        with self._changed:
            self._changed.wait_for(lambda: self._queued >= CHUNK_BYTES or not self.active, FLUSH_S)
            batch, files, size = [], [], 0
            while self._queue and size < CHUNK_BYTES:
                item = self._queue.popleft()
                if isinstance(item, Attachment):
                    files.append(item)
                else:
                    batch.append(item)
                    size += _size(item[2])
            self._queued -= size
            self._losing &= self._queued >= CHUNK_BYTES
            self._changed.notify_all()
        if batch or files:
            self._check_reserve(size)
            is_full = self._filled and self._filled + size > self._settings.part_mb * 1e6
            if self._in_parts and is_full:
                self._end_part()
                self._next_part()
            self._append(batch, files)
        if self._unsynced and not self._syncing.is_alive():
            self._unsynced = False
            self._sync(os.dup(self._writer.file.fileno()))

    def _append(self, batch: list[tuple[Role, int, Message]], files: list[Attachment]) -> None:
        assert self._writer
        before, entries = self._writer.size, [entry(*item) for item in batch]
        if self._settings.compress:
            entries = [self._compressor.apply(each, self._lags(each.time_ns)) for each in entries]
        try:
            self._writer.attach(files, time.time_ns())
            if entries:
                start = time.monotonic()
                self._writer.add_chunk(entries)
                self._compressor.wrote(self._writer.size - before, time.monotonic() - start)
        except OSError:
            self._writer.file.close()  # more writing would only bury the cut
            self._writer = None
            raise
        self.bytes += self._writer.size - before
        self._filled, self._unsynced = self._filled + self._writer.size - before, True
        for role, _, message in batch:
            if role is Role.INPUT and isinstance(message, Frame | Gap):
                self._next_frames[message.source] = span(message)[1]

    def _lags(self, received_ns: int) -> bool:
        waited_s = (self._epoch_ns + time.monotonic_ns() - received_ns) / 1e9
        return waited_s > LAG_S or self._queued > LAG_BYTES or self._stages_lag()

    def _next_part(self) -> None:
        self._part += 1
        sources, files = self._describe()
        for name, source in sources.items():
            source.first_frame = self._next_frames.setdefault(name, source.first_frame)
        header = Header(
            version=VERSION,
            prismd=version("prismd"),
            name=self._name,
            part=self._part,
            sources=sources,
            first_seq=self._first_seq if self._part == 1 else None,
        )
        if self._in_parts:
            self.path = self.folder / f"{self._name}-{self._part:04d}.mcap"
        described = Attachment(HEADER_NAME, without_password(wire.json(header).decode()).encode())
        attachments = [described, *map(Attachment._make, files.items())]
        self._writer = Writer(self.path, attachments, time.time_ns())
        self.bytes += self._writer.size
        self._filled, self._unsynced = 0, True

    def _end_part(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            with writer.file:
                writer.finish()
                self._sync(os.dup(writer.file.fileno()))

    def _sync(self, descriptor: int) -> None:
        """Guard against a loss of power, without holding up the writing."""

        def sync() -> None:
            try:
                os.fdatasync(descriptor)
                with suppress(OSError):  # hours of frames would push all else out of the cache
                    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            except OSError as error:
                self._fail(error)
            finally:
                os.close(descriptor)

        self._syncing = Thread(target=sync, name="sync", daemon=True)
        self._syncing.start()

    def _check_reserve(self, size: int) -> None:
        disk, reserve_mb = shutil.disk_usage(self.folder), self._settings.reserve_mb
        if reserve_mb is None:
            reserve_mb = min(1_000, 0.05 * disk.total / 1e6)
        if disk.free - size < reserve_mb * 1e6:
            cause = f"the disk is full, but for its reserve of {reserve_mb:,.0f} MB"
            raise OSError(errno.ENOSPC, cause)

    def _fail(self, error: Exception, quietly: bool = False) -> None:
        with self._changed:
            self.active = False
            self._queue.clear()
            self._changed.notify_all()
        if not self.error:
            self.error = f"cannot record to {self.path}: {explain(error)}"
            self.disk_is_full = getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT)
            if not quietly:
                self.report()


def _size(message: Message) -> int:
    return MESSAGE_BYTES + (message.data.nbytes if isinstance(message, Frame) else 0)
