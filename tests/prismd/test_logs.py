"""One flight, north at 5 m/s from 60° N at noon, as each kind of log would hold it."""

import struct
from datetime import UTC, datetime

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pynmeagps import calc_checksum

from prismd.errors import InputError
from prismd.formats.capture import start_of
from prismd.formats.cube import open_cube
from prismd.formats.describe import describe
from prismd.formats.line_times import dropped_lines, line_times, times_beside
from prismd.formats.navigation import read_log
from prismd.formats.nmea import sentences
from prismd.messages import Pose
from prismd.pipeline.geo.stage import Georeference
from prismd.pipeline.geo.track import Track
from tests.support import save_cube

NOON_S = datetime(2024, 6, 15, 12, tzinfo=UTC).timestamp()
WEEK, NOON_OF_WEEK_S = 2318, 6 * 86_400 + 43_200 + 18
M_PER_DEGREE = 111_412.3
FLIGHT = [(t, 60 + 5 * t / M_PER_DEGREE) for t in (np.arange(160) / 10).tolist()]
ROLL, PITCH, YAW = 3, -2, 10
HEADER = {
    "acquisition date": "DATE(yyyy-mm-dd): 2024-06-15",
    "start time": "UTC TIME: 12:00:10",
    "fps": 10,
}


def sbet():
    table = np.zeros((160, 17))
    table[:, :2], table[:, 2:4] = FLIGHT, (10, 120)
    table[:, 0] += NOON_OF_WEEK_S
    table[:, 7:11] = ROLL, PITCH, YAW + 25, 25
    table[:, [1, 2, 7, 8, 9, 10]] *= np.pi / 180
    return table.tobytes()


def nmea(talker="GP", after=lambda t: ""):
    turn = {"roll_deg": ROLL, "pitch_deg": PITCH, "heading_deg": YAW, "altitude_m": 120}
    text = "".join(
        sentences(
            Pose(source="", time_ns=round((NOON_S + t) * 1e9), lon=10, lat=lat, **turn)
        ).decode()
        + after(t)
        for t, lat in FLIGHT
    )
    return [line[1:].partition("*")[0].replace("GPGGA", talker + "GGA") for line in text.split()]


def checked(bodies, form="${}*{}\n"):
    return "".join(form.format(body, calc_checksum(body)) for body in bodies)


def dataflash():
    kinds = {
        1: ("POS", "QLLf", "<Qiif", "TimeUS,Lat,Lng,Alt"),
        2: ("ATT", "Qfff", "<Qfff", "TimeUS,Roll,Pitch,Yaw"),
        3: ("GPS", "QBBIH", "<QBBIH", "TimeUS,I,Status,GMS,GWk"),
    }
    log = b""
    for kind, (name, codes, form, columns) in kinds.items():
        about = kind, 3 + struct.calcsize(form), name.encode(), codes.encode(), columns.encode()
        log += b"\xa3\x95\x80" + struct.pack("<BB4s16s64s", *about)
    for t, lat in FLIGHT:
        gps = 0, 3, round((NOON_OF_WEEK_S + t) * 1e3), WEEK
        for kind, row in (3, gps), (1, (round(lat * 1e7), 10**8, 120)), (2, (ROLL, PITCH, YAW)):
            log += bytes([0xA3, 0x95, kind]) + struct.pack(
                kinds[kind][2], round(t * 1e6) + 77, *row
            )
    return log


def ulog():
    def message(kind, body):
        return struct.pack("<Hc", len(body), kind) + body

    topics = {
        "vehicle_global_position": ("double lat;double lon;float alt;float eph;", "<HQddff"),
        "vehicle_attitude": ("float[4] q;", "<HQ4f"),
        "vehicle_gps_position": ("uint64_t time_utc_usec;uint8_t fix_type;", "<HQQB"),
    }
    log = b"ULog\x01\x12\x35\x01" + bytes(8)
    for name, (fields, _) in topics.items():
        log += message(b"F", f"{name}:uint64_t timestamp;{fields}".encode())
    for number, name in enumerate(topics):
        log += message(b"A", struct.pack("<BH", 0, number) + name.encode())
    (a, b, c), (x, y, z) = (f(np.radians([ROLL, PITCH, YAW]) / 2) for f in (np.cos, np.sin))
    q = a * b * c + x * y * z, x * b * c - a * y * z, a * y * c + x * b * z, a * b * z - x * y * c
    for t, lat in FLIGHT:
        rows = (lat, 10, 120, 0.5), q, (round((NOON_S + t) * 1e6), 3)
        for number, (row, (_, form)) in enumerate(zip(rows, topics.values(), strict=True)):
            log += message(b"D", struct.pack(form, number, round(t * 1e6) + 77, *row))
    return log


def table(heading, form, start_s, flight=FLIGHT):
    rows = (form.format(n=n, t=start_s + t, lat=lat) for n, (t, lat) in enumerate(flight))
    return "\n".join([heading, *rows]).lstrip() + "\n"


RTKLIB = "% {} latitude(deg) longitude(deg) height(m) Q ns"
LOGS = {
    "SBET": sbet,
    "HySpex": lambda: table("", "{n} 10 {lat} 120 3 -2 10 {t}", NOON_OF_WEEK_S, FLIGHT[100:140]),
    "RTKLIB": lambda: table(RTKLIB.format("GPST"), "2318 {t} {lat} 10 120 1 9", NOON_OF_WEEK_S),
    "RTKLIB dated": lambda: table(
        RTKLIB.format("UTC"), "2024/06/15 12:00:{t:06.3f} {lat} 10 120 1 9", 0
    ),
    "CSV": lambda: table("time,lat,lon,alt,roll,pitch,yaw", "{t},{lat},10,120,3,-2,10", NOON_S),
    "CSV reordered": lambda: table(
        "Heading (deg);Longitude;Latitude;Pitch;Roll;alt_m;Time", "10;10;{lat};-2;3;120;{t}", NOON_S
    ).replace(".", ","),
    "ArduPilot": dataflash,
    "PX4": ulog,
    "NMEA unchecked": lambda: checked(nmea(), "${}\n"),
    "NMEA stamped": lambda: checked(nmea(), "NMEA,${}*{},1718452800001\n"),
    "NMEA inertial": lambda: checked(nmea("IN")),
}


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def flown(folder, name="f", lines=40, **fields):
    return open_cube(save_cube(folder / f"{name}.hdr", np.ones((lines, 4, 2)), HEADER | fields))


@pytest.mark.parametrize("kind", LOGS)
def test_every_log_gives_a_line_the_same_pose_and_time(tmp_path, kind):
    path, cube = write(tmp_path / "log", LOGS[kind]()), flown(tmp_path)
    log = read_log(path)
    lon, lat, *others, _ = np.ravel(Track(log).at(line_times(cube, log)[0][25:26]))
    assert (lon, (lat - 60) * M_PER_DEGREE) == pytest.approx((10, 62.5), abs=0.02)
    angles = [np.nan] * 3 if "RTKLIB" in kind else [ROLL, PITCH, YAW]
    assert_allclose(others, [120, *angles], atol=1e-3)
    swath = Georeference(log=path, fov_deg=20, ground_m=20).build().swath(cube)
    assert swath.utc_s(np.array([25.5])) - NOON_S == pytest.approx(12.5, abs=1e-3)
    assert f"{kind.split()[0]} navigation log" in describe(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (table("time,lat,lon,alt,roll (rad)", "{t},{lat},10,120,0.1", NOON_S), "just those names"),
        (table("time,lat,lon,alt", "{t},{lat},10,120", NOON_OF_WEEK_S), "UTC seconds since 1970"),
        (table("% GPST x-ecef(m) y-ecef(m)", "2318 {t} 1 2 3 1", 0), "decimal degrees"),
        (table("", "{n} 500000 6650000 120 3 -2 10 {t}", NOON_OF_WEEK_S), "not UTM"),
        (table("", "{n} 10 {lat} 120 3 -2 10 {t}", NOON_OF_WEEK_S), "40 lines, but 160 rows"),
        (ulog()[:90], "PX4 log is damaged"),
        ("a,b\n1,2\n", "Convert any other to CSV"),
    ],
    ids=range(7),
)
def test_a_log_that_would_misplace_lines_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        line_times(flown(tmp_path), read_log(write(tmp_path / "log", text)))


def test_a_sentence_that_lost_its_checksum_among_others_is_ignored(tmp_path):
    text = checked(nmea()[:4]) + checked(nmea()[4:6], "${}\n")
    assert len(read_log(write(tmp_path / "a.nmea", text)).time_s) == 4


@pytest.mark.parametrize(("wrap", "delay"), [(10_000, 0), (30, 400)])
def test_specims_sync_sentences_outrank_its_header(tmp_path, wrap, delay):
    def sync(t):
        return f"$SPTSMP,{delay},{round(10 * t - 100) % wrap + 1},0\n" * (t >= 10 and t % 1 == 0)

    log = read_log(write(tmp_path / "f.nav", checked(nmea(after=sync))))
    cube = flown(tmp_path, **{"start time": "UTC TIME: 12:00:06"})
    times, error_s = line_times(cube, log)
    assert_allclose(times - log.time_s[0], 10 + delay / 1e4 + np.arange(40) / 10, atol=1e-4)
    assert error_s < 0.05
    other = flown(tmp_path, "later", **{"start time": "UTC TIME: 12:05:00"})
    assert line_times(other, log)[0][0] - log.time_s[0] == pytest.approx(300)


def test_specims_gps_start_time_and_day_first_date_are_used():
    fields = {"acquisition date": "DATE(dd-mm-yyyy): 15-06-2024"}
    fields["gps start time"] = "UTC TIME: 12:00:07.25"
    assert start_of(HEADER | fields) == (NOON_S + 7.25, 0.01)


def test_a_derived_headwall_cube_has_the_raw_ones_index(tmp_path):
    (index := tmp_path / "frameIndex_900.txt").touch()
    assert times_beside(tmp_path / "raw_900_rd_rf") == index


def test_a_newer_headwall_index_stops_only_positions(tmp_path, caplog):
    write(
        tmp_path / "frameIndex_0.txt", table("Frame Day Time", "{n} 2024/06/15 12:00:{t:06.3f}", 0)
    )
    cube = flown(tmp_path, "raw_0")
    assert dropped_lines(cube) == {}
    assert "dropped lines can't be told" in caplog.text
    with pytest.raises(InputError, match="newer Headwall index"):
        line_times(cube, read_log(write(tmp_path / "log", LOGS["CSV"]())))


def test_headwalls_own_log_dates_the_lines_for_a_better_one(tmp_path):
    form = "0 0 90 {lat} 10 120 {t} 2024/06/15 12:00:{t:06.3f}"
    write(tmp_path / "imu_gps.txt", table("Roll Pitch Yaw Lat Lon Alt", form, 0))
    write(tmp_path / "frameIndex_0.txt", table("Frame# Timestamp", "{n} {t}", 10))
    log = read_log(write(tmp_path / "sbet.out", sbet()))
    times, _ = line_times(flown(tmp_path, "raw_0"), log)
    assert times[0] - log.time_s[0] == pytest.approx(10, abs=1e-3)
