"""What a wrong gain does to the shipped classifier, with and without its check for novelty.

python -m benchmarks.dual_band_novelty
"""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from msgspec.structs import replace

from benchmarks.table import figure
from prismd.messages import Detection
from prismd.pipeline.dual_band.bins import bins_at
from prismd.pipeline.dual_band.classifier import KIND, Classifier
from prismd.pipeline.dual_band.stage import DualBand, DualBandStage
from prismd.pipeline.onnx_model import save_model
from prismd.sim.dual_band.block import BAND_RATIO, SENSOR, AcquisitionBlock

MODELS = Path(__file__).parents[1] / "configs/models"
CLASSIFIER = MODELS / "sim-dual-band-classifier.onnx"
CHAINS = {"spot finder": [], "network": [{"model": MODELS / "sim-dual-band-network.onnx"}]}
FAULTS = {"half the light": (0.5, 1), "half the counts": (1, 0.5), "twice the light": (2, 1)}
"""Gains before the sensor saturates, and after."""
CONFIDENT = 0.5


def unchecked(folder):
    """The shipped classifier with only the metadata that version 1 wrote."""
    card = Classifier(CLASSIFIER).card
    bins = tuple(replace(each, known=None, needs={}) for each in card.bins)
    save_model(onnx.load(CLASSIFIER), folder / "old.onnx", KIND, replace(card, bins=bins))
    return folder / "old.onnx"


def scaled(frames, gain):
    black = SENSOR.black_level
    return [
        replace(f, data=np.rint(f.data * float(gain) + black * (1 - gain)).astype("u1"))
        for f in frames
    ]


def outcomes(chains, seed, objects, pulses, light=1, counts=1):
    """For each chain's settings, over a block in each bin for each number of `objects`."""
    rng, totals = np.random.default_rng(seed), {name: Counter() for name in chains}
    for number, count in enumerate(objects):
        # Each bin keeps its own votes, so one stage can serve a block of each.
        stages = {k: DualBandStage(DualBand(band_ratio=BAND_RATIO, **v)) for k, v in chains.items()}
        for within in bins_at():
            range_m = rng.uniform(within.low_m, within.high_m)
            block = AcquisitionBlock(seed + number, range_m, 384, count, light)
            for pulse in range(pulses):
                frames, truth = scaled(block.frames(pulse), counts), block.truth(pulse)
                for name, stage in stages.items():
                    totals[name].update(_judged(stage, frames, truth))
    return totals


def _judged(stage, frames, truth):
    for seen in (x for frame in frames for x in stage.process(frame) if isinstance(x, Detection)):
        on = [t for t in truth if t.box[0] < seen.x < t.box[2] and t.box[1] < seen.y < t.box[3]]
        yield "spots"
        if seen.label == "unclassified":
            yield "unclassified"
        elif on and seen.label != on[0].label and seen.score >= CONFIDENT:
            yield "wrong"


def main(seed=4_000_000, objects=(1, 3, 7, 10), pulses=10):
    with tempfile.TemporaryDirectory() as folder:
        models = {"with": CLASSIFIER, "without": unchecked(Path(folder))}
        chains = {
            (name, check): {"classifier": model, "networks": networks}
            for name, networks in CHAINS.items()
            for check, model in models.items()
        }
        usual = outcomes(chains, seed, objects, pulses)
        for name in CHAINS:
            own = usual[name, "with"]
            job = f"Dual-band, {name}: of {own['spots']:,} ordinary simulated spots, unclassified"
            figure(job, 100 * own["unclassified"] / own["spots"], "%", at_most=2)
        for fault, gains in FAULTS.items():
            totals = outcomes(chains, seed, objects, pulses, *gains)
            for name in CHAINS:
                after, before = (totals[name, check]["wrong"] for check in models)
                job = f"Dual-band, {name}, {fault}: fall in {before:,} confident wrong classes"
                figure(job, 100 - 100 * after / before, "%", at_least=75)


if __name__ == "__main__":
    main()
