"""Devices that talk without being asked: rangefinders and navigation."""

import time
from math import radians, sin

from pymavlink.dialects.v20 import common as mavlink

from prismd.formats.nmea import sentences
from prismd.messages import Pose
from prismd.sim.emulators.emulator import Emulator

METRES_PER_DEGREE = 111_200


class Benewake(Emulator):
    """A TF03, which gives its greatest distance when there is no echo."""

    report_every_s = 0.01
    OVER_RANGE = 18_000

    def report(self) -> str:
        metres = self.bench.range_m()
        centimetres = min(round(metres * 100), self.OVER_RANGE) if metres else self.OVER_RANGE
        frame = b"YY" + centimetres.to_bytes(2, "little") + bytes(4)
        return frame.decode("latin-1") + chr(sum(frame) % 256)


class TextRangefinder(Emulator):
    report_every_s = 0.05

    def report(self) -> str:
        metres = self.bench.range_m()
        return f"D={metres:.2f} m\r\n" if metres else "E255\r\n"


class Vehicle(Emulator):
    """It flies north at 5 m/s, rolling gently."""

    report_every_s = 0.05
    fix = True

    def pose(self) -> Pose:
        seconds = time.monotonic() - self.bench.started
        place = {"lon": 10.0, "lat": 50 + 5 * seconds / METRES_PER_DEGREE, "altitude_m": 140.0}
        angles = {"roll_deg": 2 * sin(seconds), "pitch_deg": -1.0, "heading_deg": 359.0}
        return Pose(source="", time_ns=time.time_ns(), **angles, **place if self.fix else {})


class NmeaEmulator(Vehicle):
    def report(self) -> str:
        return sentences(self.pose()).decode()


class MavlinkEmulator(Vehicle):
    """Like a PX4 on USB, it is silent until it hears a heartbeat. Then it sends its own, and
    whichever other messages it was asked for."""

    baud = 57_600
    command = ".+"

    def __init__(self) -> None:
        super().__init__()
        self._mav = mavlink.MAVLink(None, 1, mavlink.MAV_COMP_ID_AUTOPILOT1)
        self._mav.robust_parsing = True
        self._wanted: set[int] = set()

    def answer(self, command: str) -> str:
        for packet in self._mav.parse_buffer(command.encode("latin-1")) or ():
            if packet.get_type() == "HEARTBEAT":
                self._wanted.add(packet.id)
            if getattr(packet, "command", None) == mavlink.MAV_CMD_SET_MESSAGE_INTERVAL:
                self._wanted.add(int(packet.param1))
        return ""

    def report(self) -> str:
        mav, pose = self._mav, self.pose()
        boot_ms = round((time.monotonic() - self.bench.started) * 1e3)
        # Without a fix, an autopilot goes on sending a position.
        place = round((pose.lat or 50) * 1e7), round((pose.lon or 10) * 1e7), 140_000
        yaw = (pose.heading_deg or 0) - 360
        angles = map(radians, (pose.roll_deg or 0, pose.pitch_deg or 0, yaw))
        packets = (
            mav.heartbeat_encode(mavlink.MAV_TYPE_QUADROTOR, 0, 0, 0, 0),
            mav.gps_raw_int_encode(0, 3 if self.fix else 1, *place, 90, 120, 500, 0, 14, h_acc=800),
            mav.global_position_int_encode(boot_ms, *place, 40_000, 500, 0, 0, 35_900),
            mav.attitude_encode(boot_ms, *angles, 0, 0, 0),
        )
        data: bytes = b"".join(each.pack(mav) for each in packets if each.id in self._wanted)
        return data.decode("latin-1")
