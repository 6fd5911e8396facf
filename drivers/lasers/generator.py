"""The contract of a pulse generator: one shot for each command, and every setting read back."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain
from math import isclose
from typing import ClassVar, Protocol

from pydantic import Field

from prismd.drivers.device import DeviceError, sleep_until
from prismd.drivers.port import Serial
from prismd.settings import Plugin

SETTLE_S = 0.05
"""A generator may show a setting's old value for this long after it has taken the new one."""
Table = dict[str, str]
"""Values by the generator's own names for its settings, in the order in which to set them."""


@dataclass(frozen=True)
class Pulse:
    delay_us: float
    width_us: float


Shot = Mapping[int, Pulse | None]
"""What each output does at one trigger; None keeps it low."""


class Dialect(Protocol):
    """An open generator's commands. None but `fire` may start a pulse."""

    identity: str

    def single_shot(self) -> Table:
        """The settings under which `fire` gives one shot, and nothing else gives any."""

    def levels(self, outputs: list[int], period_s: float) -> Table:
        """All else that is the same for every shot, with whatever could hold an output high."""

    def timing(self, output: int, pulse: Pulse | None) -> Table: ...

    def write(self, name: str, value: str) -> None: ...

    def read(self, name: str) -> str: ...

    def halt(self) -> None:
        """End whatever is running, and be ready to fire again."""

    def fire(self) -> None: ...


class PulseGenerator(Plugin):
    """A driver's `generator` table."""

    group = "prismd.generators"
    outputs: ClassVar[int]

    def open(self) -> AbstractContextManager[Dialect]:
        """Connect and identify, changing nothing."""
        raise NotImplementedError

    def probe(self, outputs: Sequence[int] = ()) -> str:
        """Also read each setting that prismd would use, to show that the generator knows it."""
        with self.open() as dialect:
            timings = [dialect.timing(output, Pulse(0, 1)) for output in outputs]
            for name in chain(dialect.single_shot(), dialect.levels([*outputs], 1), *timings):
                dialect.read(name)
            return dialect.identity


class SerialGenerator(PulseGenerator, Serial):
    timeout_s: float = Field(0.5, ge=0.05, le=0.5)
    """How long to wait for a reply. A command that is still unsent by then is withdrawn."""


class Program:
    """Keeps a generator in a known state. No command is repeated: any doubt is a fault."""

    def __init__(self, dialect: Dialect, outputs: list[int], period_s: float) -> None:
        self._dialect, self._outputs, self._period_s = dialect, outputs, period_s
        self._known: Table = {}
        self._audit: Iterator[str] = iter(())

    def silence(self) -> None:
        """Stop the generator, whatever it was doing, and hold the outputs low. Every setting is
        written and read back afresh."""
        self._known = {}
        self._dialect.halt()
        self._apply(self._dialect.single_shot())
        off = self._timing(dict.fromkeys(self._outputs))
        self._apply(off | self._dialect.levels(self._outputs, self._period_s))

    def load(self, shot: Shot) -> None:
        self._dialect.halt()
        self._apply(self._timing(shot))

    def audit(self) -> None:
        """The front panel is never locked, so read the settings that bound emission again, and
        one of the others in turn."""
        if (name := next(self._audit, None)) is None:
            self._audit = iter(list(self._known))
            name = next(self._audit)
        for each in dict.fromkeys([name, *self._dialect.single_shot()]):
            if each in self._known:
                self._verify(each)

    def audit_all(self) -> None:
        for name in self._known:
            self._verify(name)

    def _timing(self, shot: Shot) -> Table:
        tables = (self._dialect.timing(output, pulse) for output, pulse in shot.items())
        return {name: value for table in tables for name, value in table.items()}

    def _apply(self, table: Table) -> None:
        """An early read-back counts only where the old value is known to differ from the new."""
        changes = {name: value for name, value in table.items() if self._known.get(name) != value}
        were_known = changes.keys() <= self._known.keys()
        for name, value in changes.items():
            self._dialect.write(name, value)
            self._known[name] = value
        settled = time.monotonic() + SETTLE_S
        for name, value in changes.items():
            if not (were_known and agrees(self._dialect.read(name), value)):
                sleep_until(settled)
                self._verify(name)

    def _verify(self, name: str) -> None:
        kept, wanted = self._dialect.read(name), self._known[name]
        if not agrees(kept, wanted):
            raise DeviceError(f"{self._dialect.identity}: {name} reads {kept}, not {wanted}")


def agrees(reply: str, wanted: str) -> bool:
    """Whether two lists of words or numbers say the same, to the 10 ns of a coarse timer."""
    said, meant = reply.upper().split(","), wanted.split(",")
    return len(said) == len(meant) and all(map(_same, said, meant))


def _same(said: str, meant: str) -> bool:
    try:
        return isclose(float(said), float(meant), rel_tol=0, abs_tol=1e-8)
    except ValueError:
        return meant[0].isalpha() and said.strip().startswith(meant)
