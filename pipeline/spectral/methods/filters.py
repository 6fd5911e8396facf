"""OSP, hCEM and E-CEM, each as a cascade of linear filters."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import lapack

from prismd.messages import Array, Sensor
from prismd.pipeline.spectral.background import Background
from prismd.pipeline.spectral.method import SpectralScene
from prismd.pipeline.spectral.methods.cascade import TARGET_SIGMOID, Cascade, Correlation, Survivors
from prismd.pipeline.spectral.methods.classical import ClassicalFilters
from prismd.pipeline.spectral.methods.sampled import (
    USUAL_PIXELS,
    BlockScorer,
    SampleDetector,
    peak_of,
    scattered_sample,
)
from prismd.pipeline.spectral.options import SpectralMethod, SpectralOptions
from prismd.pipeline.spectral.pixels import Basis, PixelBlock
from prismd.pipeline.spectral.scored import Scored

BACKGROUND_ENERGY = 0.999
"""The share of the scene's energy in the subspace that OSP removes."""

HCEM_LOADING, HCEM_TOLERANCE, HCEM_MAX_LAYERS = 1e-4, 1e-6, 100

NORMAL_TENTH = 1.2816
WINDOWS = (1 / 4, 2 / 4, 3 / 4, 1)
ECEM_LAYERS, ECEM_MEMBERS = 10, 6
ECEM_LOADING = 1e-6
"""Each member's loading is drawn evenly from between a tenth of this and this."""


def osp(ground: Correlation, target: Array) -> Cascade:
    """dᵀPx / dᵀPd, with P = I − UU⁺. U holds the rejects and the scene's leading eigenvectors."""
    target, rejects = target / ground.peak, ground.rejects
    energies, axes = np.linalg.eigh(ground.correlation)
    needed = 1 + np.searchsorted(energies[::-1].cumsum(), BACKGROUND_ENERGY * energies.sum())
    count = min(needed, (len(target) - len(rejects)) // 2)
    undesired = np.c_[axes[:, ::-1][:, : max(count, 0)], rejects.T / ground.peak]
    left = target - undesired @ np.linalg.lstsq(undesired, target)[0]
    return ground.cascade([left / max(left @ target, 1e-12 * (target @ target))])


def hcem(ground: Correlation, target: Array) -> Cascade:
    """CEM again and again on what the last layer left, until the output energy settles."""
    target = target / ground.peak
    survivors, correlation, filters, previous = Survivors(ground), ground.correlation, [], np.inf
    while True:
        filters.append(_cem(correlation, target, HCEM_LOADING))
        energy = filters[-1] @ correlation @ filters[-1]
        if abs(previous - energy) < HCEM_TOLERANCE or len(filters) == HCEM_MAX_LAYERS:
            return ground.cascade(filters)
        correlation, previous = survivors.after(filters), energy


def ecem(ground: Correlation, target: Array) -> Cascade:
    """Layers of randomly loaded CEMs, on the outputs of CEMs that scan the spectrum.

    Those features are linear in the pixel, and so is the mean of a layer's members. So each layer
    is one filter on the bands, and the features are never formed.
    """
    target, rng = target / ground.peak, np.random.default_rng(0)

    def loadings(count: int) -> Array:
        return rng.uniform(ECEM_LOADING / 10, ECEM_LOADING, count)

    windows = _windows(len(target))
    scan = np.zeros((len(windows), len(target)))
    for row, window, loading in zip(scan, windows, loadings(len(windows)), strict=True):
        row[window] = _cem(ground.correlation[window, window], target[window], loading)
    filters: list[Array] = []
    for layer in range(ECEM_LAYERS):
        bands = ground.scaled(filters) if layer else ground.correlation
        features = scan @ bands @ scan.T
        # As published the target shrinks too, which is the same as the loading growing.
        drawn = loadings(ECEM_MEMBERS) / TARGET_SIGMOID ** (2 * layer)
        members = [_cem(features, scan @ target, loading) for loading in drawn]
        filters.append(np.mean(members, 0) @ scan)
    return ground.cascade(filters, sigmoid=True)


def _windows(bands: int) -> list[slice]:
    step = 2 if bands > 16 else 1
    widths = sorted({max(1, round(share * bands)) for share in WINDOWS})
    return [slice(at, at + width) for width in widths for at in range(0, bands - width + 1, step)]


def _cem(correlation: Array, target: Array, loading: float) -> Array:
    """(R + λI)⁻¹d / dᵀ(R + λI)⁻¹d, with a larger λ only where rounding has left R indefinite."""
    for share in 1, 1e2, 1e4, 1e6:
        loaded = correlation.copy()
        loaded.flat[:: len(target) + 1] += share * loading
        _, solved, failed = lapack.dposv(loaded.T, target, lower=True, overwrite_a=True)
        if not failed:
            return np.asarray(solved / (solved @ target) if target.any() else solved)
    raise np.linalg.LinAlgError("the correlation matrix is not positive definite")


def _detector(fit: Callable[[Correlation, Array], Cascade], scene: SpectralScene) -> SampleDetector:
    """A hit stands out in the method's own score, and passes the test that `mf` sets as well.

    A cascade always leaves its best pixels standing, even where there is no target.
    """
    shared = scene.options.model_dump(include={"false_alarm_rate", "review_rate", "min_fill"})
    options = SpectralOptions(method="mf", **shared)
    in_use = Basis(np.arange(len(scene.basis.bands)), scene.basis.centre, Sensor())

    def learn(sample: Array, whole: bool = False) -> BlockScorer:
        data, basis = (scene.data, scene.basis) if whole else (sample[:, None], in_use)
        ground = Correlation(data, basis, peak_of(sample), scene.rejects)
        cascades = [fit(ground, target) for target in scene.targets]
        usual = PixelBlock.of(in_use, sample[-USUAL_PIXELS:])
        middle, tenth = np.quantile([cascade(usual) for cascade in cascades], [0.5, 0.9], 1)
        spread = (tenth - middle).clip(1e-6) / NORMAL_TENTH
        background = Background(basis, *basis.moments(ground.sums))
        matched = ClassicalFilters(background, scene.targets, options)

        def score(block: PixelBlock) -> Scored:
            scores = block.masked(np.array([cascade(block) for cascade in cascades]))
            found = matched.score(block)
            if not len(found.hits):
                return Scored(scores)
            own = ((scores.T - middle) / spread)[found.hits, found.hit_planes]
            both = Scored(scores, found.hits, found.hit_planes, np.minimum(found.sigmas, own))
            return both.above(options.least_sigmas)

        return score

    score = None if scene.memory_lines else learn(scattered_sample(scene), whole=True)
    return SampleDetector(scene, scene.labels, learn, score)


OSP = SpectralMethod(partial(_detector, osp), "target", rejects=True)
HCEM = SpectralMethod(partial(_detector, hcem), "target")
ECEM = SpectralMethod(partial(_detector, ecem), "target")
