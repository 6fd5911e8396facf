"""`prismd.frames`: receiving a running daemon's frames."""

import logging
import math
import mmap
import os
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import zmq

from prismd import wire
from prismd.daemon import instance
from prismd.daemon.control.client import find
from prismd.errors import InputError
from prismd.messages import Array, Frame

log = logging.getLogger(__name__)

BUFFERS = 8
"""While a subscriber keeps this many large frames, further ones come through the socket."""


class ReceivedFrame(Frame, frozen=True, kw_only=True):
    missed: int
    """How many frames went by since the last one that this subscriber got."""


class _Buffer:
    """Memory that a local daemon writes an array into."""

    def __init__(self, stack: ExitStack) -> None:
        self.descriptor = os.memfd_create("prismd-subscriber")
        self.inode = os.fstat(self.descriptor).st_ino
        self.user: Callable[[], object] = lambda: None
        self._memory: Any = b""
        stack.callback(os.close, self.descriptor)

    def read(self, layout: dict[str, Any]) -> Array:
        """It has a `user` for as long as anything refers to these bytes."""
        size = math.prod(layout["shape"]) * np.dtype(layout["dtype"]).itemsize
        if len(self._memory) != size:
            self._memory = mmap.mmap(self.descriptor, size, prot=mmap.PROT_READ)
        self.user = weakref.ref(data := np.frombuffer(self._memory, np.uint8))
        return data


def frames(
    source: str,
    after: str | int | None = None,
    timeout_s: float | None = None,
    *,
    daemon: str | None = None,
    keys: str | os.PathLike[str] | None = None,
) -> Generator[ReceivedFrame, None, None]:
    """Iterate over a source's frames: raw, or as they leave the stage of that kind or index.

    A slow loop gets the newest. It waits for a daemon that is not running, and `timeout_s` without
    a frame raises `TimeoutError`. `daemon` is the name of one of several local daemons, or a rig's
    endpoint, for which `keys` is a station's folder.
    """
    if daemon and "://" in daemon and not keys:
        raise InputError("frames from a rig's endpoint need keys, from `prismd keys`")
    request, station = wire.FrameRequest(source, after), Path(keys) if keys else None
    since, warned = time.monotonic(), False
    while True:
        for each in _connection(request, daemon, station):
            if isinstance(each, Frame):
                yield each
                since, warned = time.monotonic(), False
            elif timeout_s is not None and time.monotonic() - since > timeout_s:
                raise TimeoutError(f"no frame from {source} in {timeout_s:g} s: {each}")
            elif not warned and time.monotonic() - since > 5:
                log.warning("%s; waiting", each)
                warned = True
        time.sleep(0.1)


def _connection(
    request: wire.FrameRequest, daemon: str | None, keys: Path | None
) -> Iterator[ReceivedFrame | str]:
    """Frames until the link breaks, and in each pause what may be wrong."""
    try:
        found = find(daemon, keys)
    except InputError as error:
        yield str(error)
        return
    if len(found) > 1 and instance.DEFAULT_NAME not in found:
        raise InputError(f"several daemons run; set daemon to one of {', '.join(found)}")
    client = found.get(instance.DEFAULT_NAME) or found.popitem()[1]
    with client.connected(instance.FRAMES) as socket, ExitStack() as stack:
        broken = stack.enter_context(socket.get_monitor_socket(zmq.EVENT_DISCONNECTED))
        buffers = [_Buffer(stack) for _ in range(BUFFERS)]
        while True:
            free = next((each for each in buffers if each.user() is None), None)
            request.buffer = (free.descriptor, free.inode) if free else None
            socket.send(wire.json(request))
            while not socket.poll(100):
                if broken.poll(0):
                    yield "the daemon has stopped, or it needs other keys"
                    return
                yield "the source is silent, or the daemon is out of reach"
            topic, body, data = socket.recv_multipart(copy=False)
            if "error" in (header := msgspec.json.decode(body.bytes)):
                raise InputError(header["error"])
            array = free.read(header["data"]) if free and not len(data) else data
            frame = wire.decode([topic, body, array])
            yield ReceivedFrame(**msgspec.structs.asdict(frame), missed=header["missed"])
