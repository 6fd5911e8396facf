"""Image pairs with a known rotation and scale between them."""

import cv2
import numpy as np


def motion(shape, degrees, scale, dx, dy):
    """3 × 3: anticlockwise about the centre, with rows counted downwards, and then shifted."""
    cos, sin = scale * np.cos(np.radians(degrees)), scale * np.sin(np.radians(degrees))
    turn, centre = np.array([[cos, sin], [-sin, cos]]), (np.array(shape[::-1]) - 1) / 2
    return np.vstack([np.c_[turn, centre - turn @ centre + (dx, dy)], (0, 0, 1)])


def turned_pair(reference, other, *moves):
    """Both without the border that would have to be made up, and the motion between them."""
    margin = min(reference.shape) // 14
    inner, truth = np.s_[margin:-margin, margin:-margin], motion(other.shape, *moves)
    moved = cv2.warpAffine(other, truth[:2], other.shape[::-1], None, cv2.INTER_LANCZOS4, 2)
    return reference[inner].copy(), moved[inner].copy(), motion(moved[inner].shape, *moves)


def corner_error(matrix, truth, shape):
    corners = [(x, y, 1) for x in (0, shape[1] - 1) for y in (0, shape[0] - 1)]
    return np.linalg.norm(corners @ (matrix[:2] - truth[:2]).T, axis=1).max()


def real_bands(data):
    def read(name):
        return cv2.imread(str(data / name), -1).astype("f4")

    for band in "reg", "red":
        yield f"Sequoia {band} to nir", (read(f"band-pairs/{band}.tif"), read("band-pairs/nir.tif"))
    for path in sorted(data.glob("four-angle/*/000.png")):
        blue, _, red = cv2.split(read(path.relative_to(data)))
        yield f"{path.parent.name} blue to red", (blue, red)
