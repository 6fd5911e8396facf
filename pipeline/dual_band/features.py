"""The 14 explicit features of a candidate, under two extraction presets."""

import numpy as np

from prismd.messages import Array
from prismd.pipeline.jit import kernel

FEATURES = (
    "area_808",
    "intensity_808",
    "radius_808",
    "saturated_808",
    "area_905",
    "intensity_905",
    "radius_905",
    "saturated_905",
    "area_ratio",
    "intensity_ratio",
    "radius_ratio",
    "saturation_difference",
    "roundness",
    "eccentricity",
)
PRESETS = {"skirt": 0.2, "core": 0.5}
"""A spot's mask ends where it falls to this share of its peak above the background."""
NOISE_FLOOR = 1.5
"""It ends sooner if it reaches this many standard deviations of the background."""
SATURATED = 245.0
"""On the 8-bit scale, to which counts of any depth are brought."""
MIN_COUNTS = 0.25
"""An intensity is at least this, so that a spot missing from one band still has ratios."""


def measure(planes: Array, boxes: Array) -> Array:
    """Features (boxes, presets, 14) of (x0, y0, x1, y1) boxes in a pair (2, rows, columns)."""
    features = np.empty((len(boxes), len(PRESETS), len(FEATURES)), np.float32)
    scale = np.float32(255 / np.iinfo(planes.dtype).max)
    shares, corners = np.array([*PRESETS.values()]), np.rint(boxes).astype(int).reshape(-1, 4)
    # Each box and one more pixel all round, as far as the image reaches.
    low = (corners[:, :2] - 1).clip(0, np.array(planes.shape[:0:-1]) - 1)
    regions = np.hstack([low, np.maximum(corners[:, 2:], low) + 1]).tolist()
    for (x0, y0, x1, y1), out in zip(regions, features, strict=True):
        _measure(planes[:, y0:y1, x0:x1] * scale, shares, out)
    return features


@kernel
def _measure(region: Array, shares: Array, out: Array) -> None:
    """Fill `out` (presets, 14) from a region (2, rows, columns) on the 8-bit scale."""
    _, rows, columns = region.shape
    mask = np.empty((rows * columns, 2), np.int32)
    energy = np.zeros(len(shares))
    for band in range(2):
        image = region[band]
        background, noise = _border_level(image)
        # Only the middle half counts, so that a neighbour at the edge is not taken for the spot.
        middle = rows // 4, rows - rows // 4, columns // 4, columns - columns // 4
        y, x = brightest(image, rows // 2, columns // 2, middle)
        for preset, f in enumerate(out):
            height = max(shares[preset] * (image[y, x] - background), NOISE_FLOOR * noise)
            area = flood(image, y, x, background + height, mask)
            total, radius, saturated, outline = _describe(image, mask[:area], background)
            f[4 * band], f[4 * band + 1] = area, max(total / area, MIN_COUNTS)
            f[4 * band + 2], f[4 * band + 3] = radius, saturated
            if total > energy[preset]:
                energy[preset], (f[12], f[13]) = total, outline
    for f in out:
        for index in range(3):
            f[8 + index] = np.log10(f[4 + index] / f[index])
        f[11] = f[7] - f[3]


@kernel
def _border_level(image: Array) -> tuple[float, float]:
    """The mean and standard deviation of the outermost pixels, leaving out bright neighbours."""
    rows, columns = image.shape
    mean, deviation, limit = 0.0, 0.0, np.inf
    for _ in range(3):
        count, total, squares = 0, 0.0, 0.0
        for y in range(rows):
            for x in range(0, columns, max(columns - 1, 1) if 0 < y < rows - 1 else 1):
                value = np.float64(image[y, x])
                if value <= limit:
                    count, total, squares = count + 1, total + value, squares + value * value
        mean = total / count
        deviation = np.sqrt(max(squares / count - mean * mean, 0.0))
        limit = mean + 2.5 * deviation + 1e-3
    return mean, deviation


@kernel
def brightest(image: Array, y: int, x: int, bounds: tuple[int, int, int, int]) -> tuple[int, int]:
    """The brightest pixel within (top, bottom, left, right); of equals, (y, x) or the first."""
    for v in range(max(bounds[0], 0), min(bounds[1], image.shape[0])):
        for u in range(max(bounds[2], 0), min(bounds[3], image.shape[1])):
            if image[v, u] > image[y, x]:
                y, x = v, u
    return y, x


@kernel
def flood(image: Array, y: int, x: int, level: float, mask: Array) -> int:
    """List (y, x) and the pixels above `level` that join it by their sides. Returns how many."""
    rows, columns = image.shape
    seen = np.zeros((rows, columns), np.bool_)
    seen[y, x], mask[0, 0], mask[0, 1] = True, y, x
    done, count = 0, 1
    while done < count:
        for dy, dx in (-1, 0), (1, 0), (0, -1), (0, 1):
            v, u = mask[done, 0] + dy, mask[done, 1] + dx
            if 0 <= v < rows and 0 <= u < columns and not seen[v, u] and image[v, u] > level:
                seen[v, u], mask[count, 0], mask[count, 1] = True, v, u
                count += 1
        done += 1
    return count


@kernel
def _describe(
    image: Array, mask: Array, background: float
) -> tuple[float, float, float, tuple[float, float]]:
    """A mask's energy, 80% energy radius, saturated share, and (roundness, eccentricity).

    Roundness is the area over that of the circle about the centroid that encloses the mask.
    Eccentricity is that of the ellipse with the energy's second moments.
    """
    area = len(mask)
    weights, distances = np.empty(area), np.empty(area)
    total = cy = cx = saturated = 0.0
    for i in range(area):
        value = image[mask[i, 0], mask[i, 1]]
        weights[i] = weight = max(value - background, 1e-6)
        total, cy, cx = total + weight, cy + weight * mask[i, 0], cx + weight * mask[i, 1]
        saturated += value >= SATURATED - 1e-3
    xx = yy = total / 12  # a pixel is a square, not a point
    xy = reach = 0.0
    for i in range(area):
        dy, dx = mask[i, 0] - cy / total, mask[i, 1] - cx / total
        distances[i] = np.sqrt(dx * dx + dy * dy)
        reach = max(reach, distances[i] + 0.5)
        xx, yy, xy = xx + weights[i] * dx * dx, yy + weights[i] * dy * dy, xy + weights[i] * dx * dy
    spread = np.sqrt((xx - yy) ** 2 + 4 * xy * xy)
    eccentricity = np.sqrt(2 * spread / (xx + yy + spread))
    radius = _radius(weights, distances, 0.8 * total, reach)
    return total, radius, saturated / area, (min(area / (np.pi * reach**2), 1.0), eccentricity)


@kernel
def _radius(weights: Array, distances: Array, wanted: float, high: float) -> float:
    """The radius that holds `wanted`. A pixel's weight lies within ±0.5 of its distance."""
    low = 0.0
    for _ in range(20):
        radius, held = (low + high) / 2, 0.0
        for i in range(len(weights)):
            held += weights[i] * min(max(radius - distances[i] + 0.5, 0.0), 1.0)
        low, high = (radius, high) if held < wanted else (low, radius)
    return (low + high) / 2
