"""The Quantum Composers and DG645 pulse generators, and the interlock's loop.

Both run on without the host in their continuous and burst modes, as the real ones do.
"""

import re
import time
from collections import deque
from math import inf

from prismd.sim.bench import TRIGGER_VOLTS, Edge
from prismd.sim.emulators.emulator import Emulator

OUTPUTS = 1, 2, 3, 4
QC_WORDS = {
    "STAT": "0 1",
    "MOD": "NORM SING BURS DCYC",
    "TRIG:MOD": "DIS TRIG",
    "GATE:MODE": "DIS PULS OUTP CHAN",
    "GATE:LOG": "HIGH LOW",
    "POL": "NORM COMP INV",
    "SYNC": "T0 CHA CHB CHC CHD",
    "CMOD": "NORM SING BURS DCYC",
}
DG645_LEVELS = "LOFF", "LAMP", "LPOL"
DG645_LIMITS: dict[str, tuple[float, float]] = {
    "TSRC": (0, 6),
    "BURM": (0, 1),
    "BURC": (1, 2**32),
    "INHB": (0, 5),
    "LPOL": (0, 1),
    "LAMP": (0.5, 5),
    "LOFF": (-2, 2),
    "DLAY": (0, 2_000),
}


class Generator(Emulator):
    report_every_s = 0.02

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[str, str] = {}
        """Every setting. Changing one is like turning a knob on the front panel."""
        self.left: float = 0
        """Shots still to come."""
        self.settle_s = 0.0
        """For this long after a change, a setting reads as it was before."""
        self._before: dict[str, tuple[str, float]] = {}
        self._due = 0.0

    def change(self, key: str, value: str) -> None:
        self._before[key] = self.shown(key), time.monotonic() + self.settle_s
        self.values[key] = value

    def shown(self, key: str) -> str:
        old, until = self._before.get(key, ("", 0))
        return old if time.monotonic() < until else self.values[key]

    def held_high(self) -> set[int]:
        """The outputs that are high with no shot under way."""
        raise NotImplementedError

    def period_s(self) -> float:
        raise NotImplementedError

    def pulses(self) -> dict[int, tuple[float, float]]:
        """The delay and width at each output that is on. An infinite width is one held high."""
        raise NotImplementedError

    def start(self, shots: float) -> None:
        self.left, self._due = shots, time.monotonic()
        self.report()

    def report(self) -> str:
        while self.left and self._due <= time.monotonic():
            pulses = self.pulses().items()
            self.bench.emit([Edge(n, self._due + delay, width) for n, (delay, width) in pulses])
            self.left, self._due = self.left - 1, self._due + self.period_s()
        return ""


class QcEmulator(Generator):
    command = r"[^\n]*\n"

    def __init__(self) -> None:
        super().__init__()
        self.echo = False
        self.values = {f"0:{key}": QC_WORDS[key].split()[0] for key in list(QC_WORDS)[:5]}
        self.values |= {"0:PER": "0.001", "0:BCO": "10"}
        for n in OUTPUTS:
            channel = {"STAT": "1", "WIDT": "0.0005", "DEL": "0", "MUX": str(1 << n - 1)}
            channel |= {"POL": "NORM", "SYNC": "T0", "CMOD": "NORM"}
            self.values |= {f"{n}:{key}": value for key, value in channel.items()}

    def answer(self, command: str) -> str:
        return command * self.echo + self._obey(command.strip().upper()) + "\r\n"

    def refuse(self, command: str) -> str:
        return "?8\r\n"

    def period_s(self) -> float:
        return float(self.values["0:PER"])

    def held_high(self) -> set[int]:
        return {n for n in OUTPUTS if self.values[f"{n}:POL"] != "NORM"}

    def pulses(self) -> dict[int, tuple[float, float]]:
        get = self.values.__getitem__
        if get("0:GATE:MODE") != "DIS" and not self.bench.interlock_closed:
            return {}
        return {
            n: (
                float(get(f"{n}:DEL")),
                float(get(f"{n}:WIDT")) if get(f"{n}:POL") == "NORM" else inf,
            )
            for n in OUTPUTS
            if get(f"{n}:STAT") == "1"
        }

    def _obey(self, command: str) -> str:
        if command == "*IDN?":
            return "QC,9524,00001,emulated"
        if not (found := re.fullmatch(r":PULSE(\d:[A-Z:]+)(\?| .*|)", command)):
            return "?3" if command.startswith((":", "*")) else "?1"
        key, value = found[1], found[2].strip()
        if key not in self.values:
            return "?3"
        value = {"ON": "1", "OFF": "0"}.get(value, value)
        if value == "?":
            return str(int(self.left > 0)) if key == "0:STAT" else self.shown(key)
        if not value:
            return "?4"
        if words := QC_WORDS.get(key[2:]):
            if value not in words.split():
                return "?5"
        elif not re.fullmatch(r"\d+(\.\d*)?", value) or (key == "0:PER" and not float(value)):
            return "?5"
        self.change(key, f"{float(value):.9f}" if key[2:] in ("PER", "WIDT", "DEL") else value)
        if key == "0:STAT":
            shots = {"SING": 1, "BURS": float(self.values["0:BCO"])}.get(self.values["0:MOD"], inf)
            self.start(shots if value == "1" and self.values["0:TRIG:MOD"] == "DIS" else 0)
        return "ok"


class Dg645Emulator(Generator):
    baud = 9_600
    command = r"[^\r\n;]*[\r\n;]"

    def __init__(self) -> None:
        super().__init__()
        self._errors: deque[int] = deque(maxlen=20)
        self.values = {"TSRC": "5", "BURM": "0", "BURC": "5", "INHB": "0"}
        for n in OUTPUTS:
            self.values |= {f"LAMP{n}": "2.5", f"LOFF{n}": "0", f"LPOL{n}": "1"}
            self.values |= {f"DLAY{2 * n}": "0,0", f"DLAY{2 * n + 1}": f"{2 * n},1e-6"}

    def answer(self, command: str) -> str:
        text = command[:-1].replace(" ", "").upper()
        if text == "*IDN?":
            return "Stanford Research Systems,DG645,s/n000001,emulated\r\n"
        if text == "LERR?":
            return f"{self._errors.popleft() if self._errors else 0}\r\n"
        if text[4:5] == "?" and (key := text.replace("?", "", 1)) in self.values:
            *link, value = self.shown(key).split(",")
            shown = {"DLAY": f"{float(value):+.12f}", "LAMP": f"{float(value):+.2f}"}
            return ",".join([*link, shown.get(key[:4], value)]) + "\r\n"
        if text == "*TRG" and self.values["TSRC"] == "5":
            self.start(float(self.values["BURC"]) if self.values["BURM"] == "1" else 1)
        elif text and (code := self._set(text)):
            self._errors.append(code)
        return ""

    def refuse(self, command: str) -> str:
        self._errors.append(15)
        return self.answer(command) if command.startswith("LERR") else ""

    def period_s(self) -> float:
        return 0.001

    def held_high(self) -> set[int]:
        def resting_volts(n: int) -> float:
            offset, height, positive = (float(self.values[f"{k}{n}"]) for k in DG645_LEVELS)
            return offset if positive else offset + height

        return {n for n in OUTPUTS if resting_volts(n) >= TRIGGER_VOLTS}

    def pulses(self) -> dict[int, tuple[float, float]]:
        pulses, get = {}, self.values.__getitem__
        if get("INHB") == "1" and not self.bench.interlock_closed:
            return {}
        for n in OUTPUTS:
            rise, fall = (self._delay(channel) for channel in (2 * n, 2 * n + 1))
            low = float(get(f"LOFF{n}"))
            if low >= TRIGGER_VOLTS or get(f"LPOL{n}") == "0":
                pulses[n] = 0.0, inf
            elif rise != fall and low + float(get(f"LAMP{n}")) >= TRIGGER_VOLTS:
                pulses[n] = min(rise, fall), abs(fall - rise)
        return pulses

    def _delay(self, channel: int) -> float:
        link, seconds = self.values.get(f"DLAY{channel}", "0,0").split(",")
        return float(seconds) + (self._delay(int(link)) if 0 < int(link) < channel else 0)

    def _set(self, text: str) -> int:
        number = r"([-+]?\d+(?:\.\d*)?(?:E[-+]?\d+)?)"
        found = re.fullmatch(rf"([A-Z]{{4}})(?:(\d),)?((?:\d,)?{number})", text)
        if not found or (key := found[1] + (found[2] or "")) not in self.values:
            return 111
        low, high = DG645_LIMITS[found[1]]
        if not low <= float(found[4]) <= high or ("," in found[3]) != (found[1] == "DLAY"):
            return 10
        self.change(key, found[3])
        if key == "TSRC":
            self.start(inf if found[3] == "0" else 0)
        return 0


class InterlockEmulator(Emulator):
    command = ".+"

    def answer(self, command: str) -> str:
        return command if self.bench.interlock_closed else ""
