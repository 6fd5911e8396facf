"""Frames at different exposures: bringing them to one scale, and merging those of one state."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from prismd.errors import InputError
from prismd.messages import Array, Frame, Optics
from prismd.pipeline.calibration.correction import exposure_factor
from prismd.pipeline.full_scale import FullScale, stream_scale
from prismd.pipeline.polarimetry.polarimeter import UNSCALED


def brackets(cycle: Sequence[Optics]) -> list[list[int]]:
    """The steps, in sets that differ only in exposure and in what the devices read back."""
    sets: list[list[int]] = []
    for step, optics in enumerate(cycle):
        fitting = (steps for steps in sets if all(_is_bracket(optics, cycle[i]) for i in steps))
        if steps := next(fitting, None):
            steps.append(step)
        else:
            sets.append([step])
    return sets


def _is_bracket(a: Optics, b: Optics) -> bool:
    return (
        a.exposure_us != b.exposure_us
        and a.illuminator_nm == b.illuminator_nm
        and abs((a.analyser_deg or 0) - (b.analyser_deg or 0)) < 1
        and abs((a.retardance_waves or 0) - (b.retardance_waves or 0)) < 0.002
    )


def merged(frames: Sequence[Frame], dark: Array | None) -> Frame:
    """Each pixel's unclipped light over its time, which is the best estimate under shot noise.

    The result is at the longest exposure. It clips nowhere, and is NaN where every frame did.
    """
    like = max(frames, key=exposure_us)
    if dark is not None and dark.shape != like.data.shape:
        raise InputError(f"the dark frame is {dark.shape}, but the images are {like.data.shape}")
    black = np.asarray(like.sensor.black_level if dark is None else dark, np.float32)
    light, time = np.zeros((2, *like.data.shape), np.float32)
    for frame in frames:
        weight = (frame.data < scale_of(frame).saturation) * np.float32(exposure_us(frame))
        light += weight * np.nan_to_num(frame.data - black) * (unit(like, like) / unit(frame, like))
        time += weight
    data = black + light / np.where(time > 0, time, np.nan)
    return replace(like, data=data, sensor=replace(like.sensor, saturation=None))


def exposure_us(frame: Frame) -> float:
    return frame.optics.exposure_us or 1.0


def unit(frame: Frame, like: Frame) -> float:
    """The stored value that stands for one unit. Counts are referred to the exposure of `like`."""
    counts = frame.sensor.units in ("counts", "unknown")
    return frame.sensor.scale * (exposure_factor(frame.optics, like.optics) if counts else 1)


def scale_of(frame: Frame) -> FullScale:
    sensor, dtype = frame.sensor, frame.data.dtype
    unscaled = dtype.kind == "f" and not sensor.saturation and sensor.units != "reflectance"
    return UNSCALED if unscaled else stream_scale(sensor, dtype)
