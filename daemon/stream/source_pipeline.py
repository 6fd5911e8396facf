"""One source's stages, and the thread's work of feeding them."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from prismd.daemon.config import Source
from prismd.daemon.recording.bundle import Bundle, readable
from prismd.daemon.recording.recorder import Recorder
from prismd.daemon.stream.dispatcher import OutputDispatcher
from prismd.daemon.stream.input_queue import Dropped, InputQueue, Task
from prismd.daemon.stream.stats import SourceStats
from prismd.formats.recording import Role
from prismd.messages import Frame, Message, Pose, Range, State
from prismd.pipeline.changes import NAVIGATION_KEPT, Change, Changeable
from prismd.pipeline.stage import Chain, StageSettings, check_fit

log = logging.getLogger(__name__)

STALL_S = 10.0


class SourcePipeline:
    def __init__(
        self, name: str, source: Source, dispatcher: OutputDispatcher, recorder: Recorder
    ) -> None:
        self.name, self.stats = name, SourceStats()
        self.queue = InputQueue(source.driver.can_wait, source.queue_mb * 1e6, source.queue_s)
        self.bundles: list[Bundle] = []
        """The settings of each stage, with every change that has not been refused."""
        self._source, self._dispatcher, self._recorder = source, dispatcher, recorder
        self._busy_since: float | None = None
        self._stages: list[Changeable] = []
        self._chain = Chain([])
        self._navigation: deque[Pose | Range] = deque(maxlen=NAVIGATION_KEPT)

    @property
    def busy_s(self) -> float:
        """How long the stages have been at their present message."""
        since = self._busy_since
        return time.monotonic() - since if since else 0.0

    @property
    def stuck(self) -> bool:
        return self.busy_s > STALL_S

    def build(self) -> None:
        stages = [settings.build() for settings in self._source.stages]
        check_fit(self._source.driver.sensor(), stages)
        self._stages = [*map(Changeable, self._source.stages, stages)]
        self._chain = Chain(self._stages)
        self.bundles = [Bundle.of(settings) for settings in self._source.stages]

    def run(self) -> None:
        for arrived, item in self.queue:
            self._busy_since = time.monotonic()
            if callable(item):
                self._deliver(item())
            elif isinstance(item, Dropped):
                self._recorder.add(Role.DROPPED, item.gap)
                self._deliver(self._chain.process(item.gap), item.gap)
            else:
                self._process(item, arrived)
            self._busy_since = None
        self._busy_since = time.monotonic()
        self._deliver(self._chain.finish())
        self._busy_since = None

    def changing(
        self, index: int, settings: StageSettings, done: Callable[[str], None] | None = None
    ) -> tuple[State, Task]:
        """Build a stage with new settings. Returns what to record, and the task that applies it.

        `done` is told nothing once the change holds, or why it was refused.
        """
        stage, bundle, before = settings.build(), Bundle.of(settings), self.bundles[index]
        changed = readable(
            {k: v for k, v in bundle.settings.items() if v != before.settings.get(k)}
        )
        self.bundles[index] = bundle

        def report(at: Message, error: str) -> State:
            values = {"stage": index, "kind": settings.kind, "changed": changed, "error": error}
            if error:
                log.error("%s: the change %s was refused: %s", self.name, changed, error)
                if self.bundles[index] is bundle:
                    self.bundles[index] = before
            else:
                log.info("%s: the %s stage has changed: %s", self.name, settings.kind, changed)
            if done:
                done(error)
            return State(source=self.name, time_ns=at.time_ns, name="settings", values=values)

        def hand_over() -> Iterable[Message]:
            self._stages[index].change(Change(settings, stage, report))
            return ()

        return self._record("set", stage=index, settings=bundle.settings), hand_over

    def restarting(
        self, settings: Sequence[StageSettings], then: Callable[[], Iterable[Message]] = tuple
    ) -> tuple[State, Task]:
        """The same for starting all the stages afresh, so that nothing earlier affects them."""
        stages = [Changeable(each, each.build()) for each in settings]

        def swap() -> Iterator[Message]:
            yield from self._chain.finish()
            self._stages, self._chain = stages, Chain(stages)
            for message in self._navigation:
                list(self._chain.process(message))
            yield from then()

        return self._record("restart"), swap

    def _record(self, name: str, **values: object) -> State:
        return State(source=self.name, time_ns=time.time_ns(), name=name, values=values)

    def _process(self, message: Message, arrived: float) -> None:
        if isinstance(message, Pose | Range):
            self._navigation.append(message)
        self._deliver(self._chain.process(message), message)
        if isinstance(message, Frame):
            self.stats.frame_done(arrived)

    def _deliver(self, results: Iterable[Message], given: Message | None = None) -> None:
        for result in results:
            self.stats.count(result, from_stage=result is not given)
            self._dispatcher.deliver(result, recorded=result is given)
