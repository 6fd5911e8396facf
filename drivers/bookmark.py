"""How a driver that reads files keeps its place across restarts.

It yields a `State` named `bookmark`, whose values say where it is. The daemon keeps the latest, and
counts the frames that follow. A new process of the driver gets back the place after the last frame
that arrived, and a new daemon the place after the last that was examined.
"""

from collections.abc import Generator
from typing import Any, Protocol, runtime_checkable

import msgspec

from prismd.drivers.driver import Link
from prismd.messages import Message

STATE_NAME = "bookmark"


class Bookmark(msgspec.Struct, frozen=True):
    values: dict[str, Any] = {}
    frames_since: int = 0


@runtime_checkable
class Resumable(Protocol):
    def resume(self, link: Link, bookmark: Bookmark) -> Generator[Message, None, None]:
        """Called in place of `Driver.messages`. The very first bookmark is empty."""
