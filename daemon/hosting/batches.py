"""What travels on the frame bus, from a driver's process to the daemon.

A batch is one ZMQ message: a list of the driver's messages, then any arrays that are too large to
be inside it and found no free slot. A live device's messages go one to a batch. A file's go
several at a time, which spares the daemon a wake-up for each.
"""

import time
from collections.abc import Iterator
from threading import RLock
from typing import Any, Literal

import msgspec
import zmq

from prismd import bus, wire
from prismd.daemon.hosting.frame_pool import MIN_FRAME_BYTES, Place, SharedFramePool
from prismd.errors import InputError
from prismd.messages import Message

DEPTH = 4
"""How many batches a driver runs ahead of the daemon."""
HOLD_S, HOLD_BYTES = 0.002, 2 << 20

Item = tuple[bytes, bytes | Place | int | None]
"""A message's JSON, and its array: the bytes, their slot, or the number of their part."""
Ending = Literal["end", "stopped", "failed", "refused"]
"""A driver fails with an error, or refuses with an `InputError`."""


class MessageBatch(msgspec.Struct, array_like=True):
    items: list[Item] = []
    ending: Ending | None = None
    cause: str = ""


class BatchSender:
    def __init__(self, socket: bus.Socket, pool: SharedFramePool) -> None:
        self.can_wait = False
        self._socket, self._pool, self._sent = socket, pool, 0
        self._lock = RLock()  # a driver may wait in several threads
        self._begin()

    def add(self, message: Message) -> None:
        _, body, *arrays = wire.encode(message)
        with self._lock:
            self._items.append((body, self._stow(*arrays) if arrays else None))
            self._bytes += len(body) + sum(map(len, arrays))
            if not self.can_wait or self._bytes >= HOLD_BYTES or time.monotonic() >= self._due:
                self.send()

    def send(self, ending: Ending | None = None, cause: str = "") -> None:
        """An empty batch shows that the driver is alive."""
        with self._lock:
            batch = MessageBatch(self._items, ending, cause.encode(errors="replace").decode())
            self._socket.send_multipart([msgspec.msgpack.encode(batch), *self._parts], copy=False)
            self._sent += 1
            while self.can_wait and not ending and (self._sent - self._pool.taken) % 256 >= DEPTH:
                time.sleep(0.001)
            self._begin()

    def flush(self) -> None:
        if self._items:
            self.send()

    def _begin(self) -> None:
        self._bytes, self._due = 0, time.monotonic() + HOLD_S
        self._items: list[Item] = []
        self._parts: list[memoryview] = []

    def _stow(self, array: memoryview) -> Any:
        if len(array) < MIN_FRAME_BYTES:
            return array
        if place := self._pool.put(array):
            return place
        self._parts.append(array)
        return len(self._parts) - 1


def receive(
    socket: bus.Socket, pool: SharedFramePool
) -> tuple[MessageBatch, Iterator[Message | InputError]]:
    """The next batch and its messages, with an error in place of any that is unreadable."""
    first = socket.recv()
    parts = socket.recv_multipart(copy=False) if socket.get(zmq.RCVMORE) else []
    pool.count_taken()
    try:
        batch = msgspec.msgpack.decode(first, type=MessageBatch)
    except ValueError as error:
        return MessageBatch(), iter([InputError(f"unreadable message: {error}")])
    return batch, (_opened(*item, parts, pool) for item in batch.items)


def _opened(
    body: bytes, array: Any, parts: list[Any], pool: SharedFramePool
) -> Message | InputError:
    try:
        if isinstance(array, int | tuple):
            array = parts[array] if isinstance(array, int) else pool.get(array)
        return wire.decode([b"", body, array])
    except InputError as error:
        return error
    except (IndexError, ValueError, OverflowError) as error:
        return InputError(f"unreadable message: {error}")
