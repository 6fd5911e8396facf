"""One sighting's pictures, and its spectrum against the target and the ground."""

from typing import NamedTuple

import numpy as np

from prismd.formats.cube import Cube
from prismd.messages import Array, Detection
from prismd.render.colours import INFERNO, colour_mapped, data_url, false_colour, percentiles
from prismd.survey.files import File
from prismd.survey.findings import Findings, read_colours, read_scores

SIDE = 25
LEVELS, BLUENESS = np.geomspace(1, 0.08, 24), np.linspace(0, 2.5, 6)
"""Shade passes a share of the light, times (550 nm / λ) to the power of blueness × (1 − share)."""


class Card(NamedTuple):
    colour: str
    score: str
    """Pictures with the sighting in their middle."""
    axis: Array
    unit: str
    spectra: dict[str, Array]
    light: float
    """The share of full light in which the target is drawn."""


class Cards:
    def __init__(self, cube: Cube | None, file: File, found: Findings) -> None:
        """Without the cube there are no spectra."""
        self._cube, self._found, self._used = cube, found, np.array(found.used_bands)
        self._colours, self._scores = read_colours(file.folder), read_scores(file.folder)
        some = self._colours[:: 1 + len(self._colours) // 64, ::5].mean(2)
        self._sunlit = float(np.percentile(np.append(some[np.isfinite(some)], 0), 75))

    def of(self, seen: Detection) -> Card:
        found, x, y = self._found, int(seen.x), int(seen.y)
        plane = found.labels.index(seen.label) if seen.label in found.labels else 0
        colours, scores = _around(self._colours, x, y), _around(self._scores[..., plane], x, y)
        colour = data_url(false_colour(colours, percentiles(colours, 0, 100)))
        score = data_url(colour_mapped(scores, *percentiles(scores, 50, 100), INFERNO))
        if not self._cube:
            return Card(colour, score, np.zeros(0), "", {}, 1)
        nm = self._cube.sensor.wavelength_nm
        pixel, ground = self._spectra(self._cube, x, y)
        spectra, light = {"ground": ground, "pixel": pixel}, 1.0
        axis = np.array(nm or range(1, len(pixel) + 1))
        if plane < len(found.targets) and (seen.label != "anomaly" or len(found.targets) == 1):
            darkest = percentiles(colours.mean(2), 50, 100)[0] / max(self._sunlit, 1e-20) / 2
            blue = 550 / axis if nm else np.ones(len(axis))
            target = np.array(found.targets[plane])
            spectra["target"], light = _lit(target, pixel, ground, blue, darkest)
        return Card(colour, score, axis, "nm" if nm else "(band)", spectra, light)

    def _spectra(self, cube: Cube, x: int, y: int) -> Array:
        """The pixel's, and the median of the examined ground nearby; NaN in bands not used."""
        data, columns = cube.data, slice(max(x - SIDE // 2, 0), x + SIDE // 2 + 1, 3)
        rows = dict.fromkeys(np.clip([y, y - 6, y + 6], 0, data.shape[0] - 1).tolist())
        lines = [data[row : row + 1][0] for row in rows]
        near = np.vstack([line[columns] for line in lines])
        near = near[np.isfinite(self._scores[[*rows], columns, 0]).ravel()]
        pixel, spectra = lines[0][x], np.full((2, data.shape[2]), np.nan)
        ground = np.median(near, 0) if len(near) else pixel
        spectra[:, self._used] = pixel[self._used], ground[self._used]
        return np.asarray(spectra / cube.sensor.scale)


def _around(values: Array, x: int, y: int) -> Array:
    """`SIDE` rows and columns with this pixel in the middle, and NaN beyond the edges."""
    rows, columns = np.arange(SIDE) - SIDE // 2 + np.c_[[y, x]]
    own_rows, own_columns = rows.clip(0, len(values) - 1), columns.clip(0, values.shape[1] - 1)
    near = values[own_rows[:, None], own_columns]
    near[rows != own_rows] = near[:, columns != own_columns] = np.nan
    return np.asarray(near)


def _lit(
    target: Array, pixel: Array, ground: Array, blue: Array, darkest: float
) -> tuple[Array, float]:
    """The target in the shade that best explains the pixel, as a mixture of it and the ground.
    That is no deeper than the surroundings allow, and must explain clearly more than full light."""
    levels = LEVELS[: max(np.sum(darkest <= LEVELS), 1), None, None]
    lit = (target * levels * blue ** (BLUENESS[:, None] * (1 - levels))).reshape(-1, len(target))
    own, seen = np.nan_to_num(lit - ground), np.nan_to_num(pixel - ground)
    fills = (own @ seen / (own**2).sum(1).clip(1e-30)).clip(0, 1)
    misses = ((seen - fills[:, None] * own) ** 2).sum(1)
    best = int(misses.argmin()) if misses.min() < misses[0] / 2 else 0
    return lit[best], float(LEVELS[best // len(BLUENESS)])
