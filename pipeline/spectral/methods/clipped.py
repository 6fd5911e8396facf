"""Completing pixels that lack some bands, so that they are scored on the others.

The missing values become their expectation under a normal model of the ground in which any of the
targets may lie. That adds nothing to a pixel's Mahalanobis distance, nor to what a target leaves
unexplained.
"""

from functools import cached_property

import numpy as np
from msgspec.structs import replace

from prismd.formats.validity import valid_values
from prismd.messages import Array
from prismd.pipeline.spectral.background import Background
from prismd.pipeline.spectral.pixels import Basis, PixelBlock

WORK_PER_PIXEL = 30_000
"""The mean cube of the number of missing bands that a block may have. Beyond it, the pixels that
lack most stay masked, so that a bright field can't make the stages fall behind."""
LEAST_WORK = 20_000_000


class Completion:
    def __init__(self, background: Background, targets: Array) -> None:
        self._background, self._offsets = background, targets - background.mean

    @cached_property
    def _precision(self) -> Array:
        whiten, solved = self._background.whiten, self._background.solve(self._offsets)
        inner = np.eye(len(solved)) + solved @ self._offsets.T
        return np.asarray(whiten.T @ whiten - solved.T @ np.linalg.solve(inner, solved))

    def of(self, block: PixelBlock) -> tuple[Array, PixelBlock] | None:
        """The columns of a block that have over half their bands, and those pixels completed."""
        basis, mean, bands = block.basis, self._background.mean, len(block.basis.bands)
        columns = np.flatnonzero(~block.valid)
        at = np.unravel_index(columns, block.stored.shape[:-1])
        probes = block.stored[*(each[:, None] for each in at), basis.bands[:: bands // 6 + 1]]
        alive = (valid_values(probes, basis.sensor) & (probes != 0)).any(1)
        stored = block.stored[*(each[alive] for each in at)][:, basis.bands]
        missing = ~valid_values(stored, basis.sensor)
        counts = missing.sum(1)
        order = np.argsort(counts, kind="stable")
        affordable = np.cumsum(counts[order] ** 3) <= max(WORK_PER_PIXEL * block.count, LEAST_WORK)
        if not len(order := order[affordable & (2 * counts[order] < bands)]):
            return None
        missing, counts = missing[order], counts[order]
        offsets = np.where(missing, 0, stored[order] - mean)
        pulls = offsets @ self._precision
        for count in np.unique(counts):
            rows = np.flatnonzero(counts == count)[:, None]
            lost = missing[rows[:, 0]].nonzero()[1].reshape(len(rows), count)
            among = self._precision[lost[..., None], lost[:, None]]
            offsets[rows, lost] = -np.linalg.solve(among, pulls[rows, lost, None])[..., 0]
        plain = Basis(np.arange(bands), basis.centre, replace(basis.sensor, saturation=None))
        return columns[alive][order], PixelBlock.of(plain, offsets + mean)
