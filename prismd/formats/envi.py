"""ENVI headers and their data files."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from prismd.errors import InputError
from prismd.formats.signatures import ARRAY_FORMATS, format_of, start_of_file, wrong_format
from prismd.formats.wavelengths import in_nanometres
from prismd.messages import Array, Sensor

MAX_SAMPLES, MAX_BANDS, MAX_LINES = 100_000, 4_096, 100_000_000
MAX_MISSING_PIXELS = 100_000_000
"""Each takes its place in the score map, so a wrong header could fill a disk."""
MAX_HEADER_BYTES = 16 << 20
DATA_SUFFIXES = ("", ".raw", ".dat", ".img", ".bil", ".bip", ".bsq", ".bin", ".hyspex")
SPECTRUM_SUFFIXES = (".sli", ".spec", ".lib", ".slb")
TYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 12: "u2", 13: "u4", 14: "i8", 15: "u8"}
FIELD = re.compile(r"^([^=;\n]+)=(?:\s*\{([^{}]*)\}|(.*))", re.MULTILINE)
NAMED_WAVELENGTH = re.compile(r"(?i)(?<!\d)(\d+(?:\.\d+)?) *(?:nm|nanomet|micromet)")


@dataclass(frozen=True)
class EnviHeader:
    lines: int
    samples: int
    bands: int
    dtype: np.dtype[Any]
    interleave: str
    offset: int
    sensor: Sensor
    rate_hz: float | None
    is_library: bool
    """It has one spectrum a line, so its samples are the channels."""
    fields: dict[str, str]
    """Every key in lower case, with its text. A key in a comment, where Headwall puts the
    lens, starts with `;`."""

    @property
    def line_bytes(self) -> int:
        return self.samples * self.bands * self.dtype.itemsize

    def view(self, memory: Any, lines: int) -> Array:
        """The first `lines` lines of the data in `memory`, as (lines, samples, bands)."""
        item = self.dtype.itemsize
        row = self.samples * item
        strides = {
            "bip": (self.line_bytes, self.bands * item, item),
            "bil": (self.line_bytes, item, row),
            "bsq": (row, item, self.lines * row),
        }[self.interleave]
        return np.ndarray((lines, self.samples, self.bands), self.dtype, memory, 0, strides)


def find_files(path: Path) -> tuple[Path, Path]:
    """The header and the data file, given either. A file that describes itself may be both."""
    form, raw = format_of(path), DATA_SUFFIXES + SPECTRUM_SUFFIXES
    if path.suffix.lower() == ".hdr":
        names = [path.stem + suffix for suffix in raw]
        if data := _first(path, names) or _described_by(path):
            return path, data
        raise InputError(f"{path}: found no data file beside it; tried {', '.join(names)}")
    if form == "TIFF" or form in ARRAY_FORMATS:
        return path, path
    if header := _first(path, names := [f"{path.name}.hdr", f"{path.stem}.hdr"]):
        if form in ("unknown binary", "text") or path.suffix.lower() in raw:
            return header, path
    elif form == "unknown binary" or (form == "text" and path.suffix.lower() in raw):
        raise InputError(f"{path}: found no ENVI header beside it; tried {', '.join(names)}")
    raise wrong_format(
        path,
        "a cube is ENVI, ESRI, TIFF, HDF5, NetCDF, MATLAB or NumPy. gdal_translate converts "
        "other rasters, and pictures are searched with a YOLO --model",
    )


def companions(path: Path) -> list[Path]:
    """The header of a data file or the data of a header; nothing for any other file."""
    suffix = path.suffix.lower()
    with suppress(InputError):
        if suffix in (".hdr", *DATA_SUFFIXES, *SPECTRUM_SUFFIXES):
            return [each for each in find_files(path) if each != path]
        headers = path.with_name(f"{path.name}.hdr"), path.with_suffix(".hdr")
        return [each for each in headers if each.is_file() and find_files(each)[1] == path][:1]
    return []


def is_esri(header: Path) -> bool:
    return bool(re.search(rb"(?im)^\s*nrows\s+\d", start_of_file(header)))


def natural_order(path: Path) -> list[str | int]:
    """A sort key by which `raw_900` comes before `raw_1800`."""
    parts = re.split(r"(\d+)", str(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _first(known: Path, names: list[str]) -> Path | None:
    if exact := next(filter(Path.is_file, map(known.with_name, names)), None):
        return exact
    present = {each.name.lower(): each for each in known.parent.iterdir() if each.is_file()}
    return next((present[name.lower()] for name in names if name.lower() in present), None)


def _described_by(path: Path) -> Path | None:
    """The header's namesake of any suffix that has the size it states, or else a TIFF."""
    with suppress(InputError):
        header = read_header(path)
        size = header.offset + header.lines * header.line_bytes
        for each in sorted(path.parent.iterdir()):
            if each.stem == path.stem and each != path and each.stat().st_size == size:
                return each
    return _first(path, [f"{path.stem}.tif", f"{path.stem}.tiff"])


def read_fields(path: Path) -> dict[str, str]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_HEADER_BYTES + 1)
    if len(text) > MAX_HEADER_BYTES:
        raise InputError(f"{path}: a header may have at most {MAX_HEADER_BYTES >> 20} MB")
    comments = re.findall(r"(?m)^[ \t]*;([^=\n]+)=(.*)", text)
    text = re.sub(r"(?m)^[ \t]*;.*", "", text)
    found = ((key, (braced or plain).strip()) for key, braced, plain in FIELD.findall(text))
    fields = {" ".join(key.lower().split()): value for key, value in found if value}
    noted = {";" + " ".join(key.lower().split()): value.strip() for key, value in comments}
    return fields and fields | noted


def read_header(path: Path) -> EnviHeader:
    if not (fields := read_fields(path)):
        raise InputError(f"{path}: this is not an ENVI header in UTF-8 or ASCII text")
    try:
        return _header(fields)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _header(fields: dict[str, str]) -> EnviHeader:
    lines, samples, bands = (_count(fields, key) for key in ("lines", "samples", "bands"))
    check_size(lines, samples, bands, "the header")
    code, order = _count(fields, "data type"), _count(fields, "byte order", 0)
    if code not in TYPES:
        raise InputError(f"data type {code} is not one of the real types {list(TYPES)}")
    if order > 1:
        raise InputError(f"byte order is {order}, not 0 or 1")
    interleave = fields.get("interleave", "bsq" if bands == 1 else "").split(";")[0].strip().lower()
    if interleave not in ("bil", "bip", "bsq"):
        raise InputError(f"interleave is {interleave or 'missing'}; it must be bil, bip or bsq")
    for key in "file compression", "major frame offsets", "minor frame offsets":
        if _numbers(fields, key).any():
            raise InputError(f"{key} can't be read; save the cube without, as gdal_translate does")
    dtype = np.dtype("<>"[order] + TYPES[code])
    offset = _count(fields, "header offset", 0)
    rate = _number(fields, "fps") or _number(fields, "framerate")
    rate = rate if rate and 0 < rate < np.inf else None
    library = "spectral library" in fields.get("file type", "").lower()
    sensor = sensor_of(fields, samples if library and bands == 1 else bands, dtype)
    return EnviHeader(
        lines, samples, bands, dtype, interleave, offset, sensor, rate, library, fields
    )


def sensor_of(fields: dict[str, str], bands: int, dtype: np.dtype[Any]) -> Sensor:
    """What the stored values mean, apart from any `gains`."""

    def per_band(key: str) -> Array:
        values = _numbers(fields, key)
        if len(values) not in (0, bands) or not np.isfinite(values).all():
            raise InputError(
                f"{key} needs a number for each of {bands} bands; it has {len(values)}"
            )
        return values

    wavelength, fwhm = per_band("wavelength"), per_band("fwhm")
    named = NAMED_WAVELENGTH.findall(fields.get("band names", ""))
    if not len(wavelength) and len(named) == bands:  # as GDAL writes them
        wavelength = np.array(named, float)
    if fields.get("wavelength units", "").lower() in ("index", "wavenumber", "ghz", "mhz"):
        wavelength = wavelength[:0]
    wavelength_nm, fwhm_nm = in_nanometres(wavelength, fwhm)
    scale = _number(fields, "reflectance scale factor")
    if scale is not None and not 0 < scale < np.inf:
        raise InputError(f"reflectance scale factor is {scale:g}; it must be above 0")
    ignore, gain = _number(fields, "data ignore value"), _numbers(fields, "data gain values")
    # A gain as small as 1 / 10,000 states the same scale as the factor does, not a further one.
    divisor = scale if scale and not (len(gain) and gain.max() < scale**-0.5) else 1.0
    if len(gain) and not gains(fields, bands):
        divisor /= float(gain[0])
    return Sensor(
        units="reflectance" if scale else "unknown",
        scale=divisor,
        saturation=_number(fields, "ceiling") or largest_value(dtype),
        ignore=ignore if ignore is not None and np.isfinite(ignore) else None,
        wavelength_nm=wavelength_nm,
        fwhm_nm=fwhm_nm,
        bad_bands=tuple(np.flatnonzero(per_band("bbl") == 0).tolist()),
    )


def gains(fields: dict[str, str], bands: int) -> tuple[Array, Array] | None:
    """Each band's gain and offset, unless `Sensor.scale` says all that they do."""
    gain, offset = (_numbers(fields, f"data {key} values") for key in ("gain", "offset"))
    if {len(gain), len(offset)} - {0, 1, bands} or not np.isfinite([*gain, *offset]).all():
        raise InputError(f"data gain and offset values need a number for each of {bands} bands")
    gain, offset = np.resize(gain if len(gain) else 1.0, bands), np.resize(offset, bands)
    return (gain, offset) if offset.any() or np.ptp(gain) or gain[0] <= 0 else None


def listed(values: Any) -> str:
    """Numbers as a header would hold them."""
    return ", ".join(map(str, np.ravel(values).astype(float).tolist()))


def _numbers(fields: dict[str, str], key: str) -> Array:
    words = re.sub(r";.*", "", fields.get(key, "")).replace(",", " ").split()
    try:
        return np.array(words, float)
    except ValueError:
        raise InputError(f"{key} must hold numbers only, not {fields[key][:40]!r}") from None


def _number(fields: dict[str, str], key: str) -> float | None:
    values = _numbers(fields, key)
    if len(values) > 1:
        raise InputError(f"{key} must be one number with a decimal point, not {fields[key][:40]!r}")
    return float(values[0]) if len(values) else None


def _count(fields: dict[str, str], key: str, default: int | None = None) -> int:
    if (value := _number(fields, key)) is None:
        if default is None:
            raise InputError(f"the key {key!r} is missing")
        return default
    if value < 0 or not value.is_integer():
        raise InputError(f"{key} must be a whole number, not {fields[key]!r}")
    return int(value)


def check_size(lines: int, samples: int, bands: int, what: str) -> None:
    if not (lines <= MAX_LINES and 0 < samples <= MAX_SAMPLES and 0 < bands <= MAX_BANDS):
        raise InputError(
            f"{what} has {lines} lines, {samples} samples and {bands} bands; the limits are "
            f"{MAX_LINES:,}, 1 to {MAX_SAMPLES:,} and 1 to {MAX_BANDS:,}"
        )


def largest_value(dtype: np.dtype[Any]) -> float | None:
    """Where an integer type clips."""
    return float(np.iinfo(dtype).max) if dtype.kind in "ui" else None


def map_data(header: EnviHeader, path: Path) -> Array:
    """The file's whole lines as a read-only (lines, samples, bands) view; a cut file has fewer."""
    size = max(path.stat().st_size - header.offset, 0)
    promised = header.lines * header.line_bytes
    if header.interleave == "bsq":
        # Line y is whole once the last band has reached it.
        row = header.samples * header.dtype.itemsize
        lines = min(header.lines - (promised - size + row - 1) // row, header.lines)
    else:
        lines = min(size // header.line_bytes, header.lines)
    too_long = size >= promised + max(header.line_bytes, 2)  # GDAL pads a file of one byte
    if lines <= 0 and not too_long:
        raise InputError(f"{path}: no whole line in {size:,} bytes; its header says {promised:,}")
    if too_long or (header.lines - lines) * header.samples > MAX_MISSING_PIXELS:
        raise InputError(
            f"{path}: it has {size:,} bytes, but its header describes {promised:,}; "
            f"if the header is stale, set lines = {size // header.line_bytes}"
        )
    return header.view(np.memmap(path, np.uint8, "r", header.offset), lines)
