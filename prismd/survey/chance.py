"""The chance of finding a target, from mixing it into the survey's own pixels.

A square object lies anywhere on the pixel grid. Each pixel x that it covers by the share `cover`
becomes x + cover × (shade × target − g), where g is the mean of the 3 × 3 pixels around the object.
That keeps the pixel's noise, which a plain mixture would shrink.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from prismd.formats.cube import Cube
from prismd.messages import Array, Detection, Record
from prismd.pipeline.compute.workers import in_parallel
from prismd.pipeline.spectral.cube_detector import CubeDetector
from prismd.pipeline.spectral.discoveries import WINDOW_LINES
from prismd.pipeline.spectral.light import smooth_modes

FILLS = (0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.14, 0.2, 0.3, 0.5, 0.7, 1.0, 2.0, 4.0)
"""Objects' areas, in pixels."""
SPACING = 9
"""Between planted objects, so that none is in another's neighbourhood."""
LEAST_TRIALS, MOST_TRIALS, PIXELS_PER_TRIAL = 2_100, 8_400, 600
BATCH_PIXELS = 30_000
SHADE = 0.6
"""Ground darker than this share of the upper quartile is taken to be shaded."""
WRONG_LEVEL, WRONG_SHAPE = 0.3, 0.15
"""The deviations of a wrong spectrum's logarithm: in brightness, and in a smooth bend."""
MAX_CURVES = 8
MAPPED_FILLS = (0.3, 1.0, 4.0)


class Trials(Record, frozen=True, kw_only=True):
    """For each planted object: its class, which of `FILLS`, and what became of it."""

    target: list[int]
    fill: list[int]
    wrong: list[bool]
    """Whether its spectrum differs from the target's."""
    sigmas: list[float]
    detected: list[bool]
    brightness: list[float]
    """Of the ground's colour there."""


@dataclass(frozen=True)
class ChanceCurve:
    name: str
    detected: list[float]
    """The share found at each of `FILLS`."""
    reviewed: list[float]
    """The share that is either detected or in the review tier."""
    if_wrong: list[float]
    """The share found of objects whose spectrum is somewhat wrong."""
    trials: int


def plant(
    cube: Cube, fitted: CubeDetector, score: Array, detections: Sequence[Detection], colours: Array
) -> Trials | None:
    """Score copies of strips from all over the cube, with targets planted along their middles."""
    (lines, samples, _), bands = cube.data.shape, fitted.scene.basis.bands
    labels = fitted.targets.labels
    classes = [*dict.fromkeys(labels)]
    wanted = np.clip(lines * samples // PIXELS_PER_TRIAL, LEAST_TRIALS, MOST_TRIALS)
    wanted = wanted * min(len(classes), MAX_CURVES) ** 0.5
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
    turn, fill = np.divmod(rng.permutation(len(ground)), len(FILLS))
    wrong, target = turn % 2 == 1, turn // 2 % len(classes)
    members = np.array(labels) == np.array(classes)[target, None]
    spectra = _looks(fitted, (members * rng.random(members.shape)).argmax(1), wrong, rng)
    changes = _light(ground) * spectra - ground
    sigmas = _reached(cube, fitted, strips, _covers(np.array(FILLS)[fill], rng), changes)
    middles = np.repeat([top + rows // 2 for top, _ in strips], [len(x) for _, x in strips])
    needed = np.full(len(sigmas), fitted.options.sigmas)
    for each in detections:  # the threshold fell to the weakest one nearby
        if each.label in classes and each.details and each.details["sigmas"] < needed.max():
            near = abs(middles - each.y) < WINDOW_LINES / 2
            near &= target == classes.index(each.label)
            needed[near] = needed[near].clip(max=each.details["sigmas"])
    return Trials(
        target=target.tolist(),
        fill=fill.tolist(),
        wrong=wrong.tolist(),
        sigmas=sigmas.tolist(),
        detected=(sigmas > needed).tolist(),
        brightness=colours[middles, np.concatenate([x for _, x in strips])].mean(1).tolist(),
    )


def _looks(fitted: CubeDetector, which: Array, wrong: Array, rng: np.random.Generator) -> Array:
    """These targets in the scene's light, with draws of that estimate's error and their own."""
    light = fitted.scene.light
    lit, changed = fitted.scene.spectra.under(light)
    bands = lit.shape[1]
    modes = np.vstack([WRONG_SHAPE * smooth_modes(bands), np.full(bands, WRONG_LEVEL)])
    errors = wrong[:, None] * rng.normal(size=(len(which), len(modes))) @ modes
    if light:
        draws = rng.normal(size=(len(which), len(light.errors)))
        errors += changed[which, None] * draws @ light.errors
    dark = changed[which, None] * (light.dark if light else 0)
    return np.asarray((lit[which] - dark) * np.exp(errors) + dark)


def _covers(areas: Array, rng: np.random.Generator) -> Array:
    """(objects, 3, 3): the share of each pixel under a square centred within the middle one."""
    middle, half = rng.random((2, len(areas), 1)), np.sqrt(areas)[:, None] / 2
    down, across = np.diff(np.arange(-1, 3).clip(middle - half, middle + half))
    return np.asarray(down[:, :, None] * across[:, None])


def _reached(
    cube: Cube, fitted: CubeDetector, strips: list[tuple[int, Array]], covers: Array, changes: Array
) -> Array:
    """The greatest significance on each object."""
    (lines, samples, _), bands = cube.data.shape, fitted.scene.basis.bands
    rows, done = min(SPACING, lines), 0
    step, sigmas = max(1, BATCH_PIXELS // (rows * samples)), np.zeros(len(covers))
    for first in range(0, len(strips), step):
        batch = strips[first : first + step]
        stored = in_parallel(cube.data.__getitem__, (slice(top, top + rows) for top, _ in batch))
        copy = np.concatenate([*stored], dtype=np.float32)
        x = np.concatenate([each for _, each in batch])
        y = np.repeat(np.arange(len(batch)) * rows + rows // 2, [len(each) for _, each in batch])
        n, down, across = covers[done : done + len(x)].nonzero()
        at = (y[n] + down - 1).clip(0, len(copy) - 1), (x[n] + across - 1).clip(0, samples - 1)
        n, done = n + done, done + len(x)
        copy[at[0][:, None], at[1][:, None], bands] += covers[n, down, across, None] * changes[n]
        np.maximum.at(sigmas, n, fitted.significance(copy)[at].max(1))
    return sigmas


def _ground(cube: Cube, score: Array, y: int, x: Array) -> Array:
    """The mean of the examined pixels around each."""
    lines, samples, _ = cube.data.shape
    near = slice(max(y - 1, 0), min(y + 2, lines))
    beside = (x[:, None] + [-1, 0, 1]).clip(0, samples - 1)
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
    files: Sequence[tuple[Trials, int]], names: Sequence[str], review_sigmas: float
) -> list[ChanceCurve]:
    """Pool the files' trials, each weighted by its examined pixels."""
    if not files:
        return []
    target, fill, wrong, sigmas, detected, _ = (
        np.concatenate([getattr(trials, name) for trials, _ in files])
        for name in Trials.__struct_fields__
    )
    weight = np.concatenate([np.full(len(t.fill), pixels / len(t.fill)) for t, pixels in files])
    if len(names) > MAX_CURVES:
        names, target = ["the targets on average"], 0 * target

    def shares(among: Array, found: Array) -> list[float]:
        hits, total = (np.bincount(fill, weight * among * each) for each in (found, 1))
        return list(map(float, hits / total))

    found, listed = [], detected | (sigmas > review_sigmas)
    for index, name in enumerate(names):
        right, bent = (target == index) & ~wrong, (target == index) & wrong
        if np.bincount(fill, bent, len(FILLS)).all():
            exact = shares(right, detected)
            # Small objects gain more from being brighter than they lose, but none is counted on.
            columns = exact, shares(right, listed), [*map(min, exact, shares(bent, detected))]
            found.append(ChanceCurve(name, *columns, int(right.sum()) // len(FILLS)))
    return found


def by_brightness(trials: Trials) -> tuple[Array, Array]:
    """The bounds between the darker, middle and brighter third of a file's ground; and for each
    third the chance at the `MAPPED_FILLS`, of the hardest target, with its spectrum off or not."""
    target, fill, wrong, _, detected, brightness = map(np.array, msgspec.structs.astuple(trials))
    bounds = np.nanquantile(brightness, [1 / 3, 2 / 3])
    hits, counts = np.zeros((2, 3, len(FILLS), 2, min(target.max() + 1, MAX_CURVES)))
    at = np.searchsorted(bounds, brightness), fill, wrong * 1, target % MAX_CURVES
    np.add.at(hits, at, detected)
    np.add.at(counts, at, 1)
    upper = np.array([*map(FILLS.index, MAPPED_FILLS)])
    hits, counts = (each[:, upper] + each[:, upper - 1] for each in (hits, counts))
    return bounds, (hits / (counts + 1)).min((2, 3))  # one miss is assumed among few trials
