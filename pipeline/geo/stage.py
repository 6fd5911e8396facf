"""The `georeference` and `map-grid` stages, which give detections their places."""

from bisect import bisect, insort
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from prismd.errors import InputError
from prismd.formats.cube import Cube
from prismd.formats.grid import Grid, Transform, located, placed, reprojection
from prismd.formats.navigation import Angles, NavLog, log_beside, read_log
from prismd.messages import Array, Detection, Frame, Idle, Message, Pose, Sensor, State
from prismd.pipeline.geo.camera import CameraModel, CameraOptions, Places
from prismd.pipeline.geo.clock import SteadyClock
from prismd.pipeline.geo.swath import Swath
from prismd.pipeline.geo.track import LONGEST_GAP_S, SHORT_GAP_S, Track
from prismd.pipeline.stage import Results, StageSettings
from prismd.settings import ConfigPath

KEPT_FRAMES = 8_192
MAX_POSES = 1_000_000
SWATH_EVERY_NS = 200_000_000
AROUND_NS = round((LONGEST_GAP_S + 0.5) * 1e9)
NEARBY_POSES = 400
REPEATED_NS = 1_000_000_000
"""For this long, an unchanged position is a logger's repetition and not a new reading."""
NO_FIX = "there is no position fix above the ground, so detections get no place"
SLIPPED = "the frames' clock and the navigation's have slipped apart, so error_m is wider"
_when = attrgetter("time_ns")


class Georeference(StageSettings, CameraOptions):
    """Casts each detection's ray from the aircraft's pose. Put it after the detector."""

    kind: str = "georeference"
    log: ConfigPath | None = None
    """For `prismd detect`: the navigation log, where it does not lie beside the cubes."""
    log_angles: Angles | None = None
    """For `prismd detect`: the unit in a Headwall log. By default the flight's course decides."""

    def build(self) -> "GeoreferenceStage":
        return GeoreferenceStage(self)


class GeoreferenceStage:
    """Holds a detection until navigation has passed its moment, or has evidently stopped."""

    def __init__(self, settings: Georeference) -> None:
        self._settings, self._camera = settings, CameraModel(settings)
        self._offset_ns = round(settings.time_offset_s * 1e9)
        self._poses: list[Pose] = []
        self._heard_ns: dict[str, int] = {}
        """When the position and the attitude were last measured. They may come apart."""
        self._place: tuple[object, int] = None, 0
        """The latest position, and when it was first heard."""
        self._frames: dict[int, int] = {}
        self._latest: Frame | None = None
        self._held: list[tuple[int, Detection | Frame]] = []
        self._next_swath_ns = 0
        self._has_fix: bool | None = None
        self._problem: str | None = None
        self._frame_clock, self._pose_clocks = SteadyClock(0.05), dict[str, SteadyClock]()
        self._now_ns = self._slip_ns = 0
        """The latest frame's time on its steady clock, and how far that has slipped."""

    def expect(self, sensor: Sensor) -> Sensor:
        self._settings.focal_length_px(1)  # refuses a missing lens, which only a file can state
        return sensor

    def process_cube(self, cube: Cube, results: Results) -> tuple[Cube, Results]:
        return cube, located(results, self.swath(cube))

    def swath(self, cube: Cube) -> Swath | None:
        """None for a cube that lies on a map already, and for a picture."""
        if cube.grid or not cube.path:
            return None
        return Swath(cube, self._camera, self.log_for(cube.path))

    def log_for(self, data: Path) -> NavLog:
        if not (log := self._settings.log or log_beside(data)):
            raise InputError("found no imu_gps.txt, .lcf or .nav beside it; name a log with --nav")
        return read_log(log, self._settings.log_angles)

    def process(self, message: Message) -> Iterator[Message]:
        if isinstance(message, Detection):
            is_line = self._latest and self._latest.sensor.layout == "line"
            seq = int(message.y) if is_line else message.frame
            time_ns = self._frames.get(-1 if seq is None else seq)
            time_ns = time_ns or message.time_ns + self._frame_clock.added_ns
            self._held.append((time_ns, message))
        elif isinstance(message, Idle):
            yield from self.finish()
            yield message
        else:
            if isinstance(message, Pose):
                self._hear(message)
            elif isinstance(message, Frame):
                self._see(message)
            yield message
        if self._held:
            waiting = [each for each in self._held if not self._is_ready(each[0])]
            ready, self._held = [e for e in self._held if self._is_ready(e[0])], waiting
            for time_ns, held in ready:
                yield from self._placed(time_ns, held)

    def finish(self) -> Iterator[Message]:
        while self._held:
            yield from self._placed(*self._held.pop(0))

    def _hear(self, pose: Pose) -> None:
        clock = self._pose_clocks.setdefault(pose.source, SteadyClock(0.5))
        if (time_ns := clock.steadied(pose.time_ns)) != pose.time_ns:
            pose = replace(pose, time_ns=time_ns)
        insort(self._poses, pose, key=_when)
        if pose.heading_deg is not None:
            self._heard_ns["attitude"] = pose.time_ns
        if pose.lon is not None:
            if (pose.lon, pose.lat) != self._place[0]:
                self._place = (pose.lon, pose.lat), pose.time_ns
            if not 0 < pose.time_ns - self._place[1] < REPEATED_NS:
                self._heard_ns["position"] = pose.time_ns
        elif pose.heading_deg is None:  # news of a lost fix counts too
            self._heard_ns["position"] = pose.time_ns
        if len(self._poses) % 1024 == 0:
            oldest_ns = next(iter(self._frames.values()), 0) + self._offset_ns - AROUND_NS
            needless = bisect(self._poses, oldest_ns, key=_when)
            del self._poses[: max(needless, len(self._poses) - MAX_POSES)]

    def _see(self, frame: Frame) -> None:
        now_ns = self._frame_clock.steadied(frame.time_ns)
        if not self._has_fix:  # a step may be what brings it onto the navigation's clock
            self._frame_clock.added_ns = max(
                (c.added_ns for c in self._pose_clocks.values()), default=0
            )
            now_ns = frame.time_ns + self._frame_clock.added_ns
        self._latest, self._frames[frame.seq], self._now_ns = frame, now_ns, now_ns
        if len(self._frames) > KEPT_FRAMES:
            del self._frames[next(iter(self._frames))]
        if frame.pose:
            self._hear(frame.pose)
        slips = (abs(self._frame_clock.added_ns - c.added_ns) for c in self._pose_clocks.values())
        self._slip_ns = max(slips, default=0)
        if not self._next_swath_ns - SWATH_EVERY_NS <= now_ns < self._next_swath_ns:
            self._next_swath_ns = now_ns + SWATH_EVERY_NS
            self._held.append((now_ns, frame))

    def _is_ready(self, time_ns: int) -> bool:
        if not self._latest or abs(self._now_ns - time_ns) > LONGEST_GAP_S * 1e9:
            return True
        due_ns = time_ns + self._offset_ns
        alive = [heard for heard in self._heard_ns.values() if heard > due_ns - AROUND_NS]
        if alive:
            return min(alive) >= due_ns
        starting = time_ns - next(iter(self._frames.values())) < AROUND_NS  # it may yet speak
        return not starting or self._now_ns - time_ns > SHORT_GAP_S * 1e9

    def _placed(self, time_ns: int, held: Detection | Frame) -> Iterator[Message]:
        if isinstance(held, Frame):
            yield from self._swath(time_ns, held)
        elif self._latest:
            size = held.frame_px or self._latest.size_px
            at = self._cast(self._track(time_ns), time_ns, np.array([held.x]), held.y, size)
            yield placed(held, at.lon[0], at.lat[0], at.error_m[0])
        else:
            yield held

    def _swath(self, time_ns: int, frame: Frame) -> Iterator[State]:
        track, (columns, rows) = self._track(time_ns), frame.size_px
        ends = self._cast(track, time_ns, np.array([0, columns]), rows / 2, (columns, rows))
        aircraft = track.at(np.array([(time_ns + self._offset_ns) / 1e9]))
        fix = bool(np.isfinite(ends.lon).all())
        problem = NO_FIX if not fix else SLIPPED if self._slip_ns > SHORT_GAP_S * 1e9 else None
        if (fix, problem) != (self._has_fix, self._problem):
            self._has_fix, self._problem = fix, problem
            yield frame.state("georeference", fix=fix, **{"problem": problem} if problem else {})
        if fix:
            left, right = np.c_[ends.lon, ends.lat].tolist()
            at = [float(aircraft.lon[0]), float(aircraft.lat[0])]
            yield frame.state("swath", frame=frame.seq, left=left, right=right, at=at)

    def _track(self, time_ns: int) -> Track:
        due_ns = time_ns + self._offset_ns
        first, middle, last = (
            bisect(self._poses, due_ns + shift, key=_when) for shift in (-AROUND_NS, 0, AROUND_NS)
        )
        first, last = max(first, middle - NEARBY_POSES), min(last, middle + NEARBY_POSES)
        return Track(NavLog.of(self._poses[first:last]))

    def _cast(
        self, track: Track, time_ns: int, x: Array, y: float, size: tuple[int, int]
    ) -> Places:
        assert self._latest
        columns, rows = size  # the top of an image is forward
        forward_px = 0.0 if self._latest.sensor.layout == "line" else rows / 2 - y
        focal_px = self._camera.options.focal_length_px(columns)
        time_s = np.array([time_ns / 1e9])
        slip_s = self._slip_ns / 1e9
        return self._camera.cast(track, time_s, x - columns / 2, focal_px, forward_px, slip_s)


class MapGrid(StageSettings):
    """Places detections in lines that lie on a map already. `prismd replay` adds it by itself."""

    kind: str = "map-grid"
    crs: str
    """A code such as `EPSG:32632`, or WKT."""
    transform: Transform
    """(a, b, c, d, e, f): easting = a x + b y + c, and northing = d x + e y + f."""

    def build(self) -> "MapGrid":
        reprojection(self.crs)
        return self  # it has no state

    def expect(self, sensor: Sensor) -> Sensor:
        return sensor

    def process(self, message: Message) -> Iterator[Message]:
        return located([message], Grid(self.crs, self.transform))

    def finish(self) -> Iterator[Message]:
        return iter(())
