"""Blocks of pixels in the form that the kernels want.

Covariances have condition numbers up to 1e9, beyond float32. So a block holds the differences
between neighbouring bands of centred spectra, which are far less correlated, under a row of ones
that gives sums and offsets for free. `Basis` converts to and from that form; all other code
thinks in plain bands and stored units.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from prismd.formats.validity import limits
from prismd.messages import Array, Sensor
from prismd.pipeline.spectral import kernels
from prismd.pipeline.spectral.kernels import COLUMN_STEP, READABLE, ROW_STEP

LAG = 3
"""Pixels this far apart are neighbours that share no blur."""


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step


@dataclass(frozen=True, eq=False)
class Basis:
    """The bands in use, a typical spectrum to centre on, and what makes a value invalid."""

    bands: Array
    centre: Array
    sensor: Sensor

    @property
    def rows(self) -> int:
        return round_up(len(self.bands) + 1, ROW_STEP)

    def empty_sums(self) -> Array:
        return np.zeros((self.rows, self.rows))

    def moments(self, sums: Array) -> tuple[float, Array, Array]:
        """The count, mean and covariance of the pixels that were added to `sums`."""
        count = sums[0, 0]
        shift, covariance = kernels.undo_differences(sums, len(self.bands))
        return count, self.centre + shift, covariance

    def weights(self, filters: Array, origin: Array) -> Array:
        """Rows that give filters · (x − origin) when applied to a block."""
        offset = np.subtract(self.centre, origin, dtype=float)
        return kernels.to_differences(np.ascontiguousarray(filters), offset)

    def triangle(self, lower: Array, origin: Array) -> Array:
        """`weights` of a lower triangular matrix, padded so that they are one too."""
        size = len(lower) + 1
        padded = np.zeros((round_up(size, ROW_STEP // 2),) * 2, np.float32)
        padded[1:size, :size] = self.weights(lower, origin)
        return padded


class PixelBlock:
    """A reusable buffer for up to `capacity` pixels."""

    def __init__(self, basis: Basis, capacity: int) -> None:
        self.basis = basis
        # Rows start on cache lines, an odd number apart so that they don't evict each other.
        shape = basis.rows, round_up(capacity, 32) + 16
        memory = np.zeros(shape[0] * shape[1] + 16, np.float32)
        start = -memory.ctypes.data % 64 // 4
        self.data = memory[start : start + shape[0] * shape[1]].reshape(shape)
        self.count = self.width = self.valid_count = 0
        self._limits = limits(basis.sensor)
        self.stored = self.data
        """What it was last filled from."""

    @classmethod
    def of(cls, basis: Basis, pixels: Array) -> "PixelBlock":
        return cls(basis, pixels[..., 0].size).fill(pixels)

    def resize(self, count: int) -> None:
        self.count, self.width = count, round_up(count, COLUMN_STEP)

    def fill(self, pixels: Array) -> "PixelBlock":
        """Load (..., bands) stored values of any real type, byte order and interleave."""
        self.resize(pixels.size // pixels.shape[-1])
        self.stored, values = pixels, _readable(pixels[None] if pixels.ndim == 2 else pixels)
        line_bytes, _, band_bytes = values.strides
        stored = values.ctypes.data, READABLE[values.dtype], line_bytes, band_bytes
        bands, centre = self.basis.bands, self.basis.centre
        self.valid_count = kernels.difference(
            stored, values.shape[:2], bands, centre, self._limits, self.data
        )
        return self

    @property
    def valid(self) -> Array:
        return np.not_equal(self.data[0, : self.count], 0)

    def masked(self, planes: Array) -> Array:
        """The (planes, pixels) themselves, with NaN put where the pixel is invalid."""
        if self.valid_count < self.count:
            planes[:, ~self.valid] = np.nan
        return planes

    def leave_out(self, columns: Array) -> None:
        self.data[:, columns] = 0

    def take(self, columns: Array) -> "PixelBlock":
        """A new block of just these pixels."""
        block = PixelBlock(self.basis, len(columns))
        block.resize(len(columns))
        block.data[:, : block.count] = self.data[:, columns]
        return block

    def add_to(self, sums: Array, exact: bool = False, sharpen: bool = False) -> None:
        """Either `exact`, in float64, which is several times slower, or after `kernels.sharpen`."""
        if exact:
            assert not sharpen
            columns = self.data[:, : self.count].astype(float)
            sums += columns @ columns.T
        else:
            rows = len(self.basis.bands) + 1
            kernels.accumulate(self.data, rows, self.count, LAG * sharpen, sums)

    def project(self, weights: Array) -> Array:
        """(filters, pixels), for `Basis.weights`."""
        out = np.empty((len(weights), self.width), np.float32)
        kernels.project(self.data, 0, self.width, weights, out)
        return out[:, : self.count]

    def squared_lengths(self, triangle: Array) -> Array:
        """(pixels,), for `Basis.triangle`."""
        out = np.empty((1, self.width), np.float32)
        kernels.squared_lengths(self.data, 0, self.width, triangle, out)
        return out[0, : self.count]

    def angles(self, directions: Array) -> Array:
        """(directions, width) in radians, for float32 unit vectors."""
        out = np.empty((len(directions), self.width), np.float32)
        kernels.chords(self.data, self.width, self.basis.centre, directions, out)
        return np.asarray(2 * np.arcsin(np.minimum(out / 2, 1)))


def _readable(lines: Array) -> Array:
    """The same pixels, with adjacent samples of a `READABLE` type. A copy is one long line."""
    _, samples, bands = lines.shape
    if lines.dtype in READABLE and lines.strides[1] == lines.itemsize and samples >= COLUMN_STEP:
        return lines
    if lines.itemsize > 4:
        with np.errstate(over="ignore"):
            lines = lines.astype(np.float32)
    if lines.strides[2] != lines.itemsize:
        return lines.transpose(2, 0, 1).astype(np.float32, "C").reshape(1, bands, -1).mT
    dtype = lines.dtype if lines.dtype in READABLE else np.float32
    return cv2.transpose(np.ascontiguousarray(lines, dtype).reshape(-1, bands)).T[None]
