"""The `envi-follow` driver: lines from the ENVI files that a pushbroom sensor is still writing."""

import logging
import os
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import ClassVar

import msgspec
from pydantic import Field

from prismd.drivers.bookmark import STATE_NAME, Bookmark
from prismd.drivers.driver import Driver, Link
from prismd.drivers.followed_files import FollowedFile, take_stock
from prismd.drivers.headwall_logs import ImuGpsLog, Stamps
from prismd.drivers.outbox import Outbox
from prismd.errors import InputError, explain
from prismd.formats import envi
from prismd.formats.capture import optics_of
from prismd.formats.line_times import dropped_gap
from prismd.formats.navigation import Angles
from prismd.messages import Gap, Message, Sensor, State
from prismd.settings import ConfigFile, ConfigPath

log = logging.getLogger(__name__)

POLL_S = 0.002
LOOK_AROUND_S = 0.1
"""How often to list the folder."""
MAX_DROPPED_LINES = 10_000
"""A longer break between two lines is a pause in the capture, and takes up no line numbers."""
HEADER_WRITING_S = 0.05
SETTLE_S, ABANDONED_S = 1.0, 10.0
"""A file that is short of its header's length is left once it has been quiet this long: while
another waits, and while none does. It is taken up again if it grows."""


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
    """The layout of a file that has no header yet. By default, a neighbour's is used."""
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
        with closing(self.resume(link, Bookmark())) as messages:
            yield from (each for each in messages if not isinstance(each, State))

    def resume(self, link: Link, bookmark: Bookmark) -> Generator[Message, None, None]:
        return _Follower(self, link, bookmark).messages()


class _Follower:
    def __init__(self, settings: EnviFollow, link: Link, bookmark: Bookmark) -> None:
        self._settings, self._link, self._out = settings, link, Outbox(link)
        self._template = _followable(settings.header) if settings.header else None
        self._files = msgspec.convert(bookmark.values.get("files", []), list[FollowedFile])
        self._open: FollowedFile | None = None
        self._last: FollowedFile | None = None
        """The file of the latest line."""
        self._next: tuple[FollowedFile, envi.EnviHeader] | None = None
        self._problems: dict[Path, str] = {}
        self._folder: Path | None = None
        self._time_ns, self._next_look = 0, 0.0
        if (last := bookmark.values.get("last")) is not None:
            self._last = self._files[last]
            self._last.lines += bookmark.frames_since

    def messages(self) -> Generator[Message, None, None]:
        yield from self._look_around()
        if done := sum(file.lines for file in self._files if not file.gone):
            log.info("passing over %d lines that have been examined already", done)
        if self._last and not self._last.gone:
            self._begin(self._last)  # its stamps show a drop before the next file
        while self._link.wait(0):
            yield from self._visit(*self._next) if self._next else self._idle(LOOK_AROUND_S)
            yield from self._look_around()

    def _look_around(self) -> Iterator[Message]:
        """Choose the next file, and report those that have gone or can't be read."""
        if (start := time.monotonic()) < self._next_look:
            return
        known = [(file, file.closed) for file in self._files]
        problems = take_stock(self._files, self._settings.folder, self._settings.pattern)
        others = [file for file in self._files if file is not self._open]
        gaps = [
            gap
            for file in others
            if file.gone and not file.closed
            for gap in self._report(file, "was removed or rewritten before its known end")
        ]
        notes = self._choose(others, problems)
        gaps += [self._out.gap(v, 0) for k, v in problems.items() if k not in self._problems]
        self._problems = problems
        yield from gaps
        if gaps or known != [(file, file.closed) for file in self._files]:
            yield self._bookmark()
        notes += problems.values()
        problem = {"problem": notes[-1]} if notes else {}
        yield from self._out.state("folder", files=sum(not f.gone for f in self._files), **problem)
        now = time.monotonic()  # a folder of thousands is listed less often
        self._next_look = now + LOOK_AROUND_S * min(max(100 * (now - start), 1), 10)

    def _choose(self, files: list[FollowedFile], problems: dict[Path, str]) -> list[str]:
        """The first that has changed and has a header. Returns a note on each that waits."""
        self._next, notes, refusal = None, [], None
        present = [file for file in files if not file.gone]
        changed = [file for file in present if file.left_at != _version(file)]
        changed.sort(key=lambda file: envi.natural_order(file.path))
        if changed and not self._template:
            headers = map(_usable_header, [*changed, *reversed(present)])
            self._template = next(filter(None, headers), None)
        for file in changed:
            lent = self._template
            try:
                own = _own_header(file.path)
            except (InputError, OSError) as error:
                problems[file.path] = refusal = explain(error)
                continue
            if header := own or (lent and file.layout in ("", _layout(lent)) and lent):
                self._next = file, header
                break
            notes += [] if file.closed else [f"{file.path} waits for its header"]
        if refusal and not (self._next or self._open or self._last):
            raise InputError(refusal)
        return notes

    def _visit(self, file: FollowedFile, header: envi.EnviHeader) -> Iterator[Message]:
        if file.lines and file.layout != _layout(header):
            yield from self._report(file, "is read again with its own header's layout")
            file.lines = 0
        self._template, file.layout, self._open = header, _layout(header), file
        try:
            with file.path.open("rb", buffering=0) as stream:
                if file.is_in(stream.fileno(), file.name):
                    yield from self._follow(file, stream.fileno(), header)
        except FileNotFoundError:
            pass  # the next look finds it renamed, or reports it
        except OSError as error:
            yield from self._report(file, f"cannot be read ({error.strerror})")
            file.left_at = _version(file)
        self._open, self._next_look = None, 0
        yield self._bookmark()

    def _follow(
        self, file: FollowedFile, descriptor: int, header: envi.EnviHeader
    ) -> Iterator[Message]:
        """Send its new lines, until it ends or comes to hold something else."""
        optics, seqs = optics_of(header.fields, file.path), dict[int, int]()
        own, grew, found_size = _usable_header(file), time.monotonic(), file.size
        while self._link.wait(0):
            start, size = header.offset + file.lines * header.line_bytes, file.size
            whole = size >= start + header.line_bytes
            line = os.pread(descriptor, header.line_bytes, start) if whole else b""
            if not file.update(descriptor) or (whole and len(line) < header.line_bytes):
                return  # checked after the reading, so that it vouches for the line
            if whole:
                if not seqs:
                    self._begin(file)
                    yield self._bookmark()
                yield from self._place(file.lines, _written_ns(header, start, os.fstat(descriptor)))
                seqs[file.lines], grew = self._out.seq, time.monotonic()
                file.lines += 1
                yield self._out.frame(header.view(line, 1)[0], header.sensor, optics, self._time_ns)
                yield from self._look_around()
                if start + 2 * header.line_bytes > size == found_size:
                    self._next_look = 0  # in a backlog, the next file need not wait
            elif file.size == size and time.monotonic() >= self._next_look:
                yield from self._look_around()
                version, own = _version(file), own if file.gone else _usable_header(file)
                if own and _layout(own) != file.layout:
                    return
                status, stated = os.fstat(descriptor), own.lines if own else 0
                complete = 0 < stated <= file.lines and size <= start
                if status.st_size == size and self._is_over(complete, status, grew):
                    file.left_at, file.closed = version, file.closed or stated > 0
                    yield from self._leave(file, seqs, max(stated - file.lines, int(size > start)))
                    return
                yield from self._idle(POLL_S)
            elif file.size == size:
                yield from self._idle(POLL_S)

    def _is_over(self, complete: bool, status: os.stat_result, grew: float) -> bool:
        if self._next:
            return complete or abs(time.time() - status.st_mtime) > SETTLE_S
        deleted = not status.st_nlink
        return time.monotonic() - grew >= (SETTLE_S if complete or deleted else ABANDONED_S)

    def _leave(self, file: FollowedFile, seqs: dict[int, int], missing: int) -> Iterator[Gap]:
        for after, dropped in self._stamps.late_drops() if seqs else ():
            yield dropped_gap(self._link.source, self._time_ns, seqs[after], dropped)
        if missing:
            yield from self._report(file, "was cut short", missing)

    def _begin(self, file: FollowedFile) -> None:
        if file.path.parent != self._folder or self._navigation.is_stale():
            self._folder, self._stamps = file.path.parent, Stamps(self._link)
            self._navigation: ImuGpsLog = ImuGpsLog(
                self._folder, self._settings.log_angles, self._link
            )
        self._last = file
        self._stamps.begin(file.path, file.lines)

    def _place(self, line: int, taken_ns: int) -> Iterator[Message]:
        """Find the line's time and number, and send what comes before it."""
        stamp, dropped = self._stamps.of(line)
        stamped_ns = self._navigation.time_ns(stamp)
        self._time_ns = stamped_ns or taken_ns
        first, skipped = self._out.seq, dropped if dropped <= MAX_DROPPED_LINES else 0
        self._out.seq += skipped
        if dropped:
            yield dropped_gap(self._link.source, self._time_ns, first, dropped, skipped)
        yield from self._navigation.poses(self._time_ns, bool(stamped_ns))

    def _report(self, file: FollowedFile, what: str, count: int = 0) -> Iterator[Gap]:
        """A gap, unless it is the file's latest again."""
        if (news := f"{what}, after {file.lines} lines") != file.reported:
            file.reported = news
            yield self._out.gap(f"{file.path} {news}", count)

    def _bookmark(self) -> State:
        last = self._files.index(self._last) if self._last in self._files else None
        values = {"files": msgspec.to_builtins(self._files), "last": last}
        return State(source=self._link.source, time_ns=0, name=STATE_NAME, values=values)

    def _idle(self, seconds: float) -> Iterator[Message]:
        self._link.wait(seconds)
        for idle in self._out.idle():
            if self._folder:
                yield from self._navigation.poses(self._time_ns)
            yield idle


def _written_ns(header: envi.EnviHeader, start: int, status: os.stat_result) -> int:
    """When the line at the byte `start` was written, however late it is read."""
    if not header.rate_hz:
        return time.time_ns()
    later_s = ((status.st_size - start) // header.line_bytes - 1) / header.rate_hz
    return min(time.time_ns(), status.st_mtime_ns) - round(later_s * 1e9)


def _version(file: FollowedFile) -> tuple[int, ...]:
    """Changes when the file grows, or its header is written."""
    for header in f"{file.path}.hdr", file.path.with_suffix(".hdr"):
        with suppress(OSError):
            status = Path(header).stat()
            return file.size, status.st_size, status.st_mtime_ns
    return (file.size,)


def _usable_header(file: FollowedFile) -> envi.EnviHeader | None:
    with suppress(InputError, OSError):
        return _own_header(file.path)
    return None


def _own_header(path: Path) -> envi.EnviHeader | None:
    """None while the header is absent, blank, or so new that it may be half written."""
    try:
        header_path, _ = envi.find_files(path)
        written_s = header_path.stat().st_mtime
    except (InputError, FileNotFoundError):
        return None
    time.sleep(max(0, min(written_s + HEADER_WRITING_S - time.time(), HEADER_WRITING_S)))
    try:
        return _followable(header_path)
    except FileNotFoundError:
        return None
    except InputError:
        with header_path.open("rb") as file:
            blank = not file.read(4_096).strip(b"\0 \r\n")  # as a power cut leaves it
        if blank or abs(time.time() - written_s) < SETTLE_S:
            return None
        raise


def _followable(path: Path) -> envi.EnviHeader:
    header = envi.read_header(path)
    if header.interleave == "bsq":
        raise InputError(f"{path}: a BSQ file has no whole line until it ends; use `prismd replay`")
    if envi.gains(header.fields, header.bands):
        raise InputError(f"{path}: gains and offsets can't be followed; use `prismd replay`")
    return header


def _layout(header: envi.EnviHeader) -> str:
    return f"{header.samples} {header.bands} {header.dtype.str} {header.interleave} {header.offset}"
