"""Small simulated scenes, and flying them through the stage."""

import numpy as np

from prismd.formats.cube import Cube
from prismd.messages import Detection, Frame, Gap, Scores
from prismd.pipeline.compute.workers import single_threaded_blas
from prismd.pipeline.spectral.options import SpectralOptions
from prismd.pipeline.spectral.stage import SpectralStage
from prismd.sim.flight import Flight, SimFlight


def scene(lines, samples=48, bands=32, every=25, **settings):
    """The flight, its cube, and the mask of its targets."""
    flight = Flight(SimFlight(samples=samples, bands=bands, target_every_lines=every, **settings))
    mask = np.zeros((lines, samples), bool)
    for target in flight.truth(lines):
        mask[target.y : target.y + 2, target.x : target.x + 2] = True
    return flight, Cube("flight", flight.cube(lines), flight.sensor), mask


def fly(cube, spectra=(), **options):
    """The score map, detections and gaps of a cube that arrives line by line."""
    stage, out = SpectralStage(spectra, SpectralOptions(**options), 500), []
    with single_threaded_blas():
        for seq, line in enumerate(cube.data):
            out += stage.process(
                Frame(source="", time_ns=0, seq=seq, data=line, sensor=cube.sensor)
            )
        out += stage.finish()
    score = np.full(cube.data.shape[:2], np.nan)
    for each in out:
        if isinstance(each, Scores):
            score[each.seq] = each.data[0, :, 0]
    return score, *([each for each in out if isinstance(each, kind)] for kind in (Detection, Gap))


def on_target(detections, mask):
    return [bool(mask[int(each.y), int(each.x)]) for each in detections]
