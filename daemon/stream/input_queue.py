"""The bounded queue in front of a source's stages."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from threading import Condition, Lock

from msgspec.structs import replace

from prismd.messages import Frame, Gap, Idle, Message, Pose, Range

WAITING_BYTES = 4 << 20
MAX_MESSAGES = 8_192


Task = Callable[[], Iterable[Message]]
"""Work for the stages' thread, at its place in the stream. It is never dropped."""


@dataclass(frozen=True)
class Dropped:
    gap: Gap


Item = Message | Task | Dropped


class InputQueue:
    """A source that can wait does so. For any other, the oldest frames make way and leave a gap."""

    def __init__(self, can_wait: bool, room_bytes: float, room_s: float) -> None:
        self.can_wait, self.bytes = can_wait, 0
        self._room, self._room_s = WAITING_BYTES if can_wait else room_bytes, room_s
        self._items: deque[tuple[float, Item]] = deque()
        self._overtaken: deque[tuple[float, Item]] = deque()
        """What is left of the front of the queue after dropping frames from it."""
        self._closed = False
        self._lock = Lock()
        self._filled, self._drained = Condition(self._lock), Condition(self._lock)

    @property
    def filling(self) -> bool:
        """Whether a live source's frames are piling up, well before any has to be dropped."""
        return not self.can_wait and self._holds(0.25)

    def wait_for_room(self) -> None:
        """Waiting until it is half empty saves waking up for every frame."""
        with self._lock:
            if self.can_wait and self._holds(1):
                self._drained.wait_for(lambda: self._closed or not self._holds(0.5))

    def put(self, item: Item) -> None:
        """It never waits."""
        now = time.monotonic()
        with self._lock:
            if self._closed:
                return
            if not self.can_wait:
                while self._items and (self._holds(1) or now - self._items[0][0] > self._room_s):
                    self._drop_oldest()
            elif isinstance(item, Pose | Range) and len(self._items) > 2 * MAX_MESSAGES:
                return  # from a live source, while these stages stand still
            self._items.append((now, item))
            self.bytes += _size(item)
            self._filled.notify()

    def close(self) -> None:
        """Iteration ends after what is queued."""
        with self._lock:
            self._closed = True
            self._filled.notify_all()
            self._drained.notify_all()

    def __iter__(self) -> Iterator[tuple[float, Item]]:
        """Each item, after the `time.monotonic` of its arrival."""
        while True:
            with self._lock:
                while not (self._overtaken or self._items):
                    if self._closed:
                        return
                    self._filled.wait()
                arrived, item = (self._overtaken or self._items).popleft()
                self.bytes -= _size(item)
                if not self._holds(0.5):
                    self._drained.notify_all()
            yield arrived, item

    def _holds(self, share: float) -> bool:
        return self.bytes >= share * self._room or len(self._items) >= share * MAX_MESSAGES

    def _drop_oldest(self) -> None:
        arrived, oldest = self._items.popleft()
        self.bytes -= _size(oldest)
        if not isinstance(oldest, Frame):
            if len(self._overtaken) < MAX_MESSAGES or not isinstance(oldest, Pose | Range | Idle):
                self._overtaken.append((arrived, oldest))
            return
        last = self._overtaken[-1][1] if self._overtaken else None
        if isinstance(last, Dropped) and last.gap.first + last.gap.count == oldest.seq:
            self._overtaken[-1] = arrived, Dropped(replace(last.gap, count=last.gap.count + 1))
            return
        gap = oldest.gap("dropped", "the stages fell behind the sensor")
        self._overtaken.append((arrived, Dropped(gap)))


def _size(item: Item) -> int:
    return item.data.nbytes if isinstance(item, Frame) else 0
