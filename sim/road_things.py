"""What stands and moves along the simulated road, as solids about a point on the ground."""

import numpy as np
from numpy.random import Generator

from prismd.sim.road_optics import Solid

Size = tuple[float, float, float]
Surface = tuple[float, float, float]
"""Albedo, gloss and grain."""

GLASS, RUBBER, SKIN = (0.02, 1.0, 0.0), (0.03, 0.1, 0.1), (0.3, 0.4, 0.05)
SIDES = (-1, 1)


def _box(centre: Size, half: Size, surface: Surface, bulge: float = 0.0) -> Solid:
    return Solid(*centre, *half, 0.0, bulge, *surface)


def _ball(centre: Size, half: Size, surface: Surface) -> Solid:
    return Solid(*centre, *half, 0.0, 1.0, *surface)


def _albedo(random: Generator) -> float:
    return float(np.exp(random.uniform(np.log(0.03), np.log(0.7))))


def car(random: Generator) -> list[Solid]:
    wide, long = random.uniform(0.82, 0.98), random.uniform(1.8, 2.5)
    waist, tall = random.uniform(0.8, 1.1), random.uniform(0.22, 0.36)
    cabin, paint = long * random.uniform(0.45, 0.75), (_albedo(random), 1.0, 0.02)
    corners = [(side * wide, end * long) for side in SIDES for end in SIDES]
    return [
        _box((0, waist / 2 + 0.12, 0), (wide, waist / 2 - 0.12, long), paint, 0.5),
        _box((0, waist + tall, -0.2), (wide - 0.1, tall, cabin), GLASS, 0.8),
        _box((0, waist + 2 * tall, -0.2), (wide - 0.11, 0.04, cabin - 0.02), paint, 0.4),
        *(_ball((x * 0.9, 0.33, z * 0.6), (0.17, 0.33, 0.33), RUBBER) for x, z in corners),
        *(_box((x * 0.7, waist - 0.2, z), (0.15, 0.06, 0.03), SKIN) for x, z in corners),
    ]


def person(random: Generator) -> list[Solid]:
    tall, stride = random.uniform(0.85, 1.08), random.uniform(-0.25, 0.25)
    coat, trousers = ((_albedo(random), random.uniform(0.15, 0.6), 0.1) for _ in range(2))
    return [
        _ball((0, 1.65 * tall, 0), (0.1, 0.12, 0.11), SKIN),
        _ball((0, 1.18 * tall, 0), (random.uniform(0.19, 0.26), 0.4 * tall, 0.16), coat),
        *(_ball((s * 0.26, 1.12 * tall, -s * stride / 2), (0.06, 0.35, 0.07), coat) for s in SIDES),
        *(
            _ball((s * 0.1, 0.48 * tall, s * stride), (0.1, 0.5 * tall, 0.1), trousers)
            for s in SIDES
        ),
    ]


def tree(random: Generator) -> list[Solid]:
    trunk, leaves = random.uniform(1.5, 3.5), (random.uniform(0.05, 0.2), 0.08, 0.7)
    crown = (
        _ball((x, trunk + 1 + y, z), (size, size * 1.2, size), leaves)
        for x, y, z, size in random.uniform((-1, -0.5, -1, 0.7), (1, 1.5, 1, 1.6), (3, 4))
    )
    return [_box((0, trunk / 2, 0), (0.14, trunk / 2, 0.14), (0.1, 0.05, 0.4), 0.9), *crown]


def shrub(random: Generator) -> list[Solid]:
    """As wide as a car, or as slim as a person."""
    wide, tall = np.exp(random.uniform(-1.4, 0.5)), random.uniform(0.5, 1.1)
    return [_ball((0, tall * 0.8, 0), (wide, tall, wide), (random.uniform(0.05, 0.3), 0.06, 0.6))]


def sign(random: Generator) -> list[Solid]:
    tall, metal = random.uniform(1.4, 3), (_albedo(random), 0.9, 0.02)
    size = random.uniform(0.12, 0.4)
    pole = _box((0, tall / 2, 0), (0.04, tall / 2, 0.04), metal, 0.9)
    return [pole, _ball((0, tall, 0), (size, size, 0.06), metal)]


def crate(random: Generator) -> list[Solid]:
    """A bin, a cabinet, a skip or a stretch of wall."""
    wide, tall, long = random.uniform((0.2, 0.4, 0.2), (1.0, 0.9, 1.8))
    surface = _albedo(random), random.uniform(0.05, 0.8), 0.2
    return [_box((0, tall, 0), (wide, tall, long), surface, 0.2)]


def house(random: Generator) -> list[Solid]:
    wide, tall, long = random.uniform((2.5, 2, 3), (4, 5, 6))
    panes = (
        _box((0, y, z), (wide + 0.03, 0.55, 0.5), GLASS)
        for y in np.arange(1.6, 2 * tall - 1, 2.8)
        for z in np.arange(1.2 - long, long - 0.8, 2.2)
    )
    door = _box((0, 1.1, 0), (random.uniform(0.5, 1.5), 0.9, long + 0.03), GLASS)
    return [_box((0, tall, 0), (wide, tall, long), (_albedo(random), 0.1, 0.15)), door, *panes]
