"""A road with cars and people, in clear weather or fog, as a polarisation camera sees it."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from pydantic import Field
from scipy.ndimage import find_objects

from prismd.messages import Array
from prismd.sim import road_things as things
from prismd.sim.road_optics import Setting, Solid, render
from prismd.sim.scene import Scene, Shot

NAMES = ("car", "person")
NEAR_M, FAR_M = 8.0, 42.0
FULL_WELL = 10_000
"""Electrons, as on the Sony IMX250MZR."""
READ_NOISE = 3.0
MIN_VISIBLE = 3e-4
"""An object is labelled if at least this share of the image shows it."""

Weather = Literal["clear", "fog"]


class Road(Scene):
    """Cars and people on a road, among trees, houses and street furniture."""

    kind: str = "road"
    weather: Weather = "clear"
    """Fog leaves 45 to 120 m of visibility, depending on the seed."""
    seed: int = Field(0, ge=0)
    """Chooses the road, its traffic and its light."""
    rows: int = Field(512, ge=64, le=4096, multiple_of=2)
    """Of the sensor."""
    columns: int = Field(640, ge=64, le=4096, multiple_of=2)
    """Of the sensor."""

    def build(self) -> "RoadView":
        view = RoadView(self)
        view.render(Shot())  # compiles the kernels
        return view


class Thing(NamedTuple):
    solids: list[Solid]
    x: float
    z: float
    yaw: float
    speed: float = 0.0
    """Along the road, in metres a second."""
    label: int = -1


class RoadView:
    def __init__(self, road: Road) -> None:
        self._seed, self._shape = road.seed, (road.rows, road.columns)
        random = np.random.default_rng(road.seed)
        self._setting = _setting(random, road)
        self._things = [*_traffic(random, self._setting), *_scenery(random, self._setting)]
        self._texture = _texture(random)
        self._brightness = random.uniform(0.45, 0.9)

    def render(self, shot: Shot) -> Array:
        return self.labelled(shot)[0]

    def range_m(self, shot: Shot) -> float | None:
        return None

    def labelled(self, shot: Shot) -> tuple[Array, Array]:
        """The image, and a row for each car and person: its visible x0, y0, x1, y1, and class."""
        parts = [self._at(thing, shot.time_s) for thing in self._things]
        stokes, seen = render(np.concatenate(parts), self._setting, self._texture, self._shape)
        labels = [thing.label for thing in self._things if thing.label >= 0]
        owners = np.repeat(np.arange(1, len(parts) + 1), [len(part) for part in parts])
        owners = np.append(np.where(owners <= len(labels), owners, 0), [0, 0])[seen]
        shown = np.bincount(owners.ravel(), minlength=len(labels) + 1)[1:] / owners.size
        truth = [
            (box[1].start, box[0].start, box[1].stop, box[0].stop, label)
            for box, label, share in zip(find_objects(owners), labels, shown, strict=False)
            if share >= MIN_VISIBLE
        ]
        return self._expose(stokes, shot), np.array(truth, float).reshape(-1, 5)

    def _at(self, thing: Thing, time_s: float) -> Array:
        """Its solids, a row each. What leaves one end of the road comes back at the other."""
        z = thing.z
        if thing.speed:
            z = NEAR_M + (z - NEAR_M + thing.speed * time_s) % (FAR_M - NEAR_M)
        solids, cos, sin = np.array(thing.solids, float), np.cos(thing.yaw), np.sin(thing.yaw)
        right, ahead = solids[:, 0], solids[:, 2]
        solids[:, 0], solids[:, 2] = cos * right + sin * ahead, cos * ahead - sin * right
        solids[:, :3] += thing.x, -self._setting.height_m, z
        solids[:, 6] = thing.yaw
        return solids

    def _expose(self, stokes: Array, shot: Shot) -> Array:
        """Through the lens and the analysers, with photon and read noise."""
        stokes = cv2.GaussianBlur(stokes, (5, 5), 0.8)
        light = stokes[..., 0].copy()
        for row, column in np.ndindex(2, 2):
            angle = shot.mosaic_deg[row][column] if shot.mosaic_deg else shot.analyser_deg
            if angle is not None:
                cells, twice = stokes[row::2, column::2], 2 * math.radians(angle)
                polarised = cells[..., 1] * math.cos(twice) + cells[..., 2] * math.sin(twice)
                light[row::2, column::2] += polarised
        electrons = light.clip(0) * (FULL_WELL * self._brightness * shot.exposure_us / 12_000)
        random = np.random.default_rng([self._seed, shot.camera, shot.frame])
        noise = random.standard_normal(self._shape, np.float32)
        electrons += noise * np.sqrt(electrons + READ_NOISE**2)
        counts = np.rint((electrons / FULL_WELL).clip(0, 1) * (2**shot.bits - 1))
        return np.asarray(counts, np.uint8 if shot.bits <= 8 else np.uint16)


def _setting(random: Generator, road: Road) -> Setting:
    """Draws the same numbers in any weather, so that a seed's road can be seen in both."""
    fog, uniform = road.weather == "fog", random.uniform
    sun = uniform((-1, 0.3, -1), (1, 1, 1))
    sun *= uniform(0, 0.8) * (not fog) / np.linalg.norm(sun)
    angle = uniform(0, 2 * math.pi)
    sky, air = uniform(0, 0.35) * (not fog), uniform(0.01, 0.08)
    return Setting(
        focal_px=road.columns * uniform(1.0, 1.4),
        horizon_row=road.rows * uniform(0.3, 0.5),
        height_m=uniform(1.4, 3.5),
        road_x=uniform(-2, 2),
        road_half_m=uniform(3.2, 4.5),
        road_albedo=uniform(0.06, 0.2),
        road_gloss=uniform(0.05, 0.4),
        verge_albedo=uniform(0.08, 0.3),
        sun=(sun[0], sun[1], sun[2]),
        sky_polarisation=(sky * math.cos(angle), sky * math.sin(angle)),
        air_polarisation=(air * math.cos(angle), air * math.sin(angle)),
        air_radiance=uniform(0.7, 1.0),
        extinction_per_m=3 / (uniform(45, 120) * (1 if fog else 100)),  # 5% is left at that range
    )


def _traffic(random: Generator, setting: Setting) -> Iterator[Thing]:
    uniform = random.uniform
    for side in things.SIDES:
        speed, start = side * uniform(2, 5), uniform(NEAR_M, FAR_M)
        for slot in random.permutation(4)[: random.integers(0, 3) + (side > 0)]:
            x = setting.road_x + side * setting.road_half_m / 2 + uniform(-0.4, 0.4)
            z, yaw = start + slot * (FAR_M - NEAR_M) / 4, random.normal((side < 0) * math.pi, 0.2)
            yield Thing(things.car(random), x, z, yaw, speed, label=0)
        for _ in range(random.integers(0, 4)):
            x = setting.road_x + side * (setting.road_half_m + uniform(-0.3, 2.5))
            z, yaw, pace = uniform(NEAR_M, FAR_M), uniform(0, 2 * math.pi), uniform(-1.5, 1.5)
            yield Thing(things.person(random), x, z, yaw, pace, label=1)


def _scenery(random: Generator, setting: Setting) -> Iterator[Thing]:
    kinds = [  # each with its greatest number, and its distance from the road's edge
        (things.tree, 14, (2, 14)),
        (things.shrub, 12, (1.5, 9)),
        (things.sign, 5, (0.3, 2)),
        (things.crate, 5, (1.5, 5)),
        (things.house, 6, (8, 14)),
    ]
    for make, most, aside in kinds:
        for _ in range(random.integers(1, most + 1)):
            offset = random.choice(things.SIDES) * (setting.road_half_m + random.uniform(*aside))
            z, yaw = random.uniform(12, 75), random.normal(0, 0.15)
            yield Thing(make(random), setting.road_x + offset, z, yaw)


def _texture(random: Generator) -> Array:
    """Noise at several scales, which tiles, with unit variance."""
    frequency = np.hypot(np.fft.fftfreq(128)[:, None], np.fft.rfftfreq(128))
    noise = np.fft.irfft2(np.fft.rfft2(random.standard_normal((128, 128))) / (frequency + 0.03))
    return np.asarray(noise / noise.std())
