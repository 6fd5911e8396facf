"""Trajectories from autopilots and post-processing.

Each reader gives rows of time in seconds, longitude, latitude, altitude, roll, pitch and heading
in degrees, and error in metres; NaN for what a row does not say.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from prismd.errors import InputError
from prismd.formats.gps_time import DAY_S, GPS_EPOCH_S, WEEK_S, as_utc
from prismd.formats.table import read_table
from prismd.messages import Array

SBET_FIELDS = 17
ERROR_PER_RTKLIB_QUALITY_M = {1: 0.05, 2: 0.6, 3: 1.2, 4: 1.2, 5: 3.0, 6: 0.6}
CSV_COLUMNS = "time", "lon(gitude)?", "lat(itude)?", "alt(itude)?", "roll", "pitch", "yaw|heading"


def _rows(time_s: Array, place: Any = np.nan, angles: Any = np.nan, error_m: Any = np.nan) -> Array:
    rows = np.empty((len(time_s), 8))
    rows[:, 0], rows[:, 1:4], rows[:, 4:7], rows[:, 7] = time_s, place, angles, error_m
    return rows


def is_sbet(start: bytes) -> bool:
    """It has no header, so its first two records must make sense."""
    if len(start) < 16 * SBET_FIELDS:
        return False
    (time_s, lat, *_), (next_s, *_) = np.frombuffer(start, "<f8", 34).reshape(2, -1).tolist()
    return bool(
        time_s >= 0 and time_s + 1e-4 < next_s < min(time_s + 9, 2 * WEEK_S) and abs(lat) < 2
    )


def sbet(path: Path) -> Array:
    """GPS seconds of the week, and radians. The true heading is less the wander angle."""
    table = np.memmap(path, "<f8", "r", shape=(path.stat().st_size // 136, SBET_FIELDS))
    place = np.c_[np.degrees(table[:, [2, 1]]), table[:, 3]]
    angles = np.degrees(np.c_[table[:, 7:9], table[:, 9] - table[:, 10]])
    return _rows(GPS_EPOCH_S + np.unwrap(table[:, 0], period=WEEK_S), place, angles)


def is_hyspex(start: bytes) -> bool:
    """Eight numbers a row: one that counts, a place that barely moves, and a time that rises."""
    rows = [line.split() for line in start.splitlines()[:3]]
    try:
        steps = np.diff(np.array(rows, float).reshape(3, 8), axis=0)
    except ValueError:
        return False
    timed = (steps[:, 0] == 1) & (steps[:, 7] > 0) & (steps[:, 7] < 1) & (float(rows[0][7]) > 110)
    return bool(timed.all() and (abs(steps[:, 1:3]) < 10).all())


def hyspex(path: Path) -> Array:
    """A row for each line: its number, place, angles, and GPS seconds of the week or day."""
    table = read_table(path).rows
    if (abs(table[:, 2]) > 90).all():
        raise InputError(f"{path}: export this HySpex table in longitude and latitude, not UTM")
    return _rows(GPS_EPOCH_S + np.unwrap(table[:, 7], period=DAY_S), table[:, 1:4], table[:, 4:7])


def rtklib(path: Path) -> Array:
    """Positions alone, stamped with a GPS week and second, or with a date and time."""
    text = path.read_text(encoding="utf-8-sig", errors="replace").replace(",", " ")
    if not (scale := re.search(r"(?m)^% *(GPST|UTC)\s+latitude\(deg\)", text)):
        raise InputError(f"{path}: export this RTKLIB solution in GPST or UTC, and decimal degrees")

    def rows() -> Iterator[tuple[float, ...]]:
        for line in text.splitlines():
            try:
                day, clock, lat, lon, height, quality = line.split()[:6]
                if day.isdecimal():
                    seconds = int(day) * WEEK_S + float(clock)
                else:
                    moment = datetime.fromisoformat(f"{day.replace('/', '-')}T{clock}")
                    seconds = moment.replace(tzinfo=UTC).timestamp() - GPS_EPOCH_S
                error_m = ERROR_PER_RTKLIB_QUALITY_M[int(quality)]
                yield seconds, float(lon), float(lat), float(height), error_m
            except (ValueError, KeyError):
                continue  # a comment, no solution, or a broken row; gaps give no position

    table: Array = np.fromiter(rows(), np.dtype((float, 5)))
    time_s = as_utc(table[:, 0]) if scale[1] == "GPST" else table[:, 0] + GPS_EPOCH_S
    return _rows(time_s, table[:, 1:4], error_m=table[:, 4])


def plain_csv(path: Path) -> Array:
    """A column whose name has more to it, such as another unit, is refused and not passed over."""
    table = read_table(path, "\t;,")
    names = [re.sub(r"[ _(\[]+(s|m|deg|utc)[)\]]?$", "", name.lower()) for name in table.names]
    rows = np.full((len(table.rows), 8), np.nan)
    for column, wanted in enumerate(CSV_COLUMNS):
        found = [at for at, name in enumerate(names) if re.fullmatch(wanted, name)]
        if len(found) == 1 and len(names) == table.rows.shape[1]:
            rows[:, column] = table.rows[:, found[0]]
        elif column < 4 or re.search(wanted, table.title.lower().rpartition("\n")[2]):
            break
    else:
        if ((rows[:, 0] > 1e9) & (rows[:, 0] < 4e9)).all():
            return rows
    raise InputError(
        f"{path}: a navigation table has the columns time (UTC seconds since 1970), lat, lon and "
        "alt (m), and may have roll, pitch and yaw (degrees), by just those names"
    )


def ardupilot(path: Path) -> Array:
    """A DataFlash log: the filter's POS and ATT, dated by the first receiver's GPS."""
    from pymavlink import DFReader

    with path.open("rb") as file:
        reader = DFReader.DFReader_text if file.read(3) == b"FMT" else DFReader.DFReader_binary
    columns = {
        "POS": ("TimeUS", "Lng", "Lat", "Alt"),
        "ATT": ("TimeUS", "Roll", "Pitch", "Yaw"),
        "GPS": ("TimeUS", "Status", "GWk", "GMS"),
    }
    found: dict[str, list[list[float]]] = {kind: [] for kind in columns}
    with reader(str(path)) as log:
        while said := log.recv_match(type=[*columns]):
            if not getattr(said, "I", 0):
                found[said.get_type()].append([getattr(said, c) for c in columns[said.get_type()]])
    pos, att, gps = (np.reshape(rows, (-1, 4)) for rows in found.values())
    rows = np.r_[_rows(pos[:, 0], pos[:, 1:]), _rows(att[:, 0], angles=att[:, 1:])]
    fixed = (gps[:, 1] >= 3) & (gps[:, 2] > 0)
    utc_s = as_utc(gps[fixed, 2] * WEEK_S + gps[fixed, 3] / 1e3)
    return _since_boot(path, rows, gps[:, 0], fixed, utc_s)


def px4(path: Path) -> Array:
    """A ULog: the filter's position and attitude, dated by the first receiver."""
    from pyulog import ULog  # type: ignore[import-untyped]
    from scipy.spatial.transform import Rotation

    topics = ["vehicle_global_position", "vehicle_attitude", "vehicle_gps_position"]
    with path.open("rb") as file:
        pos, att, gps = (each.data for each in map(ULog(file, topics).get_dataset, topics))
    turns = Rotation.from_quat(np.c_[*(att[f"q[{n}]"] for n in range(4))], scalar_first=True)
    rows = np.r_[
        _rows(pos["timestamp"], np.c_[pos["lon"], pos["lat"], pos["alt"]], error_m=pos["eph"]),
        _rows(att["timestamp"], angles=turns.as_euler("ZYX", degrees=True)[:, ::-1]),
    ]
    fixed = (gps["fix_type"] >= 3) & (gps["time_utc_usec"] > 0)
    return _since_boot(path, rows, gps["timestamp"], fixed, gps["time_utc_usec"][fixed] / 1e6)


def _since_boot(path: Path, rows: Array, heard_us: Array, fixed: Array, utc_s: Array) -> Array:
    """From microseconds since boot to UTC. Without a fix, positions are only reckoned."""
    if not fixed.any():
        raise InputError(f"{path}: its receiver never had a fix, so nothing gives its time")
    reckoned = ~fixed[(np.searchsorted(heard_us, rows[:, 0], "right") - 1).clip(0)]
    rows[reckoned, 1:] = np.nan
    rows[:, 0] = rows[:, 0] / 1e6 + np.median(utc_s - heard_us[fixed] / 1e6)
    return np.asarray(rows[np.argsort(rows[:, 0], kind="stable")])


READERS = {
    "SBET": sbet,
    "HySpex": hyspex,
    "RTKLIB": rtklib,
    "CSV": plain_csv,
    "ArduPilot": ardupilot,
    "PX4": px4,
}
