"""Input that the classifier was not trained for."""

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.dual_band_novelty import CHAINS, CLASSIFIER, outcomes, unchecked
from prismd.daemon.config import load_rig
from prismd.messages import State
from prismd.pipeline.dual_band.classifier import BinCard
from prismd.pipeline.dual_band.pairing import Pairing, Pairs
from prismd.pipeline.dual_band.stage import DualBandStage
from prismd.sim.dual_band.block import AcquisitionBlock
from prismd.sim.dual_band.returns import OPTICS
from tests.drivers.rigs import CONFIGS
from tests.pipeline.dual_band.test_stage import detections, matched, settings

each_chain = pytest.mark.parametrize("networks", CHAINS.values(), ids=CHAINS)


def with_hot_pixels(frames):
    for frame in frames:
        y, x = np.random.default_rng(frame.optics.step % 2).integers(10, 374, (2, 5))
        frame.data[y, x] = (frame.data[y, x] + np.array([80, 120, 160, 200, 255])).clip(0, 255)
    return frames


@each_chain
@pytest.mark.parametrize("range_m", [300, 1_000, 2_100])
def test_by_default_every_optic_is_found_and_no_hot_pixel(range_m, networks):
    (source,) = load_rig(CONFIGS / "sim-dual-band.toml").sources.values()
    assert "ambient" not in source.driver.model_fields_set
    steps = sum(len(each.frames) for each in source.driver.exposures([300, 300]))
    block, stage = AcquisitionBlock(4, range_m, 384, 8), DualBandStage(settings(networks=networks))
    frames = [replace(f, optics=replace(f.optics, steps=steps)) for f in block.frames(0)[:steps]]
    found = detections(stage, with_hot_pixels(frames))
    optics = [on for label, on in matched(found, block) if label in OPTICS]
    assert optics
    assert {each.track for each in found if each.details["cat_eye"]} == {x.track for x in optics}


@pytest.mark.parametrize(
    ("steps", "changes", "need"),
    [(2, {}, "ambient true"), (4, {"band_ratio": 1}, "band_ratio set")],
)
def test_a_classifier_names_the_setting_that_it_needs(steps, changes, need):
    frames = AcquisitionBlock(4, 300, 384).frames(0)[:steps]
    frames = [replace(f, optics=replace(f.optics, steps=steps)) for f in frames]
    stage = DualBandStage(settings(**changes))
    _, state, *found = (x for f in frames for x in stage.process(f))
    assert f"needs {need}" in state.values["problem"]
    assert {each.label for each in found} == {"unclassified"}


@pytest.mark.parametrize(("gain_db", "fits"), [(5.995, True), (None, True), (0, False)])
def test_a_camera_s_gain_must_be_that_of_training_where_it_is_known(gain_db, fits):
    pairs = Pairs(Pairing())
    for frame in AcquisitionBlock(4, 300, 128).frames(0):
        list(pairs.add(replace(frame, optics=replace(frame.optics, gain_db=gain_db))))
    within = BinCard(range_m=1, low_m=0, high_m=2, needs={"gain_db": ["6/6"]})
    assert within.unmet(pairs.setup) == (
        "" if fits else "the classifier needs gain_db 6/6, but it is 0/0"
    )


@each_chain
@pytest.mark.parametrize("range_m", [300, 1_000, 2_100])
def test_a_lamp_that_shows_only_at_905_nm_is_unclassified_and_spoils_nothing(range_m, networks):
    block, stage = AcquisitionBlock(5, range_m, 256, 5), DualBandStage(settings(networks=networks))
    taken = {(each.x // 64, each.y // 64) for each in block.objects}
    x, y = 64 * np.array(min({*np.ndindex(4, 4)} - taken)) + 32
    rows, columns = np.indices((256, 256))
    for pulse, peak in enumerate([60, 120, 220, 600] * 2):
        frames, lamp = block.frames(pulse), np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 4)
        frames[1].data[:] = (frames[1].data + peak * lamp).clip(0, 255)
        found = detections(stage, frames)
        (on,) = (each for each in found if np.hypot(each.x - x, each.y - y) < 9)
        assert (on.label, on.details["reason"]) == (
            "unclassified",
            "it is unlike the training data",
        )
    assert [on.label == label for label, on in matched(found, block, pulse)] == [True] * 5


def test_half_the_gain_seldom_gives_a_wrong_class_and_the_right_gain_seldom_none(tmp_path):
    chains = {"new": {"classifier": CLASSIFIER}, "old": {"classifier": unchecked(tmp_path)}}
    usual = outcomes(chains, 0, [10], 3)
    assert usual["new"]["unclassified"] <= 0.02 * usual["new"]["spots"]
    assert usual["old"]["unclassified"] == 0 < usual["old"]["spots"]
    for gains in (0.5, 1), (1, 0.5):
        dim = outcomes(chains, 0, [10], 3, *gains)
        assert dim["old"]["wrong"] > 100
        assert dim["new"]["wrong"] <= dim["old"]["wrong"] / 4


def test_a_wrong_gain_is_a_problem_for_as_long_as_it_lasts():
    stage, problem, problems = DualBandStage(settings()), "", []
    blocks = {gain: AcquisitionBlock(1, 1_000, 256, gain=gain) for gain in (1, 0.5)}
    for pulse, gain in enumerate([1] * 4 + [0.5] * 4 + [1] * 4):
        for made in (x for frame in blocks[gain].frames(pulse) for x in stage.process(frame)):
            problem = made.values.get("problem", "") if isinstance(made, State) else problem
        problems.append("dimmer than in training" in problem)
    assert problems[:4] + problems[5:8] + problems[9:] == [False] * 4 + [True] * 3 + [False] * 3
