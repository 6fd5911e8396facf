import numpy as np
import pytest

from prismd.pipeline.dual_band.fusion import Candidates, Thresholds, TrackEvidence, fuse

IS_CAT_EYE = np.array([True, False, False])
LIMITS = Thresholds(trigger_score=0.6, trigger_area_px=50, accept_confidence=0.5, accept_margin=0.2)
SURE = [[0.1, 0.8, 0.1]] * 2


def decide(presets, score=0.4, side=10):
    """For a candidate that a network took for class 2, or for a spot if `score` is None."""
    classes = score and np.array([[0, 0, score]])
    found = Candidates(np.array([[0, 0, side, side]]), np.array([score]), classes)
    (shares,), (by_classifier,) = fuse(found, np.array([presets]), IS_CAT_EYE, LIMITS)
    assert shares.sum() == pytest.approx(1)
    return shares.argmax(), pytest.approx(shares.max(), abs=0.01), by_classifier


def test_only_a_weak_or_small_candidate_is_put_to_the_classifier():
    # The network's shares are 0.2, 0.2 and 0.6, so the geometric means are √0.02, 0.4 and √0.06.
    assert decide(SURE) == (1, 0.4 / (0.4 + 0.02**0.5 + 0.06**0.5), True)
    assert decide(SURE, score=0.7, side=5)[2]
    assert decide(SURE, score=0.7) == (2, 0.8, False)


def test_a_sure_network_outweighs_a_less_sure_classifier():
    assert decide([[0.05, 0.6, 0.35]] * 2, score=0.97, side=5)[::2] == (2, True)


@pytest.mark.parametrize("unsure", [[0.27, 0.48, 0.25], [0.42, 0.56, 0.02]])
def test_an_answer_without_confidence_or_without_margin_is_not_accepted(unsure):
    assert decide([unsure] * 2) == (2, 0.6, False)
    assert decide([unsure] * 2, None) == (1, unsure[1], True)


def test_the_preset_with_the_greater_confidence_times_margin_decides():
    assert decide([[0.0, 0.35, 0.65], [0.2, 0.6, 0.2]], None) == (1, 0.6, True)


def test_a_cat_eye_wins_a_near_tie_but_not_a_clear_one():
    assert decide([[0.77, 0.13, 0.1], SURE[0]], None) == (0, 0.77, True)
    assert decide([[0.6, 0.3, 0.1], SURE[0]], None) == (1, 0.8, True)


def test_a_track_outlasts_one_wrong_frame_but_follows_a_lasting_change():
    evidence, optic, sign = TrackEvidence(), [0.9, 0.1], [0.0, 1.0]

    def add(probabilities):
        return evidence.add([7], np.array([probabilities]))[1][0]

    assert add(optic) == pytest.approx(optic)
    assert [add(each).argmax() for each in [optic] * 30 + [sign]] == [0] * 31
    assert [add(sign).argmax() for _ in range(6)][-1] == 1
    evidence.keep({8})
    assert add(optic) == pytest.approx(optic)
