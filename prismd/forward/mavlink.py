"""Reports to the pilot's ground station. Only STATUSTEXT and HEARTBEAT are ever sent."""

import logging
import re
import socket
import time
from bisect import insort
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from select import select
from threading import Lock, Thread
from types import SimpleNamespace

from pymavlink.dialects.v20 import common

from prismd.drivers.port import POLL_S, Serial
from prismd.errors import InputError, explain
from prismd.forward.reports import Report, relay
from prismd.messages import Detection, Gap
from prismd.settings import validated

log = logging.getLogger(__name__)

TEXT_BYTES, MAX_WAITING, TRACK_NS = 50, 1_000, 5 * 10**9
Link = tuple[Callable[[], bytes], Callable[[bytes], object]]


class Backlog:
    """What the pilot has not been told. Warnings and each scale of scores take turns."""

    def __init__(self) -> None:
        self._turns: dict[str | None, list[Report]] = {}
        self._tracks: dict[object, int] = {}
        self._lock, self._dropped = Lock(), 0

    def add(self, report: Report) -> None:
        scale = None
        if isinstance(report, Detection):
            scale = "sigmas" if "sigmas" in (report.details or {}) else report.method
            if report.track is not None and self._is_known(report):
                return
        with self._lock:
            waiting = self._turns.setdefault(scale, [])
            insort(waiting, report, key=_strength)
            if len(waiting) > MAX_WAITING:
                del waiting[0]
                self._dropped += 1

    def _is_known(self, seen: Detection) -> bool:
        """Whether its track was seen just now. A restarted daemon uses the numbers again."""
        before = self._tracks.pop(track := (seen.source, seen.track, seen.label), None)
        self._tracks[track] = seen.time_ns
        if len(self._tracks) > MAX_WAITING:
            del self._tracks[next(iter(self._tracks))]
        return before is not None and abs(seen.time_ns - before) < TRACK_NS

    def take(self) -> tuple[int, bytes] | None:
        """The next severity and text. A label gives way to the position."""
        with self._lock:
            if not self._turns:
                return None
            waiting = self._turns.pop(scale := next(iter(self._turns)))
            report = waiting.pop()
            self._turns |= {scale: waiting} if waiting else {}
            untold = sum(map(len, self._turns.values())) + self._dropped
        severity, head, tail = common.MAV_SEVERITY_WARNING, f"prismd: {report}", ""
        if isinstance(report, Gap):
            head = f"Not examined: {report.count or '?'} frames of {report.source}, {report.reason}"
        elif isinstance(report, Detection):
            severity, head = common.MAV_SEVERITY_NOTICE, "?" * _is_review(report) + report.label
            place = f"{report.lat:.6f},{report.lon:.6f}" if report.lon is not None else ""
            tail = f" {_strength(report)[1]:.3g} {place or f'x{report.x:.0f} y{report.y:.0f}'}"
        tail += f" +{untold}" * bool(untold)
        head = head.encode()[: max(TEXT_BYTES - len(tail), 0)].decode(errors="ignore")
        return severity, (head + tail).encode()


def _is_review(detection: Detection) -> bool:
    return (detection.details or {}).get("tier") == "review"


def _strength(report: Report) -> tuple[bool, float]:
    """Among equals, the newest is told first."""
    if isinstance(report, Detection):
        return not _is_review(report), (report.details or {}).get("sigmas", report.score)
    return isinstance(report, str), report.count if isinstance(report, Gap) else 0


def forward(
    detections: Iterable[Detection], port: str, baud: int, rate_hz: float, system: int | None
) -> None:
    """Until interrupted. A link that fails after it was opened is opened again."""
    backlog, opened = Backlog(), False
    Thread(target=relay, args=(detections, backlog.add), daemon=True).start()
    while True:
        try:
            with _link(port, baud) as link:
                opened = True
                _tell(backlog, link, rate_hz, system)
        except (InputError, OSError) as error:
            if not opened:
                raise
            log.warning("%s; trying %s again", explain(error), port)
            time.sleep(2)


def _tell(backlog: Backlog, link: Link, rate_hz: float, system: int | None) -> None:
    """As the vehicle's onboard computer, since a ground station shows only its vehicle's texts."""
    (read, write), beat_at, text_at = link, 0.0, time.monotonic() + 1 / rate_hz
    mav = common.MAVLink(SimpleNamespace(write=write), 1, common.MAV_COMP_ID_ONBOARD_COMPUTER)
    mav.robust_parsing = True
    while True:
        for packet in mav.parse_buffer(read()) or ():
            if packet.get_srcComponent() == common.MAV_COMP_ID_AUTOPILOT1:
                system = system or packet.get_srcSystem()
        mav.srcSystem, now = system or 1, time.monotonic()
        if now >= beat_at:
            kind = common.MAV_TYPE_ONBOARD_CONTROLLER, common.MAV_AUTOPILOT_INVALID
            mav.heartbeat_send(*kind, 0, 0, common.MAV_STATE_ACTIVE)
            beat_at = now + 1
        if now >= text_at:
            if text := backlog.take():
                mav.statustext_send(*text)
            text_at = now + 1 / rate_hz


@contextmanager
def _link(port: str, baud: int) -> Iterator[Link]:
    """Functions that read what has come within a moment, and write."""
    if not (udp := re.fullmatch(r"udp(?:out)?:(?://)?([\w.-]+):(\d{1,5})", port)):
        line = validated(Serial, {"port": re.sub("^tcp:(//)?", "socket://", port), "baud": baud})
        with line.connect("MAVLink", lambda _, opened: (opened.read, opened.send)) as link:
            yield link
        return
    with socket.socket(type=socket.SOCK_DGRAM) as station:
        try:
            station.connect((udp[1], int(udp[2])))
        except (OSError, OverflowError, UnicodeError) as error:
            raise InputError(f"{port}: {explain(error)}") from None

        def read() -> bytes:
            return station.recv(65_536) if select([station], [], [], POLL_S)[0] else b""

        yield read, station.send
