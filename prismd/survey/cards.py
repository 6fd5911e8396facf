"""One sighting's pictures, and its spectrum against the target and the ground."""

from typing import NamedTuple

import numpy as np

from prismd.formats.cube import Cube
from prismd.messages import Array, Detection
from prismd.render.cubes import CloseUp, close_up
from prismd.survey.files import File
from prismd.survey.findings import Findings, read_colours, read_scores

LEVELS, BLUENESS = np.geomspace(1, 0.08, 24), np.linspace(0, 2.5, 6)
"""Shade passes a share of the light, times (550 nm / λ) to the power of blueness × (1 − share)."""


class Card(NamedTuple):
    view: CloseUp
    axis: Array
    unit: str
    spectra: dict[str, Array]
    light: float
    """The share of full light in which the target is drawn."""


class Cards:
    def __init__(self, cube: Cube, file: File, found: Findings) -> None:
        self._cube, self._found, self._scores = cube, found, read_scores(file.folder)
        colours = read_colours(file.folder)
        some = colours[:: 1 + len(colours) // 64, ::5].mean(2)
        self._sunlit = float(np.percentile(np.append(some[np.isfinite(some)], 0), 75))

    def of(self, seen: Detection) -> Card:
        found, nm, used = (
            self._found,
            self._cube.sensor.wavelength_nm,
            np.array(self._found.used_bands),
        )
        plane = found.labels.index(seen.label) if seen.label in found.labels else 0
        view = close_up(self._cube, used, self._scores[..., plane], seen)
        spectra, light = {"ground": view.surroundings, "pixel": view.spectrum}, 1.0
        axis = np.array(nm or range(1, len(view.spectrum) + 1))
        if plane < len(found.targets) and (seen.label != "anomaly" or len(found.targets) == 1):
            darkest = view.brightness / max(self._sunlit, 1e-20) / 2
            target = np.array(found.targets[plane])
            spectra["target"], light = _lit(
                target, view, 550 / axis if nm else 1 + 0 * axis, darkest
            )
        return Card(view, axis, "nm" if nm else "(band)", spectra, light)


def _lit(target: Array, view: CloseUp, blue: Array, darkest: float) -> tuple[Array, float]:
    """The target in the shade that best explains the pixel, as a mixture of it and the ground.
    That is no deeper than the surroundings allow, and must explain clearly more than full light."""
    levels = LEVELS[: max(np.sum(darkest <= LEVELS), 1), None, None]
    lit = (target * levels * blue ** (BLUENESS[:, None] * (1 - levels))).reshape(-1, len(target))
    own, seen = (
        np.nan_to_num(lit - view.surroundings),
        np.nan_to_num(view.spectrum - view.surroundings),
    )
    fills = (own @ seen / (own**2).sum(1).clip(1e-30)).clip(0, 1)
    misses = ((seen - fills[:, None] * own) ** 2).sum(1)
    best = int(misses.argmin()) if misses.min() < misses[0] / 2 else 0
    return lit[best], float(LEVELS[best // len(BLUENESS)])
