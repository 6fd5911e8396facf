"""Three bands of a cube as a picture, for the report and the live view."""

import numpy as np

from prismd.messages import Array, Sensor

UNEXAMINED = 0.9
"""The grey of NaN."""


def colour_bands(sensor: Sensor, used: Array) -> Array:
    """Red, green and blue among the bands `used`: true colour where the sensor sees it."""
    used = good if len(good := np.setdiff1d(used, sensor.bad_bands)) else used
    nm = np.array(sensor.wavelength_nm)[used] if sensor.wavelength_nm else np.zeros(1)
    if nm.min() < 500 and nm.max() > 620:
        return np.asarray(used[np.abs(nm[:, None] - [640, 550, 470]).argmin(0)])
    return np.asarray(used[(np.array([0.7, 0.4, 0.15]) * len(used)).astype(int)])


def false_colour(values: Array, clipped_percent: float = 0.5) -> Array:
    """Bytes for (rows, columns, 3), with one scale for the three so that hues stay true."""
    sample = values.ravel()[:: 1 + 3 * (values.size // 90_000)]
    sample = sample[np.isfinite(sample)]
    ends = clipped_percent, 100 - clipped_percent
    low, high = np.percentile(sample, ends).tolist() if len(sample) else (0, 1)
    low = min(low, low / 2)
    shares = (values.astype(np.float32).clip(low, high) - low) / max(high - low, 1e-20)
    shares **= 0.7
    shares[np.isnan(shares)] = UNEXAMINED
    return np.asarray(255 * shares, np.uint8)
