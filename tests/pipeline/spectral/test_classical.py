"""The five named methods on whole cubes."""

from contextlib import suppress

import numpy as np
import pytest
import spectral
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import prismd
from prismd.formats.spectrum import Spectrum
from prismd.sim.flight import SCALE, Flight, SimFlight
from tests.reference import error, sums, textbook
from tests.support import save_cube

METHODS = ["cem", "mf", "ace", "sam", "rx"]


@pytest.fixture(scope="module")
def flight():
    return Flight(SimFlight(seed=3, samples=90, bands=40, target_every_lines=40, noise=0.002))


@pytest.fixture
def cube(flight):
    return flight.cube(120) / SCALE


def test_the_reference_agrees_with_spectral_python(flight, cube):
    expected, target = textbook(cube, flight.target), flight.target
    assert error(spectral.matched_filter(cube, target), expected["mf"]) < 1e-9
    assert error(spectral.ace(cube, target), np.abs(expected["ace"])) < 1e-9
    assert error(-spectral.spectral_angles(cube, target[None])[..., 0], expected["sam"]) < 1e-9
    assert error(spectral.rx(cube), expected["rx"]) < 1e-9


def test_real_cubes_match_the_textbook(data):
    for header in sorted(data.glob("cubes/*/cube.hdr")):
        path = min(header.parent.glob("*.csv"))
        cube = np.asarray(spectral.envi.open(header, header.with_suffix(".raw")).load(dtype=float))
        expected = textbook(cube, np.loadtxt(path, delimiter=",", skiprows=1)[:, 1])
        ours = prismd.detect(header, path, "cem", also=METHODS[1:]).score
        for plane, method in enumerate(METHODS):
            assert error(ours[..., plane], expected[method]) < 1e-4, (header, method)


@given(
    samples=st.sampled_from([1, 7, 33, 600, 1300]),
    bands=st.integers(2, 40),
    dtype=st.sampled_from(["u1", ">i2", "i2", "u2", "f4", "f8", ">f8"]),
    axes=st.permutations(range(3)),
    method=st.sampled_from(METHODS),
)
def test_any_shape_type_and_interleave_matches_the_textbook(samples, bands, dtype, axes, method):
    rng = np.random.default_rng(samples * bands)
    values = rng.uniform(20, 200, (2 + 500 // samples, samples, bands)).astype(dtype)
    cube = values.transpose(axes).copy().transpose(np.argsort(axes))
    target = rng.uniform(20, 200, bands)
    assert error(prismd.detect(cube, target, method).score, textbook(cube, target)[method]) < 1e-4


@pytest.mark.parametrize("method", ["cem", "mf", "ace"])
def test_each_planted_target_is_one_detection(flight, cube, method):
    found = prismd.detect(cube, flight.target, method).detections
    assert [each.seq for each in found] == [0, 1, 2]
    for detection, target in zip(found, flight.truth(120), strict=True):
        assert target.x < detection.x < target.x + 2
        assert target.y < detection.y < target.y + 2


@pytest.mark.parametrize("method", ["cem", "mf", "ace", "sam"])
def test_empty_ground_stays_quiet(method):
    flight = Flight(SimFlight(seed=4, samples=200, bands=60, target_every_lines=0))
    assert prismd.detect(flight.cube(150) / SCALE, flight.target, method).detections == []


def test_rx_stays_quiet_on_gaussian_ground():
    assert (
        prismd.detect(np.random.default_rng(0).normal(5, 1, (150, 200, 60)), None, "rx").detections
        == []
    )


def test_several_targets_score_as_each_does_alone(flight, cube):
    targets = [flight.target, flight.target[::-1]]
    together = prismd.detect(cube, targets, "ace")
    for index, target in enumerate(targets):
        assert np.allclose(together.score[..., index], prismd.detect(cube, target, "ace").score)
    assert {each.label for each in together.detections} == {together.labels[0]}


def test_the_opposite_of_the_target_gets_negative_ace(flight, cube):
    cube[5, 5] = 2 * cube.mean((0, 1)) - flight.target
    assert prismd.detect(cube, flight.target, "ace").score[5, 5] < -0.99


def test_invalid_pixels_are_reported_and_kept_out_of_the_statistics(tmp_path, flight):
    cube = flight.cube(120).astype("f4")
    cube[3, 4, 7], cube[4, 4, 0], cube[50, 9, 2], cube[60, 1, 5] = np.nan, np.inf, 9000, -9999
    cube[-2:] = 0
    metadata = {"ceiling": 9000, "data ignore value": -9999, "reflectance scale factor": SCALE}
    result = prismd.detect(save_cube(tmp_path / "x.hdr", cube, metadata), flight.target, "rx")
    valid = ((cube > -9999) & (cube < 9000)).all(2) & cube.any(2)
    assert np.array_equal(np.isnan(result.score), ~valid)
    assert error(result.score[valid], textbook(cube[valid], flight.target)["rx"]) < 1e-4
    assert sum(gap.pixels for gap in result.gaps) == (~valid).sum()


def test_dead_empty_and_repeated_bands_change_nothing(flight, cube):
    extra = np.stack([0 * cube[..., 0], np.nan * cube[..., 0], cube[..., 3]], 2)
    damaged = np.concatenate([extra[..., :2], cube, extra[..., 2:]], 2)
    ours = prismd.detect(damaged, np.r_[0.3, 0.3, flight.target, 0.2], "mf").score
    assert error(ours, textbook(cube, flight.target, sums(cube))["mf"]) < 1e-4


def test_bands_marked_bad_are_not_used(tmp_path, flight, cube):
    good = np.arange(40) % 7 > 0
    cube[..., ~good] = np.random.default_rng(0).normal(0, 9, (*cube.shape[:2], 6))
    header = save_cube(tmp_path / "x.hdr", cube, {"bbl": good.astype(int)})
    expected = textbook(cube[..., good], flight.target[good])["mf"]
    assert error(prismd.detect(header, flight.target, "mf").score, expected) < 1e-4


def test_bands_that_nearly_follow_from_others_match_the_textbook(flight, cube):
    mixing = np.random.default_rng(0).uniform(-1, 1, (40, 9))
    echoes = cube @ mixing + np.random.default_rng(1).normal(0, 1e-4, (*cube.shape[:2], 9))
    cube, target = np.dstack([cube, echoes]), np.r_[flight.target, flight.target @ mixing]
    assert error(prismd.detect(cube, None, "rx").score, textbook(cube, target)["rx"]) < 1e-3


def test_a_large_cube_of_many_bands_matches_the_textbook_in_float32():
    flight = Flight(SimFlight(seed=1, samples=1_401, bands=290))
    cube, target = flight.cube(29), flight.target * SCALE
    ours = prismd.detect(cube, target, "cem", also=METHODS[1:]).score[::14]
    expected = textbook(cube[::14], target, sums(cube))
    assert max(error(ours[..., i], expected[each]) for i, each in enumerate(METHODS)) < 1e-4


@pytest.mark.parametrize("method", METHODS)
def test_large_integers_and_negative_spectra_are_scored_and_a_zero_one_is_not(method):
    cube = np.random.default_rng(0).integers(2**29, 2**31 - 999, (20, 30, 9), np.int32)
    cube[3, 4], cube[5, 6] = 0, -cube[5, 6]
    result, valid = prismd.detect(cube, cube[0, 0], method), cube.any(2)
    assert error(result.score[valid], textbook(cube[valid], 1.0 * cube[0, 0])[method]) < 1e-3
    assert [gap.box for gap in result.gaps] == [(4, 3, 5, 4)]


@pytest.mark.parametrize("method", ["rx", "contrast"])
def test_clipped_glints_are_gaps_and_not_the_top_anomalies(flight, method):
    cube = flight.cube(120)
    cube[10::20, 40, 5:30] = 65_535
    result = prismd.detect(cube, None, method)
    y, x = np.unravel_index(np.nanargmax(result.score), result.score.shape)
    assert any(0 <= x - each.x < 2 and 0 <= y - each.y < 2 for each in flight.truth(120))
    assert [gap.box for gap in result.gaps] == [(40, y, 41, y + 1) for y in range(10, 120, 20)]


@settings(max_examples=100)
@given(
    values=arrays(
        st.sampled_from(["f2", "f4", ">f8", "u1", "i8", "?"]),
        array_shapes(min_dims=3, max_dims=3, min_side=0, max_side=5),
    ),
    copies=st.sampled_from([1, 9]),
    method=st.sampled_from([*METHODS, "match", "contrast"]),
)
def test_any_array_gives_a_result_or_its_cause(values, copies, method):
    cube = np.tile(values, (copies, copies, 1))[::-1]
    cube.flags.writeable = False
    with suppress(prismd.InputError):
        result = prismd.detect(cube, np.arange(1.0, cube.shape[2] + 1), method)
        assert result.score.shape == cube.shape[:2]
        assert np.isnan(result.score).sum() == sum(gap.pixels for gap in result.gaps)
        assert all(np.isfinite([d.score, d.details["sigmas"]]).all() for d in result.detections)


def test_values_that_no_filter_can_be_fitted_to_are_refused():
    tiny = np.random.default_rng(0).normal(-1e-20, 1e-20, (9, 9, 3))
    with pytest.raises(prismd.InputError, match="no background can be learnt"):
        prismd.detect(tiny, [1.0, 2, 3], "cem")


def test_a_scene_whose_mean_is_exactly_zero_is_scored():
    cube = np.array([[[1.0], [-1]], [[2], [-2]]])
    assert prismd.detect(cube, [2.0], "mf").score.ravel() == pytest.approx([0.5, -0.5, 1, -1])


@pytest.mark.parametrize("method", ["cem", "mf", "ace", "rx"])
def test_fewer_pixels_than_bands_still_rank_the_target_first(flight, cube, method):
    few = cube[:2, :10].copy()
    few[1, 3] = flight.target
    assert prismd.detect(few, flight.target, method).score.argmax() == 13


def test_a_target_is_resampled_and_used_where_it_overlaps(tmp_path, flight, cube):
    nm = np.array(flight.sensor.wavelength_nm)
    header = save_cube(tmp_path / "x.hdr", cube, {"wavelength": nm / 1000})
    fine = np.arange(350.0, 900.0)
    ours = prismd.detect(header, Spectrum("ramp", (fine / 2000) ** 2, fine), "mf").score
    shared = nm < 907
    assert error(ours, textbook(cube[..., shared], (nm[shared] / 2000) ** 2)["mf"]) < 0.02
    with pytest.raises(prismd.InputError, match="cover only"):
        prismd.detect(header, Spectrum("short", fine[:100] / 2000, fine[:100]), "mf")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda cube, target: (cube, target[1:]), "39 values"),
        (lambda cube, target: (cube * SCALE, target), "units differ"),
        (lambda cube, target: (cube * np.nan, target), "without data"),
        (lambda cube, target: (cube[0], target), "shape"),
        (lambda cube, target: (cube, None), "needs a target"),
    ],
)
def test_what_cannot_be_scored_is_refused_with_its_cause(flight, cube, change, cause):
    with pytest.raises(prismd.InputError, match=cause):
        prismd.detect(*change(cube, flight.target), "cem")
