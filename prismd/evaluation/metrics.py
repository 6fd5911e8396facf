"""How well a score map separates what a mask marks from the rest.

A pixel that was not examined (NaN) ranks below every other, so a target there counts as missed.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from prismd.errors import InputError
from prismd.messages import Array

TOUCHING = np.ones((3, 3), bool)
OBJECT_RECALL = 0.8
"""False alarms are counted at the threshold that finds this share of the objects."""
PATCH_PIXELS = 100
"""The most pixels that one false alarm stands for."""


@dataclass(frozen=True, eq=False)
class Truth:
    """Two boolean maps (lines, samples). Pixels in neither don't count."""

    target: Array
    background: Array

    def __post_init__(self) -> None:
        if not self.target.any() or not self.background.any():
            lacking = "background" if self.target.any() else "target"
            raise InputError(f"the mask has no {lacking} pixels that count")

    @classmethod
    def of(cls, target: Array, ignored: Array | None = None, margin: int = 0) -> "Truth":
        """Pixels within `margin` of a target, which may hold some of it, don't count."""
        target = np.asarray(target, bool)
        near = ndimage.maximum_filter(target, 2 * margin + 1)
        return cls(target, ~near if ignored is None else ~near & ~ignored)

    def within(self, box: tuple[int, int, int, int], inside: bool = True) -> "Truth":
        """Only what lies inside (x0, y0, x1, y1), or outside it, counts."""
        (x0, y0, x1, y1), (lines, samples) = box, self.target.shape
        if not (0 <= x0 < x1 <= samples and 0 <= y0 < y1 <= lines):
            raise InputError(f"the region {x0} {y0} {x1} {y1} is not within 0 0 {samples} {lines}")
        counted = np.full(self.target.shape, not inside)
        counted[y0:y1, x0:x1] = inside
        return Truth(self.target & counted, self.background & counted)

    @cached_property
    def objects(self) -> Array:
        """Touching target pixels share a number, from 1."""
        return np.asarray(ndimage.label(self.target, TOUCHING)[0])


@dataclass(frozen=True, eq=False)
class Curve:
    """How many pixels score at least each threshold, from the highest threshold down.

    The thresholds are the targets' scores and the lowest score: the curves turn nowhere else.
    """

    thresholds: Array
    true: Array
    false: Array
    false_above: Array
    """The background pixels that score strictly more."""

    @classmethod
    def of(cls, score: Array, truth: Truth) -> "Curve":
        target, ground = (np.sort(_ranked(score[at])) for at in (truth.target, truth.background))
        thresholds = np.unique(np.r_[target, min(target[0], ground[0])])[::-1]
        return cls(
            thresholds,
            len(target) - np.searchsorted(target, thresholds),
            len(ground) - np.searchsorted(ground, thresholds),
            len(ground) - np.searchsorted(ground, thresholds, "right"),
        )

    @property
    def recall(self) -> Array:
        return np.asarray(self.true / self.true[-1])

    @property
    def precision(self) -> Array:
        return np.asarray(self.true / (self.true + self.false))

    @property
    def roc(self) -> tuple[Array, Array]:
        """The false-alarm rate and the recall at each corner."""
        rates = np.c_[self.false_above, self.false].ravel() / self.false[-1]
        return rates, np.c_[np.r_[0, self.recall[:-1]], self.recall].ravel()

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ self.precision)

    @property
    def auc(self) -> float:
        rates, recall = self.roc
        return float(np.trapezoid(recall, rates))

    def at_best_f1(self) -> tuple[float, float, float]:
        """The F1, false-alarm rate and accuracy at the threshold with the highest F1."""
        targets, ground = int(self.true[-1]), int(self.false[-1])
        f1 = 2 * self.true / (self.true + self.false + targets)
        true, false = int(self.true[f1.argmax()]), int(self.false[f1.argmax()])
        return float(f1.max()), false / ground, (true + ground - false) / (targets + ground)


def separability(score: Array, truth: Truth) -> float:
    """(μt − μb)² / (σt² + σb²), over the pixels that were examined."""
    seen = np.isfinite(score)
    target, ground = (score[at & seen].astype(float) for at in (truth.target, truth.background))
    if not len(target) or not len(ground):
        return 0.0
    gap = (target.mean() - ground.mean()) ** 2
    return float(gap / (target.var() + ground.var() + 1e-12 * gap)) if gap else 0.0


def false_alarms(score: Array, truth: Truth) -> tuple[int, int]:
    """Patches of background, and objects, that reach the threshold which finds 80% of objects.

    Where that threshold floods the ground, patches merge; so a large one counts as several.
    """
    score, count = _ranked(score), truth.objects.max()
    peaks = np.full(count, -np.inf)
    np.maximum.at(peaks, truth.objects[truth.target] - 1, score[truth.target])
    threshold = np.sort(peaks)[::-1][int(np.ceil(OBJECT_RECALL * count)) - 1]
    patches = ndimage.label((score >= threshold) & truth.background, TOUCHING)[0]
    sizes = np.bincount(patches[patches > 0])[1:]
    return int(np.ceil(sizes / PATCH_PIXELS).sum()), int((peaks >= threshold).sum())


def _ranked(score: Array) -> Array:
    return np.where(np.isnan(score), -np.inf, score)
