"""Learning from verdicts: what looks like a true example rises, and like a false one falls.

A place's contrast w is its spectrum less the mean of the 9 × 9 pixels around it, in 16 broad bands,
whitened symmetrically and scaled to the ground's median length. With t its greatest cos⁴ to a true
example, and f₁ and f₂ its two greatest to false ones,

    sigmas = before + ln |w| × (1.3 + 3 t) − 1.5 f₁ − 3 f₂

where the logarithm is held between 0 and 3. A confuser so counts fully only once a second verdict
bears it out.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from msgspec.structs import replace

from prismd.errors import InputError
from prismd.formats.cube import Cube
from prismd.formats.validity import valid_pixels, valid_values
from prismd.messages import Array, Detection, Frame, Sensor
from prismd.pipeline.compute.workers import in_parallel
from prismd.pipeline.spectral.objects import sigmas_of
from prismd.pipeline.spectral.options import SpectralOptions

BINS, SIDE, LOADING = 16, 9, 0.03
GAIN, TRUE_GAIN, FALSE_LOSSES, ALIKE = 1.3, 3.0, np.array([3.0, 1.5]), 0.5
PEAK_SHARE, MOST_PEAKS, STRETCH_LINES = 0.03, 2_000, 128
"""Unlisted places that may come in: peaks among the best scores and the strongest contrasts."""
MOST_UNLISTED_SIGMAS = 3.3
RECENT_BYTES, REFIT_LINES = 24 << 20, 2_048


class Contrast:
    """Fitted to some consecutive lines."""

    def __init__(self, lines: Array, sensor: Sensor) -> None:
        usable = valid_values(lines[:: 1 + len(lines) // 8], sensor).mean((0, 1))
        usable[list(sensor.bad_bands)] = 0
        bands, self._sensor = len(usable), sensor
        self._bands = np.flatnonzero(usable >= usable.max() / 2)
        members = self._bands[:, None] * min(BINS, bands) // bands == np.arange(BINS)
        self._weights = (members / members.sum(0).clip(1)).astype(np.float32)
        some = (some := self.of(lines).reshape(-1, BINS))[some.any(1)].astype(float)
        variances, axes = np.linalg.eigh(some.T @ some / max(len(some), 1))
        whiten = axes / np.sqrt(variances.clip(0) + LOADING * variances.mean() + 1e-60) @ axes.T
        usual = np.median(np.linalg.norm(some @ whiten, axis=1)) if len(some) else np.inf
        self._weights = self._weights @ (whiten / usual).astype(np.float32)

    def of(self, lines: Array) -> Array:
        """(lines, samples, `BINS`); 0 where a pixel is invalid."""
        values = lines[..., self._bands] if len(self._bands) < lines.shape[2] else lines
        valid = valid_pixels(values, self._sensor)[..., None]
        with np.errstate(all="ignore"):
            broad = np.where(valid, values.astype(np.float32, copy=False) @ self._weights, 0)
        shares = cv2.blur(valid.astype(np.float32), (SIDE, SIDE))[..., None].clip(1e-3)
        return np.asarray((broad - cv2.blur(broad, (SIDE, SIDE)) / shares) * valid)


def learnt(before: Array, contrasts: Array, examples: Array, true: Array) -> tuple[Array, Array]:
    """Each place's sigmas, and whether it is like a true example, more than like two false."""
    lengths = np.linalg.norm(contrasts, axis=1).clip(1e-9)
    directions = examples / np.linalg.norm(examples, axis=1, keepdims=True).clip(1e-9)
    like, unlike = np.zeros(len(before)), np.zeros((len(before), 2))
    for at in range(0, len(before), 4_096):
        cosines = contrasts[part := slice(at, at + 4_096)] @ directions.T.astype(np.float32)
        like[part] = (cosines[:, true].max(1, initial=0) / lengths[part]) ** 4
        false = np.pad(cosines[:, ~true], ((0, 0), (2, 0)))
        unlike[part] = (np.partition(false, -2)[:, -2:] / lengths[part, None]) ** 4
    gain = np.log(lengths).clip(0, 3) * (GAIN * bool(len(true)) + TRUE_GAIN * like)
    return (before + gain - unlike @ FALSE_LOSSES).round(2), like > unlike[:, 0].clip(ALIKE)


def reranked(detection: Detection, sigmas: float, promoted: bool) -> Detection:
    details = (detection.details or {}) | {"sigmas": sigmas, "sigmas_before": sigmas_of(detection)}
    for key in ("tier", "reason", "undoubted_sigmas") * promoted:
        details.pop(key, None)
    return replace(detection, details=details)


class Pool(NamedTuple):
    unlisted: list[Detection]
    contrasts: Array
    """Of the given points, and then of the `unlisted`."""


def pool(cube: Cube, scores: Array, labels: Sequence[str], points: Array, boxes: Array) -> Pool:
    """`scores` is (lines, samples, labels). No unlisted place touches one of the `boxes`."""
    lines, cells = cube.data.shape[0], points.astype(int)

    def work(top: int) -> tuple[Array, Array, Array]:
        first, end = max(top - SIDE // 2, 0), min(top + STRETCH_LINES, lines)
        stored = cube.data[first : end + SIDE // 2]
        fitted = Contrast(stored[: max(2 * SIDE, 16_384 // stored.shape[1])], cube.sensor)
        contrasts = fitted.of(stored)[top - first : end - first]
        score = np.fmax.reduce(scores[top:end], 2)
        low, high = np.percentile(np.append(score[np.isfinite(score)], 0), [50, 84])
        taken, touching = np.isnan(score), boxes[(boxes[:, 3] >= top) & (boxes[:, 1] <= end)]
        for x0, y0, x1, y1 in (touching - [1, top + 1, -1, top - 1]).clip(0):
            taken[y0:y1, x0:x1] = True
        z, peaks = np.nan_to_num((score - low) / max(high - low, 1e-30)), np.zeros_like(taken)
        for plane in z, np.linalg.norm(contrasts, axis=2):
            near = cv2.dilate(peaks.view(np.uint8), np.ones((3, 3))).view(bool)
            best = plane == cv2.dilate(plane, np.ones((3, 3)))
            peaks |= best & (plane > np.quantile(plane, 1 - PEAK_SHARE)) & ~near & ~taken
        (y, x), mine = peaks.nonzero(), np.flatnonzero((cells[:, 1] >= top) & (cells[:, 1] < end))
        own = contrasts[cells[mine, 1] - top, cells[mine, 0]]
        return mine, own, np.c_[x, y + top, z[y, x], contrasts[y, x]]

    stretches = in_parallel(work, range(0, lines, STRETCH_LINES))
    order, own, found = map(np.concatenate, zip(*stretches, strict=True))
    places = (-np.array([found[:, 2], np.linalg.norm(found[:, 3:], axis=1)])).argsort(1)
    found = found[np.unique(places[:, : MOST_PEAKS // 2])]
    unlisted = [
        Detection(
            source=cube.name,
            time_ns=0,
            seq=0,
            label=labels[int(np.nanargmax(scores[y, x]))],
            score=float(np.nanmax(scores[y, x])),
            x=x + 0.5,
            y=y + 0.5,
            box=(x, y, x + 1, y + 1),
            frame=y,
            pixels=1,
            details={
                "sigmas": round(min(max(0.6 * z, 0), MOST_UNLISTED_SIGMAS), 2),
                "tier": "review",
            },
        )
        for (x, y), z in zip(found[:, :2].astype(int).tolist(), found[:, 2].tolist(), strict=True)
    ]
    return Pool(unlisted, np.vstack([own[order.argsort()], found[:, 3:]]).astype(np.float32))


def with_verdicts(
    cube: Cube,
    scores: Array,
    labels: Sequence[str],
    listed: list[Detection],
    verdicts: Sequence[tuple[float, float, bool]],
    options: SpectralOptions,
) -> list[Detection]:
    """All that were listed, and whatever has risen into a tier."""
    lines, samples, _ = cube.data.shape
    try:
        x, y, true = np.array(verdicts, float).T
    except (TypeError, ValueError):
        raise InputError("verdicts are a list of (x, y, is_target)") from None
    if x.ndim != 1 or not ((x >= 0) & (x < samples) & (y >= 0) & (y < lines)).all():
        raise InputError(f"a verdict's x must be within {samples} samples, and its y {lines} lines")
    points = np.vstack([np.c_[x, y], np.reshape([(d.x, d.y) for d in listed], (-1, 2))])
    boxes = np.reshape([d.box for d in listed], (-1, 4)).astype(int)
    unlisted, contrasts = pool(cube, scores, labels, points, boxes)
    before = np.array([*map(sigmas_of, listed + unlisted)])
    sigmas, alike = learnt(before, contrasts[len(x) :], contrasts[: len(x)], true > 0)
    promoted = alike & (sigmas > options.sigmas)
    kept = promoted | (np.arange(len(sigmas)) < len(listed))
    kept |= (sigmas > options.review_sigmas) & bool(options.review_rate)
    rows = zip(listed + unlisted, sigmas.tolist(), promoted.tolist(), kept, strict=True)
    return [reranked(each, value, sure) for each, value, sure, keep in rows if keep]


class RecentLines:
    """The latest lines of a stream, for the contrast of its detections."""

    def __init__(self, first: Frame) -> None:
        self.frames = deque([first], min(max(RECENT_BYTES // first.data.nbytes, 4 * SIDE), 1_000))
        self._fitted: tuple[int, Contrast] | None = None

    def contrast(self, detection: Detection) -> Array | None:
        """None once its line has gone."""
        x, y = int(detection.x), int(detection.y)
        near = [frame for frame in [*self.frames] if abs(frame.seq - y) <= SIDE // 2]
        if y not in (numbers := [frame.seq for frame in near]):
            return None
        if not self._fitted or self._fitted[0] != y // REFIT_LINES:
            lines = np.array([frame.data for frame in near])
            self._fitted = y // REFIT_LINES, Contrast(lines, near[0].sensor)
        left = max(x - SIDE // 2, 0)
        patch = np.array([frame.data[left : x + SIDE // 2 + 1] for frame in near])
        return np.asarray(self._fitted[1].of(patch)[numbers.index(y), x - left])
