from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import prismd
from prismd.evaluation.comparison import run
from prismd.evaluation.mask import read_mask
from prismd.formats.cube import open_cube
from prismd.formats.spectrum import Spectrum
from prismd.messages import Sensor
from prismd.pipeline.spectral.methods import clusters
from prismd.pipeline.spectral.methods import sampled as refitted
from prismd.pipeline.spectral.methods.reservoir import SIZE, Reservoir
from prismd.pipeline.spectral.objects import ObjectFinder
from prismd.pipeline.spectral.options import SpectralOptions
from prismd.pipeline.spectral.pixels import Basis
from prismd.pipeline.spectral.scored import Scored
from prismd.pipeline.spectral.stage import Spectral
from tests.pipeline.spectral.scenes import fly, on_target, scene

FOR_TARGETS = ["osp", "hcem", "ecem"]
QUICK = [*FOR_TARGETS, "bdslrsr", "cbad", "sr"]
STRICT = {"false_alarm_rate": 1e-6}
"""The anomaly methods' own defaults let some ground pass."""


def planted(lines, spots, **options):
    """A cube with whole pixels of the target at these (y, x), the target, and their mask."""
    flight, cube, mask = scene(lines, every=0, **options)
    for y, x in spots:
        cube.data[y, x], mask[y, x] = flight.target * flight.sensor.scale, True
    return cube, Spectrum("plastic", flight.target), mask


@pytest.mark.parametrize("method", [*QUICK, "lrasr"])
def test_it_finds_the_object_and_leaves_masked_pixels_unexamined(method):
    cube, target, mask = planted(40, [(20, 30)])
    cube.data[3:5, :7] = 0
    cube.data[30, 9, 4] = 65_535
    result = prismd.detect(cube, target if method in FOR_TARGETS else None, method, **STRICT)
    assert on_target(result.detections, mask) == [True]
    assert np.isnan(result.score).sum() == sum(gap.pixels for gap in result.gaps) == 15


@pytest.mark.parametrize("bands", [8, 32, 48])
@pytest.mark.parametrize("method", FOR_TARGETS)
def test_ground_without_the_target_stays_quiet(method, bands):
    cube, target, _ = planted(150, [], bands=bands, seed=bands)
    assert not prismd.detect(cube, target, method).detections


@pytest.mark.parametrize("bands", [8, 32, 48])
@pytest.mark.parametrize("method", ["bdslrsr", "cbad", "sr"])
def test_ground_with_nothing_rare_stays_quiet(method, bands):
    rng = np.random.default_rng(bands)
    ground = rng.dirichlet([4] * 3, (100, 80)) @ rng.uniform(0.1, 0.6, (3, bands))
    assert not prismd.detect(rng.normal(ground, 0.01), method=method, **STRICT).detections


@pytest.mark.parametrize("method", QUICK)
def test_a_flight_under_fading_light_gives_its_objects(method):
    cube, target, mask = planted(320, [(10, 5), (150, 20), (310, 40)])
    cube = replace(cube, data=cube.data * np.linspace(1, 0.8, 320)[:, None, None])
    spectra = [target] if method in FOR_TARGETS else []
    score, detections, gaps = fly(cube, spectra, method=method, **STRICT)
    if method == "cbad":  # it reports each new kind of ground as well, until it has learnt it
        assert sum(on_target(detections, mask)) == 3
        assert on_target([each for each in detections if each.y > 280], mask) == [True]
    else:
        assert on_target(detections, mask) == [True] * 3
    assert np.isfinite(score).all() and not gaps


def test_a_stream_learns_new_ground_and_repeats_exactly():
    cube, _, _ = planted(900, [], samples=24)
    cube.data[150:] = cube.data[150:, :, ::-1]
    score, _, _ = fly(cube, method="bdslrsr")
    assert np.median(score[160:200]) > 3 * np.median(score[-40:])
    np.testing.assert_array_equal(score, fly(cube, method="bdslrsr")[0])


def test_tiles_learn_their_own_ground_and_a_sliver_borrows_the_whole_cubes(monkeypatch):
    monkeypatch.setattr(refitted, "TILE_PIXELS", 4_800)
    cube, _, mask = planted(300, [(99, 3), (100, 30), (250, 1)])
    cube.data[200:, 2:] = 0
    result = prismd.detect(cube, method="bdslrsr", **STRICT)
    assert on_target(result.detections, mask) == [True] * 3
    assert np.isnan(result.score).sum() == 100 * 46
    alone = prismd.detect(replace(cube, data=cube.data[100:200]), method="bdslrsr")
    np.testing.assert_allclose(result.score[100:200], alone.score, rtol=1e-2)


def test_several_targets_get_a_plane_and_a_label_each():
    cube, target, _ = planted(40, [(20, 30)])
    other = Spectrum("paint", target.value[::-1])
    cube.data[5, 5] = other.value * cube.sensor.scale
    result = prismd.detect(cube, [target, other], "ecem")
    assert [(each.label, each.y) for each in result.detections] == [
        ("paint", 5.5),
        ("plastic", 20.5),
    ]
    assert result.score[20, 30, 0] == pytest.approx(1, abs=0.05)


@settings(max_examples=40)
@given(
    method=st.sampled_from([*QUICK, "lrasr"]),
    shape=st.tuples(st.integers(1, 6), st.integers(3, 9), st.integers(1, 12)),
    unit=st.sampled_from([1e-6, 1, 1e6]),
    levels=st.sampled_from([3, 1000]),
)
def test_any_tiny_cube_is_scored_in_any_units(method, shape, unit, levels):
    data = np.random.default_rng(0).integers(1, levels, shape).astype(float)
    data[0, 0], data[0, 1] = levels, 1
    target = np.linspace(levels, levels / 3, shape[2]) * unit if method in FOR_TARGETS else None
    assert np.isfinite(prismd.detect(data * unit, target, method).score).all()


@pytest.mark.parametrize("method", [*QUICK, "lrasr"])
@pytest.mark.parametrize("kind", [">u2", "f2", "i1"])
def test_odd_arrays_score_as_plain_ones_do(method, kind):
    plain = np.random.default_rng(0).integers(1, 100, (5, 14, 7)).astype("f4")
    odd = np.asfortranarray(plain.astype(kind))
    odd.flags.writeable = False
    target = plain[2, 2] if method in FOR_TARGETS else None
    ours, expected = (prismd.detect(each[:, ::-2], target, method).score for each in (odd, plain))
    np.testing.assert_allclose(ours, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("method", QUICK)
def test_dead_and_repeated_bands_and_a_missing_border_change_nothing(method):
    cube, target, mask = planted(40, [(20, 30)])
    data = np.dstack([cube.data, cube.data[..., :1], np.full((40, 48), 7)]).astype("f4")
    data[:, :4], data[0, 9] = np.nan, np.inf
    value = np.r_[target.value, target.value[0], 0] * cube.sensor.scale
    result = prismd.detect(data, value if method in FOR_TARGETS else None, method, **STRICT)
    assert on_target(result.detections, mask) == [True]
    assert np.isnan(result.score).sum() == 161


def test_a_refit_that_fails_in_flight_loses_no_line_silently(monkeypatch):
    real, calls = clusters.k_means, count()

    def failing(*given, **options):
        if next(calls) in (1, 2):
            raise np.linalg.LinAlgError
        return real(*given, **options)

    monkeypatch.setattr(clusters, "k_means", failing)
    score, _, gaps = fly(planted(300, [])[0], method="cbad")
    lost = [y for gap in gaps for y in range(gap.first, gap.first + gap.count)]
    assert lost and lost == np.flatnonzero(np.isnan(score).any(1)).tolist()
    assert np.isfinite(score[-1]).all()


@pytest.mark.parametrize("method", ["bdslrsr", "cbad", "sr"])
def test_the_false_alarm_rate_holds_on_ground_with_long_tails(method):
    rng = np.random.default_rng(0)
    ground = rng.dirichlet([4] * 3, (200, 200)) @ rng.uniform(0.1, 0.6, (3, 48))
    data = rng.normal(ground, 0.01 / np.sqrt(rng.chisquare(8, (200, 200, 1)) / 8))
    assert 8 <= len(prismd.detect(data, method=method, false_alarm_rate=1e-3).detections) <= 80
    assert not prismd.detect(data, method=method, **STRICT).detections


def test_a_large_uneven_object_is_one_detection():
    cube, target, _ = planted(100, [], samples=100, bands=100, seed=100)
    patch, fill = cube.data[30:50, 30:50], np.random.default_rng(0).uniform(0.3, 1, (20, 20, 1))
    patch[...] = (1 - fill) * patch + fill * target.value * cube.sensor.scale
    (found,) = prismd.detect(cube, method="bdslrsr", **STRICT).detections
    assert found.pixels > 300


@pytest.mark.parametrize(("memory", "age"), [(np.inf, 1000), (20_000, 200)])
def test_the_sample_is_bounded_and_forgets_at_the_stated_rate(memory, age):
    numbered = np.arange(1.0, 2001)[:, None, None] + np.zeros((1, 100, 1))
    basis = Basis(np.arange(1), np.zeros(1, "f4"), Sensor())
    sample = Reservoir(basis, memory).add_lines(numbered).sample()
    assert len(sample) == SIZE
    assert 2000 - sample.mean() == pytest.approx(age, rel=0.05)


def test_bdslrsr_beats_rx_on_the_real_cubes_and_by_default_finds_most_objects(data):
    rows, choices = [], [{"method": "bdslrsr"}, {"method": "bdslrsr", **STRICT}, {"method": "rx"}]
    for path in sorted(data.glob("cubes/*/anomalies.png")):
        cube = open_cube(path.with_name("cube.hdr"))
        truth = read_mask(path, cube)
        rows.append([run(cube, truth, [], [], SpectralOptions(**each)).figures for each in choices])
    assert np.mean([ours.auc - rx.auc for ours, _, rx in rows]) > 0.01
    assert np.mean([ours.objects_found / ours.objects for ours, _, _ in rows]) > 0.55
    assert np.mean([ours.false_detections for ours, _, _ in rows]) < 7
    assert sum(strict.false_detections for _, strict, _ in rows) <= 1


@pytest.mark.parametrize(("given", "sigmas"), [({}, 2.576), (STRICT, 4.753)])
def test_stored_settings_take_a_new_methods_rate_unless_one_was_given(given, sigmas):
    stored = Spectral(**given).model_dump(mode="json")
    assert Spectral(**stored).for_targets(0).sigmas == pytest.approx(4.753, abs=1e-3)
    changed = Spectral(**stored | {"method": "bdslrsr"}).for_targets(0)
    assert changed.sigmas == changed.least_sigmas == pytest.approx(sigmas, abs=1e-3)


def test_part_of_a_detection_is_not_offered_for_review_as_well():
    sigmas = np.array([[6, 2.5, 4, 0, 4]])
    objects = ObjectFinder(
        "", ["anomaly"], [], SpectralOptions(method="sr", review_rate=1e-3, **STRICT), 5
    )
    found = objects.add(0, [0], Scored.of(sigmas, sigmas, 2)) + objects.close()
    assert [each.box for each in found] == [(0, 0, 3, 1), (4, 0, 5, 1)]
