"""Arrays in memory, and what xarray and Spectral Python say of them. Neither is imported."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from prismd.errors import InputError
from prismd.formats import envi
from prismd.formats.arrays import BAND_LISTS, Variable, cube_among, grid_of, scaling_of
from prismd.formats.grid import Grid, envi_grid
from prismd.messages import Array, Sensor

BANDS = r"(?i)band|wav|wl|wvl|lambda|spectral|chan"
ROWS = r"(?i)y($|_|dim)|lat|north|row|line|height|(down|along).?track"
COLUMNS = r"(?i)x($|_|dim)|lon|east|col|sample|width|a?cross.?track"
FACTOR = "reflectance scale factor"
Described = tuple[Array, dict[str, str], Grid | None]


def described(given: Any, wavelengths: Any = None) -> Described:
    """The values with their bands last, the ENVI keys that would describe them, and their map."""
    count = 0 if wavelengths is None else np.size(wavelengths)
    if hasattr(given, "coords"):
        return _of_xarray(given, count)
    if hasattr(given, "metadata") and hasattr(given, "bands"):
        return _of_spectral_python(given)
    masked = isinstance(given, np.ma.MaskedArray)
    try:
        values = np.ma.filled(given.astype(np.float32), np.nan) if masked else np.asarray(given)
    except ValueError as error:
        raise InputError(f"a cube is an array of real numbers: {error}") from None
    bands = [axis for axis, size in enumerate(values.shape) if size == count]
    return np.moveaxis(values, bands[-1], -1) if bands else values, {}, None


def stored_type(values: Array, fields: dict[str, str]) -> np.dtype[Any]:
    """Spectral Python loads counts as floats."""
    return np.dtype(envi.TYPES.get(int(float(fields.get("data type", 0))), values.dtype))


def sensor_of(values: Array, fields: dict[str, str]) -> Sensor:
    """Both libraries go on stating a scale factor after the values have been divided by it."""
    sensor = envi.sensor_of(fields, values.shape[-1], stored_type(values, fields))
    if values.dtype.kind != "f" or (factor := float(fields.get(FACTOR, 1))) == 1:
        return sensor
    sample = values[:: 1 + len(values) // 8]
    if (sample > 1.5).sum() > (sample > 0).sum() / 2:
        return sensor
    stated: dict[str, Any] = {k: getattr(sensor, k) for k in ("scale", "ignore", "saturation")}
    return replace(sensor, **{key: value and value / factor for key, value in stated.items()})


def _of_xarray(given: Any, count: int) -> Described:
    whole = {str(name): Variable(each, each.attrs) for name, each in given.coords.items()}
    if hasattr(given, "data_vars"):
        whole |= {str(name): Variable(each, each.attrs) for name, each in given.items()}
        given = cube_among(whole, Path("dataset")).data
    named = {key.lower(): value for key, value in given.attrs.items()}
    named |= {name.lower(): each.data for name, each in whole.items()}
    lists = {k: v for k, p in BAND_LISTS.items() for n, v in named.items() if re.fullmatch(p, n)}
    others = [dim for dim in given.dims if not re.match(f"{ROWS}|{COLUMNS[4:]}", str(dim))]
    bands = (
        getattr(lists.get("wavelength"), "dims", None)
        or [dim for dim in given.dims if re.match(BANDS, str(dim))]
        or [dim for dim in others if given.sizes[dim] == count]
        or others
    )
    if len(bands) != 1:
        raise InputError(f"nothing says which of {dict(given.sizes)} is the bands; name it 'band'")
    order = [str(dim) for dim in given.dims if dim != bands[0]]
    order.sort(key=lambda dim: bool(re.match(COLUMNS, dim)) - bool(re.match(ROWS, dim)))
    if (own := given[bands[0]]).dtype.kind in "uif" and (own.min() > 200 or (own % 1).any()):
        lists.setdefault("wavelength", own)  # these are no band numbers
    # An attribute outlives a selection of bands.
    fields = {k: v for k, v in _fields(lists).items() if v.count(",") + 1 == own.size}
    fields |= _fields({FACTOR: named.get("reflectance_scale_factor", named.get(FACTOR))})
    fields |= scaling_of(Variable(given, given.attrs))
    grid = grid_of(whole, named, order, Path()) if len(order) == 2 else None
    return given.transpose(*order, *bands).to_numpy(), fields, grid


def _of_spectral_python(given: Any) -> Described:
    own = {"wavelength": given.bands.centers, "fwhm": given.bands.bandwidths}
    fields = _fields(given.metadata | own)
    if hasattr(given, "spectra"):
        return given.spectra, fields, None
    values = given.open_memmap() if hasattr(given, "open_memmap") else given[:, :, :]
    uncropped = [fields.get("lines"), fields.get("samples")] == [*map(str, values.shape[:2])]
    return np.asarray(values), fields, envi_grid(fields, "the image") if uncropped else None


def listed(stated: Any) -> str:
    """As a header would hold it, be it numbers, flags or text."""
    values = np.ravel(stated).tolist()
    return ", ".join(str(int(v) if isinstance(v, bool) else v) for v in values).strip("{}")


def _fields(stated: dict[str, Any]) -> dict[str, str]:
    return {key: listed(value) for key, value in stated.items() if value is not None}
