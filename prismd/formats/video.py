"""Video files and ordinary cameras, through PyAV. Frames and gaps come unnumbered."""

import time
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from prismd.errors import InputError
from prismd.extras import needing
from prismd.formats.addresses import without_password
from prismd.formats.images import RGB, as_taken, planes_of
from prismd.messages import Array, Frame, Gap, Sensor, State

TIMEOUT_S, RETRY_S = 5.0, 0.5


def read_video(path: Path, camera: Sensor | None = None) -> Iterator[Frame | Gap]:
    """Its frames are timed from the file's own time. A playlist in disguise reaches no network."""
    start_ns = path.stat().st_mtime_ns or 1
    return _read(f"file:{path}", {"protocol_whitelist": "file"}, start_ns, camera)


def read_camera(address: str, options: Mapping[str, str] = {}) -> Iterator[Frame | Gap | State]:
    """Without end: once it has given a frame, an outage is a gap and a problem until it is back."""
    problem: str | None = None
    while True:
        try:
            for each in _read(address, {"rtsp_transport": "tcp", **options}):
                if problem:
                    yield each.state("camera")
                problem = ""
                yield each
            raise InputError(f"{without_password(address)}: the stream has ended")
        except InputError as error:
            if problem is None:
                raise
            gap = Gap.of("", time.time_ns(), 0, 0, str(error))
            yield from [gap] * (not problem)
            yield gap.state("camera", problem=(problem := str(error)))
            time.sleep(RETRY_S)


def _read(
    address: str, options: dict[str, str], start_ns: int = 0, camera: Sensor | None = None
) -> Iterator[Frame | Gap]:
    """A live source has no `start_ns`."""
    with needing("video", "reading video"):
        import av

    name = without_password(address).removeprefix("file:")
    form, timeout_s = "v4l2" if address[0] == "/" else None, None if start_ns else TIMEOUT_S
    try:
        with av.open(address, format=form, options=options, timeout=timeout_s) as file:
            if not (file.streams.video and file.streams.video[0].codec_context):
                raise InputError(f"{name}: it holds no video of a known codec")
            yield from _decoded(file, start_ns, camera)
    except av.FFmpegError as error:
        cause = "no frame came in time" if isinstance(error, av.ExitError) else error.strerror
        raise InputError(f"{name}: cannot read video: {cause}") from None


def _decoded(file: Any, start_ns: int, camera: Sensor | None) -> Iterator[Frame | Gap]:
    """Lost frames leave no trace but a step in time, of about twice any recent one or more."""
    import av

    stream, converter = file.streams.video[0], av.video.reformatter.VideoReformatter()
    steps, packets = deque([1 / float(stream.guessed_rate or 1)], 8), 0
    first_s = last_s = float((stream.start_time or 0) * stream.time_base) if start_ns else np.nan
    now = start_ns or time.time_ns()
    for packet in file.demux(stream):
        packets += bool(packet.size)
        try:
            pictures = packet.decode()
        except av.InvalidDataError:
            yield Gap.of("", now, 0, 1, "a frame is damaged")
            continue
        for picture in pictures:
            at_s = last_s + steps[-1] if picture.time is None else picture.time
            now = start_ns + round(1e9 * (at_s - first_s)) if start_ns else time.time_ns()
            if (step := at_s - last_s) > 1.9 * max(steps):
                yield Gap.of("", now, 0, 0, f"the video has no frame for {step:.2f} s")
            if picture.is_corrupt:
                yield Gap.of("", now, 0, 0, "the video is damaged until its next key frame")
            last_s = at_s
            steps.extend([step] * (step > 0))
            data, sensor = as_taken(*_planes(picture, converter), camera)
            yield Frame(source="", time_ns=now, seq=0, data=data, sensor=sensor)
    stated_s = 0 if stream.frames or not start_ns else (file.duration or 0) / 1e6
    if packets < stream.frames or last_s - first_s + max(steps) < stated_s - 0.5:
        yield Gap.of("", now, 0, max(stream.frames - packets, 0), "the video is cut short")


def _planes(picture: Any, converter: Any) -> tuple[Array, Sensor]:
    """Upright: grey at its own depth, or else red, green and blue of 8 bits."""
    if picture.format.name.startswith("gray"):
        data, top = picture.to_ndarray()[None], 2 ** picture.format.components[0].bits - 1
        sensor = Sensor(layout="planes", saturation=top if 255 < top < 65_535 else None)
    else:
        data = planes_of(converter.reformat(picture, format="bgr24", threads=1).to_ndarray())
        sensor = RGB
    return np.ascontiguousarray(np.rot90(data, round(picture.rotation / 90), (1, 2))), sensor
