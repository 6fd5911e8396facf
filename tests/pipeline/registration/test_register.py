from contextlib import suppress

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import ndimage

import prismd
from prismd.errors import InputError
from prismd.messages import Frame, Gap, Optics, Sensor, State
from prismd.pipeline.registration.stage import Register, RegisterStage
from prismd.pipeline.registration.warp import aligned, shifted
from tests.pipeline.polarimetry.odd import odd_arrays
from tests.pipeline.registration.turned import corner_error, motion, real_bands, turned_pair

ROWS, COLUMNS = np.mgrid[:380, :420]
SPECTRUM = ndimage.fourier_gaussian(
    np.fft.fft2(np.random.default_rng(0).normal(size=ROWS.shape)), 2
)


def scene(dx=0.0, dy=0.0):
    """Texture that is moved exactly, in the Fourier domain."""
    return 1_000 + 700 * np.fft.ifft2(ndimage.fourier_shift(SPECTRUM, (dy, dx))).real


def noisy(image, seed):
    return image + np.random.default_rng(seed).normal(0, 2, ROWS.shape)


CONTRASTS = [
    lambda image: image,
    lambda image: 5_000 - 3 * image,
    lambda image: (image / 100) ** 2.2,
    lambda image: (image - 1_000) * np.tanh((COLUMNS - 200) / 9),
]


@settings(max_examples=20)
@given(st.floats(-100, 100), st.floats(-100, 100), st.sampled_from(CONTRASTS))
def test_a_shift_is_found_whatever_the_contrast(dx, dy, contrast):
    shift = prismd.register(noisy(scene(), 1), noisy(contrast(scene(dx, dy)), 2))
    assert (shift.dx, shift.dy) == pytest.approx((dx, dy), abs=0.05)
    assert (shift.rotation_deg, shift.scale) == (0, 1)
    assert shift.quality > 0.5


@settings(max_examples=20)
@given(st.floats(-4, 4), st.floats(0.96, 1.04), st.floats(-60, 60), st.sampled_from(CONTRASTS))
def test_rotation_and_scale_are_found_whatever_the_contrast(degrees, scale, dx, contrast):
    truth = motion(ROWS.shape, degrees, scale, dx, -dx / 3)
    moved = cv2.warpAffine(contrast(scene()), truth[:2], (420, 380), None, cv2.INTER_LANCZOS4, 2)
    shift = prismd.register(noisy(scene(), 1), noisy(moved, 2))
    assert corner_error(shift.matrix, truth, ROWS.shape) < 0.1
    assert (shift.rotation_deg, shift.dx) == pytest.approx((degrees, dx), abs=0.05)
    assert shift.quality > 0.7


def test_a_few_spots_show_a_rotation():
    spots = np.zeros((800, 800), "f4")
    spots[tuple(np.random.default_rng(1).integers(80, 720, (2, 6)))] = 5_000
    spots, truth = ndimage.gaussian_filter(spots, 2), motion(spots.shape, 1, 1, 3, -2)
    pair = spots, cv2.warpAffine(spots, truth[:2], (800, 800), flags=cv2.INTER_LANCZOS4)
    shift = prismd.register(*(np.random.default_rng(2).normal(pair, 1)))
    assert corner_error(shift.matrix, truth, spots.shape) < 0.1


def test_what_no_rotation_or_scale_removes_lowers_the_quality_and_is_a_gap():
    bent = ndimage.map_coordinates(scene(), [ROWS, COLUMNS + (ROWS - 190) / 25], mode="mirror")
    assert prismd.register(scene(), bent).quality < 0.5
    _, (gap,), _ = through_stage([scene(), bent])
    assert "step 1 is mostly out of line" in gap.detail


@pytest.mark.parametrize("size", [(24, 24), (48, 420), (131, 257)])
def test_small_and_narrow_images_register(size):
    shift = prismd.register(*(each[: size[0], : size[1]] for each in (scene(), scene(1.3, -0.8))))
    assert (shift.dx, shift.dy) == pytest.approx((1.3, -0.8), abs=0.3 if size[0] < 40 else 0.03)


def test_masks_that_stay_put_do_not_hold_the_shift_back():
    mask = (
        (np.random.default_rng(3).random(ROWS.shape) < 0.02)
        | (ROWS > 330)
        | (abs(COLUMNS - 99) < 20)
    )
    shift = prismd.register(*(np.where(mask, np.nan, each) for each in (scene(), scene(4.4, -7.3))))
    assert (shift.dx, shift.dy) == pytest.approx((4.4, -7.3), abs=0.05)


@pytest.mark.parametrize(
    "pair",
    [
        (0 * ROWS, 0 * ROWS),
        (ROWS * np.nan, scene()),
        (noisy(0, 1), noisy(0, 2)),
        [noisy(((ROWS - 190) ** 2 + (COLUMNS - 210) ** 2) / -200, seed) for seed in (1, 2)],
        [noisy(80.0 * (at < COLUMNS), at) for at in (200, 205)],
        [noisy(80 * np.sin((COLUMNS + at) / 9), at) for at in (0, 5)],
        (scene(), scene()[::-1, ::-1]),
    ],
    ids=["blank", "missing", "noise", "vignette", "one edge", "stripes", "unrelated"],
)
def test_a_pair_without_a_clear_match_gets_no_shift(pair):
    shift = prismd.register(*pair)
    assert not shift.found
    assert np.isnan([shift.dx, shift.dy]).all()


def test_missing_pixels_that_binning_leaves_out_cost_no_accuracy():
    pair = [each[:, :419].copy() for each in (scene(), scene(-6.4, 0.3))]
    pair[0][:, 416:] = pair[1][:, 416:] = np.nan
    pair[0][:, 405:416] += 300 * (ROWS[:, 405:416] % 40 < 20)  # draws tiles to that side
    shift = prismd.register(*pair)
    assert (shift.dx, shift.dy) == pytest.approx((-6.4, 0.3), abs=0.02)


@given(odd_arrays(sides=(0, 1, 16, 17, 45, 131, 300)))
def test_an_odd_array_has_not_moved_from_itself_or_is_refused(array):
    with suppress(InputError):
        shift = prismd.register(array, array)
        assert not shift.found or np.hypot(shift.dx, shift.dy) < 0.1


def test_a_shift_past_the_limit_is_not_reported():
    assert prismd.register(scene(), scene(30, 0), max_shift_px=31).found
    assert not prismd.register(scene(), scene(30, 0), max_shift_px=20).found


def test_images_of_different_sizes_are_refused():
    with pytest.raises(InputError, match="differ in size"):
        prismd.register(scene(), scene()[1:])


@settings(max_examples=10)
@given(st.floats(-20, 20), st.floats(-20, 20))
def test_undoing_a_shift_restores_the_image_and_invents_no_border(dx, dy):
    restored = shifted(scene(dx, dy), dx, dy)
    outside = (abs(COLUMNS + dx - 209.5) > 209.51) | (abs(ROWS + dy - 189.5) > 189.51)
    assert np.isnan(restored[outside]).all()
    assert np.isnan(restored).sum() <= outside.sum() + 4 * 420
    assert np.nanmax(abs(restored - scene())) < 4


def through_stage(images, saturation=4_095, **options):
    stage, sensor = (
        RegisterStage(Register(**options)),
        Sensor(layout="image", saturation=saturation),
    )
    results = []
    for step, image in enumerate(images):
        optics = Optics(cycle=0, step=step, steps=len(images))
        frame = Frame(source="rig", time_ns=0, seq=step, data=image, sensor=sensor, optics=optics)
        results += stage.process(frame)
    return ([each for each in results if isinstance(each, kind)] for kind in (State, Gap, Frame))


def test_the_stage_aligns_a_cycle_and_reports_what_it_could_not():
    moved = scene(3.5, 2).astype(np.uint16)
    moved[100, 100] = 4_095
    (state,), (gap,), frames = through_stage([scene(), moved, noisy(9, 1)])
    results = [each["result"] for each in state.values["images"]]
    assert results == ["reference", "measured", "no match"]
    assert "step 2" in gap.detail
    assert np.isnan(frames[1].data[98, 96])
    assert np.nanmax(abs(frames[1].data - scene())) < 5
    assert_allclose(frames[2].data, noisy(9, 1), atol=1e-5)


def test_the_stage_undoes_rotation_and_scale():
    truth = motion(ROWS.shape, -2, 1.02, 4, 1)
    moved = cv2.warpAffine(scene(), truth[:2], (420, 380), None, cv2.INTER_LANCZOS4, 2)
    (state,), gaps, frames = through_stage([scene(), moved])
    report = state.values["images"][1]
    assert (report["rotation_deg"], report["scale"]) == pytest.approx((-2, 1.02), abs=0.005)
    assert not gaps
    assert 0.9 < np.isfinite(frames[1].data).mean() < 0.97
    assert np.nanmax(abs(frames[1].data - scene())) < 12
    assert_allclose(aligned(moved, prismd.register(scene(), moved)), frames[1].data, atol=0.1)


def test_clipping_that_a_source_does_not_state_is_not_lost_in_alignment():
    pair = [(each / 8).astype(np.uint8) for each in (scene(), scene(3.5, 2))]
    pair[1][100, 100] = 255
    _, _, frames = through_stage(pair, saturation=None)
    assert np.isnan(frames[1].data[98, 96])
    assert frames[1].sensor.saturation == 255
    with pytest.raises(InputError, match="must state where they saturate"):
        through_stage([each.astype(np.uint16) for each in pair], saturation=None)


@pytest.mark.parametrize("drift", [0, 2.5])
def test_a_calibrated_transform_is_applied_and_may_be_refined(drift):
    transform = {"step": 1, "matrix": [[-1, 0, 419], [0, 1, 6]], "refine": bool(drift)}
    _, gaps, frames = through_stage([scene(), scene(drift, 6)[:, ::-1]], transforms=[transform])
    assert not gaps
    assert np.isfinite(frames[1].data).mean() > 0.9
    assert np.nanmax(abs(frames[1].data - scene())) < 4


def test_the_real_band_pair_registers(data):
    pair = (cv2.imread(str(data / f"band-pairs/{name}.tif"), -1) for name in ("reg", "nir"))
    shift = prismd.register(*pair)
    assert (shift.dx, shift.dy) == pytest.approx((11.6, 8.0), abs=0.4)
    assert 1.001 < shift.scale < 1.004  # its two lenses differ


def test_real_bands_are_within_a_tenth_of_a_pixel_at_the_corners(data):
    """Against the same pair at another turn, since real bands have a motion of their own."""
    for name, bands in real_bands(data):
        owns = []
        for turn in (1, 1), (3, 0.97), (-3, 1.03):
            *pair, truth = turned_pair(*bands, *turn, 5.3, -3.2)
            owns.append(np.linalg.inv(truth)[:2] @ [*prismd.register(*pair).matrix, (0, 0, 1)])
        assert max(corner_error(own, owns[0], pair[0].shape) for own in owns) < 0.1, name
