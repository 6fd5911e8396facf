"""Changing a stage's settings while it runs, in a way that replay repeats."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from prismd.errors import InputError, explain
from prismd.messages import Detection, Frame, Gap, Message, Pose, Range, Scores
from prismd.pipeline.stage import Stage, StageSettings, Tunable


class NavigationHistory(deque[Pose | Range]):
    """The latest poses and ranges, which a new stage or a new recording is given first."""

    def __init__(self) -> None:
        super().__init__(maxlen=256)

    def note(self, message: Message) -> None:
        if isinstance(message, Pose | Range):
            self.append(message)

    def prime(self, stage: Stage) -> Stage:
        for message in self:
            list(stage.process(message))
        return stage


@dataclass(frozen=True)
class Change:
    settings: StageSettings
    stage: Stage
    """Built from them beforehand, so that the stream need not wait."""
    report: Callable[[Message, str], Message]
    """Told the message from which the change holds, or at which it failed and why."""


class Changeable:
    """A stage that takes a change at its next frame. Settings that fail give way to the last."""

    def __init__(self, settings: StageSettings, stage: Stage, history: NavigationHistory) -> None:
        self._settings, self._stage, self._primed = settings, stage, history.prime
        self._pending: list[Change] = []
        self._trial: tuple[Change, StageSettings, int] | None = None
        """Until a new stage gives a result: its change, the last settings and its first frame."""
        self._next_frame = 0

    def change(self, change: Change) -> None:
        self._pending.append(change)

    def process(self, message: Message) -> Iterable[Message]:
        if isinstance(message, Frame):
            self._next_frame = message.seq + 1
            if self._pending:
                return self._take(self._pending.pop(0), message)
        return self._try(message) if self._trial else self._stage.process(message)

    def finish(self) -> Iterable[Message]:
        return self._stage.finish()

    def _take(self, change: Change, frame: Frame) -> Iterator[Message]:
        results: list[Message] | None = None
        try:
            if not (isinstance(self._stage, Tunable) and self._stage.retune(change.settings)):
                # The old stage is left as it is until the new one has accepted a frame.
                results = list(self._primed(change.stage).process(frame))
        except Exception as error:
            yield change.report(frame, explain(error))
            yield from self.process(frame)
            return
        before, self._settings = self._settings, change.settings
        if results is None:
            list(change.stage.finish())
        else:
            old, self._stage = self._stage, change.stage
            self._trial = change, before, frame.seq
            yield from old.finish()
        yield change.report(frame, "")
        yield from self.process(frame) if results is None else self._watch(frame, results)

    def _try(self, message: Message) -> Iterator[Message]:
        assert self._trial
        change, before, first = self._trial
        try:
            yield from self._watch(message, self._stage.process(message))
        except InputError as error:
            self._settings, self._stage, self._trial = before, self._primed(before.build()), None
            yield change.report(message, explain(error))
            if not isinstance(message, Frame):
                yield message
            detail = f"the new settings were given up: {explain(error)}"
            yield Gap.of(
                message.source, message.time_ns, first, self._next_frame - first, detail, "failed"
            )

    def _watch(self, given: Message, results: Iterable[Message]) -> Iterator[Message]:
        for result in results:
            if result is not given and isinstance(result, Frame | Scores | Detection):
                self._trial = None
            yield result
