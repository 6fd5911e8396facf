"""Large arrays whose memory is used again once nobody refers to them.

Fresh memory costs a page fault for every page, which takes longer than computing a Stokes image.
"""

import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from prismd.messages import Array

ALIGNMENT = 64
MIN_BYTES = 1 << 17
"""The allocator itself reuses smaller blocks."""
MAX_SPARE_BYTES = 1 << 30

# No lock guards this, since memory may come back from the collector while `_take` runs.
_spare: deque[Array] = deque(maxlen=64)


def recycled(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
    """Like `np.empty`, and aligned to a cache line unless it is small."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < MIN_BYTES:
        return np.empty(shape, dtype)
    memory = _take(size + ALIGNMENT)
    # Every view of `owner` keeps it alive, since it gets its memory from a buffer, not an array.
    owner = np.frombuffer(memory.data, np.uint8)
    weakref.finalize(owner, _keep, memory).atexit = False
    start = -owner.ctypes.data % ALIGNMENT
    return owner[start : start + size].view(dtype).reshape(shape)


def read_only(array: Array) -> Array:
    """A view like a frame from a socket, so that one compiled form of a kernel serves both."""
    view = array.view()
    view.flags.writeable = False
    return view


def _take(size: int) -> Array:
    with suppress(IndexError):  # another thread took the last
        for _ in range(len(_spare)):
            if (memory := _spare.pop()).size == size:
                return memory
            _spare.appendleft(memory)
    return np.empty(size, np.uint8)


def _keep(memory: Array) -> None:
    _spare.append(memory)
    with suppress(IndexError):
        while sum(each.size for each in _spare.copy()) > MAX_SPARE_BYTES:
            _spare.popleft()
