"""A socket that answers requests: its owner's on this machine, and a key holder's over TCP."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Event, Thread

import zmq

from prismd import bus
from prismd.daemon import instance
from prismd.daemon.state import DaemonState
from prismd.keys import as_rig


@contextmanager
def answering(
    daemon: DaemonState, name: str, step: Callable[[bus.Socket], None], **options: int
) -> Iterator[None]:
    """A thread repeats `step`, which must return soon. `name` is its file and its remote key."""
    path, remote, closing = daemon.place.folder / name, daemon.rig.remote, Event()

    def serve() -> None:
        while not closing.is_set():
            step(socket)

    with instance.listening(zmq.ROUTER, path, **options) as socket, ExitStack() as stack:
        if remote and (endpoint := getattr(remote, name)):
            stack.enter_context(as_rig(socket, remote.keys))
            bus.bind(socket, endpoint)
        (thread := Thread(target=serve, name=name, daemon=True)).start()
        stack.callback(thread.join)
        stack.callback(closing.set)
        yield
