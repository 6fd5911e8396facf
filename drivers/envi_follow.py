"""The `envi-follow` driver: lines from the ENVI files that a pushbroom sensor is still writing."""

import os
import time
from collections.abc import Generator, Iterator
from itertools import count
from pathlib import Path
from typing import ClassVar

from pydantic import Field

from prismd.drivers.driver import Driver, Link
from prismd.drivers.headwall_logs import ImuGpsLog, Stamps
from prismd.drivers.outbox import Outbox
from prismd.errors import InputError
from prismd.formats import envi
from prismd.formats.capture import optics_of
from prismd.formats.line_times import dropped_gap
from prismd.formats.navigation import Angles
from prismd.messages import Gap, Message, Sensor
from prismd.settings import ConfigFile, ConfigPath

POLL_S = 0.002
LOOK_AROUND_S = 0.1
"""How often to list the folder while waiting."""
MAX_DROPPED_LINES = 10_000
"""A longer break between two lines is a pause in the capture, and takes up no line numbers."""
SETTLE_S = 1.0
"""A file that is short of its header's length is finished once it has been quiet this long."""


class EnviFollow(Driver):
    """Follows a folder of growing ENVI files, in the order of the numbers in their names.

    Where a `frameIndex` or `.times` file stamps the lines, dropped ones become gaps. Headwall's
    `imu_gps.txt` also gives each line its true time, and is sent on as poses.
    """

    can_wait: ClassVar[bool] = True

    kind: str = "envi-follow"
    folder: ConfigPath
    """Where the sensor writes."""
    pattern: str = Field("raw_*", pattern=r"^[^/]")
    """Matches the data files; `*/raw_*` looks in each capture's folder."""
    header: ConfigFile | None = None
    """The layout of a file that has no header yet. By default, the previous file's is used."""
    log_angles: Angles | None = None
    """The unit in `imu_gps.txt`. By default the flight's course decides, once there is one."""

    def sensor(self) -> Sensor:
        return Sensor(layout="line")

    def check(self) -> None:
        if not self.folder.is_dir():
            raise InputError(f"there is no folder {self.folder}")
        if self.header:
            _followable(self.header)

    def messages(self, link: Link) -> Generator[Message, None, None]:
        self.check()
        return _Follower(self, link).messages()


class _Follower:
    def __init__(self, settings: EnviFollow, link: Link) -> None:
        self._settings, self._link = settings, link
        self._template = _followable(settings.header) if settings.header else None
        self._begun: set[Path] = set()
        self._folder: Path | None = None
        self._out = Outbox(link)
        self._out.seq = self._time_ns = 0  # after a restart, the lines are counted again

    def messages(self) -> Generator[Message, None, None]:
        while self._link.wait(0):
            path = self._next_file()
            header = path and (_own_header(path) or self._template)
            if path and header:
                self._begun.add(path)
                self._template = header
                if path.parent != self._folder:
                    self._folder, self._stamps = path.parent, Stamps(self._link)
                    self._navigation = ImuGpsLog(path.parent, self._settings.log_angles, self._link)
                yield from self._follow(path, header)
            else:
                yield from self._idle(LOOK_AROUND_S)

    def _next_file(self) -> Path | None:
        found = self._settings.folder.glob(self._settings.pattern)
        fresh = (
            p for p in found if p not in self._begun and p.suffix.lower() in envi.DATA_SUFFIXES
        )
        return min(filter(Path.is_file, fresh), key=envi.natural_order, default=None)

    def _follow(self, path: Path, header: envi.EnviHeader) -> Iterator[Message]:
        self._stamps.begin(path)
        out, optics, seqs = self._out, optics_of(header.fields, path), list[int]()
        with path.open("rb", buffering=0) as file:
            finished, polls = False, count()
            while self._link.wait(0):
                line, status = len(seqs), os.fstat(file.fileno())
                start = header.offset + line * header.line_bytes
                if (left := status.st_size - start) >= header.line_bytes:
                    yield from self._place(line, _written_ns(header, left, status))
                    seqs.append(out.seq)
                    if out.seq < self._link.first_seq:  # it was sent before a restart
                        out.seq += 1
                        continue
                    data = header.view(os.pread(file.fileno(), header.line_bytes, start), 1)
                    yield out.frame(data[0], header.sensor, optics, self._time_ns)
                elif finished:
                    for after, dropped in self._stamps.late_drops():
                        yield dropped_gap(self._link.source, self._time_ns, seqs[after], dropped)
                    yield from self._missing(path, header, line, cut=left > 0)
                    return
                elif next(polls) % round(LOOK_AROUND_S / POLL_S) == 0 and self._next_file():
                    # Look once more before leaving: the last lines may have landed meanwhile.
                    own = _own_header(path)
                    complete = own is not None and 0 < own.lines == line and left <= 0
                    finished = complete or abs(time.time() - status.st_mtime) > SETTLE_S
                else:
                    yield from self._idle(POLL_S)

    def _place(self, line: int, taken_ns: int) -> Iterator[Message]:
        """Find the line's time and number, and send what comes before it."""
        stamp, dropped = self._stamps.of(line)
        stamped_ns = self._navigation.time_ns(stamp)
        self._time_ns = stamped_ns or taken_ns
        first, skipped = self._out.seq, dropped if dropped <= MAX_DROPPED_LINES else 0
        self._out.seq += skipped
        if self._out.seq >= self._link.first_seq:
            if dropped:
                yield dropped_gap(self._link.source, self._time_ns, first, dropped, skipped)
            yield from self._navigation.poses(self._time_ns, bool(stamped_ns))

    def _missing(self, path: Path, header: envi.EnviHeader, lines: int, cut: bool) -> Iterator[Gap]:
        own = _own_header(path)
        if own and _layout(own) != _layout(header):
            raise InputError(f"{path} was read with another file's layout; its own header differs")
        if missing := max((own.lines if own else 0) - lines, int(cut)):
            gap = self._out.gap(f"{path.name} was cut short", missing)
            if self._out.seq > self._link.first_seq:
                yield gap

    def _idle(self, seconds: float) -> Iterator[Message]:
        if self._out.seq < self._link.first_seq and not self._next_file():
            self._out.seq = self._link.first_seq
            yield self._out.gap("files were removed, so the restart may have passed over lines", 0)
        self._link.wait(seconds)
        for idle in self._out.idle():
            if self._folder:
                yield from self._navigation.poses(self._time_ns)
            yield idle


def _written_ns(header: envi.EnviHeader, left: int, status: os.stat_result) -> int:
    """When a line that is `left` bytes from its file's end was written, however late it is read."""
    if not header.rate_hz:
        return time.time_ns()
    later_s = (left // header.line_bytes - 1) / header.rate_hz
    return min(time.time_ns(), status.st_mtime_ns) - round(later_s * 1e9)


def _own_header(path: Path) -> envi.EnviHeader | None:
    """None while the header is absent, or so new that it may be half written."""
    try:
        header_path, _ = envi.find_files(path)
    except InputError:
        return None
    time.sleep(max(0, min(header_path.stat().st_mtime + 0.05 - time.time(), 0.05)))
    try:
        return _followable(header_path)
    except InputError:
        if abs(time.time() - header_path.stat().st_mtime) < SETTLE_S:
            return None
        raise


def _followable(path: Path) -> envi.EnviHeader:
    header = envi.read_header(path)
    if header.interleave == "bsq":
        raise InputError(f"{path}: a BSQ file has no whole line until it ends; use `prismd replay`")
    if envi.gains(header.fields, header.bands):
        raise InputError(f"{path}: gains and offsets can't be followed; use `prismd replay`")
    return header


def _layout(header: envi.EnviHeader) -> tuple[object, ...]:
    return header.samples, header.bands, header.dtype, header.interleave, header.offset
