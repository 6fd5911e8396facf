"""A GenICam camera's exposure, frame rate and gain. The first two limit each other."""

from typing import TYPE_CHECKING

from prismd.drivers.device import DeviceError

if TYPE_CHECKING:
    from prismd.drivers.cameras.nodes import Nodes

EXPOSURE, RATE, RATE_SWITCH = "ExposureTime", "AcquisitionFrameRate", "AcquisitionFrameRateEnable"
EXPOSED_SHARE = 0.9
"""Of a frame's time. A sensor needs the rest between two exposures."""


def approach_rate(nodes: "Nodes", rate_hz: float) -> None:
    """Come as near as the present exposure allows. Then any exposure that suits the rate fits."""
    nodes.prefer(RATE_SWITCH, True)
    nodes.prefer("AcquisitionFrameRateAuto", "Off")
    nodes.set(RATE, min(rate_hz, nodes.limits(RATE)[1]))


def set_exposure(nodes: "Nodes", exposure_us: float, keep_rate: bool) -> None:
    """Unless it is to be kept, a rate that leaves no room for this exposure gives way."""
    if not keep_rate and exposure_us > nodes.limits(EXPOSURE)[1]:
        if nodes.has(RATE_SWITCH):
            nodes.set(RATE_SWITCH, False)
        elif nodes.has(RATE):
            approach_rate(nodes, EXPOSED_SHARE * 1e6 / exposure_us)
    nodes.set(EXPOSURE, float(exposure_us))


def set_gain(nodes: "Nodes", gain_db: float | None, step_db: float | None) -> float | None:
    """Set the gain, if one is given, and read it back. None if it isn't known in decibels."""
    if nodes.has("Gain") or not nodes.has("GainRaw"):
        if gain_db is not None:
            nodes.set("Gain", gain_db)
        kept: float | None = nodes.get("Gain")
        return kept
    if gain_db and not step_db:
        raise DeviceError(
            f"{nodes.camera} counts its gain in steps whose size differs between models; set"
            " gain_step_db from its manual, or set GainRaw in nodes in place of gain_db"
        )
    least = nodes.limits("GainRaw")[0]
    if gain_db is not None:
        nodes.set("GainRaw", least + round(gain_db / (step_db or 1)))
    steps: int = nodes.get("GainRaw") - least
    return steps * (step_db or 0) if step_db or not steps else None
