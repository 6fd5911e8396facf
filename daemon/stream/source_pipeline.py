"""One source's stages, and the thread's work of feeding them."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

from prismd.daemon.config import Source
from prismd.daemon.recording.bundle import Bundle, readable
from prismd.daemon.stream.dispatcher import OutputDispatcher
from prismd.daemon.stream.input_queue import Dropped, InputQueue, Item, Task
from prismd.daemon.stream.stats import SourceStats
from prismd.errors import InputError
from prismd.formats.recording import Role
from prismd.messages import Frame, Message, State
from prismd.pipeline.changes import Change, Changeable, NavigationHistory
from prismd.pipeline.stage import Chain, Stage, StageSettings, check_fit
from prismd.settings import suggest

log = logging.getLogger(__name__)

STALL_S = 10.0

Tap = Callable[[Frame], None]


@dataclass
class _Tapped:
    """A stage whose frames are shown to its taps on their way out."""

    stage: Stage
    taps: list[Tap]

    def process(self, message: Message) -> Iterable[Message]:
        return (_shown(each, self.taps) for each in self.stage.process(message))

    def finish(self) -> Iterable[Message]:
        return (_shown(each, self.taps) for each in self.stage.finish())


def _shown(message: Message, taps: list[Tap]) -> Message:
    if taps and isinstance(message, Frame):
        for tap in taps.copy():
            tap(message)
    return message


class SourcePipeline:
    def __init__(self, name: str, source: Source, dispatcher: OutputDispatcher) -> None:
        self.name, self.stats = name, SourceStats()
        self.queue = InputQueue(source.driver.can_wait, source.queue_mb * 1e6, source.queue_s)
        self.bundles: list[Bundle] = []
        """The settings of each stage, with every change that has not been refused."""
        self._source, self._dispatcher, self._recorder = source, dispatcher, dispatcher.recorder
        self._busy_since: float | None = None
        self._navigation = NavigationHistory()
        self.taps: dict[str, list[Tap]] = {"raw": []}
        """By each stage's index and kind, what is called with the frames that leave it."""
        for index, stage in enumerate(source.stages):
            self.taps[stage.kind] = self.taps[str(index)] = []

    def taps_after(self, stage: str) -> list[Tap]:
        if stage not in self.taps:
            raise InputError(f"{self.name} has no stage {stage!r}; {suggest(stage, [*self.taps])}")
        return self.taps[stage]

    @property
    def busy_s(self) -> float:
        """How long the stages have been at their present message."""
        since = self._busy_since
        return time.monotonic() - since if since else 0.0

    @property
    def stuck(self) -> bool:
        return self.busy_s > STALL_S

    def build(self, folder: Path) -> None:
        """`folder` receives the stages' files, should they start afresh."""
        stages = [settings.build() for settings in self._source.stages]
        check_fit(self._source.driver.sensor(), stages)
        self._adopt(self._source.stages, stages)
        self.bundles, self._folder = [*map(Bundle.of, self._source.stages)], folder

    def run(self) -> None:
        with closing(self.queue):
            for arrived, item in self.queue:
                self._busy_since = time.monotonic()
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
        if session := self._recorder.session:
            session.attach({k: v for k, v in bundle.files.items() if k not in before.files})

        def report(at: Message, error: str) -> State:
            values = {"stage": index, "kind": settings.kind, "changed": changed, "error": error}
            if error:
                log.error("%s: the change %s was refused: %s", self.name, changed, error)
                if self.bundles[index] is bundle:
                    self.bundles[index] = before
            else:
                log.info("%s: the %s stage has changed: %.200s", self.name, settings.kind, changed)
            if done:
                done(error)
            return State(source=self.name, time_ns=at.time_ns, name="settings", values=values)

        def hand_over() -> Iterable[Message]:
            self._stages[index].change(Change(settings, stage, report))
            return ()

        return self._record("set", stage=index, settings=bundle.settings), hand_over

    def restarting(self, then: Callable[[], Iterable[Message]] = tuple) -> tuple[State, Task]:
        """The same for starting all the stages afresh, so that nothing earlier affects them."""
        settings = [bundle.opened(self._folder) for bundle in self.bundles]
        stages = [each.build() for each in settings]

        def swap() -> Iterator[Message]:
            yield from self._chain.finish()
            self._adopt(settings, stages)
            yield from then()

        return self._record("restart"), swap

    def _adopt(self, settings: Sequence[StageSettings], stages: Sequence[Stage]) -> None:
        self._stages = [*map(Changeable, settings, stages, repeat(self._navigation))]
        tapped = [_Tapped(each, self.taps[str(n)]) for n, each in enumerate(self._stages)]
        self._chain = self._navigation.prime(Chain(tapped))

    def _record(self, name: str, **values: object) -> State:
        return State(source=self.name, time_ns=time.time_ns(), name=name, values=values)

    def _process(self, item: Item, arrived: float) -> None:
        if callable(item):
            self._deliver(item())
        elif isinstance(item, Dropped):
            self._recorder.add(Role.DROPPED, item.gap)
            self._deliver(self._chain.process(item.gap), item.gap)
        else:
            self._navigation.note(item)
            self._deliver(self._chain.process(_shown(item, self.taps["raw"])), item)
            if isinstance(item, Frame):
                self.stats.frame_done(arrived)

    def _deliver(self, results: Iterable[Message], given: Message | None = None) -> None:
        for result in results:
            self.stats.count(result, from_stage=result is not given)
            self._dispatcher.deliver(result, recorded=result is given)
