"""The `dual-band` stage: 808 and 905 nm frames in; pairs, detections and gaps out."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from prismd.errors import InputError
from prismd.messages import Frame, Message, Optics, PlannedSensor, Range, Sensor
from prismd.pipeline.dual_band.pairing import BANDS_NM, PLANES, Pairing, Pairs, lit_by
from prismd.pipeline.dual_band.ranging import Ranging
from prismd.pipeline.dual_band.recogniser import Recogniser, Recognition
from prismd.pipeline.stage import StageSettings
from prismd.settings import with_leaves


class DualBand(StageSettings, Pairing, Ranging, Recognition):
    """Tells the cat-eye return of a lens from signs, reflectors and lamps."""

    kind: str = "dual-band"

    def build(self) -> "DualBandStage":
        stage = DualBandStage(self)
        _compile()
        return stage


class DualBandStage:
    """Replaces the frames of each trigger with their pair, and follows that with what it shows."""

    def __init__(self, settings: DualBand) -> None:
        self._pairs, self._recogniser = Pairs(settings), Recogniser(settings)
        self._settings, self._built_from = settings, _besides_range(settings)
        self._latest: Range | None = None

    def expect(self, sensor: Sensor) -> Sensor:
        if sensor.layout not in ("image", "mosaic"):
            raise InputError(f"the dual-band stage needs images, not {sensor.layout} frames")
        if isinstance(sensor, PlannedSensor):
            for nm in BANDS_NM:
                lit_by(nm, sensor.cycle)
        return Sensor(layout="planes", units="counts", wavelength_nm=BANDS_NM, planes=PLANES)

    def process(self, message: Message) -> Iterator[Message]:
        if isinstance(message, Range):
            self._latest = message
        if not isinstance(message, Frame):
            yield message
            return
        for made in self._pairs.add(message):
            yield made
            if isinstance(made, Frame):
                yield from self._examine(made)

    def finish(self) -> Iterator[Message]:
        return self._pairs.close()

    def retune(self, settings: DualBand) -> bool:
        """A new range keeps the tracks and the registration."""
        if _besides_range(settings) != self._built_from:
            return False
        self._settings = settings
        return True

    def _examine(self, pair: Frame) -> Iterator[Message]:
        range_m, doubt = self._settings.range_of(pair, self._latest)
        if not (shift := self._pairs.shift):
            doubt = doubt or "the bands could not be registered; set shift_px"
        return self._recogniser.examine(pair, range_m, doubt, shift, self._pairs.setup)


def _besides_range(settings: DualBand) -> object:
    """Models count by their contents, since a change brings copies of them."""
    values = settings.model_dump(exclude=set(Ranging.model_fields))
    return with_leaves(values, lambda v: hash(v.read_bytes()) if isinstance(v, Path) else v)


def _compile() -> None:
    """Run every kernel, so that the first real pair waits for none."""
    image = np.random.default_rng(0).integers(20, size=(384, 384))
    image[100:104, 100:104] = 200
    for dtype in np.uint8, np.uint16:
        data, sensor = image.astype(dtype), Sensor(saturation=np.iinfo(dtype).max)
        stage = DualBandStage(DualBand())
        for step, nm in enumerate(BANDS_NM):
            optics = Optics(illuminator_nm=nm, step=step, steps=2)
            frame = Frame(source="", time_ns=0, seq=step, data=data, sensor=sensor, optics=optics)
            list(stage.process(frame))
