"""The default detectors, `match` and `contrast`, on whole cubes and streaming."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from sklearn.metrics import average_precision_score, roc_auc_score

import prismd
from prismd.formats.cube import open_cube
from prismd.formats.spectrum import Spectrum
from prismd.messages import Detection, Frame, Scores
from prismd.pipeline.compute import row_bands, workers
from prismd.pipeline.spectral.cube_detector import CubeDetector
from prismd.pipeline.spectral.options import SpectralOptions
from prismd.pipeline.spectral.stage import Spectral, SpectralStage
from prismd.sim.flight import SCALE, Flight, SimFlight
from prismd.sim.materials import green_plastic

SCENE = {"seed": 2, "samples": 120, "bands": 60, "noise": 0.002}
FLIGHT = Flight(SimFlight(**SCENE, target_every_lines=50))
EMPTY = Flight(SimFlight(**SCENE, target_every_lines=0))
NM = np.array(FLIGHT.sensor.wavelength_nm)
PLASTIC = FLIGHT.target
LOOKALIKE = 1.2 * green_plastic(NM + 15)


def frames(lines, first=0):
    for seq, line in enumerate(lines, first):
        yield Frame(source="vnir", time_ns=seq, seq=seq, data=line)


def collect(messages):
    scores = [each for each in messages if isinstance(each, Scores)]
    assert [each.seq for each in scores] == list(range(len(scores)))
    found = [each for each in messages if isinstance(each, Detection)]
    return np.concatenate([each.data[..., 0] for each in scores]), found


def streamed(cube, target=None, reject=None):
    spectra, rejects = ([] if v is None else [Spectrum("target", v)] for v in (target, reject))
    stage = SpectralStage(spectra, SpectralOptions(), 2_000, rejects)
    return collect(
        [*(out for frame in frames(cube) for out in stage.process(frame)), *stage.finish()]
    )


def whole(cube, target=None, reject=None):
    result = prismd.detect(cube, target, reject=reject)
    return result.score, result.detections


either_way = pytest.mark.parametrize("detect", [whole, streamed])
either_kind = pytest.mark.parametrize("target", [PLASTIC, None], ids=["match", "contrast"])


def cube_of(flight, lines=300):
    return flight.cube(lines) / SCALE


def plant(cube, place, spectrum, fill):
    cube[place] += fill * (spectrum - cube[place])


def cells(found):
    """Where detections lie, to the nearest ten pixels."""
    return sorted((round(each.x, -1), round(each.y, -1)) for each in found)


def assert_finds_the_planted(found, lines=300):
    assert len(found) == len(FLIGHT.truth(lines))
    for detection, target in zip(found, FLIGHT.truth(lines), strict=True):
        assert abs(detection.x - target.x - 1) < 1 > abs(detection.y - target.y - 1)


@either_way
def test_each_planted_target_is_one_detection(detect):
    assert_finds_the_planted(detect(cube_of(FLIGHT), PLASTIC)[1])


@either_way
@either_kind
def test_empty_ground_stays_quiet(detect, target):
    assert detect(cube_of(EMPTY), target)[1] == []


@either_way
def test_a_spectrum_that_is_a_little_wrong_still_finds_them(detect):
    jitter = np.random.default_rng(0).normal(1, 0.01, len(NM))
    wrong = 1.15 * green_plastic(NM + 3) * (1 + 0.04 * np.cos(NM / 50)) * jitter
    assert_finds_the_planted(detect(cube_of(FLIGHT), wrong)[1])


@either_way
@pytest.mark.parametrize("light", [np.linspace(1, 0.5, 300), np.repeat([1, 0.6, 1], 100)])
def test_changing_light_hides_nothing_and_raises_no_alarm(detect, light):
    assert_finds_the_planted(detect(cube_of(FLIGHT) * light[:, None, None], PLASTIC)[1])


@either_way
@pytest.mark.parametrize("size", [1, 3, 40])
def test_a_target_of_any_size_is_one_detection_with_its_own_box(detect, size):
    cube = cube_of(EMPTY)
    plant(cube, np.s_[150 : 150 + size, 40 : 40 + size], PLASTIC, 0.6)
    assert [each.box for each in detect(cube, PLASTIC)[1]] == [(40, 150, 40 + size, 150 + size)]


@pytest.mark.parametrize("seed", range(3))
def test_new_ground_hides_no_target_and_raises_no_alarm(seed):
    rng, cube = np.random.default_rng(seed), cube_of(EMPTY)
    materials = 0.3 * np.exp(ndimage.gaussian_filter1d(rng.normal(0, 1.5, (3, 60)), 4))
    shares = np.exp(5 * ndimage.gaussian_filter(rng.normal(size=(100, 120, 3)), (2, 2, 0)))
    cube[200:] = shares / shares.sum(2, keepdims=True) @ materials
    cube[200:] += rng.normal(0, 0.002, (100, 120, 60))
    for y, x in (201, 19), (209, 59), (229, 99):
        plant(cube, np.s_[y : y + 2, x : x + 2], PLASTIC, 0.5)
    assert cells(streamed(cube, PLASTIC)[1]) == [(20, 200), (60, 210), (100, 230)]


@either_way
def test_an_object_with_the_targets_fine_features_but_another_shape_is_no_detection(detect):
    cube = cube_of(EMPTY)
    plant(cube, np.s_[99:102, 29:32], PLASTIC, 0.9)
    plant(cube, np.s_[199:202, 49:52], PLASTIC + 0.6 * np.exp(-(((NM - 400) / 250) ** 2)), 1)
    score, found = detect(cube, PLASTIC)
    assert score[200, 50] > 8
    assert cells(found) == [(30, 100)]


def test_calm_water_does_not_make_the_land_look_like_targets():
    water = np.random.default_rng(0).normal(0.03, 0.0005, (600, 120, 60))
    assert_finds_the_planted(whole(np.concatenate([cube_of(FLIGHT), water]), PLASTIC)[1])


@either_way
def test_objects_are_anomalies_and_a_road_is_not(detect):
    cube = cube_of(EMPTY)
    plant(cube, np.s_[:, 90:94], 0.25 - NM / 9_000, 0.9)
    plant(cube, np.s_[99:102, 29:32], PLASTIC, 0.9)
    plant(cube, np.s_[200, 50], PLASTIC[::-1], 0.9)
    assert cells(detect(cube)[1]) == [(30, 100), (50, 200)]


@either_way
@either_kind
def test_a_rejected_confuser_goes_and_the_target_stays(detect, target):
    cube = cube_of(EMPTY)
    plant(cube, np.s_[99:102, 29:32], PLASTIC, 0.9)
    plant(cube, np.s_[199:202, 49:52], 0.9 * LOOKALIKE[:: -1 if target is None else 1], 0.9)
    assert cells(detect(cube, target)[1]) == [(30, 100), (50, 200)]
    assert cells(detect(cube, target, LOOKALIKE[:: -1 if target is None else 1])[1]) == [(30, 100)]


@pytest.mark.parametrize(
    ("method", "reject", "cause"), [(None, 2 * PLASTIC, "would hide"), ("ace", LOOKALIKE, "can't")]
)
def test_a_reject_that_cannot_work_is_refused(method, reject, cause):
    with pytest.raises(prismd.InputError, match=cause):
        prismd.detect(cube_of(EMPTY, 20), PLASTIC, method, reject)


@either_kind
def test_lines_on_either_side_of_a_gap_are_not_neighbours(caplog, target):
    kept = [y for y in range(3_000) if y % 97 < 11]
    stage = SpectralStage(
        [] if target is None else [Spectrum("t", target)], SpectralOptions(), 2_000
    )
    lines = (Frame(source="vnir", time_ns=y, seq=y, data=EMPTY.line(y) / SCALE) for y in kept)
    messages = [*(out for line in lines for out in stage.process(line)), *stage.finish()]
    assert [each.seq for each in messages if isinstance(each, Scores)] == kept
    assert not caplog.records
    assert [each for each in messages if isinstance(each, Detection)] == []


@either_way
@either_kind
def test_masked_ground_raises_no_alarm_at_its_edges(detect, target):
    cube = cube_of(EMPTY)
    cube[ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(300, 120)), 2) > 0.05] = 0
    assert detect(cube, target)[1] == []


@either_way
@pytest.mark.parametrize("bands", [1, 2, 5, 60])
def test_noise_holds_no_anomaly(detect, bands):
    assert detect(np.random.default_rng(0).normal(5, 1, (100, 100, bands)))[1] == []


@either_way
@pytest.mark.parametrize("size", [11, 24, 40, 80])
def test_an_anomaly_larger_than_the_ring_is_found(detect, size):
    cube = cube_of(Flight(SimFlight(seed=3, samples=400, bands=20, target_every_lines=0)), 500)
    plant(
        cube,
        np.s_[150 : 150 + size, 50 : 50 + size],
        green_plastic(np.linspace(400, 1000, 20)),
        0.9,
    )
    found = detect(cube)[1]
    assert found
    assert all(49 <= each.x <= 51 + size and 149 <= each.y <= 151 + size for each in found)


def test_a_sliver_of_data_in_a_large_empty_frame_is_enough():
    cube = np.zeros((2_000, 120, 60), "f4")
    cube[1_001:1_004] = cube_of(EMPTY, 3)
    plant(cube, np.s_[1_002, 50], PLASTIC, 0.9)
    assert cells(whole(cube, PLASTIC)[1]) == [(50, 1_000)]


@either_kind
def test_a_detection_comes_two_lines_after_its_object(target):
    cube = cube_of(EMPTY, 120)
    plant(cube, np.s_[99:102, 29:32], PLASTIC, 0.9)
    stage = SpectralStage(
        [] if target is None else [Spectrum("t", target)], SpectralOptions(), 2_000
    )
    heard = [
        frame.seq
        for frame in frames(cube)
        for m in stage.process(frame)
        if isinstance(m, Detection)
    ]
    list(stage.finish())
    assert heard == [101 + 2]


@settings(max_examples=30)
@given(
    shape=st.tuples(st.sampled_from([1, 2, 70]), st.sampled_from([1, 5, 33]), st.integers(2, 9)),
    invalid=st.sampled_from([0, 0.05, 0.3]),
    detect=st.sampled_from([whole, streamed]),
    aimed=st.booleans(),
)
def test_exactly_the_invalid_pixels_have_no_score(shape, invalid, detect, aimed):
    rng = np.random.default_rng(shape)
    cube = rng.uniform(0.1, 0.9, (shape[0] + 2 // shape[1], *shape[1:]))
    lost = rng.random(cube.shape[:2]) < invalid
    lost.flat[:2] = False
    cube[lost] = np.nan
    score, _ = detect(cube, rng.uniform(0.1, 0.9, shape[2]) if aimed else None)
    assert np.array_equal(~np.isfinite(score), lost)


@either_kind
def test_scores_depend_on_neither_units_nor_threads(monkeypatch, target):
    cube = cube_of(FLIGHT)
    score = whole(cube, target)[0]
    assert np.allclose(
        whole(cube * SCALE, None if target is None else target * SCALE)[0], score, atol=0.02
    )
    monkeypatch.setattr(workers, "THREADS", 0)  # one job at a time
    assert np.array_equal(whole(cube, target)[0], score)


@pytest.mark.parametrize("method", ["match", "cem"])
def test_the_review_tier_adds_objects_and_changes_no_detection(method):
    cube = cube_of(FLIGHT)
    plain = prismd.detect(cube, PLASTIC, method, min_fill=0).detections
    both = prismd.detect(cube, PLASTIC, method, min_fill=0, review_rate=0.01).detections
    doubtful = [each for each in both if each.details.get("tier") == "review"]
    assert [each.box for each in both if each not in doubtful] == [each.box for each in plain]
    assert doubtful
    assert all(2.3 < each.details["sigmas"] < 4.76 for each in doubtful)


def test_other_lines_can_be_tried_on_a_fitted_detector():
    cube = cube_of(EMPTY)
    fitted = CubeDetector(open_cube(cube), [Spectrum("plastic", PLASTIC)], SpectralOptions())
    trial = cube[100:116].copy()
    plant(trial, np.s_[8, 60], PLASTIC, 0.6)
    assert np.argwhere(fitted.significance(trial) > fitted.options.sigmas).tolist() == [[8, 60, 0]]


@pytest.mark.parametrize("method", ["match", "cem"])
def test_new_targets_apply_from_the_next_line_with_the_background_kept(tmp_path, method):
    for name, value in ("other", PLASTIC[::-1]), ("plastic", PLASTIC), ("short", PLASTIC[1:]):
        np.savetxt(tmp_path / f"{name}.csv", [*enumerate(value)], delimiter=",")

    def aimed(*names, method=method):
        return Spectral(targets=[tmp_path / f"{name}.csv" for name in names], method=method)

    stage, cube = aimed("other").build(), cube_of(FLIGHT)
    messages = [out for frame in frames(cube[:150]) for out in stage.process(frame)]
    assert not stage.retune(aimed("plastic", method="sam"))
    with pytest.raises(prismd.InputError, match="59 values"):
        stage.retune(aimed("short"))
    assert stage.retune(aimed("plastic", "other"))
    messages += [out for frame in frames(cube[150:165], 150) for out in stage.process(frame)]
    assert len(collect(messages)[0]) >= 164  # no line is held to learn afresh
    messages += [out for frame in frames(cube[165:], 165) for out in stage.process(frame)]
    score, found = collect([*messages, *stage.finish()])
    assert len(score) == 300
    assert [(each.label, each.box[1]) for each in found] == [
        ("plastic", target.y) for target in FLIGHT.truth(300)[3:]
    ]


def test_match_ranks_real_targets_well_above_the_matched_filter(data):
    precision = []
    for path in sorted(data.glob("cubes/*/*.csv")):
        mask = cv2.imread(str(path.with_suffix(".truth.png")), cv2.IMREAD_GRAYSCALE)
        truth = mask == 255
        counted = truth | (mask == 0) & ~ndimage.binary_dilation(truth, np.ones((3, 3)))
        scores = (prismd.detect(path.with_name("cube.hdr"), path, m).score for m in (None, "mf"))
        precision.append([average_precision_score(truth[counted], s[counted]) for s in scores])
    ours, mf = np.mean(precision, 0)
    assert ours > mf + 0.1


def test_contrast_misses_under_a_third_of_what_rx_misses_on_real_cubes(data):
    missed = []
    for path in sorted(data.glob("cubes/*/anomalies.png")):
        truth = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE).ravel() > 0
        scores = (prismd.detect(path.with_name("cube.hdr"), None, m).score for m in (None, "rx"))
        missed.append([1 - roc_auc_score(truth, s.ravel()) for s in scores])
    ours, rx = np.mean(missed, 0)
    assert ours < rx / 3


def test_a_library_scores_the_same_when_threads_share_each_line(monkeypatch):
    lines = FLIGHT.cube(80).astype("f4")
    bends = 1 + 0.3 * np.sin(np.outer(range(5), np.linspace(0, 2, len(NM))))
    spectra = [Spectrum(str(k), SCALE * PLASTIC * bend) for k, bend in enumerate(bends)]

    def flown():
        stage = SpectralStage(spectra, SpectralOptions(), 2_000)
        out = [*(each for frame in frames(lines) for each in stage.process(frame)), *stage.finish()]
        return [each.data for each in out if isinstance(each, Scores)], collect(out)[1]

    scores, found = flown()
    monkeypatch.setattr(row_bands, "MIN_SHARED_PIXELS", 0)
    shared_scores, shared_found = flown()
    assert np.array_equal(scores, shared_scores)
    assert found
    assert found == shared_found
