"""The inside of a driver's process: run the driver and push its messages onto the frame bus.

Standard input brings its setup as a line of JSON, then a line that says to begin, then a line for
each change of the driver's settings. It closes when the daemon has finished with it or has died.
"""

import json
import os
import signal
import socket as sockets
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from threading import Event, Thread
from typing import Any

import msgspec
import zmq

from prismd import bus
from prismd.daemon.hosting.frame_bus import Sender
from prismd.daemon.hosting.frame_pool import SharedFramePool
from prismd.daemon.hosting.lease import LeaseClient
from prismd.daemon.instance import short_path
from prismd.daemon.systemd import log_to_stderr
from prismd.drivers.bookmark import Bookmark, Resumable
from prismd.drivers.driver import IDLE_S, Driver
from prismd.errors import InputError, explain
from prismd.messages import State
from prismd.settings import validated

ORPHAN_GRACE_S = 0.5
CHANGED = "settings changed"
"""The name of the `State` that answers a change."""


class HostLink(LeaseClient):
    def __init__(self, setup: dict[str, Any], sender: Sender) -> None:
        super().__init__(sockets.socket(fileno=setup["line"]))
        self.source: str = setup["source"]
        self.first_seq: int = setup["first_seq"]
        self.stop = Event()
        self.changes: deque[bytes] = deque()
        self._sender = sender

    def take_changes(self, apply: Callable[[Driver], None]) -> None:
        while self.changes:
            answer = {"error": ""}
            try:
                apply(validated(Driver, json.loads(self.changes.popleft())))
            except InputError as error:
                answer["error"] = explain(error)
            self._sender.send(State(source=self.source, time_ns=0, name=CHANGED, values=answer))

    def wait(self, seconds: float) -> bool:
        while seconds > IDLE_S and not self.stop.wait(IDLE_S):
            seconds -= IDLE_S
            self._sender.notify()
        return not self.stop.wait(seconds)


def _follow_daemon(link: HostLink, begin: Event, released: Event) -> None:
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
        for line in stdin:
            if begin.is_set():
                link.changes.append(line)
            begin.set()
    link.stop.set()
    released.set()
    time.sleep(ORPHAN_GRACE_S)
    os._exit(1)


def main() -> None:
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
        setup = json.loads(stdin.readline() or sys.exit(1))
    log_to_stderr(setup["source"])
    path, queue = Path(setup["socket"]), {"sndhwm": setup["depth"], "sndbuf": 4 << 20}
    with short_path(path.parent) as folder, bus.opened(zmq.PUSH, **queue) as socket:
        bus.connect(socket, f"ipc://{folder / path.name}")
        sender = Sender(socket, SharedFramePool(setup["pool"]))
        link = HostLink(setup, sender)
        begin, released = Event(), Event()
        # From a thread, since the interrupted code may hold the event's lock.
        signal.signal(signal.SIGTERM, lambda *_: Thread(target=link.stop.set).start())
        Thread(target=_follow_daemon, args=(link, begin, released), daemon=True).start()
        try:
            driver = validated(Driver, setup["driver"])
            sender.can_wait = driver.can_wait
            while not begin.wait(0.05):
                if released.is_set():
                    return
            bookmark = msgspec.convert(setup["bookmark"], Bookmark)
            if isinstance(driver, Resumable):
                messages = driver.resume(link, bookmark)
            else:
                messages = driver.messages(link)
            with closing(messages):
                for message in messages:
                    sender.send(message)
            sender.notify("stopped" if link.stop.is_set() else "end")
        except Exception as error:
            sender.notify("refused" if isinstance(error, InputError) else "failed", explain(error))
        released.wait()  # ZMQ would discard whatever the daemon has not yet read


if __name__ == "__main__":
    main()
