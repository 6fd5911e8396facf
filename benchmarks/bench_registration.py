"""Registration with rotation and scale, beside OpenCV's ECC.

python -m benchmarks.bench_registration [REAL_DATA_FOLDER]

Real bands have a motion of their own, so each method's errors are about its median over the turns.
"""

import sys
import time
from pathlib import Path

import cv2
import numpy as np

import prismd
from benchmarks.table import figure, report
from prismd.sim.grassland import Grassland
from tests.pipeline.registration.turned import corner_error, real_bands, turned_pair

TURNS = (3, 1.03), (-3, 0.97), (3, 0.97), (-2, 1.02), (1, 1), (0.3, 0.99)


def ecc(reference, moving):
    """Affine, on a pyramid and from a phase correlation: alone, ECC does not reach so far."""
    levels = [(reference, moving)]
    while levels[-1][0].size > 30_000:
        levels.append([cv2.pyrDown(each) for each in levels[-1]])
    matrix = np.eye(2, 3, dtype="f4")
    matrix[:, 2] = np.divide(cv2.phaseCorrelate(*(each.copy() for each in levels[-1]))[0], 2)
    for pair in reversed(levels):
        matrix[:, 2] *= 2
        try:
            criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-4
            matrix = cv2.findTransformECC(*pair, matrix, cv2.MOTION_AFFINE, criteria)[1]
        except cv2.error:
            return np.full((2, 3), np.nan)
    return matrix


def measured(method, cases):
    """The mean time, and the worst error at a corner."""
    method(*cases[0][:2])
    start = time.perf_counter()
    found = [method(reference, moving) for reference, moving, _ in cases]
    seconds = (time.perf_counter() - start) / len(cases)
    pairs = zip(found, cases, strict=True)
    owns = [np.linalg.inv(case[2])[:2] @ [*matrix, (0, 0, 1)] for matrix, case in pairs]
    errors = [corner_error(own, np.median(owns, 0), cases[0][0].shape) for own in owns]
    return seconds, np.max(errors)


def compare(name, bands):
    cases = [turned_pair(*bands, *turn, 5.3, -3.2) for turn in TURNS]
    ours, error = measured(lambda *pair: prismd.register(*pair).matrix, cases)
    theirs, their_error = measured(ecc, cases)
    rows, columns = cases[0][0].shape
    job = f"Registration up to 3° and 3%, {name}, {columns}×{rows}"
    report(job, ours, theirs, 3, against="cv2.findTransformECC")
    peer = "fails" if np.isnan(their_error) else f"{their_error:.2f} px"
    figure(f"The same, worst corner (ECC: {peer})", error, "px", at_most=0.1)


if __name__ == "__main__":
    meadow = Grassland(size=1024).build()
    compare("simulated green to red", [meadow.stokes(nm).astype("f4") for nm in (550, 670)])
    for name, bands in real_bands(Path(sys.argv[1])) if sys.argv[1:] else ():
        compare(f"real {name}", bands)
