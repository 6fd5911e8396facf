"""Random changes to training images that leave their polarisation physically possible.

There is no change of hue or gamma and no rotation, which would all falsify it.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from prismd.messages import Array
from prismd.pipeline.yolo.channels import ANALYSERS, RATIOS
from prismd.pipeline.yolo.letterbox import GREY
from prismd.training.yolo.recipe import Recipe
from prismd.training.yolo.samples import WHITE, Sample, Samples

COLLAGE_SHARE = 0.7
AIMED_SHARE = 0.6
"""Of the pieces cut from images, those that are placed so as to hold an object."""
MIN_VISIBLE = 0.25
"""An object that is cut to less than this share of its area loses its label."""


class Batch(NamedTuple):
    images: Tensor
    """(batch, channels, rows, columns), uint16."""
    truth: Tensor
    """(batch, objects, 5), as `detection_loss` takes it."""


class Batches(torch.utils.data.Dataset[Batch]):
    """A step's batch depends on the seed, step and process alone, so that a run can resume."""

    def __init__(self, samples: Samples, recipe: Recipe, crop_px: int, rank: int, world: int):
        self._samples, self._recipe, self._side = samples, recipe, crop_px
        self._rank, self._world = rank, world

    def __getitem__(self, step: int) -> Batch:
        recipe, samples = self._recipe, self._samples
        random = np.random.default_rng([recipe.seed, step, self._rank])
        images = np.empty((recipe.batch, samples.channels, self._side, self._side), np.uint16)
        labels = []
        for seen, image in enumerate(images, (step * self._world + self._rank) * recipe.batch):
            epoch, place = divmod(seen, len(samples))
            first = _shuffled(len(samples), recipe.seed, epoch)[place]
            labels.append(self._compose(image, first, random))
        truth = np.full((recipe.batch, max(1, *map(len, labels)), 5), -1, np.float32)
        for row, each in zip(truth, labels, strict=True):
            row[: len(each)] = each
        return Batch(torch.from_numpy(images), torch.from_numpy(truth))

    def _compose(self, image: Array, first: int, random: np.random.Generator) -> Array:
        """Fill the image with a piece of one sample, or with pieces of four."""
        side, chosen = self._side, [first, *random.integers(len(self._samples), size=3)]
        windows = [(0, 0, side, side)]
        if random.random() < COLLAGE_SHARE:
            x, y = random.integers(side // 4, side * 3 // 4, 2)
            windows = [(0, 0, x, y), (x, 0, side, y), (0, y, x, side), (x, y, side, side)]
        labels = []
        for (x0, y0, x1, y1), index in zip(windows, chosen, strict=False):
            sample, zoom = self._samples[index], self._recipe.zoom
            scale = self._samples.size_px / max(sample.planes.shape[1:])
            scale *= random.uniform(1 - zoom, 1 + zoom)
            inside = _cut(sample, scale, image[:, y0:y1, x0:x1], random)
            labels.append(np.add(inside, (x0, y0, x0, y0, 0)))
        return np.concatenate(labels)


@lru_cache(2)
def _shuffled(count: int, seed: int, epoch: int) -> Array:
    return np.random.default_rng([seed, epoch]).permutation(count)


def _cut(sample: Sample, scale: float, out: Array, random: np.random.Generator) -> Array:
    """Fill `out` with a random piece of the scaled sample. Returns the labels within it."""
    room, extent = np.array(out.shape[:0:-1]), np.multiply(sample.planes.shape[:0:-1], scale)
    boxes = sample.labels[:, :4].reshape(-1, 2, 2) * extent
    least, most = np.minimum(extent - room, 0) - 16, np.maximum(extent - room, 0) + 16
    corner = least + random.random(2) * (most - least)
    if len(boxes) and random.random() < AIMED_SHARE:
        centre = boxes[random.integers(len(boxes))].mean(axis=0)
        corner = np.clip(centre - random.uniform(0.1, 0.9, 2) * room, least, most)
    corner = corner.round()  # so that an unscaled image is copied without blur
    shift = (scale - 1) / 2 - corner  # OpenCV counts from the first pixel's centre
    matrix = np.array([[scale, 0, shift[0]], [0, scale, shift[1]]])
    for source, target in zip(sample.planes, out, strict=True):
        target[:] = cv2.warpAffine(source, matrix, room.tolist(), borderValue=[GREY * WHITE])
    visible = np.clip(boxes - corner, 0, room)
    areas = [(each[:, 1] - each[:, 0]).prod(axis=1) for each in (visible, boxes)]
    kept = areas[0] > MIN_VISIBLE * areas[1]
    return np.column_stack([visible[kept].reshape(-1, 4), sample.labels[kept, 4]])


def vary(batch: Batch, planes: Sequence[str], recipe: Recipe) -> tuple[Tensor, Tensor]:
    """Images from 0 to 1, mirrored, veiled and exposed at random on their device, and the truth."""
    images, truth = batch.images.float() / WHITE, batch.truth.clone()
    if recipe.flip and can_mirror(planes):
        half = len(images) // 2
        images[:half] = mirror(images[:half], planes)
        truth[:half, :, 0:3:2] = images.shape[3] - truth[:half, :, 0:3:2].flip(2)
    if recipe.haze and planes and set(planes) <= {*ANALYSERS, "s0"}:
        images = veil(images, planes, recipe.haze)
    gains = _uniform(images, 1 - recipe.gain, 1 + recipe.gain)
    return expose(images, planes, gains).clamp(0, 1), truth


def can_mirror(planes: Sequence[str]) -> bool:
    """A mirror swaps I45 and I135, so one of them alone must be derived from I0 and I90."""
    if any(name.startswith(("i45.", "i135.")) for name in planes):  # of one colour
        return False
    return ("i45" in planes) == ("i135" in planes) or {"i0", "i90"} <= set(planes)


def mirror(images: Tensor, planes: Sequence[str]) -> Tensor:
    """From left to right, which negates every angle of polarisation."""
    images = images.flip(3)
    old = dict(zip(planes, images.clone().unbind(1), strict=False))
    for index, name in enumerate(planes):
        if name.partition(".")[0] in ("s2", "p2", "aolp"):
            images[:, index] = 1 - old[name]
        elif other := {"i45": "i135", "i135": "i45"}.get(name):
            images[:, index] = old[other] if other in old else old["i0"] + old["i90"] - old[name]
    return images


def expose(images: Tensor, planes: Sequence[str], gains: Tensor) -> Tensor:
    """More or less light scales the intensities, but not the degree or the angle."""
    exposed = images * gains
    for index, name in enumerate(each.partition(".")[0] for each in planes):
        if name in ("s1", "s2"):
            exposed[:, index] += (1 - gains[:, 0]) / 2
        elif name in RATIOS:
            exposed[:, index] = images[:, index]
    return exposed


def veil(images: Tensor, planes: Sequence[str], share: float) -> Tensor:
    """Replace some of the light with weakly polarised airlight, unevenly, and add noise."""
    patches = torch.rand(len(images), 1, 4, 4, device=images.device)
    depth = functional.interpolate(patches, images.shape[2:], mode="bilinear") + 0.5
    veiled = _uniform(images, 0, 1) < share
    clear = torch.exp(-depth * _uniform(images, 0, 2) * veiled)
    degree, angle = _uniform(images, 0, 0.1), _uniform(images, 0, math.pi)
    passed = [
        1 + degree * torch.cos(2 * (math.radians(ANALYSERS[name]) - angle))
        if name in ANALYSERS
        else torch.ones_like(degree)
        for name in planes
    ]
    airlight = _uniform(images, 0.25, 0.7) * torch.cat(passed, 1)
    noise = torch.randn_like(images) * _uniform(images, 0, 0.01) * veiled
    return torch.lerp(airlight, images, clear) + noise


def _uniform(images: Tensor, low: float, high: float) -> Tensor:
    """One number for each image."""
    return torch.empty(len(images), 1, 1, 1, device=images.device).uniform_(low, high)
