import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from prismd.evaluation.metrics import Curve, Truth, false_alarms, separability


@given(st.integers(0, 10_000), st.sampled_from([1, 2, 5, 1000]))
def test_figures_match_scikit_learn_with_ties_and_ignored_pixels(seed, levels):
    rng = np.random.default_rng(seed)
    kinds = rng.permutation(np.r_[0, 1, rng.choice(3, 58, p=[0.7, 0.2, 0.1])]).reshape(6, 10)
    score = rng.integers(levels, size=kinds.shape) + levels // 2 * (kinds == 1.0) + 0.0
    truth = Truth.of(kinds == 1, kinds == 2)
    y, s = kinds[kinds < 2], score[kinds < 2]
    curve = Curve.of(score, truth)
    assert curve.average_precision == pytest.approx(metrics.average_precision_score(y, s))
    assert curve.auc == pytest.approx(metrics.roc_auc_score(y, s))
    precision, recall, _ = metrics.precision_recall_curve(y, s)
    best = np.max(2 * precision * recall / (precision + recall + 1e-30))
    f1, rate, accuracy = curve.at_best_f1()
    assert f1 == pytest.approx(best)
    marked = max((s >= at for at in np.unique(s)[::-1]), key=lambda m: y @ m / (y.sum() + m.sum()))
    assert accuracy == pytest.approx(np.mean(y == marked))
    assert rate == pytest.approx(np.mean(marked[y == 0]))


def test_a_target_that_was_not_examined_counts_as_missed():
    truth = Truth.of(np.array([[1, 1, 0, 0]]))
    curve = Curve.of(np.array([[5, np.nan, 1, 2]]), truth)
    assert (curve.auc, curve.average_precision) == (0.5, 0.75)


def test_separability_is_the_squared_gap_over_the_summed_variances():
    truth = Truth.of(np.array([[1, 1, 0, 0, 0]]))
    assert separability(np.array([[8, 12, 0, 2, np.nan]]), truth) == pytest.approx(81 / 5)


def test_false_alarms_are_patches_at_the_threshold_that_finds_four_objects_in_five():
    score, target = np.zeros((30, 50)), np.zeros((30, 50), bool)
    target[2, ::10], score[2, ::10] = True, [9, 8, 7, 6, 1]
    score[10:12, 10:12] = score[20, 20] = 6.5
    score[25, 25] = 5
    assert false_alarms(score, Truth.of(target)) == (2, 4)
    assert false_alarms(score * 0, Truth.of(target)) == (15, 5)  # a flood is not one alarm
