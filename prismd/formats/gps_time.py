"""GPS time, which runs ahead of UTC by the leap seconds since 1980."""

from datetime import UTC, datetime
from typing import Any

DAY_S, WEEK_S = 86_400, 604_800
GPS_EPOCH_S = 315_964_800


def leap_s(near_s: float) -> int:
    """How far GPS time is ahead at this moment, in seconds since 1970."""
    from pynmeagps import leapsecond

    return int(leapsecond(datetime.fromtimestamp(near_s, UTC)))


def as_utc(gps_s: Any) -> Any:
    """An array of GPS seconds since 1980, as UTC seconds since 1970."""
    return gps_s + GPS_EPOCH_S - (leap_s(gps_s[0] + GPS_EPOCH_S) if len(gps_s) else 0)
