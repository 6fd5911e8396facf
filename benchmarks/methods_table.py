"""Print the tables of docs/measurements.md: python -m benchmarks.methods_table FOLDER [METHOD...]

FOLDER has a folder for each scene, with `cube.hdr`, and with `anomalies.png` or pairs of
`NAME.csv` and `NAME.truth.png`. Naming methods prints just their rows; all takes a few minutes.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import prismd
from prismd.evaluation.comparison import methods_for, run
from prismd.evaluation.mask import read_mask
from prismd.evaluation.metrics import Curve, Truth
from prismd.formats.cube import open_cube
from prismd.formats.spectrum import Spectrum
from prismd.pipeline.spectral.options import SpectralOptions, find_method
from prismd.training.spectral_nn.trainer import train_spectral
from tests.pipeline.spectral.scenes import fly, scene


def row(*cells):
    print("|", " | ".join(f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells), "|")


def heading(*names):
    print()
    row(*names)
    print("|" + "---|" * len(names))


def tasks(folder):
    for path in sorted(folder.glob("*/*.csv")):
        cube = open_cube(path.with_name("cube.hdr"))
        truth = read_mask(path.with_suffix(".truth.png"), cube, margin=1)
        yield f"{path.parent.name}/{path.stem}", cube, truth, prismd.read_spectrum(path)


def anomalies(folder):
    for path in sorted(folder.glob("*/anomalies.png")):
        cube = open_cube(path.with_name("cube.hdr"))
        yield path.parent.name, cube, read_mask(path, cube), None


def figures(method, cube, truth, spectrum, model):
    if method == "spectral-nn":
        train_spectral(cube, model, spectrum=spectrum)
        return run(cube, truth, [], [], SpectralOptions(method=method, model=model)).figures
    return run(
        cube, truth, [spectrum] if spectrum else [], [], SpectralOptions(method=method)
    ).figures


def every_method(folder, methods, model):
    heading("Method", "Seeks", "AP", "AUC", "F1", "False alarms per object", "Found", "False")
    for method in methods:
        blind = find_method(method).needs == "nothing"
        cases = anomalies(folder) if blind else tasks(folder)
        rows = [figures(method, *case[1:], model) for case in cases]
        ap, auc, f1, alarms, found, false = np.mean(
            [
                (
                    *(each.ap, each.auc, each.f1, np.log1p(each.false_alarms_per_object)),
                    *(each.objects_found / each.objects, each.false_detections),
                )
                for each in rows
            ],
            0,
        )
        counts = f"{np.expm1(alarms):.2f}", f"{found:.0%}", f"{false:.1f}"
        row(f"`{method}`", "anomalies" if blind else "a target", ap, auc, f1, *counts)


def thresholds(folder):
    """The share of the objects found, and the false detections in a scene."""
    rates = 1e-2, 1e-3, 1e-4, 1e-6
    heading("Method", "Default", *(f"{rate:g}" for rate in rates))
    for method in "bdslrsr", "cbad", "sr", "lrasr":
        cells = []
        for options in (SpectralOptions(method=method, false_alarm_rate=rate) for rate in rates):
            rows = [run(*case[1:3], [], [], options).figures for case in anomalies(folder)]
            found = np.mean([each.objects_found / each.objects for each in rows])
            cells.append(f"{found:.0%}, {np.mean([each.false_detections for each in rows]):.1f}")
        row(f"`{method}`", find_method(method).rate, *cells)


def streamed(folder):
    areas = [
        Curve.of(fly(cube, method="bdslrsr")[0], truth).auc
        for _, cube, truth, _ in (there_and_back(*case) for case in anomalies(folder))
    ]
    print(f"\nbdslrsr line by line: AUC {np.mean(areas):.3f}")


def there_and_back(name, cube, truth, spectrum):
    """Five crossings, since one of these small scenes would all be held as the first lines."""

    def flown(lines):
        return np.concatenate([lines, lines[::-1]] * 2 + [lines])

    flight = type(cube)(name, flown(cube.data[:]), cube.sensor)
    return name, flight, Truth(flown(truth.target), flown(truth.background)), spectrum


def held_out(cases, model):
    heading("Task", "NN, mask", "ACE, mask", "NN, both", "ACE, spectrum")
    rows = []
    for name, cube, truth, spectrum in cases:
        done = train_spectral(cube, model, truth)
        if done.test_box:
            both = train_spectral(cube, model, truth, spectrum)
            rows.append(
                [
                    ap
                    for each in (done, both)
                    for ap in (each.average_precision, each.ace_average_precision)
                ]
            )
            row(name, *rows[-1])
    row("Mean", *np.mean(rows, 0))


def simulated():
    for seed in 11, 12, 13:
        flight, cube, mask = scene(400, samples=64, bands=272, every=10, seed=seed, noise=0.04)
        yield f"seed {seed}", cube, Truth.of(mask, margin=1), Spectrum("plastic", flight.target)


if __name__ == "__main__":
    folder, chosen = Path(sys.argv[1]), sys.argv[2:]
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model.onnx")
        every_method(folder, chosen or methods_for(True, True) + methods_for(False, False), model)
        if not chosen:
            thresholds(folder)
            streamed(folder)
            held_out(tasks(folder), model)
            held_out(simulated(), model)
