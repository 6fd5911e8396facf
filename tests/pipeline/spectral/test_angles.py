"""SAM straight from stored values, against SAM through blocks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import prismd
from prismd.formats.cube import Cube
from prismd.messages import Sensor
from prismd.pipeline.spectral.methods import textbook
from prismd.pipeline.spectral.whole import score_each


@given(
    st.integers(7, 70),
    st.integers(3, 40),
    st.integers(1, 3),
    st.sampled_from(["u2", ">i2", "f4", "f8"]),
    st.permutations(range(3)),
)
def test_both_ways_give_the_same_scores_gaps_and_detections(samples, bands, count, dtype, axes):
    random = np.random.default_rng(samples * bands)
    targets = random.integers(200, 3_000, (count, bands))
    values = random.normal(1_000, 30, (60, samples, bands))
    values[10 : 10 + 9 * count : 9, -1] = targets
    values[40, 0], values[41, -1, -1], values[42, 3, 0] = 0, 4_095, 7
    values[43, 2, 0] = np.nan if "f" in dtype else 7
    values[..., 1] = np.nan if "f" in dtype else 4_095
    data = values.transpose(axes).astype(dtype, order="C").transpose(np.argsort(axes))
    cube = Cube("", data, Sensor(saturation=4_095, ignore=7))
    direct = prismd.detect(cube, targets, "sam")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(textbook, "scan_angles", lambda d, b, _, f: score_each(d, b, f.score))
        usual = prismd.detect(cube, targets, "sam")
    np.testing.assert_allclose(direct.score, usual.score, atol=5e-5)
    assert np.isnan(direct.score).sum() == 4 * count
    assert direct.gaps == usual.gaps
    assert [each.box for each in direct.detections] == [each.box for each in usual.detections]
    assert direct.detections or bands < 6
