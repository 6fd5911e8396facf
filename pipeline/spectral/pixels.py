"""Blocks of pixels in the form that the kernels want.

Covariances have condition numbers up to 1e9, beyond float32. So a block holds the differences
between neighbouring bands of centred spectra, which are far less correlated, under a row of ones
that gives sums and offsets for free. `Basis` converts to and from that form; all other code
thinks in plain bands and stored units.
"""

from dataclasses import dataclass

import numpy as np

from prismd.formats.validity import limits
from prismd.messages import Array, Sensor
from prismd.pipeline.spectral import kernels
from prismd.pipeline.spectral.kernels import COLUMN_STEP, ROW_STEP

DIRECT = np.dtype(np.uint16), np.dtype(np.float32)
"""The kernels read these types as they are."""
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
        return kernels.to_differences(
            np.ascontiguousarray(filters), np.subtract(self.centre, origin, dtype=float), self.rows
        )

    def triangle(self, lower: Array, origin: Array) -> Array:
        """`weights` of a lower triangular matrix, padded so that they are one too."""
        padded = np.zeros((self.rows, self.rows), np.float32)
        padded[1 : len(lower) + 1] = self.weights(lower, origin)
        return padded


class PixelBlock:
    """A reusable buffer for up to `capacity` pixels of `bands` stored bands."""

    def __init__(self, basis: Basis, capacity: int, bands: int = 0) -> None:
        self.basis = basis
        # Rows start on cache lines, an odd number apart so that they don't evict each other.
        shape = max(basis.rows, bands + 1), round_up(capacity, 32) + 16
        memory = np.zeros(shape[0] * shape[1] + 16, np.float32)
        start = -memory.ctypes.data % 64 // 4
        self.data = memory[start : start + shape[0] * shape[1]].reshape(shape)
        self.count = self.width = self.valid_count = 0
        self._limits = limits(basis.sensor)
        self.stored = self.data
        """What it was last filled from."""

    @classmethod
    def of(cls, basis: Basis, pixels: Array) -> "PixelBlock":
        return cls(basis, pixels[..., 0].size, pixels.shape[-1]).fill(pixels)

    def resize(self, count: int) -> None:
        self.count, self.width = count, round_up(count, COLUMN_STEP)

    def fill(self, pixels: Array) -> "PixelBlock":
        """Load (..., bands) stored values of any real type, byte order and interleave."""
        self.resize(pixels.size // pixels.shape[-1])
        self.stored = pixels
        stored, samples = (pixels[None] if pixels.ndim == 2 else pixels).mT, pixels.shape[-2]
        if not (stored.flags.c_contiguous and stored.dtype in DIRECT and samples >= COLUMN_STEP):
            stored, samples = self._convert(pixels), self.count
        stored.setflags(write=False)  # one compiled form serves mapped files and arrays
        bands, centre = self.basis.bands, self.basis.centre
        self.valid_count = kernels.difference(
            stored, samples, bands, centre, self._limits, self.data
        )
        return self

    @np.errstate(over="ignore")
    def _convert(self, pixels: Array) -> Array:
        bands = pixels.shape[-1]
        if pixels.strides[-1] == pixels.itemsize:
            dtype = pixels.dtype if pixels.dtype in DIRECT else np.float32
            flat = np.ascontiguousarray(pixels, dtype).reshape(-1, bands)
            flat.setflags(write=False)
            kernels.transpose(flat, self.data[1:])
        else:
            self.data[1 : bands + 1, : self.count].T.reshape(pixels.shape)[...] = pixels
        return self.data[None, 1:]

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
        block.data[:, : block.count] = self.data[: len(block.data), columns]
        return block

    def sharpen(self) -> None:
        kernels.sharpen(self.data, self.count, LAG)

    def add_to(self, sums: Array, exact: bool = False) -> None:
        """`exact` multiplies in float64, which is several times slower."""
        if exact:
            columns = self.data[: len(sums), : self.count].astype(float)
            sums += columns @ columns.T
        else:
            kernels.accumulate(self.data, self.width, sums)

    def project(self, weights: Array) -> Array:
        """(filters, pixels), for `Basis.weights`."""
        out = np.empty((len(weights), self.width), np.float32)
        kernels.project(self.data, self.width, weights, out)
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
