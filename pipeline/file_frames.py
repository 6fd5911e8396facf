"""What the frames of bare files mean, decided once for `detect`, `replay` and `run`."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from msgspec.structs import asdict, replace

from prismd.errors import InputError
from prismd.formats.cube import Cube
from prismd.formats.images import COLOURS, STACK, stack_shape
from prismd.formats.sequence import files_of, numbered, read_sequence
from prismd.messages import Array, Frame, Gap, Optics, Sensor
from prismd.pipeline.file_chain import FileChain
from prismd.pipeline.full_scale import image_scale

MAX_PLANES = 1_024
BARE = Sensor(layout="image")


def camera_for(chain: FileChain, path: Path, camera: Sensor | None) -> Sensor | None:
    """The `camera`, completed by what the first stage expects of files.

    Without one, the pages of a TIFF are the planes of one frame if that stage can take them so.
    """
    kind = chain.settings[0].kind if chain.stages else ""

    def as_seen(planes: int, sensor: Sensor) -> Sensor:
        blank = Cube("", np.tile(np.arange(planes).astype(np.uint8), (32, 32, 1)), sensor)
        return chain.run(blank, stop=1)[0].sensor if kind == "yolo" else sensor

    first = next(read_sequence(path, camera)) if kind == "stokes" else None
    if isinstance(first, Frame) and first.sensor.planes == COLOURS:
        raise InputError(f"{path}: a stokes stage needs grey images; `prismd stokes` takes colour")
    if kind == "calibrate":  # it finds the depth from the white reference too
        return replace(camera or BARE, saturation=(camera and camera.saturation) or 65_535)
    pages, samples = stack_shape(files_of(path)[0])
    with suppress(InputError):
        if not camera and kind not in ("", "stokes") and samples == 1 < pages <= MAX_PLANES:
            return as_seen(pages, STACK)
    with suppress(InputError):  # a real frame will say what is wrong
        if (seen := as_seen(1, camera or BARE)) != BARE:
            return seen
    return camera


def file_frames(path: Path, camera: Sensor | None, source: str) -> Iterator[Frame | Gap]:
    """Frames that state no optics follow the camera's plan. A guessed depth never falls
    within a stack, a video or a cycle."""
    plan, white = getattr(camera, "cycle", ()), 0.0
    own = camera and Sensor(**{key: getattr(camera, key) for key in asdict(BARE)})
    for each in numbered(read_sequence(path, own), source):
        if isinstance(each, Frame):
            if plan[1:] and each.optics == Optics():
                cycle, step = divmod(each.seq, len(plan))
                optics = replace(plan[step], cycle=cycle, step=step, steps=len(plan))
                each = replace(each, optics=optics)
            least = white if each.optics.step or not path.is_dir() else 0
            each = replace(each, sensor=with_depth(each.sensor, each.data, least))
            white = each.sensor.saturation or 0
        yield each


def with_depth(sensor: Sensor, data: Array, least: float = 0) -> Sensor:
    """With a guess at where counts clip, unless it is known."""
    if sensor.saturation or data.dtype.kind == "f" or data.dtype == np.uint8:
        return sensor
    return replace(sensor, saturation=max(min(image_scale(sensor, data)), least))
