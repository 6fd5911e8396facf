"""The `stokes` stage: mosaics, or cycles of analyser images, in; frames of named planes out."""

from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from itertools import chain
from typing import Any, Literal

import cv2
import numpy as np
from msgspec.structs import replace
from pydantic import Field

from prismd.errors import InputError
from prismd.formats.images import read_raw
from prismd.messages import Array, Frame, Gap, Idle, Message, Optics, PlannedSensor, Sensor
from prismd.pipeline.compute.buffers import recycled
from prismd.pipeline.cycles import Cycles
from prismd.pipeline.full_scale import FullScale
from prismd.pipeline.polarimetry.analysers import (
    SONY_DEG,
    USUAL_DEG,
    Retarders,
    active,
    chosen_planes,
    distinct,
    read_matrix,
)
from prismd.pipeline.polarimetry.exposures import brackets, exposure_us, merged, scale_of, unit
from prismd.pipeline.polarimetry.per_pixel import load_correction
from prismd.pipeline.polarimetry.pixels import PLANES
from prismd.pipeline.polarimetry.polarimeter import Method, Polarimeter, as_raw
from prismd.pipeline.polarimetry.stokes import stokes
from prismd.pipeline.stage import StageSettings
from prismd.settings import ConfigFile

Plane = Literal["s0", "s1", "s2", "s3", "dolp", "aolp", "p1", "p2", "i0", "i45", "i90", "i135"]
RATIOS = "dolp", "aolp", "p1", "p2"
MAX_KNOWN = 16
"""How many combinations of sensor, angles and exposures are kept ready."""


class StokesSettings(StageSettings):
    """Turns a mosaic, or a cycle's images at three or more analyser angles, into planes.

    A cycle with several wavelengths also gives a plane for each, named like `550nm`.
    """

    kind: str = "stokes"
    planes: tuple[Plane, ...] = Field((), max_length=12)
    """What to compute, in this order: by default `s0`, `dolp` and `aolp` (in radians), and `s3`
    where a retarder's steps determine it. NaN marks invalid pixels."""
    method: Method = "adaptive"
    """How to demosaic. `half` gives one pixel from each 2 × 2 cell, and is the fastest."""
    colour: bool = False
    """Give a colour mosaic's planes as `s0.r`, `s0.g`, `s0.b` and so on, not just green."""
    calibration: ConfigFile | None = None
    """From `prismd calibrate-camera`, in place of `dark`, `flat` and `matrix`."""
    dark: ConfigFile | None = None
    """An image taken in the dark. Without one, the sensor's black level is subtracted."""
    flat: ConfigFile | None = None
    """An image of even, unpolarised light."""
    matrix: ConfigFile | None = None
    """A table of each analyser's angle and its measured responses to S0, S1 and S2."""
    retarder_deg: float = Field(45, ge=-360, le=360)
    """The fast axis of a plan's retarder, on the scale of the analyser's angles."""
    min_level: float | None = Field(None, ge=0)
    """The mean stored value above dark that DoLP, AoLP, P1 and P2 need. By default it is 1/512 of
    the full scale, and at least 4 counts."""

    def build(self) -> "StokesStage":
        _compile(self)
        return StokesStage(self)


class StokesStage:
    def __init__(self, settings: StokesSettings) -> None:
        self._settings, self._cycles = settings, Cycles()
        self._dark = read_raw(settings.dark) if settings.dark else None
        self._flat = read_raw(settings.flat) if settings.flat else None
        self._matrix = read_matrix(settings.matrix) if settings.matrix else None
        self._correction = load_correction(settings.calibration) if settings.calibration else None
        self._known: dict[object, Polarimeter] = {}
        self._held: Gap | None = None
        self._released_ns = -(10**9)

    def expect(self, sensor: Sensor) -> Sensor | None:
        if sensor.layout == "line":
            raise InputError("the stokes stage needs mosaics or images, not pushbroom lines")
        if sensor.layout == "planes":
            return sensor
        planned, mosaic = isinstance(sensor, PlannedSensor), sensor.layout == "mosaic"
        if (self._settings.colour and not sensor.bayer) if mosaic else not planned:
            return None
        cycle = sensor.cycle if isinstance(sensor, PlannedSensor) else (Optics(),)
        groups, bands = _by_wavelength(cycle, mosaic)
        own = [cycle[step] for step in groups[0]]
        return self._sensor(sensor, own, bands if len(groups) == 1 else {})

    def process(self, message: Message) -> Iterator[Message]:
        if isinstance(message, Idle) or abs(message.time_ns - self._released_ns) > 2 * 10**9:
            yield from self._release()
        if not isinstance(message, Frame) or message.sensor.layout == "planes":
            yield message
            return
        if message.sensor.layout == "line":
            self.expect(message.sensor)
        for result in self._cycles.add(message):
            yield from [result] if isinstance(result, Gap) else self._convert_cycle(result)

    def finish(self) -> Iterator[Message]:
        return chain(self._cycles.close(), self._release())

    def _summed(self, gap: Gap) -> Iterator[Gap]:
        """Nearly every frame has a dark pixel, so their gaps go out once a second."""
        if held := self._held:
            assert held.box and gap.box
            box: Any = *map(min, held.box[:2], gap.box[:2]), *map(max, held.box[2:], gap.box[2:])
            count, pixels = gap.first + 1 - held.first, (held.pixels or 0) + (gap.pixels or 0)
            gap = replace(gap, first=held.first, count=count, pixels=pixels, box=box)
        self._held = gap
        return self._release() if abs(gap.time_ns - self._released_ns) >= 10**9 else iter(())

    def _release(self) -> Iterator[Gap]:
        if held := self._held:
            self._held, self._released_ns = None, held.time_ns
            yield held

    def _convert_cycle(self, frames: Sequence[Frame]) -> Iterator[Message]:
        mosaic = frames[0].sensor.layout == "mosaic"
        if not mosaic and len({frame.data.shape for frame in frames}) > 1:
            raise InputError(f"the frames of the cycle ending at {frames[-1].seq} differ in size")
        groups, bands = _by_wavelength([frame.optics for frame in frames], mosaic)
        for group in groups:
            taken = {nm: [frames[i] for i in bands[nm]] for nm in bands if group is groups[-1]}
            planes = self._convert([frames[step] for step in group], taken)
            yield planes
            for gap in _masked(planes):
                yield from self._summed(gap)

    def _convert(self, given: Sequence[Frame], bands: dict[float, list[Frame]]) -> Frame:
        frames, like = self._merged(given)
        states, clips = [frame.optics for frame in frames], scale_of(like).saturation
        angles, retarders = self._analysers(like.sensor, states)
        names = chosen_planes(self._settings.planes, angles, retarders)
        if retarders and like.sensor.layout == "mosaic":
            polarimeter, raw = self._demosaiced(frames, like, retarders)
        else:
            polarimeter, raw = self._polarimeter(frames, like, angles, retarders)
        block = polarimeter.planes(raw, names, rgb=self._settings.colour)
        if bands:  # what an analyser passes on average
            means = (self._polarimeter(self._merged(each)[0], like) for each in bands.values())
            planes = [block, *(mean.planes(raw, ["s0"]) for mean, raw in means)]
            whole = recycled((len(names) + len(bands), *block.shape[1:]))
            block = np.concatenate(planes, out=whole)
        stated = replace(like.sensor, saturation=clips if clips < np.inf else None)
        optics = like.optics
        if len(given) > 1:
            optics = replace(optics, retardance_waves=None, analyser_deg=None, step=0, steps=1)
        data, sensor = block.reshape(-1, *block.shape[2:]), self._sensor(stated, states, bands)
        return replace(given[-1], data=data, sensor=sensor, optics=optics)

    def _merged(self, frames: Sequence[Frame]) -> tuple[Sequence[Frame], Frame]:
        """A frame for each state of the optics, and the last state's shortest exposure."""
        sets = [[frames[i] for i in steps] for steps in brackets([each.optics for each in frames])]
        if len(sets) < len(frames):
            dark = self._correction.dark if self._correction else self._dark
            frames = [merged(each, dark) for each in sets]
        return frames, min(sets[-1], key=exposure_us)

    def _demosaiced(
        self, frames: Sequence[Frame], like: Frame, retarders: Retarders
    ) -> tuple[Polarimeter, list[Array]]:
        """As `_polarimeter`, for four images from each mosaic."""
        cell = self._analysers(like.sensor, [])[0]
        each = (self._polarimeter([frame], like, cell) for frame in frames)
        raw = [image for own, mosaic in each for image in own.planes(mosaic, PLANES[-4:])[:, 0]]
        scale, angles = FullScale(scale_of(like).white, np.inf), USUAL_DEG * len(frames)
        least = self._settings.min_level
        both = Polarimeter(raw, angles, scale, method=None, retarders=retarders, min_level=least)
        return both, raw

    def _analysers(
        self, sensor: Sensor, states: Sequence[Optics]
    ) -> tuple[tuple[float, ...], Retarders]:
        """Behind a retarder, a mosaic counts as four images."""
        mosaic, cell = sensor.layout == "mosaic", sensor.mosaic_deg or SONY_DEG
        waves = [each.retardance_waves or 0.0 for each in states for _ in range(4 if mosaic else 1)]
        retarders = active(waves, self._settings.retarder_deg, len(waves)) if any(waves) else ()
        if not mosaic:
            return tuple(each.analyser_deg or 0.0 for each in states), retarders
        if retarders and (sensor.bayer or any(abs(each.analyser_deg or 0) > 1 for each in states)):
            raise InputError("behind a retarder, a mosaic must have no colours and no analyser_deg")
        return USUAL_DEG * len(states) if retarders else (*cell[0], *cell[1]), retarders

    def _sensor(self, given: Sensor, states: Sequence[Optics], bands: Collection[float]) -> Sensor:
        names = chosen_planes(self._settings.planes, *self._analysers(given, states))
        own_nm = states[-1].wavelength_nm
        if given.layout == "mosaic" and given.bayer and self._settings.colour:
            names = tuple(f"{name}.{colour}" for name in names for colour in "rgb")
        return Sensor(
            layout="planes",
            units=given.units,
            saturation=given.saturation and given.saturation / given.scale,
            planes=(*names, *(f"{nm:g}nm" for nm in bands)),
            wavelength_nm=(*(own_nm for _ in names), *bands) if own_nm else (),
        )

    def _polarimeter(
        self,
        frames: Sequence[Frame],
        like: Frame,
        angles: tuple[float, ...] = (),
        retarders: Retarders = (),
    ) -> tuple[Polarimeter, list[Array]]:
        """With its input. The results are at the exposure of `like`."""
        sensor, raw = frames[-1].sensor, [as_raw(frame.data) for frame in frames]
        mosaic, units = sensor.layout == "mosaic", [unit(frame, like) for frame in frames]
        white = scale_of(like).white
        key = sensor, white, angles, retarders, *units, *((each.shape, each.dtype) for each in raw)
        if key not in self._known:
            if len(self._known) >= MAX_KNOWN:
                self._known.clear()
            black_level = 0 if self._correction else sensor.black_level
            self._known[key] = Polarimeter(
                raw,
                angles,
                FullScale(white, scale_of(frames[-1]).saturation),
                method=self._settings.method if mosaic else None,
                bayer=sensor.bayer if mosaic else None,
                dark=black_level if self._dark is None else self._dark,
                flat=self._flat,
                matrix=self._matrix,
                correction=self._correction,
                retarders=retarders,
                min_level=self._settings.min_level,
                units=units,
            )
        return self._known[key], raw


def _by_wavelength(
    cycle: Sequence[Optics], mosaic: bool
) -> tuple[list[list[int]], dict[float, list[int]]]:
    """The steps that go into each frame of planes, and those of each band."""
    groups: dict[float, list[int]] = {}
    for step, optics in enumerate(cycle):
        groups.setdefault(round(optics.wavelength_nm or 0, 1), []).append(step)
    polarised: list[list[int]] = []
    for steps in groups.values():
        own = [cycle[step] for step in steps]
        waves = [each.retardance_waves or 0.0 for each in own]
        if mosaic and not (any(waves) and active(waves, 0, len(own))):
            polarised += [[steps[i] for i in each] for each in brackets(own)]
        elif mosaic or np.ptp(waves) > 0.01 or distinct([o.analyser_deg or 0 for o in own]) >= 3:
            polarised.append(steps)
    if not polarised:
        raise InputError(
            "the stokes stage needs a mosaic camera, or a plan with three or more analyser angles "
            "at one wavelength"
        )
    several = len(groups) > 1 and not mosaic
    return polarised, {nm: groups[nm] for nm in sorted(filter(None, groups))} if several else {}


def _masked(frame: Frame) -> Iterator[Gap]:
    """Of the planes of polarisation, a ratio lacks every pixel that the others do."""
    names = frame.sensor.planes
    widest = next((name for name in names if name.startswith(RATIOS)), names[0]).split(".")[0]
    chosen = (i for i, name in enumerate(names) if name.startswith(widest) or name.endswith("nm"))
    invalid = reduce(np.logical_or, (np.isnan(frame.data[i]) for i in chosen)).view("u1")
    if pixels := cv2.countNonZero(invalid):
        x, y, width, height = cv2.boundingRect(invalid)
        detail = "no Stokes values: saturated, too dark or without data"
        yield frame.gap("masked", detail, pixels=pixels, box=(x, y, x + width, y + height))


def _compile(settings: StokesSettings) -> None:
    """Run the kernels, so that the first real frame waits for none."""
    blank = np.zeros((4, 4, 4), np.uint8)
    stokes(blank)
    stokes(blank[0], method=settings.method, bayer="RGGB")
    if path := settings.calibration:
        stokes(load_correction(path).dark, calibration=path, method=settings.method)
