"""A hyperspectral cube, or the planes of an image, wherever its values are kept."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike

from prismd.errors import InputError
from prismd.formats import envi, labelled
from prismd.formats.capture import optics_of
from prismd.formats.grid import Grid, envi_grid
from prismd.formats.signatures import ARRAY_FORMATS, format_of
from prismd.formats.unstated import USUAL_FILL, find_ceiling, find_fill
from prismd.formats.validity import valid_values
from prismd.messages import Array, Frame, Gap, Optics, Sensor
from prismd.text import printable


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
    """Lines that the header promises after the end of the data, or with the shutter closed."""
    rate_hz: float | None = None
    grid: Grid | None = None
    """Where an orthorectified cube lies."""
    path: Path | None = None
    """The data file."""
    fields: dict[str, str] = field(default_factory=dict)
    """Those of its ENVI header, or what another format says in their place."""
    time_ns: int = 0
    why_missing: str = "the data file is shorter than its header says"

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", printable(self.name))

    @property
    def optics(self) -> Optics:
        return optics_of(self.fields, self.path)

    def read(self, lines: slice = slice(None)) -> Array:
        """Float32 values in the sensor's units, with NaN where clipped or without data."""
        stored = self.data[lines]
        valid = valid_values(stored, self.sensor) & stored.any(2, keepdims=True)
        return np.where(valid, stored.astype(np.float32), np.nan) / np.float32(self.sensor.scale)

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
            yield Gap.of(source, time_ns, self.data.shape[0], self.missing_lines, self.why_missing)


CubeLike = Cube | Array | str | PathLike[str]


def open_cube(cube: CubeLike, wavelengths: ArrayLike | None = None) -> Cube:
    """Open a file, named by its header or its data, or wrap an array, an xarray or an image of
    Spectral Python. `wavelengths`, in nm or µm, replace any that it states."""
    if not isinstance(cube, Cube):
        cube = (
            stored_cube(Path(cube))
            if isinstance(cube, str | PathLike)
            else _in_memory(cube, wavelengths)
        )
        cube = _with_gains(_with_ceiling(_with_fill(cube)))
    if wavelengths is None:
        return cube
    listed = {"wavelength": labelled.listed(wavelengths)}
    nm = envi.sensor_of(listed, cube.data.shape[2], np.dtype(float)).wavelength_nm
    return replace(cube, sensor=structs.replace(cube.sensor, wavelength_nm=nm))


def _in_memory(given: object, wavelengths: ArrayLike | None) -> Cube:
    array, fields, grid = labelled.described(given, wavelengths)
    if array.ndim != 3 or not array.size or array.dtype.kind not in "uif":
        raise InputError(
            "a cube is an array of real numbers with the shape (lines, samples, bands), "
            f"not {array.dtype} with the shape {array.shape}"
        )
    envi.check_size(len(array), array.shape[1], array.shape[2], "the array")
    return Cube("array", array, labelled.sensor_of(array, fields), grid=grid, fields=fields)


def is_tiff(path: Path) -> bool:
    return path.suffix.lower() in (".tif", ".tiff") and path.is_file()


def stored_cube(path: Path) -> Cube:
    """The values as the file holds them, and only what it states of them."""
    header, path = (path, path) if is_tiff(path) else envi.find_files(path)
    if (form := format_of(path)) in ARRAY_FORMATS:
        from prismd.formats.arrays import read_arrays

        data, fields, grid = read_arrays(path, form)
    elif (tiff := form == "TIFF" or is_tiff(path)) or envi.is_esri(header):
        from prismd.formats.geotiff import read_raster

        data, fields, grid = read_raster(path, "GTiff" if tiff else "EHdr")
    else:
        return _envi(header, path)
    envi.check_size(data.shape[0], data.shape[1], data.shape[2], str(path))
    if not data.shape[0]:
        raise InputError(f"{path}: its cube has no lines")
    sensor = envi.sensor_of(fields, data.shape[2], data[:1].dtype)
    return Cube(path.stem, data, sensor, grid=grid, path=path, fields=fields)


def _envi(header_path: Path, path: Path) -> Cube:
    header = envi.read_header(header_path)
    if header.is_library:
        raise InputError(f"{path}: this is a spectral library, not a cube; give it as a target")
    data, name, fields = envi.map_data(header, path), path.stem, header.fields
    grid, dark = envi_grid(fields, name), fields.get("autodarkstartline", "")  # Specim
    sensor = _as_exported(header.sensor, fields, header_path)
    cube = Cube(name, data, sensor, header.lines - len(data), header.rate_hz, grid, path, fields)
    if dark.isdecimal() and 0 < (lines := int(dark)) < len(data):
        why = "the shutter was closed"
        return replace(cube, data=data[:lines], missing_lines=header.lines - lines, why_missing=why)
    return cube


def _as_exported(sensor: Sensor, fields: dict[str, str], path: Path) -> Sensor:
    """With the keys that `export` adds to ENVI's."""
    try:
        sensor = structs.replace(sensor, black_level=float(fields.get("black level", 0)))
        if "mosaic angles" not in fields:
            return sensor
        a, b, c, d = map(float, fields["mosaic angles"].split(","))
    except ValueError:
        raise InputError(f"{path}: black level is one number, and mosaic angles are four") from None
    bayer = fields.get("bayer pattern")
    return structs.replace(sensor, layout="mosaic", mosaic_deg=((a, b), (c, d)), bayer=bayer)


def _with_fill(cube: Cube) -> Cube:
    """−9999 is never ground. Another fill may be a true value too, so only whole pixels go."""
    data = cube.data
    if data[:1].dtype.kind == "u":
        return cube
    sensor = structs.replace(cube.sensor, ignore=cube.sensor.ignore or USUAL_FILL)
    fill = find_fill(data.__getitem__, data.shape[0])
    if fill is None or not valid_values(np.array(fill), sensor):
        return replace(cube, sensor=sensor)

    def read(lines: slice) -> Array:
        return np.where(((stored := data[lines]) == fill).all(2, keepdims=True), 0, stored)

    return replace(cube, data=LazyLines(data.shape, read), sensor=sensor)


def _with_ceiling(cube: Cube) -> Cube:
    """Files of raw counts seldom say how many of their bits the converter fills."""
    sensor, dtype = cube.sensor, labelled.stored_type(cube.data[:1], cube.fields)
    counts = dtype.kind in "ui" and dtype.itemsize > 1 and sensor.units != "reflectance"
    if not counts or sensor.scale != 1 or sensor.saturation != envi.largest_value(dtype):
        return cube
    ceiling = find_ceiling(cube.data.__getitem__, cube.data.shape)
    return replace(cube, sensor=structs.replace(sensor, saturation=ceiling or sensor.saturation))


def _with_gains(cube: Cube) -> Cube:
    """Masks apply to the stored values, and leave NaN."""
    if not (gains := envi.gains(cube.fields, cube.data.shape[2])):
        return cube
    gain, offset = np.array(gains, np.float32)
    stored = replace(cube, sensor=structs.replace(cube.sensor, scale=1.0))
    data = LazyLines(cube.data.shape, lambda lines: stored.read(lines) * gain + offset)
    sensor = structs.replace(cube.sensor, saturation=None, ignore=None)
    return replace(cube, data=data, sensor=sensor)
