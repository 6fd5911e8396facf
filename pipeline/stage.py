"""The contract of a stage, and running several in a row."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

from msgspec.structs import replace

from prismd.errors import InputError, explain
from prismd.formats.cube import Cube
from prismd.messages import Detection, Frame, Gap, Message, Sensor
from prismd.settings import Plugin

log = logging.getLogger(__name__)


class Stage(Protocol):
    """Messages in, messages out. It reads no clock and no socket, so replay repeats it exactly."""

    def process(self, message: Message) -> Iterable[Message]:
        """Yield what the next stage should see, including any message that is not for this one.

        An exception costs this frame alone. `InputError` says that the settings don't fit the
        source, so that no frame can succeed.
        """

    def finish(self) -> Iterable[Message]:
        """The stream has ended: yield whatever was held back, and release resources."""


@runtime_checkable
class Tunable(Protocol):
    """A stage that can take new settings and keep what it has learnt.

    Any other stage is finished and built again when its settings change.
    """

    def retune(self, settings: Any) -> bool:
        """Take these settings, of the class that built the stage, just before a frame.

        Return False to be finished and built again, or raise `InputError` to refuse them. In
        both cases change nothing.
        """


@runtime_checkable
class Expecting(Protocol):
    """A stage that can tell, before the first frame, whether it fits the source."""

    def expect(self, sensor: Sensor) -> Sensor | None:
        """Raise `InputError` if no such frame can succeed. Return what it passes on, if known."""


Results = Iterator[Message]


@runtime_checkable
class WholeCube(Protocol):
    """A stage that gains from seeing a whole file at once, in `prismd detect`.

    Any other is built afresh for each file, and given its frames one by one.
    """

    def process_cube(self, cube: Cube, results: Results) -> tuple[Cube, Results] | None:
        """Take the cube and the earlier stages' results, and return both as the next should see
        them. Either may be lazy. None asks for this cube's frames instead."""


def check_fit(sensor: Sensor | None, stages: Iterable[Stage]) -> None:
    """Follow what is known of a source's frames through its stages, as far as it stays known."""
    for stage in stages:
        sensor = stage.expect(sensor) if sensor and isinstance(stage, Expecting) else None


class StageSettings(Plugin):
    """One `[[sources.NAME.stages]]` table."""

    group = "prismd.stages"

    def build(self) -> Stage:
        """Read files, compile kernels and return the stage, or raise `InputError`."""
        raise NotImplementedError

    def build_for_files(self) -> Stage:
        """The same for `prismd detect`, where no stream waits for a compiler."""
        return self.build()


class Chain:
    """Stages in a row, which is itself a stage. A failure becomes a gap."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._stages = stages
        self._logged: set[type[Exception]] = set()
        self._end: tuple[str, int, int] | None = None
        """The source, time and `seq` of the latest frame."""
        self._frames: dict[int, tuple[int, int]] = {}
        """The size of the latest frame that each stage was given."""

    def process(self, message: Message) -> Iterator[Message]:
        if isinstance(message, Frame):
            self._end = message.source, message.time_ns, message.seq
        return self._from(0, message)

    def finish(self) -> Iterator[Message]:
        for index, stage in enumerate(self._stages):
            for held in self._finished(stage):
                yield from self._from(index + 1, held)

    def _from(self, index: int, message: Message) -> Iterator[Message]:
        if isinstance(message, Frame):
            self._frames[index] = message.size_px
        if index == len(self._stages):
            yield message
            return
        for result in self._guarded(self._stages[index], message):
            if result is message and isinstance(result, Detection) and not result.frame_px:
                size = self._frames.get(index)
                if size != self._frames.get(index + 1):
                    result = replace(result, frame_px=size)
            yield from self._from(index + 1, result)

    def _guarded(self, stage: Stage, message: Message) -> list[Message]:
        results: list[Message] = []
        try:
            results.extend(stage.process(message))
        except InputError:
            raise
        except Exception as error:
            self._log_once(error, message.source)
            if isinstance(message, Frame):
                results.append(message.gap("failed", explain(error)))
            elif not any(result is message for result in results):
                results.append(message)
        return results

    def _finished(self, stage: Stage) -> list[Message]:
        results: list[Message] = []
        try:
            results.extend(stage.finish())
        except Exception as error:
            if isinstance(error, InputError) or not self._end:
                raise
            source, time_ns, seq = self._end
            self._log_once(error, source)
            detail = f"a stage lost what it was holding: {explain(error)}"
            results.append(Gap.of(source, time_ns, seq + 1, 0, detail, "failed"))
        return results

    def _log_once(self, error: Exception, source: str) -> None:
        if type(error) not in self._logged:
            self._logged.add(type(error))
            log.exception("%s: a stage failed", source)
