"""Does memory grow over 100,000 lines, or do scores leave float64's? python -m benchmarks.drift"""

import numpy as np
import psutil

from prismd.formats.spectrum import Spectrum
from prismd.messages import Frame, Scores
from prismd.pipeline.compute.workers import single_threaded_blas
from prismd.pipeline.spectral.options import SpectralOptions
from prismd.pipeline.spectral.stage import SpectralStage
from prismd.sim.flight import SCALE, Flight, SimFlight
from tests.reference import RecursiveReference, error

LINES = 100_000

flight = Flight(SimFlight(seed=8, target_every_lines=0))
options = SpectralOptions(
    method="cem", also=("mf", "ace", "rx"), min_fill=1
)  # so no pixel is left out
stage = SpectralStage([Spectrum("plastic", flight.target)], options, 2_000)
reference = RecursiveReference(flight.target * SCALE, held_lines=43, memory_lines=2_000)
with single_threaded_blas():
    for seq in range(LINES):
        line = flight.line(seq)
        frame = Frame(source="vnir", time_ns=0, seq=seq, data=line, sensor=flight.sensor)
        scores = [each for each in stage.process(frame) if isinstance(each, Scores)]
        if seq % 20_000 == 999 or seq == LINES - 1:
            expected = reference.score(line)
            planes = zip(options.methods, scores[0].data[0].T, strict=True)
            worst = np.max([error(ours, expected[name]) for name, ours in planes])
            memory = psutil.Process().memory_info().rss / 1e6
            print(
                f"line {seq + 1:7,}: {memory:.0f} MB, worst error {worst:.1e} of the range",
                flush=True,
            )
        reference.learn(line)
