"""The statistics of the ground, factorised for the detectors."""

import ctypes
from collections.abc import Callable
from functools import cached_property
from math import inf
from statistics import NormalDist

import numpy as np
from numba.extending import get_cython_function_address

from prismd.messages import Array
from prismd.pipeline.spectral.light import Light
from prismd.pipeline.spectral.pixels import LAG, Basis, PixelBlock

ROUNDING = 1e-7
"""A band with less than this share of its variance to itself is lost in float32 rounding."""
LOADING = 60
"""Directions in which the ground varies less than this many times its noise are not trusted."""
SIGMA_QUANTILE = 0.9
"""The quantile that sets the ground's scale, so that calm water doesn't set it for the land."""
SHARPENED_NOISE = 5
RUNS = 64
RUN_PIXELS = 64


class Background:
    def __init__(self, basis: Basis, count: float, mean: Array, covariance: Array) -> None:
        self.basis, self.count, self.mean, self.covariance = basis, count, mean, covariance
        self.whiten = _whitener(covariance, count)
        """Lower triangular W with W · covariance · Wᵀ = I, so that the inverse is WᵀW."""

    def solve(self, vectors: Array) -> Array:
        """Each row times the inverse covariance."""
        solved: Array = vectors @ self.whiten.T @ self.whiten
        return solved

    @property
    def rounding(self) -> float:
        """About how far float32 products have put the scores off, as a share of their range."""
        worst = (_steps(self.covariance) * self.whiten.diagonal() ** 2).max()
        return float(3e-6 * worst / self.count**0.5)

    @property
    def freedom(self) -> float:
        """The mean of RX: the number of bands, or less where some follow from others."""
        if abs(self.whiten[-1] @ self.covariance @ self.whiten[-1] - 1) < 1e-5:
            return float(len(self.mean))
        return max(float(np.sum(self.whiten @ self.covariance * self.whiten)), 1.0)

    @cached_property
    def loading(self) -> Array:
        """Each band's variance under which errors in a spectrum matter more than the ground does.

        Noise is what the other bands can't predict of a band; with few bands, that is signal too.
        """
        noise = 1 / np.einsum("ij,ij->j", self.whiten, self.whiten)
        return np.asarray(LOADING * min(len(noise) / 60, 1) * (noise + quantile(noise, 0.5)) / 2)

    def solve_loaded(self, vectors: Array) -> Array:
        """The same, with `loading` added to the covariance."""
        whiten = _whitener(self.covariance + np.diag(self.loading), inf)
        return np.asarray(vectors @ (whiten.T @ whiten))

    def binned_pca(self, bins: int) -> tuple[Array, Array, Array]:
        """The broad shape of spectra: the principal components of a few runs of bands.

        Returns the orthonormal rows that average each run, and the components' variances in
        ascending order and their axes, as rows that apply to those averages.
        """
        bands = len(self.mean)
        bins = min(bins, bands)
        members = np.arange(bands) * bins // bands == np.arange(bins)[:, None]
        averages = members / np.sqrt(members.sum(1, keepdims=True))
        variances, axes = np.linalg.eigh(averages @ self.covariance @ averages.T)
        return averages, np.maximum(variances, 0), axes.T


class BackgroundStats:
    """What has been learnt: sums of pixels, and some runs of neighbours as they were.

    `local` sums weigh what differs between neighbours four times as much as what varies slowly,
    for detectors that take out the local level themselves.
    """

    def __init__(self, basis: Basis, samples: int, local: bool = False) -> None:
        self.basis, self.sums, self._local = basis, basis.empty_sums(), local
        self._samples, self._run, self._kept = samples, min(samples, RUN_PIXELS), 0
        self.sample = PixelBlock(basis, RUNS * self._run)
        self.light: Light | None = None
        """On the sample, once it is estimated. It lapses when half of that has been replaced."""

    def add(self, block: PixelBlock, sums: Array, exact: bool = False) -> None:
        """Add to these sums, or a part of them. This spoils the block."""
        block.add_to(sums, exact, self._local)

    def cut_run(self, block: PixelBlock, line: int, turn: int) -> list[Array]:
        """Part of one of the block's lines, from another place on each turn, if any is valid."""
        columns = block.data[:, line * self._samples : (line + 1) * self._samples]
        valid = columns[0].nonzero()[0]
        if not len(valid):
            return []
        start = valid[int(turn * 0.618 % 1 * max(len(valid) - self._run, 0))]
        return [columns[:, : start + self._run][:, -self._run :].copy()]

    def keep(self, runs: list[Array]) -> None:
        """Put them in the sample, in place of its oldest."""
        for run in runs:
            at, self._kept = self._kept % RUNS * self._run, self._kept + 1
            self.sample.data[:, at : at + self._run] = run
            self.light = self.light if self._kept % (RUNS // 2) else None
            self.sample.resize(min(self._kept, RUNS) * self._run)

    def background(self) -> Background:
        return Background(self.basis, *self.basis.moments(self.sums))

    def regularised(self, rejects: Array, light: float, shade: float = 0.0) -> Background:
        """The background of `local` sums, widened for what may come though it has not yet.

        `rejects` become as common as all other ground, at any brightness. The light varies by the
        share `light`, and its blue part, which is all that reaches a shadow, by `shade`.
        """
        count, mean, covariance = self.basis.moments(self.sums)
        changes = np.array([light * mean, *(rejects - mean), *(0.3 * rejects), mean * shade])
        if shade:
            nm = self.basis.sensor.wavelength_nm
            relative = np.take(nm, self.basis.bands) if nm else np.linspace(1, 2.5, len(mean))
            changes[-1] *= (max(relative.min(), 1e-9) / relative.clip(1e-9)) ** 3
        covariance = covariance / SHARPENED_NOISE + changes.T @ changes
        return Background(self.basis, count, mean, covariance)


def quantile(values: Array, share: float) -> Array:
    """Along the last axis. `np.quantile` is several times slower."""
    rank = int(share * values.shape[-1])
    return np.partition(values, rank)[..., rank]


def robust_sigma(sample: PixelBlock, weights: Array) -> Array:
    """Each filter's robust deviation, from the steps between valid neighbours; 1 without any."""
    planes, valid = sample.project(weights), sample.valid
    pairs = valid[LAG:] & valid[:-LAG]
    if np.count_nonzero(pairs) < 8:
        return np.ones(len(planes))
    steps = np.abs(planes[:, LAG:] - planes[:, :-LAG]).compress(pairs, 1)
    return quantile(steps, SIGMA_QUANTILE) / NormalDist(0, 2**0.5).inv_cdf(0.5 + SIGMA_QUANTILE / 2)


def median_rx(sample: PixelBlock, whiten: Array) -> float:
    """The median over some of the sample's pixels; 0 without any."""
    valid = sample.valid.nonzero()[0]
    some = sample.take(valid[:: len(valid) // 128 + 1])
    return float(quantile(some.squared_lengths(whiten), 0.5)) if some.count else 0.0


def _steps(covariance: Array) -> Array:
    """The variances of the differences that were summed, with which rounding errors scale."""
    steps = covariance.diagonal().copy()
    steps[1:] += covariance.diagonal()[:-1] - 2 * covariance.diagonal(1)
    return steps


def _whitener(covariance: Array, count: float) -> Array:
    """Exact where the covariance is well determined; else with the least loading that works."""
    bands, steps = len(covariance), _steps(covariance)
    for share in (0, 1e-5, 1e-3, 1e-1) if count > 2 * bands else (1e-1,):
        lower = np.tril(covariance)  # which LAPACK, going by columns, takes for the upper half
        lower.flat[:: bands + 1] += share * steps.sum() / bands
        factored = _lapack(_POTRF, b"U", bands, lower, bands)
        if factored and (lower.diagonal() ** 2 > ROUNDING * steps).all():
            _lapack(_TRTRI, b"U", b"N", bands, lower, bands)
            return lower
    raise np.linalg.LinAlgError("the background has no variance")


_POTRF, _TRTRI = (
    ctypes.CFUNCTYPE(None)(get_cython_function_address("scipy.linalg.cython_lapack", name))
    for name in ("dpotrf", "dtrtri")
)


def _lapack(routine: Callable[..., None], *arguments: bytes | int | Array) -> bool:
    """Whether it succeeded. SciPy's own wrappers hold the GIL, which would stall every stage."""
    status = ctypes.c_int()
    numbers = (ctypes.byref(ctypes.c_int(a)) if isinstance(a, int) else a for a in arguments)
    # `a.ctypes` itself would leave a cycle for the collector at each call.
    given = (ctypes.c_void_p(a.ctypes.data) if isinstance(a, np.ndarray) else a for a in numbers)
    routine(*given, ctypes.byref(status))
    return not status.value
