"""Reading what band selection needs: a sweep of the ground, and a target."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from prismd.errors import InputError
from prismd.formats.cube import open_cube
from prismd.formats.recording import is_recording
from prismd.formats.spectrum import read_spectrum
from prismd.formats.table import read_table
from prismd.formats.validity import valid_pixels
from prismd.messages import Array
from prismd.pipeline.materials.bands import Sweep, band_distances
from prismd.pipeline.materials.priors import Prior, read_prior

if TYPE_CHECKING:
    from prismd.pipeline.calibration.stage import CalibrateStage

MAX_VALUES = 1 << 25
"""A larger sweep is thinned to about this many values, in evenly spaced rows."""


def read_sweep(path: Path, stage: "CalibrateStage | None") -> Sweep:
    """A recording's first whole cycle, a folder of images, or a cube, which needs no kernels."""
    if is_recording(path) or path.is_dir():
        from prismd.pipeline.materials.captures import registered_sweep

        wavelength_nm, images = registered_sweep(path, stage, MAX_VALUES)
        return Sweep(np.array(wavelength_nm), *band_distances(images.swapaxes(0, 1)))
    cube = open_cube(path)
    cube = stage.calibration.applied_to(cube) if stage else cube
    sensor, shape = cube.sensor, cube.data.shape
    if not sensor.wavelength_nm:
        raise InputError(f"{path}: its header lists no wavelengths")
    good = np.setdiff1d(np.arange(shape[2]), sensor.bad_bands)

    def lines() -> Iterator[Array]:
        for y in range(0, shape[0], 1 + int(np.prod(shape)) // MAX_VALUES):
            stored = cube.data[y : y + 1][0].T[good]
            yield np.where(valid_pixels(stored.T, sensor), stored / sensor.scale, np.nan)

    sweep = Sweep(np.array(sensor.wavelength_nm)[good], *band_distances(lines()))
    if np.median(sweep.background) > 2:
        raise InputError(f"{path}: its values are not reflectance from 0 to 1; give --white")
    return sweep


def read_target(path: Path) -> Prior:
    """A prior, or a plain spectrum, which is enough for choosing bands."""
    try:
        is_prior = "dolp" in read_table(path).title.lower()
    except InputError:  # such as a spectrometer's binary file
        is_prior = False
    if is_prior:
        return read_prior(path)
    spectrum = read_spectrum(path)
    if spectrum.wavelength_nm is None:
        raise InputError(f"{path}: choosing bands needs a spectrum with wavelengths")
    unknown = np.full((len(spectrum.value), 3), np.nan)
    return Prior(spectrum.name, np.c_[spectrum.wavelength_nm, spectrum.value, unknown])
