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
JUMP_M, FAR_M, ACCELERATION_M_S2 = 0.5, 5.0, 5.0
"""A step that the motion around it can't explain; and one after which no reading is believed."""
DEGREES_PER_M = 10
"""Angles are held to the same limits, on this scale."""
GLITCH_S = 2.0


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
    """Each quantity is interpolated between its own readings, never across a gap or lost fix.

    Readings beyond an impossible jump count as lost, at `distrusted_s`. `doubt_m` is the size
    of any jump that never came back, since either side of it may be the wrong one.
    """

    def __init__(self, log: NavLog) -> None:
        order = np.argsort(log.time_s, kind="stable")
        time_s, readings = log.time_s[order], log.readings[order]
        known = np.isfinite(readings)
        self._lost_s = time_s[~known.any(1)]
        self._series, self.distrusted_s, self.doubt_m = [], np.zeros(0), 0.0
        east, north = metres_per_degree(np.append(readings[known[:, 1], 1], 0)[0])
        for column, name in enumerate(Poses._fields):
            times, first = np.unique(time_s[known[:, column]], return_index=True)
            values = readings[known[:, column], column][first]
            if column < 3:
                times, values = _without_held_values(times, values, readings, time_s)
            period = np.inf if name in ("lat", "altitude_m", "error_m") else 360
            if name != "error_m":
                unit_m = (east, north, 1)[column] if column < 3 else 1 / DEGREES_PER_M
                kept, doubt_m = _believed(times, values * unit_m, period * unit_m)
                self.distrusted_s = np.append(self.distrusted_s, times[~kept])
                self.doubt_m = max(self.doubt_m, doubt_m * (column < 3))
                times, values = times[kept], values[kept]
            values = np.unwrap(values, period=period) if period < np.inf else values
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


def _believed(times: Array, metres: Array, period_m: float) -> tuple[Array, float]:
    """Which readings of one quantity to keep, and the size of the jumps that remain."""
    steps, step_s = np.diff(metres), np.diff(times)
    steps = (steps + period_m / 2) % period_m - period_m / 2 if period_m < np.inf else steps
    if len(steps) < 5 or abs(steps).max() < JUMP_M:
        return np.ones(len(times), bool), 0.0
    around = np.lib.stride_tricks.sliding_window_view(np.pad(steps / step_s, 4, "reflect"), 9)
    expected = np.median(around, 1) * step_s
    miss = steps - expected
    excess = abs(miss) - abs(expected) / 2 - 6 * np.median(abs(miss))
    excess -= ACCELERATION_M_S2 * step_s**2
    offset, far = (np.r_[0, np.cumsum(miss * (excess > limit))] for limit in (JUMP_M, FAR_M))
    piece = np.r_[0, np.cumsum(excess > JUMP_M)]
    seconds = np.bincount(piece) * np.median(step_s)
    beside = np.minimum(np.r_[np.inf, seconds[:-1]], np.r_[seconds[1:], np.inf])
    glitch = (seconds < GLITCH_S) & (seconds <= beside) & (seconds < seconds.max())
    kept = ~glitch[piece] & (abs(far - np.quantile(far, 0.5, method="lower")) < FAR_M)
    lasting = kept | (np.isin(piece, piece[[0, -1]]) & (seconds[piece] >= GLITCH_S))
    return kept, float(abs(np.diff(offset[lasting])).max(initial=0))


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
