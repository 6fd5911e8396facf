"""Cubes among the arrays of NumPy, MATLAB, HDF5 and NetCDF files."""

import logging
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from prismd.errors import InputError
from prismd.formats import envi
from prismd.formats.grid import WGS84, Grid, envi_grid
from prismd.formats.signatures import start_of_file
from prismd.formats.stretches import Stretches
from prismd.messages import Array

log = logging.getLogger(__name__)

MAX_MATLAB_VALUES = 1 << 28
"""Before version 7.3, a file can only be loaded whole."""
BAND_LISTS = {
    "wavelength": r"wave_?lengths?(_nm|_um)?|wave|wl|wvl|lambda",
    "fwhm": "fwhm",
    "bbl": "bbl|good_wavelengths",
}


class Variable(NamedTuple):
    data: Any
    attributes: dict[str, Any]
    axes: tuple[str, ...] = ()
    """The names of its dimensions, where the file has them."""


def read_arrays(path: Path, form: str) -> tuple[Array | Stretches, dict[str, str], Grid | None]:
    """The file's one cube, the ENVI keys that would describe it, and its map."""
    try:
        variables = _variables(path, form)
        cube = cube_among(variables, path)
        named = {name.rpartition("/")[2].lower(): each.data for name, each in variables.items()}
        named |= {key.lower(): np.asarray(value) for key, value in cube.attributes.items()}
        lists = {
            key: np.ravel(values)
            for name, values in named.items()
            for key, pattern in BAND_LISTS.items()
            if re.fullmatch(pattern, name) and values.size in cube.data.shape
        }
        order = _order(cube, len(lists.get("wavelength", ())), path)
        fields = {key: envi.listed(values) for key, values in lists.items()} | scaling_of(cube)
        grid = grid_of(variables, named, [cube.axes[axis] for axis in order if cube.axes], path)
    except InputError:
        raise
    except Exception as error:  # the readers share no narrower base
        raise InputError(f"{path}: not readable as {form}: {error}") from None
    if isinstance(data := cube.data, np.ndarray):
        return data.transpose(order), fields, grid

    def read(top: int, rows: int) -> Array:
        return np.transpose(data[(slice(None),) * order[0] + (slice(top, top + rows),)], order)

    shape = tuple(data.shape[axis] for axis in order)
    block = tuple(data.chunks[axis] if data.chunks else 1 for axis in order)
    return Stretches(path, shape, data.dtype, block, read), fields, grid


def _variables(path: Path, form: str) -> dict[str, Variable]:
    if form == "NumPy":
        return {"array": Variable(np.load(path, "r", allow_pickle=False), {})}
    if form == "HDF5" or start_of_file(path).startswith(b"MATLAB 7.3"):
        return _hdf5(path)
    from scipy import io

    if form == "MATLAB":
        if sum(math.prod(shape) for _, shape, _ in io.whosmat(path)) > MAX_MATLAB_VALUES:
            raise InputError(f"{path}: it has over {MAX_MATLAB_VALUES:,} values; save with -v7.3")
        return {name: Variable(np.asarray(each), {}) for name, each in io.loadmat(path).items()}
    file = io.netcdf_file(path, mmap=True)
    found = {n: Variable(v.data, v._attributes, v.dimensions) for n, v in file.variables.items()}
    file.fp.close()  # the arrays keep their mapping, which `file.close` would warn of
    return found


def _hdf5(path: Path) -> dict[str, Variable]:
    import h5py  # type: ignore[import-untyped]

    found = {}

    def visit(name: str, each: Any) -> None:
        if isinstance(each, h5py.Dataset) and each.shape is not None:
            scales = (axis[0].name if len(axis) else axis.label for axis in each.dims)
            axes = tuple(scale.rpartition("/")[2] for scale in scales)
            found[name] = Variable(each, dict(each.attrs), axes)

    h5py.File(path, "r").visititems(visit)
    return found


def cube_among(variables: dict[str, Variable], path: Path) -> Variable:
    """Previews, masks and uncertainties may lie beside it."""
    names = [n for n, v in variables.items() if v.data.ndim == 3 and v.data.dtype.kind in "uif"]
    names = [name for name in names if min(variables[name].data.shape) > 4] or names
    names = [n for n in names if not re.search("(?i)uncert|error|mask|flag|qual", n)] or names
    if len(names) != 1:
        raise InputError(
            f"{path}: it holds {' and '.join(names[:8]) or 'no array of three dimensions'}; "
            "save one cube as (lines, samples, bands) in a file of its own"
        )
    return variables[names[0]]


def _order(cube: Variable, wavelengths: int, path: Path) -> list[int]:
    """Which axes are the lines, samples and bands. In HDF5, MATLAB reverses them."""
    order, shape = [2, 1, 0] if "MATLAB_class" in cube.attributes else [0, 1, 2], cube.data.shape
    named = [axis for axis, name in enumerate(cube.axes) if re.match("(?i)band|wav|wl|spec", name)]
    fitting = named or [axis for axis in order if shape[axis] == wavelengths]
    if not fitting and shape[order[0]] != shape[order[1]] == shape[order[2]]:
        raise InputError(
            f"{path}: nothing says which axis of {shape} is the bands; save its wavelengths "
            "with it, or save it as ENVI"
        )
    if not fitting:
        log.info("%s: taking its axis of %d for the bands", path, shape[order[2]])
    bands = (fitting or order)[-1]
    return [axis for axis in order if axis != bands] + [bands]


def scaling_of(cube: Variable) -> dict[str, str]:
    """NEON divides by its `Scale_Factor`, and CF multiplies by its `scale_factor`."""
    keys = {
        "missing_value": "data ignore value",
        "_FillValue": "data ignore value",
        "Data_Ignore_Value": "data ignore value",
        "Scale_Factor": "reflectance scale factor",
        "scale_factor": "data gain values",
        "add_offset": "data offset values",
    }
    return {keys[key]: envi.listed(cube.attributes[key]) for key in keys if key in cube.attributes}


def grid_of(
    variables: dict[str, Variable], named: dict[str, Any], axes: list[str], path: Path
) -> Grid | None:
    """From NEON's `Map_Info`, or from CF's evenly spaced coordinates."""

    def text(value: Any) -> str:
        return str(np.ravel(value[()]).astype(str)[0])

    if "map_info" in named:
        return envi_grid({"map info": text(named["map_info"])}, path.name)
    axes = [axis.lower() for axis in axes]
    wkt = [v.attributes["crs_wkt"] for v in variables.values() if "crs_wkt" in v.attributes]
    if not axes or not (axes[0].startswith(("y", "lat")) and {*axes[:2]} <= named.keys()):
        return None
    crs = WGS84 if axes[0].startswith("lat") else len(wkt) == 1 and text(np.array(wkt))
    y, x = (np.asarray(named[axis], float) for axis in axes[:2])
    dy, dx = (np.diff(each).mean() for each in (y, x))
    even = all(np.ptp(np.diff(each)) < abs(step) / 2 for each, step in ((y, dy), (x, dx)))
    corner = dx, 0, x[0] - dx / 2, 0, dy, y[0] - dy / 2
    return Grid(crs, corner) if crs and even else None
