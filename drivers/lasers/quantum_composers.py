"""Quantum Composers 9520 and 9530, and BNC 575 and 577, pulse generators."""

import re
from contextlib import AbstractContextManager
from typing import ClassVar, Literal

from pydantic import Field

from prismd.drivers.lasers.generator import Dialect, Pulse, SerialGenerator, Table
from prismd.drivers.port import Port

ERRORS = (
    *("", "bad prefix", "missing keyword", "bad keyword", "missing parameter", "bad parameter"),
    *("query only", "no query form", "unavailable in this state", "out of bounds"),
)


class QuantumComposers(SerialGenerator):
    """A Quantum Composers or BNC pulse generator. Its channels A, B, … are outputs 1, 2, …"""

    outputs: ClassVar[int] = 8

    kind: str = "quantum-composers"
    gate: Literal["high", "low"] | None = None
    """Inhibit pulses by the gate input, with this logic. By default the gate is left as it is."""
    mux: tuple[int, ...] = Field((1, 2, 4, 8, 16, 32, 64, 128), min_length=8, max_length=8)
    """Each channel's `MUX` value that routes its own timer, and no other, to its output.
    prismd checks it, and never sets it."""

    def open(self) -> AbstractContextManager[Dialect]:
        return self.connect("pulse generator", _QcDialect)


class _QcDialect:
    def __init__(self, settings: QuantumComposers, port: Port) -> None:
        self._settings, self._port = settings, port
        (self.identity,) = port.identify(*_exchange("*IDN?"))

    def single_shot(self) -> Table:
        return {":PULSE0:TRIG:MOD": "DIS", ":PULSE0:MOD": "SING"}

    def levels(self, outputs: list[int], period_s: float) -> Table:
        table = {":PULSE0:PER": f"{period_s:.6f}"}
        if gate := self._settings.gate:
            table |= {":PULSE0:GATE:LOG": gate.upper(), ":PULSE0:GATE:MODE": "PULS"}
        for output in outputs:
            mux = str(self._settings.mux[output - 1])
            each = {"POL": "NORM", "SYNC": "T0", "CMOD": "NORM", "MUX": mux}
            table |= {f":PULSE{output}:{name}": value for name, value in each.items()}
        return table

    def timing(self, output: int, pulse: Pulse | None) -> Table:
        if pulse is None:
            return {f":PULSE{output}:STAT": "0"}
        return {
            f":PULSE{output}:WIDT": f"{pulse.width_us / 1e6:.8f}",
            f":PULSE{output}:DEL": f"{pulse.delay_us / 1e6:.8f}",
            f":PULSE{output}:STAT": "1",
        }

    def write(self, name: str, value: str) -> None:
        if name.endswith("MUX"):  # its bits differ between models, so it is only read back
            return
        if (reply := self._ask(f"{name} {value}")).lower() != "ok":
            raise self._port.fault(f"{name} {value} got the unexpected reply {reply!a}")

    def read(self, name: str) -> str:
        return self._ask(f"{name}?")

    def halt(self) -> None:
        self.write(":PULSE0:STAT", "OFF")  # one flipped bit would turn a 0 into the order to fire

    def fire(self) -> None:
        self.write(":PULSE0:STAT", "1")

    def _ask(self, command: str) -> str:
        reply = self._port.ask(*_exchange(command))[1]
        if code := re.fullmatch(r"\?(\d)", reply):
            raise self._port.fault(f"{command} gave error {code[1]} ({ERRORS[int(code[1])]})")
        return reply


def _exchange(command: str) -> tuple[str, str]:
    """A line, and the pattern of its reply, which an echo may precede."""
    echo = re.escape(command) + "\r\n"
    return f"{command}\r\n", rf"^(?:{echo})?(?!{echo})([ -~]+)\r\n"
