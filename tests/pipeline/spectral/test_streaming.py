"""The `spectral` stage with the named methods, and the chain around it."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numba.core import event
from scipy import ndimage

from prismd.errors import InputError
from prismd.messages import Detection, Frame, Gap, Idle, Scores
from prismd.pipeline.spectral import background
from prismd.pipeline.spectral.methods import recursive, refit
from prismd.pipeline.spectral.objects import ObjectFinder
from prismd.pipeline.spectral.options import SpectralOptions
from prismd.pipeline.spectral.scored import Scored
from prismd.pipeline.spectral.stage import Spectral
from prismd.pipeline.stage import Chain
from prismd.sim.flight import SCALE, Flight, SimFlight
from tests.reference import RecursiveReference, error

SCENE = {"seed": 2, "samples": 100, "bands": 40, "noise": 0.002}
HELD_LINES = 40


@pytest.fixture
def stage(tmp_path):
    def build(flight, method="cem", **settings):
        path = tmp_path / "plastic.csv"
        np.savetxt(path, np.c_[flight.sensor.wavelength_nm, flight.target], delimiter=",")
        return Spectral(targets=[path], method=method, **settings).build()

    return build


def frames(flight, lines):
    for seq, line in enumerate(lines):
        yield Frame(source="vnir", time_ns=seq, seq=seq, data=line, sensor=flight.sensor)


def run(stage, messages):
    results = [result for message in messages for result in stage.process(message)]
    return [*results, *stage.finish()]


def only(kind, messages):
    return [message for message in messages if isinstance(message, kind)]


@pytest.mark.parametrize("also", [(), ("mf", "ace", "sam", "rx")])
def test_streamed_scores_follow_a_float64_recursion(stage, also):
    flight = Flight(SimFlight(**SCENE, target_every_lines=0))
    lines = flight.cube(400)
    scores = only(Scores, run(stage(flight, also=also, memory_lines=100), frames(flight, lines)))
    assert [each.seq for each in scores] == list(range(400))
    reference = RecursiveReference(flight.target * SCALE, HELD_LINES, memory_lines=100)
    for seq, line in enumerate(lines):
        if seq >= HELD_LINES:
            expected = reference.score(line)
            for plane, method in enumerate(("cem", *also)):
                assert error(scores[seq].data[0, :, plane], expected[method]) < 1e-3
        reference.learn(line)


def test_every_target_is_found_once_including_those_in_the_held_lines(stage):
    flight = Flight(SimFlight(**SCENE, target_every_lines=25))
    found = only(Detection, run(stage(flight), frames(flight, flight.cube(300))))
    assert len(found) == 12
    for detection, target in zip(found, flight.truth(300), strict=True):
        assert abs(detection.x - target.x - 1) < 1 > abs(detection.y - target.y - 1)


def test_a_long_target_does_not_become_background(stage):
    flight = Flight(SimFlight(**SCENE, target_every_lines=0))
    lines = flight.cube(400)
    lines[100:380, 40:50] = lines[100:380, 40:50] // 2 + flight.target * SCALE / 2
    (found,) = only(Detection, run(stage(flight), frames(flight, lines)))
    assert found.box == (40, 100, 50, 380)


def test_a_pause_delivers_the_held_lines(stage):
    flight = Flight(SimFlight(**SCENE, target_every_lines=20))
    running = stage(flight)
    early = [
        result for frame in frames(flight, flight.cube(20)) for result in running.process(frame)
    ]
    assert only(Scores, early) == []
    delivered = list(running.process(Idle(source="vnir", time_ns=0)))
    assert (len(only(Scores, delivered)), len(only(Detection, delivered))) == (20, 1)
    list(running.finish())


def test_every_pixel_is_scored_or_in_a_gap_when_the_sensor_goes_blind(stage):
    flight = Flight(SimFlight(**SCENE))
    lines = flight.cube(500)
    lines[:50], lines[150:330], lines[400, 7, 3] = 0, 65_535, 65_535
    results = run(stage(flight), frames(flight, lines))
    scored = sum(np.isfinite(each.data).sum() for each in only(Scores, results))
    missed = sum(gap.pixels or gap.count * 100 for gap in only(Gap, results))
    assert (scored, missed) == (50_000 - 23_001, 23_001)


@pytest.mark.parametrize("method", ["rx", "match", "contrast"])
def test_scores_are_the_same_bits_whichever_thread_learns(stage, monkeypatch, method):
    class Late(ThreadPoolExecutor):
        def submit(self, work, *arguments):
            return super().submit(lambda: time.sleep(0.005) or work(*arguments))

    class Prompt(ThreadPoolExecutor):
        def submit(self, work, *arguments):
            (future := super().submit(work, *arguments)).result()
            return future

    monkeypatch.setattr(recursive, "BATCH_PIXELS", 800)
    flight = Flight(SimFlight(**SCENE))
    lines, scores = flight.cube(250), []
    for learner in Late, Prompt:
        monkeypatch.setattr(refit, "ThreadPoolExecutor", learner)
        results = run(stage(flight, method), frames(flight, lines))
        scores.append([each.data for each in only(Scores, results)])
    assert np.array_equal(*scores)


@pytest.mark.parametrize("method", ["cem", "match"])
def test_lines_are_a_gap_while_the_background_cannot_be_factorised(stage, monkeypatch, method):
    flight = Flight(SimFlight(**SCENE))
    running, lines, results = stage(flight, method), flight.cube(600), []
    for frame in frames(flight, lines):
        if frame.seq == 100:
            monkeypatch.setattr(background, "ROUNDING", np.inf)
        if frame.seq == 400:
            monkeypatch.setattr(background, "ROUNDING", 1e-7)
        results += running.process(frame)
    results += running.finish()
    scored = [each.seq for each in only(Scores, results) if np.isfinite(each.data).all()]
    failed = [y for gap in only(Gap, results) for y in range(gap.first, gap.first + gap.count)]
    assert sorted(scored + failed) == list(range(600))
    assert 300 in failed
    assert 450 in scored


def test_a_closed_shutter_in_flight_is_a_gap_and_not_the_end(stage):
    flight = Flight(SimFlight(**SCENE))
    lines = flight.cube(500)
    lines[100:210], lines[210:300] = 0, lines[210:300] % 4
    results = run(stage(flight), frames(flight, lines))
    assert any("units differ" in gap.detail for gap in only(Gap, results))
    assert only(Detection, results)[-1].box[1] == flight.truth(500)[-1].y > 340


def test_bands_that_were_clipped_at_first_are_used_once_they_recover(stage):
    flight = Flight(SimFlight(**SCENE, target_every_lines=0))
    lines = flight.cube(300)
    lines[:60, :, 10:25] = 65_535
    lines[250, 50, 10:25:2] += 500
    (found,) = only(Detection, run(stage(flight, "contrast"), frames(flight, lines)))
    assert (found.x, found.y) == (50.5, 250.5)


@pytest.mark.parametrize("method", ["sam", "match", "contrast"])
def test_no_line_waits_for_the_compiler_once_the_stage_is_built(stage, method):
    flight = Flight(SimFlight(**SCENE, target_every_lines=20))
    running, cube = stage(flight, method), flight.cube(60)
    forms = [cube, cube.astype("f4"), cube.astype(">f8", order="C"), cube.astype("f4", order="C")]
    forms[1].flags.writeable = False
    with event.install_recorder("numba:compiler_lock") as compiled:
        assert len(only(Scores, run(running, frames(flight, [y for f in forms for y in f])))) == 240
    assert not compiled.buffer


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (np.ones(40), "shape"),
        (np.ones((9, 40), bool), "bool"),
        (np.ones((0, 40)), "0 samples"),
        (np.broadcast_to(1.0, (9, 10**6)), "limits"),
    ],
)
def test_a_frame_that_is_no_line_is_refused(stage, line, cause):
    flight = Flight(SimFlight(**SCENE))
    with pytest.raises(InputError, match=cause):
        run(stage(flight), frames(flight, [line]))


@given(
    sigmas=arrays(float, (9, 9), elements=st.sampled_from([0, 0, 3, 9]), fill=st.nothing()),
    cuts=st.sets(st.integers(1, 8)),
    method=st.sampled_from(["cem", "cbad"]),
)
def test_objects_are_the_connected_components_that_hold_a_hit(sigmas, cuts, method):
    options = SpectralOptions(method=method, false_alarm_rate=1e-6)
    objects, found, y = ObjectFinder("vnir", ("plastic",), [], options, 9), [], 0
    for lines in np.split(sigmas, sorted(cuts)):
        found += objects.add(y, [0] * len(lines), Scored.of(*[lines.reshape(1, -1)] * 2, least=2))
        y += len(lines)
    parts = ndimage.label(sigmas > (2.33 if method == "cbad" else 5), np.ones((3, 3)))[0]
    boxes = ndimage.find_objects(parts * np.isin(parts, parts[sigmas > 5]))
    expected = [(x.start, y.start, x.stop, y.stop) for y, x in filter(None, boxes)]
    assert sorted(each.box for each in [*found, *objects.close()]) == sorted(expected)


def test_a_failing_stage_costs_that_frame_alone():
    class Fragile:
        def process(self, message):
            yield message if 1 / (message.seq - 1) else None

        def finish(self):
            return ()

    flight = Flight(SimFlight(**SCENE))
    first, gap, last = run(Chain([Fragile()]), frames(flight, flight.cube(3)))
    assert (first.seq, last.seq) == (0, 2)
    assert (gap.first, gap.count, gap.reason) == (1, 1, "failed")
