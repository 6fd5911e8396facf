"""The time that plans and the camera path add to what the hardware needs. All is simulated."""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.machine import least_seconds
from benchmarks.table import figure, report
from benchmarks.timing import best_seconds
from prismd.daemon.config import Rig
from prismd.daemon.service import Daemon
from prismd.drivers.cameras.pixels import PixelFormat
from prismd.messages import Frame, Gap
from prismd.settings import validated
from prismd.sim.bench import bench
from prismd.sim.emulators.filters import VariSpecEmulator
from tests.drivers.rigs import CAMERA, cell, first, plugins
from tests.drivers.test_lasers import GENERATORS, armed, pulses, rig

EXPOSURE_S = 0.01
SIZE, RATE_HZ, SECONDS = (2448, 2048), 75, 7


class Heard(list):
    def write(self, message):
        if isinstance(message, Frame | Gap):
            self.append((type(message), time.time_ns(), message.time_ns))


def run(driver, seconds=None):
    config = validated(Rig, {"sources": {"rig": {"driver": driver}}, "publish": {"endpoint": None}})
    Daemon(config, [heard := Heard()], live=False).run(seconds)
    return heard


def plan(settle_ms, readout_ms):
    cells = {"kind": "meadowlark", "port": "sim://meadowlark", "model": "D3050"}
    cells |= {"rotator": cell(1), "retarder": cell(2), "settle_ms": settle_ms}
    driver = {
        "kind": "plan",
        "cycles": 3,
        "camera": CAMERA | {"readout_ms": readout_ms},
        "global_shutter": readout_ms > 0,
        "optics": [{"kind": "varispec", "port": "sim://varispec"}, cells],
        "plan": [
            {"wavelength_nm": [480, 550, 620, 680]},
            {"wavelength_nm": 700, "analyser_deg": [0, 45, 90, 135]},
        ],
    }
    cycle_s = np.median(np.diff([began for _, _, began in run(driver)[::8]])) / 1e9
    # Five steps move the filter, which is busy and then settles. All eight move the cells.
    cells_s = settle_ms / 1e3
    needed_s = 5 * max(VariSpecEmulator.BUSY_S + 0.04, cells_s) + 3 * cells_s + 8 * EXPOSURE_S
    job = f"Eight-frame plan, {settle_ms} ms cells, {readout_ms} ms readout: time added"
    figure(job, 100 * (cycle_s / needed_s - 1), "%", via="daemon", at_most=10)


def camera_path():
    camera = {"kind": "stand-in", "region": (0, 0, *SIZE), "rate_hz": RATE_HZ, "layout": "mosaic"}
    heard = run({"kind": "camera", "camera": camera}, SECONDS)
    frames = [(at, taken) for kind, at, taken in heard if kind is Frame]
    rate_hz = (len(frames) - 1) / (frames[-1][0] - frames[0][0]) * 1e9
    late_ms = np.percentile([(at - taken) / 1e6 for at, taken in frames], 99)
    job = f"2448×2048 Mono8 camera at {RATE_HZ}/s"
    figure(job, round(rate_hz), "frames/s", via="daemon", at_least=RATE_HZ)
    figure(f"{job}: gaps", len(heard) - len(frames), "", via="daemon", at_most=0)
    figure(f"{job}: p99 latency", late_ms, "ms", via="daemon")


def laser_rate(name, cameras):
    """The shipped rig's cycle, on pseudo-terminals."""
    bench.cache_clear()
    port = f"sim://{name}?baud=115200&reply_ms=10"
    first(30 * (2 + cameras), rig(name, port, cameras, rate_hz=10, ambient=True), armed())
    rate_hz = 1 / np.mean(np.diff([each.at for each in pulses(1)]))
    job = f"10 Hz lasers, {name} replying in 10 ms, {cameras}-camera rig with ambient frames"
    figure(job, rate_hz, "Hz")


def unpacking(name, columns, rows):
    from harvesters.util.pfnc import Dictionary

    size = columns * rows * int(name[4:6]) // 8
    data = np.random.default_rng(0).integers(256, size=size, dtype="u1")
    pixel_format, proxy = PixelFormat.named(name), Dictionary.get_proxy(name)
    ours = best_seconds(lambda: pixel_format.decode(data, rows, columns), 20)
    peer = best_seconds(lambda: proxy.expand(data), 20)
    limit = least_seconds(moved=size + 2 * columns * rows)
    report(f"Unpacking {columns}×{rows} {name}", ours, peer, against="harvesters", limit=limit)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(plugins(Path(folder)))
        sys.path.append(folder)
        plan(200, 0)
        plan(200, 40)
        plan(30, 0)
        camera_path()
    for name in GENERATORS:
        laser_rate(name, 2)
        laser_rate(name, 1)
    for name in "Mono12p", "Mono12Packed", "Mono10p":
        unpacking(name, *SIZE)
    unpacking("Mono12p", 1_024, 223)
