"""How a polarisation camera's picture is laid out, where its file does not say."""

import numpy as np

from prismd.messages import Array

SAMPLED_ROWS = 256
QUADRANT_DEG = [90.0, 45, 135, 0], [0.0, 45, 90, 135], None
"""Row by row, where the crossed analysers lie diagonally, one above the other, or side by side."""


def quadrants(image: Array) -> list[Array]:
    rows, columns = image.shape[0] // 2, image.shape[1] // 2
    return [image[y : y + rows, x : x + columns] for y in (0, rows) for x in (0, columns)]


def has_quadrants(image: Array) -> bool:
    """Without a mosaic's pattern, it jumps along both its middle lines, or shows one scene
    four times, though not as a mere copy."""
    if image.ndim != 2 or min(image.shape) < 16:
        return False
    jumps = True
    for view in image, image.T:
        some = _sample(view)
        near, far = (abs(some[:, step:] - some[:, :-step]).mean(0) for step in (1, 2))
        if not np.median(near) <= 1.1 * np.median(far):
            return False
        middle = some.shape[1] // 2 - 1
        jumps &= near[middle] > 2 * near[[middle - 2, middle - 1, middle + 1, middle + 2]].max()
    parts = [_sample(each)[:, ::4] for each in quadrants(image)]
    with np.errstate(all="ignore"):
        alike = np.corrcoef([np.diff(each).ravel() for each in parts]).min() > 0.4
    return bool((jumps or alike) and np.ptp(parts, axis=0).any())


def _sample(image: Array) -> Array:
    return image[:: 1 + len(image) // SAMPLED_ROWS].astype(np.float32)


def quadrant_angles(images: list[Array]) -> list[float] | None:
    """The usual order in which I0 + I90 = I45 + I135, unless another fits nearly as well."""
    a, b, c, d = map(_sample, images)
    misfits = [abs(each).mean() for each in (a + d - b - c, a + c - b - d, a + b - c - d)]
    best, second, _ = np.argsort(misfits).tolist()
    return QUADRANT_DEG[best] if misfits[best] < 0.8 * misfits[second] else None


def has_bayer_pattern(mosaic: Array) -> bool:
    """Whether its 2 × 2 cells are by turns brighter and darker than their neighbours."""
    if min(mosaic.shape) < 24:
        return False
    rows, columns = (side // 4 for side in mosaic.shape)
    blocks = mosaic[: 4 * rows, : 4 * columns].reshape(rows, 4, -1)[:: 1 + rows // 64]
    for cells in np.moveaxis((blocks[:, ::2] * 1.0 + blocks[:, 1::2]), 1, 0):  # upper, then lower
        cells = cells[:, ::2] + cells[:, 1::2]
        own, around = cells[:, 1:-1:2], (cells[:, :-2:2] + cells[:, 2::2]) / 2
        excess = (own - around)[lit := own + around > 0] / (own + around)[lit]
        if len(excess) and abs(np.median(excess)) > 0.015 + 5 * excess.std() / len(excess) ** 0.5:
            return True
    return False
