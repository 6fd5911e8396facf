"""The `materials` stage: bands and polarisation planes in; scores, detections and gaps out."""

from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
from msgspec.structs import replace
from pydantic import Field

from prismd.errors import InputError
from prismd.messages import Array, Frame, Message, Scores, Sensor
from prismd.pipeline.materials.find import MaterialOptions, examine
from prismd.pipeline.materials.priors import Prior, read_prior
from prismd.pipeline.stage import StageSettings
from prismd.settings import ConfigFile

POLARISATION = ("p1", "p2", "dolp")


class Materials(StageSettings, MaterialOptions):
    """Finds materials by spectrum and polarisation, in what the `stokes` stage makes of a plan."""

    kind: str = "materials"
    targets: tuple[ConfigFile, ...] = Field(min_length=1, max_length=32)
    """Priors from `prismd prior`, each labelled by its file's name."""

    def build(self) -> "MaterialsStage":
        priors = [read_prior(path) for path in self.targets]
        if len({prior.name for prior in priors}) < len(priors):
            raise InputError("two targets have the same file name, which is their label")
        images = np.random.default_rng(0).uniform(0.1, 0.2, (4, 64, 64))
        examine(images, {"": np.full(4, 0.9)}, self.model_copy(update={"size_px": 2}))  # compiles
        return MaterialsStage(priors, self)


class MaterialsStage:
    def __init__(self, priors: Sequence[Prior], options: MaterialOptions) -> None:
        self._priors, self._options = priors, options

    def expect(self, sensor: Sensor) -> Sensor:
        self._targets(sensor)
        return sensor

    def process(self, message: Message) -> Iterator[Message]:
        yield message
        if isinstance(message, Frame):
            yield from self._examine(message)

    def finish(self) -> Iterator[Message]:
        return iter(())

    def _targets(self, sensor: Sensor) -> dict[str, Array]:
        *bands_nm, _, _, polarised_nm = (sensor.wavelength_nm[i] for i in _planes(sensor))
        return {prior.name: prior.vector(bands_nm, polarised_nm) for prior in self._priors}

    def _examine(self, frame: Frame) -> Iterator[Message]:
        results = examine(features(frame), self._targets(frame.sensor), self._options)
        stamp: dict[str, Any] = {"source": frame.source, "time_ns": frame.time_ns}
        scores = np.moveaxis(np.array([found.score for found in results.values()]), 0, 2)
        yield Scores(**stamp, seq=frame.seq, labels=(*results,), data=scores)
        for label, found in results.items():
            if not found.examined:
                detail = f"{label} can't be told from the background in these bands"
                yield frame.gap("failed", detail)
            for detection in found.detections:
                yield replace(detection, **stamp, frame=frame.seq)
        invalid = np.isnan(max(results.values(), key=lambda each: each.examined).score).view("u1")
        if pixels := cv2.countNonZero(invalid):
            x, y, width, height = cv2.boundingRect(invalid)
            detail = "saturated, too dark, or outside some of the cycle's frames"
            yield frame.gap("masked", detail, pixels=pixels, box=(x, y, x + width, y + height))


def features(frame: Frame) -> list[Array]:
    """The images (bands…, P1, P2, DoLP)."""
    return [frame.data[index] for index in _planes(frame.sensor)]


def _planes(sensor: Sensor) -> list[int]:
    names = sensor.planes
    bands = [index for index, name in enumerate(names) if name.endswith("nm")]
    if not bands or not set(POLARISATION) <= set(names):
        raise InputError(
            "the materials stage needs a plan with several wavelengths and analyser angles at one "
            'of them, and before it a stokes stage with planes = ["p1", "p2", "dolp"]'
        )
    if sensor.units != "reflectance":
        raise InputError("the materials stage needs reflectance; put a calibrate stage first")
    return [*bands, *map(names.index, POLARISATION)]
