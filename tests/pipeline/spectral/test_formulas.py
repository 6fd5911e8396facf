"""Each method against its plain float64 twin."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.linear_model import orthogonal_mp

import prismd
from prismd.pipeline.compute.workers import single_threaded_blas
from prismd.pipeline.spectral.methods import bdslrsr, cascade, clusters, sparse
from prismd.sim import materials
from tests.pipeline.spectral import reference
from tests.pipeline.spectral.scenes import scene


@pytest.fixture(autouse=True)
def one_thread():
    with single_threaded_blas():
        yield


def unit_scene(bands):
    """A cube whose brightest pixels are exactly 1, the target, and the pixels as columns."""
    flight, cube, _ = scene(50, bands=bands)
    top = np.quantile(cube.data.max(2), 0.99)
    data = np.minimum(cube.data / top, 1)
    return data, flight.target * flight.sensor.scale / top, data.reshape(-1, bands).T


def shuffled(count):
    return np.random.default_rng(0).permutation(unit_scene(32)[2].T)[:count].astype("f4")


@pytest.mark.parametrize("bands", [4, 32])
@pytest.mark.parametrize("method", ["hcem", "ecem"])
def test_cascades_match_layers_that_really_scale_the_pixels(method, bands):
    data, target, x = unit_scene(bands)
    expected = getattr(reference, method)(x, target)
    score = prismd.detect(data, target, method).score
    np.testing.assert_allclose(score.ravel(), expected, atol=2e-3 * expected.max())


def test_hcem_is_the_same_when_its_survivors_do_not_fit_in_memory_at_first(monkeypatch):
    data, target, x = unit_scene(32)
    monkeypatch.setattr(cascade, "KEPT_VALUES", data.size // 3)
    score, expected = prismd.detect(data, target, "hcem").score, reference.hcem(x, target)
    np.testing.assert_allclose(score.ravel(), expected, atol=2e-3 * expected.max())


def test_osp_projects_out_the_background_and_the_rejected_spectrum():
    data, target, x = unit_scene(32)
    panel = 1 - materials.straw(np.linspace(400, 1000, 32))
    axes, strengths, _ = np.linalg.svd(x, full_matrices=False)
    count = 1 + np.argmax(np.cumsum(strengths**2) >= 0.999 * np.sum(strengths**2))
    score = prismd.detect(data, target, "osp", reject=panel).score
    expected = reference.osp(x, target, np.c_[axes[:, :count], panel])
    np.testing.assert_allclose(score.ravel(), expected, atol=1e-4)


@pytest.mark.parametrize("components", [2, 20])
def test_bdslrsr_reaches_the_optimum_of_admm(components):
    pixels = shuffled(300)
    atoms = clusters.principal_atoms(clusters.k_means(pixels, 4), components)
    expected = reference.low_rank_admm(pixels.T.astype(float), atoms.T, 0.05)
    score = bdslrsr.solve(pixels, atoms, 0.05)(pixels)
    np.testing.assert_allclose(score, expected, rtol=0.03, atol=0.02 * expected.mean())


def test_lrasr_reaches_the_optimum_of_admm():
    pixels = shuffled(200)
    atoms = clusters.typical_atoms(clusters.k_means(pixels, 8), 4)
    weight = 0.1 * (10_000 / 200) ** 0.5
    x, d = pixels.T.astype(float), atoms.T.astype(float)
    expected = reference.low_rank_admm(x, d, weight, weight, mu=8, growth=1, steps=1500)
    score = sparse.solve(pixels, atoms, 10_000)(pixels)
    assert np.percentile(np.abs(score - expected), 95) < 0.03 * expected.mean()


def test_sr_leaves_the_residual_of_scikit_learns_pursuit():
    atoms, pixels = np.split(shuffled(100).astype(float), [60])
    units = atoms.T / np.linalg.norm(atoms, axis=1)
    left = pixels.T - units @ orthogonal_mp(units, pixels.T, n_nonzero_coefs=5)
    score = sparse.pursuit(atoms, 5)(pixels)
    np.testing.assert_allclose(score, np.linalg.norm(left, axis=0), rtol=1e-4)


def test_cbad_is_the_mahalanobis_distance_within_each_kind_of_ground():
    rng = np.random.default_rng(0)
    kinds = [at + rng.normal(0, 0.01, (400, 6)) @ rng.normal(0, 1, (6, 6)) for at in (0.2, 0.8)]
    score = clusters.cbad(rng.permutation(np.concatenate(kinds)).astype("f4"), clusters=2)
    for kind in kinds:
        expected = cdist(kind, [kind.mean(0)], "mahalanobis", VI=np.linalg.inv(np.cov(kind.T)))
        np.testing.assert_allclose(score(kind.astype("f4")), expected[:, 0] ** 2, rtol=1e-2)
