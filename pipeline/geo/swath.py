"""The ground under a whole cube."""

from copy import copy
from typing import NamedTuple

import numpy as np

from prismd.formats.capture import focal_length_px, start_of
from prismd.formats.cube import Cube
from prismd.formats.grid import Grid, metres_per_degree
from prismd.formats.line_times import dropped_before, line_period, line_times
from prismd.formats.navigation import NavLog
from prismd.messages import Array
from prismd.pipeline.geo.camera import CameraModel, Places
from prismd.pipeline.geo.track import Track

AROUND_S = 10
"""One log serves many cubes, and each needs only this much before and after its own lines."""


class Drift(NamedTuple):
    """What to add to positions, at some moments of `Swath.moment_s`; and its error radius."""

    moment_s: Array = np.zeros(1)
    lon: Array = np.zeros(1)
    lat: Array = np.zeros(1)
    error_m: float = 0.0


class Swath:
    """A raw pushbroom cube, each line placed by its time stamp."""

    def __init__(self, cube: Cube, camera: CameraModel, log: NavLog) -> None:
        self.camera, self._samples = camera, cube.data.shape[1]
        self._focal_px = camera.options.focal_length_px(self._samples, focal_length_px(cube.fields))
        times, self._time_error_s = line_times(cube, log)
        start = start_of(cube.fields)
        self._to_utc_s = log.to_utc_s(start[0]) if start else 0
        ends_s = times[[0, -1]] + camera.options.time_offset_s
        self.track = Track(log.during(ends_s[0] - AROUND_S, ends_s[1] + AROUND_S))
        self.period_s, self._drift = line_period(times), Drift()
        broken = dropped_before(times)[1:] > 0
        between, half = (times[1:] + times[:-1]) / 2, self.period_s / 2
        self._start_s = np.r_[times[0] - half, np.where(broken, times[1:] - half, between)]
        self._end_s = np.r_[np.where(broken, times[:-1] + half, between), times[-1] + half]
        self.breaks = np.flatnonzero(broken) + 1
        """The lines that follow dropped ones."""

    def time_s(self, y: Array) -> Array:
        line = y.astype(int).clip(0, len(self._start_s) - 1)
        start, end = self._start_s[line], self._end_s[line]
        return np.where(y <= len(self._start_s), start + (y - line) * (end - start), np.nan)

    def moment_s(self, y: Array) -> Array:
        """UTC but for the time offset, so that an adjustment leaves it alone."""
        return self.time_s(y) + self._to_utc_s

    def utc_s(self, y: Array) -> Array:
        return self.moment_s(y) + self.camera.options.time_offset_s

    def adjusted(self, change: Array, drift: Drift) -> "Swath":
        swath = copy(self)
        swath.camera, swath._drift = self.camera.adjusted(change), drift
        return swath

    def along(self, log: NavLog) -> "Swath":
        """The same camera, for `at_time` anywhere in this log."""
        swath = copy(self)
        swath.track = Track(log)
        return swath

    def at_time(self, x: Array, time_s: Array) -> Places:
        right_px, drift = x - self._samples / 2, self._drift
        at = self.camera.cast(self.track, time_s, right_px, self._focal_px, 0, self._time_error_s)
        lon, lat = (np.interp(time_s + self._to_utc_s, drift.moment_s, d) for d in drift[1:3])
        return Places(at.lon + lon, at.lat + lat, np.hypot(at.error_m, drift.error_m))

    def flight(self, y: Array) -> Array:
        """(3, lines): the altitude, the height above the ground and the speed."""
        time_s = self.time_s(y) + self.camera.options.time_offset_s
        (lon, lat, altitude_m, *_), down = self.track.at(time_s), np.zeros_like(time_s)
        height_m = self.camera.depth_m(
            lon, lat, altitude_m + self.camera.options.altitude_offset_m, down, down
        )
        return np.array([altitude_m, height_m, np.hypot(*self.track.velocity(time_s))])

    def lon_lat(self, x: Array, y: Array) -> tuple[Array, Array]:
        return self.at_time(x, self.time_s(y))[:2]

    def error_m(self, x: Array, y: Array) -> Array:
        return self.at_time(x, self.time_s(y)).error_m


Geometry = Swath | Grid
"""Either gives `lon_lat(x, y)` and `error_m(x, y)`, which broadcast; NaN is an unknown place."""


def pixel_size_m(geometry: Geometry, lines: int, samples: int) -> tuple[float, float]:
    """The usual width of a pixel on the ground, and step from line to line; NaN without places."""
    y = np.arange(0, lines, max(1, lines // 4_096))[:, None] + np.array([0.25, 0.25, 0.75])
    lon, lat = geometry.lon_lat(samples / 2 + np.array([0, 1, 0]), y)
    east, north = metres_per_degree(lat[:, :1])
    sizes = np.hypot(east * (lon[:, 1:] - lon[:, :1]), north * (lat[:, 1:] - lat[:, :1]))
    known = sizes[np.isfinite(sizes).all(1)]
    across, along = np.median(known, 0).tolist() if len(known) else (np.nan, np.nan)
    return across, 2 * along
