"""The time stamps and navigation that a pushbroom writes beside its growing data files."""

import logging
import re
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from prismd.drivers.driver import Link
from prismd.errors import InputError
from prismd.formats.line_times import SETTLING_LINES, dropped_before, line_period, times_beside
from prismd.formats.navigation import Angles, NavLog, angle_unit, headwall_log, headwall_rows
from prismd.messages import Array, Pose

log = logging.getLogger(__name__)

PATIENCE_S = 1.5
"""Text files are written in blocks, so they lag the lines. Any later, and lines go on without."""
LOOK_S = 0.02
HISTORY = 256
STAMP = re.compile(r"\s*(?:\d+\s+)?(\d{1,30}(?:[.,]\d+)?(?:[eE][-+]?\d\d?)?)(?!\S)")
LEAD_NS = 100_000_000
"""Poses are sent this far ahead of the lines."""


class _Tail:
    def __init__(self, path: Path) -> None:
        self.path, self._read, self._latest = path, 0, b""

    def is_stale(self) -> bool:
        """Whether what has been read is no longer there, as when a flight reuses the folder."""
        return self._from(self._read - len(self._latest), len(self._latest)) != self._latest

    def lines(self) -> list[str]:
        """The whole lines that are new."""
        text, end, _ = self._from(self._read).rpartition(b"\n")
        self._read, self._latest = self._read + len(text + end), (self._latest + text + end)[-256:]
        return text.decode("utf-8-sig", "replace").splitlines()

    def _from(self, start: int, size: int = -1) -> bytes:
        with suppress(OSError):
            if self.path.is_file():
                with self.path.open("rb") as file:
                    file.seek(start)
                    return file.read(size)
        return b""


class Stamps:
    """The stamps of one folder's lines, from each file's `frameIndex` or `.times`."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._past: deque[float] = deque(maxlen=HISTORY)
        self._period = 0.0
        self._tail: _Tail | None = None
        self._stamps: list[float] = []

    def begin(self, data: Path, line: int = 0) -> None:
        self._data, self._tail, self._stamps = data, None, []
        self._patient, self._next_look = True, 0.0
        self._unchecked: list[int] = []
        """Lines that went on without a stamp."""
        if line:
            self._look()
            self._past = deque(self._stamps[:line] if len(self._stamps) >= line else (), HISTORY)

    def of(self, line: int) -> tuple[float | None, int]:
        """The line's stamp, if it comes in time, and how many lines were dropped before it."""
        if not self._has(line):
            self._unchecked.append(line)
            self._past.clear()
            return None, 0
        stamp, dropped = self._stamps[line], 0
        if self._past and stamp < self._past[-1]:
            self._past.clear()  # the clock began again
        if self._past and (line % HISTORY == 0 or stamp - self._past[-1] > 1.5 * self._period):
            self._has(line + SETTLING_LINES)
            around = np.array([*self._past, *self._stamps[line : line + HISTORY]])
            if _rising(around):
                self._period = line_period(around)
                dropped = int(dropped_before(around)[len(self._past)])
        self._past.append(stamp)
        return stamp, dropped

    def late_drops(self) -> list[tuple[int, int]]:
        """The line after each drop, and its size, among lines that had to go without a stamp."""
        self._next_look = 0
        self._look()
        stamps = np.array(self._stamps)
        if not (self._unchecked and _rising(stamps)):
            return []
        dropped = dropped_before(stamps)
        return [(y, int(dropped[y])) for y in self._unchecked if y < len(stamps) and dropped[y]]

    def _has(self, line: int) -> bool:
        if line < len(self._stamps):
            return True
        self._look()
        deadline = time.monotonic() + PATIENCE_S
        while self._tail and self._patient and line >= len(self._stamps):
            self._patient = self._link.wait(LOOK_S) and time.monotonic() < deadline
            self._look()
        return line < len(self._stamps)

    def _look(self) -> None:
        if time.monotonic() < self._next_look:
            return
        if self._tail and self._tail.is_stale():
            self._tail, self._stamps = None, []
        if not self._tail and (path := times_beside(self._data)):
            self._tail = _Tail(path)
        self._next_look = 0 if self._tail else time.monotonic() + LOOK_S
        for text in self._tail.lines() if self._tail else ():
            if found := STAMP.match(text):
                self._stamps.append(float(found[1].replace(",", ".")))
            elif text.strip():  # the heading; or a damaged row, which must not shift the others
                self._stamps += self._stamps[-1:]
            self._patient = True


def _rising(stamps: Array) -> bool:
    """Whether most steps are forward, without which there is no line period."""
    steps = np.diff(stamps)
    return bool(np.sum(steps > 0) > len(steps) / 2)


class ImuGpsLog:
    """One folder's `imu_gps.txt`. Its clock is fixed once, so that lines and poses agree."""

    def __init__(self, folder: Path, angles: Angles | None, link: Link) -> None:
        self._path, self._angles, self._link = folder / "imu_gps.txt", angles, link
        self._start()

    def is_stale(self) -> bool:
        return self._tail.is_stale()

    def _start(self) -> None:
        self._tail = _Tail(self._path)
        self._clock: NavLog | None = None
        self._early: Array = np.zeros((0, 8))
        """The rows so far, thinned, kept until the clock and the angles' unit are known."""
        self._unsent: deque[Pose] = deque()
        self._next_look, self._warned = 0.0, False

    def time_ns(self, ticks: float | None) -> int | None:
        if not self._clock:
            self._look()
        if not self._clock or ticks is None:
            return None
        return round(float(self._clock.utc(np.array(ticks))) * 1e9)

    def poses(self, until_ns: int, stamped: bool = True) -> Iterator[Pose]:
        """Those that are due. Any from long before the line are of no use.

        A line without a stamp gets a lost fix, since the time when it was read would misplace it.
        """
        if not stamped:
            if len(self._early):
                yield Pose(source=self._link.source, time_ns=until_ns)
            return
        if not self._unsent or self._unsent[-1].time_ns < until_ns + LEAD_NS:
            self._look()
        while self._unsent and self._unsent[0].time_ns <= until_ns + LEAD_NS:
            if (pose := self._unsent.popleft()).time_ns > until_ns - 30 * LEAD_NS:
                yield pose

    def _look(self) -> None:
        if time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + LOOK_S
        if self._path.exists() and self.is_stale():
            self._start()
        rows = headwall_rows(self._tail.lines())
        if not len(rows):
            return
        if not self._clock or not self._angles:
            self._early = np.concatenate([self._early[:: 1 + len(self._early) // 4_000], rows])
            rows = rows if self._clock else self._early
            self._learn()
        if self._clock:
            read = headwall_log(rows, self._tail.path, self._angles or "degrees")
            if not self._angles:
                read.readings[:, 3:6] = np.nan  # positions alone, with a wide error radius
            self._unsent += read.poses(self._link.source, self._clock.utc(read.ticks))

    def _learn(self) -> None:
        read = headwall_log(self._early, self._tail.path, "degrees")
        if not self._clock and np.ptp(read.time_s) >= 0.5 and np.ptp(self._early[:, 6]):
            self._clock = read
        try:
            if np.isfinite(read.readings[:, 0]).any():
                self._angles = self._angles or angle_unit(read.readings, self._tail.path)
        except InputError as error:
            if not self._warned:
                log.warning("%s; until its course shows which, attitude is left out", error)
            self._warned = True
