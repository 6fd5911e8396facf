"""The one place that decides whether lasers may fire."""

import logging
import time
from collections.abc import Callable
from threading import Lock
from typing import Any

from prismd.errors import InputError

log = logging.getLogger(__name__)

MAX_ARMED_S = 3600.0
LEASE_S = 0.5
"""A lease is this long at most, so emission ends well within a second of the last one."""
STALL_S = 3.0
"""This long after the arming or the last lease with no other, a process has stood still."""


def _since_boot() -> float:
    """Unlike `time.monotonic`, this goes on while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Arming:
    """Starts disarmed, and only `arm` changes that. Any thread may call any method."""

    def __init__(self, clock: Callable[[], float] = _since_boot) -> None:
        self._clock = clock
        self._lock = Lock()
        self._until: float | None = None
        self._last_heard = 0.0
        self._reason = "not armed since the daemon started"

    def arm(self, seconds: float) -> None:
        """For an operator's command alone. It replaces any time that was left."""
        if not 0 < seconds <= MAX_ARMED_S:
            raise InputError(f"arm for more than 0 and at most {MAX_ARMED_S:g} s, not {seconds:g}")
        log.warning("lasers ARMED for %g s", seconds)
        with self._lock:
            self._last_heard = self._clock()
            self._until = self._last_heard + seconds

    def disarm(self, reason: str) -> None:
        """If already disarmed, the first reason stands."""
        with self._lock:
            was_armed, self._until = self._until is not None, None
            if was_armed:
                self._reason = reason
        if was_armed:
            log.warning("lasers disarmed: %s", reason)

    def lease(self) -> float:
        """Seconds of emission allowed from now; 0 when disarmed."""
        left = self._remaining(leasing=True)
        return min(left, LEASE_S)

    def status(self) -> dict[str, Any]:
        left = self._remaining(leasing=False)
        return {"armed": left > 0, "remaining_s": left, "reason": "" if left else self._reason}

    def _remaining(self, leasing: bool) -> float:
        with self._lock:
            now = self._clock()
            if self._until is None:
                return 0.0
            if now >= self._until:
                reason = "the armed time ran out"
            elif now - self._last_heard > STALL_S:
                reason = f"the driver or the daemon stood still for over {STALL_S:g} s"
            else:
                if leasing:
                    self._last_heard = now
                return self._until - now
            self._until, self._reason = None, reason
        log.warning("lasers disarmed: %s", reason)
        return 0.0
