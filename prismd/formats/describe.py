"""What a file holds, in a few lines for a person."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from prismd.errors import InputError
from prismd.formats import envi
from prismd.formats.capture import focal_length_px, optics_of
from prismd.formats.cube import Cube, is_tiff, stored_cube
from prismd.formats.grid import Grid, envi_grid
from prismd.formats.line_times import (
    dropped_before,
    has_clock_times,
    line_period,
    read_stamps,
    times_beside,
)
from prismd.formats.navigation import CONVENTIONS, FIELDS, log_beside, log_format, read_log
from prismd.formats.signatures import ARRAY_FORMATS, format_of, start_of_file, wrong_format
from prismd.formats.spectrometers import USGS_DELETED, read_measured
from prismd.formats.spectrum import choose, split_choice
from prismd.formats.table import read_table
from prismd.formats.validity import valid_values
from prismd.formats.wavelengths import nanometres_per_unit
from prismd.messages import Array, Sensor

Facts = Iterator[tuple[str, object]]
SAMPLED_LINES, LISTED_NAMES = 16, 10


def describe(given: Path) -> str:
    path, choice = split_choice(given)
    if not path.exists():
        raise InputError(f"there is no file {path}")
    if not path.is_file() or path.suffix.lower() == ".mcap":
        from prismd.formats import recording_summary

        return recording_summary.describe(path)
    facts = _spectrum(given) if choice else _facts(path)
    return "\n".join([str(given), *(f"  {key:<12} {value}" for key, value in facts)])


def _facts(path: Path) -> Facts:
    form, beside = format_of(path), envi.companions(path)
    header = path if path.suffix.lower() == ".hdr" else beside[0] if beside else None
    if is_tiff(path) or form in ("TIFF", *ARRAY_FORMATS):
        return _cube(path, form)
    if header and beside and (is_tiff(beside[0]) or envi.is_esri(header)):
        return _cube(path, "TIFF" if is_tiff(beside[0]) else "ESRI")
    if header:
        return _envi(path, header)
    if path.suffix == ".times" or path.name.startswith("frameIndex"):
        return _stamps(path)
    if log_format(path):
        return _log(path)
    if path.suffix.lower() in envi.DATA_SUFFIXES[1:]:
        envi.find_files(path)  # says which headers it looked for
    if form not in ("text", "unknown binary"):
        raise wrong_format(path, "`info` describes cubes, spectra, navigation logs and recordings")
    usgs = re.search(rb"Record=\d+: Wavel", start_of_file(path, 200))
    return _channels(path) if usgs else _spectrum(path)


def _envi(path: Path, header_path: Path) -> Facts:
    header = envi.read_header(header_path)
    has_data = bool(envi.companions(header_path))
    if has_data and (header.is_library or header.lines * header.samples == 1 < header.bands):
        yield from _spectrum(path)
        return
    yield "format", f"ENVI {header.interleave.upper()}, {header.dtype.name}"
    yield from _layout((header.lines, header.samples, header.bands), header.sensor)
    if header.rate_hz:
        yield "line rate", f"{header.rate_hz:g} Hz"
    if exposure_us := optics_of(header.fields, header_path).exposure_us:
        yield "exposure", f"{exposure_us / 1000:g} ms"
    if focal_px := focal_length_px(header.fields):
        yield "lens", f"{np.degrees(2 * np.arctan(header.samples / 2 / focal_px)):.2f}° across"
    yield from _place(envi_grid(header.fields, path.name), header.lines, header.samples)
    if not has_data:
        yield "data", "none: found no data file beside the header"
        return
    cube = stored_cube(path)
    yield from _values(cube)
    if cube.missing_lines:
        yield "missing", f"the last {cube.missing_lines:,} lines: {cube.why_missing}"
    if log := cube.path and log_beside(cube.path):
        yield "navigation", log.name
    if stamps := cube.path and times_beside(cube.path):
        yield from list(_stamps(stamps))[1:]


def _cube(path: Path, form: str) -> Facts:
    cube = stored_cube(path)
    yield "format", f"{form.replace('TIFF', 'GeoTIFF')}, {cube.data[:1].dtype.name}"
    yield from _layout(cube.data.shape, cube.sensor)
    yield from _place(cube.grid, *cube.data.shape[:2])
    yield from _values(cube)


def _layout(shape: tuple[int, ...], sensor: Sensor) -> Facts:
    yield "size", "{:,} lines × {:,} samples × {:,} bands".format(*shape)
    yield "wavelengths", f"{_range(sensor.wavelength_nm)} nm" if sensor.wavelength_nm else "none"
    if sensor.bad_bands:
        yield "bad bands", len(sensor.bad_bands)
    scaled = f", stored × {sensor.scale:g}" if sensor.scale != 1 else ""
    yield "units", f"{sensor.units}{scaled}".replace("unknown", "not stated")
    if sensor.ignore is not None:
        yield "no data", f"{sensor.ignore:g}"


def _place(grid: Grid | None, lines: int, samples: int) -> Facts:
    if not grid:
        yield "map", "none"
        return
    from pyproj import CRS

    crs = CRS(grid.crs)
    name = CRS.from_epsg(code).name if (code := crs.to_epsg()) else crs.name
    (lon,), (lat,) = grid.lon_lat(np.array([samples / 2]), np.array([lines / 2]))
    diagonal_m = grid.error_m(np.array([samples / 2]), np.array([lines / 2]))[0]
    yield "map", f"{name}, with pixels of about {diagonal_m / 2**0.5:.3g} m"
    yield "centre", f"longitude {lon:.7f}, latitude {lat:.7f}"


def _values(cube: Cube) -> Facts:
    lines = cube.data.shape[0]
    chosen = range(0, lines, -(-lines // SAMPLED_LINES))
    ends = []
    for y in chosen:
        stored = cube.data[y : y + 1]
        if len(values := stored[valid_values(stored, Sensor(ignore=cube.sensor.ignore))]):
            ends += [values.min(), values.max()]
    yield "values", f"{_range(tuple(ends))} as stored, in {len(chosen)} of its lines"


def _spectrum(given: Path) -> Facts:
    path, choice = split_choice(given)
    measured = read_measured(path)
    yield "format", measured.format
    count = len(measured.values)
    spectrum = choose(path, measured, choice or "1")
    nm = spectrum.wavelength_nm
    span = "bands" if nm is None else f"from {_range(nm)} nm"
    yield "wavelengths", f"{len(spectrum.value):,} {span}"
    if count > 1 and not choice:
        yield "spectra", f"{count:,}; choose one as in '{path.name}#1' or '{path.name}#NAME'"
        names = (measured.names or [])[:LISTED_NAMES]
        yield from ((f"#{number}", name) for number, name in enumerate(names, 1))
        return
    guess = ", after taking them for percent" if spectrum.assumed_percent else ""
    yield "values", f"{_range(spectrum.value)}, median {np.median(spectrum.value):.4g}{guess}"


def _channels(path: Path) -> Facts:
    axis = read_table(path).rows
    axis = axis[axis > USGS_DELETED]
    yield "format", "USGS wavelength record, for the spectra beside it"
    unit = nanometres_per_unit(axis) if len(axis) else 1
    yield "wavelengths", f"{len(axis):,} from {_range(axis * unit)} nm"


def _stamps(path: Path) -> Facts:
    yield "format", "the time stamps of a cube's lines"
    if has_clock_times(path):
        yield "time stamps", "in Headwall's newer layout, which gives no positions"
        return
    stamps = read_stamps(path)
    period = f", {line_period(stamps):.6g} apart" if len(stamps) > 1 else ""
    yield "time stamps", f"{len(stamps):,}{period}"
    dropped = dropped_before(stamps)
    yield "dropped", f"{dropped.sum():,} lines in {np.count_nonzero(dropped):,} places"


def _log(path: Path) -> Facts:
    log = read_log(path, "degrees")  # the angles aren't shown, so their unit doesn't matter
    yield "format", f"{log.format} navigation log"
    start = datetime.fromtimestamp(log.time_s.min(), UTC)
    since = start.strftime("%F %T" if log.dated else "%T")
    scale = "UTC" if log.dated or log.format == "NMEA" else "GPS time"
    yield "readings", f"{len(log.time_s):,} over {np.ptp(log.time_s):.5g} s from {since} {scale}"
    yield from zip(("time scale", "heights"), CONVENTIONS[log.format], strict=True)
    yield "positions", f"{np.isfinite(log.readings[:, 0]).sum():,}"
    for name, values in zip(FIELDS[:3], log.readings.T, strict=False):
        yield name, _range(values, ".9g")
    yield "attitude", "yes" if np.isfinite(log.readings[:, 3]).any() else "none"
    yield "no fix", f"{np.isnan(log.readings).all(1).sum():,} readings"


def _range(values: Array | tuple[float, ...], form: str = ".5g") -> str:
    known = np.asarray(values)[np.isfinite(values)]
    return f"{known.min():{form}} to {known.max():{form}}" if len(known) else "none"
