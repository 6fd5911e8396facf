"""The `register` stage: the frames of a cycle, or the planes of a frame, brought into line."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from pydantic import Field, field_validator

from prismd.errors import InputError
from prismd.formats.validity import valid_values
from prismd.messages import Array, Frame, Gap, Message, PlannedSensor, Sensor
from prismd.pipeline.compute.workers import in_parallel
from prismd.pipeline.cycles import Cycles
from prismd.pipeline.full_scale import stream_scale
from prismd.pipeline.registration.shift import register
from prismd.pipeline.registration.warp import aligned, transformed
from prismd.pipeline.stage import StageSettings
from prismd.settings import Settings

Row = tuple[float, float, float]
MIN_IN_LINE = 0.5
FAILURES = {
    "no match": "is featureless or unlike the reference: not registered",
    "partial": "is mostly out of line at the best shift, rotation and scale: calibrate a transform",
}


class Transform(Settings):
    """A calibrated transform, which is applied in place of a measured one."""

    step: int = Field(ge=0)
    """Which frame of the cycle, or which plane, counted from 0."""
    matrix: tuple[Row, ...] = Field(min_length=2, max_length=3)
    """An affine or projective matrix from a reference pixel's (column, row, 1) to this image's, as
    OpenCV's `findHomography(reference_points, points)` gives it."""
    refine: bool = False
    """Also measure and remove the shift, rotation and scale that remain."""

    @field_validator("matrix")
    @classmethod
    def _is_invertible(cls, rows: tuple[Row, ...]) -> tuple[Row, ...]:
        whole = (*rows, (0.0, 0.0, 1.0))[:3]
        if np.linalg.matrix_rank(whole) < 3:
            raise ValueError("this matrix is singular")
        return whole


class Register(StageSettings):
    """Aligns images to a reference. They become float32, and NaN where clipped or out of view."""

    kind: str = "register"
    reference: int = Field(0, ge=0)
    """The step of the cycle, or the plane, that stays where it is."""
    max_shift_px: float | None = Field(None, ge=0)
    """The largest shift to look for; by default a third of the image."""
    transforms: tuple[Transform, ...] = ()

    def build(self) -> "RegisterStage":
        image = np.random.default_rng(0).random((400, 400), np.float32)
        register(image, image)  # compiles
        return RegisterStage(self)


class RegisterStage:
    """Reports every cycle's shifts, rotations and scales as a `State`.

    An image that matches nothing goes on unmoved, after a gap, since a target may be missed in it.
    """

    def __init__(self, settings: Register) -> None:
        self._settings, self._cycles = settings, Cycles()
        self._transforms = {each.step: each for each in settings.transforms}

    def expect(self, sensor: Sensor) -> Sensor:
        if sensor.layout not in ("image", "planes"):
            raise InputError(f"the register stage needs images, not {sensor.layout} frames")
        if steps := sensor.cycle if isinstance(sensor, PlannedSensor) else sensor.planes:
            self._check_steps(len(steps))
        return sensor

    def process(self, message: Message) -> Iterator[Message]:
        if not isinstance(message, Frame):
            yield message
        elif message.sensor.layout == "planes":
            images, reports = self._align(message, [(p, message.sensor) for p in message.data])
            yield from (*reports, replace(message, data=np.array(images)))
        else:
            self.expect(message.sensor)
            for result in self._cycles.add(_stated(message)):
                yield from [result] if isinstance(result, Gap) else self._align_cycle(result)

    def finish(self) -> Iterator[Message]:
        return self._cycles.close()

    def _check_steps(self, count: int) -> None:
        if (step := max([self._settings.reference, *self._transforms])) >= count:
            images = f"there are only {count} images, counted from 0"
            raise InputError(f"the register stage names step {step}, but {images}")

    def _align_cycle(self, frames: Sequence[Frame]) -> Iterator[Message]:
        images, reports = self._align(frames[-1], [(each.data, each.sensor) for each in frames])
        yield from reports
        for frame, image in zip(frames, images, strict=True):
            yield replace(frame, data=image)

    def _align(
        self, last: Frame, given: Sequence[tuple[Array, Sensor]]
    ) -> tuple[list[Array], list[Message]]:
        settings = self._settings
        self._check_steps(len(given))
        size = given[settings.reference][0].shape

        def prepared(step: int) -> Array:
            image, fixed = _masked(*given[step]), self._transforms.get(step)
            return transformed(image, np.array(fixed.matrix), size) if fixed else image

        reference = prepared(settings.reference)

        def moved(step: int) -> tuple[Array, dict[str, Any]]:
            if step == settings.reference:
                return reference, {"step": step, "result": "reference"}
            image, fixed = prepared(step), self._transforms.get(step)
            if fixed and not fixed.refine:
                return image, {"step": step, "result": "calibrated"}
            shift = register(reference, image, settings.max_shift_px)
            if not shift.found:
                quality = shift.figures["quality"]
                return image, {"step": step, "result": "no match", "quality": quality}
            result = "measured" if shift.in_line >= MIN_IN_LINE else "partial"
            return aligned(image, shift), {"step": step, "result": result, **shift.figures}

        images, reports = zip(*in_parallel(moved, range(len(given))), strict=True)
        news: list[Message] = [last.state("register", frame=last.seq, images=list(reports))]
        for result, why in FAILURES.items():
            if steps := [str(each["step"]) for each in reports if each["result"] == result]:
                news.append(last.gap("failed", f"step {', '.join(steps)} {why}"))
        return list(images), news


def _stated(frame: Frame) -> Frame:
    """Where whole numbers clip must be settled before they become floating-point values."""
    if frame.data.dtype.kind == "f":
        return frame
    saturation = stream_scale(frame.sensor, frame.data.dtype).saturation
    return replace(frame, sensor=replace(frame.sensor, saturation=saturation))


def _masked(data: Array, sensor: Sensor) -> Array:
    """Clipped pixels must be marked now: once interpolated, they would pass for good ones."""
    image = np.asarray(data, np.float32)
    if sensor.saturation is None or sensor.layout == "planes":
        return image
    return np.where(valid_values(image, sensor), image, np.float32(np.nan))
