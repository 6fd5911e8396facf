"""Tie points: places that two passes both show, found by correlating their pictures on the map."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial

import cv2
import numpy as np

from prismd.messages import Array
from prismd.pipeline.compute.workers import in_parallel
from prismd.pipeline.geo.mosaic import Projection, Window
from prismd.pipeline.spectral.objects import is_review
from prismd.survey.findings import read_colours
from prismd.survey.strips import KEPT_SEGMENTS, Segment, Segments, Strip

PATCH = 24
"""The side of a patch, in cells. Patches don't overlap, so that they err independently."""
MOST_PATCHES, MOST_PARTNERS = 32, 6
"""For each pair of segments, and for each segment. The nearest segments are its partners."""
LEAST_CONTRAST = 0.02
"""Texture is brought to one strength, but none fainter than this, which would be noise."""
CLARITY = 1.3
"""The best shift must fit this many times as well as any other."""
LEAST_Z = 5
"""And as noise would."""
APART_S = 1.0
"""Segments closer in time are one pass."""


def find_ties(
    strips: Sequence[Strip], project: Projection, step: int, reach_m: float, whole: bool
) -> Array:
    """Rows of: a strip's index, x and y; another's; and how far east and north the second strip
    shows what the first shows there. Each is of a patch, or else of a `whole` pair of segments.

    Every `step`th pixel is used, and shifts of up to `reach_m` are tried."""
    segments, picture = Segments(strips, project), lru_cache(KEPT_SEGMENTS)(partial(_picture, step))
    cell_m = step * float(np.median([strip.found.pixel_m or 0 for strip in strips]))
    reach, numbers = int(reach_m / cell_m) + 2, {strip: n for n, strip in enumerate(strips)}

    def match(job: tuple[Window, list[tuple[Segment, Array]]]) -> list[list[float]]:
        window, pair = job
        a, b = (window.paint([(mesh, picture(each))], 3, False) for each, mesh in pair)
        first, second = (numbers[each.strip] for each, _ in pair)
        return [
            [first, *a[at][1:], second, *b[there][1:], cell_m * shift[1], -cell_m * shift[0]]
            for at, there, shift in _matches(a[..., 0], b[..., 0], reach, whole)
        ]

    jobs = (
        (Window.around(bounds, cell_m), [(each, segments.mesh(each, step)) for each in pair])
        for bounds, pair in _overlaps(segments, reach * cell_m, whole)
    )
    return np.reshape([tie for ties in in_parallel(match, jobs) for tie in ties], (-1, 8))


def _overlaps(
    segments: Segments, reach_m: float, whole: bool
) -> Iterator[tuple[Array, tuple[Segment, Segment]]]:
    grow = reach_m * np.array([-1, -1, 1, 1])
    ends = ((each.strip.geometry, [each.lines.start, each.lines.stop]) for each in segments.all)
    times = np.array([swath.moment_s(np.array(y)) for swath, y in ends])  # type: ignore[union-attr]
    for a, mine in enumerate(segments.bounds):
        near = segments.within(mine + whole * grow)
        later = [b for b in near if times[b, 0] > times[a, 1] + APART_S]
        for b in sorted(later, key=lambda b: abs(segments.bounds[b] - mine).sum())[:MOST_PARTNERS]:
            theirs = segments.bounds[b] + whole * grow
            shared = np.r_[np.maximum(mine, theirs)[:2], np.minimum(mine, theirs)[2:]]
            yield shared + grow, (segments.all[a], segments.all[b])


def _picture(step: int, segment: Segment) -> Array:
    """(lines, samples, 3): the ground's texture in any light, with a spot on each detection since
    those show where nothing else does; and each pixel's own x and y."""
    grey = cv2.transform(segment.of(read_colours(segment.strip.file.folder)), np.ones((1, 3)))
    size = [-(-side // step) for side in grey.shape]
    border = 0, -len(grey) % step, 0, -grey.shape[1] % step
    grey = cv2.copyMakeBorder(grey, *border, cv2.BORDER_REFLECT)
    grey = cv2.resize(grey, size[::-1], interpolation=cv2.INTER_AREA)
    known = grey > 0
    level = np.median(grey[known]) if known.any() else 1
    texture = np.log(np.where(known, grey, level) / level + np.float32(0.05))
    texture -= (texture - cv2.blur(texture, (3, 1))).mean(0)  # the sensor's stripes
    for each in segment.strip.found.sightings:
        if int(each.y) in segment.lines and not is_review(each):
            texture[int(each.y - segment.lines.start) // step, int(each.x) // step] += 2 / step
    texture = cv2.GaussianBlur(texture, (0, 0), 0.7) - cv2.blur(texture, (15, 15))
    texture /= np.sqrt(cv2.blur(texture**2, (21, 21)).clip(0) + LEAST_CONTRAST**2)
    y, x = (np.indices(size, np.float32) + 0.5) * step
    return np.dstack([np.where(known, texture, np.nan), x, y + segment.lines.start])


def _matches(
    a: Array, b: Array, reach: int, whole: bool
) -> Iterator[tuple[tuple[int, int], tuple[int, int], Array]]:
    """A cell of each picture, near the same ground; and that ground's shift in rows and columns."""
    known_a, known_b, a, b = np.isfinite(a), np.isfinite(b), np.nan_to_num(a), np.nan_to_num(b)
    rows, columns = np.subtract(a.shape, 2 * reach).clip(1) if whole else (PATCH, PATCH)
    shared = cv2.blur((known_a & known_b).astype(np.float32), (PATCH, PATCH), anchor=(0, 0))
    inner = slice(reach, -reach - PATCH, PATCH)
    corners = np.argwhere(shared[inner, inner] > 0.6)
    corners = corners[:: 1 + len(corners) // MOST_PATCHES] * PATCH + reach
    for y, x in [(reach, reach)] if whole else corners.tolist():
        patch = np.s_[y : y + rows, x : x + columns]
        around = np.s_[y - reach : y + rows + reach, x - reach : x + columns + reach]
        fit = _fit(a[patch], known_a[patch], b[around], known_b[around])
        if (shift := _peak(fit)) is not None:
            down, right = np.round(shift - reach).astype(int)
            moved = known_b[y + down : y + down + rows, x + right : x + right + columns]
            if len(cells := np.argwhere(known_a[patch] & moved) + np.array([y, x])) > PATCH**2 / 4:
                v, u = cells[((cells - cells.mean(0)) ** 2).sum(1).argmin()]
                yield (v, u), (v + down, u + right), shift - reach


def _fit(a: Array, known_a: Array, b: Array, known_b: Array) -> Array:
    """For each shift, Fisher's z of the correlation where both are known. It sets a near-perfect
    match well above the good ones that rows of crops give."""
    in_a, in_b = known_a.astype(np.float32), known_b.astype(np.float32)
    ab, aa, bb, count = (
        cv2.matchTemplate(image, patch, cv2.TM_CCORR)
        for image, patch in ((b, a), (in_b, a * a), (b * b, in_a), (in_b, in_a))
    )
    correlation = (ab / np.sqrt((aa * bb).clip(1))).clip(-0.99, 0.99)
    return np.asarray(np.arctanh(correlation) * np.sqrt(count.clip(0)) * (count > PATCH**2 / 4))


def _peak(fit: Array) -> Array | None:
    """Its row and column to a fraction of a cell, if there is no doubt of it."""
    _, best, _, (x, y) = cv2.minMaxLoc(fit)
    if not (0 < y < len(fit) - 1 and 0 < x < fit.shape[1] - 1 and best > 0):
        return None
    others = np.where(fit == cv2.dilate(fit, np.ones((3, 3))), fit, 0)
    others[max(y - 2, 0) : y + 3, max(x - 2, 0) : x + 3] = 0
    if best < CLARITY * max(others.max(), LEAST_Z):
        return None
    low, high = np.array([[fit[y - 1, x], fit[y, x - 1]], [fit[y + 1, x], fit[y, x + 1]]])
    return np.asarray([y, x] + (high - low) / (2 * (2 * best - low - high) + 1e-9))
