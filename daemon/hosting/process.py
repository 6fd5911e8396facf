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

import msgspec
import zmq

from prismd import bus
from prismd.daemon.arming import Arming
from prismd.daemon.hosting import batches, frame_pool, host, lease
from prismd.daemon.instance import short_path
from prismd.drivers.bookmark import Bookmark
from prismd.drivers.driver import Driver
from prismd.errors import InputError
from prismd.messages import Message

POLL_S = 0.1
STOP_GRACE_S = 5.0


class DriverFailedError(Exception):
    """The driver hung, or its process died."""


class DriverRaisedError(DriverFailedError):
    """The driver raised an error."""


class DriverRefusedError(DriverRaisedError):
    """The driver raised `InputError`."""


class DriverProcess:
    """It loads at once, and opens its device when `messages` is called."""

    def __init__(
        self,
        source: str,
        driver: Driver,
        first_seq: int,
        bookmark: Bookmark,
        path: Path,
        arming: Arming,
    ) -> None:
        self.driver = driver
        with ExitStack() as stack, ExitStack() as handed_over:
            folder = stack.enter_context(short_path(path.parent))
            context = stack.enter_context(zmq.Context())
            self._socket = stack.enter_context(context.socket(zmq.PULL))
            self._socket.rcvhwm, self._socket.rcvtimeo = batches.DEPTH, int(1000 * POLL_S)
            endpoint = f"ipc://{folder / path.name}"
            bus.bind(self._socket, endpoint)
            path.chmod(0o600)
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
                pass_fds=(int(folder.name), memory, theirs.fileno()),
            )
            stack.callback(self._end)
            setup = {"source": source, "first_seq": first_seq, "endpoint": endpoint}
            setup |= {
                "pool": memory,
                "line": theirs.fileno(),
                "bookmark": msgspec.to_builtins(bookmark),
            }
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
                batch, messages = batches.receive(self._socket, self._pool)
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
            yield from messages
            if batch.items:
                patience = self.driver.silence_s
            if batch.ending == "failed":
                raise DriverRaisedError(batch.cause)
            if batch.ending == "refused":
                raise DriverRefusedError(batch.cause)
            if batch.ending == "stopped" and not stop.wait(POLL_S):
                raise DriverFailedError("the driver was terminated")
            if batch.ending:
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
