"""The way in: what the drivers send goes to the recorder and the queues, in one order."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from threading import RLock

from msgspec.structs import replace

from prismd.daemon.recording.recorder import Recorder
from prismd.daemon.stream.input_queue import InputQueue, Task
from prismd.formats.recording import Role, span
from prismd.messages import Frame, Gap, Message, Pose, Range, State
from prismd.pipeline.changes import NavigationHistory


class InputRouter:
    def __init__(self, queues: Mapping[str, InputQueue], recorder: Recorder) -> None:
        self.lock = RLock()
        """Held while a message is recorded and queued, so that replay sees the same order."""
        self.frames: Counter[str] = Counter()
        self.navigation = NavigationHistory()
        self.expected = dict.fromkeys(queues, 0)
        """The `seq` of each source's next frame."""
        self._queues, self._recorder = queues, recorder
        self._cycle_ends = dict.fromkeys(queues, 0)
        self._waiting: dict[str, list[tuple[State, Task]]] = defaultdict(list)

    def next_cycle(self, source: str) -> int:
        """The first frame that is no part of a cycle already begun."""
        return max(self.expected[source], self._cycle_ends[source])

    def receive(self, source: str, message: Message) -> None:
        """Navigation and range are for every source's stages."""
        own = self._queues[source]
        queues = self._queues.values() if isinstance(message, Pose | Range) else [own]
        if own.can_wait:
            self._recorder.wait_for_room()
            for queue in queues:
                queue.wait_for_room()
        if message.source != source:
            message = replace(message, source=source)
        with self.lock:
            if isinstance(message, Frame | Gap):
                self._account_for(message)
            self.navigation.note(message)
            self._recorder.add(Role.INPUT, message)
            for queue in queues:
                queue.put(message)

    def report_loss(self, source: str, detail: str) -> None:
        """Say that an unknown number of frames is lost here."""
        with self.lock:
            self._lose(source, 0, detail, time.time_ns())

    def change(self, record: State, task: Task) -> None:
        """Place a task before the next cycle, so that one set of stages sees each cycle whole."""
        with self.lock:
            self._waiting[record.source].append((record, task))
            if self.next_cycle(record.source) == self.expected[record.source]:
                self._place_waiting(record.source)

    def place(self, record: State, task: Task) -> None:
        """Place a task just here."""
        with self.lock:
            self._recorder.add(Role.CHANGE, record)
            self._queues[record.source].put(task)

    def _account_for(self, message: Frame | Gap) -> None:
        source, (first, end) = message.source, span(message)
        begins = isinstance(message, Frame) and message.optics.step == 0
        if begins or end > self._cycle_ends[source]:
            self._place_waiting(source)
        if (skipped := first - self.expected[source]) > 0:
            self._lose(source, skipped, "the device skipped frames", message.time_ns)
        self.expected[source] = max(self.expected[source], end)
        if isinstance(message, Frame):
            self.frames[source] += 1
            self._cycle_ends[source] = first + message.optics.steps - message.optics.step

    def _place_waiting(self, source: str) -> None:
        for each in self._waiting.pop(source, ()):
            self.place(*each)

    def _lose(self, source: str, count: int, detail: str, time_ns: int) -> None:
        gap = Gap.of(source, time_ns, self.expected[source], count, detail)
        self._recorder.add(Role.INPUT, gap)
        self._queues[source].put(gap)
