"""The `video-camera` driver: an ordinary camera on USB or RTSP."""

from collections.abc import Generator
from itertools import takewhile

from pydantic import Field, field_validator

from prismd.drivers.driver import Driver, Link, Probes
from prismd.formats.addresses import camera_address
from prismd.formats.sequence import numbered
from prismd.formats.video import read_camera
from prismd.messages import Frame, Message


class VideoCamera(Driver):
    """A USB (UVC) or RTSP camera."""

    kind: str = "video-camera"
    address: str
    """Such as `/dev/video0` or `rtsp://camera.local/stream`."""
    options: dict[str, str] = Field({})
    """For FFmpeg, such as `{ video_size = "1920x1080", input_format = "mjpeg" }`."""

    @field_validator("address")
    @classmethod
    def _is_a_camera(cls, given: str) -> str:
        if not (address := camera_address(given)):
            raise ValueError("it begins with /dev/video, /dev/v4l/, rtsp:// or rtsps://")
        return address

    @property
    def silence_s(self) -> float:
        return self.startup_s  # it notices a dead link by itself, and sooner

    def probes(self) -> Probes:
        frames = (f for f in read_camera(self.address, self.options) if isinstance(f, Frame))
        return {"address": lambda: "a frame of {} × {} pixels".format(*next(frames).size_px)}

    def messages(self, link: Link) -> Generator[Message, None, None]:
        messages = numbered(read_camera(self.address, self.options), link.source, link.first_seq)
        yield from takewhile(lambda _: link.wait(0), messages)
