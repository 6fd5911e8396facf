"""A recording's frames as ENVI or TIFF files."""

import re
from collections import Counter
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
import tifffile

from prismd import wire
from prismd.formats.recording import Recorded, Recording, Role
from prismd.formats.writing import new_folder, write_header, write_tiff
from prismd.messages import Array, Detection, Frame, Gap, Idle
from prismd.progress import progress

MAX_FILLED_LINES = 10_000
"""A longer hole starts another cube."""


def export(recording: Recording, folder: Path, form: str | None) -> Counter[str]:
    """Returns how many frames each source had. `form` is `envi`, `tiff`, or None for either.

    Lines make a cube, in which a missing line is blank. An image makes a file of its own.
    """
    new_folder(folder)
    counts: Counter[str] = Counter()
    cubes: dict[str, _Cube] = {}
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
                _write_image(folder / source / f"{message.seq:08d}", message, form)
                continue
            if source in cubes and not cubes[source].takes(message):
                cubes.pop(source).close()
            if source not in cubes:
                name = f"{source}-from-{message.seq}" if message.seq else source
                cubes[source] = _Cube(folder / name, message, form)
            cubes[source].add(message)
        for cube in cubes.values():
            cube.close()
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
        else:
            header = raw.with_suffix(".hdr")
            write_header(header, (lines, samples, bands), self._type, "bil", sensor)


def _write_image(stem: Path, frame: Frame, form: str | None) -> None:
    planes = frame.data.reshape(-1, *np.atleast_2d(frame.data).shape[-2:])
    if form == "envi":
        kind, (bands, rows, columns) = _envi_type(planes), planes.shape
        planes.astype(kind).tofile(f"{stem}.raw")
        write_header(stem.with_suffix(".hdr"), (rows, columns, bands), kind, "bsq", frame.sensor)
        return
    tifffile.imwrite(
        f"{stem}.tif",
        planes if len(planes) > 1 else planes[0],
        photometric="minisblack",
        planarconfig="separate" if len(planes) > 1 else None,
    )


def _envi_type(data: Array) -> np.dtype[np.generic]:
    """Little-endian, and widened where ENVI has no such type."""
    code = data.dtype.str[1:]
    return np.dtype("<" + {"i1": "i2", "f2": "f4"}.get(code, code))
