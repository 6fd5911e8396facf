"""Fitting each pixel's analyser to frames of even light through a rotating polariser."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from prismd.errors import InputError
from prismd.messages import Array
from prismd.pipeline.polarimetry.analysers import analyser_matrix, distinct
from prismd.pipeline.polarimetry.per_pixel import MIN_FLAT

MAX_CLIPPED, MAX_RESIDUAL, MAX_TURN_DEG = 0.01, 0.05, 5.0
MIN_DIATTENUATION, MAX_DIATTENUATION = 0.4, 1.02


def average(what: str, frames: Sequence[Array], saturation: float) -> Array:
    """float32, and NaN where any frame clipped."""
    total = sum(frames, np.zeros(frames[0].shape, np.float32))
    mean = np.where(reduce(np.maximum, frames) < saturation, total / len(frames), np.nan)
    if (clipped := np.isnan(mean).mean()) > MAX_CLIPPED:
        raise InputError(f"{what}: {clipped:.0%} is saturated; dim the light or expose for less")
    return mean


def fit(
    dark: Array, flat: Array | None, sweep: Mapping[float, Array], mosaic_deg: Array
) -> tuple[Array, float]:
    """A `CameraCalibration`'s matrix and residual, from the `average` frame at each angle."""
    if len(sweep) < 4 or distinct([*sweep]) < 4:
        raise InputError("a calibration needs four or more angles that differ, modulo 180")
    light, lit = 2 * analyser_matrix([*sweep]), np.array([*sweep.values()])
    lit -= dark
    solve, sound = np.linalg.pinv(light), np.isfinite(lit).all(0)
    places = np.array(
        [_cells(np.where(sound, each, 0)).mean((0, 2), float).ravel() for each in lit]
    )
    for angle, four in zip(sweep, places, strict=True):
        if not 0 < MIN_DIATTENUATION * four.mean() < 2**0.5 * four.std():
            raise InputError(f"at {angle:g}° there is no polarised light, or no more than the dark")
    # A lamp that drifts or is polarised changes each frame's brightness. Only one set of factors
    # brings all four analysers back to sinusoids: the null vector of their misfits.
    misfit = np.eye(len(light)) - light @ solve
    factors = np.linalg.svd(np.vstack([misfit * each for each in places.T]))[2][-1]
    lit *= (factors / factors.mean()).astype("f4")[:, None, None]
    matrix = np.tensordot(solve.astype("f4"), lit, 1)
    squares = sum(np.tensordot(row, lit, 1) ** 2 for row in misfit.astype("f4"))
    matrix[:, ~(matrix[0] > MIN_FLAT * abs(np.nanmedian(matrix[0])))] = np.nan
    residual = float(np.nanmedian(np.sqrt(squares / (len(light) - 3)) / matrix[0]))
    if not (residual < MAX_RESIDUAL and factors.min() * factors.max() > 0):
        raise InputError(
            f"the frames miss Malus's law by {residual:.0%}; check their angles, keep the camera "
            "still, and use more light or more frames"
        )
    _check(matrix, mosaic_deg)
    matrix[:, np.hypot(*matrix[1:]) < MIN_DIATTENUATION * matrix[0]] = np.nan
    if flat is not None:  # by whole cells, to which the flat's own polarisation makes no difference
        shading = _cells((flat - dark) / matrix[0]).mean((1, 3))
        if not np.nanmedian(shading) > MIN_FLAT:
            raise InputError("the flat is hardly brighter than the dark")
        matrix *= np.where(shading > 0, shading, np.nan).repeat(2, 0).repeat(2, 1)
    return matrix / (2 * np.nanmedian(matrix[0])), residual


def _cells(image: Array) -> Array:
    return image.reshape(len(image) // 2, 2, -1, 2)


def _check(matrix: Array, mosaic_deg: Array) -> None:
    mean = np.nanmean(_cells(matrix[1] / matrix[0] + matrix[2] / matrix[0] * 1j), (0, 2))
    found = np.angle(mean, deg=True) / 2
    if abs((found - mosaic_deg + 90) % 180 - 90).max() > MAX_TURN_DEG:
        raise InputError(
            f"the analysers lie at {(found.round() % 180).ravel().tolist()} degrees, not at "
            f"{mosaic_deg.ravel().tolist()}; check the polariser's zero and direction, and the "
            "mosaic's layout"
        )
    if abs(mean).mean() > MAX_DIATTENUATION:
        raise InputError("crossed analysers are darker than the darks; keep all light from those")
