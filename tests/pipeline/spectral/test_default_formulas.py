"""The whole formulas of `match` and `contrast`, in plain float64."""

import numpy as np
import pytest
from scipy import ndimage, stats

import prismd

LINES, SAMPLES, BANDS = 48, 64, 40
BINOMIAL = np.outer([1, 2, 1], [1, 2, 1]) / 16


def scene(seed):
    """Small enough that the detectors' samples, and one block, hold all of it."""
    rng = np.random.default_rng(seed)
    materials = 0.3 + 0.03 * rng.normal(size=(5, BANDS)).cumsum(1) / 3
    shares = ndimage.gaussian_filter(rng.random((LINES, SAMPLES, 4)), (2, 2, 0)) ** 4
    cube = shares / shares.sum(2, keepdims=True) @ materials[:4]
    cube[20:22, 30:32] = materials[4]
    cube[45, 3] = (cube[45, 3] + materials[4]) / 2
    return (cube + rng.normal(0, 0.003, cube.shape)).astype("f4").astype(float), materials[4]


def quantile(values, share):
    return np.sort(values, 0)[int(share * len(values))]


def background(pixels, light, shade=0.0):
    """The mean, the regularised covariance, and its diagonal loading."""
    mean = pixels.mean(0)
    covariance = np.cov((2 * pixels - np.roll(pixels, -3, 0)).T) / 5
    for change in light * mean, shade * mean / np.linspace(1, 2.5, BANDS) ** 3:
        covariance += np.outer(change, change)
    noise = 1 / np.diag(np.linalg.inv(covariance))
    return mean, covariance, min(BANDS, 60) * (noise + quantile(noise, 0.5)) / 2


def robust_sigma(values):
    return quantile(abs(values[3:] - values[:-3]), 0.9) / stats.norm(0, 2**0.5).ppf(0.95)


def rx_of(offsets, covariance):
    return (offsets @ np.linalg.inv(covariance) * offsets).sum(1)


def local_median(plane, edge):
    """The median across five columns of the medians down five lines, three pixels apart."""
    plane, y = plane.reshape(LINES, SAMPLES), np.arange(LINES)
    lines = [np.where((y + d >= 0) & (y + d < LINES), y + d, y - d) for d in range(-6, 7, 3)]
    padded = np.pad(np.median(plane[lines], 0), ((0, 0), (6, 6)), edge)
    return np.median([padded[:, x : x + SAMPLES] for x in range(0, 13, 3)], 0)


def blurred(plane):
    return ndimage.convolve(plane, BINOMIAL, mode="mirror")


def match(cube, target):
    pixels = cube.reshape(-1, BANDS)
    mean, covariance, loading = background(pixels, light=0.07)
    y, s = pixels - mean, target - mean
    weights = np.linalg.solve(covariance, s)
    m = y @ weights / np.sqrt(s @ weights)
    bands = np.linspace(0, 1, BANDS)
    error = (
        0.03**2 * np.outer(target, target) * np.exp(-0.5 * ((bands[:, None] - bands) / 0.15) ** 2)
    )
    variances, axes = np.linalg.eigh(error / np.outer(target, target))
    error = (axes[:, -6:] * variances[-6:]) @ axes[:, -6:].T * np.outer(target, target)
    loaded = y @ np.linalg.solve(covariance + np.diag(loading) + error, s)
    loaded /= robust_sigma(loaded)
    rx = rx_of(y, covariance)
    usual_rx = max(BANDS, quantile(rx[:: len(rx) // 128 + 1], 0.5))
    r = np.maximum(0.25, (rx - m**2) / usual_rx).reshape(LINES, SAMPLES)
    m, loaded = (x.reshape(r.shape) - local_median(x, "edge").clip(max=2) for x in (m, loaded))
    size = abs(loaded)
    size[:, 1:-1] = (size[:, :-2] + size[:, 1:-1] + size[:, 2:]) / 3
    clutter = local_median(1.25 * size, "reflect").clip(max=4)
    z = (m / r**0.5 + 2 * loaded / (1 + clutter) / r**0.25) / 2
    return np.maximum(z, 1.6 * blurred(z))


def nearest_on_ring(features, radius):
    """Squared. A wide ring shrinks to what fits in the cube."""
    nearest = np.full((LINES, SAMPLES), np.inf)
    padded = np.pad(features, ((0, 0), (64, 64), (0, 0)), constant_values=np.inf)
    for y in range(LINES):
        across, along = min(radius, (SAMPLES - 1) // 2), min(radius, max(y, LINES - 1 - y))
        for turn in np.exp(2j * np.pi * np.arange(16) / 16):
            row, x = y + round(along * turn.imag), 64 + round(across * turn.real)
            if 0 <= row < LINES:
                squared = ((padded[row, x : x + SAMPLES] - features[y]) ** 2).sum(1)
                if radius == 6:
                    row, x = y + round(3 * turn.imag), 64 + round(3 * turn.real)
                    halfway = ((padded[row, x : x + SAMPLES] - features[y]) ** 2).sum(1)
                    squared = np.maximum(squared, halfway)
                nearest[y] = np.minimum(nearest[y], squared)
    return nearest


def contrast(cube):
    pixels = cube.reshape(-1, BANDS)
    mean, covariance, loading = background(pixels, light=0.25, shade=0.25)
    bins = np.arange(BANDS) * 30 // BANDS == np.arange(30)[:, None]
    bins = bins / np.sqrt(bins.sum(1, keepdims=True))
    variances, axes = np.linalg.eigh(bins @ covariance @ bins.T)
    axes = axes.T[-10:] @ bins
    features = pixels @ axes.T / np.sqrt(variances[-10:] + axes**2 @ loading)
    unit = np.linalg.norm(robust_sigma(features))
    features = features.reshape(LINES, SAMPLES, -1) / unit
    near, wide, far = (nearest_on_ring(features, radius) for radius in (6, 20, 64))
    q, spread = rx_of(pixels - mean, covariance).reshape(near.shape) / BANDS, (2 / BANDS) ** 0.5
    level = local_median(q, "reflect").clip(min(1, 2 * spread))
    d = np.sqrt(near + 1 / BANDS + 2 * (q / level - 1 - 4 * spread).clip(0))
    outer = np.maximum(wide - 1, far - (4.5 / unit) ** 2).clip(0) / 4
    outer = (outer - 16 * (stats.hmean(1 + outer, 1, keepdims=True) - 1)).clip(0)
    z = np.sqrt((d**2 + outer) / local_median(d, "reflect").clip(0.1))
    return 0.3 * z + 0.7 * blurred(z)


@pytest.mark.parametrize("seed", range(3))
def test_match_follows_its_formula(seed):
    cube, target = scene(seed)
    ours = prismd.detect(cube, target).score
    np.testing.assert_allclose(ours, match(cube, target), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_contrast_follows_its_formula(seed):
    cube, _ = scene(seed)
    np.testing.assert_allclose(prismd.detect(cube).score, contrast(cube), rtol=1e-3, atol=1e-3)
