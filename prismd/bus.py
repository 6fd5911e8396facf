"""ZMQ sockets, opened so that a bad address is one clear error."""

import socket as sockets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import zmq

from prismd.errors import InputError
from prismd.keys import as_station

DEFAULT_ENDPOINT = "tcp://127.0.0.1:7450"

Socket = zmq.Socket[bytes]


@contextmanager
def opened(kind: int, **options: int) -> Iterator[Socket]:
    """A socket in a context of its own. Unless told to `linger`, closing drops what is unsent."""
    with zmq.Context() as context, context.socket(kind) as socket:
        for name, value in {"linger": 0, **options}.items():
            setattr(socket, name, value)
        yield socket


def bind(socket: Socket, endpoint: str) -> None:
    # ZMQ would take an ipc path from its owner, or delete a file that is there.
    if endpoint.startswith("ipc://"):
        path = Path(endpoint.removeprefix("ipc://"))
        if path.is_file() or is_listening(path):
            socket.close(linger=0)
            raise InputError(f"cannot listen on {endpoint}: it is in use; choose another path")
    _attach(socket, socket.bind, "listen on", endpoint)


def connect(socket: Socket, endpoint: str, keys: Path | None = None) -> None:
    """`keys` is a station's folder. A link that dies unannounced is made again."""
    socket.tcp_keepalive, socket.tcp_keepalive_cnt = 1, 3
    socket.tcp_keepalive_idle = socket.tcp_keepalive_intvl = 3
    if keys:
        as_station(socket, keys)
    _attach(socket, socket.connect, "connect to", endpoint)


def is_listening(path: Path) -> bool:
    with sockets.socket(sockets.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return True


def _attach(socket: Socket, attach: Callable[[str], object], verb: str, endpoint: str) -> None:
    try:
        attach(endpoint)
    except zmq.ZMQError as error:
        socket.close(linger=0)
        advice = (
            "stop the program that uses it, or choose another port"
            if error.errno == zmq.EADDRINUSE
            else f"an endpoint looks like {DEFAULT_ENDPOINT}"
        )
        cause = zmq.strerror(error.errno or 0)
        raise InputError(f"cannot {verb} {endpoint}: {cause}; {advice}") from None
