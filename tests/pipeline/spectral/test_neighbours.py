"""The neighbourhood kernels against slow twins, however the lines arrive."""

from functools import cache

import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from prismd.messages import Sensor
from prismd.pipeline.spectral.methods import contrast, match
from prismd.pipeline.spectral.methods.neighbours import (
    AROUND,
    BEHIND,
    FIRST_LINES,
    Span,
    Window,
    blurred,
    local_median,
    nearest_on_ring,
)
from prismd.pipeline.spectral.methods.reservoir import spectra
from prismd.pipeline.spectral.pixels import Basis, PixelBlock

compiled = cache(numba.njit)
shapes = st.tuples(st.integers(1, 20), st.just(2), st.integers(1, 40))


def by_line(kernel, planes, *arguments, streaming=False):
    """(lines, samples) of a kernel's results."""
    lines, _, samples = planes.shape
    ring = np.pad(planes, ((1, 0), (0, 0), (0, 32)), constant_values=np.nan)[1:]
    span = Span(0, lines, lines, samples, streaming)
    out = np.empty((lines, 2, samples + 32), "f4")
    for y in range(lines):
        compiled(kernel)(span, ring, y, *arguments, out[y])
    return out[:, 0, :samples]


def random(shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


def median_at(planes, offsets, axis):
    at, size = np.arange(planes.shape[axis]), planes.shape[axis]
    outside = [(at + d < 0) | (at + d >= size) for d in offsets]
    places = [np.where(out, at - d, at + d) for d, out in zip(offsets, outside, strict=True)]
    ranked = np.sort([planes.take(each, axis, mode="clip") for each in places], 0)
    return np.take_along_axis(ranked, np.isfinite(ranked).sum(0, keepdims=True) // 2, 0)[0]


@given(shapes, st.sampled_from([AROUND, BEHIND]), st.sampled_from([np.inf, 1, -1]), st.booleans())
def test_the_local_median_is_a_median_of_medians_of_what_is_valid(shape, rows, limit, mirror):
    planes = random(shape)
    planes[planes[::-1] > limit] = np.nan
    x = np.abs(np.arange(-6, shape[2] + 6)) if mirror else np.arange(-6, shape[2] + 6)
    x[-6:] = shape[2] - 1 - mirror * np.arange(1, 7)
    padded = median_at(planes, rows, 0).take(x, 2, mode="clip")
    expected = median_at(padded, AROUND, 2)[..., 6:-6]
    ours = by_line(local_median, planes, 1, rows, mirror)
    assert np.array_equal(ours, expected[:, 1], equal_nan=True)


@given(shapes)
def test_blurring_matches_scipy(shape):
    planes, weights = random(shape), np.outer([1, 2, 1], [1, 2, 1])[:, None] / 16
    expected = ndimage.convolve(planes, weights, mode="mirror")
    assert np.allclose(by_line(blurred, planes, 1), expected[:, 1], atol=1e-5)


@given(shapes, st.booleans())
def test_the_nearest_on_the_ring_is_the_least_distance_to_a_known_line(shape, streaming):
    planes, (lines, _, samples) = random(shape), shape
    padded = np.pad(planes, ((6, 6), (0, 0), (6, 6)), constant_values=np.inf)
    ring = np.round(6 * np.exp(1j * np.pi * np.arange(16) / 8)) + 6 + 6j
    expected = np.full((lines, samples), np.inf)
    halfway = np.round(3 * np.exp(1j * np.pi * np.arange(16) / 8)) + 6 + 6j

    def squared(step):
        x, y = int(step.real), int(step.imag)
        return ((padded[y : y + lines, :, x : x + samples] - planes) ** 2).sum(1)

    for step, half in zip(ring, halfway, strict=True):
        ahead = int(step.imag) - 6
        due = FIRST_LINES - ahead if streaming and ahead > 0 else lines  # only the first look ahead
        expected[:due] = np.minimum(expected, np.maximum(squared(step), squared(half)))[:due]
    ours = by_line(nearest_on_ring, planes, (0, 2), (6, 6), streaming=streaming)
    assert np.allclose(ours, expected, atol=1e-5)


@given(st.lists(st.integers(1, 50), min_size=1, max_size=9), st.sampled_from([match, contrast]))
def test_a_window_gives_the_same_however_the_lines_are_cut(counts, detector):
    steps, planes = detector.RECIPE.steps, np.abs(random((7, sum(counts), 20))) + 2

    def results(counts):
        if detector is contrast:
            planes[contrast.COUNT] = 3
        window = Window(steps, 1, 7, 20, max(counts), sum(counts))
        parts = np.split(planes, np.cumsum(counts)[:-1], 1)
        done = [window.push(part.reshape(7, -1).copy()) for part in parts]
        return np.concatenate([each for each in (*done, window.flush()) if each is not None], 2)

    assert np.array_equal(results(counts), results([sum(counts)]))


@given(st.lists(st.booleans(), min_size=1, max_size=40))
def test_sharpening_pairs_only_valid_pixels(valid):
    basis = Basis(np.arange(3), np.zeros(3, "f4"), Sensor())
    block = PixelBlock.of(basis, random((len(valid), 3)) * np.c_[valid])
    before = block.data.copy()
    own = before[:, : len(valid)]
    further = np.roll(own, -3, 1)
    own[...] = np.where(own[0] * further[0], 2 * own - further, own)
    block.add_to(basis.empty_sums(), sharpen=True)
    assert np.allclose(block.data, before, atol=1e-5)


@given(
    st.sampled_from([("u2", 0, 65_535), ("i2", -32_768, 32_767), ("f4", -9, 9), ("f8", -9, 9)]),
    st.permutations([0, 1, 2]),
    st.integers(1, 70),
)
def test_a_block_holds_the_whole_range_of_each_type_in_any_interleave(kind, axes, samples):
    dtype, low, high = kind
    values = np.random.default_rng(0).uniform(low, high, (4, samples + 1, 5)).astype(dtype)
    part = values.transpose(axes).copy().transpose(np.argsort(axes))[::-2, 1:]
    block = PixelBlock.of(Basis(np.arange(5), np.zeros(5, "f4"), Sensor()), part)
    assert np.allclose(spectra(block), part.reshape(-1, 5), atol=1e-4)
