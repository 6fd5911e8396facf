"""The first run on a machine, whose kernel cache is empty, beside the next.

python -m benchmarks.bench_first_run
"""

import os
import resource
import shutil
import tempfile
import time
from functools import partial

import cv2
import numpy as np

from benchmarks.rig import bench
from benchmarks.table import figure
from benchmarks.timing import python
from prismd.sim.flight import Flight, SimFlight
from tests.support import save_flight

QUIET = "view.enabled = false\nmetrics.enabled = false"


def seconds(work):
    """By the clock, and on the processor."""

    def clocks():
        return np.array(
            [time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])]
        )

    start = clocks()
    work()
    return clocks() - start


def command(*arguments):
    python("-m", "prismd", *arguments, "--out", rig.folder / "out")
    shutil.rmtree(rig.folder / "out")


def start_daemon():
    with rig.daemon('kind = "sim-flight"', tables=QUIET):
        pass


with bench() as rig:
    cube, target = save_flight(rig.folder, Flight(SimFlight(samples=100, bands=120)), 100)
    python("-m", "prismd", "simulate-survey", "--out", survey := rig.folder / "survey")
    ramp = np.add.outer(np.arange(1024), np.arange(1224)) // 10
    cv2.imwrite(mosaic := str(rig.folder / "mosaic.png"), ramp.astype(np.uint8))
    jobs = {
        "`detect`, a small cube": partial(command, "detect", cube, "--target", target),
        "`detect`, a survey": partial(
            command, "detect", survey, "--config", survey / "survey.toml"
        ),
        "`run`, until ready, and its stop": start_daemon,
        "`stokes`, 1224×1024": partial(command, "stokes", mosaic),
    }
    for job, work in jobs.items():
        os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(dir=rig.folder)
        for run in "First", "Second":
            wall, processor = seconds(work)
            figure(f"{run} run of {job} ({processor:.1f} s of CPU)", wall, "s", via="CLI")
