"""A driver's line to the daemon's `Arming`, which no frame can queue in front of."""

import json
import socket
import time
from contextlib import suppress
from threading import Lock

from prismd.daemon.arming import Arming

ANSWER_S = 0.2
MAX_BYTES = 8_192


class LeaseClient:
    """The driver's end."""

    def __init__(self, line: socket.socket) -> None:
        self._line, self._lock, self._number = line, Lock(), 0
        self._reason: str | None = None
        """Goes with every request until the daemon has been heard to act on it."""

    def lease(self) -> float:
        return self._ask(None)

    def disarm(self, reason: str) -> None:
        self._ask(reason[:500] or "the driver asked")

    def _ask(self, reason: str | None) -> float:
        deadline = time.monotonic() + ANSWER_S
        with self._lock, suppress(OSError, ValueError):
            self._number += 1
            self._reason = self._reason or reason
            self._line.settimeout(ANSWER_S / 2)
            self._line.send(json.dumps([self._number, self._reason]).encode())
            while (left := deadline - time.monotonic()) > 0:
                self._line.settimeout(left)
                number, seconds = json.loads(self._line.recv(MAX_BYTES))
                if number == self._number:  # any other is a late answer to an earlier request
                    self._reason = None
                    return float(seconds) if time.monotonic() <= deadline else 0.0
        return 0.0


def answer(line: socket.socket, source: str, arming: Arming) -> None:
    """The daemon's end. It returns when the driver's process has gone."""
    with line, suppress(OSError, ValueError, TypeError):
        while request := line.recv(MAX_BYTES):
            number, reason = json.loads(request)
            if reason:
                arming.disarm(f"{source}: {reason}")
            line.send(json.dumps([number, 0 if reason else arming.lease()]).encode())
