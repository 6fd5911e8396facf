"""Deciding, frame by frame, whether there is time to compress."""

import time

from prismd.formats.container import Entry
from prismd.formats.recording import compressed

HALF_LIFE_BYTES = 64 << 20


class _Cost:
    """Seconds for each byte, of late."""

    def __init__(self) -> None:
        self.s_per_byte = self._seconds = self._bytes = 0.0

    def add(self, size: int, seconds: float) -> None:
        kept = 0.5 ** (size / HALF_LIFE_BYTES)
        self._seconds, self._bytes = kept * self._seconds + seconds, kept * self._bytes + size
        self.s_per_byte = self._seconds / self._bytes


class FrameCompressor:
    def __init__(self) -> None:
        self._compressing, self._writing = _Cost(), _Cost()

    def wrote(self, size: int, seconds: float) -> None:
        self._writing.add(size, seconds)

    def apply(self, raw: Entry, lagging: bool) -> Entry:
        """A rig that lags gets raw frames, unless the cause is its disk, which halving helps."""
        slow_disk = self._writing.s_per_byte / 2 > self._compressing.s_per_byte > 0
        if raw.array is None or (lagging and not slow_disk):
            return raw
        start, packed = time.monotonic(), compressed(raw)
        self._compressing.add(len(raw.array), time.monotonic() - start)
        return packed
