"""Made-up but plausible reflectance spectra, as functions of wavelength in nm."""

import numpy as np

from prismd.messages import Array


def edge(nm: Array, centre: float, width: float) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh((nm - centre) / width))


def bump(nm: Array, centre: float, width: float) -> Array:
    return np.asarray(np.exp(-0.5 * ((nm - centre) / width) ** 2))


def vegetation(nm: Array, vigour: float = 1.0) -> Array:
    """The green peak, the red edge, which moves with `vigour`, and the water dip."""
    visible = 0.07 - 0.035 * vigour + 0.06 * bump(nm, 552, 32)
    infrared = (0.25 + 0.2 * vigour) * edge(nm, 708 + 14 * vigour, 24)
    return np.asarray(visible + infrared - 0.05 * vigour * bump(nm, 970, 28))


def soil(nm: Array, iron: float = 0.5) -> Array:
    slope = 0.07 + 0.2 * (nm - 400) / 600
    return np.asarray(slope + iron * (0.07 * edge(nm, 570, 45) - 0.04 * bump(nm, 890, 70)))


def straw(nm: Array) -> Array:
    return 0.08 + 0.22 * edge(nm, 580, 130) + 0.08 * edge(nm, 760, 90) - 0.02 * bump(nm, 678, 14)


def green_plastic(nm: Array) -> Array:
    """Like grass to the eye, but its pigment absorbs elsewhere and its red edge comes late."""
    visible = 0.05 + 0.07 * bump(nm, 530, 30) - 0.015 * bump(nm, 640, 25)
    return visible + 0.27 * edge(nm, 775, 34) - 0.04 * bump(nm, 930, 12)


def ground(nm: Array) -> Array:
    """(12, bands): weak and lush grass, two soils, straw and green plastic, in sun and in shade."""
    plants, soils = [vegetation(nm, 0.4), vegetation(nm)], [soil(nm, 0.1), soil(nm, 1.0)]
    sunlit = np.array([*plants, *soils, straw(nm), green_plastic(nm)])
    return np.concatenate([sunlit, sunlit * skylight(nm)])


def ground_shares(cover: Array, vigour: Array, iron: Array, dry: Array) -> Array:
    """(6, samples): how much of each of `ground`'s materials, from four fields of 0 to 1."""
    green, bare = cover * (1 - 0.4 * dry), 1 - cover
    mix = [green * (1 - vigour), green * vigour, bare * (1 - iron), bare * iron]
    return np.array([*mix, cover * 0.4 * dry, 0 * cover])


def skylight(nm: Array) -> Array:
    """The share of daylight that reaches a shadow, which is mostly blue."""
    return np.asarray(0.12 + 0.3 * (400 / nm) ** 3)
