"""How much light comes back from each kind of object, and how large it looks.

Equation numbers are those of the paper cited in docs/methods.md. Arrays of two hold 808 nm, then
905 nm. The constants are effective values, chosen so that the spots resemble the paper's.
"""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from prismd.messages import Array

BANDS_NM = np.array([808.0, 905.0])
PIXEL_RAD = 40e-6
RECEIVER_M = 0.06
PSF_PX = np.array([1.05, 1.15])
"""The standard deviation of each camera's point spread."""
EXCESS_PER_KM = np.array([0.155, 0.0])
"""Extinction beyond the aerosol's, fitted to the paper's false targets at 2,100 m."""
USUAL_VISIBILITY_KM = 18.0
USABLE_COUNTS = 15.0
"""A kind whose usual peak at 905 nm is weaker gives no usable echo, and is not set out."""

Shape = Literal["disc", "ring", "triangle", "strip", "square"]


@dataclass(frozen=True)
class Specimen:
    label: str
    shape: Shape
    size_m: float
    reflectance: float
    """At 905 nm."""
    colour: float = 0.0
    """lg of the reflectance at 905 nm over that at 808 nm."""
    divergence_rad: float = 3e-3
    """The return's half-angle when in focus, θ0."""
    defocus: tuple[float, float] | None = None
    """A lens's Δf / z_R in each band."""
    glow: float = 0.0
    """The object's own light, as a share of its return."""

    def varied(self, rng: np.random.Generator) -> Self:
        """Another object of this kind."""
        focus = rng.lognormal(0, 0.05)
        return replace(
            self,
            size_m=self.size_m * rng.lognormal(0, 0.04),
            reflectance=self.reflectance * 10 ** rng.normal(0, 0.025),
            colour=self.colour + rng.normal(0, 0.01),
            defocus=self.defocus and (self.defocus[0] * focus, self.defocus[1] * focus),
        )

    def caught(self, range_m: float) -> Array:
        """The share of the return that enters the receiver.

        Far away this is equation 1's A_r / (Ω_c R²), with Ω_c from equation 3. Close by, a narrow
        return fits inside the receiver whatever its defocus, and the share tends to 1.
        """
        half_angle = self.divergence_rad * np.hypot(1, self.defocus or (0, 0))
        return np.asarray(1 / (1 + (2 * half_angle * range_m / RECEIVER_M) ** 2))

    def power(self, range_m: float, visibility_km: float) -> Array:
        """Equation 5, without the system's constant."""
        area = self.size_m**2 * outline(self.shape, 0).mean()
        reflectance = self.reflectance * 10 ** np.array([-self.colour, 0])
        lit = transmittance(range_m, visibility_km) ** 2 / range_m**2
        return np.asarray(lit * reflectance * area * self.caught(range_m))

    def size_px(self, range_m: float) -> Array:
        """Of a lens, only the part of the pupil whose rays reach the receiver is seen to glow."""
        seen = np.sqrt(self.caught(range_m)) if self.defocus else np.ones(2)
        return np.asarray(self.size_m * seen / (range_m * PIXEL_RAD))

    def usual_peak(self, range_m: float) -> float:
        """Roughly the power in the brightest pixel at 905 nm."""
        area_px = self.size_px(range_m)[1] ** 2 * outline(self.shape, 0).mean()
        spread_px = np.hypot(area_px, 2 * np.pi * PSF_PX[1] ** 2)
        return float(self.power(range_m, USUAL_VISIBILITY_KM)[1] / spread_px)


KINDS = (
    Specimen("telescope", "disc", 0.042, 1.4e-3, 0.03, 110e-6, (1.65, 0.3)),
    Specimen("telescope-30mm", "disc", 0.030, 1.0e-3, 0.0, 210e-6, (1.2, 0.3)),
    Specimen("telescope-50mm", "disc", 0.050, 5.5e-3, 0.0, 180e-6, (2.9, 0.4)),
    Specimen("sign-60", "disc", 0.070, 0.85, 0.08),
    Specimen("sign-15", "disc", 0.042, 0.12, 0.0),
    Specimen("sign-triangle", "triangle", 0.080, 0.90, -0.08),
    Specimen("torch", "ring", 0.036, 0.15, 0.09, glow=0.1),
    Specimen("reflector", "square", 0.060, 0.42, -0.08),
    Specimen("number-plate", "strip", 0.090, 0.60, 0.05),
    Specimen("lamp", "ring", 0.060, 0.22, 0.04, glow=0.25),
)
"""Three optics, then seven false targets."""
LABELS = tuple(kind.label for kind in KINDS)
OPTICS = tuple(kind.label for kind in KINDS if kind.defocus)


def transmittance(range_m: float, visibility_km: float) -> Array:
    """One way, by Kruse's law for the aerosol."""
    per_km = 3.91 / visibility_km * (BANDS_NM / 550) ** -1.3 + EXCESS_PER_KM
    return np.asarray(np.exp(-per_km * range_m / 1_000))


def gain(range_m: float) -> float:
    """Counts per unit of power.

    Returns fall 200,000-fold from 100 to 2,100 m, so the rig is set for each range: the large
    round sign then peaks at 900 counts (far past saturation) close by, and at 200 far away.
    """
    return float(900 * (100 / range_m) ** 0.5 / KINDS[3].usual_peak(range_m))


def usable(range_m: float) -> list[Specimen]:
    return [kind for kind in KINDS if kind.usual_peak(range_m) * gain(range_m) >= USABLE_COUNTS]


def scintillation(range_m: float, turbulence: float, rng: np.random.Generator) -> Array:
    """One pulse's log-normal fading: the beam's wander, and a part that grows as R^(11/12).

    The bands share all of the first and 90% of the second's variance.
    """
    spread = 0.1 * turbulence * (range_m / 2_100) ** (11 / 12)
    air = spread * (0.9**0.5 * rng.normal() + 0.1**0.5 * rng.normal(size=2))
    return np.asarray(10 ** (rng.normal(0, 0.08) + air))


GRID = np.linspace(-0.5, 0.5, 25)
"""Where an outline is sampled, as shares of the object's size."""


def outline(shape: Shape, angle_rad: float) -> Array:
    """1 where the object reflects, on `GRID` × `GRID`."""
    turned = (GRID + 1j * GRID[:, None]) * np.exp(1j * angle_rad)
    x, y, radius = turned.real, turned.imag, abs(turned)
    inside = {
        "disc": radius <= 0.5,
        "ring": (radius <= 0.5) & (radius >= 0.2),
        "triangle": (y <= 0.25) & (abs(x) * 3**0.5 <= y + 0.5),
        "strip": (abs(x) <= 0.46) & (abs(y) <= 0.15),
        "square": (abs(x) <= 0.35) & (abs(y) <= 0.35),
    }
    return np.asarray(inside[shape], float)
