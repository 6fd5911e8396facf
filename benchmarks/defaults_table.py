"""Print the table of docs/measurements.md: python -m benchmarks.defaults_table FOLDER

FOLDER holds real scenes, as for `methods_table`.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

import prismd
from benchmarks.methods_table import heading, row, tasks, there_and_back
from prismd.evaluation.metrics import Curve
from tests.pipeline.spectral.scenes import fly


def bent(value, amount, rng):
    """Times a smooth random curve, whose logarithm has the deviation `amount`."""
    knots = np.linspace(0, len(value) - 1, 8)
    curve = np.interp(range(len(value)), knots, rng.normal(0, amount, len(knots)))
    return value * np.exp(ndimage.gaussian_filter1d(curve, len(value) / 30))


def judged(score, detections, truth):
    places = [(int(each.y), int(each.x)) for each in detections]
    near = ndimage.maximum_filter(truth.objects, 3)
    found = len({near[at] for at in places} - {0}) / truth.objects.max()
    false = sum(truth.background[at] for at in places)
    return Curve.of(score, truth).average_precision, found, false


def wrong_spectrum(method, case, rng):
    _, cube, truth, spectrum = case
    value = bent(spectrum.value, 0.04, rng) * rng.normal(1, 0.005, len(spectrum.value))
    result = prismd.detect(cube, replace(spectrum, value=value), method)
    return judged(result.score, result.detections, truth)


def fading_stream(method, case, rng):
    _, cube, truth, spectrum = there_and_back(*case)
    light = np.linspace(1, 0.7, len(cube.data), dtype="f4")[:, None, None]
    score, detections, _ = fly(replace(cube, data=cube.data * light), [spectrum], method=method)
    precision, found, false = judged(score, detections, truth)
    return precision, found, false / 5


def absent(method, cube, rng):
    mean = cube.data[:].mean((0, 1)) / cube.sensor.scale
    return [len(prismd.detect(cube, bent(mean, 0.4, rng), method).detections) for _ in range(5)]


if __name__ == "__main__":
    cases = list(tasks(Path(sys.argv[1])))
    cubes = {name.split("/")[0]: cube for name, cube, *_ in cases}.values()
    heading("Condition", "Method", "AP", "Found", "False")
    for title, trial in ("Wrong spectrum", wrong_spectrum), ("Fading stream", fading_stream):
        for method in "match", "mf":
            rng = np.random.default_rng(0)
            precision, found, false = np.mean([trial(method, case, rng) for case in cases], 0)
            row(title, f"`{method}`", precision, f"{found:.0%}", f"{false:.2f}")
    for method in "match", "mf":
        rng = np.random.default_rng(0)
        false = np.mean([absent(method, cube, rng) for cube in cubes])
        row("Absent material", f"`{method}`", "", "", f"{false:.2f}")
