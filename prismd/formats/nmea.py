"""NMEA 0183 sentences, live or from a log, as poses."""

import math
from contextlib import suppress
from datetime import UTC, date, datetime, time
from typing import Any

from pynmeagps import NMEAReader, calc_checksum

from prismd.messages import Pose

DAY_NS = 86_400 * 10**9
MAX_SENTENCE_BYTES = 256
ERROR_PER_HDOP_M = {1: 3.0, 2: 1.2, 3: 3.0, 4: 0.05, 5: 0.6, 9: 1.2}
"""For each GGA quality that is a fix. Dead reckoning, manual entry and simulation are not."""


class NmeaReader:
    """One pose a sentence: position from GGA or RMC, attitude from PASHR, heading from HDT.

    A pose that holds nothing says that the fix is lost.
    """

    def __init__(self, source: str) -> None:
        self._source = source
        self.latest_ns: int | None = None
        self._has_gga = False
        self.dated = False
        """Whether an RMC or ZDA sentence has given the date."""

    def pose(self, line: bytes, now_ns: int) -> Pose | None:
        """None for other sentences and damaged ones. `now_ns` gives the day until RMC does."""
        body, star, rest = line[max(line.rfind(b"$"), 0) :].strip().partition(b"*")
        line = body + star + rest[:2]  # a logger may put its own stamp before or after
        kind = "ASHR" if line.startswith(b"$PASHR,") else line[3:6].decode("ascii", "replace")
        if kind not in ("GGA", "RMC", "ZDA", "HDT", "ASHR") or len(line) > MAX_SENTENCE_BYTES:
            return None
        with suppress(Exception):  # pynmeagps has many errors, with no common base
            return self._pose(kind, NMEAReader.parse(line + b"\r\n"), now_ns)
        return None

    def _pose(self, kind: str, said: Any, now_ns: int) -> Pose | None:
        clock: Any = getattr(said, "utctime" if kind == "ASHR" else "time", "")
        if kind == "ZDA" or (kind == "RMC" and said.status == "A"):
            day = said.date if kind == "RMC" else date(said.year, said.month, said.day)
            self.latest_ns = round(datetime.combine(day, clock, UTC).timestamp() * 1e6) * 1000
            self.dated = True
        near_ns = self.latest_ns if self.dated and self.latest_ns else now_ns
        if isinstance(clock, time):
            self.latest_ns = _nearest(clock, near_ns)
        values: dict[str, Any] = {}
        if kind == "GGA":
            self._has_gga = True
            if said.quality in ERROR_PER_HDOP_M and (values := _position(said)):
                error_m = ERROR_PER_HDOP_M[said.quality] * max(_number(said.HDOP) or 1, 1)
                values |= {"altitude_m": _number(said.alt), "error_m": error_m}
        elif kind == "RMC" and not self._has_gga:
            values = _position(said) if said.status == "A" else {}
        elif kind == "ASHR" and _number(said.roll) is not None:
            values = {
                "roll_deg": _number(said.roll),
                "pitch_deg": _number(said.pitch),
                "heading_deg": _number(said.trueHdg),
            }
        elif kind == "HDT" and _number(said.headingT) is not None:
            values = {"heading_deg": _number(said.headingT)}
        else:
            return None
        return Pose(source=self._source, time_ns=self.latest_ns or now_ns, **values)


def _number(field: Any) -> float | None:
    return float(field) if isinstance(field, int | float) and math.isfinite(field) else None


def _position(said: Any) -> dict[str, Any]:
    lon, lat = _number(said.lon), _number(said.lat)
    if lon is None or lat is None or abs(lon) > 180 or abs(lat) > 90 or lon == lat == 0:
        return {}
    return {"lon": lon, "lat": lat}


def _nearest(clock: time, near_ns: int) -> int:
    """The moment with this time of day that is closest to `near_ns`, so that midnight passes."""
    seconds = clock.hour * 3600 + clock.minute * 60 + clock.second
    ahead = (seconds * 10**9 + clock.microsecond * 1000 - near_ns + DAY_NS // 2) % DAY_NS
    return near_ns + ahead - DAY_NS // 2


def sentences(pose: Pose) -> bytes:
    """GGA, and PASHR if there is an attitude, as a receiver would send them."""
    clock = f"{datetime.fromtimestamp(pose.time_ns / 1e9, UTC):%H%M%S.%f}"[:-3]
    bodies = [f"GPGGA,{clock},,,,,0,00,,,M,,M,,"]
    if pose.lon is not None and pose.lat is not None:
        place = f"{_minutes(pose.lat, 2, 'NS')},{_minutes(pose.lon, 3, 'EW')}"
        bodies = [f"GPGGA,{clock},{place},4,12,1.0,{pose.altitude_m or 0:.3f},M,0.0,M,,"]
    if pose.heading_deg is not None:
        tilt = f"{pose.roll_deg or 0:.3f},{pose.pitch_deg or 0:.3f}"
        bodies.append(f"PASHR,{clock},{pose.heading_deg % 360:.3f},T,{tilt},,0.05,0.05,0.2,2,1")
    return "".join(f"${body}*{calc_checksum(body)}\r\n" for body in bodies).encode()


def _minutes(degrees: float, digits: int, sides: str) -> str:
    whole, minutes = divmod(round(abs(degrees) * 60, 7), 60)
    return f"{int(whole):0{digits}d}{minutes:010.7f},{sides[degrees < 0]}"
