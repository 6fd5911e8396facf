"""SPDB-ECEM: a spectral and a polarimetric cascade of CEM ensembles, which guide each other."""

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement, product
from typing import Any

import cv2
import numpy as np
from pydantic import Field

from prismd.messages import Array
from prismd.pipeline.compute.buffers import recycled
from prismd.pipeline.compute.row_bands import in_bands
from prismd.pipeline.compute.simd import LANES
from prismd.pipeline.materials import spdb_kernels as kernels
from prismd.pipeline.materials.spdb_kernels import VALID, Span
from prismd.settings import Settings

LOADINGS = (1e-6, 1e-4)
"""The range of λ, for bands that are scaled to a mean square of 1."""
NORM_PERCENTILES = (0.5, 99.5)
NORM_PIXELS = 32_768
TARGET_GUIDE = 1 / (1 + np.exp(-1))
"""The sigmoid of the target's own response."""


class SpdbOptions(Settings):
    """The paper's parameters. A weight of 0 switches its part off."""

    layers: int = Field(3, ge=1, le=8)
    members: int = Field(6, ge=1, le=32)
    """Randomly regularised CEMs in each layer's ensemble."""
    seed: int = Field(0, ge=0)
    """Of their regularisation."""
    dual_branch: bool = True
    """Without it, one cascade takes the concatenated features."""
    self_guidance: float = Field(1.0, ge=0, le=100)
    """α: the weight of a branch's own previous response."""
    cross_guidance: float = Field(1.0, ge=0, le=100)
    """β: the weight of the other branch's previous response."""
    background_suppression: float = Field(0.35, ge=0, le=10)
    """η_b."""
    local_gain: float = Field(0.25, ge=0, le=10)
    """γ: how much local consistency favours even patches."""
    local_penalty: float = Field(0.35, ge=0, le=10)
    """η_loc: how much it penalises lone pixels."""
    orthogonal_complement: float = Field(0.5, ge=0, le=10)
    """η_o."""
    reliability_gate: bool = True
    """Without it, the branches have equal weights."""
    min_threshold: float = Field(0.8, ge=0, le=1)
    """t: the least threshold of t-OTSU; 0 gives Otsu's own."""


class SpdbEcem:
    """One scene, as the images (bands…, P1, P2, DoLP), in which any target can be scored."""

    def __init__(self, images: Sequence[Array], options: SpdbOptions) -> None:
        self._options, self._shape = options, images[0].shape
        rows, columns = self._shape
        self._pitch = pitch = (columns // (2 * LANES) + 1) * 2 * LANES
        self._features = list(range(1, len(images) + 1))
        first = len(images) + 1
        self._scratch, self._guides = first, [first + 1, first + 2]
        self._responses = first + 3 + np.arange(2 * options.layers).reshape(-1, 2)
        # A row of zeros lies above each plane and two below; one more starts the stack.
        size = (rows + 3) * pitch
        memory = recycled(((self._responses.max() + 1) * size + pitch,))
        memory[:pitch] = 0
        self._stack = stack = memory[pitch:].reshape(-1, size)
        stack[:, :pitch] = stack[:, (rows + 1) * pitch :] = 0

        self._images = stack.reshape(len(stack), -1, pitch)[:, 1 : rows + 1]

        def fill(top: int, bottom: int) -> None:
            valid, *planes = self._images[:first, top:bottom]
            valid[:] = np.arange(pitch) < columns
            for plane, image in zip(planes, images, strict=True):
                kernels.copy_in(image[top:bottom], plane, valid)

        in_bands(fill, rows, columns)
        self._run(kernels.clear_invalid, first)
        step = rows * columns // NORM_PIXELS | 1
        self._sample = step * np.flatnonzero(stack[VALID, ::step])
        bands, polar = self._features[:-3], self._features[-3:]
        self._branches = [bands, polar] if options.dual_branch else [self._features]
        self._sums = np.zeros((len(stack), len(stack)))
        pairs = (combinations_with_replacement([VALID, *each], 2) for each in self._branches)
        self._measure([pair for branch in pairs for pair in branch])
        self._scales = np.ones(len(stack))
        energy = self._sums[bands, bands].mean() / max(self._sums[VALID, VALID], 1)
        self._scales[bands] = 1 / np.sqrt(energy or 1)

    def score(self, target: Array) -> Array:
        """The fused response Yf from 0 to 1, for a target with a value for each image."""
        options, sums = self._options, self._sums
        if not len(self._sample):
            return np.full(self._shape, np.nan, np.float32)
        rng, (low, high) = np.random.default_rng(options.seed), np.log(LOADINGS)
        prior = np.full(len(sums), TARGET_GUIDE)
        prior[self._features] = target
        overlaps = []
        for layer, responses in enumerate(self._responses):
            loadings = np.exp(rng.uniform(low, high, options.members))
            for branch, response in enumerate(responses[: len(self._branches)]):
                inputs, weights = self._ensemble(layer, branch, prior, loadings)
                suppression = options.background_suppression
                self._run(kernels.respond, inputs, weights, suppression, self._scratch)
                local = options.local_gain, options.local_penalty
                self._run(kernels.smooth, self._pitch, self._scratch, *local, response)
            self._normalise(layer)
            spectral, polar = responses
            overlaps.append(sums[spectral, polar] / (sums[spectral, spectral] + 1e-9))

        shares = np.arange(1, options.layers + 1, dtype=np.float32)
        shares /= shares.sum()
        fused, polar = self._guides
        self._run(kernels.combine, self._responses[:, 0].copy(), shares, fused)
        if options.dual_branch:
            extra = options.orthogonal_complement
            weights = np.c_[-extra * shares * overlaps, (1 + extra) * shares].astype(np.float32)
            self._run(kernels.combine, self._responses.ravel(), weights.ravel(), polar)
            planes = fused, polar, self._features[-1]
            spans = tuple(map(self._span, planes))
            self._run(kernels.fuse, planes, spans, options.reliability_gate)
        self._run(kernels.normalise, fused, self._span(fused), self._scratch)
        images = self._images[:, :, : self._shape[1]]
        with np.errstate(invalid="ignore"):  # an invalid pixel becomes 0 / 0
            return np.asarray(np.divide(images[fused], images[VALID], recycled(self._shape)))

    def _ensemble(
        self, layer: int, branch: int, prior: Array, loadings: Array
    ) -> tuple[Array, Array]:
        """A branch's input planes, and (members, inputs, 2) CEM weights for target and background.

        The background is the scene's mean, weighted by 1 − the branch's previous response.
        """
        sums, scales, inputs = self._sums, self._scales.copy(), self._branches[branch]
        low = sums[VALID]
        if layer:
            own, other = self._guides[branch], self._guides[1 - branch]
            scales[own], scales[other] = self._options.self_guidance, self._options.cross_guidance
            inputs = [*inputs, own, other][: len(inputs) + len(self._branches)]
            low = low - sums[self._responses[layer - 1, branch]]
        scales = scales[inputs]
        correlation = sums[np.ix_(inputs, inputs)] * np.outer(scales, scales) / sums[VALID, VALID]
        priors = np.c_[prior[inputs], low[inputs] / max(low[VALID], 1e-9)] * scales[:, None]
        loaded = correlation + loadings[:, None, None] * np.eye(len(inputs))
        weights = np.linalg.solve(loaded, priors)
        weights /= (weights * priors).sum(1, keepdims=True) + 1e-30
        return np.array(inputs), (weights * scales[:, None]).astype(np.float32)

    def _normalise(self, layer: int) -> None:
        """Finish a layer's responses, and take the sums that the next one and the fusion need."""
        count = len(self._branches)
        responses, guides = self._responses[layer, :count].tolist(), self._guides[:count]
        pairs = [(responses[0], response) for response in responses]
        if layer + 1 < self._options.layers:
            pairs += product(guides, [*self._features, *guides])
            for response, inputs in zip(responses, self._branches, strict=True):
                pairs += product([response], [VALID, *inputs, *guides])
            pairs += product([VALID], guides)
        self._measure(pairs, [*zip(responses, map(self._span, responses), guides, strict=True)])

    def _measure(
        self, pairs: Sequence[tuple[int, ...]], raw: Sequence[tuple[int, Span, int]] = ()
    ) -> None:
        """Update these inner products. `raw` responses are normalised first, in the same pass."""
        table = np.unique(np.sort(pairs), axis=0)

        def work(stack: Array) -> Array:
            for each in raw:
                kernels.normalise(stack, *each)
            return kernels.products(stack, table)

        a, b = table.T
        self._sums[a, b] = self._sums[b, a] = np.sum(self._run(work), 0)

    def _run(self, work: Callable[..., Any], *arguments: object) -> list[Any]:
        def band(top: int, bottom: int) -> Any:
            part = self._stack[:, (top + 1) * self._pitch : (bottom + 1) * self._pitch]
            return work(part, *arguments)

        return in_bands(band, *self._shape)

    def _span(self, plane: int) -> Span:
        """What `norm` takes to 0 and 1. The extremes would be a few glints."""
        low, high = np.percentile(self._stack[plane, self._sample], NORM_PERCENTILES).tolist()
        return low, max(high, low + 1e-6)


def t_otsu(score: Array, least: float) -> Array:
    """The mask of scores from 0 to 1 that reach both Otsu's threshold and `least`."""
    counts = cv2.calcHist([score], [0], None, [256], [0, 1.000001]).ravel().astype(float)
    below, moment = counts.cumsum(), (counts * np.arange(256)).cumsum()
    between = (moment[-1] * below - moment * below[-1]) ** 2 / (below * (below[-1] - below)).clip(1)
    return np.asarray(score >= max((int(between.argmax()) + 1) / 256, least))
