"""The lines of a file that must be decoded, in bounded memory."""

import math
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from prismd.errors import InputError
from prismd.formats.envi import check_size
from prismd.messages import Array

STRETCH_BYTES, MAX_STRETCH_BYTES = 8 << 20, 256 << 20
"""Lines are read and written many at a time, since each call costs milliseconds."""
KEPT_BYTES, MAX_BLOCK_BYTES = 384 << 20, 1 << 30
SMALL_VALUES, MAX_COMPRESSION = 1 << 26, 1000


class Stretches:
    """`Lines` from `read(top, rows)`. The file is stored in tiles or chunks of the shape `block`.

    A row of blocks that is too large for memory is decoded once for each part of it.
    """

    def __init__(
        self,
        path: Path,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        block: tuple[int, ...],
        read: Callable[[int, int], Array],
    ) -> None:
        lines, samples, bands = self.shape = shape
        check_size(lines, samples, bands, str(path))
        line_bytes, size = samples * bands * dtype.itemsize, path.stat().st_size
        if math.prod(shape) > SMALL_VALUES and lines * line_bytes > MAX_COMPRESSION * size:
            raise InputError(
                f"{path}: its {size:,} bytes stand for {lines:,} × {samples:,} × {bands:,} values, "
                "so it is nearly all empty; crop it to the part with data"
            )
        if math.prod(block) * dtype.itemsize > MAX_BLOCK_BYTES or line_bytes > MAX_STRETCH_BYTES:
            raise InputError(
                f"{path}: a tile may have {MAX_BLOCK_BYTES >> 30} GB and a line "
                f"{MAX_STRETCH_BYTES >> 20} MB; save it in smaller ones"
            )
        row_bytes = block[0] * line_bytes
        parts = -(-row_bytes // MAX_STRETCH_BYTES)
        self._step = step = -(-block[0] // parts) * max(1, STRETCH_BYTES // row_bytes)

        @lru_cache(max(2, KEPT_BYTES // (step * line_bytes)))
        def stretch(top: int) -> Array:
            try:
                stored = read(top, min(step, lines - top))
            except OSError:
                raise InputError(
                    f"{path}: damaged or cut short near line {top}, or its compression is unknown"
                ) from None
            stored.flags.writeable = False
            return stored

        self._stretch, self._lock = stretch, Lock()
        self._fits = lines * line_bytes <= KEPT_BYTES

    def __getitem__(self, lines: slice, /) -> Array:
        first, last, _ = lines.indices(self.shape[0])
        tops = range(first - first % self._step, last, self._step)
        with self._lock:
            parts = [self._stretch(top)[max(first - top, 0) : last - top] for top in tops]
            parts = parts or [self._stretch(0)[:0]]
        # A view would keep its whole stretch alive after the cache has let it go.
        return parts[0] if len(parts) == 1 and self._fits else np.concatenate(parts)
