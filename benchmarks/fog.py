"""PFOD-Net's ablation: every model learns from clear weather, and is tested in simulated fog.

    prismd simulate-road road
    python -m benchmarks.fog road [OPTIONS OF prismd train yolo]

Every model trains for the same number of steps; several at once if there are cores to spare.
Add `--seed` or `--haze 0` for the other runs.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from prismd.evaluation.mean_ap import evaluate
from prismd.formats.yolo_dataset import open_dataset

BUDGET = ["--epochs", "25", "--batch", "32"]
MODELS = {
    "intensity alone": "--architecture yolov8n --planes s0",
    "polarised input": "--architecture yolov8n",
    "+ PTFE": "--without dcaspp --without ghost",
    "+ DCASPP": "--without ghost",
    "+ Ghost (PFOD-Net)": "",
}


def trial(name, data, options, model):
    dataset = open_dataset(data)
    train = [sys.executable, "-m", "prismd", "train", "yolo", data, "--out", model]
    train += [*BUDGET, *MODELS[name].split(), *options]
    done = subprocess.run(train, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    fog = evaluate(model, dataset, dataset.images("test"))
    spent = done.stderr.rpartition("prismd: ")[2].splitlines()[0]
    return f"{name}: {spent}\n  clear: {done.stdout.partition(': ')[2]}  fog:   {fog}"


if __name__ == "__main__":
    at_once, (data, *options) = max(len(os.sched_getaffinity(0)) // 3, 1), sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(at_once) as pool:
        runs = [(name, Path(data), options, Path(folder, f"{name}.onnx")) for name in MODELS]
        for row in pool.map(lambda run: trial(*run), runs):
            print(row, flush=True)
