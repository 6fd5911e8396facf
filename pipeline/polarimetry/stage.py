"""The `stokes` stage: mosaics, or cycles of analyser images, in; frames of named planes out."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal

import numpy as np
from msgspec.structs import replace
from pydantic import Field

from prismd.errors import InputError
from prismd.formats.images import read_raw
from prismd.messages import Array, Frame, Gap, Message, Optics, PlannedSensor, Sensor
from prismd.pipeline.compute.buffers import recycled
from prismd.pipeline.cycles import Cycles
from prismd.pipeline.full_scale import FullScale, stream_scale
from prismd.pipeline.polarimetry.analysers import SONY_DEG, distinct, read_matrix
from prismd.pipeline.polarimetry.polarimeter import UNSCALED, Method, Polarimeter, as_raw
from prismd.pipeline.polarimetry.stokes import stokes
from prismd.pipeline.stage import StageSettings
from prismd.settings import ConfigFile

Plane = Literal["s0", "s1", "s2", "dolp", "aolp", "p1", "p2", "i0", "i45", "i90", "i135"]
MAX_KNOWN = 16
"""How many combinations of sensor, angles and exposures are kept ready."""


class StokesSettings(StageSettings):
    """Turns a mosaic, or a cycle's images at three or more analyser angles, into planes.

    A cycle with several wavelengths also gives a plane for each, named like `550nm`.
    """

    kind: str = "stokes"
    planes: tuple[Plane, ...] = Field(("s0", "dolp", "aolp"), min_length=1, max_length=11)
    """What to compute, in this order. `aolp` is in radians; NaN marks invalid pixels."""
    method: Method = "adaptive"
    """How to demosaic. `half` gives one pixel from each 2 × 2 cell, and is the fastest."""
    colour: bool = False
    """Give a colour mosaic's planes as `s0.r`, `s0.g`, `s0.b` and so on, not just green."""
    dark: ConfigFile | None = None
    """An image taken in the dark. Without one, the sensor's black level is subtracted."""
    flat: ConfigFile | None = None
    """An image of even, unpolarised light."""
    matrix: ConfigFile | None = None
    """A table of each analyser's angle and its measured responses to S0, S1 and S2."""
    min_level: float | None = Field(None, ge=0)
    """The mean stored value above dark that DoLP, AoLP, P1 and P2 need. By default it is 1/512 of
    the full scale, and at least 4 counts."""

    def build(self) -> "StokesStage":
        _compile(self.method)
        return StokesStage(self)


class StokesStage:
    def __init__(self, settings: StokesSettings) -> None:
        self._settings, self._cycles = settings, Cycles()
        self._names = tuple(dict.fromkeys(settings.planes))
        self._dark = read_raw(settings.dark) if settings.dark else None
        self._flat = read_raw(settings.flat) if settings.flat else None
        self._matrix = read_matrix(settings.matrix) if settings.matrix else None
        self._known: dict[object, Polarimeter] = {}

    def expect(self, sensor: Sensor) -> Sensor | None:
        if sensor.layout == "line":
            raise InputError("the stokes stage needs mosaics or images, not pushbroom lines")
        if sensor.layout == "image" and isinstance(sensor, PlannedSensor):
            group, bands = _by_wavelength(sensor.cycle)[0]
            return self._sensor(sensor, sensor.cycle[group[0]].wavelength_nm, bands)
        unknown = sensor.layout == "image" or (self._settings.colour and not sensor.bayer)
        return sensor if sensor.layout == "planes" else None if unknown else self._sensor(sensor)

    def process(self, message: Message) -> Iterator[Message]:
        if not isinstance(message, Frame) or message.sensor.layout == "planes":
            yield message
        elif message.sensor.layout == "mosaic":
            yield self._convert([message], {})
        else:
            self.expect(message.sensor)
            for result in self._cycles.add(message):
                yield from [result] if isinstance(result, Gap) else self._convert_cycle(result)

    def finish(self) -> Iterator[Message]:
        return self._cycles.close()

    def _convert_cycle(self, frames: Sequence[Frame]) -> Iterator[Frame]:
        for group, bands in _by_wavelength([frame.optics for frame in frames]):
            taken = {nm: [frames[step] for step in steps] for nm, steps in bands.items()}
            yield self._convert([frames[step] for step in group], taken)

    def _convert(self, frames: Sequence[Frame], bands: dict[float, list[Frame]]) -> Frame:
        last, raw, count = frames[-1], [as_raw(frame.data) for frame in frames], len(self._names)
        polarimeter, clips = self._polarimeter(frames, raw, last), _full_scale(last).saturation
        stated, optics = (
            replace(last.sensor, saturation=clips if clips < np.inf else None),
            last.optics,
        )
        sensor = self._sensor(stated, optics.wavelength_nm, bands)
        if bands:
            block = recycled((count + len(bands), 1, *raw[0].shape))
            polarimeter.planes(raw, self._names, block[:count])
            for plane, group in zip(block[count:], bands.values(), strict=True):
                self._band(group, last, plane)
        else:
            block = polarimeter.planes(raw, self._names, rgb=self._settings.colour)
        if last.sensor.layout != "mosaic":
            optics = replace(optics, analyser_deg=None, step=0, steps=1)
        return replace(last, data=block.reshape(-1, *block.shape[2:]), sensor=sensor, optics=optics)

    def _sensor(
        self, given: Sensor, own_nm: float | None = None, bands: Collection[float] = ()
    ) -> Sensor:
        names: tuple[str, ...] = self._names
        if given.layout == "mosaic" and given.bayer and self._settings.colour:
            names = tuple(f"{name}.{colour}" for name in names for colour in "rgb")
        return Sensor(
            layout="planes",
            units=given.units,
            saturation=given.saturation and given.saturation / given.scale,
            planes=(*names, *(f"{nm:g}nm" for nm in bands)),
            wavelength_nm=(*(own_nm for _ in names), *bands) if own_nm else (),
        )

    def _band(self, frames: Sequence[Frame], like: Frame, plane: Array) -> None:
        """What an analyser passes on average, at the exposure of `like`."""
        raw = [as_raw(frame.data) for frame in frames]
        if any(image.shape != like.data.shape for image in raw):
            raise InputError(f"the frames of the cycle that ends at {like.seq} differ in size")
        self._polarimeter(frames, raw, like, band=True).planes(raw, ["s0"], plane[None])

    def _polarimeter(
        self, frames: Sequence[Frame], raw: Sequence[Array], like: Frame, band: bool = False
    ) -> Polarimeter:
        sensor = frames[-1].sensor
        mosaic = sensor.layout == "mosaic"
        cell = sensor.mosaic_deg or SONY_DEG
        angles = [*cell[0], *cell[1]] if mosaic else [f.optics.analyser_deg or 0.0 for f in frames]
        units = [_unit(frame, like) for frame in frames]
        key = sensor, band, *angles, *units, *((image.shape, image.dtype) for image in raw)
        if key not in self._known:
            if len(self._known) >= MAX_KNOWN:
                self._known.clear()
            self._known[key] = Polarimeter(
                raw,
                [] if band else angles,
                _full_scale(frames[-1]),
                method=self._settings.method if mosaic else None,
                bayer=sensor.bayer if mosaic else None,
                dark=sensor.black_level if self._dark is None else self._dark,
                flat=self._flat,
                matrix=self._matrix,
                min_level=self._settings.min_level,
                units=units,
            )
        return self._known[key]


def _by_wavelength(cycle: Sequence[Optics]) -> list[tuple[list[int], dict[float, list[int]]]]:
    """The steps of each wavelength that has enough angles. The last has those of every band too."""
    groups: dict[float, list[int]] = {}
    for step, optics in enumerate(cycle):
        groups.setdefault(round(optics.wavelength_nm or 0, 1), []).append(step)
    angles = np.array([optics.analyser_deg or 0.0 for optics in cycle])
    if not (polarised := [steps for steps in groups.values() if distinct(angles[steps]) >= 3]):
        raise InputError(
            "the stokes stage needs a mosaic camera, or a plan with three or more analyser angles "
            "at one wavelength"
        )
    bands = {nm: groups[nm] for nm in sorted(filter(None, groups))} if len(groups) > 1 else {}
    return [(steps, bands if steps is polarised[-1] else {}) for steps in polarised]


def _unit(frame: Frame, like: Frame) -> float:
    """The stored value that stands for one unit. Counts are referred to the exposure of `like`."""
    scale, ours, theirs = frame.sensor.scale, frame.optics, like.optics
    if frame.sensor.units in ("counts", "unknown"):
        if ours.exposure_us and theirs.exposure_us:
            scale *= ours.exposure_us / theirs.exposure_us
        scale *= 10 ** (((ours.gain_db or 0) - (theirs.gain_db or 0)) / 20)
    return scale


def _full_scale(frame: Frame) -> FullScale:
    sensor, dtype = frame.sensor, frame.data.dtype
    unscaled = dtype.kind == "f" and not sensor.saturation and sensor.units != "reflectance"
    return UNSCALED if unscaled else stream_scale(sensor, dtype)


def _compile(method: Method) -> None:
    """Run the kernels, so that the first real frame waits for none."""
    blank = np.zeros((4, 4, 4), np.uint8)
    stokes(blank)
    stokes(blank[0], method=method, bayer="RGGB")
