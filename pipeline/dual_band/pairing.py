"""From the frames of one laser trigger to a registered, calibrated pair without ambient light."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from msgspec.structs import replace
from pydantic import Field

from prismd.errors import InputError
from prismd.messages import Array, Frame, Gap, Optics, Sensor
from prismd.pipeline.compute.buffers import read_only
from prismd.pipeline.cycles import Cycles
from prismd.pipeline.dual_band.features import SATURATED
from prismd.pipeline.full_scale import stream_scale
from prismd.pipeline.jit import kernel
from prismd.pipeline.registration.shift import MIN_SIDE, Shift, register
from prismd.pipeline.registration.warp import aligned
from prismd.settings import Settings

BANDS_NM = (808.0, 905.0)
PLANES = ("808nm", "905nm")
TOLERANCE_NM = 25
DEEPEST = 65_535
PEDESTAL = 16 / 255
"""The share of full scale that stands for no return, so that noise below it is kept."""


class Pairing(Settings):
    band_ratio: float = Field(1.0, ge=0.05, le=20)
    """What the 905 nm channel reads from a grey diffuse target over what 808 nm does: ξ."""
    max_shift_px: float = Field(32, gt=0, le=1_000)
    """How far the bands may be out of register."""
    shift_px: tuple[float, float] | None = None
    """A fixed (dx, dy) of the 905 nm image from the 808 nm one; by default it is measured."""


class Pairs:
    """Makes pairs: frames of two planes, 8-bit from 8-bit cameras and else stretched to 16."""

    def __init__(self, settings: Pairing) -> None:
        self.settings = settings
        self.shift: Shift | None = None
        """The latest that was measured, which serves while the bands share nothing to match."""
        self.setup: dict[str, str] = {}
        """The settings behind the latest pair that a classifier depends on."""
        self._cycles, self._lit = Cycles(), list[Frame]()

    def add(self, frame: Frame) -> Iterator[Frame | Gap]:
        """Once a trigger's frames are all here, yield their pair, under the last one's `seq`."""
        if frame.data.ndim != 2 or frame.optics.illuminator_nm is None:
            raise InputError(
                "the dual-band stage needs images that name the laser that lit them, as those of "
                "the dual-band driver do"
            )
        if min(frame.data.shape) < MIN_SIDE or frame.data.dtype.kind not in "uif":
            raise InputError(
                f"a dual-band image holds counts and has sides of at least {MIN_SIDE}, not "
                f"{frame.data.dtype} of shape {frame.data.shape}"
            )
        for result in self._cycles.add(_plain(frame)):
            yield from [result] if isinstance(result, Gap) else self._pair(result)

    def close(self) -> Iterator[Gap]:
        return self._cycles.close()

    def clipped(self) -> Array:
        """Where either of the latest lit frames is saturated, by whatever light."""
        return np.logical_or(*(f.data >= SATURATED / 255 * _full_scale(f) for f in self._lit))

    def _pair(self, frames: Sequence[Frame]) -> Iterator[Frame | Gap]:
        if len(shapes := {frame.data.shape for frame in frames}) > 1:
            raise InputError(
                f"the dual-band images differ in size, {shapes}; crop the cameras alike"
            )
        self._lit = lit = [frames[lit_by(nm, [each.optics for each in frames])] for nm in BANDS_NM]
        dtype = np.uint8 if max(map(_full_scale, lit)) <= 255 else np.uint16
        planes = np.empty((2, *lit[0].data.shape), dtype)
        gains = 1, 1 / self.settings.band_ratio
        unlit = [_ambient_of(frame, frames) for frame in lit]
        blind = [*map(_subtract, lit, unlit, gains, planes)]
        self.setup = {
            "ambient": "true" if all(unlit) else "false",
            "band_ratio": "unset" if self.settings.band_ratio == 1 else "set",
        }
        if gains_db := [str(round(db)) for f in lit if (db := f.optics.gain_db) is not None]:
            self.setup["gain_db"] = "/".join(gains_db)
        if self.settings.shift_px:
            self.shift = Shift(*self.settings.shift_px, quality=1)
        elif (shift := register(lit[0].data, lit[1].data, self.settings.max_shift_px)).found:
            self.shift = shift
        top = np.iinfo(dtype).max
        if self.shift:  # what the camera did not see shows no return
            moved = cv2.patchNaNs(aligned(planes[1], self.shift), PEDESTAL * top)
            planes[1] = np.add(moved, 0.5, out=moved).clip(0, top, out=moved)
        sensor = Sensor(
            layout="planes",
            units="counts",
            saturation=SATURATED / 255 * top,
            black_level=PEDESTAL * top,
            wavelength_nm=BANDS_NM,
            planes=PLANES,
        )
        doubt = next((each.optics.doubt for each in frames[::-1] if each.optics.doubt), "")
        optics = Optics(range_m=lit[0].optics.range_m, cycle=lit[0].optics.cycle, doubt=doubt)
        pair = replace(frames[-1], data=planes, sensor=sensor, optics=optics)
        yield pair
        if any(blind):
            detail = "saturated by ambient light; shorten the exposure"
            yield pair.gap("masked", detail, pixels=max(blind))


def lit_by(nm: float, cycle: Sequence[Optics]) -> int:
    """The step at which that laser fires."""
    lasers = [optics.illuminator_nm or 0 for optics in cycle]
    for step, laser_nm in enumerate(lasers):
        if abs(laser_nm - nm) <= TOLERANCE_NM:
            return step
    has = (
        f"they have {', '.join(f'{x:g}' for x in lasers)} nm"
        if any(lasers)
        else "use the dual-band driver"
    )
    raise InputError(f"the dual-band stage finds no frame that is lit at {nm:g} nm; {has}")


def _ambient_of(lit: Frame, frames: Sequence[Frame]) -> Frame | None:
    """The unlit frame from the same camera."""
    unlit = (frame for frame in frames if frame.optics.illuminator_nm == 0)
    own = None, lit.optics.wavelength_nm
    return next((frame for frame in unlit if frame.optics.wavelength_nm in own), None)


def _full_scale(frame: Frame) -> float:
    return stream_scale(frame.sensor, frame.data.dtype).white


def _plain(frame: Frame) -> Frame:
    """With an array of a kind that the kernels are compiled for. NaN counts as saturated."""
    data, sensor = frame.data, frame.sensor
    if data.dtype not in (np.uint8, np.uint16):
        gain = DEEPEST / _full_scale(frame)
        data = np.nan_to_num(data.astype(float) * gain, nan=DEEPEST).clip(0, DEEPEST)
        data = data.round().astype(np.uint16)
        sensor = Sensor(saturation=DEEPEST, black_level=sensor.black_level * gain)
    return replace(frame, data=read_only(np.ascontiguousarray(data)), sensor=sensor)


def _subtract(lit: Frame, ambient: Frame | None, gain: float, out: Array) -> int:
    """Fill `out` with the laser's return. Returns how many pixels ambient light saturates."""
    full, top, black = _full_scale(lit), np.iinfo(out.dtype).max, lit.sensor.black_level
    weight = 0.0
    if ambient:
        weight = (lit.optics.exposure_us or 1) / (ambient.optics.exposure_us or 1)
    gain *= top / full
    offset = PEDESTAL * top - gain * black * (1 - weight)
    clipped = SATURATED / 255 * full
    return _net(lit.data, (ambient or lit).data, weight, gain, offset, clipped, out)


@kernel
def _net(
    lit: Array, ambient: Array, weight: float, gain: float, offset: float, clip: float, out: Array
) -> int:
    """gain × (lit − weight × ambient) + offset, or full scale where the laser saturated it."""
    w, g, o = np.float32(weight), np.float32(gain), np.float32(offset + 0.5)
    limit, most, blind = np.float32(clip), np.float32(np.iinfo(out.dtype).max), 0
    for y in range(len(out)):
        bright, dark, row, count = lit[y], ambient[y], out[y], np.int32(0)
        for x in range(len(row)):
            light, unlit = np.float32(bright[x]), w * np.float32(dark[x])
            value = g * (light - unlit) + o
            value = most if (light >= limit) & (unlit + unlit < limit) else value
            row[x] = np.int32(min(max(value, np.float32(0)), most))
            count = np.int32(count + (unlit >= limit))
        blind += int(count)
    return blind
