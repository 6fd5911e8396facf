"""The paper's five rows, and the spot finder's, on unseen simulated blocks. It needs a GPU.

    python -m benchmarks.dual_band_accuracy FOLDER [ROW]...

The networks train side by side. Whatever FOLDER already holds is kept.
The shipped models are its `attention.onnx` and `fused.onnx`.
"""

import os
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import chain
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from prismd.evaluation.mean_ap import mean_average_precision
from prismd.formats.yolo_dataset import open_dataset
from prismd.messages import Detection, Frame
from prismd.pipeline.dual_band.bins import bins_at
from prismd.pipeline.dual_band.candidates import OVERLAP
from prismd.pipeline.dual_band.classifier import CLUTTER
from prismd.pipeline.dual_band.recogniser import UNCLASSIFIED, Recogniser, Recognition
from prismd.pipeline.yolo.boxes import suppress
from prismd.pipeline.yolo.detector import YoloDetector, YoloOptions
from prismd.sim.dual_band.data_set import TEST, TRAIN
from prismd.sim.dual_band.returns import LABELS
from prismd.training.dual_band.labelled import block_and_range, read_pair

CORES = len(os.sched_getaffinity(0))
BOTH = "--planes 808nm,905nm"
NETWORKS = {
    "808": "--planes 808nm",
    "905": "--planes 905nm",
    "concatenated": f"{BOTH} --without attention",
    "attention": BOTH,
}
RECIPE = (
    f"--architecture db-msaf --size-px {TRAIN.size_px} --crop-px 256 --zoom 0 --gain 0 --batch 48 "
    "--learning-rate 0.003 --epochs 10000 --compact"
)
CHAINS = {
    "attention + classifier": {"networks": [{"model": "attention.onnx"}]},
    "the same, whole image": {"networks": [{"model": "attention.onnx"}], "whole_image": True},
    "spots + classifier": {},
}
MINUTES, BLOCKS = 4, 125
OPERATING_SCORE = 0.25


def prismd(arguments, threads):
    environment = os.environ | {"PRISMD_THREADS": str(max(threads, 1)), "OMP_NUM_THREADS": "1"}
    return subprocess.Popen([sys.executable, "-m", "prismd", *arguments.split()], env=environment)


def make(*jobs):
    """Run side by side those (file, arguments, threads) whose file is missing."""
    running = [prismd(*job) for file, *job in jobs if not Path(file).exists()]
    if any([each.wait() for each in running]):  # noqa: C419  (wait for them all)
        sys.exit("a step failed")


def train():
    make(("pairs/data.yaml", f"pairs simulate --out pairs --blocks {BLOCKS}", CORES))
    yolo = f"train yolo pairs {RECIPE} --minutes {MINUTES}"
    # A forest would take the shipped models past 10 MB.
    search = "train dual-band pairs --out classifier.onnx --minutes 3 --family logistic"
    make(
        ("classifier.onnx", search, CORES // 2),
        *((f"{row}.onnx", f"{yolo} {own} --out {row}.onnx", 2) for row, own in NETWORKS.items()),
    )
    tune = "train dual-band pairs --from classifier.onnx --network attention.onnx --out fused.onnx"
    make(("fused.onnx", tune, CORES))


def run_row(row, images):
    """For each image, every class that is offered, and the best one for each spot.

    Both are rows of box, score, this frame's class and the track's class.
    """
    dataset, found = open_dataset(Path("pairs")), []
    if row in NETWORKS:
        detector = YoloDetector(
            Path(f"{row}.onnx"), YoloOptions(confidence=0.001, size_px=TEST.size_px)
        )
        offered = [detector(*dataset.read(image)).boxes for image in images]
        found = [(boxes, suppress(boxes, OVERLAP, True, len(boxes))) for boxes in offered]
        return [[each[:, [0, 1, 2, 3, 4, 5, 5]] for each in both] for both in found]
    for number, image in enumerate(images):
        if not number % TEST.pulses:
            recogniser = Recogniser(Recognition(classifier="fused.onnx", **CHAINS[row]))
        pair = Frame(source="", time_ns=0, seq=number, data=read_pair(dataset, image)[0])
        seen = recogniser.examine(pair, block_and_range(image)[1])
        spots = [_rows(each) for each in seen if isinstance(each, Detection)]
        both = [*chain(*spots)], [rows[0] for rows in spots]
        found.append([np.reshape(each, (-1, 7)) for each in both])
    return found


def _rows(seen):
    number = [*LABELS, CLUTTER, UNCLASSIFIED].index
    scores = seen.details.get("frame_scores", {UNCLASSIFIED: seen.score}).items()
    return [(*seen.box, score, number(label), number(seen.label)) for label, score in scores]


def answers(found, truth):
    """For each object, the two classes of the best box on it, or −1 where it was missed."""
    found = found[found[:, 4] >= OPERATING_SCORE]
    result = np.full((len(truth), 2), -1)
    for own, box in zip(result, truth, strict=True):
        low, high = np.maximum(found[:, :2], box[:2]), np.minimum(found[:, 2:4], box[2:4])
        shared = (high - low).clip(0).prod(axis=1)
        joined = (found[:, 2:4] - found[:, :2]).prod(axis=1) + (box[2:4] - box[:2]).prod() - shared
        if len(on := found[shared >= joined / 2]):
            own[:] = on[on[:, 4].argmax(), 5:]
    return result


def scores(found, truth):
    offered, best = zip(*found, strict=True)
    precision, single = (
        mean_average_precision([each[:, :6] for each in way], truth, LABELS)
        for way in (offered, best)
    )
    given = np.concatenate([answers(*each) for each in zip(best, truth, strict=True)])
    right = np.concatenate(truth)[:, 4]
    wrong = (given != right[:, None]) & (given >= 0)
    last = np.concatenate(
        [[n % TEST.pulses == TEST.pulses - 1] * len(t) for n, t in enumerate(truth)]
    )
    return (
        f"{precision.map50:.3f}  {precision.map50_95:.3f}  {single.map50:.3f}  "
        f"{(given[:, 0] < 0).mean():6.1%}  {wrong[:, 0].mean():6.1%}  {wrong[last, 1].mean():6.1%}"
    )


def truth_of(images):
    dataset = open_dataset(Path("pairs"))
    return [dataset.labels(image) * (*[TEST.size_px] * 4, 1) for image in images]


def evaluate(rows):
    by_bin = defaultdict(list)
    for image in open_dataset(Path("pairs")).images("test"):
        within = next(each for each in bins_at() if each.holds(block_and_range(image)[1]))
        by_bin[within.range_m].append(image)
    ranges = sorted(by_bin)
    groups = [by_bin[at] for at in ranges]
    truth = [truth_of(images) for images in groups]
    os.environ.update(PRISMD_THREADS="1", OMP_NUM_THREADS="1")
    with ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
        running = {row: pool.map(partial(run_row, row), groups) for row in rows}
        tables = {}
        for row, results in running.items():
            found = list(results)
            whole = [[each for group in groups for each in group] for groups in (found, truth)]
            tables[row] = pool.map(scores, [whole[0], *found], [whole[1], *truth])
        print(f"{sum(map(len, whole[1])):,} simulated objects in {len(whole[1])} pairs")
        print(f"{'':32}mAP50  50-95  single  missed  misnamed, and after five frames")
        for row, table in tables.items():
            for at, line in zip(["all", *ranges], table, strict=True):
                print(f"{row:24}{at:>6}  {line}")


if __name__ == "__main__":
    folder, *rows = sys.argv[1:]
    Path(folder).mkdir(exist_ok=True)
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    os.chdir(folder)
    train()
    evaluate(rows or [*NETWORKS, *CHAINS])
