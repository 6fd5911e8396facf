"""The contract of a driver."""

from collections.abc import Callable, Generator
from typing import ClassVar, Protocol

from prismd.messages import Message, Sensor
from prismd.settings import Plugin

IDLE_S = 1.0
"""A driver with nothing to send yields `Idle` this often, which also shows that it is alive."""
Probes = dict[str, Callable[[], str]]


class Link(Protocol):
    """What a driver knows of the daemon."""

    @property
    def source(self) -> str:
        """The name to put on each message."""

    @property
    def first_seq(self) -> int:
        """The `seq` to give the first frame: above 0 after a restart."""

    def wait(self, seconds: float) -> bool:
        """Sleep, but return False as soon as it is time to stop."""

    def take_changes(self, apply: Callable[["Driver"], None]) -> None:
        """Pass `apply` any settings that an operator has changed. `InputError` refuses them."""

    def lease(self) -> float:
        """Ask the daemon afresh: for how many seconds from this call may the driver emit?

        It is 0 when disarmed, and when the daemon does not answer within 0.2 s.
        """

    def disarm(self, reason: str) -> None:
        """No lease is granted after this, until an operator arms the rig again."""


class Driver(Plugin):
    """One `[sources.NAME.driver]` table, and the code that runs it in a process of its own."""

    group = "prismd.drivers"

    can_wait: ClassVar[bool] = False
    """A file can wait for slow stages and lose nothing. A live device can't, so its oldest
    frames are dropped and reported."""

    @property
    def emits(self) -> bool:
        """Whether it fires a laser, which needs a `Link.lease` for each burst."""
        return False

    @property
    def startup_s(self) -> float:
        """How long it may take to yield its first message before it counts as hung."""
        return 30.0

    @property
    def silence_s(self) -> float:
        """How long it may take over each later message. One long `Link.wait` does not count."""
        return 3.0

    def sensor(self) -> Sensor | None:
        """What the settings alone tell of its frames, for stages to refuse at the start."""
        return None

    def check(self) -> None:
        """Raise `InputError` if this can't work. Nothing may move or emit."""

    def probes(self) -> Probes:
        """For `prismd check`: by each device's key in the config, a function that opens it and
        says what it found. Nothing may move or emit."""
        return {}

    def messages(self, link: Link) -> Generator[Message, None, None]:
        """Yield until the data ends or `link.wait` returns False.

        The generator may be closed at any yield, so clean up in `finally` or `with`. A frame's
        data is sent without a copy and must not be reused. A skipped `seq` is reported as a gap.
        After an exception or a hang, the daemon starts it again in a new process.
        """
        raise NotImplementedError
