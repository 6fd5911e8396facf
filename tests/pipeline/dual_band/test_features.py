import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prismd.pipeline.dual_band.features import FEATURES, measure

BOX = [[4, 4, 17, 17]]


def features(planes, preset=0):
    return dict(zip(FEATURES, measure(planes, BOX)[0, preset].tolist(), strict=True))


def plus_and_square():
    """On a ground of 10: a plus of 100 and four 40s at 808 nm; a saturated 3 × 3 at 905 nm."""
    planes = np.full((2, 21, 21), 10, np.uint8)
    planes[0, 9:12, 10] = planes[0, 10, 9:12] = 50
    planes[0, 10, 10] = 110
    planes[1, 9:12, 9:12] = 250
    return planes


def test_features_match_values_worked_out_by_hand():
    # 808 nm: 80% of 260 is 208. The centre gives 100, and the arms 160 × (r − 0.5).
    radius_808 = 0.5 + 108 / 160
    # 905 nm: 7.2 of 9 pixels. The centre and sides give 5, and the corners 4 × (r − √2 + 0.5).
    # Below r = 1.5 the sides give only 4 × (r − 0.5), so 1 + 4(r − 0.5) + 4(r − √2 + 0.5) = 7.2.
    radius_905 = (6.2 + 4 * math.sqrt(2)) / 8
    expected = {
        "area_808": 5,
        "intensity_808": 52,
        "radius_808": radius_808,
        "saturated_808": 0,
        "area_905": 9,
        "intensity_905": 240,
        "radius_905": radius_905,
        "saturated_905": 1,
        "area_ratio": math.log10(9 / 5),
        "intensity_ratio": math.log10(240 / 52),
        "radius_ratio": math.log10(radius_905 / radius_808),
        "saturation_difference": 1,
        "roundness": 9 / (math.pi * (math.sqrt(2) + 0.5) ** 2),
        "eccentricity": 0,
    }
    assert features(plus_and_square()) == pytest.approx(expected, abs=1e-4)


def test_the_core_preset_keeps_what_is_above_half_the_peak():
    core = features(plus_and_square(), preset=1)
    assert (core["area_808"], core["intensity_808"], core["area_905"]) == (1, 100, 9)


def test_a_bar_has_the_eccentricity_of_its_sides():
    planes = np.zeros((2, 21, 21), np.uint8)
    planes[:, 9:12, 6:15] = 80
    assert features(planes)["eccentricity"] == pytest.approx(math.sqrt(1 - (3 / 9) ** 2))


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_any_bit_depth_gives_the_same_features(bits):
    full = 2**bits - 1
    counts = np.rint(plus_and_square() * (full / 255))
    deep = np.rint(counts * (65_535 / full)).astype(np.uint16)  # as a pair holds them
    assert features(deep) == pytest.approx(features(plus_and_square()), rel=5e-3)


def test_a_neighbour_on_the_border_is_neither_spot_nor_background():
    planes = plus_and_square()
    planes[:, 3:5, 3:5] = 255
    assert features(planes) == features(plus_and_square())


@given(st.integers(0, 2**32 - 1), st.lists(st.floats(-30, 50), min_size=4, max_size=4))
def test_any_box_in_any_image_has_finite_features(seed, box):
    rng = np.random.default_rng(seed)
    planes = rng.integers(rng.choice([1, 256]), size=(2, *rng.integers(1, 24, 2)), dtype=np.uint8)
    assert np.isfinite(measure(planes, [box])).all()
