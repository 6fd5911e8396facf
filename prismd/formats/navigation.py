"""Navigation logs, whatever wrote them.

All times here are UTC, in seconds since 1970, unless a log has no date.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Literal

import numpy as np

from prismd.errors import InputError
from prismd.formats import trajectories
from prismd.formats.gps_time import DAY_S, WEEK_S, as_utc, leap_s
from prismd.formats.grid import metres_per_degree
from prismd.formats.signatures import start_of_file, wrong_format
from prismd.formats.table import read_table
from prismd.messages import Array, Pose

MAX_LOG_BYTES = 1 << 30
FIELDS = ("lon", "lat", "altitude_m", "roll_deg", "pitch_deg", "heading_deg", "error_m")
NMEA_SUFFIXES = (".nav", ".nmea", ".gps")
MARKS = {
    "Headwall": rb"(?i)Roll\s+Pitch\s+Yaw\s+Lat\w*\s+Lon\w*\s+Alt",
    "ArduPilot": rb"\A(\xa3\x95\x80|FMT, *128)",
    "PX4": rb"\AULog",
    "RTKLIB": rb"(?m)^% *(GPST|UTC|JST)[ ,]",
    "NMEA": rb"\$(G[A-Z]{4}|[A-Z]{2}(GGA|RMC|ZDA|HDT)|PASHR),",
    "CSV": rb"(?im)^(?=.*(\b|_)lat(itude)?(\b|_))(?=.*(\b|_)lon(gitude)?(\b|_))(?!.*\d{3})",
}
CONVENTIONS = {
    "Headwall": ("UTC", "as the receiver was set up"),
    "Resonon": ("GPS time", "above the ellipsoid"),
    "NMEA": ("UTC", "above sea level"),
    "SBET": ("GPS seconds of the week", "above the ellipsoid"),
    "HySpex": ("GPS seconds of the week or day", "as exported, usually above the ellipsoid"),
    "RTKLIB": ("GPS time or UTC, as its header says", "above the ellipsoid, unless `geodetic`"),
    "ArduPilot": ("GPS time", "above sea level"),
    "PX4": ("UTC", "above sea level"),
    "CSV": ("UTC", "on the datum of the ground that you give"),
}
"""The time scale in each format's files, and its height datum."""
SPECIM_SYNC = re.compile(r"\$SPTSMP,(\d{1,5}),(\d{1,9}),")
_row_of = attrgetter("time_ns", *FIELDS)
Angles = Literal["degrees", "radians"]


@dataclass(frozen=True, eq=False)
class NavLog:
    format: str
    time_s: Array
    readings: Array
    """(readings, `FIELDS`), NaN for what was not measured. A row of NaN is a lost fix."""
    ticks: Array | None = None
    """Headwall's own clock at each reading."""
    dated: bool = True
    """If not, the times are right but for whole days or weeks, and any leap seconds."""
    name: str = ""
    """Of its file, without the suffix."""
    sync: Array | None = None
    """Specim's rows of frame number, its time, and how far off that may be."""

    @classmethod
    def of(cls, poses: Iterable[Pose], format: str = "", dated: bool = True) -> "NavLog":
        table: Array = np.fromiter(map(_row_of, poses), np.dtype((float, 1 + len(FIELDS))))
        table[:, 0] /= 1e9
        return cls(format, table[:, 0], table[:, 1:], None, dated)

    def to_utc_s(self, near_s: float) -> float:
        """What to add to the log's times, if it was taken near this moment."""
        if self.dated:
            return 0.0
        period_s = WEEK_S if self.format == "SBET" else DAY_S
        whole_s = round((near_s - self.time_s[[0, -1]].mean()) / period_s) * period_s
        return float(whole_s - (0 if self.format == "NMEA" else leap_s(near_s)))

    def during(self, first_s: float, last_s: float) -> "NavLog":
        kept = (first_s <= self.time_s) & (self.time_s <= last_s)
        return replace(self, time_s=self.time_s[kept], readings=self.readings[kept], ticks=None)

    def poses(self, source: str, time_s: Array | None = None) -> list[Pose]:
        """The readings as messages, at their own times or at `time_s`."""
        times = (self.time_s if time_s is None else time_s).tolist()
        return [
            Pose(
                source=source,
                time_ns=round(seconds * 1e9),
                **{name: value for name, value in zip(FIELDS, row, strict=True) if value == value},
            )
            for seconds, row in zip(times, self.readings.tolist(), strict=True)
        ]

    def utc(self, ticks: Array | None) -> Array:
        """By a line fitted through the log, whose time stamps may be coarser than its ticks."""
        assert self.ticks is not None
        slope, start = self._clock
        return np.asarray(self.time_s[0] + (start + slope * (ticks - self.ticks[0])))

    @cached_property
    def _clock(self) -> Array:
        assert self.ticks is not None
        ticks, seconds = self.ticks - self.ticks[0], self.time_s - self.time_s[0]
        half = len(ticks) // 2  # a first slope from medians, so that no bad row can tilt the line
        steps = (ticks[-half:] - ticks[:half]).clip(1)
        slope = np.median((seconds[-half:] - seconds[:half]) / steps)
        miss = abs((rest := seconds - slope * ticks) - np.median(rest))
        kept = miss <= 10 * np.median(miss) + 1
        return np.polyfit(ticks[kept], seconds[kept], 1)


def log_beside(data: Path) -> Path | None:
    """The log that the sensor's software wrote for this data file."""
    own = [data.with_suffix(suffix) for suffix in (".lcf", *NMEA_SUFFIXES)]
    if (table := data.with_suffix(".txt")).is_file() and log_format(table) == "HySpex":
        return table
    return next(filter(Path.is_file, [*own, data.with_name("imu_gps.txt")]), None)


def log_format(path: Path) -> str | None:
    start = start_of_file(path, 4096)
    if path.suffix.lower() == ".lcf" and not re.search(MARKS["Headwall"], start):
        return "Resonon"
    lines = start.replace(b"\r", b"\n")
    if marked := next((name for name, mark in MARKS.items() if re.search(mark, lines)), None):
        return marked
    if trajectories.is_sbet(start):
        return "SBET"
    return "HySpex" if trajectories.is_hyspex(start) else None


def read_log(path: Path, angles: Angles | None = None) -> NavLog:
    """`angles` is the unit in a Headwall log; by default the flight's course decides."""
    status = path.stat()
    if status.st_size > MAX_LOG_BYTES:
        raise InputError(f"{path}: a navigation log may have at most {MAX_LOG_BYTES >> 30} GB")
    return _read_log(path, angles, (status.st_size, status.st_mtime_ns))


@lru_cache(2)  # one log serves many cubes
def _read_log(path: Path, angles: Angles | None, version: object) -> NavLog:
    match form := log_format(path):
        case "Headwall":
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                log = headwall_log(headwall_rows(file), path, angles)
        case "Resonon":
            log = _resonon(path)
        case "NMEA":
            log = _nmea(path)
        case None:
            raise wrong_format(
                path,
                f"a navigation log is one of {', '.join(CONVENTIONS)}. Convert any other to CSV "
                "with the columns time (UTC seconds since 1970), lat, lon, alt, roll, pitch, yaw",
            )
        case _:
            log = _trajectory(path, form)
    if len(log.time_s) < 2:
        raise InputError(f"{path}: it has fewer than two readings in {log.format}'s form")
    if log.ticks is None:
        return replace(log, name=path.stem)
    if np.diff(log.ticks).min() <= -np.ptp(log.ticks) / 100:  # as when the clock wraps
        raise InputError(f"{path}: the time stamps in its seventh column must keep rising")
    return replace(log, time_s=log.utc(log.ticks))


def _trajectory(path: Path, form: str) -> NavLog:
    try:
        rows = trajectories.READERS[form](path)
    except InputError:
        raise
    except Exception as error:  # the readers share no narrower base
        raise InputError(f"{path}: this {form} log is damaged or incomplete: {error}") from None
    rows = rows[(rows[:, 0] > 0) & (rows[:, 0] < 4e9)]
    placed = np.isfinite(rows[:, 1])
    rows[placed, 1:] = _checked(rows[placed, 1:])
    return NavLog(form, rows[:, 0], rows[:, 1:], dated=form not in ("SBET", "HySpex"))


def headwall_rows(lines: Iterable[str]) -> Array:
    """The columns are roll, pitch, yaw, latitude, longitude, altitude, ticks and UTC."""

    def rows() -> Iterator[tuple[float, ...]]:
        for line in lines:
            cells = line.replace(",", ".").split(maxsplit=9)
            try:
                hours, minutes, seconds = map(float, cells[8].split(":"))
                utc_s = _midnight(cells[7]) + 3600 * hours + 60 * minutes + seconds
                yield *map(float, cells[:7]), utc_s
            except (ValueError, IndexError):
                continue  # the heading, or a row that a power cut broke off; gaps give no position

    table: Array = np.fromiter(rows(), np.dtype((float, 8)))
    return np.asarray(table[np.isfinite(table).all(1) & (table[:, 7] > 0) & (table[:, 7] < 1e10)])


def headwall_log(table: Array, path: Path, angles: Angles | None) -> NavLog:
    if len(table):  # before its first fix, a receiver's date is years out
        last_s = np.quantile(table[-3:, 7], 0.5, method="higher")
        table = table[np.abs(table[:, 7] - last_s) < DAY_S]
    if len(table) > 2:
        before, ticks, after = table[:-2, 6], table[1:-1, 6], table[2:, 6]
        stray = (before <= after) & ((ticks < before) | (ticks > after))
        table = table[~np.r_[False, stray, False]]
    readings = _checked(np.c_[table[:, [4, 3, 5, 0, 1, 2]], np.full(len(table), np.nan)])
    if len(table) and (angles or angle_unit(readings, path)) == "radians":
        readings[:, 3:6] = np.degrees(readings[:, 3:6])
    return NavLog("Headwall", table[:, 7], readings, table[:, 6])


@lru_cache(16)
def _midnight(day: str) -> float:
    pattern = "%Y/%b/%d" if re.search("[A-Za-z]", day) else "%Y/%m/%d"
    return datetime.strptime(day.replace("-", "/"), pattern).replace(tzinfo=UTC).timestamp()


def angle_unit(readings: Array, path: Path) -> Angles:
    """Degrees if angles exceed 2π, radians if the yaw wraps by 2π, and else whichever makes
    the yaw follow the flight's course."""
    fixed = readings[np.isfinite(readings[:, 0])]
    if not len(fixed) or np.mean(np.abs(fixed[:, 3:6]).max(1) > 7) > 0.01:
        return "degrees"
    if (np.abs(np.abs(np.diff(fixed[:, 5])) - 2 * np.pi) < 0.1).any():
        return "radians"
    lon, lat, yaw = fixed[:: max(1, len(fixed) // 50), [0, 1, 5]].T
    east, north = np.diff([lon, lat]) * np.array(metres_per_degree(lat[0]))[:, None]
    course, metres = np.arctan2(east, north), np.hypot(east, north)
    headings = np.exp(1j * np.array([yaw[1:], np.radians(yaw[1:])]))
    radians, degrees = np.abs(np.exp(1j * course) - headings) @ metres
    if metres.sum() > 0.5 and max(radians, degrees) > 2 * min(radians, degrees) + metres.sum() / 10:
        return "radians" if radians < degrees else "degrees"
    raise InputError(
        f'{path}: its angles could be degrees or radians; set log_angles = "degrees" or "radians"'
    )


def _resonon(path: Path) -> NavLog:
    """GPS seconds since 1980; roll, pitch and yaw in radians, roll positive with the right wing
    up; longitude, latitude, and height above the ellipsoid."""
    table = read_table(path).rows
    if table.shape[1] < 7 or not 0 < table[0, 0] < 4e9:
        raise InputError(
            f"{path}: from the first on, each row needs GPS time, three angles and a position"
        )
    table = table[(table[:, 0] > 0) & (table[:, 0] < 4e9)]
    angles = np.degrees(table[:, 1:4]) * [-1, 1, 1]
    readings = np.c_[table[:, 4:7], angles, np.full(len(table), np.nan)]
    return NavLog("Resonon", as_utc(table[:, 0]), _checked(readings))


def _nmea(path: Path) -> NavLog:
    from pynmeagps import calc_checksum

    from prismd.formats.nmea import NmeaReader

    checked = re.search(rb"\*[0-9A-Fa-f]{2}", start_of_file(path, 1 << 16))
    sync = []

    def poses(reader: NmeaReader, near_ns: int, holding: str = "") -> Iterator[Pose | None]:
        with path.open(encoding="utf-8", errors="replace") as file:
            for line in filter(re.compile(holding).search, file):
                if not checked and line.endswith("\n"):
                    line = f"${(body := line.rpartition('$')[2].strip())}*{calc_checksum(body)}"
                if reader.latest_ns and (found := SPECIM_SYNC.search(line)):
                    sync.append(_synced(int(found[2]), int(found[1]) / 1e4, reader.latest_ns / 1e9))
                yield reader.pose(line.encode(), reader.latest_ns or near_ns)

    scout, reader = NmeaReader(""), NmeaReader("")  # the date may come after the first positions
    dated = any(scout.dated for _ in poses(scout, 0, "RMC|ZDA"))
    found = poses(reader, (scout.latest_ns or 0) * dated)
    timed = (pose for pose in found if pose and reader.latest_ns is not None)
    log = NavLog.of(timed, "NMEA", dated)
    return replace(log, sync=np.array(sync) if sync else None)


def _synced(frame: int, delay_s: float, said_s: float) -> tuple[int, float, float]:
    """A frame follows the pulse of a whole second by its delay. The sentence before says which."""
    time_s = round(said_s - delay_s) + delay_s
    return frame, time_s if abs(time_s - said_s) < 0.25 else said_s, abs(time_s - said_s)


def _checked(readings: Array) -> Array:
    """Without a fix, loggers write zeros."""
    lon, lat = readings[:, :2].T
    readings[~((np.abs(lon) <= 360) & (np.abs(lat) <= 90)) | ((lon == 0) & (lat == 0))] = np.nan
    return readings
