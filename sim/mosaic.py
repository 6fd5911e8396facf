"""The pixels of a simulated polarisation camera, with their colours and their errors."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from prismd.messages import Array
from prismd.pipeline.polarimetry.colour import Bayer
from prismd.settings import Settings
from prismd.sim.scene import Shot, View

COLOURS = {"R": (620.0, 0.7), "G": (540.0, 1.0), "B": (460.0, 0.5)}
"""Each filter's wavelength in nm, and its sensitivity."""


class Mosaic(Settings):
    """Errors are standard deviations from pixel to pixel."""

    bayer: Bayer | None = None
    gain_error: float = Field(0.02, ge=0, le=0.2)
    angle_error_deg: float = Field(1, ge=0, le=10)
    extinction_ratio: float = Field(100, ge=5)
    """The median pixel's. It varies by a third."""
    dark_error: float = Field(0, ge=0, le=1_000)
    """In counts, around the camera's `black_level`."""
    seed: int = Field(0, ge=0)


class MosaicView:
    def __init__(self, mosaic: Mosaic, view: View, shape: tuple[int, int]) -> None:
        gain, angle, leak, dark = np.random.default_rng(mosaic.seed).normal(size=(4, *shape))
        self._view, self.range_m, self.dark = view, view.range_m, mosaic.dark_error * dark
        twice, leak = np.deg2rad(2 * mosaic.angle_error_deg * angle), np.exp(leak / 3)
        contrast = (mosaic.extinction_ratio - leak) / (mosaic.extinction_ratio + leak)
        own, turned = contrast * np.cos(twice), contrast * np.sin(twice)
        # A real analyser is a weighted sum of ideal ones, at its angle and 45° and 90° beyond.
        weights = np.array([(1 + own - turned) / 2, turned, (1 - own - turned) / 2])
        self._weights: dict[float | None, Array] = {None: weights * (1 + mosaic.gain_error * gain)}
        if mosaic.bayer:
            y, x = np.indices(shape) // 2 % 2
            letters = np.array([*mosaic.bayer])[2 * y + x]
            self._weights = {
                nm: self._weights[None] * share * (letters == letter)
                for letter, (nm, share) in COLOURS.items()
            }

    def render(self, shot: Shot) -> Array:
        counts = np.zeros(self.dark.shape)
        for nm, weights in self._weights.items():
            filtered = replace(shot, wavelength_nm=shot.wavelength_nm or nm)
            for turn, weight in zip((0, 45, 90), weights, strict=True):
                top, bottom = ((a + turn, b + turn) for a, b in shot.mosaic_deg or ())
                counts += weight * self._view.render(replace(filtered, mosaic_deg=(top, bottom)))
        return counts
