"""Plain spectra out of blocks, and a random sample of them in bounded memory."""

import numpy as np

from prismd.formats.cube import Lines
from prismd.messages import Array
from prismd.pipeline.jit import kernel
from prismd.pipeline.spectral.pixels import Basis, PixelBlock

SIZE = 16_384
BLOCK_PIXELS = 512


class Reservoir:
    """Vitter's algorithm R, which starts to forget once it has seen `memory` valid pixels."""

    def __init__(self, basis: Basis, memory: float = np.inf) -> None:
        self._basis, self._memory, self._seen = basis, memory, 0
        self._pixels = np.empty((int(min(SIZE, memory)), len(basis.bands)), np.float32)
        self._rng = np.random.default_rng(0)

    def add(self, block: PixelBlock) -> None:
        valid, size = np.flatnonzero(block.valid), len(self._pixels)
        turns = self._seen + np.arange(len(valid))
        self._seen += len(valid)
        drawn = self._rng.random(len(valid)) * np.minimum(turns + 1, self._memory)
        slots = np.where(turns < size, turns, drawn.astype(np.intp))
        self._pixels[slots[slots < size]] = spectra(block)[valid[slots < size]]

    def add_lines(self, data: Lines) -> "Reservoir":
        lines, samples, _ = data.shape
        step = max(1, BLOCK_PIXELS // samples)
        block = PixelBlock(self._basis, step * samples)
        for first in range(0, lines, step):
            self.add(block.fill(data[first : first + step]))
        return self

    def sample(self) -> Array:
        """(pixels, bands in use) in stored units and a random order."""
        return self._pixels[self._rng.permutation(min(self._seen, len(self._pixels)))]


def spectra(block: PixelBlock, unit: float = 1) -> Array:
    """The block's pixels as float32 (pixels, bands), divided by `unit`. Bands are contiguous."""
    return _undo_differences(block.data, block.count, block.basis.centre, float(unit)).T


@kernel
def _undo_differences(block: Array, count: int, centre: Array, unit: float) -> Array:
    plain, running = np.empty((len(centre), count), np.float32), np.zeros(count, np.float32)
    scale = np.float32(1 / unit)
    for k in range(len(centre)):
        steps, out, middle = block[k + 1], plain[k], np.float32(centre[k])
        for s in range(count):
            running[s] += steps[s]
            out[s] = (running[s] + middle) * scale
    return plain
