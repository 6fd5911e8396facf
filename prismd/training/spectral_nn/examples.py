"""What Spectral-NN learns from: ground split in two, and the target mixed into that ground."""

import numpy as np
from scipy import ndimage

from prismd.evaluation.metrics import Truth
from prismd.messages import Array, Region
from prismd.pipeline.spectral.methods.clusters import Cluster

GUARD = 2
"""No object lies within so many pixels of the cut between training and test ground."""
LEADING, MOST_DIRECTIONS = 10, 8
LOADING = 30
"""An axis along which the ground varies less than this many times its noise is not magnified."""
MIXTURES = 4_096, 32_768
"""The least and most; between them, a quarter as many as there are pixels of ground."""
MARKED_MIX, PURE_MIX = (0.8, 1.1, 0.15), (0.15, 1.0, 0.25)
"""The least and the most fill of each, and the deviation of the logarithm of its light."""
TARGET_BEND, DECOY_BEND = 0.05, 0.25
"""How much a spectrum is smoothly bent, to stand for itself or for another material."""


def held_out(truth: Truth, share: float) -> Region | None:
    """One side of a straight cut, with as near `share` of the objects and ground as can be.

    None if every cut would cross an object, or leave a side without objects or ground.
    """
    boxes = ndimage.find_objects(truth.objects)
    lines, samples = truth.target.shape
    choices: list[tuple[float, Region]] = []
    for axis, size in (1, samples), (0, lines):
        cuts, blocked = np.arange(size), np.zeros(size, bool)
        for box in boxes:
            blocked[max(box[axis].start - GUARD + 1, 0) : box[axis].stop + GUARD] = True
        objects = np.searchsorted(sorted(box[axis].start for box in boxes), cuts) / len(boxes)
        ground = np.r_[0, truth.background.sum(1 - axis).cumsum()[:-1]] / truth.background.sum()
        for cut in cuts[~blocked & (objects % 1 > 0) & (np.abs(ground - 0.5) < 0.45)].tolist():
            before = np.array([objects[cut], ground[cut]])
            first = (0, 0, cut, lines) if axis else (0, 0, samples, cut)
            second = (cut, 0, samples, lines) if axis else (0, cut, samples, lines)
            choices.append((np.square(1 - before - share).sum(), second))
            choices.append((np.square(before - share).sum(), first))
    return min(choices, key=lambda choice: choice[0])[1] if choices else None


class Examples:
    """Targets, decoys and ground, as coordinates on the few axes that tell them apart.

    The axes are the ground's leading components, and those along which the target lies beyond
    them. All other directions hold only noise, which a network would learn by heart.
    """

    def __init__(self, ground: Array, marked: Array, spectrum: Array | None, seed: int) -> None:
        """Float32 (pixels, bands) in a random order, and (bands,)."""
        self._rng, mean = np.random.default_rng(seed), ground.mean(0, dtype=float)
        sources = [(marked, MARKED_MIX)] if len(marked) else []
        if spectrum is not None:
            sources.append((self._bent(np.tile(spectrum, (512, 1)), TARGET_BEND), PURE_MIX))
        leading, faint = np.split(_whitener(ground[:50_000]), [LEADING], 1)
        beyond = [_directions((pixels[:4_096] - mean) @ faint) for pixels, _ in sources]
        self.axes = np.c_[leading, faint @ np.linalg.qr(np.concatenate(beyond).T)[0]].astype("f4")
        """(bands, axes)."""
        self.centre, self.ground = (mean @ self.axes).astype("f4"), ground @ self.axes
        count = int(np.clip(len(ground) // 4, *MIXTURES))
        self.targets = np.concatenate(
            [self._mixed(pixels, count // len(sources), *mix) for pixels, mix in sources]
        )
        # Without decoys, a network would learn that whatever is not ground is the target.
        made_up = self._bent(self._drawn(ground, MIXTURES[0]), DECOY_BEND)
        self.decoys = self._mixed(made_up, count // 4, *PURE_MIX)

    def _drawn(self, rows: Array, count: int) -> Array:
        return rows[self._rng.integers(len(rows), size=count)]

    def _bent(self, spectra: Array, bend: float) -> Array:
        waves = np.arange(1, 7)[:, None] * np.linspace(0, np.pi, spectra.shape[1])
        shapes = self._rng.normal(0, bend, (len(spectra), 12)) @ np.r_[np.cos(waves), np.sin(waves)]
        return np.asarray(spectra * np.exp(shapes / 2**0.5))

    def _mixed(
        self, materials: Array, count: int, least: float, most: float, light: float
    ) -> Array:
        fill = self._rng.uniform(least, most, (count, 1))
        lit = self._drawn(materials @ self.axes, count) * self._rng.lognormal(0, light, (count, 1))
        mixed = (1 - fill) * self._drawn(self.ground, count) + fill * lit
        # Mixing thins the ground's noise, which would give a mixture away; this puts it back.
        noise = (self._drawn(self.ground, count) - self.centre) * np.sqrt(1 - (1 - fill) ** 2)
        mixed[:, LEADING:] += noise[:, LEADING:]
        return np.asarray(mixed, np.float32)


def _whitener(ground: Array) -> Array:
    """Axes as columns, strongest first. Noise is what the other bands can't predict of a band."""
    plain, bands = Cluster(ground), ground.shape[1]
    noise = (plain.axes**2 @ (1 / plain.variances)) ** -0.5
    even = Cluster(ground / noise.astype("f4"))
    loading = LOADING * min(bands / 100, 1) ** 2  # with few bands, that is partly signal
    return np.asarray(even.axes / np.sqrt(even.variances + loading) / noise[:, None])


def _directions(whitened: Array) -> Array:
    """The mean of (pixels, bands), and the axes along which they vary more than noise could."""
    mean = whitened.mean(0, keepdims=True)
    _, spreads, axes = np.linalg.svd(whitened - mean, full_matrices=False)
    chance = 1.15 * np.sqrt(whitened.shape).sum()  # Marchenko and Pastur's edge, with a margin
    return np.concatenate([mean, axes[spreads > chance][:MOST_DIRECTIONS]])
