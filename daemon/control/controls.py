"""What an operator can ask of a running daemon."""

import logging
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Lock
from typing import Any

from msgspec.structs import replace

from prismd.daemon.control import recordings, requests
from prismd.daemon.control.changes import change
from prismd.daemon.control.saved_commands import SavedCommands
from prismd.daemon.recording.bundle import readable
from prismd.daemon.state import DaemonState
from prismd.errors import InputError
from prismd.web.board import Board

log = logging.getLogger(__name__)

FRESH_S = 3.0
"""An order to arm that took longer to arrive may have been given up on, and is refused."""
SETTLE_S = 3.0
"""How long an answer waits for the stages to reach an order."""


class Controls:
    def __init__(self, daemon: DaemonState) -> None:
        self._daemon = daemon
        self._saved: SavedCommands
        self._setting = Lock()
        self.board: Board | None = None

    def answer(self, request: requests.Request) -> dict[str, Any]:
        daemon = self._daemon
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
                return self._note_recording(str(recordings.start(daemon, request.path).folder))
            case requests.StopRecording():
                recordings.stop(daemon)
                return self._note_recording(None)

    def resume(self) -> None:
        """Take up the orders of a daemon that died, before the first frame."""
        daemon = self._daemon
        configured = {name: [b.settings for b in p.bundles] for name, p in daemon.pipelines.items()}
        self._saved = SavedCommands(daemon.place.folder, configured)
        commands = self._saved.commands
        try:
            if commands.recording and not daemon.recorder.active:
                session = recordings.new_session(daemon, Path(commands.recording), one_file=False)
                recordings.from_start(daemon, session)
                session.report()
            for request in commands.changes:
                log.warning(
                    "the daemon died after a change of %s, which is made again",
                    ", ".join(request.values),
                )
                change(daemon, request, None)
        except InputError as error:
            log.error("the last run's change is left out: %s", error)

    def _arm(self, request: requests.Arm) -> dict[str, Any]:
        daemon = self._daemon
        if not daemon.emitters:
            raise InputError("this rig has no laser to arm")
        if not 0 <= daemon.status()["uptime_s"] - request.uptime_s < FRESH_S:
            raise InputError("the order to arm took too long to arrive; give it again")
        daemon.arming.arm(request.seconds)
        return daemon.arming.status()

    def _set(self, request: requests.Set) -> dict[str, Any]:
        outcome: SimpleQueue[str] = SimpleQueue()
        pipeline, index = change(self._daemon, request, outcome.put)
        try:
            if error := outcome.get(timeout=SETTLE_S):
                raise InputError(f"{error}; nothing has changed")
            applied = True
        except Empty:
            applied = False
        changes = self._saved.commands.changes
        if changes and replace(changes[-1], values=[*changes[-1].values]) == replace(
            request, values=[*request.values]
        ):
            changes.pop()
        changes.append(request)
        self._saved.save()
        now = readable(pipeline.bundles[index].settings)
        return {"source": pipeline.name, "stage": index, "settings": now, "applied": applied}

    def _note_recording(self, folder: str | None) -> dict[str, Any]:
        self._saved.commands.recording = folder
        self._saved.save()
        return self._daemon.recorder.status()
