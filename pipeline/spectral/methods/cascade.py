"""Layers of linear filters, each of which scales the pixels for the next, and what they leave.

A layer is learnt from a correlation matrix, in one pass over the data, so it is exact on a cube of
any size. Spectra are divided by `peak`, since the published constants assume data from 0 to 1.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from prismd.formats.cube import Lines
from prismd.messages import Array
from prismd.pipeline.compute.workers import in_parallel
from prismd.pipeline.jit import kernel
from prismd.pipeline.spectral.pixels import Basis, PixelBlock
from prismd.pipeline.spectral.whole import each_stretch, learn_ground

SUPPRESSION = 200
TARGET_SIGMOID = 1 / (1 + math.exp(-1))
KEPT_VALUES = 32_000_000
"""Once the pixels that hCEM has not zeroed hold no more than this, they stay in memory."""
KEPT_BLOCK = 512
TITLE = "learning a layer"


@dataclass(frozen=True, eq=False)
class Cascade:
    """A filter for each layer. Each gives 1 for the target."""

    weights: Array
    """(layers, rows), for `PixelBlock.project`."""
    sigmoid: bool
    """Whether a layer scales the pixel as E-CEM does, or as hCEM does."""

    def __call__(self, block: PixelBlock) -> Array:
        """(pixels,): the last layer's output."""
        outputs = np.ascontiguousarray(block.project(self.weights))
        return np.asarray(outputs[-1] * _scales(outputs[:-1], self.sigmoid))

    def gains(self, block: PixelBlock) -> Array:
        """(pixels,): how much of each is left after every layer."""
        return _scales(np.ascontiguousarray(block.project(self.weights)), self.sigmoid)

    def scale(self, block: PixelBlock) -> None:
        block.data[:, : block.count] *= self.gains(block)


@kernel
def _scales(outputs: Array, sigmoid: bool) -> Array:
    """The product of each layer's gain, for the (layers, pixels) outputs of unscaled pixels.

    The gain is max(0, 1 − exp(−200 y)), or the sigmoid of y relative to the target's own.
    """
    scales = np.ones(outputs.shape[1], np.float32)
    for layer in range(len(outputs)):
        for s in range(len(scales)):
            if scales[s]:
                y = scales[s] * outputs[layer, s]
                if sigmoid:
                    scale = scales[s] / (TARGET_SIGMOID * (1 + np.exp(-y)))
                else:
                    scale = scales[s] * (1 - np.exp(-SUPPRESSION * max(y, 0)))
                scales[s] = scale if scale > 1e-12 else 0
    return scales


class Correlation:
    """The data, and its correlation matrix as a cascade leaves it."""

    def __init__(self, data: Lines, basis: Basis, peak: float, rejects: Array) -> None:
        self.data, self.basis, self.peak, self.rejects = data, basis, peak, rejects
        self.sums = learn_ground(data, basis, sampled=False).sums
        self.correlation = self.correlation_of(self.sums)

    def cascade(self, filters: list[Array], sigmoid: bool = False) -> Cascade:
        origin = np.zeros(len(self.basis.bands))
        return Cascade(self.basis.weights(np.array(filters) / self.peak, origin), sigmoid)

    def scaled(self, filters: list[Array]) -> Array:
        """The correlation matrix after these layers of E-CEM."""
        scale = self.cascade(filters, sigmoid=True).scale
        return self.correlation_of(learn_ground(self.data, self.basis, scale, sampled=False).sums)

    def correlation_of(self, sums: Array) -> Array:
        if not (weight := sums[0, 0]):
            return np.zeros_like(self.correlation)
        _, mean, covariance = self.basis.moments(sums * (1e15 / weight))  # no Bessel's correction
        covariance += np.outer(mean, mean)
        return covariance * float(weight / self.sums[0, 0] / self.peak**2)


class Survivors:
    """What hCEM's layers leave. Each zeroes about half of the pixels, so the rest soon fit."""

    def __init__(self, ground: Correlation) -> None:
        self._ground, self._count = ground, ground.sums[0, 0]
        self._kept: list[list[PixelBlock]] = []

    def after(self, filters: list[Array]) -> Array:
        """Their correlation matrix. Each call adds one filter."""
        ground, basis = self._ground, self._ground.basis
        cascade = ground.cascade(filters[-1:] if self._kept else filters)
        keeping = self._count * basis.rows <= KEPT_VALUES

        def work(blocks: Iterable[PixelBlock]) -> tuple[Array, list[PixelBlock]]:
            sums, left = basis.empty_sums(), _sifted(blocks, cascade)
            for block in left:
                block.add_to(sums)
            return sums, left

        kept = self._kept
        parts = in_parallel(work, kept) if kept else each_stretch(ground.data, basis, TITLE, work)
        sums, self._count, self._kept = basis.empty_sums(), 0, []
        for part, left in parts:
            sums += part
            self._count += sum(block.count for block in left)
            self._kept += [left] if left and keeping else []
        return ground.correlation_of(sums)


def _sifted(blocks: Iterable[PixelBlock], cascade: Cascade) -> list[PixelBlock]:
    """The pixels that are left, packed into new blocks."""
    left: list[PixelBlock] = []
    for block in blocks:
        gains = cascade.gains(block)
        if count := len(kept := gains.nonzero()[0]):
            if not left or left[-1].count + count > KEPT_BLOCK:
                left.append(PixelBlock(block.basis, max(count, KEPT_BLOCK)))
            start = left[-1].count
            left[-1].data[:, start : start + count] = block.data.take(kept, 1) * gains[kept]
            left[-1].resize(start + count)
    return left
