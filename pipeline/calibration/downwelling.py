"""Correcting lines for the light that a sensor on top of the aircraft measured."""

import re
from pathlib import Path

import numpy as np

from prismd.errors import InputError
from prismd.formats.cube import Cube
from prismd.formats.line_times import utc_line_times
from prismd.formats.table import parse_table, read_text
from prismd.messages import Array, Sensor

HEADER = re.compile(r'(?m)^(?![" ]*\d)(?:"[^"\n]*"|[^\d\n]*?)([\t;|, ]+"?\d[\d\t;|, ."E+nm]*)$')
"""A name for the times, and then wavelengths. With 0 for that name, it is a row of numbers."""
MAX_PAUSE_S = 10.0
"""The light is not known farther than this from a reading."""


class Downwelling:
    def __init__(self, path: Path, reference_s: float | None) -> None:
        text = HEADER.sub(lambda m: "0" + m[1].replace("nm", ""), read_text(path), 1)
        rows, self._nm = parse_table(path, text).rows, np.zeros(0)
        rows = rows[:, np.isfinite(rows).any(0)]
        if rows[0, 0] == 0:
            self._nm, rows = rows[0, 1:], rows[1:]
        rows = rows[(rows > 0).all(1)]
        columns = rows.shape[1] - 1
        if not (len(rows) and columns and rows[0, 0] > 1e9 and columns in (1, sum(self._nm > 0))):
            raise InputError(
                f"{path}: a downwelling log has UTC seconds since 1970, then one column of "
                "irradiance, or several under their wavelengths in nm"
            )
        rows, self._path = rows[np.argsort(rows[:, 0])], path
        self._time_s, self._readings = rows[:, 0], rows[:, 1:]
        self._reference = self._at(np.array([reference_s or rows[0, 0]]))

    def factors(self, time_s: Array, sensor: Sensor) -> Array:
        """(times, 1, bands or 1): what brings lines taken then to the reference's light."""
        light = self._at(time_s) / self._reference
        if light.shape[1] > 1:
            if not sensor.wavelength_nm:
                raise InputError(f"{self._path}: its columns need a sensor with wavelengths")
            order = np.argsort(self._nm)
            bands = sensor.wavelength_nm
            light = np.array([np.interp(bands, self._nm[order], each[order]) for each in light])
        return np.array(1 / light, np.float32)[:, None]

    def line_times(self, cube: Cube) -> Array:
        """Checked, so that a log of another flight is refused before any line is read."""
        time_s = utc_line_times(cube)
        self._rows(time_s)
        return time_s[: cube.data.shape[0]]

    def _at(self, time_s: Array) -> Array:
        rows = self._rows(time_s)
        before, after = self._readings[np.floor(rows).astype(int)], np.ceil(rows).astype(int)
        return np.asarray(before + (rows % 1)[:, None] * (self._readings[after] - before))

    def _rows(self, time_s: Array) -> Array:
        rows = np.interp(time_s, self._time_s, np.arange(len(self._time_s)))
        pause = abs(self._time_s[rows.round().astype(int)] - time_s).max(initial=0)
        if pause > MAX_PAUSE_S:
            raise InputError(
                f"{self._path}: its nearest reading is {pause:,.0f} s from a line or the "
                "reference; is it this flight's log, and in UTC?"
            )
        return np.asarray(rows)
