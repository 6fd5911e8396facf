"""An image, a TIFF stack, a video or a folder of them, as the frames that a camera would send."""

import re
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from prismd.errors import InputError, explain
from prismd.formats import images, video
from prismd.formats.addresses import VIDEOS
from prismd.formats.container import Writer
from prismd.formats.cube import open_cube
from prismd.formats.envi import companions, natural_order
from prismd.formats.recording import Role, entry
from prismd.formats.run_folder import written_by_prismd
from prismd.messages import Array, Frame, Gap, Message, Optics, Sensor

SUFFIXES = images.SUFFIXES | VIDEOS
M = TypeVar("M", bound=Message)
_NUMBER = r"(?i)(\d+(?:\.\d+)?)[ _-]?"


def files_of(path: Path, suffixes: set[str] = SUFFIXES) -> list[Path]:
    """A folder's images and videos in natural order, without our own results."""
    if not path.is_dir():
        return [path]
    found = {f for f in path.glob("[!.]*") if f.suffix.lower() in suffixes and f.is_file()}
    if not (files := sorted(found - written_by_prismd(path), key=natural_order)):
        raise InputError(f"{path}: this folder has no {', '.join(sorted(suffixes))} file")
    return files


def optics_in_names(files: list[Path]) -> dict[Path, Optics]:
    """Cycle by cycle, if every name states a wavelength or an angle, as `550nm_45deg.tif` does.

    Names may also end in a bare angle, if those are 0, 45, 90 and 135."""

    def numbers(unit: str) -> list[float | None]:
        found = (re.search(_NUMBER + unit, file.stem) for file in files)
        return [float(each[1]) if each else None for each in found]

    angles = numbers("$") if {*numbers("$")} == {0, 45, 90, 135} else numbers("(deg|°)")
    settings = list(zip(numbers("nm"), angles, strict=True))
    steps, taken, optics = [*dict.fromkeys(settings)], Counter[object](), {}
    for file, (nm, degrees) in zip(files, settings, strict=True):
        own = Optics(wavelength_nm=nm, analyser_deg=degrees, cycle=taken[nm, degrees])
        optics[file] = replace(own, step=steps.index((nm, degrees)), steps=len(steps))
        taken[nm, degrees] += 1
    ordered = sorted(optics.items(), key=lambda each: (each[1].cycle, each[1].step))
    return {} if (None, None) in steps else dict(ordered)


def read_sequence(path: Path, camera: Sensor | None = None) -> Iterator[Frame | Gap]:
    """Unnumbered. A file that can't be read is a gap, unless no frame can be had at all."""
    named, first_error, working = optics_in_names(files := files_of(path)), None, False
    for file in named or files:
        lost = int(file.suffix.lower() not in VIDEOS)  # 0 is an unknown number of frames
        try:
            for each in _read(file, camera, named.get(file)):
                working, lost = True, 0
                yield each
        except (InputError, OSError) as error:
            first_error = first_error or explain(error)
            yield Gap.of("", time.time_ns(), 0, lost, explain(error))
    if not working:
        raise InputError(first_error or f"{path}: it holds no frame")


def read_bands(paths: Iterable[Path]) -> Iterator[Frame]:
    """A frame for each image, and for each band of a cube, with its wavelength and angle."""
    listed = (file for path in paths for file in files_of(path, {".hdr", *images.SUFFIXES}))
    named = optics_in_names(files := [*{min([f, *companions(f)]): f for f in listed}.values()])
    for file in files:
        if not companions(file):
            frames = _read(file, Sensor(layout="image", saturation=65_535), named.get(file))
            yield from (each for each in frames if isinstance(each, Frame))
            continue
        cube, own = open_cube(file), named.get(file, Optics())
        angle = re.fullmatch(r"-?\d+\.?\d*", cube.fields.get("analyser angle", ""))
        optics = replace(cube.optics, analyser_deg=float(angle[0]) if angle else own.analyser_deg)
        sensor = replace(cube.sensor, layout="image", wavelength_nm=(), bad_bands=())
        data = cube.data[:]
        for band, nm in enumerate(cube.sensor.wavelength_nm or [own.wavelength_nm]):
            if band not in cube.sensor.bad_bands:
                yield _frame(file, data[..., band], sensor, replace(optics, wavelength_nm=nm))


@contextmanager
def as_reference(path: Path | None) -> Iterator[Path | None]:
    """A folder of images becomes a recording, which a calibration can read."""
    if not path or not path.is_dir():
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        writer = Writer(recording := Path(folder, f"{path.name}.mcap"), [], 0)
        with writer.file:
            for frame in numbered(read_bands([path]), ""):
                writer.add_chunk([entry(Role.INPUT, 0, frame)])
            writer.finish()
        yield recording


def numbered(messages: Iterable[M], source: str, seq: int = 0) -> Iterator[M]:
    for each in messages:
        place = {key: seq for key in ("seq", "first") if hasattr(each, key)}
        seq += each.count if isinstance(each, Gap) else isinstance(each, Frame)
        yield replace(each, source=source, **place)


def _read(file: Path, camera: Sensor | None, named: Optics | None) -> Iterator[Frame | Gap]:
    """What a file says of itself goes before its name and the `camera`."""
    if file.suffix.lower() in VIDEOS:
        yield from video.read_video(file, camera)
        return
    stated, optics = images.as_saved(file)
    whole = (camera := stated or camera) and camera.layout == "planes"
    for page in [images.read_image(file)] if whole else images.each_page(file):
        yield _frame(file, *images.as_taken(*page, camera), optics if stated else named or optics)


def _frame(file: Path, data: Array, sensor: Sensor, optics: Optics) -> Frame:
    time_ns = file.stat().st_mtime_ns
    return Frame(source="", time_ns=time_ns, seq=0, data=data, sensor=sensor, optics=optics)
