"""The sink behind the live page: it keeps what a viewer may ask for."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import Any

from prismd.formats.places import Row
from prismd.messages import Detection, Frame, Gap, Message, Pose, Scores, State
from prismd.web.flight import FlightBoard, Teach
from prismd.web.screens import Screens

DRAWING_SHARE = 0.02
"""Of one core's time, at most, however many viewers there are."""
LOOKS_PER_S, BURST_S = 100, 10
TRACK_INTERVAL_NS, LOOK_INTERVAL_NS = 200_000_000, 1_000_000_000


class Watcher(FlightBoard):
    def __init__(
        self,
        status: Callable[[], dict[str, Any]],
        folder: Path | None = None,
        teach: Teach | None = None,
    ) -> None:
        super().__init__(folder, teach)
        self.screens, self.finished = Screens(), False
        self._status, self._writer = status, ThreadPoolExecutor(1, "view")
        self._last_pose_ns = 0
        self._looked_ns: dict[object, int] = {}
        """When each track was last cropped."""
        self._looks_until = self._next_drawing = 0.0
        self._pictures: dict[str, Any] = {}
        self._drawing = Lock()

    @contextmanager
    def following(self) -> Iterator[None]:
        with closing(self.evidence), self._writer, super().following():
            yield

    def write(self, message: Message) -> None:
        if isinstance(message, (Frame, Scores)):
            self.screens.write(message)
            return
        if isinstance(message, Pose):
            if message.lon is None or abs(message.time_ns - self._last_pose_ns) < TRACK_INTERVAL_NS:
                return
            self._last_pose_ns = message.time_ns
        if isinstance(message, Detection):
            self._keep_look(message)
        elif isinstance(message, Pose) or (isinstance(message, State) and message.name == "swath"):
            self._writer.submit(self.evidence.add_place, message)
        elif not isinstance(message, Gap):
            return
        self.add(message)

    def _keep_look(self, seen: Detection) -> None:
        """Within a budget, so that a flood of detections doesn't slow the stages further."""
        now, track = time.monotonic(), (seen.source, seen.track)
        lately = abs(seen.time_ns - self._looked_ns.get(track, 0)) < LOOK_INTERVAL_NS
        if (lately and seen.track is not None) or self._looks_until > now + BURST_S:
            return
        self._looks_until = max(self._looks_until, now) + 1 / LOOKS_PER_S
        self._looked_ns = {} if len(self._looked_ns) > 10_000 else self._looked_ns
        self._looked_ns[track] = seen.time_ns
        with suppress(IndexError, ValueError):  # its box is not in the frame that the view holds
            if look := self.screens.look(seen):
                self._writer.submit(lambda: self.evidence.add_look(seen, look()))

    def state(self, run: str, after: int) -> dict[str, Any]:
        live = {"status": self._status(), "pictures": self._draw(), "age_s": self.screens.ages_s()}
        return super().state(run, after) | live | {"finished": self.finished}

    def judge(self, key: str, verdict: str, note: str, who: str) -> Row:
        self._writer.submit(tuple).result()  # its look may be on the way
        return super().judge(key, verdict, note, who)

    def _draw(self) -> dict[str, Any]:
        with self._drawing:
            if time.monotonic() >= self._next_drawing:
                start, rows = time.thread_time(), self.screens.pictures()
                self._pictures = {name: row.for_page() for name, row in rows.items()}
                rest = (time.thread_time() - start) / DRAWING_SHARE
                self._next_drawing = time.monotonic() + min(rest, 1.5)
            return self._pictures
