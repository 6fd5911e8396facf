"""What an operator can ask of a running daemon."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Lock
from typing import Any

import msgspec

from prismd import wire
from prismd.daemon import instance
from prismd.daemon.control import recordings, requests
from prismd.daemon.control.changes import change
from prismd.daemon.state import DaemonState
from prismd.errors import InputError, explain
from prismd.formats.writing import write_atomically
from prismd.web.board import Board

log = logging.getLogger(__name__)

FRESH_S = 3.0
"""An order to arm that took longer to arrive may have been given up on, and is refused."""
SETTLE_S = 3.0
"""How long an answer waits for the stages to reach an order."""


class _Commands(msgspec.Struct):
    """Kept in the runtime folder, which an orderly stop and a reboot both empty."""

    config: str
    """A digest of the stages that they were given for."""
    changes: list[requests.Set] = []
    recording: str | None = None
    """The folder of a recording that was begun by command."""


class Controls:
    def __init__(self, daemon: DaemonState) -> None:
        self.daemon, self._setting, self._commands = daemon, Lock(), _Commands("")
        self._file = daemon.place.folder / instance.COMMANDS
        self.board: Board | None = None

    def answer(self, request: requests.Request) -> dict[str, Any]:
        daemon = self.daemon
        if isinstance(request, requests.Status):
            return daemon.status()
        if isinstance(request, requests.Disarm):
            daemon.arming.disarm("an operator disarmed them")
            return daemon.arming.status()
        if not daemon.ready or daemon.stop.is_set():
            raise InputError("the daemon is starting or stopping; `prismd ctl status` says when")
        match request:
            case requests.Arm():
                return self._arm(request)
            case requests.Set():
                with self._setting:  # the page's verdicts come on threads of their own
                    return self._set(request)
            case requests.Verdict(seq, verdict, note, who) if self.board:
                return self.board.judge(str(seq), verdict, note, who)
            case requests.View() if daemon.operator_address:
                return {"address": daemon.operator_address}
            case requests.Verdict() | requests.View():
                raise InputError("this daemon has no live view, which verdicts need")
            case requests.StartRecording():
                self._commands.recording = str(recordings.start(daemon, request.path).folder)
            case requests.StopRecording():
                recordings.stop(daemon)
                self._commands.recording = None
        self._save()
        return daemon.recorder.status()

    def resume(self) -> None:
        """Take up the orders of a daemon that died, before the first frame."""
        daemon = self.daemon
        configured = {name: [b.settings for b in p.bundles] for name, p in daemon.pipelines.items()}
        commands = _Commands(hashlib.sha256(wire.json(configured)).hexdigest())
        with suppress(OSError, ValueError):
            kept = msgspec.msgpack.decode(self._file.read_bytes(), type=_Commands)
            if kept.config == commands.config:
                commands = kept
            else:
                log.warning("the config has changed, so the last run's commands are left out")
        self._commands = commands
        try:
            if commands.recording and not daemon.recorder.active:
                session = recordings.new_session(daemon, Path(commands.recording), one_file=False)
                recordings.from_start(daemon, session)
                session.report()
            for request in commands.changes:
                keys = ", ".join(request.values)
                log.warning("the daemon died after a change of %s, which is made again", keys)
                change(daemon, request, None)
        except InputError as error:
            log.error("the last run's change is left out: %s", error)

    def _arm(self, request: requests.Arm) -> dict[str, Any]:
        daemon = self.daemon
        if not daemon.emitters:
            raise InputError("this rig has no laser to arm")
        if not 0 <= daemon.status()["uptime_s"] - request.uptime_s < FRESH_S:
            raise InputError("the order to arm took too long to arrive; give it again")
        daemon.arming.arm(request.seconds)
        return daemon.arming.status()

    def _set(self, request: requests.Set) -> dict[str, Any]:
        outcome: SimpleQueue[str] = SimpleQueue()
        changed = change(self.daemon, request, outcome.put)
        try:
            if error := outcome.get(timeout=SETTLE_S):
                raise InputError(f"{error}; nothing has changed")
            applied = True
        except Empty:
            applied = False
        changes = self._commands.changes
        if changes and _subject(changes[-1]) == _subject(request):
            changes.pop()
        changes.append(request)
        self._save()
        return changed | {"applied": applied}

    def _save(self) -> None:
        """So that a daemon that dies comes back as it was."""
        try:
            write_atomically(self._file, msgspec.msgpack.encode(self._commands))
        except OSError as error:
            log.error("this command will not outlast a crash: %s", explain(error))


def _subject(request: requests.Set) -> object:
    return [*request.values], request.files, request.source, request.stage
