"""The sink behind the live view: it remembers what a viewer may ask for."""

import secrets
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from itertools import takewhile
from threading import Lock
from typing import Any

import msgspec

from prismd import wire
from prismd.messages import Detection, Frame, Gap, Message, Pose, Scores, State
from prismd.web.screens import DetectionView, PanelRow, Still, Waterfall

WATCHED_S = 3.0
"""A viewer counts as present for this long after its last request."""
DRAWING_SHARE = 0.05
"""Of one core's time, at most, however many viewers there are."""
MAX_EVENTS = 20_000
MAX_EVIDENCE = 200
CROPS_PER_S = 400
TRACK_INTERVAL_NS = 200_000_000


def object_key(detection: Detection) -> str:
    """The same for all sightings along a track. The page makes it in the same way."""
    track = detection.track
    return str(detection.seq) if track is None else f"{detection.source}/{track}"


class Watcher:
    def __init__(self, status: Callable[[], dict[str, Any]]) -> None:
        self._status, self._run = status, secrets.token_hex(4)
        self._screens: dict[str, Waterfall | Still] = {}
        self._seen_at: dict[str, float] = {}
        self._events: deque[tuple[int, msgspec.Raw]] = deque(maxlen=MAX_EVENTS)
        """Numbered detections, gaps and positions, so that a viewer gets each only once."""
        self._count = self._last_pose_ns = 0
        self._evidence: OrderedDict[str, tuple[Detection, DetectionView]] = OrderedDict()
        """The latest sighting of each object."""
        self._watched_until = self._crops_until = self._next_drawing = 0.0
        self._pictures: dict[str, Any] = {}
        self._drawing = Lock()

    def write(self, message: Message) -> None:
        if isinstance(message, Frame | Scores):
            self._note(message)
            return
        if isinstance(message, Pose):
            if message.lon is None or abs(message.time_ns - self._last_pose_ns) < TRACK_INTERVAL_NS:
                return
            self._last_pose_ns = message.time_ns
        elif isinstance(message, Detection):
            self._keep_evidence(message)
        elif not (
            isinstance(message, Gap) or (isinstance(message, State) and message.name == "swath")
        ):
            return
        self._count += 1
        self._events.append((self._count, msgspec.Raw(wire.json(message))))

    def _note(self, message: Frame | Scores) -> None:
        screen, now = self._screens.get(message.source), time.monotonic()
        if isinstance(message, Frame):
            self._seen_at[message.source] = now
            if message.sensor.layout != "line":
                if not isinstance(screen, Still):
                    screen = self._screens[message.source] = Still(message)
            elif not isinstance(screen, Waterfall) or screen.shape != message.data.shape:
                screen = self._screens[message.source] = Waterfall(message)
        if screen:
            screen.note(message, now < self._watched_until)

    def _keep_evidence(self, detection: Detection) -> None:
        """Within a budget, so that a flood of detections doesn't slow the stages further."""
        now, screen = time.monotonic(), self._screens.get(detection.source)
        if not screen or self._crops_until > now + 1:
            return
        self._crops_until = max(self._crops_until, now) + 1 / CROPS_PER_S
        try:
            evidence = screen.evidence(detection)
        except (IndexError, ValueError):  # its box is not in the frame that the view holds
            return
        if evidence:
            key = object_key(detection)
            self._evidence[key] = detection, evidence
            self._evidence.move_to_end(key)
            if len(self._evidence) > MAX_EVIDENCE:
                self._evidence.popitem(last=False)

    def state(self, run: str, after: int) -> dict[str, Any]:
        """Everything the page shows, without the events up to `after` of this `run`."""
        now = time.monotonic()
        after = after if run == self._run else 0
        pictures, events = self._draw(), self._events.copy()
        fresh = list(takewhile(lambda event: event[0] > after, reversed(events)))[::-1]
        return {
            "run": self._run,
            "last": events[-1][0] if events else 0,
            "forgotten": fresh[0][0] - after - 1 if fresh else 0,
            "events": [message for _, message in fresh],
            "status": self._status(),
            "pictures": pictures,
            "age_s": {name: now - at for name, at in self._seen_at.copy().items()},
        }

    def pictures(self) -> dict[str, PanelRow]:
        """Each source as it is now. The caller counts as a viewer."""
        screens, now = self._screens.copy(), time.monotonic()
        for screen in screens.values() if now > self._watched_until else ():
            screen.forget_rows()
        self._watched_until = now + WATCHED_S
        return {name: screen.picture() for name, screen in screens.items()}

    def _draw(self) -> dict[str, Any]:
        with self._drawing:
            if time.monotonic() >= self._next_drawing:
                start = time.thread_time()
                self._pictures = {name: row.for_page() for name, row in self.pictures().items()}
                rest = (time.thread_time() - start) / DRAWING_SHARE
                self._next_drawing = time.monotonic() + min(rest, 1.5)
            return self._pictures

    def evidence(self, key: str) -> dict[str, Any] | None:
        if not (found := self._evidence.get(key)):
            return None
        detection, evidence = found
        return {
            "detection": detection,
            "crop": evidence.crop().for_page(),
            "spectrum": evidence.spectrum or None,
            "values": evidence.values,
        }
