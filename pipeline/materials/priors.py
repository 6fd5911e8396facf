"""A material's prior: its reflectance in each band, and its polarisation, as a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from prismd.errors import InputError
from prismd.formats.table import read_columns
from prismd.formats.wavelengths import nanometres_per_unit
from prismd.messages import Array

COLUMNS = ("wavelength_nm", "reflectance", "p1", "p2", "dolp")
BAND_REACH_NM = 5.0
"""How far past its ends a prior's spectrum is used."""
MAX_STEP_NM = 30.0
"""Between wavelengths further apart than this, it is not interpolated."""
POLARISATION_REACH_NM = 25.0


@dataclass(frozen=True, eq=False)
class Prior:
    name: str
    rows: Array
    """(wavelengths, `COLUMNS`), rising. The polarisation is NaN where it was not measured."""

    def reflectance(self, bands_nm: Sequence[float] | Array) -> Array:
        known = self.rows[:, 0]
        for nm in bands_nm:
            above = np.searchsorted(known, nm)
            between = 0 < above < len(known) and known[above] - known[above - 1] <= MAX_STEP_NM
            if not between and np.abs(known - nm).min() > BAND_REACH_NM:
                raise InputError(
                    f"the target {self.name} has no reflectance near {nm:g} nm; "
                    "capture it with the plan in use, or with a full sweep"
                )
        return np.asarray(np.interp(bands_nm, known, self.rows[:, 1]))

    def vector(self, bands_nm: Sequence[float], polarised_nm: float) -> Array:
        """(bands…, P1, P2, DoLP)."""
        distance = np.abs(self.rows[:, 0] - polarised_nm)
        distance[~np.isfinite(self.rows).all(1)] = np.inf
        if distance.min() > POLARISATION_REACH_NM:
            raise InputError(f"the target {self.name} has no polarisation near {polarised_nm:g} nm")
        return np.concatenate([self.reflectance(bands_nm), self.rows[distance.argmin(), 2:]])


def read_prior(path: Path) -> Prior:
    rows = read_columns(path, COLUMNS)
    rows = rows[np.isfinite(rows[:, :2]).all(1)]
    if not len(rows) or not ((rows[:, 0] > 0) & (rows[:, 0] < 1e5)).all():
        raise InputError(f"{path}: a prior's rows start with a wavelength and a reflectance")
    if (abs(rows[:, 1]) > 2).any() or (abs(rows[:, 2:]) > 1).any():
        raise InputError(f"{path}: reflectance and polarisation must be fractions, not percent")
    rows[:, 0] *= nanometres_per_unit(rows[:, 0])
    return Prior(path.stem, rows[np.argsort(rows[:, 0])])


def write_prior(path: Path, prior: Prior) -> None:
    np.savetxt(path, prior.rows, "%.6g", ",", header=",".join(COLUMNS), comments="")
