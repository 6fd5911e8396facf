"""Mosaics sampled from real scenes that have a full image at each angle."""

import cv2
import numpy as np

import prismd

CELL = {90: (0, 0), 45: (0, 1), 135: (1, 0), 0: (1, 1)}


def colour_gains_db(folder):
    """By how much the default method's S0 and DoLP beat polanalyser's, on an RGGB mosaic."""
    import polanalyser

    def s0_dolp(i0, i45, i90, i135):
        s0 = (i0 + i45 + i90 + i135) / 2
        return np.array([s0, (np.hypot(i0 - i90, i45 - i135) / np.maximum(s0, 1)).clip(0, 1)])

    images = {a: cv2.imread(str(folder / f"{a:03}.png"))[..., ::-1] * 250.0 for a in sorted(CELL)}
    mosaic = np.empty(images[0].shape[:2], np.uint16)
    for angle, (row, column) in CELL.items():
        for place, colour in enumerate([0, 1, 1, 2]):
            at = np.s_[row + place // 2 * 2 :: 4, column + place % 2 * 2 :: 4]
            mosaic[at] = images[angle][..., colour][at]
    result = prismd.stokes(mosaic, bayer="RGGB", saturation=65_535, min_level=0)
    theirs = polanalyser.demosaicing(mosaic, polanalyser.COLOR_PolarRGB)
    both = s0_dolp(*np.array(theirs, float)[..., ::-1]), np.nan_to_num([result.s0, result.dolp])
    errors = [
        ((each - s0_dolp(*images.values()))[:, 8:-8, 8:-8] ** 2).mean((1, 2, 3)) for each in both
    ]
    return 10 * np.log10(errors[0] / errors[1])
