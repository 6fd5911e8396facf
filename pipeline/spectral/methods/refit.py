"""Refitting a stream's model on a second thread, while the first goes on scoring."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

Model = TypeVar("Model")

FIRST_WAIT_LINES = 32


class Refit(Generic[Model]):
    """A new model takes over at a fixed line, so results don't depend on the threads' timing.

    The wait between refits doubles up to `longest` lines, and new ground cuts it to `shortest`.
    """

    def __init__(self, model: Model, shortest: int, longest: int) -> None:
        self.model, self.thread, self.lines = model, ThreadPoolExecutor(1, "refit"), 0
        self._wait, self._shortest, self._longest = FIRST_WAIT_LINES, shortest, longest
        self._pending: Future[Model] | None = None

    def count_line(self, new_ground: bool) -> None:
        self.lines += 1
        self._wait = min(self._wait, self._shortest) if new_ground else self._wait

    def is_due(self) -> bool:
        """If so, call `start`."""
        if due := self.lines >= self._wait:
            self._wait = max(min(2 * self._wait, self._longest), self._shortest)
        return due

    def start(self, fit: Callable[[], Model]) -> None:
        self._pending, self.lines = self.thread.submit(fit), 0

    def adopt(self) -> None:
        if self._pending:
            self.model, self._pending = self._pending.result(), None
