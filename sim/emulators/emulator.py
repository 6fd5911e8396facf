"""One emulated device, and the faults of its cable."""

import re
import time
from collections import deque
from collections.abc import Iterator
from math import inf
from typing import ClassVar, Literal

from prismd.drivers.port import BITS_PER_BYTE, MAX_LINE
from prismd.sim.bench import bench

Fault = Literal["split", "garbage", "silence", "deaf", "corrupt", "late", "error"]
"""`silence` loses a reply and `deaf` a command. `corrupt` changes a digit of a command, or of a
stream. `error` makes the device refuse in its own way."""

GARBAGE = "\xff\x00\x7fY#\xa5\r\n\xfe"
LATE_S = 0.3


class Emulator:
    """Bytes go to `receive` and come from `run`. A subclass supplies `answer` or `report`."""

    baud = 115_200
    command: ClassVar[str] = r"[^\r]*\r"
    """Matches one whole command at the start of what was received."""
    report_every_s: float | None = None

    def __init__(self) -> None:
        self.bench = bench()
        self.faults: Iterator[Fault | None] = iter(())
        """One is taken for each command or report."""
        self.cable = True
        """While it is out, nothing passes either way, though the port still exists."""
        self.reply_s = 0.0
        """How long it thinks before each reply."""
        self.heard: deque[str] = deque(maxlen=1_000)
        self._received, self._next_report = "", 0.0 if self.report_every_s else inf
        self._inbox: deque[tuple[float, str]] = deque()
        self._outbox: deque[tuple[float, str]] = deque()
        """Text on its way, and when it will have arrived."""

    def answer(self, command: str) -> str:
        return ""

    def refuse(self, command: str) -> str:
        return ""

    def report(self) -> str:
        """What the device sends, or does, of its own accord."""
        return ""

    def say(self, text: str, after_s: float = 0) -> None:
        self._transmit(self._outbox, text, after_s)

    def receive(self, data: bytes) -> None:
        self._transmit(self._inbox, data.decode("latin-1") * self.cable)

    def due(self) -> float:
        """When `run` next has something to do, on the `time.monotonic` clock."""
        return min([self._next_report, *(way[0][0] for way in (self._inbox, self._outbox) if way)])

    def run(self) -> bytes:
        """Do what is due. Returns the bytes that reach the host."""
        for text in _arrived(self._inbox):
            self._obey_each(text)
        if self.report_every_s and time.monotonic() >= self._next_report:
            self._next_report = time.monotonic() + self.report_every_s
            if text := self.report():
                fault = next(self.faults, None)
                self._send(_corrupted(text) if fault == "corrupt" else text, fault)
        return "".join(_arrived(self._outbox)).encode("latin-1") * self.cable

    def _transmit(self, way: deque[tuple[float, str]], text: str, after_s: float = 0) -> None:
        """Bytes take the time that the baud rate allows."""
        if text:
            start = max(time.monotonic() + after_s, way[-1][0] if way else 0)
            way.append((start + len(text) * BITS_PER_BYTE / self.baud, text))

    def _obey_each(self, text: str) -> None:
        self._received = self._received[-MAX_LINE:] + text
        while found := re.match(self.command, self._received, re.DOTALL):
            command, self._received = found[0], self._received[found.end() :]
            self.heard.append(command)
            match fault := next(self.faults, None):
                case "deaf":
                    pass
                case "error":
                    self.say(self.refuse(command))
                case _:
                    reply = self.answer(_corrupted(command) if fault == "corrupt" else command)
                    self._send(reply, fault)

    def _send(self, text: str, fault: Fault | None) -> None:
        match fault:
            case "silence" | "deaf" | "error":
                self._outbox.clear()
            case "split":
                for index, byte in enumerate(text):
                    self.say(byte, index * 0.001)
            case "garbage":
                self.say(GARBAGE + text)
            case _:
                self.say(text, LATE_S if fault == "late" else self.reply_s)


def _arrived(way: deque[tuple[float, str]]) -> Iterator[str]:
    while way and way[0][0] <= time.monotonic():
        yield way.popleft()[1]


def _corrupted(text: str) -> str:
    """With one bit flipped, in the second digit of its last number if there is one."""
    numbers = list(re.finditer(r"\d+(\.\d+)?", text))
    at = min(numbers[-1].start() + 1, numbers[-1].end() - 1) if numbers else len(text) // 3
    return text[:at] + chr(ord(text[at]) ^ 1) + text[at + 1 :]
