"""The CRi VariSpec liquid-crystal tunable filter."""

import re
import time
from contextlib import AbstractContextManager

from pydantic import Field

from prismd.drivers.device import DeviceError, Timeout
from prismd.drivers.optics.optic import NUMBER, Confirmed, Element, Optic, require_wavelength
from prismd.drivers.port import Port, Serial
from prismd.messages import Optics

ERRORS = {1: "syntax", 4: "not initialised", 6: "wrong mode", 12: "wavelength out of range"}
ESCAPE = b"\x1b"
INITIALISED = 0x01
REINITIALISE_S, REINITIALISE_C = 8 * 3600, 3.0
TEMPERATURE_EVERY_S = 60
BUSY_S = 2.0


class VariSpec(Optic, Serial):
    """A CRi VariSpec tunable filter."""

    kind: str = "varispec"
    settle_ms: float = Field(40, ge=0, le=5_000)
    """The wait after the filter says that it is idle, which it does before it has settled. The
    rated 50 ms (150 ms in the infrared) from the command is always kept."""

    def controls(self) -> set[str]:
        return {"wavelength_nm"}

    def open(self) -> AbstractContextManager[Element]:
        return self.connect("VariSpec", _VariSpecFilter)


class _VariSpecFilter(Element):
    def __init__(self, settings: VariSpec, port: Port) -> None:
        self._settings, self._port = settings, port
        if port.retrying(self._busy):
            raise DeviceError(f"{port.name} is still initialising, which takes about 30 s")
        port.retrying(self._reset)
        version = _question("V", rf"(\S+)\s+{NUMBER}\s+{NUMBER}\s+(\S+)")
        firmware, low, high, serial = port.identify(*version)
        self._range_nm = float(low), float(high)
        self.identity = f"VariSpec {serial}, firmware {firmware}, {low} to {high} nm"
        self._rated_s = 0.05 if float(high) < 800 else 0.15
        self._at_nm: float | None = None
        self._initialised: tuple[float, float] | None = None
        """When, and at what temperature."""
        self._next_look = 0.0

    def accept(self, step: Optics) -> None:
        require_wavelength(self._port.name, step, *self._range_nm)

    def ready(self) -> bool:
        return self._port.retrying(self._ready)

    def move(self, step: Optics) -> Confirmed:
        nm = round(step.wavelength_nm or 0, 2)
        return {"wavelength_nm": self._port.retrying(lambda: self._tune(nm))}

    def _reset(self) -> None:
        self._port.send(ESCAPE)
        time.sleep(0.02)
        for command in "B 0", "G 0", "R 1":  # full replies, no TTL stepping, no old error
            self._set(command)

    def _ready(self) -> bool:
        if self._busy():
            return False
        stale = not ord(self._port.ask("@", "@([@-\x7f])")[1]) & INITIALISED
        if not stale and (now := time.monotonic()) > self._next_look:
            celsius = float(self._query("Y"))
            since, then = self._initialised = self._initialised or (now, celsius)
            stale = now - since > REINITIALISE_S or abs(celsius - then) > REINITIALISE_C
            self._next_look = now + TEMPERATURE_EVERY_S
        if stale:
            self._at_nm, self._initialised, self._next_look = None, None, 0.0
            self._set("I 1")
        return not stale

    def _tune(self, nm: float) -> float:
        moving, self._at_nm = nm != self._at_nm, None
        if moving:
            self._set(f"W {nm:.2f}")
        sent = time.monotonic()
        reply = self._query("W", r"(\*|\d+\.\d+)")
        if moving and (code := int(self._query("R", r"(\d+)"))):
            self._set("R 1")
            raise self._port.fault(f"error {code} ({ERRORS.get(code, 'see its manual')})")
        if reply == "*" or abs(float(reply) - nm) > 0.051:
            raise self._port.fault(f"it is at {reply} nm, not {nm:g}")
        if moving:
            timeout = Timeout(BUSY_S)
            while self._busy():
                if timeout.expired():
                    raise self._port.fault("it stays busy")
                time.sleep(0.001)
            extra_s = self._settings.settle_ms / 1e3
            self.settled = max(sent + self._rated_s, time.monotonic() + extra_s)
        self._at_nm = nm
        return float(reply)

    def _busy(self) -> bool:
        """Idle must be said twice, since it differs from busy by one bit."""
        return any(self._port.ask("!", "!([<>])")[1] == "<" for _ in range(2))

    def _set(self, command: str) -> None:
        self._port.ask(f"{command}\r", re.escape(command) + "\r")

    def _query(self, letter: str, value: str = NUMBER) -> str:
        return self._port.ask(*_question(letter, value))[1]


def _question(letter: str, value: str) -> tuple[str, str]:
    """A query, and the pattern of its echo and reply."""
    return f"{letter} ?\r", rf"{letter} \?\r\s*{letter}\s*{value} *\r"
