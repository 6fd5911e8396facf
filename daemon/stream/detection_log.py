"""The log of every published detection and gap, one JSON object a line.

A position counts the log's bytes across all its files, each of which is named
`detections-SEQ-POSITION.jsonl` after its first detection and byte.
"""

import logging
import os
import re
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import msgspec

from prismd import wire
from prismd.errors import InputError, explain
from prismd.messages import Detection, Gap

log = logging.getLogger(__name__)

FILE_BYTES = 8 << 20
HELD_BYTES = 16 << 20
"""Kept in memory while the disk refuses them."""
PAGE_BYTES = 32 << 10


class _File(NamedTuple):
    position: int
    seq: int
    path: Path


class _Mark(msgspec.Struct):
    """Rewritten in place, which works on a full disk."""

    log: str
    seq: int = 0
    position: int = 0
    running: bool = False


class DetectionLog:
    """A line is with the kernel before `append` returns, so killing the daemon can't lose it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.error = folder, ""
        self._lock = Lock()
        self._file: int | None = None
        self._size = 0
        self._held = bytearray()
        self._unsynced = False
        mark = _Mark(os.urandom(8).hex())
        with suppress(OSError, ValueError, RecursionError):
            mark = msgspec.json.decode((folder / "mark.json").read_bytes(), type=_Mark)
        self.name, self.interrupted = mark.log, mark.running
        """`interrupted` says that the last daemon died without closing it."""
        self.seq, self.position = mark.seq, mark.position
        try:
            self._resume()
        except OSError as error:
            self._fail(error)
        self._held_from = self.seq
        self._mark(running=True)

    def append(self, message: Detection | Gap, body: bytes) -> None:
        with self._lock:
            if len(self._held) > HELD_BYTES:
                log.error("detections %d to %d are not in the log", self._held_from, self.seq - 1)
                self._close_file()
                self._held, self._held_from = bytearray(), self.seq
            self._held += body + b"\n"
            self.position += len(body) + 1
            if isinstance(message, Detection):
                self.seq = message.seq + 1
            if not self.error:
                self._write()
            if self.error:
                self._mark(running=True)

    def sync(self) -> None:
        """Try again after a failure, and have the disk take what the kernel holds."""
        with self._lock:
            if self._held:
                self._write()
            if self._file is None or not self._unsynced:
                return
            file, self._unsynced = os.dup(self._file), False
        with suppress(OSError):
            os.fdatasync(file)
        os.close(file)

    def close(self) -> None:
        self.sync()
        self._close_file()
        self._mark(running=False)

    def page(self, position: int) -> tuple[list[bytes], int]:
        """The next few lines that still exist from `position` on, and where they end."""
        with self._lock:
            held, files = self.position - len(self._held), self._files()
            for file in files[max(sum(each.position <= position for each in files) - 1, 0) :]:
                position = max(position, file.position)
                if position >= held:
                    break
                with suppress(OSError), file.path.open("rb") as stream:
                    stream.seek(position - file.position)
                    lines = [x for x in stream.readlines(PAGE_BYTES) if x.endswith(b"\n")]
                    if lines:
                        return [line[:-1] for line in lines], position + sum(map(len, lines))
            start = min(max(position - held, 0), len(self._held))
            end = self._held.find(b"\n", start + PAGE_BYTES) + 1 or len(self._held)
            return bytes(self._held[start:end]).splitlines(), held + end

    def position_of(self, seq: int) -> int:
        """Just after the detection before `seq`, or as near before that as can be found."""
        for file in reversed(self._files()):
            if file.seq < seq:
                with suppress(OSError, ValueError):
                    text = file.path.read_bytes()
                    found = text.index(b',"seq":%d,"label":' % (seq - 1))
                    return file.position + text.index(b"\n", found) + 1
                return file.position
        return 0

    def _files(self) -> list[_File]:
        found = (
            (re.fullmatch(r"detections-(\d+)-(\d+)", path.stem), path)
            for path in self.folder.glob("detections-*.jsonl")
        )
        return sorted(_File(int(name[2]), int(name[1]), path) for name, path in found if name)

    def _resume(self) -> None:
        for last in self._files()[-1:]:
            text = last.path.read_bytes()
            whole = text[: text.rfind(b"\n") + 1]  # a torn line was never published
            self.seq = max(self.seq, last.seq, _next_seq(whole))
            if last.position + len(whole) >= self.position:
                self.position, self._size = last.position + len(whole), len(whole)
                self._file = os.open(last.path, os.O_WRONLY | os.O_APPEND)
                os.ftruncate(self._file, self._size)

    def _write(self) -> None:
        try:
            if self._file is None or self._size >= FILE_BYTES:
                self._close_file()
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
                start = self.position - len(self._held)
                path = self.folder / f"detections-{self._held_from:010d}-{start:013d}.jsonl"
                self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
            written = 0
            while written < len(self._held):
                written += os.write(self._file, self._held[written:])
        except OSError as error:
            if self._file is not None:
                with suppress(OSError):
                    os.ftruncate(self._file, self._size)
            self._fail(error)
            return
        if self.error:
            log.info("the log of detections is being written again")
        self._size += written
        self._held, self._held_from, self.error, self._unsynced = bytearray(), self.seq, "", True

    def _fail(self, error: OSError) -> None:
        if not self.error:
            self.error = f"cannot write the log of detections in {self.folder}: {explain(error)}"
            log.error("%s; detection goes on, and the latest are kept in memory", self.error)

    def _mark(self, running: bool) -> None:
        text = msgspec.json.encode(_Mark(self.name, self.seq, self.position, running))
        with suppress(OSError):
            file = os.open(self.folder / "mark.json", os.O_WRONLY | os.O_CREAT, 0o644)
            try:
                os.write(file, text.ljust(127) + b"\n")
            finally:
                os.close(file)

    def _close_file(self) -> None:
        if self._file is not None:
            os.close(self._file)
        self._file, self._size = None, 0


def _next_seq(text: bytes) -> int:
    for line in reversed(text.splitlines()):
        if b'"detection"' in line:
            with suppress(InputError):
                if isinstance(message := wire.decode([b"", line]), Detection):
                    return message.seq + 1
    return 0
