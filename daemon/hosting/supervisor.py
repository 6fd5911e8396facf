"""Keeping one source's driver running."""

import logging
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from threading import Event

from msgspec import to_builtins

from prismd.daemon.arming import Arming
from prismd.daemon.hosting.host import CHANGED
from prismd.daemon.hosting.process import DriverFailedError, DriverProcess
from prismd.daemon.stream.router import InputRouter
from prismd.drivers.bookmark import STATE_NAME, Bookmark
from prismd.drivers.driver import Driver
from prismd.errors import InputError, explain
from prismd.messages import Frame, State

log = logging.getLogger(__name__)

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.1, 5.0
STEADY_S = 1.0
"""A driver that has worked for this long starts again from the first pause."""
REPLAY_RESTARTS = 3


class Supervisor:
    """Each failure disarms the lasers and becomes a gap, and a new process follows."""

    def __init__(
        self,
        source: str,
        driver: Driver,
        router: InputRouter,
        arming: Arming,
        socket: Path,
        live: bool,
        bookmark: Bookmark,
    ) -> None:
        self.bookmark = bookmark
        """The driver's place, after the last frame that was queued."""
        self.state, self.restarts, self.error = "starting", 0, ""
        self._source, self.driver, self._router = source, driver, router
        self._arming, self._socket, self._live = arming, socket, live
        self._working_since: float | None = None
        self._had_frames = False
        self.changes: deque[tuple[Driver, Callable[[str], None] | None]] = deque()
        """Settings that the driver has yet to take, each with whom to tell of its error, or ""."""
        self._process: DriverProcess | None = self._spawn()

    @property
    def pid(self) -> int | None:
        return process.pid if (process := self._process) else None

    def run(self, stop: Event) -> None:
        """Until the driver ends or `stop` is set. `InputError` says that a restart won't help."""
        pause = FIRST_PAUSE_S
        while True:
            try:
                self._listen(stop)
                return
            except DriverFailedError as error:
                if self._is_hopeless(error):
                    self.state = "failed"
                    raise InputError(f"{self._source}: {error}") from None
            if self._working_since and time.monotonic() - self._working_since >= STEADY_S:
                pause = FIRST_PAUSE_S
            if stop.wait(pause):
                return
            pause, self._working_since = min(2 * pause, LONGEST_PAUSE_S), None
            self.restarts += 1
            self._arming.disarm(f"the driver of {self._source} was restarted")

    def close(self) -> None:
        if process := self._process:
            process.close()
        self._process = None

    def _spawn(self) -> DriverProcess:
        setup = {"source": self._source, "bookmark": to_builtins(self.bookmark)}
        setup["first_seq"] = self._router.expected[self._source]
        return DriverProcess(self.driver, self._socket, self._arming, setup)

    def _listen(self, stop: Event) -> None:
        try:
            self._forward(stop)
            self.state = "ended"
        except DriverFailedError as error:
            self._arming.disarm(f"{self._source}: {error}")
            # One gap stands for an outage, however many attempts it takes to end it.
            if self._working_since or str(error) != self.error:
                self._router.report_loss(self._source, str(error))
            self.state, self.error = "restarting", str(error)
            raise
        finally:
            if self.driver.emits:
                self._arming.disarm(f"the driver of {self._source} has ended")
            self.close()

    def _forward(self, stop: Event) -> None:
        try:
            process = self._process = self._process or self._spawn()
        except OSError as error:
            raise DriverFailedError(f"cannot start the driver: {explain(error)}") from None
        asked = False
        for message in process.messages(stop):
            if isinstance(message, State) and message.name == CHANGED:
                asked = False
                self._answer(process, message.values["error"])
                continue
            if self.changes and not asked:
                asked = True
                process.change(self.changes[0][0])
            if isinstance(message, InputError):
                self._router.report_loss(self._source, f"the driver sent an {message}")
                continue
            if not self._working_since:
                self.state, self._working_since = "running", time.monotonic()
                if self.restarts:
                    log.info("%s: the driver is back", self._source)
            if isinstance(message, State) and message.name == STATE_NAME:
                self.bookmark = Bookmark(message.values)
                continue
            self._router.receive(self._source, message)
            if isinstance(message, Frame):
                self._had_frames = True
                self.bookmark = Bookmark(self.bookmark.values, self.bookmark.frames_since + 1)

    def _answer(self, process: DriverProcess, error: str) -> None:
        """Only settings that the device took outlast a restart."""
        driver, done = self.changes[0]
        if error:
            log.error("%s: %s; its settings stay as they were", self._source, error)
        else:
            self.driver = process.driver = driver
        self.changes.popleft()
        if done:
            done(error)

    def _is_hopeless(self, error: DriverFailedError) -> bool:
        if not self._live:
            return bool(error.ending) or self.restarts >= REPLAY_RESTARTS
        # A device may be plugged in yet, but files that were wrong from the start will stay so.
        return error.ending == "refused" and self.driver.can_wait and not self._had_frames
