"""The log of every published detection and gap, one JSON object a line.

A position counts the log's bytes across all its files, each of which is named
`detections-SEQ-POSITION.jsonl` after its first detection and byte. Neither number is ever
used twice: after a power cut, both pass over all that may have been published and not yet synced.
"""

import logging
import os
import re
from contextlib import suppress
from pathlib import Path
from threading import RLock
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
UNSYNCED_DETECTIONS, UNSYNCED_BYTES = 1_000, 16 << 20
"""The most that is ever published beyond what the disk is known to have."""
_SEQ = re.compile(rb',"seq":(\d{1,18}),"label":.*\n')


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
    boot: str = ""
    """Whatever was written since the same boot is still there, synced or not."""


class DetectionLog:
    """A line is with the kernel before `append` returns, so killing the daemon can't lose it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.error = folder, ""
        self._lock = RLock()
        self._file: int | None = None
        self._size = 0
        self._held = bytearray()
        self._boot = _boot_id()
        mark = _Mark("")
        with suppress(OSError, ValueError, RecursionError):
            mark = msgspec.json.decode((folder / "mark.json").read_bytes(), type=_Mark)
        # A file's name outlasts a power cut that empties the mark.
        names = [each.suffix[1:] for each in folder.glob("name.*")]
        self.name = mark.log or min(names, default=os.urandom(8).hex())
        self.seq, self.position = mark.seq, mark.position
        self.interrupted = ""
        """What the end of the last run has cost, if anything."""
        self._resume(mark)
        self._held_from, self._synced = self.seq, (-1, -1)
        self._mark(running=True)
        self.sync()

    @property
    def unwritten(self) -> str:
        """What the disk has not taken, for a person."""
        count = self.seq - self._held_from
        what = f"{count} detections from seq {self._held_from} on" if count else "some gaps"
        return f"{what} are not in the log" if self._held else ""

    def append(self, message: Detection | Gap, body: bytes) -> None:
        with self._lock:
            if len(self._held) > HELD_BYTES:
                log.error("%s", self.unwritten)
                self._close_file()
                self._held, self._held_from = bytearray(), self.seq
            self._held += body + b"\n"
            self.position += len(body) + 1
            if isinstance(message, Detection):
                self.seq = message.seq + 1
            if not self.error:
                self._write()
            self._mark(running=True)
            seq, position = self._synced
            if self.seq - seq > UNSYNCED_DETECTIONS or self.position - position > UNSYNCED_BYTES:
                self.sync()

    def sync(self) -> None:
        """Try again after a failure, and have the disk take what the kernel holds."""
        with self._lock:
            if self._held:
                self._write()
            if (reached := (self.seq, self.position)) == self._synced:
                return
            file = None if self._file is None else os.dup(self._file)
        if file is not None:
            _sync_and_close(file)
        self._sync_mark()
        self._synced = max(self._synced, reached)

    def close(self) -> None:
        self.sync()
        self._close_file()
        self._mark(running=False)
        self._sync_mark()

    def page(self, position: int, most_bytes: int | None = None) -> tuple[list[bytes], int]:
        """The next few lines that still exist from `position` on, and where they end."""
        size = max(min(most_bytes or PAGE_BYTES, PAGE_BYTES), 1)
        with self._lock:
            held, files = self.position - len(self._held), self._files()
            for file in files[max(sum(each.position <= position for each in files) - 1, 0) :]:
                position = max(position, file.position)
                if position >= held:
                    break
                with suppress(OSError), file.path.open("rb") as stream:
                    stream.seek(position - file.position)
                    lines = [x for x in stream.readlines(size) if x.endswith(b"\n")]
                    if lines:
                        return [line[:-1] for line in lines], position + sum(map(len, lines))
            start = min(max(position - held, 0), len(self._held))
            end = self._held.find(b"\n", start + size) + 1 or len(self._held)
            return bytes(self._held[start:end]).splitlines(), held + end

    def position_of(self, seq: int) -> int:
        """Just after the last detection before `seq` that is still in a file."""
        for file in reversed(self._files()):
            if file.seq < seq:
                with suppress(OSError, ValueError):
                    found = _SEQ.finditer(file.path.read_bytes())
                    return file.position + max(each.end() for each in found if int(each[1]) < seq)
                return file.position
        return 0

    def _files(self) -> list[_File]:
        found = (
            (re.fullmatch(r"detections-(\d+)-(\d+)", path.stem), path)
            for path in self.folder.glob("detections-*.jsonl")
        )
        return sorted(_File(int(name[2]), int(name[1]), path) for name, path in found if name)

    def _resume(self, mark: _Mark) -> None:
        files, end = self._files(), 0
        try:
            for last in files[-1:]:
                end, self.seq = last.position, max(self.seq, last.seq)
                text = last.path.read_bytes()
                whole = text[: text.rfind(b"\n") + 1]  # a torn line is of no use
                end, self.seq = end + len(whole), max(self.seq, _next_seq(whole))
                self._file, self._size = os.open(last.path, os.O_WRONLY | os.O_APPEND), len(whole)
                os.ftruncate(self._file, self._size)
        except OSError as error:
            self._fail(error)
        self.position = max(self.position, end)
        if (mark.running and mark.boot != self._boot) if mark.log else files:
            self.interrupted = (
                "the rig lost power, so the log may lack its last second, "
                "and nothing was examined until it started again"
            )
            self.seq += UNSYNCED_DETECTIONS
            self.position += UNSYNCED_BYTES
        elif mark.running:
            self.interrupted = "the daemon died, and nothing was examined until it started again"
        if end < self.position:
            self._close_file()

    def _write(self) -> None:
        try:
            # A file that has been deleted would take lines that nobody could read.
            if self._file is None or self._size >= FILE_BYTES or not os.fstat(self._file).st_nlink:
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
        self._held, self._held_from, self.error = bytearray(), self.seq, ""

    def _fail(self, error: OSError) -> None:
        if not self.error:
            self.error = f"cannot write the log of detections in {self.folder}: {explain(error)}"
            log.error("%s; detection goes on, and the latest are kept in memory", self.error)

    def _mark(self, running: bool) -> None:
        text = msgspec.json.encode(_Mark(self.name, self.seq, self.position, running, self._boot))
        with suppress(OSError):
            file = os.open(self.folder / "mark.json", os.O_WRONLY | os.O_CREAT, 0o644)
            try:
                os.write(file, text.ljust(255) + b"\n")
            finally:
                os.close(file)

    def _sync_mark(self) -> None:
        with suppress(OSError, ValueError):
            (self.folder / f"name.{self.name}").touch()
        for path in self.folder / "mark.json", self.folder:
            with suppress(OSError):
                _sync_and_close(os.open(path, os.O_RDONLY))

    def _close_file(self) -> None:
        if self._file is not None:
            _sync_and_close(self._file)
        self._file, self._size = None, 0


def _sync_and_close(descriptor: int) -> None:
    with suppress(OSError):
        os.fsync(descriptor)
    os.close(descriptor)


def _boot_id() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return os.urandom(8).hex()


def _next_seq(text: bytes) -> int:
    for line in reversed(text.splitlines()):
        if b'"detection"' in line:
            with suppress(InputError):
                if isinstance(message := wire.decode([b"", line]), Detection):
                    return message.seq + 1
    return 0
