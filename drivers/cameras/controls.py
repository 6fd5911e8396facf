"""A GenICam camera's exposure, frame rate, gain and trigger input."""

from prismd.drivers.cameras.camera import EXPOSED_SHARE
from prismd.drivers.cameras.nodes import Nodes
from prismd.drivers.device import DeviceError

EXPOSURE, RATE, RATE_SWITCH = "ExposureTime", "AcquisitionFrameRate", "AcquisitionFrameRateEnable"


class Controls(Nodes):
    """Settings that take several features each. The exposure and the rate limit each other."""

    def approach_rate(self, rate_hz: float) -> None:
        """Come as near as the exposure allows. Then any exposure that suits the rate fits."""
        self.prefer(RATE_SWITCH, True)
        self.prefer("AcquisitionFrameRateAuto", "Off")
        self.set(RATE, min(rate_hz, self.limits(RATE)[1]))

    def set_exposure(self, exposure_us: float, keep_rate: bool) -> None:
        """Unless it is to be kept, a rate that leaves no room for this exposure gives way."""
        if not keep_rate and exposure_us > self.limits(EXPOSURE)[1]:
            if self.has(RATE_SWITCH):
                self.set(RATE_SWITCH, False)
            elif self.has(RATE):
                self.approach_rate(EXPOSED_SHARE * 1e6 / exposure_us)
        self.set(EXPOSURE, float(exposure_us))

    def set_gain(self, gain_db: float | None, step_db: float | None) -> float | None:
        """Set the gain, if one is given, and read it back. None if it isn't known in decibels."""
        if self.has("Gain") or not self.has("GainRaw"):
            if gain_db is not None:
                self.set("Gain", gain_db)
            kept: float | None = self.get("Gain")
            return kept
        if gain_db and not step_db:
            raise DeviceError(
                f"{self.camera} counts its gain in steps whose size differs between models; set"
                " gain_step_db from its manual, or set GainRaw in nodes in place of gain_db"
            )
        least = self.limits("GainRaw")[0]
        if gain_db is not None:
            self.set("GainRaw", least + round(gain_db / (step_db or 1)))
        steps: int = self.get("GainRaw") - least
        return steps * (step_db or 0) if step_db or not steps else None

    def disable_triggers(self) -> None:
        """Any one selector that was left on would stop the frames. The frame's stays selected."""
        present = self.get("TriggerSelector")
        for selector in self.entries("TriggerSelector"):
            self.prefer("TriggerSelector", selector)
            self.prefer("TriggerMode", "Off")
        self.prefer("TriggerSelector", self.entry("TriggerSelector", "FrameStart") or present)
        self.prefer("TriggerMode", "Off")

    def enable_trigger(self, source: str, activation: str | None) -> None:
        """One frame for each trigger, whatever the frame rate."""
        self.prefer(RATE_SWITCH, False)
        self.prefer("TriggerSelector", self.entry("TriggerSelector", "FrameStart") or "FrameStart")
        self.prefer("AcquisitionBurstFrameCount", 1)
        self.set("TriggerSource", source)
        if activation:
            self.prefer("TriggerActivation", activation)
        self.set("TriggerMode", "On")

    def select_counter(self, line: str) -> bool:
        """Have a counter that is in no other use count triggers. False if there is none."""
        for counter in self.entries("CounterSelector"):
            self.prefer("CounterSelector", counter)
            event = self.entry("CounterEventSource", "FrameTrigger", line)
            if event and self.get("CounterEventSource") in ("Off", event):
                self.prefer("CounterEventSource", event)
                if edge := self.entry("CounterEventActivation", "RisingEdge"):
                    self.prefer("CounterEventActivation", edge)
                return True
        return False
