"""The `calibrate` stage: raw lines or images in, reflectance out."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from prismd.formats.cube import Cube
from prismd.messages import Frame, Message, Optics, Sensor
from prismd.pipeline.calibration.calibration import Calibration
from prismd.pipeline.calibration.correction import Correction
from prismd.pipeline.calibration.options import CalibrationOptions
from prismd.pipeline.stage import Results, StageSettings


class Calibrate(StageSettings, CalibrationOptions):
    """Turns counts into float32 reflectance, which is NaN where the sensor clipped."""

    kind: str = "calibrate"

    def build(self) -> "CalibrateStage":
        stage = CalibrateStage(Calibration(self))
        _compile()
        return stage


class CalibrateStage:
    def __init__(self, calibration: Calibration) -> None:
        self.calibration = calibration
        self._sensor: Sensor | None = None

    def expect(self, sensor: Sensor) -> Sensor:
        return self.calibration.result_of(sensor)

    def process_cube(self, cube: Cube, results: Results) -> tuple[Cube, Results] | None:
        is_line = cube.sensor.layout == "line"
        return (self.calibration.applied_to(cube), results) if is_line else None

    def process(self, message: Message) -> Iterator[Message]:
        if not isinstance(message, Frame):
            yield message
            return
        optics = self.calibration.optics(message.optics)
        correction = self.calibration.correction(message.sensor, message.data.shape, optics)
        sensor = correction.sensor
        if sensor != self._sensor:
            self._sensor = sensor
            faults = {"bad_bands": [*sensor.bad_bands], "dead_elements": int(correction.dead.sum())}
            yield message.state("calibrate", units=sensor.units, **faults)
        values = correction.apply(message.data[None], optics)
        if downwelling := self.calibration.downwelling:
            values *= downwelling.factors(np.array([message.time_ns / 1e9]), sensor)
        yield replace(message, data=values[0], sensor=sensor)

    def finish(self) -> Iterator[Message]:
        return iter(())


def _compile() -> None:
    """Both forms of the kernel, so that the first frame doesn't wait."""
    ones = np.ones((2, 2), np.float32)
    correction = Correction(ones, ones, ones < 0, 9.0, 9.0, Optics(), Sensor())
    for dtype in np.uint16, np.float32:
        correction.apply(np.ones((1, 2, 2), dtype), Optics())
