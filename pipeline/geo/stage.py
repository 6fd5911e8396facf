"""The `georeference` and `map-grid` stages, which give detections their places."""

from bisect import bisect, insort
from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from prismd.errors import InputError
from prismd.formats.cube import Cube
from prismd.formats.grid import Grid, Transform, located, placed, reprojection
from prismd.formats.navigation import Angles, NavLog, log_beside, read_log
from prismd.messages import Array, Detection, Frame, Idle, Message, Pose, Sensor, State
from prismd.pipeline.geo.camera import CameraModel, CameraOptions, Places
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

    def expect(self, sensor: Sensor) -> Sensor:
        self._settings.focal_length_px(1)  # refuses a missing lens, which only a file can state
        return sensor

    def process_cube(self, cube: Cube, results: Results) -> tuple[Cube, Results]:
        return cube, located(results, self.swath(cube))

    def swath(self, cube: Cube) -> Swath | None:
        """None for a cube that lies on a map already, and for a picture."""
        if cube.grid or not cube.path:
            return None
        if not (log := self._settings.log or log_beside(cube.path)):
            raise InputError("found no imu_gps.txt, .lcf or .nav beside it; name a log with --nav")
        return Swath(cube, self._camera, read_log(log, self._settings.log_angles))

    def process(self, message: Message) -> Iterator[Message]:
        if isinstance(message, Detection):
            is_line = self._latest and self._latest.sensor.layout == "line"
            seq = int(message.y) if is_line else message.frame
            time_ns = self._frames.get(-1 if seq is None else seq, message.time_ns)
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
        self._latest, self._frames[frame.seq] = frame, frame.time_ns
        if len(self._frames) > KEPT_FRAMES:
            del self._frames[next(iter(self._frames))]
        if frame.pose:
            self._hear(frame.pose)
        if not self._next_swath_ns - SWATH_EVERY_NS <= frame.time_ns < self._next_swath_ns:
            self._next_swath_ns = frame.time_ns + SWATH_EVERY_NS
            self._held.append((frame.time_ns, frame))

    def _is_ready(self, time_ns: int) -> bool:
        if not self._latest or abs(self._latest.time_ns - time_ns) > LONGEST_GAP_S * 1e9:
            return True
        due_ns = time_ns + self._offset_ns
        alive = [heard for heard in self._heard_ns.values() if heard > due_ns - AROUND_NS]
        if alive:
            return min(alive) >= due_ns
        starting = time_ns - next(iter(self._frames.values())) < AROUND_NS  # it may yet speak
        return not starting or self._latest.time_ns - time_ns > SHORT_GAP_S * 1e9

    def _placed(self, time_ns: int, held: Detection | Frame) -> Iterator[Message]:
        if isinstance(held, Frame):
            yield from self._swath(held)
        elif self._latest:
            at = self._cast(self._track(time_ns), time_ns, np.array([held.x]), held.y)
            yield placed(held, at.lon[0], at.lat[0], at.error_m[0])
        else:
            yield held

    def _swath(self, frame: Frame) -> Iterator[State]:
        track, (columns, rows) = self._track(frame.time_ns), _size(frame)
        ends = self._cast(track, frame.time_ns, np.array([0, columns]), rows / 2)
        aircraft = track.at(np.array([(frame.time_ns + self._offset_ns) / 1e9]))
        if (fix := bool(np.isfinite(ends.lon).all())) != self._has_fix:
            self._has_fix = fix
            yield frame.state("georeference", fix=fix, **{} if fix else {"problem": NO_FIX})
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

    def _cast(self, track: Track, time_ns: int, x: Array, y: float) -> Places:
        assert self._latest
        columns, rows = _size(self._latest)
        forward_px = 0.0 if self._latest.sensor.layout == "line" else rows / 2 - y
        focal_px = self._camera.options.focal_length_px(columns)
        time_s = np.array([time_ns / 1e9])
        return self._camera.cast(track, time_s, x - columns / 2, focal_px, forward_px)


def _size(frame: Frame) -> tuple[int, int]:
    """Columns and rows. The top of an image is forward."""
    shape = frame.data.shape
    return (shape[0], 1) if frame.sensor.layout == "line" else (shape[-1], shape[-2])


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
