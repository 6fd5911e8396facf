"""A flight on the page: its detections as objects, from its log and then as they come."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, takewhile
from math import dist
from pathlib import Path
from typing import Any

import numpy as np

from prismd import wire
from prismd.errors import InputError
from prismd.formats.places import Row
from prismd.formats.verdicts import NAME
from prismd.messages import Detection, Message
from prismd.pipeline.spectral.objects import is_review, sigmas_of
from prismd.pipeline.spectral.stage import MAX_EXAMPLES
from prismd.pipeline.spectral.verdicts import BINS, learnt
from prismd.web.board import Board
from prismd.web.evidence import Evidence

MAX_WAITING, MAX_LOG_BYTES, MAX_ROWS = 200_000, 64 << 20, 200_000
NEW_FLIGHT_NS = 6 * 3600 * 10**9
"""What the log holds from before a pause this long is another flight."""
SAME_OBJECT_NS, KEPT_SEQS = 30 * 10**9, 200
OLDER = "Older results are only in the log"
SHOWN = "label", "lon", "lat", "source", "box", "frame"
Examples = list[tuple[bool, list[float]]]
Teach = Callable[[str, Examples], object]
"""Gives a source's spectral stage its examples."""


class FlightBoard(Board):
    """Messages wait until someone asks, so a page that nobody has open costs next to nothing."""

    def __init__(self, folder: Path | None, teach: Teach | None = None) -> None:
        super().__init__(folder and folder / NAME)
        self.evidence, self._teach = Evidence(folder), teach
        logs = [*folder.glob("detections*.jsonl"), *folder.glob("gaps*.jsonl")] if folder else []
        sizes = {path: path.stat().st_size for path in sorted(logs)}
        self._past = sizes, self.evidence.last_place()
        self._waiting: deque[Message] = deque(maxlen=MAX_WAITING)
        self._events: deque[tuple[int, Message]] = deque(maxlen=MAX_ROWS)
        """Gaps and places, with their revisions."""
        self._objects: dict[str, tuple[int, deque[int], Detection]] = {}
        """For each row, its first moment, its latest `seq`s and its latest sighting."""
        self._owners: dict[int, str] = {}
        self._open: dict[object, dict[str, Detection]] = defaultdict(dict)
        """The latest sightings that another may follow, by source and by track or label."""
        self._contrasts: dict[str, list[float] | None] = {}
        self._taught: dict[str, Examples] = {}

    def add(self, message: Message) -> None:
        if len(self._waiting) == MAX_WAITING:
            self._problems["older"] = OLDER
        self._waiting.append(message)

    def card(self, key: str) -> dict[str, Any] | None:
        with self._lock:
            if key not in self._objects:
                return None
            look, seen = self._look(key), self._objects[key][2]
        named = "score", "lat", "lon", "error_m", "x", "y", "source", "method", "track", "seq"
        facts = {name: getattr(seen, name) for name in named} | (seen.details or {})
        values = look.get("values", {}) if look else {}
        return {"looks": [look] if look else [], "facts": facts | values}

    def _find(self, key: str) -> Row | None:
        return self._rows.get(self._owners.get(int(key), key) if key.isdecimal() else "")

    def _look(self, key: str) -> dict[str, Any] | None:
        first_ns, seqs, _ = self._objects[key]
        return self.evidence.look(first_ns, [int(key), *seqs])

    def _catch_up(self) -> None:
        past, self._past = self._logged(*self._past), ({}, 0)
        news = (self._waiting.popleft() for _ in range(len(self._waiting)))
        for number, message in enumerate(chain(past, news)):
            if isinstance(message, Detection):
                self._see(message, number >= len(past))
            else:
                self._revision += 1
                self._events.append((self._revision, message))

    def _logged(self, sizes: dict[Path, int], last_place: int) -> list[Message]:
        lines, room = self.evidence.places(last_place) if last_place else [], MAX_LOG_BYTES
        for path, size in reversed(sizes.items()):
            with suppress(OSError), path.open("rb") as file:
                lines += file.read(size).splitlines() if room > 0 else []
            room -= size
        messages = sorted(_decoded(lines), key=lambda each: each.time_ns)
        pauses = np.flatnonzero(np.diff([each.time_ns for each in messages]) > NEW_FLIGHT_NS)
        if len(pauses) or room < 0:
            self._problems["older"] = OLDER
        return messages[pauses[-1] + 1 if len(pauses) else 0 :]

    def _see(self, seen: Detection, now: bool) -> None:
        """Only a detection of this run, which is `now`, has a box in its pictures."""
        recent = self._open[seen.source, seen.label if seen.track is None else seen.track]
        key = next((k for k, last in recent.items() if _follows(last, seen)), str(seen.seq))
        recent.pop(key, None)
        recent[key] = seen
        if len(recent) > 64:
            del recent[next(iter(recent))]
        first_ns, seqs, _ = self._objects.get(key) or (seen.time_ns, deque(maxlen=KEPT_SEQS), seen)
        seqs.append(seen.seq)
        self._objects[key], self._owners[seen.seq] = (first_ns, seqs, seen), key
        kind = "optic" if (seen.details or {}).get("cat_eye") else ""
        row = {name: getattr(seen, name) for name in SHOWN} | {
            "id": key,
            "name": f"#{key}",
            "score": sigmas_of(seen),
            "tier": "review" if is_review(seen) else "detection",
            "kind": "unclassified" if seen.label == "unclassified" else kind,
            "now": now,
            "extra": first_ns,
        }
        self._put(row)
        if len(self._owners) > 2 * MAX_ROWS:
            self._forget_older()

    def _forget_older(self) -> None:
        self._problems["older"], self._owners = OLDER, dict([*self._owners.items()][-MAX_ROWS:])
        self._open.clear()
        for key in self._rows.keys() - {*self._owners.values(), *self._verdicts}:
            del self._rows[key], self._changed[key], self._objects[key]
            self._contrasts.pop(key, None)

    def _news(self, after: int) -> dict[str, Any]:
        fresh = takewhile(lambda event: event[0] > after, reversed(self._events))
        return {"events": [message for _, message in fresh][::-1]}

    def _rerank(self) -> None:
        """The rows of each source that has a contrast for something judged."""
        if not (self._verdicts or self._taught):
            return
        self._catch_up()
        examples: dict[str, Examples] = {source: [] for source in self._taught}
        for key, said in self._verdicts.items():
            if said["verdict"] in ("true", "false") and (contrast := self._contrast(key)):
                own = examples.setdefault(self._rows[key]["source"], [])
                own.append((said["verdict"] == "true", contrast))
        for source, taught in examples.items():
            keys = [k for k, r in self._rows.items() if r["source"] == source and self._contrast(k)]
            seen = (self._objects[key][2] for key in keys)
            before = np.array([(d.details or {}).get("sigmas_before", sigmas_of(d)) for d in seen])
            contrasts = np.array([self._contrasts[key] for key in keys])
            true = np.array([is_true for is_true, _ in taught], bool)
            values = np.reshape([contrast for _, contrast in taught], (-1, BINS))
            for key, sigmas in zip(keys, learnt(before, contrasts, values, true)[0], strict=True):
                self._rows[key]["score"] = float(sigmas)
            if self._teach and taught != self._taught.get(source):
                self._teach(source, taught[-MAX_EXAMPLES:])
            self._taught[source] = taught

    def _contrast(self, key: str) -> list[float] | None:
        if key not in self._contrasts and key in self._objects and (look := self._look(key)):
            self._contrasts[key] = look.get("contrast")
        return self._contrasts.get(key)


def _decoded(lines: list[bytes]) -> Iterator[Message]:
    for line in lines:
        with suppress(InputError):  # a torn line
            yield wire.decode([b"", line])


def _follows(last: Detection, seen: Detection) -> bool:
    """Along a track; or else still in the same place, in a later frame and on the ground."""
    soon = 0 <= seen.time_ns - last.time_ns < SAME_OBJECT_NS
    if not soon or (seen.frame or 0) <= (last.frame or 0):
        return False
    x0, y0, x1, y1 = last.box
    x, y = (seen.box[0] + seen.box[2]) / 2, (seen.box[1] + seen.box[3]) / 2  # the peak wanders
    moved_m = 111_000 * dist((seen.lon or 0, seen.lat or 0), (last.lon or 0, last.lat or 0))
    return seen.track is not None or (x0 <= x <= x1 and y0 <= y <= y1 and moved_m <= 0.5)
