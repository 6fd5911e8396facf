"""The aircraft's position and attitude between navigation readings."""

from typing import NamedTuple

import numpy as np

from prismd.formats.grid import metres_per_degree
from prismd.formats.navigation import NavLog
from prismd.messages import Array

SHORT_GAP_S, LONGEST_GAP_S = 0.25, 2.5
"""Between these, a pause is bridged if it is under two of the usual intervals."""
LEAST_SPEED_M_S = 0.5
"""Any slower, and the course says nothing about the heading."""


class Poses(NamedTuple):
    """One value for each moment asked about; NaN where unknown."""

    lon: Array
    lat: Array
    altitude_m: Array
    roll_deg: Array
    pitch_deg: Array
    heading_deg: Array
    error_m: Array


class Track:
    """Each quantity is interpolated between its own readings, never across a gap or lost fix."""

    def __init__(self, log: NavLog) -> None:
        order = np.argsort(log.time_s, kind="stable")
        time_s, readings = log.time_s[order], log.readings[order]
        known = np.isfinite(readings)
        self._lost_s = time_s[~known.any(1)]
        self._series = []
        for column, name in enumerate(Poses._fields):
            times, first = np.unique(time_s[known[:, column]], return_index=True)
            values = readings[known[:, column], column][first]
            if name in ("lon", "heading_deg", "roll_deg"):
                values = np.unwrap(values, period=360)
            if column < 3:
                times, values = _without_held_values(times, values, readings, time_s)
            usual_s = np.median(np.diff(times)) if len(times) > 1 else 0
            self._series.append((times, values, np.clip(1.9 * usual_s, SHORT_GAP_S, LONGEST_GAP_S)))

    def at(self, time_s: Array) -> Poses:
        return Poses(*(self._column(column, time_s) for column in range(len(self._series))))

    def velocity(self, time_s: Array) -> tuple[Array, Array]:
        """East and north in m/s, over the second around each moment."""
        times, lon, _ = self._series[0]
        if len(times) < 2:
            return np.full_like(time_s, np.nan), np.full_like(time_s, np.nan)
        ends = np.clip([time_s - 0.5, time_s + 0.5], times[0], times[-1])
        lon, lat = np.interp(ends, times, lon), np.interp(ends, *self._series[1][:2])
        east, north = metres_per_degree(lat[0])
        seconds = np.maximum(ends[1] - ends[0], 1e-9)
        return east * (lon[1] - lon[0]) / seconds, north * (lat[1] - lat[0]) / seconds

    def course_deg(self, time_s: Array) -> Array:
        east, north = self.velocity(time_s)
        moving = np.hypot(east, north) >= LEAST_SPEED_M_S
        return np.where(moving, np.degrees(np.arctan2(east, north)), np.nan)

    def _column(self, column: int, time_s: Array) -> Array:
        times, values, longest_s = self._series[column]
        if len(times) < 2:
            return np.full_like(time_s, np.nan)
        after = np.searchsorted(times, time_s).clip(1, len(times) - 1)
        start, end = times[after - 1], times[after]
        # A line's exposure may begin just before the first reading, or end just after the last.
        usable = (end - start <= longest_s) & (start - 0.02 <= time_s) & (time_s <= end + 0.02)
        if column < 2:
            usable &= np.searchsorted(self._lost_s, start) == np.searchsorted(self._lost_s, end)
        rate = (values[after] - values[after - 1]) / (end - start)
        return np.where(usable, values[after - 1] + rate * (time_s - start), np.nan)


def _without_held_values(
    times: Array, values: Array, readings: Array, time_s: Array
) -> tuple[Array, Array]:
    """Loggers repeat a slow receiver's last position beside each new attitude. Only its first
    mention is on time. A position that stands for seconds is an aircraft that hovers."""
    fixed = np.isfinite(readings[:, 0])
    moved = np.r_[True, np.diff(readings[fixed, :2], axis=0).any(1)][: fixed.sum()]
    news = time_s[fixed][moved]
    if len(news) < 3 or moved.all():
        return times, values
    latest = (np.searchsorted(news, times, "right") - 1).clip(0)
    stood_s = np.diff(np.r_[news, times[-1] if len(times) else 0])[latest]
    keep = (news[latest] == times) | (stood_s > 1.9 * np.median(np.diff(news)))
    return times[keep], values[keep]
