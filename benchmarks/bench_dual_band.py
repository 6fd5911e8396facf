"""The dual-band chains through Python, the command line and the daemon, on simulated returns."""

import tempfile
import time
from pathlib import Path
from timeit import timeit

import numpy as np
from msgspec.structs import replace

from benchmarks.dual_band_peer import Chain
from benchmarks.rig import bench
from benchmarks.table import figure, report
from benchmarks.timing import best_seconds, cli_seconds, python
from prismd.formats.recording import read_messages
from prismd.messages import Frame
from prismd.pipeline.dual_band.bins import RANGES_M
from prismd.pipeline.dual_band.classifier import BinCard, Classifier, ClassifierCard
from prismd.pipeline.dual_band.features import FEATURES, measure
from prismd.pipeline.dual_band.pairing import Pairs
from prismd.pipeline.dual_band.stage import DualBand
from prismd.sim.dual_band.block import BAND_RATIO, AcquisitionBlock
from prismd.sim.dual_band.data_set import PAIRING, pair_of, truth_of
from prismd.sim.dual_band.returns import LABELS

ROOT = Path(__file__).parents[1]
CLASSIFIER = ROOT / "configs/models/sim-dual-band-classifier.onnx"
NETWORK = ROOT / "configs/models/sim-dual-band-network.onnx"
CHAINS = {"spot finder": [], "network": [NETWORK]}
PEER = "OpenCV + ONNX Runtime"


def seconds_each(work, jobs):
    """Each job's better time of two."""
    return [best_seconds(lambda job=job: work(job), 2) for job in jobs]


def chains(columns, rows, ranges_m, goals_ms=()):
    """From the four frames of a trigger to its detections, with ten objects at each range."""
    triggers = [
        [replace(f, data=f.data[:rows].copy()) for f in AcquisitionBlock(77, at, columns).frames(0)]
        for at in ranges_m
    ]
    for index, (name, networks) in enumerate(CHAINS.items()):
        stage = DualBand(
            band_ratio=BAND_RATIO, classifier=CLASSIFIER, networks=[{"model": n} for n in networks]
        ).build()

        def ours(frames, stage=stage):
            return [list(stage.process(frame)) for frame in frames]

        def theirs(frames, chain=Chain(CLASSIFIER, *networks)):  # noqa: B008
            return chain([f.data for f in frames], RANGES_M.index(frames[0].optics.range_m))

        job = f"Dual-band pair, {columns}×{rows}, {name}"
        times = (np.mean(seconds_each(each, triggers)) for each in (ours, theirs))
        report(job, *times, against=PEER)
        if goals_ms:
            every = [timeit(lambda f=f: ours(f), number=1) for f in 8 * triggers]
            figure(f"{job}, p99", np.percentile(every, 99) * 1e3, "ms", at_most=goals_ms[index])


def rig(pairs=100):
    """The shipped rig, whose simulated cameras share the cores. Then its recording is replayed."""
    text = (ROOT / "configs/sim-dual-band.toml").read_text()
    text = text[text.index("[sources") :].replace('"models/', f'"{ROOT}/configs/models/')
    text = text.replace('"street" }', '"street", seed = 77, ranges_m = [600], pulses = 999 }')
    with bench() as place:
        recording, triggers = place.folder / "street.mcap", place.folder / "triggers.npy"
        with place.running(text, "--record", recording):
            while not place.status()["sources"]["street"]["states"]:
                time.sleep(0.1)
            python("-m", "prismd", "ctl", "arm", "--for", 600)
            while (source := place.status()["sources"]["street"])["frames_in"] < 4 * pairs:
                time.sleep(0.5)
        job, rate = "Dual-band rig, 832×832, network", round(source["frames_per_s"] / 4)
        figure(job, rate, "pairs/s", via="daemon", at_least=10)
        figure(f"{job}, p99", source["latency_ms"]["p99"], "ms", via="daemon", at_most=100)
        images = [each.data for each in read_messages(recording) if isinstance(each, Frame)]
        np.save(triggers, np.reshape(images[: len(images) // 4 * 4], (-1, 4, 832, 832)))
        ours = cli_seconds("replay", recording, "--speed", "max", repeats=1)
        start = time.perf_counter()
        python(
            "-m", "benchmarks.dual_band_peer", triggers, CLASSIFIER, RANGES_M.index(600), NETWORK
        )
        job = f"Dual-band replay of {len(images) // 4} pairs, network"
        report(job, ours, time.perf_counter() - start, via="CLI", against=PEER)


def forest():
    from sklearn.ensemble import RandomForestClassifier

    from prismd.training.dual_band.graph import save_classifier
    from prismd.training.dual_band.search import BinModel

    blocks = [AcquisitionBlock(seed, 1_400, 256, 16) for seed in range(20)]
    truth = [truth_of(block, 0) for block in blocks]
    planes = (pair_of(block, 0, Pairs(PAIRING)) for block in blocks)
    features = np.concatenate([measure(p, t[:, :4]) for p, t in zip(planes, truth, strict=True)])
    inputs, classes = (
        np.arcsinh(features.transpose(1, 0, 2)),
        np.concatenate(truth)[:, 4].astype(int),
    )
    forests = [
        RandomForestClassifier(300, random_state=0).fit(x[20:], classes[20:]) for x in inputs
    ]
    within = BinCard(range_m=1, low_m=0, high_m=2)
    with tempfile.TemporaryDirectory() as folder:
        card = ClassifierCard(
            labels=LABELS, cat_eye=(), bins=(within,), trained_on="simulation only"
        )
        path = Path(folder, "forest.onnx")
        save_classifier(path, card, [BinModel(dict.fromkeys(FEATURES, True), 0, forests)])
        classifier = Classifier(path)

    def peer():
        return [each.predict_proba(x[:20]) for each, x in zip(forests, inputs, strict=True)]

    ours = best_seconds(lambda: classifier.probabilities(features[:20], within), 50)
    peers = []
    for jobs in 1, 2:
        for each in forests:
            each.n_jobs = jobs
        peers.append(best_seconds(peer, 10))
    report("300 trees, 20 spots, both presets", ours, min(peers), 20, against="scikit-learn")


if __name__ == "__main__":
    chains(333, 251, RANGES_M[::3])
    chains(832, 832, RANGES_M, (10, 100))
    chains(2_000, 1_501, RANGES_M[2::6])
    rig()
    forest()
