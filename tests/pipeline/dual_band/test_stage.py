import shutil
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
from msgspec.structs import replace

from benchmarks.dual_band_novelty import unchecked
from prismd import wire
from prismd.errors import InputError
from prismd.messages import Detection, Frame, Gap, Range, State
from prismd.pipeline.dual_band.features import FEATURES
from prismd.pipeline.dual_band.stage import DualBand, DualBandStage
from prismd.sim.dual_band.block import BAND_RATIO, AcquisitionBlock
from prismd.sim.dual_band.returns import OPTICS

MODELS = Path(__file__).parents[3] / "configs/models"
CLASSIFIER = MODELS / "sim-dual-band-classifier.onnx"
NETWORK = MODELS / "sim-dual-band-network.onnx"


def settings(**changes):
    return DualBand(**{"band_ratio": BAND_RATIO, "classifier": CLASSIFIER} | changes)


def detections(stage, messages):
    return [each for m in messages for each in stage.process(m) if isinstance(each, Detection)]


def unranged(block, pulse=0):
    return [replace(f, optics=replace(f.optics, range_m=None)) for f in block.frames(pulse)]


def matched(found, block, pulse=0, misses=0):
    """Each object's label, and the detection on it."""
    for truth in block.truth(pulse):
        x0, y0, x1, y1 = truth.box
        on = [each for each in found if x0 < each.x < x1 and y0 < each.y < y1]
        misses -= not on
        assert misses >= 0, truth
        assert len(on) <= 1, truth
        yield from ((truth.label, each) for each in on)


@pytest.fixture(scope="module")
def block():
    return AcquisitionBlock(7, 300, 448, 10)


def test_the_pair_comes_before_detections_that_carry_their_evidence(block):
    stage = settings().build()
    pair, *rest = (each for frame in block.frames(0) for each in stage.process(frame))
    assert isinstance(pair, Frame)
    (state,) = (each for each in rest if isinstance(each, State))
    assert state.values["trained_on"] == "simulation only"
    for label, on in matched([each for each in rest if isinstance(each, Detection)], block):
        details = on.details
        assert (on.frame, details["range_m"], details["bin_m"]) == (pair.seq, 300, 300)
        assert (details["decided_by"], details["cat_eye"]) == ("classifier", label in OPTICS)
        assert tuple(details["features"]) == FEATURES
        assert b'"features"' in wire.to_json(on)


def test_detections_say_that_their_frames_are_in_doubt(block):
    stage, (first, *rest) = DualBandStage(settings()), block.frames(0)
    doubted = replace(first, optics=replace(first.optics, doubt="a stray?"))
    assert {each.details["doubt"] for each in detections(stage, [doubted, *rest])} == {"a stray?"}
    assert {"doubt" in each.details for each in detections(stage, block.frames(1))} == {False}


def test_a_gpu_that_is_not_used_is_a_problem_whichever_finder_serves(block, monkeypatch):
    monkeypatch.setattr("prismd.pipeline.onnx_model.GPU_DEVICES", [NETWORK])
    stage = DualBandStage(settings(networks=[{"model": NETWORK, "from_m": 1_000}]))
    (state,) = (x for frame in block.frames(0) for x in stage.process(frame) if type(x) is State)
    assert "GPU" in state.values["problem"] or onnxruntime.get_device() != "CPU"


def test_five_frames_of_a_track_halve_the_class_errors():
    errors = Counter()
    for seed in range(24):
        block, stage = (
            AcquisitionBlock(seed, (1_200, 1_600, 2_100)[seed % 3], 384),
            DualBandStage(settings()),
        )
        for pulse in range(5):
            for label, on in matched(detections(stage, block.frames(pulse)), block, pulse, 2):
                errors["frame"] += (next(iter(on.details.get("frame_scores", [""]))) != label) / 5
                errors["track"] += pulse == 4 and on.label != label
    assert errors["frame"] < 0.15 * 240
    assert errors["track"] <= errors["frame"] / 2


def reading(range_m, age_s=0.0):
    return [Range(source="lrf", time_ns=round(-age_s * 1e9), range_m=range_m)]


@pytest.mark.parametrize(
    ("before", "changes", "reason"),
    [
        ([], {}, "no range"),
        (reading(300, age_s=1.5), {}, "stale"),
        (reading(300) + reading(None), {}, "no echo"),
        (reading(40), {}, "outside the classifier's 91 to 2310 m"),
        (reading(300), {"classifier": None}, "no classifier"),
        ([], {"networks": [{"model": NETWORK}]}, "no range"),
    ],
)
def test_what_cannot_be_classified_is_still_reported_with_the_reason(
    block, before, changes, reason
):
    stage = DualBandStage(settings(**changes))
    made = [each for message in before + unranged(block) for each in stage.process(message)]
    for _, on in matched([each for each in made if isinstance(each, Detection)], block):
        assert (on.label, on.details["cat_eye"]) == ("unclassified", None)
        assert reason in on.details["reason"]
    (state,) = (each for each in made if isinstance(each, State))
    assert reason in state.values["problem"]


def test_the_problem_ends_once_the_range_can_be_classified(block):
    stage, problems = DualBandStage(settings()), []
    for pulse, range_m in enumerate([300, 5_000, 5_000, 300]):
        assert stage.retune(settings(range_m=range_m))
        made = [each for frame in block.frames(pulse) for each in stage.process(frame)]
        problems += ["problem" in each.values for each in made if isinstance(each, State)]
        labels = {each.label for each in made if isinstance(each, Detection)}
        assert (labels == {"unclassified"}) == (range_m == 5_000)
    assert problems == [False, True, False]


def test_a_copy_of_the_model_keeps_the_stage_and_another_model_does_not(tmp_path):
    copy = shutil.copy(CLASSIFIER, tmp_path)
    assert DualBandStage(settings()).retune(settings(classifier=copy, range_m=850))
    stage = DualBandStage(settings(classifier=copy))
    shutil.copy(unchecked(tmp_path), copy)
    assert not stage.retune(settings(classifier=copy))


def test_a_set_range_overrides_the_rangefinder_and_keeps_the_tracks(block):
    stage = DualBandStage(settings())
    first = detections(stage, reading(1_000, age_s=0.5) + unranged(block))
    assert stage.retune(settings(range_m=310))
    assert not stage.retune(settings(band_ratio=1))
    second = detections(stage, block.frames(1))
    for (_, old), (_, new) in zip(matched(first, block), matched(second, block, 1), strict=True):
        assert (old.details["bin_m"], new.details["range_m"]) == (1_000, 310)
        assert old.track == new.track


def test_a_camera_that_is_turned_by_a_degree_changes_no_optic():
    block, turn = AcquisitionBlock(1, 300), cv2.getRotationMatrix2D((416, 416), 1, 1)
    frames = block.frames(0)
    for frame in frames[1::2]:
        frame.data[:] = cv2.warpAffine(frame.data, turn, (832, 832), borderMode=cv2.BORDER_REFLECT)
    for label, on in matched(detections(DualBandStage(settings()), frames), block):
        assert on.details["cat_eye"] == (label in OPTICS)


def test_a_spot_in_a_corner_that_a_turned_camera_misses_is_not_classified():
    frames, turn = AcquisitionBlock(1, 300).frames(0), cv2.getRotationMatrix2D((416, 416), 3, 1)
    for frame in frames[1::2]:
        frame.data[:] = cv2.warpAffine(frame.data, turn, (832, 832), borderMode=cv2.BORDER_REFLECT)
    (lit,) = (frame for frame in frames if frame.optics.illuminator_nm == 808)
    lit.data[11:15, 788:792] = 230
    found = detections(DualBandStage(settings()), frames)
    (corner,) = (each for each in found if abs(each.x - 790) < 3 and abs(each.y - 13) < 3)
    assert "905 nm camera's view" in corner.details["reason"]


def test_a_spot_that_only_one_camera_sees_is_not_classified(block):
    found = detections(DualBandStage(settings(shift_px=(224, 0))), block.frames(0))
    beyond = [each for each in found if each.x > 224]
    assert beyond
    assert all("905 nm camera's view" in each.details["reason"] for each in beyond)


@pytest.mark.parametrize(("range_m", "method"), [(300, "network"), (1_000, "spots")])
def test_a_network_serves_its_ranges_and_the_spot_finder_the_rest(range_m, method):
    block = AcquisitionBlock(2, range_m, 330)
    stage = DualBandStage(settings(networks=[{"model": NETWORK, "from_m": 200, "to_m": 500}]))
    pairs = [*matched(detections(stage, block.frames(0)), block)]
    assert {on.method for _, on in pairs} == {f"dual-band-{method}"}
    assert np.mean([label == on.label for label, on in pairs]) >= 0.8


def test_a_network_finds_in_crops_what_it_finds_in_the_whole_image():
    block = AcquisitionBlock(3, 400, 450, 6)
    stages = (DualBandStage(settings(networks=[{"model": NETWORK}], whole_image=w)) for w in (0, 1))
    found = (matched(detections(stage, block.frames(0)), block) for stage in stages)
    for (_, in_crop), (_, in_whole) in zip(*found, strict=True):
        assert in_crop.box == pytest.approx(in_whole.box, abs=1.5)
        assert in_crop.box != in_whole.box


@pytest.mark.parametrize("networks", [[], [{"model": NETWORK}]])
def test_glare_that_could_hide_a_lens_is_a_gap(block, networks):
    stage = DualBandStage(settings(shift_px=(0, 0), networks=networks))
    frames = block.frames(0)
    assert not [each for f in frames for each in stage.process(f) if isinstance(each, Gap)]
    frames[0].data[:100] = 255
    (gap,) = (each for f in frames for each in stage.process(f) if isinstance(each, Gap))
    assert gap.reason == "masked"
    assert gap.pixels == pytest.approx(100 * 448, rel=0.05)


@pytest.mark.parametrize("networks", [[], [{"model": NETWORK}]])
def test_a_dark_pair_shows_nothing(block, networks):
    stage = DualBandStage(settings(shift_px=(0, 0), networks=networks))
    made = [m for f in block.frames(0) for m in stage.process(replace(f, data=f.data * 0))]
    assert [type(each) for each in made] == [Frame, State]


ODD = {
    "strided": lambda data: data.repeat(2, axis=1)[:, ::2],
    "big-endian": lambda data: data.astype(">u2"),
    "float16": lambda data: data.astype("f2"),
    "signed": lambda data: data.astype(int),
    "NaN and infinite": lambda data: np.vstack([data[:-2], [[np.nan], [-np.inf]] * data[-2:]]),
}


@pytest.mark.parametrize("change", ODD.values(), ids=ODD)
def test_any_kind_of_array_shows_the_same_objects(block, change):
    frames = [replace(f, data=change(f.data.clip(1))) for f in block.frames(0)]
    found = detections(DualBandStage(settings()), frames)
    assert np.mean([label == on.label for label, on in matched(found, block)]) >= 0.9


@pytest.mark.parametrize(
    "data", [*map(np.zeros, [(0, 0), (1, 1), 99, (3, 20, 20)]), np.ones((20, 20), bool)]
)
def test_what_is_no_image_is_refused(block, data):
    with pytest.raises(InputError, match="image"):
        detections(DualBandStage(settings()), [replace(f, data=data) for f in block.frames(0)])


def test_a_network_needs_no_classifier(block):
    stage = DualBandStage(settings(classifier=None, networks=[{"model": NETWORK}]))
    found = [each for each in detections(stage, block.frames(0)) if each.score > 0.25]
    assert {each.details["decided_by"] for each in found} == {"network"}


def test_more_candidates_than_can_be_reported_make_a_gap(block):
    lit = np.full((832, 832), 6, np.uint8)
    lit[10::32, 10::32] = 200
    frames = [replace(f, data=lit if f.seq < 2 else lit.clip(0, 6)) for f in block.frames(0)]
    stage = DualBandStage(settings(shift_px=(0, 0)))
    (gap,) = (each for frame in frames for each in stage.process(frame) if isinstance(each, Gap))
    assert "more than 500 candidates" in gap.detail


def test_models_in_each_other_s_places_are_refused():
    with pytest.raises(InputError, match="a dual-band-classifier model is needed"):
        DualBandStage(settings(classifier=NETWORK))
    with pytest.raises(InputError, match="a yolo model is needed"):
        DualBandStage(settings(networks=[{"model": CLASSIFIER}]))
