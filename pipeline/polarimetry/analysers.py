"""What each image or mosaic pixel measures, and solving that for the Stokes vector."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from prismd.errors import InputError
from prismd.formats.table import read_columns
from prismd.messages import Array

SONY_DEG = ((90.0, 45.0), (135.0, 0.0))
USUAL_DEG = (0.0, 45.0, 90.0, 135.0)
SAME_DEG = 2.0
MAX_CONDITION = 100.0
MAX_CROSSTALK = 0.02
"""A Stokes parameter is determined if the others leak into it by less than this."""
Retarders = tuple[tuple[float, float], ...]
"""For each image, a retarder's waves and its fast axis in degrees. Empty without one."""


def analyser_matrix(angles_deg: Sequence[float], measured: Sequence[float] | None = None) -> Array:
    """(images, 3): each image's response to S0, S1 and S2, in the order of `angles_deg`.

    A `measured` matrix comes row by row, in the order of rising angle from 0 to 180 degrees.
    """
    angles = np.asarray(angles_deg, float)
    if not np.isfinite(angles).all():
        raise InputError(f"the angles {angles_deg} can't give a Stokes vector")
    if measured is None:
        twice = np.deg2rad(2 * angles)
        return np.stack([np.ones(len(angles)), np.cos(twice), np.sin(twice)], 1).round(15) / 2
    rows, order = np.reshape(measured, (-1, 3)), rising(angles)
    new = np.diff(angles[order]) % 180 > (-1 if len(rows) == len(angles) else SAME_DEG)
    if len(rows) != 1 + new.sum():
        raise InputError(f"the analyser matrix needs a row for each of the {1 + new.sum()} angles")
    return np.asarray(rows[np.r_[0, new.cumsum()][np.argsort(order)]])


def retarded_solver(matrix: Array, retarders: Retarders) -> Array:
    """(4, images): least squares for S0 to S3, with NaN for those that the images leave open.

    A retarder turns the Poincaré sphere about its fast axis, as in Chipman's Mueller matrix.
    """
    waves, axis_deg = np.transpose(retarders)[:, :, None]
    phase, twice = 2 * np.pi * waves, np.deg2rad(2 * axis_deg)
    axis = np.c_[np.cos(twice), np.sin(twice), 0 * twice]
    seen = np.c_[matrix[:, 1:], 0 * twice]
    kept = axis * (axis * seen).sum(1, keepdims=True)
    turned = kept + np.cos(phase) * (seen - kept) + np.sin(phase) * np.cross(axis, seen)
    whole = np.c_[matrix[:, 0], turned]
    solve = np.linalg.pinv(whole, 1 / MAX_CONDITION)
    solve[abs(solve @ whole - np.eye(4)).max(1) > MAX_CROSSTALK] = np.nan
    return solve


def active(waves: ArrayLike, axis_deg: ArrayLike, images: int) -> Retarders:
    """From one value or one for each image. A whole number of waves does nothing."""
    try:
        pairs = np.asarray_chkfinite(np.broadcast_arrays(waves, axis_deg, range(images))[:2], float)
        pairs = pairs.reshape(2, images)
    except ValueError:
        raise InputError(f"give the retarder's waves and angle once, or {images} times") from None
    return tuple(map(tuple, pairs.T)) if (abs(pairs[0] - pairs[0].round()) > 0.001).any() else ()


@lru_cache(64)
def chosen_planes(
    wanted: tuple[str, ...], angles_deg: tuple[float, ...], retarders: Retarders
) -> tuple[str, ...]:
    """Those wanted, or else the usual ones, as far as these images determine them."""
    known = ["s0", "s1", "s2"]
    if retarders:
        solve = retarded_solver(analyser_matrix(angles_deg), retarders)
        known = [f"s{k}" for k in range(4) if np.isfinite(solve[k, 0])]
    linear = known[:3] == ["s0", "s1", "s2"]
    names = tuple(
        dict.fromkeys(wanted or (["s0", "dolp", "aolp", *known[3:]] if linear else known))
    )
    if lacking := [n for n in names or ["s0"] if n not in known and (n == "s3" or not linear)]:
        raise InputError(
            f"these angles and retardances determine {', '.join(known) or 'nothing'}, but not "
            f"{lacking[0]}; take the angles at both 0 and 0.25 waves"
        )
    return names


def rising(angles_deg: Array) -> Array:
    """The order of the angles modulo 180, where a measured 179 stands for 0."""
    return np.argsort((angles_deg + SAME_DEG) % 180, kind="stable")


def solver(angles_deg: Sequence[float], matrix: Array) -> Array:
    """(4, images): least squares for S0, S1 and S2, then (I0 + I90 − I45 − I135) / 2.

    That is what the fit leaves over at the four usual angles, and 0 at any others.
    """
    if len(matrix) < 3 or not np.isfinite(matrix).all() or np.linalg.cond(matrix) > MAX_CONDITION:
        angles = ", ".join(f"{angle:g}" for angle in angles_deg)
        raise InputError(
            f"analysers at {angles} degrees can't give a Stokes vector; "
            "it takes three or more that differ well, modulo 180"
        )
    solve = np.linalg.pinv(matrix)
    steps = np.round(np.asarray(angles_deg, float) / 45) % 4
    signs = (0.5 - steps % 2) * (sorted(steps) == [0, 1, 2, 3])
    odd = signs @ (np.eye(len(matrix)) - matrix @ solve)
    return np.vstack([solve, odd]).round(12).astype(np.float32)


def distinct(angles_deg: Sequence[float] | Array) -> int:
    """How many of the angles differ, modulo 180."""
    angles = np.sort(np.asarray(angles_deg) % 180)
    return int((np.diff(angles, append=angles[0] + 180) > SAME_DEG).sum())


def read_matrix(path: Path) -> Array:
    """A row for each analyser: its angle in degrees, then its responses to S0, S1 and S2."""
    rows = read_columns(path, ("angle_deg", "s0", "s1", "s2"))
    if not np.isfinite(rows).all() or distinct(rows[:, 0]) < 3:
        raise InputError(
            f"{path}: an analyser matrix has three or more full rows, each with its own angle in "
            "degrees"
        )
    return np.asarray(rows[rising(rows[:, 0]), 1:])
