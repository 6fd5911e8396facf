"""Methods side by side on one cube."""

import csv
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path

import numpy as np
from scipy import ndimage

from prismd.evaluation.metrics import Curve, Truth, false_alarms, separability
from prismd.formats.cube import Cube
from prismd.formats.spectrum import Spectrum
from prismd.pipeline.spectral.detect import detect
from prismd.pipeline.spectral.options import SpectralOptions, find_method, method_names


@dataclass(frozen=True)
class Figures:
    method: str
    ap: float
    auc: float
    f1: float
    """At the threshold that is best for it, as are the next two."""
    false_alarm_rate: float
    accuracy: float
    separability: float
    false_alarms_per_object: float
    """At the threshold that finds 80% of the objects."""
    objects: int
    objects_found: int
    """By the method's own detections, which know nothing of the mask."""
    false_detections: int
    unexamined_target_pixels: int


@dataclass(frozen=True, eq=False)
class MethodResult:
    figures: Figures
    curve: Curve


def methods_for(target: bool, model: bool) -> list[str]:
    """Those that can use what was given; with nothing, the anomaly methods."""
    needs = {need for need, given in (("target", target), ("model", model)) if given}
    return [name for name in method_names() if find_method(name).needs in (needs or {"nothing"})]


def run(
    cube: Cube,
    truth: Truth,
    spectra: Sequence[Spectrum],
    rejects: Sequence[Spectrum],
    options: SpectralOptions,
) -> MethodResult:
    """Detect with one method, and measure it. With several targets, a pixel's best score counts."""
    result = detect(cube, list(spectra), reject=list(rejects), **options.model_dump())
    score = np.fmax.reduce(np.atleast_3d(result.score), 2)
    curve = Curve.of(score, truth)
    f1, rate, accuracy = curve.at_best_f1()
    alarms, reached = false_alarms(score, truth)
    # A detection finds the object that its strongest pixel is on or beside.
    near = ndimage.maximum_filter(truth.objects, 3)
    peaks = [(int(each.y), int(each.x)) for each in result.detections]
    figures = Figures(
        method=options.chosen,
        ap=curve.average_precision,
        auc=curve.auc,
        f1=f1,
        false_alarm_rate=rate,
        accuracy=accuracy,
        separability=separability(score, truth),
        false_alarms_per_object=alarms / reached,
        objects=int(truth.objects.max()),
        objects_found=len({near[peak] for peak in peaks} - {0}),
        false_detections=sum(bool(truth.background[peak] and not near[peak]) for peak in peaks),
        unexamined_target_pixels=int(np.isnan(score[truth.target]).sum()),
    )
    return MethodResult(figures, curve)


def table(rows: Sequence[Figures]) -> str:
    """For a terminal."""
    names = "method", "AP", "AUC", "F1", "FA rate", "accuracy", "separability", "FA/object"
    cells = [(*names, "found", "false")] + [
        (
            *(row.method, f"{row.ap:.3f}", f"{row.auc:.4f}", f"{row.f1:.3f}"),
            *(f"{row.false_alarm_rate:.1e}", f"{row.accuracy:.5f}", f"{row.separability:.2f}"),
            f"{row.false_alarms_per_object:.2f}",
            *(f"{row.objects_found}/{row.objects}", str(row.false_detections)),
        )
        for row in rows
    ]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in cells
    )


def write_csv(rows: Sequence[Figures], path: Path) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([[each.name for each in fields(Figures)], *map(astuple, rows)])
