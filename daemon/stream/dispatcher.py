"""The way out: results are numbered, logged, published, recorded and shown, in that order."""

import logging
import math
import sys
import time
from collections import Counter
from collections.abc import Sequence
from threading import Lock
from typing import Any, Protocol

from msgspec.structs import replace

from prismd.daemon.recording.recorder import Recorder
from prismd.daemon.stream.publisher import Publisher
from prismd.errors import explain
from prismd.formats.recording import Role
from prismd.messages import Detection, Gap, Message, State

log = logging.getLogger(__name__)

GAP_LINES, GAP_PERIOD_S = 5, 10.0
"""So many gaps of one source and reason are logged in each period, and the rest are counted."""


class Sink(Protocol):
    """Sees everything that leaves the stages, one message at a time. It must not block.

    An exception costs it that message alone, and is reported as a problem.
    """

    def write(self, message: Message) -> None: ...


class OutputDispatcher:
    def __init__(self, sinks: Sequence[Sink], recorder: Recorder) -> None:
        self.sinks, self.seq = list(sinks), 0
        self.publisher: Publisher | None = None
        self.recorder, self._lock = recorder, Lock()
        self.failures: list[str] = []
        """The first failure of each output."""
        self._failed: set[int] = set()
        self._gaps: Counter[tuple[str, str]] = Counter()
        self._period = time.monotonic()

    def deliver(self, message: Message, recorded: bool = False) -> None:
        """`recorded` says that the recording has this message already, as an input."""
        with self._lock:
            if isinstance(message, Detection):
                message = replace(message, seq=self.seq, score=_finite(message.score))
                self.seq += 1
            if isinstance(message, Detection | Gap):
                if self.publisher:
                    self._write(self.publisher, message)
                self.recorder.add(Role.OUTPUT, message)
            elif isinstance(message, State) and not recorded:
                self.recorder.add(Role.OUTPUT, message)
            if isinstance(message, Gap) and message.reason != "masked":
                self._gaps[message.source, message.reason] += 1
                if self._gaps[message.source, message.reason] <= GAP_LINES:
                    log.warning("%s", message)
            for sink in self.sinks:
                self._write(sink, message)

    def _write(self, output: Any, message: Message) -> None:
        try:
            output.write(message)
        except Exception as error:  # the stages and the other outputs go on
            if id(output) not in self._failed:
                self._failed.add(id(output))
                self.failures.append(f"{type(output).__name__} is losing results: {explain(error)}")
                log.error("%s", self.failures[-1], exc_info=not isinstance(error, OSError))

    def sum_up(self, now: bool = False) -> None:
        if now or time.monotonic() - self._period >= GAP_PERIOD_S:
            gaps, self._gaps, self._period = self._gaps, Counter(), time.monotonic()
            for (source, reason), count in list(gaps.items()):
                if count > GAP_LINES:
                    log.warning("%s: %d more gaps (%s)", source, count - GAP_LINES, reason)


def _finite(score: float) -> float:
    """JSON has no infinity and no NaN, and a detection without a score would be unreadable."""
    most = sys.float_info.max
    return 0.0 if math.isnan(score) else max(min(float(score), most), -most)
