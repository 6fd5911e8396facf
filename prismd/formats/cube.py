"""A hyperspectral cube, or the planes of an image, wherever its values are kept."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from prismd.errors import InputError
from prismd.formats import envi
from prismd.formats.capture import optics_of
from prismd.formats.grid import Grid, envi_grid
from prismd.messages import Array, Frame, Gap, Optics, Sensor


class Lines(Protocol):
    """Stored values (lines, samples, bands), read a few lines at a time from any thread."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, lines: slice, /) -> Array: ...


@dataclass(frozen=True)
class LazyLines:
    """Lines that are made when they are asked for."""

    shape: tuple[int, ...]
    read: Callable[[slice], Array]

    def __getitem__(self, lines: slice, /) -> Array:
        return self.read(lines)


@dataclass(frozen=True)
class Cube:
    name: str
    data: Lines
    sensor: Sensor
    missing_lines: int = 0
    """Lines that the header promises after the end of the data."""
    rate_hz: float | None = None
    grid: Grid | None = None
    """Where an orthorectified cube lies."""
    path: Path | None = None
    """The data file."""
    fields: dict[str, str] = field(default_factory=dict)
    """Those of its ENVI header."""
    time_ns: int = 0

    @property
    def optics(self) -> Optics:
        return optics_of(self.fields, self.path)

    def frames(self) -> Iterator[Frame]:
        """As a driver would send them: each line, or the whole of an image."""
        stored: Iterable[Array] = (self.data[y : y + 1][0] for y in range(self.data.shape[0]))
        if (layout := self.sensor.layout) != "line":
            stored = [np.moveaxis(self.data[:], 2, 0)[slice(None) if layout == "planes" else 0]]
        shared: Any = {"source": self.name, "time_ns": self.time_ns, "sensor": self.sensor}
        optics = self.optics
        return (Frame(**shared, seq=n, data=each, optics=optics) for n, each in enumerate(stored))

    def gaps(self, source: str, time_ns: int) -> Iterator[Gap]:
        if self.missing_lines:
            detail = "the data file is shorter than its header says"
            yield Gap.of(source, time_ns, self.data.shape[0], self.missing_lines, detail)


CubeLike = Cube | Array | str | PathLike[str]


def open_cube(cube: CubeLike) -> Cube:
    """Open a GeoTIFF, map an ENVI file named by its header or its data, or wrap an array."""
    if isinstance(cube, Cube):
        return cube
    if isinstance(cube, str | PathLike):
        path = Path(cube)
        return _geotiff(path) if is_tiff(path) else _envi(path)
    masked = isinstance(cube, np.ma.MaskedArray)
    try:
        array = np.ma.filled(cube.astype(np.float32), np.nan) if masked else np.asarray(cube)
    except ValueError as error:
        raise InputError(f"a cube is an array of real numbers: {error}") from None
    if array.ndim != 3 or not array.size or array.dtype.kind not in "uif":
        raise InputError(
            "a cube is an array of real numbers with the shape (lines, samples, bands), "
            f"not {array.dtype} with the shape {array.shape}"
        )
    envi.check_size(len(array), array.shape[1], array.shape[2], "the array")
    return Cube("array", array, Sensor(saturation=envi.largest_value(array.dtype)))


def is_tiff(path: Path) -> bool:
    return path.suffix.lower() in (".tif", ".tiff") and path.is_file()


def _geotiff(path: Path) -> Cube:
    from prismd.formats.geotiff import GeoTiff

    data = GeoTiff(path)
    return Cube(path.stem, data, data.sensor, grid=data.grid, path=path)


def _envi(path: Path) -> Cube:
    header_path, data_path = envi.find_files(path)
    header = envi.read_header(header_path)
    if header.is_library:
        raise InputError(f"{path}: this is a spectral library, not a cube; give it as a target")
    data, name, fields = envi.map_data(header, data_path), data_path.stem, header.fields
    missing = header.lines - len(data)
    grid = envi_grid(fields, name)
    return Cube(name, data, header.sensor, missing, header.rate_hz, grid, data_path, fields)
