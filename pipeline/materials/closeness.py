"""How close each surface of a scene is to a target, on a scale that no other surface affects.

    closeness = 1 − ‖x − d‖ / ‖μ − d‖,   with ‖v‖² = vᵀ(E + N)⁻¹v

x holds a pixel's log reflectance in each band, in which shade is a mere offset, and its DoLP, which
does not depend on how the camera is turned; both are averaged over its surface. d is the target's,
and μ is the background's mean, without what is nearer to d than to μ. E is the covariance of how
an object may differ from its prior, and N that of the scene's texture. It is 1 at d and 0 at μ.

The covariance of the whole scene would forgive any difference that lies between its objects: among
red things, an orange one would be close to a green target.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from prismd.messages import Array
from prismd.pipeline.compute.workers import in_parallel
from prismd.pipeline.materials.smoothing import smoothed

BRIGHTNESS_ERROR, GLOSS_ERROR = 0.25, 0.4
"""Relative errors of the prior: of all bands together, and of DoLP."""
DOLP_ERROR = 0.035
MIXED_SHARE = 0.11
"""How much of the background an object's pixels usually hold."""
SHADE_STEP, COLOUR_STEP, POLARISATION_STEP = 0.1, 0.01, 0.025
"""Differences between neighbours that are no edge, however clean the scene."""
TEXTURE_PX, TEXTURE_WEIGHT = 4, 6.0
"""N is this multiple of the covariance of differences over this distance."""
HOLE_PX = 7
"""Narrower glints, cracks and blades of grass count as the object around them."""
FLOOR = 0.03
"""The share of the scene's mean level that is added before the logarithm, to calm dark noise."""
MIN_SEPARATION = 1.0
"""A target that is fewer standard deviations from the background can't be looked for."""
SAMPLE = 16_384
TRIMS = 3


class Surfaces:
    """One scene, as the images (bands…, P1, P2, DoLP), binned so that `size_px` is 4 to 7 px."""

    def __init__(self, images: Sequence[Array], size_px: int) -> None:
        self._shape = images[0].shape
        self.bin = max(min(size_px // 4, *self._shape), 1)
        small = np.array([*in_parallel(self._binned, images[:-1])])
        bands, valid = small[:-2], np.isfinite(small).all(0)
        self._sample = _sample_of(valid)
        levels = bands.reshape(len(bands), -1)[:, self._sample].astype(float)
        self._floor = np.float32(FLOOR * max(levels.sum() / max(levels.size, 1), 1e-20))
        np.log(np.add(bands.clip(0, out=bands), self._floor, out=bands), out=bands)
        np.copyto(small, 0, where=~valid)
        steps = _covariance(SHADE_STEP, COLOUR_STEP, len(bands), [POLARISATION_STEP] * 2)
        root = np.linalg.cholesky(steps + _texture(small, valid, 1)).astype(np.float32)
        small = np.tensordot(root, smoothed(np.tensordot(np.linalg.inv(root), small, 1), valid), 1)
        # Not cv2.magnitude, whose last bit depends on where its output lies in memory.
        small[-2] = np.sqrt(small[-2] ** 2 + small[-1] ** 2)
        self._features = small[:-1]
        self._texture = TEXTURE_WEIGHT * _texture(self._features, valid, TEXTURE_PX)
        np.copyto(self._features, np.nan, where=~valid)

    def closeness(self, target: Array, max_colour_error: float) -> tuple[Array, float] | None:
        """A binned map and the spread that texture gives it, or None if the target can't show."""
        bands, pixels = len(target) - 3, self._features.reshape(len(self._features), -1)
        if len(self._sample) <= 4 * bands:
            return None
        wanted = np.r_[np.log(target[:-3].clip(0) + self._floor), np.hypot(*target[-3:-1])]
        gloss = np.hypot(DOLP_ERROR, GLOSS_ERROR * wanted[-1])
        colour = MIXED_SHARE * max_colour_error * np.sqrt(bands)  # closeness is 0 at that RMS error
        errors = _covariance(BRIGHTNESS_ERROR, colour, bands, [gloss]) + self._texture
        ground = sample = pixels[:, self._sample] - wanted[:, None]
        for _ in range(TRIMS):  # what lies nearer the target than halfway is no background
            away = ground.mean(1)
            weights = np.linalg.solve(errors, away)
            ground = sample[:, weights @ sample >= weights @ away / 2 - 1e-9]
        whiten = np.linalg.inv(np.linalg.cholesky(errors + MIXED_SHARE**2 * np.outer(away, away)))
        if not (separation := np.linalg.norm(whiten @ away)) >= MIN_SEPARATION:
            return None
        whiten /= separation
        offsets = np.tensordot(whiten.astype(np.float32), self._features, 1)
        offsets -= (whiten @ wanted).astype(np.float32)[:, None, None]
        distance = np.sqrt(np.einsum("kyx,kyx->yx", offsets, offsets))
        slope = away @ whiten.T @ whiten
        return np.fmax(1 - distance, -100), float(np.sqrt(slope @ self._texture @ slope))

    def enlarged(self, binned: Array) -> Array:
        """A binned map at the images' size, with its holes closed."""
        closed = cv2.morphologyEx(binned, cv2.MORPH_CLOSE, np.ones((HOLE_PX, HOLE_PX), np.uint8))
        large = cv2.resize(closed, None, fx=self.bin, fy=self.bin)
        rows, columns = np.subtract(self._shape, large.shape).tolist()
        return cv2.copyMakeBorder(large, 0, rows, 0, columns, cv2.BORDER_REPLICATE)

    def _binned(self, image: Array) -> Array:
        rows, columns = (size // self.bin for size in self._shape)
        whole = image[: rows * self.bin, : columns * self.bin]
        return cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA)


def _covariance(together: float, alone: float, bands: int, others: Sequence[float]) -> Array:
    """From the standard deviations of all bands together, of each alone, and of other features."""
    covariance = np.diag(np.square([*[alone] * bands, *others]))
    covariance[:bands, :bands] += together**2
    return covariance


def _sample_of(valid: Array) -> Array:
    step = valid.size // SAMPLE | 1
    return step * np.flatnonzero(valid.ravel()[::step])


def _texture(planes: Array, valid: Array, lag: int) -> Array:
    """The covariance of differences over `lag` rows, less the largest tenth, which cross edges."""
    at, pixels = _sample_of(valid[lag:] & valid[:-lag]), planes.reshape(len(planes), -1)
    kept = steps = pixels[:, at + lag * valid.shape[1]].astype(float) - pixels[:, at]
    for _ in range(TRIMS):
        covariance: Array = kept @ kept.T / max(kept.shape[1], 1) + 1e-8 * np.eye(len(planes))
        sizes = (np.linalg.pinv(covariance) @ steps * steps).sum(0)
        kept = steps[:, np.argsort(sizes)[: len(at) * 9 // 10]]
    return covariance
