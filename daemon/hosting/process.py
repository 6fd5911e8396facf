"""A driver's process, seen from the daemon."""

import json
import os
import signal
import socket as sockets
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Event, Thread
from typing import Any

import zmq

from prismd.daemon.arming import Arming
from prismd.daemon.hosting import frame_bus, frame_pool, host, lease
from prismd.daemon.instance import listening
from prismd.drivers.driver import Driver
from prismd.errors import InputError
from prismd.messages import Message

POLL_S = 0.1
STOP_GRACE_S = 5.0


class DriverFailedError(Exception):
    def __init__(self, cause: str, ending: frame_bus.Ending | None = None) -> None:
        """There is an `ending` if the driver raised an error, and none if it hung or died."""
        super().__init__(cause)
        self.ending = ending


class DriverProcess:
    """It loads at once, and opens its device when `messages` is called."""

    def __init__(self, driver: Driver, path: Path, arming: Arming, setup: dict[str, Any]) -> None:
        """`path` is for its socket. `setup` has its `source`, `first_seq` and `bookmark`."""
        self.driver, source = driver, setup["source"]
        depth = frame_bus.FILE_DEPTH if driver.can_wait else frame_bus.LIVE_DEPTH
        with ExitStack() as stack, ExitStack() as handed_over:
            self._socket = stack.enter_context(listening(zmq.PULL, path, rcvhwm=depth))
            self._socket.rcvtimeo = int(1000 * POLL_S)
            memory = frame_pool.create()
            handed_over.callback(os.close, memory)
            self._pool = frame_pool.SharedFramePool(memory)
            ours, theirs = sockets.socketpair(type=sockets.SOCK_SEQPACKET)
            handed_over.enter_context(theirs)
            Thread(target=lease.answer, args=(ours, source, arming), daemon=True).start()
            # Its own group keeps Ctrl-C from it, so that the daemon stops things in order.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", host.__name__],
                stdin=subprocess.PIPE,
                process_group=0,
                pass_fds=(memory, theirs.fileno()),
            )
            stack.callback(self._end)
            setup |= {"socket": str(path), "depth": depth, "pool": memory, "line": theirs.fileno()}
            self._tell(json.dumps(setup | {"driver": driver.model_dump(mode="json")}))
            self.pid, self.close = self._process.pid, stack.pop_all().close

    def messages(self, stop: Event) -> Iterator[Message | InputError]:
        """Yield until the driver ends or has obeyed `stop`. An unreadable message is an error."""
        self._tell("")
        stopping, patience, silent = False, self.driver.startup_s, 0.0
        while True:
            if stop.is_set() and not stopping:
                stopping, silent, patience = True, 0, self.driver.silence_s
                self._process.terminate()
                deadline = time.monotonic() + patience + STOP_GRACE_S
            if stopping and not self.driver.can_wait and time.monotonic() > deadline:
                raise DriverFailedError("the driver did not stop when told to")
            try:
                sent = frame_bus.receive(self._socket, self._pool)
            except zmq.Again:
                silent += POLL_S  # not by the clock, which runs on while the daemon stands still
                if silent > patience:
                    raise DriverFailedError(f"the driver hung for {patience:g} s") from None
                if (status := self._process.poll()) is None or self._socket.poll(50):
                    continue
                if stopping and status == -signal.SIGTERM:  # it had not started yet
                    return
                how = signal.strsignal(-status) if status < 0 else f"status {status}"
                raise DriverFailedError(f"the driver died ({how})") from None
            silent = 0
            if not isinstance(sent, frame_bus.Notice):
                patience = self.driver.silence_s
                yield sent
            elif sent.ending in ("failed", "refused"):
                raise DriverFailedError(sent.cause, sent.ending)
            elif sent.ending == "stopped" and not stop.wait(POLL_S):
                raise DriverFailedError("the driver was terminated")
            elif sent.ending:
                return

    def change(self, driver: Driver) -> None:
        """It answers with a `State` named `host.CHANGED`."""
        self._tell(driver.model_dump_json())

    def _tell(self, line: str) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # its death is noticed when it is listened to
            self._process.stdin.write(line.encode() + b"\n")
            self._process.stdin.flush()

    def _end(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(host.ORPHAN_GRACE_S)
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):  # the kernel may hold it in a device's driver
            self._process.wait(1)
