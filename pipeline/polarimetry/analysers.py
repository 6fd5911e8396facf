"""What each image or mosaic pixel measures, and solving that for the Stokes vector."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from prismd.errors import InputError
from prismd.formats.table import read_columns
from prismd.messages import Array

SONY_DEG = ((90.0, 45.0), (135.0, 0.0))
USUAL_DEG = (0.0, 45.0, 90.0, 135.0)
SAME_DEG = 2.0
MAX_CONDITION = 100.0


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
    if len(measured) != 3 * len(angles):
        raise InputError(f"the analyser matrix needs a row for each of the {len(angles)} angles")
    return np.reshape(measured, (-1, 3))[np.argsort(rising(angles))]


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
