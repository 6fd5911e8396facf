"""The Thorlabs Kurios liquid-crystal tunable filter."""

import time
from contextlib import AbstractContextManager
from typing import Literal

from pydantic import Field

from prismd.drivers.device import DeviceError
from prismd.drivers.optics.optic import NUMBER, Confirmed, Element, Optic, require_wavelength
from prismd.drivers.port import Port, Serial
from prismd.messages import Optics

BANDWIDTHS = {"wide": 2, "medium": 4, "narrow": 8}
MANUAL, WARM = 1, 2


class Kurios(Optic, Serial):
    """A Thorlabs Kurios tunable filter."""

    kind: str = "kurios"
    bandwidth: Literal["wide", "medium", "narrow"] | None = None
    """By default, the widest that the head has."""
    settle_ms: float = Field(250, ge=0, le=5_000)
    """The wait after a change. The filter can't be asked whether it has settled."""

    def controls(self) -> set[str]:
        return {"wavelength_nm"}

    def open(self) -> AbstractContextManager[Element]:
        return self.connect("Kurios", _KuriosFilter)


class _KuriosFilter(Element):
    def __init__(self, settings: Kurios, port: Port) -> None:
        self._settings, self._port = settings, port
        (name,) = port.identify("*IDN?\r", r"(THORLABS KURIOS[ -~]*?)\s*>")
        high, low = map(float, port.identify("SP?\r", rf"WLmax={NUMBER}\s+WLmin={NUMBER}\s*>"))
        self.identity, self._range_nm = f"{name}, {low:g} to {high:g} nm", (low, high)
        head = int(port.identify("OH?\r", r"OH=(\d+)\s*>")[0])
        offered = [name for name, bit in BANDWIDTHS.items() if head & bit]
        chosen = settings.bandwidth or [*offered, "wide"][0]
        if chosen not in offered:
            raise DeviceError(f"{port.name} has no {chosen} bandwidth, only {', '.join(offered)}")
        self._bandwidth = BANDWIDTHS[chosen]
        self._at_nm: float | None = None

    def accept(self, step: Optics) -> None:
        require_wavelength(self._port.name, step, *self._range_nm)

    def ready(self) -> bool:
        return self._port.retrying(lambda: self._get("ST")) == WARM

    def move(self, step: Optics) -> Confirmed:
        nm = round(step.wavelength_nm or 0, 3)
        return {"wavelength_nm": self._port.retrying(lambda: self._tune(nm))}

    def _tune(self, nm: float) -> float:
        was, self._at_nm = self._at_nm, None
        wanted = {"OM": MANUAL, "BW": self._bandwidth, "WL": nm}
        for key in wanted if was is None else ["WL"] * (was != nm):
            command = f"{key}={wanted[key]:.10g}"
            if refusal := self._port.ask(f"{command}\r", r"(CMD_\w+)?\s*>")[1]:
                raise self._port.fault(f"{command} was refused: {refusal}")
            self.settled = time.monotonic() + self._settings.settle_ms / 1e3
        # The front panel can black the filter out or start a sequence, so all three are read.
        kept = {key: self._get(key) for key in wanted}
        for key, value in wanted.items():
            rounding = 0.501 if kept[key].is_integer() else 0.001  # heads tune in steps of 1 nm
            if abs(kept[key] - value) > rounding:
                raise self._port.fault(f"{key} is {kept[key]:g}, not {value:g}")
        self._at_nm = nm
        return kept["WL"]

    def _get(self, key: str) -> float:
        return float(self._port.ask(f"{key}?\r", rf"{key}={NUMBER}\s*>")[1])
