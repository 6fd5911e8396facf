"""Which bands carry information."""

from typing import NamedTuple

import numpy as np

from prismd.formats.cube import Lines
from prismd.formats.validity import valid_values
from prismd.messages import Array, Sensor

SAMPLE_PIXELS = 512


class BandChoice(NamedTuple):
    bands: Array
    centre: Array
    """The mean of each of those bands."""
    sample: Array
    """The stored values (pixels, all bands) that they were chosen by."""


def choose_bands(stored: Array, sensor: Sensor, wanted: Array) -> BandChoice | None:
    """Keep those `wanted` bands that carry information in `stored` (pixels, bands).

    A band goes if it is marked bad, mostly invalid, constant, or a copy of another. None means
    that the sample shows nothing to work with.
    """
    with np.errstate(over="ignore"):
        sample = np.ascontiguousarray(stored, np.float32)
    good = valid_values(sample, sensor)
    filled = (good & (sample != 0)).any(1)
    keep = wanted & (2 * good[filled].sum(0, np.int32) > filled.sum())
    keep[list(sensor.bad_bands)] = False
    clean = sample[filled & (good | ~keep).all(1)]
    if not len(clean):
        return None
    keep &= (clean != clean[0]).any(0)
    with np.errstate(all="ignore"):  # bands that go may hold anything
        mean = clean.mean(0)
    alike: dict[float, list[int]] = {}
    for band, level in zip(np.flatnonzero(keep).tolist(), mean[keep].tolist(), strict=True):
        earlier = alike.setdefault(level, [])
        if any(np.array_equal(clean[:, band], clean[:, other]) for other in earlier):
            keep[band] = False
        else:
            earlier.append(band)
    return BandChoice(np.flatnonzero(keep), mean[keep], stored) if keep.any() else None


def find_bands(data: Lines, sensor: Sensor, wanted: Array) -> BandChoice | None:
    """Choose by pixels from all over the data. None if no line has anything to work with."""
    lines, samples, bands = data.shape
    if found := choose_bands(scattered(data, SAMPLE_PIXELS), sensor, wanted):
        return found
    step = max(2, 24 * SAMPLE_PIXELS // samples)  # the data may be a sliver in an empty frame
    for first in range(0, lines, step):
        if found := choose_bands(data[first : first + step].reshape(-1, bands), sensor, wanted):
            return found
    return None


def scattered(data: Lines, count: int) -> Array:
    """Stored values (pixels, bands) from all over the data: `count` or a few more, or all."""
    lines, samples, _ = data.shape
    chosen = spread(lines, max(32, count // samples))
    stride = max(1, len(chosen) * samples // count)
    return np.concatenate([data[y : y + 1][0, y % stride :: stride] for y in chosen])


def spread(lines: int, most: int) -> list[int]:
    """Line numbers from the first to the last, evenly apart."""
    count = min(lines, most)
    return [turn * (lines - 1) // max(count - 1, 1) for turn in range(count)]
