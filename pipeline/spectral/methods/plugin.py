"""Spectral methods from other packages, which work on plain spectra."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from prismd.errors import InputError
from prismd.messages import Array
from prismd.pipeline.spectral.method import SpectralScene
from prismd.pipeline.spectral.methods.reservoir import spectra
from prismd.pipeline.spectral.methods.sampled import BlockScorer, SampleDetector
from prismd.pipeline.spectral.methods.tail import TailModel
from prismd.pipeline.spectral.options import SpectralMethod
from prismd.pipeline.spectral.pixels import PixelBlock
from prismd.pipeline.spectral.scored import Scored

Fit = Callable[[Array, Array], Callable[[Array], Array]]


def spectral_method(needs: Literal["target", "nothing"]) -> Callable[[Fit], SpectralMethod]:
    """Decorate `fit(background, targets)`, which returns `score(pixels)`.

    All three are (count, bands in use), in the cube's units. The scores are (pixels, targets), or
    (pixels,) for one target or none; higher is more like the target. Any thread may call `score`.
    """
    return lambda fit: SpectralMethod(partial(_detector, fit), needs)


def _detector(fit: Fit, scene: SpectralScene) -> SampleDetector:
    unit, count = scene.basis.sensor.scale, len(scene.labels)

    def learn(sample: Array) -> BlockScorer:
        fitted = fit(sample / unit, scene.targets / unit)

        def planes(pixels: Array) -> Array:
            scores = np.array(fitted(pixels), np.float32)
            if len(scores) != len(pixels) or scores.size != len(pixels) * count:
                wanted = f"{(len(pixels), count)}, not {scores.shape}"
                raise InputError(f"the scores of {scene.options.chosen} must be {wanted}")
            return scores.reshape(-1, count).T

        usual = (each[np.isfinite(each)] for each in planes(sample / unit))
        tails = [TailModel.of_ground(each, 1e-30) for each in usual]

        def score(block: PixelBlock) -> Scored:
            scores = block.masked(planes(spectra(block, unit)))
            sigmas = np.array([*map(TailModel.sigmas, tails, scores)])
            return Scored.of(scores, sigmas, scene.options.least_sigmas)

        return score

    return SampleDetector(scene, scene.labels, learn)
