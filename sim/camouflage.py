"""Three camouflage materials and the ground that they imitate, from 450 to 700 nm.

A surface sends back diffuse light, which is coloured and unpolarised, and a Fresnel reflection,
which is white and polarised across the plane of incidence.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from prismd.messages import Array
from prismd.sim import materials
from prismd.sim.materials import bump, edge

INCIDENCE_DEG = 38.0
"""Half the angle between the sun and the camera."""
POLARISED_DEG = 20.0
"""The angle of polarisation of a level surface's reflection."""


@dataclass(frozen=True)
class Surface:
    diffuse: Callable[[Array], Array]
    gloss: float
    """The mean reflectance of its Fresnel reflection."""
    roughness_deg: float
    """How far the angle of polarisation wanders from facet to facet."""
    depolarised: float = 0.0
    """The share of the reflection's polarisation that texture finer than a pixel removes."""


def fresnel_dolp(incidence_deg: Array | float, index: float = 1.5) -> Array:
    """(Rs − Rp) / (Rs + Rp) of a dielectric."""
    incidence = np.deg2rad(incidence_deg)
    refraction = np.arcsin(np.sin(incidence) / index)
    ratio = (np.cos(incidence + refraction) / np.cos(incidence - refraction)) ** 2
    return np.asarray((1 - ratio) / (1 + ratio))


def _netting(nm: Array) -> Array:
    """Dyed to match a leaf, but bluer, and with a weaker rise towards the red edge."""
    return 0.044 + 0.047 * bump(nm, 546, 37) + 0.012 * bump(nm, 470, 28) + 0.2 * edge(nm, 722, 28)


def _cloth(nm: Array) -> Array:
    """Olive, like grass that has begun to dry, with a yellow dye that takes out the blue."""
    return 0.028 + 0.07 * bump(nm, 548, 30) + 0.05 * edge(nm, 590, 50) + 0.1 * edge(nm, 715, 34)


def _paint(nm: Array) -> Array:
    """Chromium oxide green, which rises in the red too."""
    return 0.034 + 0.062 * bump(nm, 541, 29) + 0.012 * bump(nm, 620, 30) + 0.2 * edge(nm, 718, 26)


TARGETS = {
    "netting": Surface(_netting, 0.016, 14, 0.35),
    "cloth": Surface(_cloth, 0.016, 12, 0.2),
    "paint": Surface(_paint, 0.028, 7),
}
LUSH = Surface(lambda nm: materials.vegetation(nm, 1.0), 0.012, 35, 0.2)
WEAK = Surface(lambda nm: materials.vegetation(nm, 0.35), 0.012, 35, 0.2)
STRAW = Surface(lambda nm: 0.7 * materials.straw(nm), 0.012, 35, 0.4)
SOIL = Surface(lambda nm: 0.7 * materials.soil(nm), 0.004, 40, 0.6)
STONE = Surface(lambda nm: 0.1 + 0.03 * edge(nm, 560, 120), 0.016, 15, 0.3)


def laboratory(surface: Surface, nm: Array) -> tuple[Array, Array, Array]:
    """S0, S1 and S2, as reflectance, of a clean and level sample in direct light."""
    polarised = surface.gloss * (1 - surface.depolarised) * fresnel_dolp(INCIDENCE_DEG)
    twice = np.deg2rad(2 * POLARISED_DEG) + 0 * nm
    return surface.diffuse(nm) + surface.gloss, polarised * np.cos(twice), polarised * np.sin(twice)
