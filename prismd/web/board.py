"""What the page lists, whether of a rig or of a survey: objects, their ranks and their verdicts."""

import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from math import inf
from pathlib import Path
from threading import Event, RLock, Thread
from typing import Any

from prismd.errors import InputError, explain
from prismd.formats.places import Row
from prismd.formats.verdicts import read_verdicts, save_verdicts, verdict_on

log = logging.getLogger(__name__)

FOLLOW_S, OPEN_S = 0.5, 3.0


class Board:
    """A viewer says which revision it has, and gets only what has changed since."""

    def __init__(self, verdicts: Path | None) -> None:
        """Without a file for them, there are no verdicts."""
        self.path, self._lock = verdicts, RLock()
        self.shown_at = -inf
        """When a page last asked, rather than some other program."""
        self._clear()

    @property
    def is_open(self) -> bool:
        return time.monotonic() < self.shown_at + OPEN_S

    def _clear(self) -> None:
        self._run, self._revision, self._ranked = secrets.token_hex(4), 0, 0
        self._rows: dict[str, Row] = {}
        self._changed: dict[str, int] = {}
        """The revision of each row, in rising order."""
        self._verdicts: dict[str, Row] = {}
        self._version: object = None
        self._problems: dict[str, str] = {}

    def state(self, run: str, after: int) -> dict[str, Any]:
        with self._lock:
            self._catch_up()
            after = after if run == self._run else -1
            fresh = takewhile(lambda key: self._changed[key] > after, reversed(self._changed))
            state = {
                "run": self._run,
                "revision": self._revision,
                "rows": [self._rows[key] for key in fresh][::-1],
                "problems": [*filter(None, self._problems.values())],
            }
            if self._ranked > after:
                ranks = {key: (row["score"], row["tier"]) for key, row in self._rows.items()}
                state |= {"verdicts": self._verdicts, "ranks": ranks if after >= 0 else {}}
            return state | self._news(after)

    def judge(self, key: str, verdict: str, note: str, who: str) -> Row:
        with self._lock:
            self._catch_up()
            if not (row := self._find(key)) or not self.path:
                raise InputError(f"there is no candidate {key[:40]!r} to judge")
            save_verdicts(self.path, {row["id"]: (said := verdict_on(row, verdict, note, who))})
            self._read_verdicts()
            return said

    @contextmanager
    def following(self) -> Iterator[None]:
        """Keep up with the file of verdicts, which people may edit."""
        done = Event()

        def follow() -> None:
            while True:
                last = done.is_set()
                try:
                    self._follow(last)
                    self._problems["file"] = ""
                except (InputError, OSError) as error:
                    if self._problems.get("file") != explain(error):
                        log.warning("%s", explain(error))
                    self._problems["file"] = explain(error)
                if last:
                    return
                done.wait(FOLLOW_S)

        (thread := Thread(target=follow, name="verdicts", daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def card(self, key: str) -> dict[str, Any] | None:
        """The `looks` at one object, and its `facts`."""
        raise NotImplementedError

    def ground(self, layer: str, box: list[float], zoom: float) -> dict[str, Any] | None:
        """A picture for the map, and the box that it covers."""
        return None

    def _put(self, row: Row) -> None:
        self._revision += 1
        self._rows[row["id"]] = row
        self._changed.pop(row["id"], None)
        self._changed[row["id"]] = self._revision

    def _find(self, key: str) -> Row | None:
        return self._rows.get(key)

    def _read_verdicts(self, again: bool = False) -> None:
        with self._lock:
            found = self.path.stat() if self.path and self.path.exists() else None
            version = found and (found.st_ino, found.st_mtime_ns, found.st_size)
            if again or version != self._version:
                self._verdicts = read_verdicts(self.path) if self.path and found else {}
                self._version = version
                self._rerank()
                self._ranked = self._revision = self._revision + 1

    def _follow(self, last: bool) -> None:
        self._read_verdicts()

    def _catch_up(self) -> None:
        """Put the rows that have come since."""

    def _news(self, after: int) -> dict[str, Any]:
        return {}

    def _rerank(self) -> None:
        raise NotImplementedError
