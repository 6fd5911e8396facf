"""Matching each trigger with its own frame."""

import dataclasses
import time
from typing import NamedTuple

from msgspec.structs import replace

from prismd.drivers.cameras.camera import Picture, Stream
from prismd.drivers.cameras.metering import Ceiling
from prismd.drivers.device import DeviceError
from prismd.drivers.outbox import Outbox
from prismd.messages import Frame, Gap, Optics

MISSES = 3
"""This many triggers in a row with no frame mean that the camera is lost."""
TICK_S = 1e-5
"""Covers the rounding of a camera's time stamps."""
LATENCY_S = 0.001
"""The longest that an idle camera takes to begin an exposure, once it has taken the trigger."""
PROMPT_FRAMES = 20
"""Some cameras stamp a frame only after its readout. This many in a row show that one doesn't."""

NO_CLOCK = "the camera's time stamps can't be compared with the trigger's time"
NO_COUNTER = "the camera does not count its triggers"
LATE = "the frame was stamped well after its trigger"


class Window(NamedTuple):
    """When a trigger came, at the earliest and at the latest, on the `time.monotonic` clock."""

    sent: float
    by: float
    wired: bool = False
    """It came by a line, where a stray pulse just before it would change the frame's light."""


class _Latch(NamedTuple):
    """The camera's clock, read between two readings of the host's."""

    before: float
    ticks: int
    after: float


class Shutter:
    """For a camera with one trigger at a time: call `clear`, trigger it, then call `collect`."""

    def __init__(self, stream: Stream, timeout_s: float) -> None:
        self.lost = self.doubtful = 0
        self._stream, self._timeout_s, self._ceiling = stream, timeout_s, Ceiling(stream)
        self._triggers = 0
        """The number that the next trigger's frame should have."""
        self._misses = 0
        self._counted: int | None = None
        self._prompt_after = 1
        """After so many triggers, a late stamp is a stray's and not the camera's habit."""

    def clear(self) -> None:
        """Discard frames that came too late. Any other was never asked for."""
        if self._counted is None:
            self._new_triggers()
        while picture := self._stream.fetch(0):
            if picture.number >= self._triggers:
                raise self._stray()
        self._cleared = self._latch()

    def snap(self) -> Picture:
        """Trigger the camera by software, and again if the frame is lost."""
        while True:
            exposure_us = self._stream.expose()
            self.clear()
            sent = time.monotonic()
            self._stream.trigger()
            if picture := self.collect(exposure_us, Window(sent, time.monotonic())):
                return picture

    def deliver(self, outbox: Outbox, optics: Optics, window: Window, time_ns: int) -> Frame | Gap:
        """What `collect` gives, as a message."""
        if picture := self.collect(optics.exposure_us, window):
            optics = replace(optics, gain_db=self._stream.gain_db, doubt=picture.doubt)
            return outbox.frame(picture.data, self._ceiling.note(picture.data), optics, time_ns)
        return outbox.gap("the camera lost it, or took a stray trigger", time_ns=time_ns)

    def collect(self, exposure_us: float | None, window: Window) -> Picture | None:
        """The frame of the last trigger, or None if it was lost or came from another."""
        wanted, self._triggers = self._triggers, self._triggers + 1
        exposure_s = (exposure_us or 0) / 1e6
        patience = self._timeout_s + exposure_s
        picture = self._stream.fetch(patience)
        # An earlier number is a late frame, or ours if the camera missed an earlier trigger.
        while picture and picture.number < wanted:
            earlier, picture = picture, self._stream.fetch(2 * patience)
            if picture is None:
                self._triggers = earlier.number + 1
        if picture and picture.number > wanted:
            raise self._stray()
        triggers = self._new_triggers()
        if picture and triggers <= 1:
            doubt = self._timing_doubt(picture, window, exposure_s)
            if doubt is not None:
                doubt = doubt or NO_COUNTER * (window.wired and triggers != 1)
                self._misses, self.doubtful = 0, self.doubtful + bool(doubt)
                return dataclasses.replace(picture, doubt=doubt)
        self.lost, self._misses = self.lost + 1, self._misses + 1
        self._stream.expose()  # fails at once if the camera has gone
        if self._misses >= MISSES:
            raise DeviceError(
                f"{self._stream.identity}: no frame of their own for {MISSES} triggers in a row;"
                " check its wires"
            )
        return None

    def _timing_doubt(self, picture: Picture, window: Window, exposure_s: float) -> str | None:
        """None if its time stamp shows the frame to be a stray's.

        The camera's clock is read before the trigger and after the frame, so its rate need not be
        known. A camera may stamp either end of its exposure.
        """
        first, last = self._cleared, self._latch()
        if not picture.ticks or last.ticks <= first.ticks:
            return NO_CLOCK
        share = (picture.ticks - first.ticks) / (last.ticks - first.ticks)
        earliest = first.before + share * (last.before - first.before)
        latest = first.after + share * (last.after - first.after)
        # A frame far older than `clear` would have come by then: its stamp is a frame grabber's.
        if share > 1 or latest < first.after - 3 * (self._timeout_s + exposure_s):
            return NO_CLOCK
        if latest < window.sent - TICK_S:
            return None
        if earliest <= window.by + exposure_s + LATENCY_S:
            return ""
        is_rare = self._triggers > self._prompt_after
        self._prompt_after = self._triggers + PROMPT_FRAMES
        return None if is_rare else LATE

    def _latch(self) -> _Latch:
        return _Latch(time.monotonic(), self._stream.ticks(), time.monotonic())

    def _new_triggers(self) -> int:
        """How many the camera has counted since the last call; 0 or less if that is unknown."""
        count = getattr(self._stream, "count_triggers", lambda: None)
        before, self._counted = self._counted, count()
        return 0 if before is None or self._counted is None else self._counted - before

    def _stray(self) -> DeviceError:
        return DeviceError(
            f"{self._stream.identity} took a frame that nothing asked for; check its trigger input"
        )
