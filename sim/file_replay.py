"""The `files` driver: images, TIFF stacks and videos, frame by frame."""

import time
from collections.abc import Generator, Sequence
from typing import Any, ClassVar, Self

import msgspec
from pydantic import Field, field_validator

from prismd.drivers.driver import Driver, Link
from prismd.formats.addresses import VIDEOS
from prismd.formats.recording import span
from prismd.messages import Frame, Gap, Message, PlannedSensor, Sensor
from prismd.pipeline.file_chain import FileChain
from prismd.pipeline.file_frames import camera_for, file_frames
from prismd.pipeline.stage import StageSettings
from prismd.settings import ConfigPath, check_choice
from prismd.sim.envi_replay import Speed


class FileReplay(Driver):
    """Plays an image, a TIFF stack, a video, or a folder of them, as if a camera took them."""

    can_wait: ClassVar[bool] = True

    kind: str = "files"
    path: ConfigPath
    """The file or the folder."""
    speed: Speed = 1.0
    """A factor on a video's own pace, or on `rate_hz`."""
    rate_hz: float = Field(10, gt=0)
    """Frames a second, from a folder or a stack."""
    camera: dict[str, Any] | None = None
    """What grey images are, in the keys of a frame's `sensor`, such as
    `{ layout = "mosaic", saturation = 4095 }`."""

    @field_validator("camera")
    @classmethod
    def _is_a_sensor(cls, camera: dict[str, Any] | None) -> dict[str, Any] | None:
        for key in camera or ():
            check_choice("key", key, PlannedSensor.__struct_fields__)
        if camera and msgspec.convert({"layout": "image"} | camera, PlannedSensor).layout == "line":
            raise ValueError("lines are played from a cube, by the envi-replay driver")
        return camera

    @property
    def silence_s(self) -> float:
        return self.startup_s

    def sensor(self) -> Sensor | None:
        form = PlannedSensor if "cycle" in (self.camera or {}) else Sensor
        return msgspec.convert({"layout": "image"} | self.camera, form) if self.camera else None

    def fitted_to(self, stages: Sequence[StageSettings]) -> Self:
        """With the camera that `prismd detect` would assume for these stages."""
        camera = camera_for(FileChain(stages[:1]), self.path, self.sensor())
        return self.model_copy(update={"camera": msgspec.to_builtins(camera)})

    def check(self) -> None:
        any(isinstance(each, Frame) for each in file_frames(self.path, self.sensor(), ""))

    def messages(self, link: Link) -> Generator[Message, None, None]:
        timed, start = self.path.suffix.lower() in VIDEOS, None
        for each in file_frames(self.path, self.sensor(), link.source):
            if (first := span(each)[0]) < link.first_seq:
                continue
            at_s = each.time_ns / 1e9 if timed else first / self.rate_hz
            at_s = 0 if self.speed == "max" else at_s / self.speed
            start = start or time.monotonic() - at_s
            if not link.wait(start + at_s - time.monotonic() if isinstance(each, Frame) else 0):
                yield Gap.of(link.source, each.time_ns, first, 0, "the replay was stopped early")
                return
            yield each
