"""The `rangefinder` driver: Benewake's binary frames, or lines of text."""

import re
import time
from collections.abc import Generator
from contextlib import AbstractContextManager
from math import inf

from pydantic import Field, field_validator

from prismd.drivers.device import DeviceError, Timeout
from prismd.drivers.driver import Driver, Link, Probes
from prismd.drivers.outbox import Outbox
from prismd.drivers.port import MAX_LINE, Port, Serial
from prismd.messages import Message

BENEWAKE = re.compile(rb"(?=(YY.{7})(?:YY|Y?\Z))", re.DOTALL)
"""The checksum passes one damaged frame in 256, so the next must also start in its place."""
FRAME_BYTES = 9
TFMINI_OVER_RANGE, TF03_OVER_RANGE = 1_200, 18_000
"""In centimetres. Neither is ever a distance. Weak returns give 0 or values above these."""


class Rangefinder(Serial):
    """A Benewake TF03 or TFmini or, with a `pattern`, any rangefinder that prints lines."""

    pattern: str | None = None
    """A regular expression whose first group is the distance, such as `D=([0-9.]+)`. A line that
    doesn't match is a failed reading."""
    start: str = ""
    """Sent once to start the readings, with its line ending."""
    unit_m: float | None = Field(None, gt=0, le=1_000)
    """By default 0.01 for Benewake frames and 1 for text."""
    max_m: float | None = Field(None, gt=0)
    """Readings of this or more mean no echo. For Benewake frames the default is 180."""
    max_age_s: float = Field(0.5, ge=0.2, le=60)
    """No frame is stamped with an older reading. Four times this without any is a fault."""

    @field_validator("pattern")
    @classmethod
    def _has_a_group(cls, pattern: str | None) -> str | None:
        try:
            if pattern is None or re.compile(pattern).groups:
                return pattern
        except re.error as error:
            raise ValueError(f"this is no regular expression: {error}") from None
        raise ValueError("put the distance in parentheses, as in D=([0-9.]+)")

    def open(self) -> AbstractContextManager["Readings"]:
        return self.connect("rangefinder", Readings)

    def probe(self) -> str:
        with self.open() as readings:
            while not (batch := readings.read()):
                pass
            return "no echo" if batch[-1] is None else f"reads {batch[-1]:g} m"

    def parse(self, data: bytes) -> tuple[list[float | None], bytes]:
        """The readings in these bytes, and the start of the next one."""
        if self.pattern:
            *lines, rest = re.split(rb"[\r\n]", data)
            return [self._text(line) for line in lines if line], rest[:MAX_LINE]
        readings, end, over_range = [], 0, 0xFFFC if self.max_m else TF03_OVER_RANGE
        for found in BENEWAKE.finditer(data):
            frame = found[1]
            if found.start() >= end and sum(frame[:8]) % 256 == frame[8]:
                value, end = int.from_bytes(frame[2:4], "little"), found.end(1)
                failed = value in (TFMINI_OVER_RANGE, TF03_OVER_RANGE) or value >= over_range
                readings.append(None if failed else self._metres(value, 0.01))
        return readings, data[max(end, len(data) - FRAME_BYTES + 1) :]

    def _text(self, line: bytes) -> float | None:
        assert self.pattern
        text = line.decode("latin-1")
        found = text.isascii() and len(text) < MAX_LINE and re.search(self.pattern, text)
        try:
            return self._metres(float(found[1]), 1.0) if found else None
        except (ValueError, TypeError):
            return None

    def _metres(self, value: float, usual_unit_m: float) -> float | None:
        metres = round(value * (self.unit_m or usual_unit_m), 6)
        return metres if 0 < metres < (self.max_m or inf) else None


class Readings:
    def __init__(self, settings: Rangefinder, port: Port) -> None:
        self._settings, self._port = settings, port
        port.send(settings.start.encode())
        self._silence, self._looked = Timeout(4 * settings.max_age_s), time.monotonic()
        self._latest: tuple[float | None, float] = None, 0.0
        """A reading, and the earliest that it can have come."""
        self._rest, self._in_line = b"", bool(settings.pattern)
        """The first line may lack its start, and the end of a number is another number."""

    def latest(self) -> float | None:
        """The last reading so far, unless it may be too old."""
        self.read(wait=False)
        range_m, since = self._latest
        return range_m if time.monotonic() - since <= self._settings.max_age_s else None

    def read(self, wait: bool = True) -> list[float | None]:
        """The readings that have come since the last call, unless that was too long ago."""
        since, self._looked = self._looked, time.monotonic()
        readings, self._rest = self._settings.parse(self._rest + self._port.read(wait))
        if readings:
            self._silence.restart()
            readings, self._in_line = readings[self._in_line :], False
        elif self._silence.expired():
            raise DeviceError(
                f"{self._port.name}: no reading for {self._silence.seconds:g} s; check cable and"
                " baud rate"
            )
        if time.monotonic() - since > self._settings.max_age_s:
            self._port.discard()  # the backlog may also have overflowed in mid-line
            readings, self._rest, self._in_line = [], b"", bool(self._settings.pattern)
        if readings:
            self._latest = readings[-1], since
        return readings


class RangefinderSource(Driver, Rangefinder):
    """A rangefinder whose readings go to the stages of every source."""

    kind: str = "rangefinder"

    def probes(self) -> Probes:
        return {"port": self.probe}

    def messages(self, link: Link) -> Generator[Message, None, None]:
        outbox = Outbox(link)
        with self.open() as readings:
            while link.wait(0):
                yield from [*map(outbox.range, readings.read())]
                yield from outbox.idle()
