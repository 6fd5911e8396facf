from contextlib import suppress

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import ndimage

import prismd
from prismd.errors import InputError
from prismd.evaluation.metrics import Curve
from prismd.messages import Detection, Gap, Scores
from prismd.pipeline.materials.bands import band_distances, choose_bands
from prismd.pipeline.materials.closeness import Surfaces
from prismd.pipeline.materials.find import MaterialOptions
from prismd.pipeline.materials.priors import Prior, read_prior, write_prior
from prismd.pipeline.materials.smoothing import smoothed
from prismd.pipeline.materials.spdb_ecem import SpdbEcem, SpdbOptions, t_otsu
from prismd.pipeline.materials.stage import MaterialsStage
from prismd.pipeline.polarimetry.analysers import read_matrix
from prismd.pipeline.polarimetry.stage import StokesSettings, StokesStage
from prismd.sim.camouflage import TARGETS, laboratory
from prismd.sim.grassland import Grassland
from tests.pipeline.materials import real_scenes, reference
from tests.pipeline.polarimetry.odd import odd_arrays

BANDS_NM = [460, 480, 530, 540, 620, 670]
PRIORS = [reference.laboratory_prior(name) for name in TARGETS]
VECTORS = {prior.name: prior.vector([*BANDS_NM, 700], 700) for prior in PRIORS}


@pytest.fixture(scope="module")
def view():
    return Grassland(seed=50, size=400, targets=tuple(TARGETS)).build()


@pytest.fixture(scope="module")
def images(view):
    return reference.images_of(view, BANDS_NM)


def examined(frame, **options):
    results = list(MaterialsStage(PRIORS, MaterialOptions(**options)).process(frame))
    return (
        [each for each in results if isinstance(each, kind)] for kind in (Detection, Gap, Scores)
    )


def test_the_chain_finds_each_piece_once_and_says_what_it_left_out(view):
    detections, (gap,), (scores,) = examined(reference.planes_of(view, BANDS_NM))
    assert [each.label for each in detections] == list(TARGETS)
    for number, each in enumerate(detections, 1):
        assert view.truth[int(each.y), int(each.x)] == number
        assert each.pixels == pytest.approx((view.truth == number).sum(), rel=0.3)
    assert gap.reason == "masked"
    assert gap.pixels == np.isnan(scores.data[..., 0]).sum() > 0


def test_only_the_absolute_test_keeps_an_empty_scene_quiet():
    empty = reference.images_of(Grassland(seed=51, size=300, targets=()).build(), BANDS_NM)

    def count(**options):
        found = prismd.find_materials(empty, VECTORS, **options)
        return sum(len(each.detections) for each in found.values())

    assert count() == count(method="spdb-ecem") == 0
    assert count(method="spdb-ecem", min_closeness=0) > 10


def test_turning_the_camera_or_dimming_the_light_loses_nothing(images):
    changed = images.copy()
    changed[:-3] *= 0.7
    changed[-3:-1] *= -1
    assert [len(each.detections) for each in prismd.find_materials(changed, VECTORS).values()] == [
        1
    ] * 3


def test_among_red_things_an_orange_one_is_not_taken_for_a_green_target():
    green, orange = np.array([0.06, 0.11, 0.05]), np.array([0.15, 0.11, 0.05])
    scene = np.full((3, 200, 200), 0.05)
    scene[0, :80] = 0.9
    scene[:, 130:170, 30:70] = orange[:, None, None]
    scene[:, 130:170, 130:170] = 0.7 * green[:, None, None] + 0.3 * 0.05
    images, target = np.r_[scene, np.zeros((3, 200, 200))], {"net": [*green, 0, 0, 0]}

    def places(**options):
        return [
            each.x > 100
            for each in prismd.find_materials(images, target, **options)["net"].detections
        ]

    assert places() == [True]


@given(odd_arrays(), st.sampled_from(["closeness", "spdb-ecem"]), st.sampled_from([2, 16, 512]))
def test_odd_arrays_are_scored_or_refused(array, method, size_px):
    with suppress(InputError):
        images = [array] * 4 if array.ndim != 3 else array
        target = {"net": [900, 0, 0, 0]}
        found = prismd.find_materials(images, target, method=method, size_px=size_px)["net"]
        assert found.score.shape == found.mask.shape == np.shape(images[0])
        assert np.isnan(found.score[~np.isfinite(images[0])]).all()


@pytest.mark.parametrize("method", ["closeness", "spdb-ecem"])
@pytest.mark.parametrize("sample", ["paint", "dark"])
def test_a_scene_in_which_a_material_cannot_show_is_a_gap(method, sample):
    stage = StokesStage(StokesSettings(planes=("p1", "p2", "dolp")))
    frames = reference.cycle(Grassland(sample=sample, size=128).build(), BANDS_NM)
    planes, *_ = (each for frame in frames for each in stage.process(frame))
    detections, gaps, _ = examined(planes, method=method)
    assert not detections
    assert any(gap.reason == "failed" and "paint" in gap.detail for gap in gaps)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"dual_branch": False},
        {"cross_guidance": 0, "reliability_gate": False, "layers": 2},
        {"background_suppression": 0, "local_gain": 0, "orthogonal_complement": 0, "members": 1},
    ],
)
def test_spdb_ecem_follows_the_papers_equations(images, changes):
    crop, options = np.nan_to_num(images[:, 20:290, 20:115], nan=0.1), SpdbOptions(**changes)
    expected = reference.spdb_ecem(crop.astype(float), VECTORS["paint"], options)
    framed = np.pad(crop, [(0, 0), (3, 0), (0, 2)], constant_values=np.nan)
    score = SpdbEcem(list(framed), options).score(VECTORS["paint"])
    assert_allclose(score[3:, :-2], expected, atol=5e-3)
    assert np.isnan(score).sum() == score.size - expected.size


def test_t_otsu_is_otsus_threshold_with_a_floor():
    rng = np.random.default_rng(0)
    levels = (
        np.r_[rng.normal(60, 25, 800), rng.normal(170, 25, 200)].clip(0, 255).astype("u1")[None]
    )
    score = ((levels + 0.5) / 256).astype(np.float32)
    assert (t_otsu(score, 0) == cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[1]).all()
    assert (t_otsu(score, 0.8) == (score >= 0.8)).all()


@given(st.integers(0, 999))
def test_dpc_takes_one_band_from_each_group_even_where_densities_tie(seed):
    rng = np.random.default_rng(seed)
    sweep = rng.random((10, 1, 200)) + rng.normal(0, 0.01, (10, 3, 200))
    sweep[0, 0, 7] = np.nan
    distances, _ = band_distances(np.split(sweep.reshape(30, 200), 2, 1))
    apart = np.delete(sweep[1, 0] - sweep[6, 2], 7)
    assert distances[3, 20] == pytest.approx(np.linalg.norm(apart), rel=1e-5)
    assert list(choose_bands(distances, np.ones(30), 10) // 3) == list(range(10))


def test_dpc_prefers_the_band_of_a_group_in_which_the_target_stands_out():
    distances, _ = band_distances([(np.arange(12.0) + 50 * (np.arange(12) // 6))[:, None]])
    assert list(choose_bands(distances, np.isin(np.arange(12), [1, 9]) * 1.0, 2)) == [1, 9]


def test_a_prior_is_what_the_sample_reflects():
    s0, s1, s2 = laboratory(TARGETS["paint"], np.array([540.0, 700.0]))
    polarised = np.array([s1[1], s2[1], np.hypot(s1, s2)[1]]) / s0[1]
    assert_allclose(
        PRIORS[2].vector([540, 700], 700), [s0[0] + s1[0], s0[1], *polarised], atol=1e-3
    )


@given(
    st.lists(
        st.tuples(st.integers(400, 999), st.floats(0, 1), st.booleans()),
        min_size=1,
        unique_by=lambda row: row[0],
    )
)
def test_a_prior_survives_its_file(tmp_path, rows):
    table = np.array(
        [(nm, r, *[r / 2 if polarised else np.nan] * 3) for nm, r, polarised in sorted(rows)]
    )
    write_prior(tmp_path / "net.csv", Prior("net", table))
    assert_allclose(read_prior(tmp_path / "net.csv").rows, table, atol=1e-6)


@given(
    st.integers(0, 90),
    st.integers(0, 9),
    st.text(max_size=6) | st.sampled_from(["1e999", ",", "\n"]),
)
def test_a_damaged_prior_or_matrix_is_read_whole_or_refused(tmp_path, start, length, damage):
    path = tmp_path / "table.csv"
    prior = "wavelength_nm,reflectance,p1,p2,dolp\n500,0.1,nan,nan,nan\n700,0.2,0.03,0.04,0.05\n"
    matrix = "angle_deg,s0,s1,s2\n0,0.5,0.5,0\n45,0.5,0,0.5\n90,0.5,-0.5,0\n135,0.5,0,-0.5\n"
    for text, read in (prior, lambda path: read_prior(path).rows[:, :2]), (matrix, read_matrix):
        path.write_text(text[:start] + damage + text[start + length :], "utf-8")
        with suppress(InputError):
            assert np.isfinite(read(path)).all()


def test_a_prior_is_not_stretched_over_wavelengths_that_it_lacks():
    with pytest.raises(InputError, match="no reflectance near 800 nm"):
        PRIORS[0].vector([500, 800], 700)
    with pytest.raises(InputError, match="no polarisation near 500 nm"):
        PRIORS[0].vector([500], 500)


def test_columns_are_found_by_their_names(tmp_path):
    (tmp_path / "net.csv").write_text(
        "DoLP;p2;p1;Reflectance;Wavelength (nm)\n0,5;0,4;0,3;0,2;700\n"
    )
    assert_allclose(read_prior(tmp_path / "net.csv").rows, [[700, 0.2, 0.3, 0.4, 0.5]])


def test_smoothing_follows_its_formula():
    rng = np.random.default_rng(0)
    planes, valid = rng.normal(0, 0.3, (3, 37, 50)), rng.random((37, 50)) > 0.05
    planes[:, 10:20, 5:30] += 2
    expected = reference.smoothed(planes, valid)
    assert_allclose(smoothed(planes.astype("f4"), valid), expected, atol=1e-4)


@pytest.mark.parametrize("method", ["closeness", "spdb-ecem"])
def test_six_pieces_give_six_detections(method):
    view = Grassland(seed=52).build()
    found = prismd.find_materials(reference.images_of(view, BANDS_NM), VECTORS, method=method)
    pieces = ndimage.label(view.truth)[0]
    hits = [pieces[int(d.y), int(d.x)] for each in found.values() for d in each.detections]
    assert sorted(hits) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(("width", "size_px"), [(4, 4), (5, 4), (9, 4), (60, 4), (32, 16)])
def test_an_object_of_any_size_is_found_and_a_thin_line_is_not(width, size_px):
    green, rng = np.array([0.06, 0.11, 0.05]), np.random.default_rng(0)
    scene = np.full((3, 200, 200), 0.1)
    scene[:, 48 : 48 + width, 80 : 80 + width] = scene[:, 180:181] = 0.85 * green[:, None, None]
    images = np.r_[scene, np.zeros((3, 200, 200))] + rng.normal(0, 0.004, (6, 200, 200))
    found = prismd.find_materials(images, {"net": [*green, 0, 0, 0]}, size_px=size_px)["net"]
    (only,) = found.detections
    assert only.box == pytest.approx((80, 48, 80 + width, 48 + width), abs=size_px // 4)


@pytest.mark.parametrize("bands", [3, 48])
def test_light_of_a_slightly_other_colour_is_forgiven_with_any_number_of_bands(bands):
    target, images = np.linspace(0.05, 0.3, bands), np.zeros((bands + 3, 64, 64))
    images[:bands] = 0.1
    images[:bands, 20:30, 20:30] = (target * np.linspace(0.93, 1.07, bands))[:, None, None]
    assert len(prismd.find_materials(images, {"a": [*target, 0, 0, 0]})["a"].detections) == 1


def test_on_real_objects_closeness_beats_the_colour_angle_and_reports_each_once(data):
    analysed = real_scenes.analysed(data / "four-angle/lmmse1")
    images, gains = real_scenes.images_of(analysed), []
    for name in "cake", "pink sweet", "melon":
        truth = real_scenes.truth_of("lmmse1", name, images)
        y, x = np.median(np.nonzero(truth.target), axis=1).astype(int)
        target = real_scenes.prior_at(analysed, y, x)
        for method in "spdb-ecem", "closeness":
            found = prismd.find_materials(images, {name: target}, method=method)[name]
            assert sum(truth.target[int(d.y), int(d.x)] for d in found.detections) == 1
        scores = found.score, real_scenes.colour_angle(images, target, 2.5)
        gains.append(np.subtract(*(Curve.of(each, truth).average_precision for each in scores)))
    assert min(gains) > 0 and np.mean(gains) > 0.1


def test_closeness_does_not_depend_on_where_arrays_lie_in_memory():
    """A replay must repeat it bit for bit."""
    kept = []
    for images in np.random.default_rng(0).random((20, 6, 31, 37), np.float32):
        for size in range(8):
            kept += np.empty(31 * 37 + 4 * size, np.float32), Surfaces(images, 4)._features
        assert len({features.tobytes() for features in kept[-15::2]}) == 1
