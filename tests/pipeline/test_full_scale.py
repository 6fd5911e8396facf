import math

import numpy as np
import pytest

import prismd
from prismd.errors import InputError
from prismd.formats.cube import open_cube
from prismd.messages import Sensor
from prismd.pipeline.full_scale import image_scale, stream_scale
from tests.support import save_cube

WORDS = np.dtype("u2")


def lit(mean):
    return np.random.default_rng(0).normal(mean, mean / 10, (100, 100)).round()


def test_what_is_stated_wins():
    sensor, clipped = Sensor(saturation=4000), np.full((4, 4), 1023, WORDS)
    assert stream_scale(sensor, WORDS) == image_scale(sensor, clipped) == (4000, 4000)
    assert stream_scale(Sensor(units="reflectance", scale=1e4), WORDS) == (1e4, 65_535)
    assert stream_scale(Sensor(), np.dtype("u1")) == (255, 255)


@pytest.mark.parametrize("dtype", ["u2", "i2", "f4"])
def test_a_stream_is_never_guessed_at(dtype):
    with pytest.raises(InputError, match="must state where they saturate"):
        stream_scale(Sensor(), np.dtype(dtype))


@pytest.mark.parametrize("top", [255, 1023, 4095, 16_383, 65_535, 1023 << 6, 4095 << 4])
def test_clipping_is_found_at_any_depth(top):
    image = lit(0.85 * top).clip(0, top).astype(WORDS)
    white, saturation = image_scale(Sensor(), image // 2, image)
    assert 0.999 * top <= saturation <= top <= white <= 1.001 * top


LEVELS = [1_022, 3_000, 3_855, 4_080, 4_094, 15_000, 65_408]


@pytest.mark.parametrize("top", LEVELS)
@pytest.mark.parametrize("spread", [0.002, 0.2])
def test_a_mosaic_clipped_at_any_level_has_no_wrong_dolp(top, spread):
    """Even light clips one whole angle, and a gradient clips a part of it."""
    rng, light = np.random.default_rng(0), np.linspace(1 - spread, 1 + spread, 128)
    mosaic = 0.7 * top * light * np.tile([[0.4, 1], [1, 1.6]], (64, 64)) + rng.normal(
        0, 3, (128, 128)
    )
    result = prismd.stokes(mosaic.round().clip(0, top).astype(WORDS))
    assert np.isnan(result.s0).mean() > 0.7
    assert not (abs(result.dolp - 0.6) > 0.03).any()


@pytest.mark.parametrize("top", LEVELS)
def test_a_cube_is_clipped_at_any_level(top, tmp_path):
    cube = np.random.default_rng(0).normal(0.7 * top, 0.1 * top, (40, 50, 30)).clip(0, top)
    assert open_cube(save_cube(tmp_path / "a.hdr", cube.astype(WORDS))).sensor.saturation == top


def test_eight_bits_may_clip_early_and_a_glint_is_found_in_a_bright_picture():
    assert image_scale(Sensor(), lit(200).clip(0, 235).astype("u1")) == (255, 235)
    image = np.random.default_rng(0).normal(3_950, 20, (900, 900)).astype(WORDS)
    image[500, 500:502] = 4_094
    assert image_scale(Sensor(), image) == (4_095, 4_094)


@pytest.mark.parametrize("step", [1, 1.3, 16, 257])
def test_coarse_levels_and_flat_patches_are_not_clipping(step):
    rng, drawn, target = np.random.default_rng(0), np.full((200, 200), 90), lit(60)
    drawn[:50], target[:5, :5] = 30, 150
    wave = 100 + 50 * np.sin(np.arange(400_000) / 99)
    for image in drawn, target, wave.round(), rng.integers(20, 200, 10**6), rng.poisson(3, 10**6):
        assert image_scale(Sensor(), (step * image).astype(WORDS)).saturation == 65_535


@pytest.mark.parametrize("peak", [200, 255, 1023, 4095])
def test_a_dim_image_never_looks_saturated(peak):
    tail, even = lit(peak / 2), np.arange(4 * peak + 4).reshape(4, -1) // 4
    for image in tail + peak - tail.max(), even:
        assert image.max() == peak
        assert image_scale(Sensor(), image.astype(WORDS)).saturation == 65_535


def test_even_light_past_16_bits_is_not_clipped():
    assert image_scale(Sensor(), np.full(9, 100_000, "u4")) == (100_000, 2**32 - 1)


def test_floating_point_values_do_not_clip():
    assert image_scale(Sensor(), np.array([np.nan, 1.0, 1.0])) == (1, math.inf)
    assert image_scale(Sensor(), np.full(9, 4095.0)) == (4095, math.inf)
    assert image_scale(Sensor(), np.empty(0)) == (1, math.inf)
