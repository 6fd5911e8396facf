"""A polarisation camera's calibration: one NumPy archive, which holds no pickles."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np

from prismd.errors import InputError
from prismd.formats.writing import write_atomically
from prismd.messages import Array

VERSION = 1


class CameraCalibration(NamedTuple):
    """A pixel reads dark + matrix · (S0, S1, S2)."""

    dark: Array
    """float32 (rows, columns)."""
    matrix: Array
    """float32 (3, rows, columns), NaN for dead pixels."""
    mosaic_deg: Array
    """The nominal angles of the top-left 2 × 2 cell."""
    bayer: str
    """Empty without colours."""
    dtype: str
    """Of the frames that it was made from."""
    residual: float
    """The median pixel's RMS misfit over the polariser's angles, as a share of its mean signal."""

    def write(self, path: Path) -> None:
        np.savez(file := io.BytesIO(), version=VERSION, **self._asdict())
        write_atomically(path, file.getvalue())


def read_calibration(path: Path) -> CameraCalibration:
    with path.open("rb") as stream:
        try:
            file = np.lib.npyio.NpzFile(stream)
            if (version := int(file["version"])) == VERSION:
                dark, matrix, cell, *rest = (file[name] for name in CameraCalibration._fields)
                rows, columns = (side // 2 * 2 for side in dark.shape)
                return CameraCalibration(
                    np.ascontiguousarray(dark, "f4"),
                    np.asarray(matrix, "f4").reshape(3, rows, columns),
                    np.asarray(cell, float).reshape(2, 2),
                    *(each.item() for each in rest),
                )
        except Exception:  # the readers share no narrower base
            raise InputError(f"{path}: not a whole file from `prismd calibrate-camera`") from None
    raise InputError(f"{path}: this calibration has version {version}; upgrade prismd to read it")
