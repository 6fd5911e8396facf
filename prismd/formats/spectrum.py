"""Target spectra."""

from dataclasses import dataclass
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from prismd.errors import InputError
from prismd.formats import labelled
from prismd.formats.spectrometers import Measured, read_measured
from prismd.formats.validity import valid_values
from prismd.formats.wavelengths import nanometres_per_unit
from prismd.messages import Array
from prismd.text import printable

MAX_JOINS = 4
MAX_REFLECTANCE = 1.5


@dataclass(frozen=True, eq=False)
class Spectrum:
    name: str
    value: Array
    """Reflectance from 0 to 1, or the units of the cube that it came from."""
    wavelength_nm: Array | None = None
    """Put in ascending order; None where there is simply one value for each band."""
    assumed_percent: bool = False
    """The file named no unit and its values were divided by 100. A cube may show otherwise."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", printable(self.name))
        if self.wavelength_nm is not None:
            order = np.argsort(self.wavelength_nm)
            for key in "value", "wavelength_nm":
                object.__setattr__(self, key, np.asarray(getattr(self, key))[order])

    def as_csv(self) -> str:
        axis = np.arange(len(self.value)) if self.wavelength_nm is None else self.wavelength_nm
        rows = (f"{at:.8g},{value:.8g}\n" for at, value in zip(axis, self.value, strict=True))
        return f"{'band' if self.wavelength_nm is None else 'wavelength_nm'},value\n{''.join(rows)}"


SpectrumLike = Spectrum | Array | str | PathLike[str]


def read_spectrum(path: str | PathLike[str]) -> Spectrum:
    """Read a spectrometer's file, or two columns: wavelength (nm or µm) or band, then the value.

    Where a file holds several spectra, `library.sli#NAME` or `library.sli#3` picks one.
    """
    path, wanted = split_choice(Path(path))
    return choose(path, read_measured(path), wanted)


def choose(path: Path, measured: Measured, wanted: str) -> Spectrum:
    """One of a file's spectra, by name or by number from 1."""
    count, names = len(measured.values), measured.names or []
    if count == 1 and not wanted:
        return _tidied(path, path.stem, measured, 0)
    if wanted not in names:
        names = [name.partition(" [")[0] for name in names]  # without their units
    if names.count(wanted) == 1:
        return _tidied(path, wanted, measured, names.index(wanted))
    if wanted.isdecimal() and 1 <= int(wanted) <= count:
        index = int(wanted) - 1
        return _tidied(path, names[index] if names else f"{path.stem}-{wanted}", measured, index)
    listed = f" ({', '.join(names[:4])}{', …' * (count > 4)})" if names else ""
    table = "; a table of one spectrum has two columns" * (measured.format == "text table")
    raise InputError(
        f"{path}: it holds {count} spectra{listed}{table}; choose one by name or by number from 1, "
        f"as in '{path.name}#{count}'"
    )


def split_choice(path: Path) -> tuple[Path, str]:
    """The file, and what follows its `#`."""
    file, mark, wanted = str(path).rpartition("#")
    chosen = mark and not path.exists() and Path(file).is_file()
    return (Path(file), wanted) if chosen else (path, "")


def _tidied(path: Path, name: str, measured: Measured, index: int) -> Spectrum:
    known = np.isfinite(measured.axis) & np.isfinite(measured.values[index])
    axis, value = measured.axis[known], measured.values[index, known]
    keep = _without_overlaps(axis)
    axis, place, repeats = np.unique(axis[keep], return_inverse=True, return_counts=True)
    if len(axis) < 2:
        raise InputError(f"{path}: a spectrum needs values at two or more wavelengths")
    value = np.bincount(place, value[keep]) / repeats
    units = measured.units[index] if isinstance(measured.units, list) else measured.units
    assumed = units == "unknown" and bool(
        (np.median(value) > 1.2 or np.percentile(value, 90) > 2) and np.percentile(value, 90) <= 110
    )
    value = value / 100 if units == "percent" or assumed else value
    if axis[0] in (0, 1) and np.array_equal(axis, axis.round()):
        if (np.diff(axis) != 1).any():
            absent = axis[np.argmax(np.diff(axis) != 1)] + 1
            raise InputError(f"{path}: band {absent:g} has no value")
        return Spectrum(name, value, None, assumed)
    wavelength_nm = axis * nanometres_per_unit(axis)
    if wavelength_nm[0] < 100 or wavelength_nm[-1] > 300_000:
        raise InputError(
            f"{path}: the first column runs from {axis[0]:g} to {axis[-1]:g}, which is neither "
            "nm, µm nor band numbers; write wavelengths without thousands separators"
        )
    return Spectrum(name, value, wavelength_nm, assumed)


def _without_overlaps(axis: Array) -> Array:
    """Where two detectors overlap, each keeps its nearer half: interleaved, they would zigzag.

    Wavelengths that both have are kept, to be averaged.
    """
    keep = np.ones(len(axis), bool)
    if len(axis) < 2:
        return keep
    rising = axis * np.sign(axis[-1] - axis[0])
    joins = np.flatnonzero(np.diff(rising) < 0) + 1
    runs = np.split(np.arange(len(axis)), joins) if len(joins) <= MAX_JOINS else []
    for before, after in pairwise(runs):
        low, high = rising[before], rising[after]
        if np.median(low) < high[0] and low[-1] < np.median(high):
            middle = (high[0] + low[-1]) / 2
            keep[before] &= (low <= middle) | np.isin(low, high)
            keep[after] &= (high > middle) | np.isin(high, low)
    return keep


def labelled_spectra(given: Any, name: str) -> list[Spectrum]:
    """Of an xarray or a library of Spectral Python, or of a pandas series by wavelength."""
    values, fields, _ = labelled.described(given)
    if hasattr(given, "iloc") and given.index.dtype.kind in "uif":
        fields = {"wavelength": labelled.listed(given.index)}
    if values.ndim > 2 or not values.size or values.dtype.kind not in "uif":
        raise InputError(
            f"a target has one real number for each band, not the shape {values.shape}"
        )
    sensor = labelled.sensor_of(rows := np.atleast_2d(values), fields)
    rows = np.where(valid_values(rows, sensor), rows.astype(float) / sensor.scale, np.nan)
    axis = np.array(sensor.wavelength_nm or range(rows.shape[1]), float)
    measured = Measured("array", axis, rows, None, "as given")
    names = getattr(given, "names", None) or [f"{name}-{n + 1}" for n in range(len(rows))]
    names = names if len(rows) > 1 else [name]
    return [_tidied(Path(name), each, measured, n) for n, each in enumerate(names)]


def as_spectrum(target: SpectrumLike, name: str) -> Spectrum:
    """Read a path, or wrap one value for each band."""
    if isinstance(target, Spectrum):
        return target
    if isinstance(target, str | PathLike):
        return read_spectrum(target)
    wanted = "a target is a path, or one real number for each band"
    try:
        value = np.asarray(target).astype(float, casting="same_kind")
    except (TypeError, ValueError):
        raise InputError(f"{wanted}, not {type(target).__name__}") from None
    if value.ndim != 1:
        raise InputError(f"{wanted}, not the shape {value.shape}")
    return Spectrum(name, value)
