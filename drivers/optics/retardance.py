"""A liquid-crystal cell's retardance against voltage and wavelength."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from prismd.errors import InputError
from prismd.formats.table import read_table
from prismd.messages import Array

VERSION = 1
TITLE = "prismd liquid-crystal calibration, format"
COLUMNS = "wavelength_nm,volts,retardance_nm"


@dataclass(frozen=True)
class Retardance:
    name: str
    curves: dict[float, tuple[Array, Array]]
    """For each wavelength in rising order: rising volts, and the falling retardance in nm."""

    @classmethod
    def read(cls, path: Path) -> "Retardance":
        table = read_table(path)
        if (stated := re.search(rf"{TITLE} (\d+)", table.title)) and int(stated[1]) > VERSION:
            raise InputError(f"{path} has format {stated[1]}; upgrade prismd")
        rows, names = table.rows, [name.lower() for name in table.names]
        if set(COLUMNS.split(",")) <= set(names) and len(names) == rows.shape[1]:
            rows = rows[:, [names.index(name) for name in COLUMNS.split(",")]]
        rows = rows[:, ~np.isnan(rows).all(0)]
        if rows.shape[1] != 3 or not np.isfinite(rows).all() or rows[:, 0].min() < 100:
            raise InputError(f"{path}: each row needs the three numbers {COLUMNS}")
        if not 0 <= rows[:, 1].min() <= rows[:, 1].max() <= 20:
            raise InputError(f"{path}: the second column must be volts, from 0 to 20")
        rows, curves = np.unique(rows, axis=0), {}
        for curve in np.split(rows, np.flatnonzero(np.diff(rows[:, 0])) + 1):
            nm, volts, retardance = curve.T
            if len(nm) < 2 or (np.diff(volts) <= 0).any() or (np.diff(retardance) > 0).any():
                raise InputError(
                    f"{path}: at {nm[0]:g} nm, retardance must fall as the voltage rises"
                )
            curves[float(nm[0])] = volts, retardance
        return cls(str(path), curves)

    def text(self) -> str:
        rows = (
            f"{nm:g},{volts:.4f},{retardance:.2f}"
            for nm, curve in self.curves.items()
            for volts, retardance in zip(*curve, strict=True)
        )
        return "\n".join([f"# {TITLE} {VERSION}", COLUMNS, *rows, ""])

    def waves(self, wavelength_nm: float, volts: float) -> float:
        return float(np.interp(volts, *self._curve(wavelength_nm)))

    def volts(self, wavelength_nm: float, waves: float) -> float:
        """For this retardance, give or take whole waves. The highest is taken, as the fastest."""
        volts, curve = self._curve(wavelength_nm)
        least = curve[-1] + (waves - curve[-1]) % 1
        if least > curve[0]:
            raise InputError(
                f"{self.name}: at {wavelength_nm:g} nm the cell gives {curve[-1]:.2f} to"
                f" {curve[0]:.2f} waves, and this step needs {least:.2f}"
            )
        return float(np.interp(least, curve[::-1], volts[::-1]))

    def _curve(self, nm: float) -> tuple[Array, Array]:
        """Volts and waves, between the two nearest measured wavelengths."""
        known = list(self.curves)
        if not known[0] - 0.5 <= nm <= known[-1] + 0.5:
            raise InputError(
                f"{self.name} covers {known[0]:g} to {known[-1]:g} nm, not {nm:g}; measure it again"
                " with `prismd calibrate-lc`"
            )
        place = float(np.interp(nm, known, range(len(known))))
        below, above = (self.curves[known[int(each(place))]] for each in (np.floor, np.ceil))
        volts = np.union1d(below[0], above[0])
        span = max(below[0][0], above[0][0]), min(below[0][-1], above[0][-1])
        volts = np.unique(volts.clip(*span))
        share = place % 1
        retardance_nm = (1 - share) * np.interp(volts, *below) + share * np.interp(volts, *above)
        return volts, retardance_nm / nm
