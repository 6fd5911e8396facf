"""A recording's frames as ENVI or TIFF files."""

import re
from collections import Counter
from contextlib import ExitStack
from functools import cache
from math import remainder
from pathlib import Path
from typing import BinaryIO

import numpy as np
import tifffile
from msgspec import to_builtins
from msgspec.structs import replace

from prismd import wire
from prismd.formats.envi import listed
from prismd.formats.recording import Recorded, Recording, Role
from prismd.formats.writing import new_folder, write_header, write_tiff
from prismd.messages import Array, Detection, Frame, Gap, Idle, Sensor
from prismd.progress import progress

MAX_FILLED_LINES = 10_000
"""A longer hole starts another cube."""


def export(recording: Recording, folder: Path, form: str | None) -> Counter[str]:
    """Returns how many frames each source had. `form` is `envi`, `tiff`, or None for either.

    Lines make a cube, in which a missing line is blank. So do the images of a wavelength sweep.
    Any other image makes a file of its own.
    """
    new_folder(folder)
    counts: Counter[str] = Counter()
    cubes: dict[str, _Cube] = {}
    cycles: dict[str, list[Frame]] = {}
    with ExitStack() as stack:
        bar = stack.enter_context(progress("exporting", None, "frame"))

        @cache
        def log(name: str) -> BinaryIO:
            return stack.enter_context((folder / f"{name}.jsonl").open("wb"))

        for item in recording.items():
            if not isinstance(item, Recorded) or isinstance(item.message, Idle):
                continue
            role, _, message = item
            if role is Role.INPUT or (role is Role.OUTPUT and isinstance(message, Detection)):
                log(f"{type(message).__name__.lower()}s").write(wire.encode(message)[1] + b"\n")
            elif role is Role.OUTPUT and isinstance(message, Gap):
                log("live-gaps").write(wire.to_json(message) + b"\n")
            if not isinstance(message, Frame):
                continue
            source = re.sub(r"^\W|[^\w.-]", "_", message.source)
            counts[source] += 1
            bar.update()
            if message.sensor.layout != "line" or message.data.ndim != 2:
                (folder / source).mkdir(exist_ok=True)
                last, now = cycles[source][-1].optics if source in cycles else None, message.optics
                if last and (last.cycle != now.cycle or last.step >= now.step):
                    _write_cycle(folder / source, cycles.pop(source), form)
                cycles.setdefault(source, []).append(message)
                continue
            if source in cubes and not cubes[source].takes(message):
                cubes.pop(source).close()
            if source not in cubes:
                name = f"{source}-from-{message.seq}" if message.seq else source
                cubes[source] = _Cube(folder / name, message, form)
            cubes[source].add(message)
        for cube in cubes.values():
            cube.close()
        for source, frames in cycles.items():
            _write_cycle(folder / source, frames, form)
    return counts


class _Cube:
    def __init__(self, stem: Path, first: Frame, form: str | None) -> None:
        self._first, self._form, self._next = first, form, first.seq
        self._type = _envi_type(first.data)
        self._file = Path(f"{stem}.raw").open("xb")  # noqa: SIM115

    def takes(self, frame: Frame) -> bool:
        first, hole = self._first, frame.seq - self._next
        alike = (frame.sensor, frame.data.shape) == (first.sensor, first.data.shape)
        return alike and frame.data.dtype == first.data.dtype and 0 <= hole <= MAX_FILLED_LINES

    def add(self, frame: Frame) -> None:
        blank = np.nan if self._type.kind == "f" else frame.sensor.ignore or 0
        for _ in range(self._next, frame.seq):
            self._file.write(np.full(frame.data.size, blank).astype(self._type).data)
        self._file.write(np.ascontiguousarray(frame.data.T, self._type).data)
        self._next = frame.seq + 1

    def close(self) -> None:
        self._file.close()
        lines, (samples, bands) = self._next - self._first.seq, self._first.data.shape
        raw, sensor = Path(self._file.name), self._first.sensor
        if self._form == "tiff":
            cube = np.memmap(raw, self._type, "r", shape=(lines, bands, samples)).transpose(0, 2, 1)
            write_tiff(raw.with_suffix(".tif"), cube, wavelength_nm=sensor.wavelength_nm)
            raw.unlink()
        shape, more = (lines, samples, bands), _keys(sensor, self._form)
        write_header(raw.with_suffix(".hdr"), shape, self._type, "bil", sensor, more)


def _write_cycle(folder: Path, frames: list[Frame], form: str | None) -> None:
    """A cube for each state of the polarisation optics that has several wavelengths."""
    sweeps: list[list[Frame]] = []
    for frame in frames:
        if sweep := next((each for each in sweeps if _is_next_band(each, frame)), None):
            sweep.append(frame)
        else:
            sweeps.append([frame])
    for sweep in sweeps:
        _write_image(folder / f"{sweep[0].seq:08d}", sweep, form or ("envi" if sweep[1:] else ""))


def _is_next_band(sweep: list[Frame], frame: Frame) -> bool:
    """A device reads its state back with some jitter."""
    first, ours, theirs = sweep[0], frame.optics, sweep[0].optics
    return (
        frame.sensor.layout == "image"
        and (frame.sensor, frame.data.shape) == (first.sensor, first.data.shape)
        and abs(remainder((ours.analyser_deg or 0) - (theirs.analyser_deg or 0), 180)) <= 1
        and abs((ours.retardance_waves or 0) - (theirs.retardance_waves or 0)) <= 0.01
        and all(abs((f.optics.wavelength_nm or 0) - (ours.wavelength_nm or 0)) > 0.1 for f in sweep)
    )


def _write_image(stem: Path, frames: list[Frame], form: str) -> None:
    """One frame, or the bands of a cube, which gains bring to the exposure of the first."""
    frames = sorted(frames, key=lambda each: each.optics.wavelength_nm or 0)
    sensor, optics = frames[0].sensor, frames[0].optics
    planes = np.concatenate([each.data.reshape(-1, *each.data.shape[-2:]) for each in frames])
    more = _keys(sensor, form) | {"analyser angle": optics.analyser_deg}
    if optics.exposure_us:
        more |= {"shutter": optics.exposure_us / 1000, "gain": optics.gain_db}
    if frames[1:]:
        sensor = replace(sensor, wavelength_nm=tuple(f.optics.wavelength_nm or 0 for f in frames))
        taken = (each.optics for each in frames)
        levels = [(each.exposure_us or 1) * 10 ** ((each.gain_db or 0) / 20) for each in taken]
        if sensor.units in ("counts", "unknown") and np.ptp(gains := levels[0] / np.array(levels)):
            more["data gain values"] = f"{{{listed(gains)}}}"
            more["data offset values"] = f"{{{listed((1 - gains) * sensor.black_level)}}}"
    kind, (bands, rows, columns) = _envi_type(planes), planes.shape
    if form == "envi":
        planes.astype(kind, copy=False).tofile(f"{stem}.raw")
    else:
        tifffile.imwrite(
            f"{stem}.tif",
            planes if len(planes) > 1 else planes[0],
            photometric="minisblack",
            planarconfig="separate" if len(planes) > 1 else None,
            metadata=to_builtins({"sensor": sensor, "optics": optics}),
        )
    if form == "envi" or frames[1:]:
        write_header(stem.with_suffix(".hdr"), (rows, columns, bands), kind, "bsq", sensor, more)


def _keys(sensor: Sensor, form: str | None) -> dict[str, object]:
    return {
        "file type": "TIFF" if form == "tiff" else "ENVI Standard",
        "mosaic angles": sensor.mosaic_deg and f"{{{listed(sensor.mosaic_deg)}}}",
        "bayer pattern": sensor.bayer,
        "black level": sensor.black_level or None,
    }


def _envi_type(data: Array) -> np.dtype[np.generic]:
    """Little-endian, and widened where ENVI has no such type."""
    code = data.dtype.str[1:]
    return np.dtype("<" + {"i1": "i2", "f2": "f4"}.get(code, code))
