"""What all hardware drivers share: faults, time-outs and clocks."""

import logging
import time

from prismd.errors import InputError

LOOK_S = 0.05
"""A driver that waits for something looks this often."""

transcript = logging.getLogger("prismd.transcript")
"""Every command, reply and feature, for `prismd check --report`. It never reaches the log."""
transcript.propagate = False
transcript.setLevel(logging.CRITICAL)


class DeviceError(InputError):
    """A device is absent, faulty or wrongly set up. It ends the driver, which is then restarted."""


def sleep_until(moment: float) -> None:
    """Wait for this value of `time.monotonic`."""
    time.sleep(max(moment - time.monotonic(), 0))


class Timeout:
    """Counts the time spent looking for an answer. A stall of the host is no fault of a device."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.restart()

    def restart(self) -> None:
        self._left, self._looked = self.seconds, time.monotonic()

    def expired(self) -> bool:
        """Call it after each look."""
        before, self._looked = self._looked, time.monotonic()
        self._left -= min(self._looked - before, 2 * LOOK_S)
        return self._left < 0


class DeviceClock:
    """Puts a device's own timestamps on the host's clock, free of the jitter of delivery.

    Delivery only ever adds delay, so the smallest difference between the clocks is the truest.
    """

    DRIFT = 2e-4
    JUMP_NS = 1_000_000_000
    """A delay of this much that also lasts this long is no backlog: one of the clocks was set."""

    def __init__(self) -> None:
        self._last: tuple[int, int, int] | None = None
        """The device's time, when it was received, and the offset."""
        self._late_since: int | None = None

    def host_ns(self, device_ns: int, received_ns: int) -> int:
        offset = received_ns - device_ns
        last_device, last_received, kept = self._last or (device_ns, received_ns, offset)
        late = offset - kept > self.JUMP_NS
        self._late_since = since = (self._late_since or received_ns) if late else None
        if max(last_device - device_ns, received_ns - (since or received_ns)) < self.JUMP_NS:
            offset = min(offset, kept + round(self.DRIFT * max(received_ns - last_received, 0)))
        self._last = device_ns, received_ns, offset
        return device_ns + offset
