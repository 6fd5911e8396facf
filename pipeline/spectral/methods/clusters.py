"""The kinds of ground in a scene, by k-means, and what the anomaly methods make of them.

Pixels are float32 (pixels, bands), scaled to about 0 to 1.
"""

from collections.abc import Callable, Sequence

import numpy as np

from prismd.messages import Array
from prismd.pipeline.compute.workers import in_parallel

Scorer = Callable[[Array], Array]
"""From (pixels, bands) to (pixels,)."""

ROUNDS = 20
PLACING_PIXELS = 2_048
LEAST_SHARE = 0.02
"""A smaller cluster may be the very objects that are sought, so it joins its neighbours."""


class Cluster:
    def __init__(self, pixels: Array) -> None:
        self.pixels = pixels
        centred = pixels.astype(float)
        self.mean = centred.mean(0).astype(np.float32)
        centred -= self.mean
        variances, axes = np.linalg.eigh(centred.T @ centred / max(len(pixels) - 1, 1))
        self.axes = axes[:, ::-1]
        """The principal components as columns, strongest first."""
        # It takes two pixels to measure each variance; the rest get the last measured one.
        measured = variances[::-1][: max(1, len(pixels) // 2)]
        rounding = (1e-6 * float(np.abs(self.mean).max())) ** 2
        self.variances = variances[::-1].clip(
            max(measured[-1], 1e-10 * measured[0], rounding, 1e-30)
        )
        self._whiten = (self.axes / np.sqrt(self.variances)).astype(np.float32)

    def distances(self, pixels: Array) -> Array:
        """Squared Mahalanobis distances from its mean."""
        return squared_lengths((pixels - self.mean) @ self._whiten)


def squared_lengths(rows: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def nearest(pixels: Array, centres: Array) -> Array:
    middle = centres.mean(0)  # or float32 would lose small differences between bright spectra
    offsets = centres - middle
    return np.asarray((pixels @ offsets.T - (offsets * (centres + middle)).sum(1) / 2).argmax(1))


def k_means(pixels: Array, count: int, least: int = 1) -> list[Cluster]:
    """Up to `count` clusters, each of at least `least` pixels if there are so many.

    Pixels come in a random order, so the first few thousand are enough to place the centres.
    """
    some = pixels[:PLACING_PIXELS]
    labels = nearest(some, some[np.random.default_rng(0).permutation(len(some))[:count]])
    for _ in range(ROUNDS):
        previous, labels = labels, nearest(some, _means(some, labels))
        if (previous != labels).mean() < 0.002:
            break
    labels = nearest(pixels, _means(some, labels, max(least / len(pixels), LEAST_SHARE)))
    return list(in_parallel(lambda label: Cluster(pixels[labels == label]), _common(labels)))


def _common(labels: Array, share: float = 0) -> Array:
    """The labels that occur, and have at least this share or else the greatest."""
    counts = np.bincount(labels)
    return np.flatnonzero(counts >= min(max(share * len(labels), 1), int(counts.max())))


def _means(pixels: Array, labels: Array, share: float = 0) -> Array:
    members = (labels == _common(labels, share)[:, None]).astype(np.float32)
    return np.asarray(members @ pixels / members.sum(1, keepdims=True))


def principal_atoms(clusters: Sequence[Cluster], each: int) -> Array:
    """A dictionary (atoms, bands) of each cluster's leading principal components."""
    return np.concatenate([c.axes[:, : min(each, len(c.pixels))].T for c in clusters])


def typical_atoms(clusters: Sequence[Cluster], each: int) -> Array:
    """A dictionary of each cluster's most typical pixels, by Mahalanobis distance."""
    return np.concatenate([c.pixels[c.distances(c.pixels).argsort()[:each]] for c in clusters])


def cbad(pixels: Array, clusters: int = 8) -> Scorer:
    """The squared Mahalanobis distance of a pixel within the cluster that is nearest to it."""
    found = k_means(pixels, clusters, least=5 * pixels.shape[1])
    means = np.array([cluster.mean for cluster in found])

    def score(pixels: Array) -> Array:
        labels, distances = nearest(pixels, means), np.empty(len(pixels), np.float32)
        for label in _common(labels):
            members = labels == label
            distances[members] = found[label].distances(pixels[members])
        return distances

    return score
