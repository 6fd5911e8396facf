"""The Meadowlark liquid-crystal controllers and the ELL14 mount."""

import re
import time

from prismd.sim.bench import Glide
from prismd.sim.emulators.emulator import Emulator


class D3050(Emulator):
    """Channel 1 drives the bench's rotator, and channel 2 its retarder."""

    baud = 38_400
    counts_per_volt, most, channels = 6553.5, 65_535, "1234"
    setter = "ld"
    settle_s = 0.02

    def __init__(self) -> None:
        super().__init__()
        self._counts = dict.fromkeys(self.channels, 0)
        self._cells = {channel: Glide(0) for channel in self.channels}

    def answer(self, command: str) -> str:
        if command == "ver:?\r":
            return f"ver:Meadowlark Optics {type(self).__name__} (emulated)\r\n"
        found = re.fullmatch(rf"(ld|{self.setter}):([{self.channels}]),(\?|\d+)\r", command)
        if not found:
            return self.refuse(command)
        channel, value = found[2], found[3]
        if value == "?":
            return f"ld:{channel},{self._counts[channel]}\r\n"
        if int(value) <= self.most:
            self._counts[channel], cell = int(value), self._cells[channel]
            cell.to(int(value) / self.counts_per_volt, self.settle_s)
            if channel == "1":
                self.bench.rotator_volts = cell
            elif channel == "2":
                self.bench.retarder_volts = cell
        return command + "\n"

    def refuse(self, command: str) -> str:
        return "?\r\n"  # a real controller's words are unknown


class D5020(D3050):
    counts_per_volt, most, channels = 1000.0, 10_000, "12"
    setter = "inv"


class Ell14Emulator(Emulator):
    """It holds a polariser, and knows where it is only once it has been homed."""

    baud = 9_600
    command = r"[^0-9A-F]|[0-9A-F](?:m[ar].{8}|ho.|(?!m[ar]|ho)..)"
    PULSES, DEGREES_PER_S, REST_S = 143_360, 430, 0.05

    def __init__(self) -> None:
        super().__init__()
        self.slip = 0
        """By how many pulses each move falls short."""
        self._position, self._unhomed_deg, self._status, self._stopped = 0, 17.0, 0, 0.0
        self.bench.mount_deg = self._mount = Glide(self._unhomed_deg)

    def answer(self, command: str) -> str:
        if command[0] != "0":
            return ""
        verb, data = command[1:3], command[3:]
        if time.monotonic() < self._stopped:
            return "0GS09\r\n"
        match verb:
            case "in":
                return f"0IN0E11400001202317010168{self.PULSES:08X}\r\n"
            case "gs":
                status, self._status = self._status, 0
                return f"0GS{status:02X}\r\n"
            case "gp":
                return self._where()
            case "ho" | "ma" | "mr" if self._status:
                return f"0GS{self._status:02X}\r\n"
            case "ho":
                self._unhomed_deg = 0
                return self._move(0)
            case "ma" | "mr" if re.fullmatch("[0-9A-F]{8}", data):
                pulses = int.from_bytes(bytes.fromhex(data), signed=True)
                target = pulses + self._position * (verb == "mr")
                if abs(target) >= self.PULSES:
                    return "0GS0C\r\n"
                hurried = time.monotonic() < self._stopped + self.REST_S
                return self._move(0 if hurried else target - self.slip)
        return "0GS03\r\n"

    def refuse(self, command: str) -> str:
        self._status = 2
        return "0GS02\r\n"

    def _move(self, pulses: int) -> str:
        now, angle = time.monotonic(), self._unhomed_deg + pulses * 360 / self.PULSES
        seconds = abs(angle - self._mount.at(now)) / self.DEGREES_PER_S
        self._mount.to(angle, seconds)
        self._position, self._stopped = pulses, now + seconds
        self.say("0GS09\r\n")
        self.say(self._where(), seconds)
        return ""

    def _where(self) -> str:
        return f"0PO{self._position % 2**32:08X}\r\n"
