"""The `nmea` and `mavlink` drivers: position and attitude for the stages of every source."""

import time
from collections.abc import Generator, Iterator
from math import degrees, isfinite
from types import SimpleNamespace
from typing import Any, Literal

from msgspec.structs import replace
from pydantic import Field

from prismd.drivers.device import DeviceClock, DeviceError, Timeout
from prismd.drivers.driver import Driver, Link, Probes
from prismd.drivers.outbox import Outbox
from prismd.drivers.port import MAX_LINE, Port, Serial
from prismd.formats.nmea import NmeaReader
from prismd.messages import Message, Pose

HEARTBEAT_S = 1.0
ASK_EVERY_S = 10.0
FIX_3D = 3
FIX_NS = 5_000_000_000
"""A position counts for this long after the receiver last said that it has a fix."""


class Navigation(Driver, Serial):
    timeout_s: float = Field(3.0, ge=0.05, le=30)
    """This long with no position or attitude is a fault."""
    latency_ms: float = Field(0, ge=0, le=2_000)
    """The least time from a measurement to its arrival."""

    def decoder(self, port: Port) -> "_Sentences | _Packets":
        raise NotImplementedError

    def probes(self) -> Probes:
        return {"port": self._probe}

    def messages(self, link: Link) -> Generator[Message, None, None]:
        outbox = Outbox(link)
        with self.connect(self.kind, Navigation._batches) as batches:
            while link.wait(0):
                yield from map(outbox.pose, next(batches))
                yield from outbox.idle()

    def _batches(self, port: Port) -> Iterator[list[Pose]]:
        """The poses that each read completes, on the host's clock."""
        decoder, silence = self.decoder(port), Timeout(self.timeout_s)
        while True:
            if poses := list(decoder.poses(port.read(), time.time_ns())):
                silence.restart()
            elif silence.expired():
                raise DeviceError(
                    f"{port.name}: no position or attitude for {self.timeout_s:g} s; check power,"
                    " cable and baud rate"
                )
            yield poses

    def _probe(self) -> str:
        with self.connect(self.kind, Navigation._batches) as batches:
            timeout = Timeout(self.timeout_s)
            for poses in batches:
                if fix := next((pose for pose in poses if pose.lat is not None), None):
                    return f"at latitude {fix.lat:.5f}, longitude {fix.lon:.5f}"
                if timeout.expired() and poses:
                    break
        return "answers, but has no position fix yet"


class Nmea(Navigation):
    """A GNSS or inertial receiver that sends GGA or RMC, and PASHR or HDT."""

    kind: str = "nmea"
    clock: Literal["host", "gnss"] = "host"
    """Frames are timed by the host's clock, so by default poses are moved onto it. `gnss` keeps
    the receiver's UTC, which is more exact where the host is locked to it."""

    def decoder(self, port: Port) -> "_Sentences":
        return _Sentences(self)


class _Sentences:
    def __init__(self, settings: Nmea) -> None:
        self._settings, self._reader = settings, NmeaReader("")
        self._clock, self._rest = DeviceClock(), b""

    def poses(self, data: bytes, now_ns: int) -> Iterator[Pose]:
        *lines, self._rest = (self._rest[-MAX_LINE:] + data).split(b"\n")
        for line in lines:
            if pose := self._reader.pose(line, now_ns):
                if self._settings.clock == "host" and pose.time_ns != now_ns:
                    sent_ns = now_ns - round(self._settings.latency_ms * 1e6)
                    pose = replace(pose, time_ns=self._clock.host_ns(pose.time_ns, sent_ns))
                yield pose


class Mavlink(Navigation):
    """An ArduPilot or PX4 autopilot. prismd sends it heartbeats and asks it for telemetry, and
    commands nothing else."""

    kind: str = "mavlink"
    baud: int = Field(57_600, ge=300, le=4_000_000)
    rate_hz: float = Field(20, ge=0, le=200)
    """How often to have position and attitude sent. With 0, prismd only listens, and so a PX4 on
    USB stays silent."""
    system: int | None = Field(None, ge=1, le=255)
    """The vehicle's system id. By default, that of the first autopilot heard."""

    def decoder(self, port: Port) -> "_Packets":
        return _Packets(self, port)


class _Packets:
    def __init__(self, settings: Mavlink, port: Port) -> None:
        from pymavlink.dialects.v20 import common

        self._settings, self._ids, line = settings, common, SimpleNamespace(write=port.send)
        # As part of the vehicle. A ground station's id would keep its link's failsafe quiet.
        self._mav = common.MAVLink(line, settings.system or 1, common.MAV_COMP_ID_ONBOARD_COMPUTER)
        self._mav.robust_parsing = True
        self._clock, self._system, self._asked = DeviceClock(), settings.system, 0.0
        self._fixed_until_ns, self._error_m, self._next_beat = 0, None, 0.0

    def poses(self, data: bytes, now_ns: int) -> Iterator[Pose]:
        self._beat()
        for packet in self._mav.parse_buffer(data) or ():
            # Gimbals and other vehicles on the same link report attitudes of their own.
            if packet.get_srcComponent() != self._ids.MAV_COMP_ID_AUTOPILOT1:
                continue
            self._system = self._system or packet.get_srcSystem()
            self._mav.srcSystem = self._system or 1
            ours = packet.get_srcSystem() == self._system
            if ours and (fields := self._read(packet, now_ns)) is not None:
                sent_ns = now_ns - round(self._settings.latency_ms * 1e6)
                time_ns = self._clock.host_ns(packet.time_boot_ms * 1_000_000, sent_ns)
                yield Pose(source="", time_ns=time_ns, **fields)

    def _read(self, packet: Any, now_ns: int) -> dict[str, Any] | None:
        match packet.get_type():
            case "HEARTBEAT":
                self._ask()
            case "GPS_RAW_INT":
                self._fixed_until_ns = now_ns + FIX_NS if packet.fix_type >= FIX_3D else 0
                self._error_m = packet.h_acc / 1e3 or None
            case "ATTITUDE" if isfinite(packet.roll + packet.pitch + packet.yaw):
                roll, pitch, yaw = map(degrees, (packet.roll, packet.pitch, packet.yaw))
                return {"roll_deg": roll, "pitch_deg": pitch, "heading_deg": yaw % 360}
            case "GLOBAL_POSITION_INT":
                lon, lat = packet.lon / 1e7, packet.lat / 1e7
                on_earth = abs(lon) <= 180 and abs(lat) <= 90 and (lon or lat)
                # An autopilot goes on sending its last or guessed position after losing its fix.
                if now_ns >= self._fixed_until_ns or not on_earth:
                    return {}
                place = {"lon": lon, "lat": lat, "altitude_m": packet.alt / 1e3}
                return place | {"error_m": self._error_m}
        return None

    def _beat(self) -> None:
        """A PX4 on USB says nothing until it has heard a heartbeat."""
        if self._settings.rate_hz and time.monotonic() >= self._next_beat:
            ids, self._next_beat = self._ids, time.monotonic() + HEARTBEAT_S
            kind = ids.MAV_TYPE_ONBOARD_CONTROLLER, ids.MAV_AUTOPILOT_INVALID
            self._mav.heartbeat_send(*kind, 0, 0, ids.MAV_STATE_ACTIVE)

    def _ask(self) -> None:
        """Again now and then, since a rebooted autopilot forgets."""
        ids, rate_hz = self._ids, self._settings.rate_hz
        if not rate_hz or time.monotonic() < self._asked:
            return
        self._asked = time.monotonic() + ASK_EVERY_S
        rates = {
            ids.MAVLINK_MSG_ID_GPS_RAW_INT: 5,
            ids.MAVLINK_MSG_ID_GLOBAL_POSITION_INT: rate_hz,
            ids.MAVLINK_MSG_ID_ATTITUDE: rate_hz,
        }
        for message, hz in rates.items():
            order = (ids.MAV_CMD_SET_MESSAGE_INTERVAL, 0, message, 1e6 / hz, 0, 0, 0, 0, 0)
            self._mav.command_long_send(self._system, 1, *order)
