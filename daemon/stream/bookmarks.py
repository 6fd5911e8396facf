"""How far each source's files have been examined, kept beside the log for the next run."""

import logging
from collections.abc import Iterable
from pathlib import Path

import msgspec

from prismd.drivers.bookmark import Bookmark
from prismd.errors import explain
from prismd.formats.writing import write_atomically
from prismd.messages import Message

log = logging.getLogger(__name__)


class SavedBookmarks:
    def __init__(self, folder: Path) -> None:
        self._path, self.error = folder / "bookmarks.json", ""
        self._saved: dict[str, Bookmark] = {}
        try:
            self._saved = msgspec.json.decode(self._path.read_bytes(), type=dict[str, Bookmark])
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, ValueError, RecursionError):
            log.warning("%s is unreadable, so followed files are examined again", self._path)
        self.examined = dict(self._saved)

    def reach(self, source: str, bookmark: Bookmark) -> Iterable[Message]:
        """A task for the stages' thread, which comes to it after the frames that it counts."""
        self.examined[source] = bookmark
        return ()

    def save(self, examined: dict[str, Bookmark]) -> None:
        bookmarks = self._saved | {name: each for name, each in examined.items() if each.values}
        if bookmarks == self._saved:
            return
        try:
            write_atomically(self._path, msgspec.json.encode(bookmarks), durable=True)
            self._saved, self.error = bookmarks, ""
        except OSError as error:
            self.error = f"a restart will examine followed files again: {explain(error)}"
