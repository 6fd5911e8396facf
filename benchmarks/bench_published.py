"""The published methods, `eval` and `train spectral` beside their peers, on simulated flights."""

import tempfile
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

import prismd
from benchmarks import published_peers as peers
from benchmarks.bench_daemon import lines_per_second, replay
from benchmarks.machine import least_seconds
from benchmarks.table import figure, report
from benchmarks.timing import best_seconds, cli_seconds, peer_seconds, script_seconds
from prismd.formats.cube import Cube
from prismd.formats.spectrum import Spectrum
from prismd.sim.flight import SCALE
from prismd.training.spectral_nn.trainer import train_spectral
from tests.pipeline.spectral.scenes import scene
from tests.support import save_flight

SMALL, LARGE = (97, 113, 189), (131, 601, 251)
SENSOR_RATE = 350


def named(method, shape):
    return f"`{method}` of {' × '.join(map(str, shape))}"


def trained(flight, path):
    ground = Cube("", flight.cube(16), flight.sensor)
    train_spectral(ground, path, spectrum=Spectrum("", flight.target))
    return path


def quick_methods(shape, folder):
    """The small cube is float32 by pixel, and the large one uint16 by line."""
    flight, cube, _ = scene(*shape, seed=31)
    data = np.array(cube.data, "f4", order="C") if shape == SMALL else cube.data
    target, one_pass = flight.target * SCALE, data.size * shape[2]
    repeats = 4 if shape == SMALL else 1
    for method, passes in ("osp", 1), ("hcem", 2), ("ecem", 10):
        ours = best_seconds(partial(prismd.detect, data, target, method), 7)
        peer = peer_seconds(partial(getattr(peers, method), data, target), repeats)
        limit = least_seconds(passes * one_pass)
        report(named(method, shape), ours, peer, against="numpy", limit=limit)
    ours = best_seconds(partial(prismd.detect, data, method="cbad"), 5)
    peer = peer_seconds(partial(peers.cbad, data), repeats)
    report(named("cbad", shape), ours, peer, against="scikit-learn")
    model = trained(flight, folder / "m.onnx")
    ours = best_seconds(partial(prismd.detect, Cube("", data, flight.sensor), model=model), 7)
    peer = peer_seconds(partial(peers.spectral_nn, data), 4)
    report(named("spectral-nn", shape), ours, peer, against="torch")


def slow_method(method, shape, against, goal=2):
    """Its peer takes seconds, so it runs once, on the one thread that suits these shapes."""
    data = scene(*shape, seed=32)[1].data
    ours = best_seconds(partial(prismd.detect, data, method=method), 1)
    with threadpool_limits(1):
        start = time.perf_counter()
        getattr(peers, method)(data)
    report(named(method, shape), ours, time.perf_counter() - start, goal, against=against)


def saved(shape, folder):
    flight, _, mask = scene(*shape, seed=33)
    header, target = save_flight(folder, flight, shape[0])
    cv2.imwrite(folder / "mask.png", mask.astype("u1"))
    return header, folder / "mask.png", target, folder


def command(job, against, script, files, *arguments):
    ours, peer = cli_seconds(*arguments, repeats=1), script_seconds(script, *files, repeats=1)
    report(job, ours, peer, via="CLI", against=against)


def commands(folder):
    header, mask, target, _ = files = saved(LARGE, folder)
    common = header, "--target", target, "--out", folder / "out", "--method"
    command(named("ecem", LARGE), "numpy", peers.ECEM, files, "detect", *common, "ecem")
    job, options = named("eval", LARGE) + ", three methods", (*common, "ace,mf,sam", "--mask", mask)
    command(job, "Spectral Python, scikit-learn", peers.EVAL, files, "eval", *options)
    header, mask, _, _ = files = saved(SMALL, folder)
    options = "spectral", header, "--mask", mask, "--out", folder / "m.onnx"
    command(named("train spectral", SMALL), "torch", peers.TRAIN, files, "train", *options)


def line_rates(folder):
    flight = scene(1, 640, 272, every=10, seed=34)[0]
    header, target = save_flight(folder, flight, 1_200)
    options = dict.fromkeys(("osp", "hcem", "ecem"), ("--target", target))
    options |= {"spectral-nn": ("--model", trained(flight, folder / "m.onnx"))}
    for method in *options, "bdslrsr", "cbad":
        heard = replay(header, "--method", method, *options.get(method, ()), "--speed", "max")
        rate = lines_per_second([each for each in heard if each[1]["frame"] > 100])
        job = f"`{method}` on 640 × 272 lines"
        figure(job, rate, "lines/s", via="daemon", at_least=SENSOR_RATE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        quick_methods(SMALL, Path(name))
        quick_methods(LARGE, Path(name))
        slow_method("sr", SMALL, "scikit-learn")
        slow_method("bdslrsr", (53, 67, 189), "numpy ADMM", goal=10)
        slow_method("lrasr", (41, 59, 123), "numpy ADMM")
        commands(Path(name))
        line_rates(Path(name))
