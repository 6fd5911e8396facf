"""`prismd detect` on a simulated cube of 6.4 GB, and on cubes a tenth the size in each interleave.

It needs 7 GB in the temporary folder, and a minute or two.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from benchmarks.timing import best_seconds
from prismd.formats.writing import write_header
from prismd.messages import Sensor
from prismd.sim.flight import SCALE, Flight, SimFlight
from prismd.survey.main import run_survey
from tests.support import job_for

TARGET = Path(__file__).parents[1] / "configs/targets/sim-green-plastic.csv"
LINES, SAMPLES, BANDS = 1705, 3461, 272
MAP_INFO = "UTM, 1, 1, 375000, 4958000, 0.02, 0.02, 34, North, WGS-84"


def detect(*arguments):
    """The seconds of a whole process, and its greatest private memory in MB."""
    command = [sys.executable, "-m", "prismd", "detect", *map(str, arguments)]
    start, private = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        while process.poll() is None:
            memory = process.memory_info()
            private = max(private, memory.rss - memory.shared)
            time.sleep(0.02)
        assert process.returncode == 0, process.stderr.read()
    return time.perf_counter() - start, private / 1e6


def run(path, lines, interleave):
    """Write a float32 cube that repeats a stretch of flight, time it, and delete it."""
    flight = Flight(SimFlight(samples=SAMPLES, bands=BANDS, target_every_lines=20))
    with threadpool_limits(1):
        stretch = flight.cube(LINES // 10)
    with path.open("wb") as file:
        if interleave == "bsq":
            for band in range(BANDS):
                np.resize(stretch[..., band] / np.float32(SCALE), (lines, SAMPLES)).tofile(file)
        for y in range(lines) if interleave != "bsq" else ():
            line = stretch[y % len(stretch)] / np.float32(SCALE)
            np.ascontiguousarray(line if interleave == "bip" else line.T).tofile(file)
    sensor, place = (
        Sensor(wavelength_nm=flight.sensor.wavelength_nm),
        {"map info": f"{{{MAP_INFO}}}"},
    )
    shape = lines, SAMPLES, BANDS
    write_header(path.with_suffix(".hdr"), shape, np.dtype("f4"), interleave, sensor, place)
    out = path.with_name("results")
    seconds, private = min(detect(path, "--target", TARGET, "--out", out) for _ in range(2))
    job = job_for(spectral={"targets": [TARGET]})
    with redirect_stdout(None):
        warm = best_seconds(lambda: run_survey(job, [path], out), repeats=1)
    path.unlink()
    per_pixel = np.array([seconds, warm]) / (lines * SAMPLES) * 1e6
    print(
        f"{lines} × {SAMPLES} × {BANDS} {interleave.upper()}: {seconds:.2f} s, {private:.0f} MB "
        f"private; {per_pixel[0]:.2f} µs a pixel, or {per_pixel[1]:.2f} without start-up"
    )
    return per_pixel


def main(lines):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cube.raw")
        tenth = np.array([run(path, lines // 10, each) for each in ("bil", "bip", "bsq")])
        ratios = {
            "Slowest interleave to fastest (goal 1.5)": tenth.max(0) / tenth.min(0),
            "Time per pixel, full to tenth (goal 1.25)": run(path, lines, "bsq") / tenth[-1],
        }
    for title, (whole, warm) in ratios.items():
        print(f"{title}: {whole:.2f}x, or {warm:.2f}x without start-up")


if __name__ == "__main__":
    main(LINES)
