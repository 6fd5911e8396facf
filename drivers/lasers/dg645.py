"""The Stanford Research Systems DG645 delay generator."""

from contextlib import AbstractContextManager
from typing import ClassVar

from pydantic import Field

from prismd.drivers.lasers.generator import Dialect, Pulse, SerialGenerator, Table
from prismd.drivers.port import Port

ERRORS = {10: "bad value", 11: "bad mode", 12: "bad delay", 13: "bad link", 15: "not allowed"}
ERROR_QUEUE = 20
SINGLE_SHOT = "5"
LEAST_VOLTS = 0.5


class Dg645(SerialGenerator):
    """An SRS DG645. Its AB, CD, EF and GH are outputs 1 to 4."""

    outputs: ClassVar[int] = 4
    flow_control: ClassVar[bool] = True

    kind: str = "dg645"
    baud: int = Field(9_600, ge=300, le=4_000_000)
    """At 9600, switching outputs between shots takes far longer than a tenth of a second."""
    volts: float = Field(4.0, ge=1, le=5)
    """The height of every pulse."""
    inhibit: bool = False
    """Let the inhibit input block triggers. It is active high, so an unplugged cable permits
    them. By default that input is left as it is."""

    def open(self) -> AbstractContextManager[Dialect]:
        return self.connect("DG645", _Dg645Dialect)


class _Dg645Dialect:
    """A name such as `DLAY 3` holds its channel."""

    def __init__(self, settings: Dg645, port: Port) -> None:
        self._settings, self._port = settings, port
        (self.identity,) = port.identify("*IDN?\n", r"([ -~]*DG645[ -~]*)\r\n")
        for _ in range(ERROR_QUEUE + 1):
            if self._ask("LERR?") == "0":
                break

    def single_shot(self) -> Table:
        return {"TSRC": SINGLE_SHOT, "BURM": "0"}

    def levels(self, outputs: list[int], period_s: float) -> Table:
        table = {"INHB": "1"} if self._settings.inhibit else {}
        for output in outputs:
            table |= {f"LOFF {output}": "0", f"LPOL {output}": "1"}
        return table

    def timing(self, output: int, pulse: Pulse | None) -> Table:
        rise, fall = 2 * output, 2 * output + 1
        if pulse is None:  # an output can't be switched off, only given no width and little height
            return {f"DLAY {fall}": f"{rise},0", f"LAMP {output}": f"{LEAST_VOLTS}"}
        return {
            f"DLAY {rise}": f"0,{pulse.delay_us:.2f}e-6",
            f"DLAY {fall}": f"{rise},{pulse.width_us:.2f}e-6",
            f"LAMP {output}": f"{self._settings.volts:.2f}",
        }

    def write(self, name: str, value: str) -> None:
        self._do(f"{name}{',' if ' ' in name else ' '}{value}")

    def read(self, name: str) -> str:
        command, _, channel = name.partition(" ")
        return self._ask(f"{command}?{channel}")

    def halt(self) -> None:
        """A single shot ends by itself, and `single_shot` ends any other mode."""

    def fire(self) -> None:
        self._do("*TRG")

    def _do(self, command: str) -> None:
        """Failures are silent, so each command comes with a question."""
        if (code := self._ask(f"{command};LERR?")) != "0":
            meaning = ERRORS.get(int(code) if code.isdigit() else 0, "see its manual")
            raise self._port.fault(f"{command} gave error {code} ({meaning})")

    def _ask(self, command: str) -> str:
        return self._port.ask(f"{command}\n", r"^([ -~]+)\r\n")[1]
