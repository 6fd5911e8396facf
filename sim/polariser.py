"""The `sim-polariser` scene: an evenly lit sheet of polariser, as used for calibration."""

from typing import Annotated

import numpy as np
from pydantic import Field

from prismd.messages import Array
from prismd.sim.scene import Scene, Shot, View

Side = Annotated[int, Field(ge=2, le=4_096)]


class Polariser(Scene):
    """Even light. Fully polarised, it gives 80% of full scale in 10 ms at a parallel analyser."""

    kind: str = "sim-polariser"
    angle_deg: float = Field(90, ge=-360, le=360)
    dolp: float = Field(1, ge=0, le=1)
    """With 0 it is an integrating sphere, as `prismd calibrate-camera` needs."""
    size: tuple[Side, Side] = (64, 64)
    """Rows and columns."""
    noise: float = Field(0.002, ge=0, le=0.1)
    """As a share of full scale."""

    def build(self) -> View:
        return self

    def render(self, shot: Shot) -> Array:
        angles = np.array(shot.mosaic_deg or [[shot.analyser_deg]], float)
        first = angles if shot.analyser_deg is None else shot.analyser_deg  # before any mosaic
        passed = 0.5 + self.dolp * (np.cos(np.radians(first - self.angle_deg)) ** 2 - 0.5)
        passed = np.nan_to_num(passed * np.cos(np.radians(angles - first)) ** 2, nan=0.5)
        light = 0.8 * shot.exposure_us / 10_000 * np.tile(passed, self.size)
        noise = np.random.default_rng(shot.frame).normal(0, self.noise, self.size)
        return np.asarray((light[: self.size[0], : self.size[1]] + noise) * (2**shot.bits - 1))

    def range_m(self, shot: Shot) -> float:
        return 1.0
