"""Spectra as field spectrometers and spectral libraries store them."""

import re
import struct
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from prismd.errors import InputError
from prismd.formats import envi
from prismd.formats.jcamp import read_jcamp
from prismd.formats.signatures import start_of_file
from prismd.formats.table import MAX_BYTES, NUMBER, Table, read_table, read_text
from prismd.messages import Array

USGS_TITLE = re.compile(r"\bRecord=\d+:")
USGS_DELETED = -1e30
ASD_HEADER_BYTES = 484
MAX_CHANNELS = 200_000
WAVELENGTHS = r"(?i)wave|wvl|lambda|λ|(nm|wl)$"
Units = Literal["as given", "percent", "unknown"]


class Measured(NamedTuple):
    """What a file holds, before it is tidied."""

    format: str
    axis: Array
    """Wavelengths in any unit, or band numbers."""
    values: Array
    """(spectra, channels)."""
    names: list[str] | None = None
    units: Units | list[Units] = "unknown"
    """Of all the spectra, or of each."""


def read_measured(path: Path) -> Measured:
    """The format is told by the content, since people rename files."""
    start = start_of_file(path, ASD_HEADER_BYTES)
    if re.match(rb"ASD|as\d", start) and b"\0" in start:
        return _asd(path, start_of_file(path, ASD_HEADER_BYTES + MAX_BYTES))
    if path.suffix.lower() in (".hdr", *envi.SPECTRUM_SUFFIXES):
        return _envi(path)
    if re.match(rb"\W{0,9}##TITLE", start):
        return _jcamp(path)
    table = read_table(path, most_rows=MAX_CHANNELS)
    found = _text(path, table)
    unit = "".join(re.findall(r"(?im)^\W*X Units:.*", table.title) or table.names)
    per_cm = re.search(r"(?i)wave ?number|1/cm|cm\W{0,2}-1", unit)
    if per_cm and not re.search(r"(?i)wavelength|nm|radiance", unit):
        return found._replace(axis=_ratio(np.array(1e7), found.axis))
    return found


def _jcamp(path: Path) -> Measured:
    blocks = read_jcamp(path, read_text(path, MAX_CHANNELS))
    axis = np.unique(np.concatenate([x for x, _ in blocks.values()]))
    if len(blocks) * len(axis) > MAX_BYTES:
        raise InputError(f"{path}: its blocks have too many wavelengths; save the one you need")
    values = np.full((len(blocks), len(axis)), np.nan)
    for row, (x, y) in zip(values, blocks.values(), strict=True):
        row[np.searchsorted(axis, x)] = y
    return Measured("JCAMP-DX", axis, values, [*blocks])


def _asd(path: Path, data: bytes) -> Measured:
    """Files from version 2 on hold the counts of the target, then those of the white reference."""
    try:
        kind, first_nm, step_nm, form, channels = struct.unpack_from("<B4xffB4xH", data, 186)
        dtype = np.dtype(["<f4", "<i4", "<f8"][form])
        value = np.frombuffer(data, dtype, channels, ASD_HEADER_BYTES).astype(float)
        referenced = kind == 1
        if not data.startswith(b"ASD"):
            end = ASD_HEADER_BYTES + channels * dtype.itemsize
            referenced, note_bytes = struct.unpack_from("<H16xH", data, end)
            white = np.frombuffer(data, dtype, channels, end + 20 + note_bytes)
            value = _ratio(value, white)
    except (struct.error, ValueError, IndexError):
        raise InputError(f"{path}: this ASD file is damaged or cut short") from None
    if not referenced:
        raise InputError(
            f"{path}: it was taken without a white reference, so it has no reflectance"
        )
    return Measured("ASD", first_nm + step_nm * np.arange(channels), value[None], None, "as given")


def _ratio(target: Array, white: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.where(white != 0, target / white, np.nan)


def _envi(path: Path) -> Measured:
    header_path, data_path = envi.find_files(path)
    header = envi.read_header(header_path)
    if not header.is_library and header.lines * header.samples > 1:
        raise InputError(f"{path}: this is a cube; `prismd spectrum` takes a spectrum from it")
    sensor, stored = header.sensor, envi.map_data(header, data_path)
    values = stored.reshape(len(stored), -1).astype(float)
    if sensor.ignore is not None:
        values[stored.reshape(values.shape) == sensor.ignore] = np.nan
    if gains := envi.gains(header.fields, values.shape[1]):
        values = values * gains[0] + gains[1]
    values[:, list(sensor.bad_bands)] = np.nan
    names = [" ".join(name.split()) for name in header.fields.get("spectra names", "").split(",")]
    return Measured(
        "ENVI spectral library" if header.is_library else "ENVI spectrum",
        np.array(sensor.wavelength_nm or range(values.shape[1]), float),
        values / sensor.scale,
        names[: len(values)] if len(names) == header.lines > 1 else None,
        "as given" if sensor.units == "reflectance" else "unknown",
    )


def _usgs(path: Path, record: Table) -> Measured:
    """The wavelengths are a record of their own, which the library keeps a folder higher."""
    if re.search(r": *(Wavelengths|Wavenumber|Bandpass)", record.title):
        raise InputError(f"{path}: this USGS record describes a spectrometer, not a material")
    value, folder = record.rows.T, path.absolute().parent
    beside = [*folder.glob("*Wavelengths*.txt"), *folder.parent.glob("*Wavelengths*.txt")]
    axes = [axis for each in beside if len(axis := read_table(each).rows[:, 0]) == value.size]
    if not axes and value.size == 2151 and "ASD" in record.title:
        axes = [np.arange(350.0, 2501)]
    if not axes or not all(np.allclose(axes[0], axis) for axis in axes):
        raise InputError(
            f"{path}: put the library's one *Wavelengths*.txt with {value.size} channels beside it"
        )
    value = np.where(np.minimum(value, axes[0]) > USGS_DELETED, value, np.nan)
    return Measured("USGS", axes[0], value, None, "as given")


def _text(path: Path, table: Table) -> Measured:
    columns, names = table.rows.T, table.names
    if len(columns) == 1:
        if USGS_TITLE.search(table.title):
            return _usgs(path, table)
        if (np.diff(columns) > 0).all():
            raise InputError(
                f"{path}: its one column keeps rising, like wavelengths without values"
            )
        columns, names = np.r_[[np.arange(len(table.rows))], columns], ["band", *names[-1:]]
    if "Spectra Vista" in table.title and len(columns) == 4:
        return Measured("SVC", columns[0], columns[3:], None, "percent")
    if "Wvl" in names and len(names) == len(columns):
        return _spectral_evolution(path, dict(zip(names, columns, strict=True)))
    if stated := re.search(r"(?im)^\W*Y Units:(.*)", table.title):
        unit: Units = "percent" if "percent" in stated[1].lower() else "unknown"
        return Measured("ECOSTRESS", columns[0], columns[1:], units=unit)
    names = re.findall(r"(?m)^Column \d+: *(.*?)(?:~~.*)?$", table.title) or names
    if (turned := _in_rows(table)) is not None:
        columns, names = turned, []
    if len(names) == len(columns) and all(re.fullmatch(r"\[.*]|", name) for name in names):
        above = [re.split(r"[\t;,]", line) for line in table.title.strip().splitlines()[-2:-1]]
        if above and len(above[0]) == len(names):  # a row of units, under the row of names
            names = [f"{name.strip()} {unit}" for name, unit in zip(*above, names, strict=True)]
    if len(names) != len(columns):
        unit = _units(names[1:], names, columns[1:])
        return Measured("text table", columns[0], columns[1:], units=unit)
    order = _in_order(names)
    columns, names = columns[order], [names[index] for index in order]
    units = [_units([name], names, each) for name, each in zip(names[1:], columns[1:], strict=True)]
    return Measured("text table", columns[0], columns[1:], names[1:] if units[1:] else None, units)


def _units(own: list[str], names: list[str], values: Array) -> Units:
    """By a column's `own` name, or else by a percent sign in its table's first."""
    if re.search(r"(?i)radiance|counts|cube_units", " ".join(own)):
        return "as given"
    percent = re.search(r"(?i)%|percent", " ".join(own + names[:1]))
    return "percent" if percent and (values > 1.5).any() else "unknown"


def _in_rows(table: Table) -> Array | None:
    """Wavelengths, then spectra, if the wavelengths head the columns. Ids may stand beside them."""
    rows, names = table.rows, table.names
    if len(names) == rows.shape[1]:
        found = (NUMBER.fullmatch(re.sub(r"(?i)^([xrb]|wl|nm)[_.]?", "", name)) for name in names)
        heads = [float(each[1].replace(",", ".")) if each else np.nan for each in found]
        by_column = len(rows) > 8 and re.match(f"{WAVELENGTHS}|band|channel", names[0])
        if not by_column and np.isfinite(heads).sum() > 8:
            rows = np.r_[[heads], rows]
    headed = np.isfinite(rows[0])
    steps, down = np.diff(rows[0, headed]), np.diff(rows[:, 0])
    ordered = max(np.mean(down > 0), np.mean(down < 0)) > 0.9 if len(down) else False
    plain = rows is not table.rows or not headed[0] or not ordered or len(steps) >= len(rows)
    return rows[:, headed] if len(steps) >= 8 and (steps > 0).all() and plain else None


def _in_order(names: list[str]) -> list[int]:
    """The wavelengths' column, then those of the values, without counters and spreads."""
    axes = [i for i, name in enumerate(names) if re.match(WAVELENGTHS, name)]
    axes = [i for i in axes if "number" not in names[i].lower()] or axes
    axes = axes or [i for i, name in enumerate(names) if name.lower() in ("band", "channel")]
    first = axes[0] if len(axes) == 1 else 0
    others = [index for index in range(len(names)) if index != first]
    aside = r"(?i)std|uncert|error|fwhm|(sd|band|channel|index|id|no\.?|#|)$"
    return [first, *([i for i in others if not re.match(aside, names[i])] or others)]


def _spectral_evolution(path: Path, columns: dict[str, Array]) -> Measured:
    def find(pattern: str) -> Array | None:
        return next((column for name, column in columns.items() if re.search(pattern, name)), None)

    target, white = find(r"\(Target\)"), find(r"\(Ref\.\)")
    if (percent := find("%")) is not None:
        value = percent / 100
    elif (fraction := find(r"\[1\.0\]")) is not None:
        value = fraction
    elif target is not None and white is not None:
        value = _ratio(target, white)
    else:
        raise InputError(f"{path}: none of its columns ({', '.join(columns)}) gives reflectance")
    return Measured("Spectral Evolution", columns["Wvl"], value[None], None, "as given")
