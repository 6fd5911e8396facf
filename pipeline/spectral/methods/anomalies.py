"""BDSLRSR, CBAD, SR and LRASR as detectors: their scores, and which of them are hits.

The papers rank pixels and stop there. Here each score also gets a significance, from a fit to the
scores of ordinary ground, so that a false-alarm rate sets the threshold.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from prismd.messages import Array
from prismd.pipeline.spectral.method import SpectralScene
from prismd.pipeline.spectral.methods import bdslrsr, clusters, sparse
from prismd.pipeline.spectral.methods.reservoir import spectra
from prismd.pipeline.spectral.methods.sampled import (
    USUAL_PIXELS,
    BlockScorer,
    SampleDetector,
    peak_of,
)
from prismd.pipeline.spectral.methods.tail import TailModel
from prismd.pipeline.spectral.options import SpectralMethod
from prismd.pipeline.spectral.pixels import PixelBlock
from prismd.pipeline.spectral.scored import Scored

FITTED_PIXELS = 12_288
"""How much of a sample an anomaly method learns from."""


def _detector(fit: Callable[[Array], clusters.Scorer], scene: SpectralScene) -> SampleDetector:
    least = min(scene.options.least_sigmas, scene.options.joining_sigmas)

    def learn(sample: Array) -> BlockScorer:
        peak, bands = peak_of(sample), sample.shape[1]
        sample /= peak
        # The lines to come were not learnt from, so neither are those that set their threshold.
        held_out = min(len(sample) // 4, USUAL_PIXELS) if scene.memory_lines else 0
        scorer = fit(sample[: min(FITTED_PIXELS, len(sample) - held_out)])
        usual, shift = scorer(sample[-(held_out or USUAL_PIXELS) :]), bdslrsr.FLOOR
        if np.median(usual) < 2 * shift:  # with few bands, the method explains even the noise
            shift += float(bands * clusters.Cluster(sample).variances[-1]) ** 0.5
        # No tail is shorter than that of noise.
        tail = TailModel.of_ground(np.log(usual + shift), (2 * bands) ** -0.5)
        unit = peak / scene.basis.sensor.scale if scene.options.chosen != "cbad" else 1

        def score(block: PixelBlock) -> Scored:
            scores = block.masked(scorer(spectra(block, peak))[None])
            return Scored.of(scores * unit, tail.sigmas(np.log(scores + shift)), least)

        return score

    return SampleDetector(scene, scene.labels, learn)


BDSLRSR = SpectralMethod(partial(_detector, bdslrsr.bdslrsr), "nothing", joins=2.33, rate=5e-3)
CBAD = SpectralMethod(partial(_detector, clusters.cbad), "nothing", joins=2.33, rate=2e-3)
SR = SpectralMethod(partial(_detector, sparse.sr), "nothing", joins=2.33, rate=5e-3)
LRASR = SpectralMethod(partial(_detector, sparse.lrasr), "nothing", joins=2.33, rate=1e-3)
