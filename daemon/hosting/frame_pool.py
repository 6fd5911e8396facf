"""Memory that a driver's process shares with the daemon, so that a frame is copied just once.

The driver fills the first free slot and sends only its place over the bus. The daemon frees the
slot when the last view of that frame has gone. While none is free, frames travel on the bus itself.
"""

import mmap
import os
import weakref
from contextlib import suppress
from typing import Any

import numpy as np

from prismd.messages import Array

ROOM_BYTES = 64 << 20
"""Enough for those on their way, and those that the stages and the live view keep."""
MIN_SLOTS, MAX_SLOTS = 6, 256
MIN_FRAME_BYTES, MAX_FRAME_BYTES = 32 << 10, 64 << 20
_TAKEN = MAX_SLOTS
"""After a flag for each slot comes the low byte of how many messages the daemon has taken."""

Place = tuple[int, int, int]
"""A slot, and the start and length of the bytes in it."""


def create() -> int:
    """A descriptor for both sides. Only the pages that get used take memory."""
    descriptor = os.memfd_create("prismd-frames")
    os.ftruncate(descriptor, mmap.PAGESIZE)
    with suppress(OSError):  # under a limit on the size of files, there are no slots
        os.ftruncate(descriptor, mmap.PAGESIZE + MIN_SLOTS * MAX_FRAME_BYTES)
    return descriptor


class SharedFramePool:
    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, 0)
        self._bytes = np.frombuffer(self._memory, np.uint8)
        self._size = self._count = 0

    @property
    def taken(self) -> int:
        return self._memory[_TAKEN]

    def count_taken(self) -> None:
        self._memory[_TAKEN] = (self.taken + 1) % 256

    def put(self, data: Any) -> Place | None:
        """In the driver: the place to send instead of these bytes, if there is room for them."""
        if len(data) > MAX_FRAME_BYTES:
            return None
        if len(data) > self._size and self._memory.find(b"\1", 0, MAX_SLOTS) < 0:
            self._size = -(-len(data) // mmap.PAGESIZE) * mmap.PAGESIZE
            wanted = min(max(ROOM_BYTES // self._size, MIN_SLOTS), MAX_SLOTS)
            self._count = min(wanted, (len(self._memory) - mmap.PAGESIZE) // self._size)
        slot = self._memory.find(b"\0", 0, self._count)
        if slot < 0 or len(data) > self._size:
            return None
        start = mmap.PAGESIZE + slot * self._size
        self._memory[slot] = 1
        self._bytes[start : start + len(data)] = np.frombuffer(data, np.uint8)
        return slot, start, len(data)

    def get(self, place: Place) -> Array:
        """In the daemon: the bytes at that place, which stay put while anything refers to them."""
        slot, start, size = place
        data = np.frombuffer(self._memory, np.uint8, size, start)
        weakref.finalize(data, self._memory.__setitem__, slot % MAX_SLOTS, 0).atexit = False
        return data
