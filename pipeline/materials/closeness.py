"""How close each patch of a scene is to a target, on a scale that no other patch affects.

    closeness = 1 − ‖x − d‖ / ‖μ − d‖,   with ‖v‖² = vᵀ(Σ + E)⁻¹v

x holds a patch's log reflectance in each band, in which shade is a mere offset, and its DoLP, which
does not depend on how the camera is turned; both are binned and blurred to the size sought. d is
the target's. μ and Σ are the background's mean and covariance, without the patches nearer to d than
to μ, and E is the covariance of the prior's errors. It is 1 on the target and 0 at μ.

That forgives any difference in which the background varies much: among red things, an orange one
is close to a green target. So an object's colour is also compared with the target's directly.
"""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np

from prismd.messages import Array
from prismd.pipeline.compute.row_bands import in_bands
from prismd.pipeline.compute.simd import LANES, read, splat, sqrt, write
from prismd.pipeline.compute.workers import in_parallel
from prismd.pipeline.jit import kernel

BRIGHTNESS_ERROR = 0.3
COLOUR_ERROR = 0.005
GLOSS_ERROR = 0.3
"""Relative errors of the prior: of all bands together, of each alone, and of DoLP."""
DOLP_ERROR = 0.01
FLOOR = 0.03
"""The share of the scene's mean level that is added before the logarithm, to calm dark noise."""
MIN_SEPARATION = 1.0
"""A target that is fewer standard deviations from the background can't be looked for."""
SAMPLE = 16_384
TRIMS = 3
HIDDEN_SHARES = np.linspace(0, 0.5, 11)
"""How much of a patch may be its surroundings, which cover it or show through it."""


class Patches:
    """One scene, as the images (bands…, P1, P2, DoLP), averaged in patches to suit `size_px`."""

    def __init__(self, images: Sequence[Array], size_px: int) -> None:
        self._shape = images[0].shape
        self._bin = max(min(size_px // 8, *self._shape), 1)
        self._window = round(size_px / self._bin) - 1 | 1
        blur = size_px / 6.5 / self._bin
        small = np.array([*in_parallel(self._binned, images[:-1])])
        valid = np.isfinite(small).all(0)
        step = valid.size // SAMPLE | 1
        self._sample = step * np.flatnonzero(valid.ravel()[::step])
        levels = small[:-2].reshape(len(small) - 2, -1)[:, self._sample]
        self._floor = np.float32(FLOOR * max(levels.sum() / max(levels.size, 1), 1e-20))
        invalid = ~valid

        def blurred(plane: Array) -> Array:
            return cv2.GaussianBlur(plane, (2 * round(2.5 * blur) + 1,) * 2, blur, dst=plane)

        cover = blurred(valid.astype(np.float32))
        weight = 1 / np.where(cover > 1e-3, cover, np.float32(np.nan))

        def pool(index: int) -> None:
            plane = small[index]
            if index < len(small) - 2:
                np.log(np.add(plane.clip(0, out=plane), self._floor, out=plane), out=plane)
            np.copyto(plane, 0, where=invalid)
            np.multiply(blurred(plane), weight, out=plane)

        list(in_parallel(pool, range(len(small))))
        small[-2] = cv2.magnitude(small[-2], small[-1])
        self._features = small[:-1]

    def closeness(self, target: Array) -> Array | None:
        """A binned map, or None if the target can't be told from this background."""
        bands = len(target) - 3
        if len(self._sample) <= 4 * bands:
            return None
        wanted = np.r_[self._logs(target), np.hypot(*target[-3:-1])]
        gloss = DOLP_ERROR**2 + (GLOSS_ERROR * wanted[-1]) ** 2
        errors = np.diag([COLOUR_ERROR**2] * bands + [gloss])
        errors[:bands, :bands] += BRIGHTNESS_ERROR**2
        ground = sample = self._features.reshape(bands + 1, -1)[:, self._sample].astype(float)
        for _ in range(TRIMS):  # what lies nearer the target than halfway is no background
            mean = ground.mean(1)
            whiten = np.linalg.inv(np.linalg.cholesky(np.cov(ground, bias=True) + errors))
            away = whiten @ (wanted - mean)
            ground = sample[:, away @ whiten @ (sample - mean[:, None]) <= away @ away / 2 + 1e-9]
            if not ground.size:
                return None
        separation = float(np.linalg.norm(away))
        if separation < MIN_SEPARATION:
            return None
        result: Array = np.empty(self._features.shape[1:], np.float32)
        given = self._features, wanted.astype(np.float32), (whiten / separation).astype(np.float32)
        in_bands(partial(_closeness, *given, result), len(result), result.shape[1])
        return result

    def colour_error(self, target: Array, row: int, column: int) -> float:
        """The RMS of the bands' log(patch / target), at the best brightness and hidden share."""

        def around(reach: int) -> Array:
            rows, columns = (slice(max(i - reach, 0), i + reach + 1) for i in (row, column))
            return np.asarray(np.nanmean(np.exp(self._features[:-1, rows, columns]), (1, 2)))

        own = around(self._window // 2) - HIDDEN_SHARES[:, None] * around(4 * self._window)
        logs = np.log(own[(own > 0).all(1)])
        return float(np.std(logs - self._logs(target), 1).min(initial=np.inf))

    def _logs(self, target: Array) -> Array:
        return np.asarray(np.log(target[:-3].clip(0) + self._floor))

    def sustained(self, closeness: Array) -> Array:
        """The mean closeness over a square of the target's size."""
        return cv2.blur(np.fmax(closeness, np.float32(-1)), (self._window,) * 2)

    def enlarged(self, binned: Array) -> Array:
        """A binned map at the images' size."""
        large = cv2.resize(np.fmax(binned, np.float32(-100)), None, fx=self._bin, fy=self._bin)
        rows, columns = np.subtract(self._shape, large.shape).tolist()
        if rows or columns:
            return cv2.copyMakeBorder(large, 0, rows, 0, columns, cv2.BORDER_REPLICATE)
        return large

    def pixel(self, index: Array) -> Array:
        """The row or column of the images at the middle of a binned one."""
        return np.asarray(index * self._bin + self._bin // 2)

    def _binned(self, image: Array) -> Array:
        rows, columns = (size // self._bin for size in self._shape)
        whole = image[: rows * self._bin, : columns * self._bin]
        return cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA)


@kernel
def _closeness(
    features: Array, target: Array, whiten: Array, out: Array, top: int, bottom: int
) -> None:
    """1 − |whiten (features − target)|, for a lower triangular `whiten`."""
    for y in range(top, bottom):
        for x in range(0, out.shape[1], LANES):
            squares = splat(0)
            for axis in range(len(target)):
                along = splat(0)
                for k in range(axis + 1):
                    along = along + whiten[axis, k] * (read(features[k], y, x) - target[k])
                squares = squares + along * along
            write(out, y, x, 1 - sqrt(squares))
