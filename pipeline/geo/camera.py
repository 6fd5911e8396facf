"""Casting a pixel's ray from the aircraft to the ground.

The body's axes are forward, right and down. Roll lowers the right wing, pitch raises the nose,
and heading runs clockwise from true north.
"""

import math
from copy import copy
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from prismd.errors import InputError
from prismd.formats.grid import metres_per_degree
from prismd.messages import Array
from prismd.pipeline.geo.terrain import Terrain
from prismd.pipeline.geo.track import Track
from prismd.settings import ConfigFile, Settings

Degrees = Annotated[float, Field(ge=-180, le=180)]
Metres = Annotated[float, Field(ge=-50, le=50)]

MAX_SLANT = math.tan(math.radians(70))
"""A flatter ray has no position."""
UNMEASURED_TILT_DEG, UNMEASURED_HEADING_DEG = 10, 15
"""The errors of assuming level flight, and a nose that points along the course."""


class CameraOptions(Settings):
    fov_deg: float | None = Field(None, gt=0, lt=140)
    """The full angle across a line. Or give the next two, which `prismd detect` finds in a
    Headwall header."""
    focal_length_mm: float | None = Field(None, gt=0)
    """Of the lens."""
    pixel_pitch_um: float | None = Field(None, gt=0)
    """After binning."""
    first_sample: Literal["left", "right"] = "left"
    """The side of the aircraft that a line starts on."""
    boresight_deg: tuple[Degrees, Degrees, Degrees] = (0, 0, 0)
    """The camera's roll, pitch and yaw against the navigation unit."""
    lever_arm_m: tuple[Metres, Metres, Metres] = (0, 0, 0)
    """From the antenna to the camera: forward, right and down."""
    time_offset_s: float = Field(0, ge=-86_400, le=86_400)
    """Added to a line's time to give UTC: −18 for a camera that keeps GPS time."""
    ground_m: float | None = Field(None, ge=-500, le=9_000)
    """The elevation of flat ground, on the same datum as the navigation's altitude."""
    dem: ConfigFile | None = None
    """Or a GeoTIFF of elevations on that datum."""
    height_m: float | None = Field(None, gt=0, le=20_000)
    """Or a constant height above the ground."""
    altitude_offset_m: float = Field(0, ge=-500, le=500)
    """Added to the camera's altitude, as where the navigation and the ground differ in datum."""
    stabilised: bool = False
    """A gimbal keeps the camera level, so the aircraft's roll and pitch are ignored."""
    position_error_m: float | None = Field(None, ge=0)
    """The receiver's error radius: by default what it reports, or else 3."""
    attitude_error_deg: float = Field(0.5, ge=0, le=45)
    """Of roll and pitch, boresight included."""
    heading_error_deg: float = Field(2, ge=0, le=180)
    """Of the heading, boresight included."""
    height_error_m: float = Field(2, ge=0)
    """Of the height above the ground."""
    time_error_s: float = Field(0.01, ge=0)
    """Of a line's time against the navigation's."""

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if sum(each is not None for each in (self.ground_m, self.dem, self.height_m)) != 1:
            raise ValueError("give one of ground_m, dem and height_m")
        lens = self.focal_length_mm, self.pixel_pitch_um
        if any(lens) and (self.fov_deg or not all(lens)):
            raise ValueError("give either fov_deg, or both focal_length_mm and pixel_pitch_um")
        return self

    def focal_length_px(self, samples: int, stated: float | None = None) -> float:
        if self.fov_deg:
            return samples / 2 / math.tan(math.radians(self.fov_deg / 2))
        if self.focal_length_mm and self.pixel_pitch_um:
            return 1000 * self.focal_length_mm / self.pixel_pitch_um
        if stated:
            return stated
        raise InputError("georeferencing needs fov_deg, or focal_length_mm and pixel_pitch_um")


class Places(NamedTuple):
    """NaN where there is no fix, or the ray misses the ground."""

    lon: Array
    lat: Array
    error_m: Array


class CameraModel:
    def __init__(self, options: CameraOptions) -> None:
        self.options = options
        self._terrain = Terrain(options.dem) if options.dem else None

    def adjusted(self, change: Array) -> "CameraModel":
        """With more roll, pitch and yaw of the boresight, time offset, and altitude offset."""
        camera, options = copy(self), self.options
        update = {
            "boresight_deg": tuple(options.boresight_deg + change[:3]),
            "time_offset_s": options.time_offset_s + change[3],
            "altitude_offset_m": options.altitude_offset_m + change[4],
        }
        camera.options = options.model_copy(update=update)
        return camera

    def cast(
        self,
        track: Track,
        time_s: Array,
        right_px: Array,
        focal_px: float,
        forward_px: float = 0.0,
        time_error_s: float = 0.0,
    ) -> Places:
        """Where pixels lie, counted from the frame's centre. `time_s` and `right_px` broadcast."""
        options, time_s = self.options, time_s + self.options.time_offset_s
        pose = track.at(time_s)
        no_tilt = np.isnan(pose.roll_deg + pose.pitch_deg) | options.stabilised
        no_heading = np.isnan(pose.heading_deg)
        attitude = (
            np.where(no_tilt, 0, pose.roll_deg),
            np.where(no_tilt, 0, pose.pitch_deg),
            np.where(no_heading, track.course_deg(time_s), pose.heading_deg),
        )
        right_px = right_px if options.first_sample == "left" else -right_px
        ray = _turned((forward_px, right_px, focal_px), options.boresight_deg)
        north, east, down = _turned(ray, attitude)
        down = np.where(north**2 + east**2 < (MAX_SLANT * down.clip(0)) ** 2, down, np.nan)
        north, east = north / down, east / down
        arm_north, arm_east, arm_down = _turned(options.lever_arm_m, attitude)
        altitude_m = pose.altitude_m - arm_down + options.altitude_offset_m
        per_lon, per_lat = metres_per_degree(pose.lat, np.nan_to_num(altitude_m))
        lon, lat = pose.lon + arm_east / per_lon, pose.lat + arm_north / per_lat
        depth = self.depth_m(*np.broadcast_arrays(lon, lat, altitude_m, east, north))
        slant = np.hypot(north, east)
        tilt_deg = np.where(
            no_tilt & (not options.stabilised), UNMEASURED_TILT_DEG, options.attitude_error_deg
        )
        heading_deg = np.where(no_heading, UNMEASURED_HEADING_DEG, options.heading_error_deg)
        receiver_m = np.nan_to_num(pose.error_m, nan=3.0)
        variance = (
            (receiver_m if options.position_error_m is None else options.position_error_m) ** 2
            + track.doubt_m**2
            + (depth * (1 + slant**2)) ** 2 * (np.radians(tilt_deg) ** 2 + focal_px**-2)
            + (depth * slant * np.radians(heading_deg)) ** 2
            + (slant * options.height_error_m) ** 2
            + (np.hypot(*track.velocity(time_s)) * (options.time_error_s + time_error_s)) ** 2
        )
        lon, lat = lon + east * depth / per_lon, lat + north * depth / per_lat
        return Places(lon, lat, np.sqrt(variance))

    def depth_m(self, *rays: Array) -> Array:
        if self._terrain:
            return self._terrain.depth_m(*(each.ravel() for each in rays)).reshape(rays[0].shape)
        if self.options.height_m:
            return np.full(rays[0].shape, self.options.height_m + self.options.altitude_offset_m)
        depth = rays[2] - self.options.ground_m
        return np.where(depth > 0, depth, np.nan)


Triple = tuple[Array | float, Array | float, Array | float]


def _turned(vector: Triple, degrees: Triple) -> tuple[Array, Array, Array]:
    """From a body's axes to those that its roll, pitch and heading are measured in."""
    (x, y, z), (roll, pitch, heading) = vector, map(np.radians, degrees)
    y, z = y * np.cos(roll) - z * np.sin(roll), y * np.sin(roll) + z * np.cos(roll)
    x, z = x * np.cos(pitch) + z * np.sin(pitch), z * np.cos(pitch) - x * np.sin(pitch)
    x, y = x * np.cos(heading) - y * np.sin(heading), x * np.sin(heading) + y * np.cos(heading)
    return np.asarray(x), np.asarray(y), np.asarray(z)
