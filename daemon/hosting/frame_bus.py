"""What travels from a driver's process to the daemon.

Each of the driver's messages is one ZMQ message: its JSON and its array's slot in the shared pool.
An array that has no slot follows as a second part.
"""

import time
from threading import Lock
from typing import Any, Literal

import msgspec
import zmq

from prismd import bus, wire
from prismd.daemon.hosting.frame_pool import MIN_FRAME_BYTES, Place, SharedFramePool
from prismd.errors import InputError
from prismd.messages import Message

LIVE_DEPTH, FILE_DEPTH, FILE_BYTES = 4, 128, 8 << 20
"""How far a driver runs ahead of the daemon. One that reads files goes further, if frames fit."""

Ending = Literal["end", "stopped", "failed", "refused"]
"""A driver fails with an error, or refuses with an `InputError`."""


class Notice(msgspec.Struct):
    """Without an `ending`, it shows that the driver is alive."""

    ending: Ending | None = None
    cause: str = ""


class Sender:
    def __init__(self, socket: bus.Socket, pool: SharedFramePool) -> None:
        self.can_wait = False
        self._socket, self._pool, self._sent = socket, pool, 0
        self._lock = Lock()  # a driver may wait in several threads

    def send(self, message: Message) -> None:
        _, body, *array = wire.encode(message)
        size = len(body) + sum(map(len, array))
        place = self._pool.put(*array) if array and size >= MIN_FRAME_BYTES else None
        self._send((body, place), *([] if place else array))
        depth = min(max(FILE_BYTES // size, LIVE_DEPTH), FILE_DEPTH)
        while self.can_wait and (self._sent - self._pool.taken) % 256 >= depth:
            time.sleep(0.001)

    def notify(self, ending: Ending | None = None, cause: str = "") -> None:
        self._send(Notice(ending, cause.encode(errors="replace").decode()))

    def _send(self, first: object, *parts: Any) -> None:
        with self._lock:
            self._sent += 1
            self._socket.send_multipart([msgspec.msgpack.encode(first), *parts], copy=False)


_decoder = msgspec.msgpack.Decoder(tuple[bytes, Place | None] | Notice)


def receive(socket: bus.Socket, pool: SharedFramePool) -> Message | Notice | InputError:
    """What was sent next, or an error in place of anything unreadable."""
    first = socket.recv()
    parts = socket.recv_multipart(copy=False) if socket.get(zmq.RCVMORE) else []
    pool.count_taken()
    try:
        if isinstance(sent := _decoder.decode(first), Notice):
            return sent
        body, place = sent
        return wire.decode([b"", body, pool.get(place)] if place else [b"", body, *parts])
    except InputError as error:
        return error
    except (ValueError, OverflowError, RecursionError) as error:
        return InputError(f"unreadable message: {error}")
