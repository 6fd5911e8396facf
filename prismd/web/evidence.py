"""What the page needs of a rig's past beyond its log: the detections' looks, and the swaths."""

import logging
import sqlite3
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from threading import Lock
from typing import Any

import msgspec

from prismd import wire
from prismd.messages import Detection, Message

log = logging.getLogger(__name__)

NAME = "view.sqlite"
KEPT = {"looks": 20_000, "places": 200_000}
TABLES = """
pragma journal_mode = wal; pragma synchronous = normal;
create table if not exists looks (seq, time_ns, body);
create index if not exists by_seq on looks (seq);
create table if not exists places (time_ns, body);
"""


class Evidence:
    """The log holds the results, so any failure here only costs pictures."""

    def __init__(self, folder: Path | None) -> None:
        self._lock, self._failed = Lock(), False
        self._added = {table: count() for table in KEPT}
        try:
            self._file = _opened(str(folder / NAME) if folder else "")
        except sqlite3.Error as error:
            log.warning("the page's pictures will not outlast this run: %s: %s", NAME, error)
            self._file = _opened("")

    def add_look(self, detection: Detection, look: dict[str, Any]) -> None:
        self._add("looks", detection.seq, detection.time_ns, wire.json(look))

    def add_place(self, message: Message) -> None:
        self._add("places", message.time_ns, wire.json(message))

    def look(self, first_ns: int, seqs: Sequence[int]) -> dict[str, Any] | None:
        """The latest that is kept of these detections."""
        own = "seq in (select value from json_each(?)) and time_ns >= ?"
        query = f"select body from looks where {own} order by rowid desc limit 1"
        found = self._run(query, wire.json(seqs).decode(), first_ns)
        return msgspec.json.decode(found[0][0]) if found else None

    def places(self, before: int) -> list[bytes]:
        return [body for (body,) in self._run("select body from places where rowid <= ?", before)]

    def last_place(self) -> int:
        return sum(each or 0 for (each,) in self._run("select max(rowid) from places"))

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def _add(self, table: str, *values: object) -> None:
        self._run(f"insert into {table} values ({', '.join('?' * len(values))})", *values)
        if not next(self._added[table]) % 256:
            self._run(f"delete from {table} where rowid <= last_insert_rowid() - {KEPT[table]}")

    def _run(self, query: str, *values: object) -> list[Any]:
        try:
            with self._lock:
                return self._file.execute(query, values).fetchall()
        except sqlite3.Error as error:
            if not self._failed:
                log.warning("the page is losing pictures: %s: %s", NAME, error)
            self._failed = True
            return []


def _opened(name: str) -> sqlite3.Connection:
    """No name gives a temporary file."""
    file = sqlite3.connect(name, isolation_level=None, check_same_thread=False)
    file.executescript(TABLES)
    return file
