import numpy as np
import pytest

from prismd.pipeline.dual_band.features import FEATURES, measure
from prismd.pipeline.dual_band.pairing import Pairs
from prismd.sim.dual_band.block import AcquisitionBlock
from prismd.sim.dual_band.data_set import PAIRING, pair_of
from prismd.sim.dual_band.returns import KINDS, OPTICS, transmittance

PAPER = {
    100: {
        "telescope": (0.21, 0.081),
        "telescope-30mm": (0.43, 0.011),
        "telescope-50mm": (2.01, 0.062),
        "sign-60": (0.64, 0.0),
        "sign-15": (0.0, 0.026),
        "sign-triangle": (0.57, 0.001),
        "torch": (0.16, 0.06),
    }
}
"""Spot-size and mean-intensity differences."""


def differences(range_m):
    """Each class's median A905 / A808 − 1 and lg(I905 / I808)."""
    rows = {}
    for seed in range(12):
        block = AcquisitionBlock(seed, range_m, 256, 16)
        truth = block.truth(0)
        found = measure(pair_of(block, 0, Pairs(PAIRING)), [each.box for each in truth])[:, 1]
        for each, values in zip(truth, found, strict=True):
            size, intensity = (values[FEATURES.index(f"{n}_ratio")] for n in ("area", "intensity"))
            rows.setdefault(each.label, []).append((10**size - 1, intensity))
    return {label: np.median(values, axis=0) for label, values in rows.items()}


def test_close_by_the_bands_differ_in_size_as_in_the_paper():
    ours = differences(100)
    for label, (size, intensity) in PAPER[100].items():
        assert ours[label][0] == pytest.approx(size, rel=0.35, abs=0.15), label
        assert ours[label][1] == pytest.approx(intensity, abs=0.05), label


def test_far_away_they_differ_in_intensity_and_three_kinds_give_no_echo():
    ours = differences(2_100)
    assert {kind.label for kind in KINDS} - set(ours) == {"telescope-30mm", "sign-15", "torch"}
    for label, (size, intensity) in ours.items():
        low, high = (0.737, 1.146) if label in OPTICS else (0.171, 0.333)
        assert low - 0.05 < intensity < high + 0.05, label
        assert 0 <= size < 0.35, label


def test_far_returns_follow_the_range_law_and_the_defocus_ratio():
    lens = KINDS[2]
    near, far = (lens.power(at, 20) / transmittance(at, 20) ** 2 for at in (5_000, 10_000))
    assert near / far == pytest.approx([16, 16], rel=2e-3)
    assert far[1] / far[0] == pytest.approx((1 + 2.9**2) / (1 + 0.4**2), rel=2e-3)


def test_a_pulse_can_be_rendered_again_and_the_next_differs():
    first, again, later = (
        AcquisitionBlock(3, 600, 128).image(1, True, pulse) for pulse in (5, 5, 6)
    )
    assert (first == again).all()
    assert (first != later).mean() > 0.5
