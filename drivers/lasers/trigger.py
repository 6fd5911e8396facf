"""The only path to a laser pulse."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prismd.drivers.device import sleep_until
from prismd.drivers.driver import Link
from prismd.drivers.lasers.deadline import killed_after
from prismd.drivers.lasers.generator import Dialect, Program, Shot
from prismd.drivers.lasers.interlock import Loop
from prismd.errors import InputError, explain

log = logging.getLogger(__name__)

MAX_WIDTH_US = 1_000
MAX_RATE_HZ = 30
MAX_DUTY = 0.01
LAST_CHECKS_S = 0.008
"""The interlock and the lease are asked for this long before a shot is due."""
SHOT_S = 0.9
"""From those checks to the generator's answer. A process that stands still for longer is killed, so
that it can't wake and fire on their word."""
LEAST_INTERVAL = 0.9
"""However late a pulse was, that laser's next is at least this share of a period after it."""


class Trigger:
    """Fires one shot at a time, each under a lease of its own. So the generator never holds more
    than one pulse of each laser, and falls silent by itself when this process does."""

    def __init__(
        self, link: Link, dialect: Dialect, loop: Loop | None, outputs: list[int], period_s: float
    ) -> None:
        self._link, self._dialect, self._loop, self._period_s = link, dialect, loop, period_s
        self._program = Program(dialect, outputs, period_s)
        self._due: dict[tuple[int, ...], float] = {}
        self._program.silence()

    @contextmanager
    def armed(self) -> Iterator[None]:
        """Set the generator up for shots, and silence it afterwards, whatever happens."""
        with self._silenced_on_failure():
            if self._loop:
                self._loop.require_closed()
            self._program.silence()
            self._link.lease()  # that may have taken seconds, and was no standstill
            log.warning("every setting was read back; firing")
            yield
        self._program.silence()
        log.warning("firing has ended; the generator's outputs are off")

    def watch(self) -> None:
        """While disarmed: fail if the generator has gone, or any of its settings has changed."""
        with self._silenced_on_failure():
            self._program.audit_all()

    def fire(self, shot: Shot, wait: Callable[[float], bool]) -> float | None:
        """One shot; a cycle of them begins once a period. When it was sent, or None if it is not
        allowed."""
        outputs = tuple(output for output, pulse in shot.items() if pulse)
        due = self._due.get(outputs, 0.0)
        self._program.load(shot)
        begins_cycle = outputs == next(iter(self._due), outputs)
        if begins_cycle:
            self._program.audit()
        if not wait(due - LAST_CHECKS_S - time.monotonic()):
            return None
        with killed_after(SHOT_S):
            if self._loop:
                self._loop.require_closed()
            asked = time.monotonic()
            expires = asked + self._link.lease()
            sleep_until(due)
            if (sent := time.monotonic()) >= expires:
                return None
            self._dialect.fire()
        earliest = time.monotonic() + LEAST_INTERVAL * self._period_s
        self._due[outputs] = max(sent + self._period_s * begins_cycle, earliest)
        return sent

    @contextmanager
    def _silenced_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._link.disarm(explain(error) if isinstance(error, Exception) else "it stopped")
            try:
                self._program.silence()
            except InputError as another:
                log.warning("the generator could not be reached: %s", another)
            raise
