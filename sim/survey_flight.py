"""The flight of a simulated survey: parallel passes over flat ground, in rough air.

Positions are metres north, east and down from a point on the ground. The rotations are SciPy's
and the geodesy is PROJ's, so that nothing is shared with the georeferencing that this tests.
"""

from dataclasses import dataclass

import numpy as np
from pyproj import Transformer
from scipy.spatial.transform import Rotation

from prismd.messages import Array

ORIGIN = 19.42, 44.77, 250.0
"""Longitude, latitude and elevation."""
HEIGHT_M, PIXEL_M, RATE_HZ = 30.0, 0.02, 350.0
FOCAL_PX = HEIGHT_M / PIXEL_M
BORESIGHT_DEG, LEVER_ARM_M = (0.8, -0.5, 1.2), (0.12, -0.05, 0.25)
OVERLAP, TURN_S = 0.35, 12.0
COURSE_DEG = 352.0
"""So close to north that the heading swings through 360°."""


def lon_lat_altitude(north_east_down: Array) -> Array:
    lon, lat, height = ORIGIN
    local = f"+proj=topocentric +ellps=WGS84 +lon_0={lon} +lat_0={lat} +h_0={height}"
    steps = f"+proj=pipeline +step +inv {local} +step +inv +proj=cart +ellps=WGS84"
    north, east, down = north_east_down.T
    return np.column_stack(Transformer.from_pipeline(steps).transform(east, north, -down))


def from_field(along: Array, across: Array) -> Array:
    """(n, 3) points on the ground, from metres along the first pass and to its right."""
    flat = np.column_stack([along, across, np.zeros_like(along)])
    return np.asarray(Rotation.from_euler("z", COURSE_DEG, degrees=True).apply(flat))


@dataclass(frozen=True)
class Pass:
    """Every other one is flown back. Time counts in line periods from its first line's start."""

    number: int
    lines: int
    samples: int

    @property
    def start_s(self) -> float:
        return self.number * (self.lines / RATE_HZ + TURN_S)

    def aircraft(self, time: Array) -> tuple[Array, Array]:
        """The antenna's position, and roll, pitch and heading in degrees."""
        back, swath_m = self.number % 2, self.samples * PIXEL_M
        waves = np.sin(
            time[:, None] / RATE_HZ * [2.9, 2.3, 1.7, 1.1] + 2.0 * self.number + np.arange(4)
        )
        along = (self.lines - time if back else time) * PIXEL_M
        position = from_field(along, np.full_like(along, self.number * swath_m * (1 - OVERLAP)))
        position[:, 2] = 0.4 * waves[:, 3] - HEIGHT_M
        roll_deg = np.degrees(0.08 * swath_m / HEIGHT_M) * waves[:, 0] - BORESIGHT_DEG[0]
        heading_deg = COURSE_DEG + 180 * back + 5 + 6 * waves[:, 2]
        return position, np.column_stack([roll_deg, 0.5 + 0.7 * waves[:, 1], heading_deg % 360])

    def camera(self, time: Array) -> tuple[Array, Array]:
        """Its position, and the matrices that turn its forward, right and down to the ground's."""
        position, angles = self.aircraft(time)
        body = Rotation.from_euler("ZYX", angles[:, ::-1], degrees=True)
        mount = Rotation.from_euler("ZYX", BORESIGHT_DEG[::-1], degrees=True)
        return position + body.apply(LEVER_ARM_M), (body * mount).as_matrix()

    def ground(self, time: Array, x: Array) -> Array:
        """(times, samples, 3): where these samples look."""
        position, turn = self.camera(time)
        right, down = turn[:, None, :, 1], turn[:, None, :, 2]
        rays = right * (x - self.samples / 2)[:, None] + down * FOCAL_PX
        return np.asarray(position[:, None] - rays * position[:, None, 2:] / rays[..., 2:])

    def sightings(self, points: Array) -> Array:
        """(n, 4): each point's sample and time, and the pixels there to a metre across and along.

        NaN where this pass never sweeps it.
        """
        position, turn = self.camera(np.arange(self.lines + 1.0))
        found = np.full((len(points), 4), np.nan)
        aside = (points - position[0]) @ from_field(np.zeros(1), np.ones(1))[0]
        for near in np.flatnonzero(abs(aside) < self.samples * PIXEL_M):
            row, point = found[near], points[near]
            forward, right, down = np.einsum("ti,tij->jt", point - position, turn)
            for y in np.flatnonzero((forward[:-1] > 0) & (forward[1:] <= 0))[:1]:
                step = forward[y] - forward[y + 1]
                share = forward[y] / step
                x = FOCAL_PX * np.interp(share, [0, 1], right[y : y + 2] / down[y : y + 2])
                row[:] = x + self.samples / 2, y + share, FOCAL_PX / down[y], 1 / step
        return found
