"""Making a driver's messages."""

import time
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from prismd.drivers.driver import IDLE_S, Link
from prismd.messages import Array, Frame, Gap, Idle, Optics, Pose, Range, Sensor, State

UNKNOWN = Optics()


class Outbox:
    """Names the source, numbers frames and gaps, and times them: now, unless told otherwise."""

    def __init__(self, link: Link) -> None:
        self.seq = link.first_seq
        """The number of the next frame."""
        self._source, self._last = link.source, time.monotonic()
        self._reported: dict[str, Any] = {}

    def frame(
        self, data: Array, sensor: Sensor, optics: Optics = UNKNOWN, time_ns: int | None = None
    ) -> Frame:
        self.seq += 1
        return Frame(
            **self._stamp(time_ns), seq=self.seq - 1, data=data, sensor=sensor, optics=optics
        )

    def gap(self, detail: str, count: int = 1, time_ns: int | None = None) -> Gap:
        """The next `count` frames will not come. A `count` of 0 is a loss of unknown length."""
        first, self.seq = self.seq, self.seq + count
        return Gap.of(**self._stamp(time_ns), first=first, count=count, detail=detail)

    def pose(self, pose: Pose) -> Pose:
        return replace(pose, **self._stamp(pose.time_ns))

    def range(self, range_m: float | None) -> Range:
        return Range(**self._stamp(), range_m=range_m)

    def state(self, name: str, **values: Any) -> Iterator[State]:
        """These values, if they are news."""
        if values != self._reported:
            self._reported = values
            yield State(**self._stamp(), name=name, values=values)

    def idle(self) -> Iterator[Idle]:
        """`Idle`, if nothing has been made here for a while."""
        if time.monotonic() - self._last >= IDLE_S:
            yield Idle(**self._stamp())

    def _stamp(self, time_ns: int | None = None) -> dict[str, Any]:
        self._last = time.monotonic()
        return {"source": self._source, "time_ns": time.time_ns() if time_ns is None else time_ns}
