"""Which stored values and pixels are valid. `kernels.difference` applies the same rule."""

import numpy as np

from prismd.messages import Array, Sensor

HUGE = 1e15
"""Beyond this are fill values, such as 3e38, which would overflow when squared."""


def limits(sensor: Sensor) -> tuple[float, float]:
    """The lowest clipped value, and the value that means no data.

    Zero means no data only where it fills a whole pixel: dark bands reach it too.
    """
    ceiling, ignore = float(sensor.saturation or HUGE), float(sensor.ignore or HUGE)
    return min(HUGE, ceiling), min(HUGE, max(-HUGE, ignore))


def valid_values(stored: Array, sensor: Sensor) -> Array:
    """Which values are neither clipped nor without data."""
    ceiling, ignore = limits(sensor)
    with np.errstate(over="ignore"):
        values = stored.astype(np.float32, copy=False)
    return np.asarray((values < ceiling) & (values > -HUGE) & (values != np.float32(ignore)))


def valid_pixels(stored: Array, sensor: Sensor) -> Array:
    """Which pixels of (..., bands) have only valid values, and are not all zero."""
    return np.asarray(valid_values(stored, sensor).all(-1) & stored.any(-1))
