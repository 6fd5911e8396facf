"""The mean spectrum of some of a cube's pixels, to use as a target or a confuser."""

from collections.abc import Sequence

import numpy as np

from prismd.errors import InputError
from prismd.formats.cube import Cube
from prismd.formats.validity import valid_pixels, valid_values
from prismd.messages import Array, Region
from prismd.pipeline.spectral.bands import find_bands


def mean_spectrum(cube: Cube, boxes: Sequence[Region]) -> tuple[Array, int]:
    """The mean of the valid pixels, and their number. A band that can't be used is NaN."""
    lines, samples, bands = cube.data.shape
    for x0, y0, x1, y1 in boxes:
        if not (0 <= x0 < x1 <= samples and 0 <= y0 < y1 <= lines):
            raise InputError(
                f"{cube.name}: x from {x0} to {x1} and y from {y0} to {y1} is no part of the cube, "
                f"which has {samples} samples (x) and {lines} lines (y), counted from 0"
            )
    total, count = np.zeros(bands), 0
    if found := find_bands(cube.data, cube.sensor, np.ones(bands, bool)):
        used = found.bands
        for y in sorted({y for _, y0, _, y1 in boxes for y in range(y0, y1)}):
            inside = np.zeros(samples, bool)
            for x0, y0, x1, y1 in boxes:
                inside[x0:x1] |= y0 <= y < y1
            pixels = cube.data[y : y + 1][0, inside]
            valid = valid_pixels(pixels[:, used], cube.sensor)
            values = np.where(valid_values(pixels, cube.sensor), pixels, np.nan)
            total += values[valid].sum(0, float)
            count += int(valid.sum())
    if not count:
        raise InputError(f"{cube.name}: every chosen pixel is saturated or without data")
    total[list(cube.sensor.bad_bands)] = np.nan
    return total / count / cube.sensor.scale, count


def as_table(cube: Cube, value: Array) -> str:
    """CSV by wavelength, or else by band number, where an unusable band has to be written as 0."""
    units = "cube_units" if cube.sensor.units == "unknown" else cube.sensor.units
    if nm := cube.sensor.wavelength_nm:
        axis, rows = "wavelength_nm", sorted(zip(nm, value.tolist(), strict=True))
    else:
        axis, rows = "band", list(enumerate(np.nan_to_num(value).tolist(), 1))
    return f"{axis},{units}\n" + "".join(f"{x:.9g},{y:.9g}\n" for x, y in rows if np.isfinite(y))
