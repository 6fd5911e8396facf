"""Applying a camera's calibration: from its raw mosaic to what ideal analysers would have seen.

A pixel and the two beside it in its cell have three angles, so one weighted sum of them gives any
analyser's response. The two weigh little, which keeps the image sharp.
"""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from prismd.errors import InputError
from prismd.formats.camera_calibration import CameraCalibration, read_calibration
from prismd.messages import Array
from prismd.pipeline.compute.simd import LANES, if_less, load, on_stack, read, write
from prismd.pipeline.jit import kernel
from prismd.pipeline.polarimetry.analysers import analyser_matrix
from prismd.pipeline.polarimetry.pixels import MARGIN, STRIP, WIDTH, RawImages, fetch

MIN_FLAT = 0.05
"""A pixel whose flat field is below this share of the median is dead."""


class PixelCorrection:
    def __init__(self, calibration: CameraCalibration) -> None:
        self.dark, matrix, self.mosaic_deg, bayer, self._dtype, _ = calibration
        self.bayer, (rows, columns) = bayer or None, self.dark.shape
        own = matrix.reshape(3, rows // 2, 2, columns // 2, 2)
        three = own, own[..., ::-1], own[:, :, ::-1]
        ideal = analyser_matrix(self.mosaic_deg.ravel().tolist()).T.reshape(3, 1, 2, 1, 2)
        # Cramer's rule, since LAPACK would take seconds over millions of small systems.
        normals = [np.cross(three[k - 2], three[k - 1], axis=0) for k in range(3)]
        weights = np.array([(each * ideal.astype("f4")).sum(0) for each in normals])
        with np.errstate(all="ignore"):
            self.weights = (weights / (normals[0] * own).sum(0)).reshape(3 * rows, columns)

    def check(self, like: Sequence[Array], angles_deg: Sequence[float], bayer: str | None) -> None:
        """Floating-point frames are taken to be in the calibration's counts."""
        dtype = self._dtype if like[0].dtype.kind == "f" else like[0].dtype.name
        given = len(like), like[0].shape, dtype, [*angles_deg], bayer
        own = 1, self.dark.shape, self._dtype, self.mosaic_deg.ravel().tolist(), self.bayer
        if given != own:
            text = "{} frame of {} {}, angles {}, bayer {}".format
            raise InputError(f"the calibration is for {text(*own)}; not for {text(*given)}")


def load_correction(path: Path) -> PixelCorrection:
    """A file is read again only once it has changed."""
    return _loaded(path.resolve(), path.stat().st_ctime_ns)


@lru_cache(2)
def _loaded(path: Path, _changed_ns: int) -> PixelCorrection:
    return PixelCorrection(read_calibration(path))


@kernel
def make_ideal(source: RawImages, weights: Array, out: Array, top: int, bottom: int) -> None:
    """Fill those rows of cells. `weights` are for the pixel, the one beside, the one upright."""
    (height, width), rows = out.shape, on_stack(3, WIDTH)
    for lane in range(LANES):
        rows[2, lane] = lane % 2
    for cell in range(top, bottom):
        for left in range(0, width, STRIP):
            right = min(left + STRIP, width)
            for row in range(2):
                fetch(source, 0, 2 * cell + row, left, right, rows, row)
            for row in range(2):
                for x in range(left, right, LANES):
                    y, i = 2 * cell + row, x - left + MARGIN
                    odd = load(rows, 2, 0)
                    beside = if_less(0, odd, load(rows, row, i - 1), load(rows, row, i + 1))
                    value = read(weights, y, x) * load(rows, row, i)
                    value = value + read(weights, height + y, x) * beside
                    value = value + read(weights, 2 * height + y, x) * load(rows, 1 - row, i)
                    write(out, y, x, value)
