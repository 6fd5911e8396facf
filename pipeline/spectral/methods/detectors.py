"""Each published method as a `Detector`: its scores, and which of them are hits.

The papers rank pixels and stop there. Here each score also gets a significance, from a fit to the
scores of ordinary ground, so that a false-alarm rate sets the threshold.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from prismd.messages import Array, Sensor
from prismd.pipeline.spectral.background import Background
from prismd.pipeline.spectral.bands import scattered
from prismd.pipeline.spectral.method import SpectralScene
from prismd.pipeline.spectral.methods import bdslrsr, clusters, filters, sparse
from prismd.pipeline.spectral.methods.cascade import Correlation
from prismd.pipeline.spectral.methods.classical import ClassicalFilters
from prismd.pipeline.spectral.methods.network import UPPER_GROUND, SpectralNN
from prismd.pipeline.spectral.methods.refitted import BlockScorer, SampleDetector
from prismd.pipeline.spectral.methods.reservoir import Reservoir, spectra
from prismd.pipeline.spectral.methods.tail import TailModel
from prismd.pipeline.spectral.options import SpectralOptions
from prismd.pipeline.spectral.pixels import Basis, PixelBlock
from prismd.pipeline.spectral.scored import Scored

FITTED_PIXELS = 12_288
"""How much of a sample an anomaly method learns from."""
USUAL_PIXELS = 4_096
"""How much of it shows the scores of ordinary ground."""
SCATTERED_PIXELS = 2_048
"""So many show a whole cube's brightness, and the scores of its ground."""
APART = 5
"""An object lies beyond the 90th percentile by so many times its distance from the median."""
NORMAL_TENTH = 1.2816

FILTERS = {"osp": filters.osp, "hcem": filters.hcem, "ecem": filters.ecem}
SCORERS: dict[str, Callable[[Array], clusters.Scorer]] = {
    "bdslrsr": bdslrsr.bdslrsr,
    "cbad": clusters.cbad,
    "sr": sparse.sr,
    "lrasr": sparse.lrasr,
}


def spectral_nn(scene: SpectralScene) -> SampleDetector:
    """A hit is more likely target than not, and stands out from the ground of its training.

    Where this ground as a whole scores higher than that did, the threshold rises with it.
    """
    assert scene.options.model
    network = SpectralNN(scene.options.model)
    scene = replace(scene, basis=network.basis_for(scene))
    unit = scene.basis.sensor.scale

    def learn(sample: Array) -> BlockScorer:
        usual = network(sample[-USUAL_PIXELS:] / unit)
        drift = max(float(np.quantile(usual, UPPER_GROUND)) - network.card.upper_ground, 0)

        def judge(block: PixelBlock) -> Scored:
            scores = block.masked(network(spectra(block, unit))[None])
            sigmas = network.card.tail.sigmas(scores - drift) * (scores > 0)
            return Scored.of(scores, sigmas, scene.options.least_sigmas)

        return judge

    judge = None if scene.memory_lines else learn(_usual(scene))
    return SampleDetector(scene, [network.card.label], learn, judge)


def for_targets(scene: SpectralScene) -> SampleDetector:
    """A hit stands out in the method's own score, and passes the test that `mf` sets as well.

    A cascade always leaves its best pixels standing, even where there is no target.
    """
    shared = scene.options.model_dump(include={"false_alarm_rate", "review_rate", "min_fill"})
    fit, options = FILTERS[scene.options.chosen], SpectralOptions(method="mf", **shared)
    in_use = Basis(np.arange(len(scene.basis.bands)), scene.basis.centre, Sensor())

    def learn(sample: Array, whole: bool = False) -> BlockScorer:
        data, basis = (scene.data, scene.basis) if whole else (sample[:, None], in_use)
        ground = Correlation(data, basis, _peak(sample), scene.rejects)
        cascades = [fit(ground, target) for target in scene.targets]
        usual = PixelBlock.of(in_use, sample[-USUAL_PIXELS:])
        middle, tenth = np.quantile([cascade(usual) for cascade in cascades], [0.5, 0.9], 1)
        spread = (tenth - middle).clip(1e-6) / NORMAL_TENTH
        matched = ClassicalFilters(
            Background(basis, *basis.moments(ground.sums)), scene.targets, options
        )

        def judge(block: PixelBlock) -> Scored:
            scores = block.masked(np.array([cascade(block) for cascade in cascades]))
            found = matched.score(block)
            if not len(found.hits):
                return Scored(scores)
            own = ((scores.T - middle) / spread)[found.hits, found.hit_planes]
            both = Scored(scores, found.hits, found.hit_planes, np.minimum(found.sigmas, own))
            return both.above(options.least_sigmas)

        return judge

    judge = None if scene.memory_lines else learn(_usual(scene), whole=True)
    return SampleDetector(scene, scene.labels, learn, judge)


def for_anomalies(scene: SpectralScene) -> SampleDetector:
    fit, in_data_units = SCORERS[scene.options.chosen], scene.options.chosen != "cbad"
    least = min(scene.options.least_sigmas, scene.options.joining_sigmas)

    def learn(sample: Array) -> BlockScorer:
        peak, bands = _peak(sample), sample.shape[1]
        sample /= peak
        # The lines to come were not learnt from, so neither are those that set their threshold.
        held_out = min(len(sample) // 4, USUAL_PIXELS) if scene.memory_lines else 0
        scorer = fit(sample[: min(FITTED_PIXELS, len(sample) - held_out)])
        usual, shift = scorer(sample[-(held_out or USUAL_PIXELS) :]), bdslrsr.FLOOR
        if np.median(usual) < 2 * shift:  # with few bands, the method explains even the noise
            shift += float(bands * clusters.Cluster(sample).variances[-1]) ** 0.5
        logs = np.log(usual + shift)
        half, tenth = np.quantile(logs, [0.5, 0.9])
        # A large object must not raise the threshold above itself. No tail is shorter than noise's.
        tail = TailModel.of(logs[logs <= tenth + APART * (tenth - half)], 0.01, (2 * bands) ** -0.5)
        unit = peak / scene.basis.sensor.scale if in_data_units else 1

        def judge(block: PixelBlock) -> Scored:
            scores = block.masked(scorer(spectra(block, peak))[None])
            return Scored.of(scores * unit, tail.sigmas(np.log(scores + shift)), least)

        return judge

    return SampleDetector(scene, scene.labels, learn)


def _usual(scene: SpectralScene) -> Array:
    """Shuffled valid pixels from all over the scene, which may be a sliver in an empty frame."""
    pixels, valid = scene.pixels(scattered(scene.data, SCATTERED_PIXELS))
    if valid.sum() >= SCATTERED_PIXELS / 2:
        return np.asarray(pixels[np.random.default_rng(0).permutation(np.flatnonzero(valid))])
    return Reservoir(scene.basis).add_lines(scene.data).sample()


def _peak(pixels: Array) -> float:
    """The largest value, but for those of a few glints or hot pixels."""
    return float(np.quantile(np.abs(pixels[:SCATTERED_PIXELS]).max(1), 0.999))
