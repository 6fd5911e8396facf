"""An operator's commands, kept so that a daemon that dies comes back as it was.

They lie in the daemon's runtime folder, which an orderly stop and a reboot both empty.
"""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path

import msgspec

from prismd import wire
from prismd.daemon import instance
from prismd.daemon.control import requests
from prismd.errors import explain
from prismd.formats.writing import write_atomically

log = logging.getLogger(__name__)


class Commands(msgspec.Struct):
    config: str
    """A digest of the stages that they were given for."""
    changes: list[requests.Set] = []
    recording: str | None = None
    """The folder of a recording that was begun by command."""


class SavedCommands:
    def __init__(self, folder: Path, configured: object) -> None:
        self._path = folder / instance.COMMANDS
        self.commands = Commands(hashlib.sha256(wire.json(configured)).hexdigest())
        with suppress(OSError, ValueError):
            kept = msgspec.msgpack.decode(self._path.read_bytes(), type=Commands)
            if kept.config == self.commands.config:
                self.commands = kept
            else:
                log.warning("the config has changed, so the last run's commands are left out")

    def save(self) -> None:
        try:
            write_atomically(self._path, msgspec.msgpack.encode(self.commands))
        except OSError as error:
            log.error("this command will not outlast a crash: %s", explain(error))
