"""The chance of finding a target, from mixing it into the survey's own pixels.

A pixel x whose 3 × 3 neighbourhood has the mean g becomes x + fill × (light × target − g). That
keeps the pixel's noise, which a plain mixture would shrink, and dims the target in shade.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prismd.formats.cube import Cube
from prismd.messages import Array, Record
from prismd.pipeline.compute.workers import in_parallel
from prismd.pipeline.spectral.detect import CubeDetector

FILLS = (0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.14, 0.2, 0.3, 0.5, 0.7, 1.0)
SPACING = 9
"""Between planted pixels, so that none is in another's neighbourhood."""
LEAST_TRIALS, MOST_TRIALS, PIXELS_PER_TRIAL = 1_200, 6_000, 400
BATCH_PIXELS = 30_000
SHADE = 0.6
"""Ground darker than this share of the upper quartile is taken to be shaded."""
MAX_CURVES = 8


class Trials(Record, frozen=True, kw_only=True):
    """For each planted pixel: which target, which of `FILLS`, and the significance it reached."""

    target: list[int]
    fill: list[int]
    sigmas: list[float]


@dataclass(frozen=True)
class ChanceCurve:
    name: str
    detected: list[float]
    """The share found at each of `FILLS`."""
    reviewed: list[float]
    """The share that is either detected or in the review tier."""
    trials: int


def plant(cube: Cube, fitted: CubeDetector, score: Array) -> Trials | None:
    """Score copies of strips from all over the cube, with targets planted along their middles."""
    (lines, samples, _), bands = cube.data.shape, fitted.scene.basis.bands
    targets = fitted.scene.targets[: len(fitted.targets.labels)]
    wanted = np.clip(lines * samples // PIXELS_PER_TRIAL, LEAST_TRIALS, MOST_TRIALS)
    wanted = wanted * min(len(targets), MAX_CURVES) ** 0.5
    rows, rng = min(SPACING, lines), np.random.default_rng(0)
    count = min(int(np.ceil(wanted / max(samples // SPACING, 1))), 256)
    strips = []
    for top in ((np.arange(count) + rng.random(count)) / count * (lines - rows + 1)).astype(int):
        x = np.arange(rng.integers(min(SPACING, samples)), samples, SPACING)
        if len(x := x[np.isfinite(score[top + rows // 2, x])]):
            strips.append((top, x))
    if not strips:
        return None
    around = in_parallel(lambda strip: _ground(cube, score, strip[0] + rows // 2, strip[1]), strips)
    ground = np.concatenate([each[:, bands] for each in around])
    turn = rng.permutation(len(ground))
    fill, target = turn % len(FILLS), turn // len(FILLS) % len(targets)
    changes = np.array(FILLS)[fill, None] * (_light(ground) * targets[target] - ground)
    sigmas: list[float] = []
    step = max(1, BATCH_PIXELS // (rows * samples))
    copies = np.empty_like(cube.data[:rows], np.float32, shape=(step * rows, *cube.data.shape[1:]))

    def read(numbered: tuple[int, tuple[int, Array]]) -> None:
        index, (top, _) = numbered
        copies[index * rows : (index + 1) * rows] = cube.data[top : top + rows]

    for first in range(0, len(strips), step):
        batch = strips[first : first + step]
        copy = copies[: rows * len(list(in_parallel(read, enumerate(batch))))]
        x = np.concatenate([each for _, each in batch])
        y = np.repeat(np.arange(len(batch)) * rows + rows // 2, [len(each) for _, each in batch])
        copy[y[:, None], x[:, None], bands] += changes[len(sigmas) : len(sigmas) + len(x)]
        sigmas += fitted.significance(copy)[y, x].max(1).tolist()
    return Trials(target=target.tolist(), fill=fill.tolist(), sigmas=sigmas)


def _ground(cube: Cube, score: Array, y: int, x: Array) -> Array:
    """The mean of the examined pixels around each."""
    lines, samples, _ = cube.data.shape
    near, beside = (
        slice(max(y - 1, 0), min(y + 2, lines)),
        (x[:, None] + [-1, 0, 1]).clip(0, samples - 1),
    )
    examined = np.isfinite(score[near][:, beside])[..., None]
    with np.errstate(all="ignore"):  # bands that are not in use may hold anything
        total = np.where(examined, cube.data[near][:, beside], 0).sum((0, 2), np.float32)
    return np.asarray(total / examined.sum((0, 2)))


def _light(ground: Array) -> Array:
    """The share of full light on each pixel, with the colour of the scene's shade.

    Dark ground counts as shade too, which errs towards a lower chance.
    """
    brightness = ground.mean(1, keepdims=True)
    shaded = brightness < SHADE * np.percentile(brightness, 75)
    if not shaded.any() or np.percentile(brightness, 10) <= 0:
        return np.ones((1, 1))
    colour = ground[shaded[:, 0]].mean(0) / np.maximum(ground[~shaded[:, 0]].mean(0), 1e-20)
    return np.where(shaded, (colour * brightness / brightness[shaded].mean()).clip(0, 1), 1)


def curves(
    files: Sequence[tuple[Trials, int]], names: Sequence[str], sigmas: float, review_sigmas: float
) -> list[ChanceCurve]:
    """Pool the files' trials, each weighted by its examined pixels."""
    if not files:
        return []
    target = np.concatenate([trials.target for trials, _ in files])
    fill = np.concatenate([trials.fill for trials, _ in files])
    reached = np.concatenate([trials.sigmas for trials, _ in files])
    weight = np.concatenate([np.full(len(t.fill), pixels / len(t.fill)) for t, pixels in files])
    if len(names) > MAX_CURVES:
        names, target = ["the targets on average"], 0 * target
    found = []
    for index, name in enumerate(names):
        mine = weight * (target == index)
        totals = np.bincount(fill, mine, len(FILLS))
        if totals.all():
            detected, reviewed = (
                (np.bincount(fill, mine * (reached > limit), len(FILLS)) / totals).tolist()
                for limit in (sigmas, review_sigmas)
            )
            found.append(
                ChanceCurve(name, detected, reviewed, int(np.count_nonzero(mine)) // len(FILLS))
            )
    return found
