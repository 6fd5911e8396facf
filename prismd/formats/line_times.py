"""When each line of a cube was taken, and which lines the sensor dropped."""

import logging
import re
from functools import lru_cache
from pathlib import Path

import numpy as np

from prismd.errors import InputError
from prismd.formats.capture import start_of
from prismd.formats.cube import Cube
from prismd.formats.envi import MAX_LINES
from prismd.formats.navigation import NavLog, log_beside, read_log
from prismd.formats.signatures import start_of_file
from prismd.formats.table import Table, read_table
from prismd.messages import Array, Gap

SETTLING_LINES = 8
SAME_RECORDING_S = 60
"""A cube's own clock is this close to its sync sentences."""


def times_beside(data: Path) -> Path | None:
    number = re.sub(r"^raw_|(_rdk?|_rf)+$", "", data.stem)
    names = [f"{data.name}.times", f"{data.stem}.times", f"frameIndex_{number}.txt"]
    return next(filter(Path.is_file, map(data.with_name, names)), None)


def has_clock_times(index: Path) -> bool:
    """Newer Headwall indexes have times of day, where the others have ticks."""
    return bool(re.search(rb"(?m)^\s*\d+\s+\S+\s+\d\d?:\d\d:\d\d", start_of_file(index)))


def read_stamps(path: Path, lines: int = 0) -> Array:
    """Each line's time stamp on the sensor's own clock, from a `.times` or `frameIndex` file."""
    indexed = path.suffix.lower() != ".times"
    if indexed and has_clock_times(path):
        raise InputError(
            f"{path}: this newer Headwall index can't place lines; put each line's UTC seconds "
            "since 1970 in a .times file, or search the orthorectified cube"
        )
    version = path.stat().st_size, path.stat().st_mtime_ns
    table = _table(path, "\t;| ," if indexed else "\t; ", version)
    rows = table.rows
    if not indexed and table.names and len(rows) < lines:  # is that text a title, or a lost stamp?
        raise InputError(
            f"{path}: it starts with text, and has {len(rows)} stamps for {lines} lines"
        )
    if rows.shape[1] <= indexed or not np.isfinite(rows[:, :2]).all():
        raise InputError(f"{path}: each row needs {'a frame number and ' * indexed}a time stamp")
    stamps = rows[:, :2][:, -1]
    if len(stamps) > 2 and stamps[-1] < stamps[-2]:  # a power cut broke it off
        stamps = stamps[:-1]
    steps = np.diff(stamps)
    if (steps < 0).any() or np.sum(steps > 0) <= len(steps) / 2 > 0:
        raise InputError(f"{path}: its time stamps do not rise from line to line")
    if indexed and len(steps) > 8 and (steps == 1).all():
        raise InputError(f"{path}: its second column counts frames; it must hold time stamps")
    return stamps


@lru_cache(256)  # a survey comes back to each of its cubes
def _table(path: Path, separators: str, version: object) -> Table:
    return read_table(path, separators)


def dropped_before(stamps: Array) -> Array:
    """How many lines are missing before each one.

    A stamp that merely comes late is followed by early ones, so a line counts as late only by
    as much as the next few all are.
    """
    if len(stamps) < 3:
        return np.zeros(len(stamps), int)
    late = (stamps - stamps[0]) / line_period(stamps) - np.arange(len(stamps))
    ahead = np.pad(late, (0, SETTLING_LINES - 1), "edge")
    settled = np.lib.stride_tricks.sliding_window_view(ahead, SETTLING_LINES).min(1)
    return np.append(0, np.floor(np.diff(settled) + 0.4).clip(0, MAX_LINES)).astype(int)


def line_period(stamps: Array) -> float:
    """The mean of the ordinary steps, since their median would carry the stamps' rounding."""
    steps = np.diff(stamps)
    middle = np.quantile(steps, 0.5, method="lower")
    return float(steps[np.abs(steps - middle) <= 0.6 * middle].mean())


def dropped_lines(cube: Cube) -> dict[int, int]:
    """For each line that follows dropped ones, how many."""
    path = cube.path and not cube.grid and times_beside(cube.path)
    if path and has_clock_times(path):
        logging.getLogger(__name__).warning("%s: dropped lines can't be told from it", path)
        return {}
    dropped = dropped_before(read_stamps(path)) if path else np.zeros(0, int)
    return {y: int(dropped[y]) for y in np.flatnonzero(dropped).tolist()}


def dropped_gap(source: str, time_ns: int, first: int, lines: int, numbered: int = 0) -> Gap:
    """Lines that were never stored have no row in a file, so there they take up no numbers."""
    detail = f"by the time stamps, {lines} of the lines went unrecorded"
    return Gap.of(source, time_ns, first, numbered, detail, "dropped")


def line_times(cube: Cube, log: NavLog) -> tuple[Array, float]:
    """When each line was taken, on the log's clock, and how many seconds that may be off."""
    lines = cube.data.shape[0] + cube.missing_lines
    path, start = cube.path and times_beside(cube.path), start_of(cube.fields)
    if log.format == "HySpex":
        if len(log.time_s) != lines:
            raise InputError(
                f"{cube.name}: {lines} lines, but {len(log.time_s)} rows in {log.name}"
            )
        return log.time_s, 0.0
    if not path and log.sync is not None:
        synced, error_s = _by_sync(log.sync, lines, cube.rate_hz)
        own = start and abs(synced[0] + log.to_utc_s(start[0]) - start[0]) < SAME_RECORDING_S
        if (own or cube.name == log.name) and np.isfinite(error_s):
            return synced, error_s
    stamps = read_stamps(path, lines) if path else np.arange(lines) / (cube.rate_hz or np.nan)
    stamps, error_s = stamps[:lines], 0.0
    if len(stamps) < 2 or np.isnan(stamps[0]):
        raise InputError(f"{cube.name}: found no frameIndex or .times file with its lines' times")
    if path and path.suffix != ".times":
        clock, own_log = log, path.with_name("imu_gps.txt")
        if log.ticks is None and own_log.is_file():  # beside a better log, such as an SBET
            clock = read_log(own_log, "degrees")
        if clock.ticks is None:
            raise InputError(f"{path}: its ticks mean nothing without Headwall's imu_gps.txt")
        times = clock.utc(stamps)
    elif log.format == "Resonon":  # the first line and the first reading are simultaneous
        if cube.name.split(".")[0] != log.name.split(".")[0]:
            raise InputError(
                f"{log.name}.lcf: a Resonon log places only its namesake, not {cube.name}"
            )
        times = stamps - stamps[0] + log.time_s[0]
    elif stamps[0] > 1e9:
        times = stamps
    elif start:
        times, error_s = stamps - stamps[0] + start[0], start[1]
    else:
        raise InputError(
            f"{cube.name}: nothing says when it was taken; give its header an 'acquisition time' "
            "in UTC, or put UTC seconds since 1970 in a .times file"
        )
    return times - log.to_utc_s(times[0]), error_s


def utc_line_times(cube: Cube) -> Array:
    """By the log beside the cube, or else by its own stamps or its header."""
    if beside := cube.path and log_beside(cube.path):
        times, _ = line_times(cube, log := read_log(beside, "degrees"))
        return times + log.to_utc_s((start_of(cube.fields) or times)[0])
    return line_times(cube, NavLog("", np.zeros(0), np.zeros(0)))[0]


def _by_sync(sync: Array, lines: int, rate_hz: float | None) -> tuple[Array, float]:
    """A straight line through Specim's frame numbers, which count from 1 and wrap. NaN if none."""
    frames, time_s, late_s = sync.T
    steps, step_s = np.diff(frames), np.diff(time_s)
    rising = (steps > 0) & (step_s > 0)
    rate = steps[rising].sum() / step_s[rising].sum() if rising.any() else rate_hz or np.nan
    line = frames[0] - 1 + np.r_[0, np.where(steps < 0, np.round(rate * step_s), steps).cumsum()]
    first_s = time_s - line / rate
    return np.median(first_s) + np.arange(lines) / rate, float(np.ptp(first_s) + np.median(late_s))
