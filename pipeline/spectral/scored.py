"""What a detector says about a run of pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from prismd.messages import Array

NOBODY = np.empty(0, np.intp)
NOTHING = np.empty(0, np.float32)


def strongest(sigmas: Array, least: float) -> tuple[Array, Array, Array]:
    """Of (targets, pixels): the pixels where any is above `least`, the greatest, and its value."""
    most = np.fmax.reduce(sigmas)
    if not len(hits := (most > least).nonzero()[0]):
        return NOBODY, NOBODY, NOTHING
    return hits, np.fmax(sigmas[:, hits], -np.inf).argmax(0), most[hits]


class Doubts(NamedTuple):
    """Pixels that passed the threshold, and whose significance a further test then lowered."""

    pixels: Array
    planes: Array
    sigmas: Array
    """Before that test."""
    reasons: list[str]


class Scored(Struct, frozen=True, eq=False):
    """The outcome for a run of pixels, which are numbered along each line in turn."""

    scores: Array
    """(planes, pixels) float32, NaN where not examined: the method's plane for each target, then
    those of `Options.also`."""
    hits: Array = NOBODY
    """The pixels whose significance passes `Options.least_sigmas`, ascending."""
    hit_planes: Array = NOBODY
    """The target that each hit resembles most."""
    sigmas: Array = NOTHING
    """Each hit's significance: ground reaches it as rarely as a normal variable reaches this."""
    suspects: Array = NOBODY
    """The pixels to keep out of a recursive background."""
    doubts: Doubts = Doubts(NOBODY, NOBODY, NOTHING, [])

    @classmethod
    def of(cls, scores: Array, sigmas: Array, least: float) -> "Scored":
        """From the significance of every pixel for every target, (targets, pixels)."""
        return cls(scores, *strongest(sigmas, least))

    @classmethod
    def join(cls, parts: Sequence["Scored"]) -> "Scored":
        starts = np.cumsum([0] + [part.scores.shape[1] for part in parts[:-1]])
        return cls(
            np.concatenate([part.scores for part in parts], 1),
            np.concatenate([part.hits + at for part, at in zip(parts, starts, strict=True)]),
            np.concatenate([part.hit_planes for part in parts]),
            np.concatenate([part.sigmas for part in parts]),
        )

    def above(self, sigmas: float) -> "Scored":
        """With only the hits that are more significant than this."""
        if not len(self.hits):
            return self
        kept = self.sigmas > sigmas
        return Scored(self.scores, self.hits[kept], self.hit_planes[kept], self.sigmas[kept])
