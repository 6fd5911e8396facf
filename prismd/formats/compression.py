"""Lossless compression of one frame, which depends on no other frame.

Each value is predicted from its three neighbours in the row and the column before it, which for a
line are the band and the sample. The residuals are folded to small positive numbers and split into
byte planes, and zstd packs each plane.
"""

import math
from typing import Any

import numpy as np
import zstandard

from prismd.messages import Array
from prismd.wire import MAX_ARRAY_BYTES, ArrayLayout


def compress(memory: Any, layout: ArrayLayout) -> bytes:
    """One zstd frame, from an array's bytes."""
    stored, width = _as_unsigned(layout)
    values = np.frombuffer(memory, stored).reshape(-1, width)
    down = values.astype(f"<u{stored.itemsize}")
    down[1:] -= values[:-1]
    residuals = np.empty_like(down)
    np.subtract(down.ravel()[1:], down.ravel()[:-1], out=residuals.ravel()[1:])
    residuals[:, 0] = down[:, 0]
    signs = residuals.view(f"<i{stored.itemsize}") >> (8 * stored.itemsize - 1)
    residuals += residuals
    residuals ^= signs.view(residuals.dtype)
    stream = zstandard.ZstdCompressor(level=1).compressobj(values.nbytes)
    pieces = []
    for _ in range(stored.itemsize):  # a block for each plane, with its own code table
        pieces += [stream.compress(residuals.astype("u1").data)]
        pieces += [stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)]
        residuals >>= 8
    return b"".join([*pieces, stream.flush()])


def decompress(packed: Any, layout: ArrayLayout) -> Array:
    """The array's bytes again. `ValueError` says that these are not they."""
    stored, width = _as_unsigned(layout)
    size = math.prod(layout.shape) * stored.itemsize
    try:
        if not size == zstandard.frame_content_size(packed) <= MAX_ARRAY_BYTES:
            raise ValueError("a compressed frame's size does not fit its shape")
        planes = np.frombuffer(zstandard.decompress(packed), "u1")
    except zstandard.ZstdError as error:
        raise ValueError(error) from None
    *lower, highest = planes.reshape(stored.itemsize, -1, width)
    values: Array = highest.astype(stored.newbyteorder("="))
    for plane in reversed(lower):
        values <<= 8
        values |= plane
    values = (values >> 1) ^ -(values & 1)
    for axis in 0, 1:
        np.cumsum(values, axis, values.dtype, out=values)
    return values.astype(stored, copy=False).ravel().view("u1")


def _as_unsigned(layout: ArrayLayout) -> tuple[np.dtype[Any], int]:
    """The unsigned type with the same bytes, and the length of the axis that varies fastest."""
    dtype = np.dtype(layout.dtype)
    stored = np.dtype(f"u{dtype.itemsize}").newbyteorder(dtype.byteorder)
    return stored, layout.shape[0 if layout.transposed else -1]
