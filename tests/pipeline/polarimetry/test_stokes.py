import gc
import os
import subprocess
import sys
from contextlib import suppress

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import prismd
from prismd.errors import InputError
from prismd.pipeline.compute import row_bands
from tests.pipeline.polarimetry.odd import odd_arrays
from tests.pipeline.polarimetry.real_scenes import colour_gains_db

SONY = np.array([[90, 45], [135, 0]])
METHODS = ["adaptive", "bilinear", "half"]


def analysed(angle_deg, s0=200.0, dolp=0.5, aolp_deg=30.0):
    """Malus's law."""
    return s0 / 2 * (1 + dolp * np.cos(2 * np.deg2rad(np.subtract(angle_deg, aolp_deg))))


def mosaic_of(shape, cell=SONY, **light):
    return analysed(np.tile(cell, shape)[: shape[0], : shape[1]], **light)


def assert_uniform(result, s0=200, dolp=0.5, aolp_deg=30):
    assert_allclose(result.s0, np.broadcast_to(s0, result.s0.shape), rtol=1e-4)
    assert_allclose(result.dolp, dolp, atol=1e-4)
    assert_allclose(result.aolp, np.deg2rad(aolp_deg), atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
@given(
    cell=st.permutations([0, 45, 90, 135]),
    shape=st.tuples(st.integers(2, 12), st.sampled_from([2, 3, 15, 17, 33, 831, 833, 1670])),
    dolp=st.floats(0.05, 1),
    aolp_deg=st.floats(1, 179),
)
def test_even_light_is_exact_for_any_layout_and_size(method, cell, shape, dolp, aolp_deg):
    cell = np.reshape(cell, (2, 2))
    result = prismd.stokes(
        mosaic_of(shape, cell, dolp=dolp, aolp_deg=aolp_deg), cell, method=method
    )
    assert result.s0.shape == tuple(size // 2 if method == "half" else size for size in shape)
    assert_uniform(result, dolp=dolp, aolp_deg=aolp_deg)


@given(
    corner=st.tuples(st.integers(0, 5), st.integers(0, 5)),
    size=st.tuples(st.integers(6, 20), st.integers(6, 20)),
    flip=st.sampled_from(["", "x", "y", "xy"]),
    bayer=st.sampled_from([None, "RGGB", "BGGR", "GRBG", "GBRG"]),
)
def test_the_phase_follows_crops_and_flips_in_grey_and_colour(corner, size, flip, bayer):
    cells = np.reshape([1 + "RGB".index(colour) for colour in bayer or "RRRR"], (2, 2))
    sensor = mosaic_of((28, 28)) * np.tile(np.kron(cells, np.ones((2, 2))), (7, 7))
    crop = sensor[corner[1] :, corner[0] :][: size[1], : size[0]]
    crop = np.flip(crop, ["yx".index(axis) for axis in flip])
    result = prismd.stokes(crop, offset=corner, flip=flip, bayer=bayer)
    assert_uniform(result, s0=[200, 400, 600] if bayer else 200)


def test_the_default_method_is_its_formula_across_strips_and_bands():
    mosaic = np.random.default_rng(0).uniform(60, 200, (160, 860))
    v, u = (-1.0) ** np.ogrid[:160, :860][0], (-1.0) ** np.arange(860)

    def smooth(image, across, down):
        taps = np.outer(down, across)
        return ndimage.correlate(image, taps / taps.sum(), mode="mirror")

    three, box = [1, 2, 1], [1, 1, 1]
    first = smooth(mosaic, three, three)
    steps = [
        ndimage.correlate1d(mosaic, [-1, 0, 1], axis, mode="mirror") / first for axis in (0, 1)
    ]
    weight = 1 / (smooth(steps[0] ** 2 + steps[1] ** 2, three, three) + 2 * 0.03**2)
    a, b = (
        smooth(weight * smooth(mosaic / first * sign, three, three), *taps) / smooth(weight, *taps)
        for sign, taps in [(u, (box, [1])), (v, ([1], box))]
    )
    c = smooth(mosaic / first * u * v, three, three)
    level = mosaic - first * (a * u + b * v + 0.6 * c * u * v)
    result = prismd.stokes(mosaic)
    expected = 2 * level, -2 * level * (a + b), 2 * level * (b - a)
    assert_allclose([result.s0, result.s1, result.s2], expected, atol=2e-3)


@given(
    st.lists(
        st.sampled_from(range(-180, 360, 25)),
        min_size=3,
        max_size=9,
        unique_by=lambda a: a % 180 // 20,
    )
)
def test_images_at_any_angles_give_the_stokes_vector(angles):
    images = {angle: np.full((3, 21), analysed(angle)) for angle in angles}
    try:
        result = prismd.stokes(images)
    except InputError:
        assert np.diff(np.sort(np.mod(angles, 180))).min() <= 15
    else:
        assert_uniform(result)


def test_four_images_give_every_plane_by_its_definition():
    i0, i45, i90, i135 = images = (
        np.random.default_rng(1).integers(90, 250, (4, 9, 37)).astype(float)
    )
    s0, s1, s2 = images.sum(0) / 2, i0 - i90, i45 - i135
    expected = {"i0": i0, "i45": i45, "i90": i90, "i135": i135, "s0": s0, "s1": s1, "s2": s2}
    expected |= {"p1": s1 / (i0 + i90), "p2": s2 / (i45 + i135), "dolp": np.hypot(s1, s2) / s0}
    result = prismd.stokes(images.astype(np.uint8))
    for name, plane in (expected | {"aolp": np.arctan2(s2, s1) / 2 % np.pi}).items():
        assert_allclose(getattr(result, name), plane, atol=5e-5, err_msg=name)


@pytest.mark.parametrize("method", METHODS)
def test_dark_flat_and_a_measured_matrix_are_undone(method):
    rng = np.random.default_rng(2)
    twice = np.deg2rad(2 * np.array([2, 43, 91, 138]))
    matrix = np.c_[np.ones(4), 0.9 * np.cos(twice), 0.85 * np.sin(twice)] / 2
    seen = matrix @ [200, 50, 50 * np.sqrt(3)]
    dark, gain = rng.uniform(5, 30, (20, 22)), rng.uniform(0.5, 1.5, (20, 22))
    raw = np.tile(seen[SONY // 45], (10, 11)) * gain + dark
    result = prismd.stokes(raw, method=method, dark=dark, flat=90 * gain + dark, matrix=matrix)
    assert_uniform(result, s0=200 * np.median(gain))


@pytest.mark.parametrize(
    ("kind", "top"), [("u1", 255), ("u2", 4095), (">u2", 65_520), ("i2", 32_767), ("f4", np.nan)]
)
def test_clipped_pixels_mask_their_neighbours_and_no_others(kind, top):
    mosaic = mosaic_of((20, 20), s0=2e4 if top > 4095 else 200, aolp_deg=0).round().astype(kind)
    mosaic[10, 11:13] = top
    for method in "adaptive", "bilinear":
        result = prismd.stokes(mosaic, method=method)
        assert np.isnan([result.s0, result.dolp, result.aolp])[:, 9:12, 10:14].all()
        assert np.isnan(result.dolp).sum() == 12
        assert np.nanmax(abs(result.dolp - 0.5)) < 1e-4


@pytest.mark.parametrize("kind", ["u1", "u2"])
def test_dark_noise_has_an_intensity_but_no_polarisation(kind):
    noise = np.random.default_rng(3).poisson(10, (40, 40)).astype(kind) // 2 + 10
    result = prismd.stokes(noise, dark=14)
    assert np.isfinite(result.s0).all()
    assert np.isnan([result.dolp, result.aolp, result.p1]).mean() > 0.99


@pytest.mark.parametrize("method", METHODS)
@given(seed=st.integers(0, 999), scale=st.sampled_from([1e-6, 1, 1e9]))
def test_no_input_takes_dolp_or_aolp_out_of_range(method, seed, scale):
    rng = np.random.default_rng(seed)
    mosaic = scale * rng.choice(
        [0, -1, 1, 1e3, np.inf, np.nan], (14, 19), p=[0.3, 0.1, 0.3, 0.28, 0.01, 0.01]
    )
    result = prismd.stokes(mosaic, method=method)
    assert not ((result.dolp < 0) | (result.dolp > 1) | (abs(result.p1) > 1)).any()
    assert not (
        (result.aolp < 0) | (result.aolp.astype(float) >= np.pi) | np.isinf(result.s0)
    ).any()


@pytest.mark.parametrize("frames", [(), (1,), (5,)])
def test_colour_images_take_a_dark_level_a_frame_or_one_each(frames):
    rng, angles = np.random.default_rng(4), [0, 36, 72, 108, 144]
    dark = rng.uniform(5, 30, (*frames, 1, 19, 3) if frames else ())
    images = analysed(angles)[:, None, None, None] * np.full((1, 19, 3), [1, 2, 3]) + dark
    result = prismd.stokes(images, angles, dark=dark[0] if frames == (1,) else dark)
    assert_uniform(result, s0=[200, 400, 600])


def test_an_unpolarised_edge_never_reads_above_one():
    edge = np.where(np.add.outer(np.arange(40), 2 * np.arange(40)) > 60, 250, 5).astype("u1")
    for method in METHODS:
        assert 0 <= np.nanmax(prismd.stokes(edge, method=method).dolp) <= 1
    assert np.nanmean(prismd.stokes(edge).dolp) < np.nanmean(
        prismd.stokes(edge, method="bilinear").dolp
    )


@pytest.mark.parametrize("options", [{}, {"method": "half"}, {"bayer": "RGGB"}])
def test_the_result_does_not_depend_on_how_the_rows_are_shared(options, monkeypatch):
    mosaic = np.random.default_rng(5).integers(1, 255, (301, 531), np.uint8)
    mosaic[range(140, 160), range(0, 500, 25)] = 9 if "bayer" in options else 255
    shared = prismd.stokes(mosaic, **options).p1
    monkeypatch.setattr(row_bands, "MIN_SHARED_PIXELS", mosaic.size)
    assert_array_equal(prismd.stokes(mosaic, **options).p1, shared)


@given(odd_arrays(), st.sampled_from(METHODS), st.sampled_from([None, "RGGB"]), st.booleans())
def test_odd_arrays_give_what_plain_ones_do_or_are_refused(array, method, bayer, several):
    def dolp(image):
        images = [image] * 4 if several else image
        return prismd.stokes(images, method=method, bayer=bayer).dolp

    with suppress(InputError):
        assert_array_equal(dolp(array), dolp(array.astype(array.dtype.newbyteorder("="), "C")))


def test_a_processor_with_narrow_vectors_gives_the_same(tmp_path):
    mosaic = np.random.default_rng(6).integers(1, 256, (9, 853), np.uint8)
    np.save(path := tmp_path / "mosaic.npy", mosaic)
    script = "import sys, numpy as np, prismd\n"
    script += "np.save(sys.argv[1], prismd.stokes(np.load(sys.argv[1])).dolp)"
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    subprocess.run([sys.executable, "-c", script, path], env=os.environ | plain, check=True)
    assert_allclose(np.load(path), prismd.stokes(mosaic).dolp, atol=1e-5)


def test_a_result_survives_later_calls_and_changes_to_its_input():
    mosaic = mosaic_of((8, 8)).astype(np.float32)
    kept, corner = prismd.stokes(mosaic), prismd.stokes(mosaic).dolp[:2]
    mosaic[:] = 7
    for _ in range(12):
        gc.collect(0)
        prismd.stokes(mosaic)
    assert_uniform(kept)
    assert_allclose(kept.s1, 50, rtol=1e-4)
    assert_allclose(corner, 0.5, rtol=1e-4)


def test_out_is_overwritten_in_place_and_keeps_nothing_stale():
    result = prismd.stokes(mosaic_of((8, 8), s0=20))
    plane, _ = result.s0, result.s1
    assert prismd.stokes(mosaic_of((8, 8)), out=result) is result
    assert_allclose([plane, 4 * result.s1], 200, rtol=1e-4)


@pytest.mark.parametrize(
    ("images", "options", "cause"),
    [
        (np.ones((8, 8, 3)), {}, "8 images but 4 angles"),
        (np.ones(8), {}, "rows, columns"),
        ([np.ones((8, 8))] * 3, {"angles_deg": [0, 90, 180]}, "can't give a Stokes vector"),
        ([np.ones((8, 8))] * 3 + [np.ones((8, 9))], {}, "differ in size"),
        (np.ones((8, 8)), {"dark": np.ones((4, 4))}, "dark frame"),
        (np.ones((8, 8)), {"flat": np.zeros((8, 8))}, "no brighter"),
        (np.ones((8, 8)), {"method": "bilnear"}, "did you mean 'bilinear'"),
        (np.ones((8, 8)), {"angles_deg": [0, 45, np.nan, 135]}, "can't give a Stokes vector"),
        ("mosaic.png", {}, "real numbers"),
        ([[1, 2], [3]], {}, "differ in length"),
        (np.ones((8, 8)), {"matrix": np.ones((3, 4))}, "rows of three"),
        (np.ones((8, 8)), {"matrix": np.eye(3)}, "each of the 4 angles"),
        (np.ones((8, 8)), {"offset": (0.5, 0)}, "whole numbers"),
        (np.ones((8, 8)), {"dark": "dark.png"}, "real numbers"),
        (np.ones((361, 1, 1)), {"angles_deg": range(361)}, "at most 360"),
    ],
)
def test_bad_input_is_refused_by_its_cause(images, options, cause):
    with pytest.raises(InputError, match=cause):
        prismd.stokes(images, **options)


def test_real_images_agree_with_polanalyser(data):
    peer = pytest.importorskip("polanalyser")
    images = [cv2.imread(str(path), -1) for path in sorted(data.glob("four-angle/potery/*"))]
    ours, theirs = prismd.stokes(images), peer.calcStokes(images, np.deg2rad([0, 45, 90, 135]))
    valid = np.isfinite(ours.dolp)
    assert valid.mean() > 0.95
    theirs = theirs[valid]
    assert (
        abs(np.dstack([ours.s0, ours.s1, ours.s2])[valid] - theirs) <= 1e-6 * theirs[:, :1]
    ).all()
    assert_allclose(ours.dolp[valid], peer.cvtStokesToDoLP(theirs).clip(0, 1), atol=1e-5)
    turn = np.sin(ours.aolp[valid] - peer.cvtStokesToAoLP(theirs))
    assert_allclose(turn[ours.dolp[valid] > 0], 0, atol=1e-5)

    mosaic = cv2.imread(str(data / "mosaics/polarizer.png"), -1)[1000:1200]
    ours = prismd.stokes(mosaic, method="bilinear", saturation=256)
    angles = np.array(peer.demosaicing(mosaic, peer.COLOR_PolarMono))
    assert_array_equal(
        abs([ours.i0, ours.i45, ours.i90, ours.i135] - angles)[:, 2:-2, 2:-2] > 1, False
    )


@pytest.mark.parametrize("scene", ["jcpd15", "lmmse1", "woodwall"])
def test_colour_dolp_is_2_db_above_polanalysers_on_real_scenes(data, scene):
    pytest.importorskip("polanalyser")
    s0, dolp = colour_gains_db(data / "four-angle" / scene)
    assert s0 > 1.5
    assert dolp > 2


def test_bilinear_colours_are_polanalysers():
    peer = pytest.importorskip("polanalyser")
    mosaic = np.random.default_rng(7).integers(20_000, 30_000, (24, 860), np.uint16)
    ours = prismd.stokes(mosaic, method="bilinear", bayer="RGGB", saturation=65_535)
    theirs = np.mean(peer.demosaicing(mosaic, peer.COLOR_PolarRGB), 0)[..., ::-1]
    assert_allclose(ours.s0[4:-4, 4:-4] / 2, theirs[4:-4, 4:-4], atol=1.5)


def test_a_clipped_colour_leaves_the_others_their_values():
    mosaic = mosaic_of((24, 24))
    mosaic[0::4, 0::4] = 255
    result = prismd.stokes(mosaic, bayer="RGGB", saturation=255)
    assert np.isnan(result.dolp[..., 0]).all()
    assert_allclose(result.dolp[..., 1:], 0.5, atol=1e-4)


@pytest.mark.parametrize(
    ("angles", "waves", "axes"),
    [
        ([0, 45, 90, 135] * 2, [0] * 4 + [0.25] * 4, 45),
        ([0, 0, 45, 90, 120], [0.1, 0.4, 0.7, 0.23, 1.5], 20),
        ([0] * 8, 0.25, np.arange(8) * 22.5),
    ],
)
def test_full_stokes_agrees_with_polanalyser(angles, waves, axes):
    peer = pytest.importorskip("polanalyser")
    states = np.transpose(np.broadcast_arrays(angles, waves, axes)) * np.deg2rad([1, 360, 1])
    muellers = [peer.polarizer(angle) @ peer.retarder(*retarder) for angle, *retarder in states]
    images = np.random.default_rng(8).uniform(0.4, 0.6, (len(angles), 5, 37))
    ours = prismd.stokes(images, angles, retardance_waves=waves, retarder_deg=axes)
    theirs = peer.calcStokes(images, muellers)
    assert_allclose(np.dstack([ours.s0, ours.s1, ours.s2, ours.s3]), theirs, atol=1e-5)
    assert_allclose(ours.dolp, peer.cvtStokesToDoLP(theirs).clip(0, 1), atol=1e-5)


def test_a_plane_that_the_images_leave_open_is_refused():
    images = np.ones((4, 2, 2))
    with pytest.raises(InputError, match="s0, s2, s3, but not dolp"):
        _ = prismd.stokes(images, retardance_waves=0.25).dolp
    with pytest.raises(InputError, match="s0, s1, s2, but not s3"):
        _ = prismd.stokes(images).s3
    for waves in [0, 0.25], np.nan, "quarter":
        with pytest.raises(InputError, match="once, or 4 times"):
            prismd.stokes(images, retardance_waves=waves)
