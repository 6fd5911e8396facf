"""The spectral detectors through Python on simulated flights, beside numpy and Spectral Python.

The peers only score. prismd also masks invalid pixels, sets thresholds and reports objects.
"""

import tracemalloc
from functools import partial

import numpy as np
import spectral

import prismd
from benchmarks.machine import least_seconds
from benchmarks.table import figure, report
from benchmarks.timing import best_seconds, peer_seconds
from prismd.formats.library import member
from prismd.formats.spectrum import Spectrum
from prismd.messages import Frame
from prismd.pipeline.compute.workers import single_threaded_blas
from prismd.pipeline.spectral.options import SpectralOptions
from prismd.pipeline.spectral.stage import SpectralStage
from prismd.sim.flight import SCALE, Flight, SimFlight

FOUR = "cem", "mf", "ace", "rx"
AXES = {"BIL": (0, 2, 1), "BIP": (0, 1, 2), "BSQ": (2, 0, 1)}


def scene(lines, samples, bands, dtype, interleave, count):
    """A cube, (count, bands) targets in its units, and its description."""
    flight = Flight(SimFlight(seed=lines + bands, samples=samples, bands=bands))
    unit, axes = 32 if dtype == "uint8" else 1, AXES[interleave]
    cube = (flight.cube(lines) // unit).transpose(axes).astype(dtype, order="C")
    bends = 1 + 0.3 * np.sin(np.outer(range(count), np.linspace(0, 2, bands)))
    words = f"{samples}×{bands} {dtype} {interleave}" + (f", {count} targets" if count > 1 else "")
    return cube.transpose(np.argsort(axes)), flight.target * SCALE / unit * bends, words


def numpy_loop(lines, targets, methods):
    """Accumulate and solve each line. The products are float32, which favours the peer."""
    correlation, total, count = np.zeros((lines.shape[2],) * 2), 0, 0
    for line in lines:
        x = line.astype(np.float32)
        correlation *= 0.9995
        correlation += x.T @ x
        if "cem" in methods:
            weights = np.linalg.solve(correlation, targets.T)
            x @ (weights / np.einsum("bt,tb->t", weights, targets)).astype(np.float32)
        if methods == ("cem",):
            continue
        total, count = 0.9995 * total + x.sum(0, float), 0.9995 * count + len(x)
        mean = total / count
        inverse = np.linalg.inv(correlation / count - np.outer(mean, mean))
        centred = x - mean.astype(np.float32)
        white = centred @ inverse.astype(np.float32)
        rx = np.einsum("ij,ij->i", white, centred)
        if "ace" in methods:
            energy = np.einsum("tb,tb->t", (targets - mean) @ inverse, targets - mean)
            mf = white @ (targets - mean).T.astype(np.float32) / energy
            mf * np.abs(mf) * energy / rx[:, None]


def numpy_rate(cube, targets, methods):
    lines = cube[: max(3, int(1e7 // cube.shape[2] ** 2))]
    return len(lines) / peer_seconds(lambda: numpy_loop(lines, targets, methods))


def stream_rate(cube, targets, methods, lines, library=False):
    """Of a flight that is under way, back and forth over the cube. A `library` is one class."""
    spectra = [Spectrum("plastic", target) for target in targets]
    if library:
        spectra = [member(each, "library", str(k)) for k, each in enumerate(spectra)]
    stage = SpectralStage(spectra, SpectralOptions(method=methods[0], also=methods[1:]), 2_000)
    route, numbers = [*cube, *cube[::-1]], iter(range(10**9))

    def fly():
        for _, seq in zip(range(lines), numbers, strict=False):
            stage.process(Frame(source="vnir", time_ns=0, seq=seq, data=route[seq % len(route)]))

    with single_threaded_blas():
        seconds = best_seconds(fly, 4)
        stage.finish()
    return lines / seconds


def streamed():
    for methods, shape, goal in [
        (FOUR[:1], (640, 272, "uint16", "BIL", 1), 2.5),
        (FOUR, (640, 272, "uint16", "BIL", 1), 8),
        (FOUR[:1], (123, 135, "float32", "BIP", 1), 2),
        (FOUR[:1], (1601, 160, "uint16", "BIP", 4), 2),
        (FOUR[:1], (65, 31, ">i2", "BIL", 1), 2),
        (FOUR, (900, 978, "uint16", "BIL", 1), 2),
        (FOUR, (64, 4, "uint8", "BIP", 1), 2),
        (("match",), (333, 72, "float64", "BSQ", 16), 2),
        (("contrast",), (1021, 101, "int16", "BIL", 0), 2),
    ]:
        samples, bands, *_ = shape
        cube, targets, words = scene(100 if bands > 500 else 400, *shape)
        ours = stream_rate(cube, targets, methods, 128 if bands > 500 else 1_024)
        peers = {"match": ("ace",), "contrast": ("rx",)}.get(methods[0], methods)
        # Learning a pixel is half a square matrix product, and so is whitening it.
        halves = {"cem": 1 + (methods == FOUR)}.get(methods[0], 1.5 if samples >= 400 else 2)
        report(
            f"Streamed {'+'.join(methods)}, {words}",
            *(ours, numpy_rate(cube, targets, peers), goal, "lines/s"),
            against=f"numpy {'+'.join(peers)}",
            limit=1 / least_seconds(halves * samples * bands**2, cube[0].nbytes),
        )
    cube, targets, words = scene(400, 640, 272, "uint16", "BIL", 250)
    rate = stream_rate(cube, targets, ("match",), 512, library=True)
    figure(f"Streamed match, {words} in a library", rate, "lines/s", at_least=350)


def numpy_cem(cube, targets):
    """In float64, since float32 is off by 0.4."""
    pixels = cube.reshape(-1, cube.shape[2]).astype(float)
    weights = np.linalg.solve(pixels.T @ pixels, targets.T)
    return pixels @ (weights / np.einsum("bt,tb->t", weights, targets))


PEERS = {
    "cem": ("numpy", numpy_cem),
    "mf": ("Spectral Python", lambda cube, targets: spectral.matched_filter(cube, targets[0])),
    "ace": ("Spectral Python ace", lambda cube, targets: spectral.ace(cube, targets[0])),
    "sam": ("Spectral Python", spectral.spectral_angles),
    "rx": ("Spectral Python", lambda cube, _: spectral.rx(cube)),
}


def whole():
    for shape, goals in [
        ((36, 36, 72, "float32", "BIP", 1), {"ace": 2}),
        ((100, 100, 205, "uint16", "BSQ", 1), {"mf": 2, "ace": 2, "cem": 2, "sam": 2}),
        ((600, 1600, 4, "uint8", "BIP", 0), {"rx": 2}),
        ((200, 333, 135, "float64", "BIL", 16), {"sam": 2}),
        ((81, 201, 978, "int16", "BIL", 3), {"cem": 2}),
        (
            (500, 1060, 272, "float32", "BIP", 1),
            {"sam": 2, "mf": 3.5, "ace": 6, "match": 3, "rx": 2, "contrast": 3},
        ),
    ]:
        cube, targets, words = scene(*shape)
        (lines, samples, bands), repeats = cube.shape, 1 if cube.size > 1e8 else 5
        for method, goal in goals.items():
            if method in PEERS:  # the defaults are set beside the one before them
                against, work = PEERS[method]
                peer = peer_seconds(partial(work, cube, targets), repeats)
            sought = None if method in ("rx", "contrast") else targets
            ours = best_seconds(partial(prismd.detect, cube, sought, method), repeats + 2)
            halves = {"sam": 0, "ace": 2, "rx": 2}.get(method, 1)
            limit = least_seconds(halves * lines * samples * bands**2, cube.nbytes)
            job = f"Whole-cube {method}, {lines}×{words}"
            report(job, ours, peer, goal, against=against, limit=limit)
    tracemalloc.start()
    for sought, method in (targets, "ace"), (targets, "match"), (None, "contrast"):
        prismd.detect(cube, sought, method)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    figure("Memory beyond that cube, the most of ace, match and contrast", peak, "MB", at_most=100)


if __name__ == "__main__":
    streamed()
    whole()
