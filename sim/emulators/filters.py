"""The VariSpec and Kurios tunable filters, with heads for visible light."""

import re
import time

from prismd.sim.bench import Glide
from prismd.sim.emulators.emulator import Emulator


class VariSpecEmulator(Emulator):
    """It says that it is idle well before it has settled, as a real one was seen to."""

    command = r"[!@]|[^\r\x1b]*[\r\x1b]"
    BUSY_S, SETTLE_S = 0.03, 0.065
    RANGE_NM = 400.0, 720.0

    def __init__(self) -> None:
        super().__init__()
        self.stars = False
        """Whether `W ?` gives `*` after a refused wavelength, as some firmware does."""
        self.celsius, self.initialise_s, self.initialised = 24.5, 30.0, True
        self._nm, self._error, self._format, self._busy_until = 550.0, 0, 0, 0.0
        self.bench.filter_nm = self._filter = Glide(self._nm)

    def answer(self, command: str) -> str:
        if command == "!":
            return "!<" if time.monotonic() < self._busy_until else "!>"
        if command == "@":
            flags = 0x42 | self.initialised | 0x08 * bool(self._format) | 0x20 * bool(self._error)
            return "@" + chr(flags)
        found = re.fullmatch(r"\s*([A-Z])\s*(\?|\d+(?:\.\d*)?)\s*\r", command.upper())
        if not found:
            return command if command.endswith("\x1b") else self._fail(1, command)
        letter, value = found.groups()
        if value != "?":
            return self._set(letter, float(value), command)
        values = {
            "V": "   137  {:.2f}  {:.2f} 50527".format(*self.RANGE_NM),
            "W": " *" if self.stars and self._error == 12 else f"{self._nm:7.2f}",
            "R": f"{self._error:6d}",
            "Y": f"{self.celsius:7.2f}",
        }
        if letter not in values:
            return self._fail(1, command)
        named = letter.replace("V", "v") + values[letter]
        return f"{command}{values[letter].strip() if self._format == 1 else named}\r"

    def refuse(self, command: str) -> str:
        return self._fail(12, command)

    def _set(self, letter: str, value: float, echo: str) -> str:
        match letter:
            case "W" if not self.initialised:
                return self._fail(4, echo)
            case "W" if not self.RANGE_NM[0] <= value <= self.RANGE_NM[1]:
                return self._fail(12, echo)
            case "W":
                self._nm, self._busy_until = value, time.monotonic() + self.BUSY_S
                self._filter.to(value, self.SETTLE_S)
            case "I":
                self.initialised = True
                self._busy_until = time.monotonic() + self.initialise_s * bool(value)
            case "R":
                self._error = 0
            case "B":
                self._format = int(value)
            case "G":
                pass
            case _:
                return self._fail(2 if letter in "VY" else 1, echo)
        return echo

    def _fail(self, code: int, echo: str) -> str:
        self._error = code
        return echo


class KuriosEmulator(Emulator):
    """It powers up blacked out, so that a driver must choose a bandwidth."""

    SETTLE_S = 0.04
    BLACK = 1

    def __init__(self) -> None:
        super().__init__()
        self.values = {"WL": 550.0, "BW": self.BLACK, "OM": 1, "ST": 2, "OH": 271, "TP": 40.0}
        self.bench.filter_nm = self._filter = Glide(550)
        self.bench.blocked = True

    def answer(self, command: str) -> str:
        text = command.strip()
        if text == "*IDN?":
            return "THORLABS KURIOS-VB1 SN-00000001 HW1.0 FW3.1 CN-00000001\r>"
        if text == "SP?":
            return "WLmax=730.000\rWLmin=420.000\r>"
        if text.endswith("?") and (key := text[:-1]) in self.values:
            return f"{key}={self.values[key]:.{3 if key in ('WL', 'TP') else 0}f}\r>"
        if not (found := re.fullmatch(r"(WL|BW|OM)=(\d+(?:\.\d+)?)", text)):
            return self.refuse(command)
        key, value = found[1], float(found[2])
        # What a real one says to a value out of range is unknown, so this one says nothing.
        if {"WL": 420 <= value <= 730, "BW": value in (1, 2, 4, 8), "OM": 1 <= value <= 5}[key]:
            self.values[key] = round(value)
            self._filter.to(self.values["WL"], self.SETTLE_S)
            self.bench.blocked = self.values["BW"] == self.BLACK
        return ">"

    def refuse(self, command: str) -> str:
        return "CMD_NOT_DEFINED\r>"
