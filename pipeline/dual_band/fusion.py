"""Joining a network's answer with the classifier's, and adding up a track's frames."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from prismd.messages import Array, Record

CAT_EYE_PREFERENCE = 1.2
"""A preset that names an optic counts this much more, since missing one costs the most."""
MEMORY = 0.9
"""Each frame of a track counts this much of the next."""
DOUBT = 0.01
"""Added to every probability, so that no single frame or model rules a class out."""


class Thresholds(Record, frozen=True, kw_only=True):
    """By default the classifier's answer always counts."""

    trigger_score: float = 1.0
    """The classifier is asked about a candidate that scores less than this,"""
    trigger_area_px: float = 0.0
    """or whose box is smaller than this."""
    accept_confidence: float = 0.0
    """Its answer counts if its probability is at least this,"""
    accept_margin: float = 0.0
    """and leads the next class's by at least this."""


class Candidates(NamedTuple):
    boxes: Array
    """(candidates, 4): x0, y0, x1, y1."""
    scores: Array
    """From 0 to 1."""
    class_scores: Array | None = None
    """A network's, (candidates, classes). The spot finder has none."""

    def shares(self) -> Array:
        """The class scores as probabilities. What they leave is shared by all classes."""
        assert self.class_scores is not None
        total = self.class_scores.sum(axis=1, keepdims=True)
        rest = (1 - total).clip(0) / self.class_scores.shape[1]
        shares: Array = self.class_scores / total.clip(1) + rest
        return shares


class Decisions(NamedTuple):
    probabilities: Array
    """(candidates, classes)."""
    by_classifier: Array
    """Whether the classifier's answer counted."""


def best_preset(presets: Array, is_cat_eye: Array) -> Array:
    """Of probabilities (candidates, presets, classes), those with most confidence × margin."""
    confidence, margin = _lead(presets)
    preference = np.where(is_cat_eye[presets.argmax(axis=2)], CAT_EYE_PREFERENCE, 1)
    chosen = (confidence * margin * preference).argmax(axis=1)
    return np.asarray(presets[np.arange(len(presets)), chosen])


def fuse(found: Candidates, presets: Array, is_cat_eye: Array, limits: Thresholds) -> Decisions:
    """An answer of the classifier that is both asked for and accepted is pooled with the network's.

    To replace the network's would discard it where the two err on different candidates.
    """
    best = best_preset(presets, is_cat_eye)
    if found.class_scores is None:
        return Decisions(best, np.ones(len(best), bool))
    confidence, margin = _lead(best)
    areas = (found.boxes[:, 2:] - found.boxes[:, :2]).prod(axis=1)
    triggered = (found.scores < limits.trigger_score) | (areas < limits.trigger_area_px)
    accepted = (confidence >= limits.accept_confidence) & (margin >= limits.accept_margin)
    own, counts = found.shares(), triggered & accepted
    pooled = _from_logs((np.log(own + DOUBT) + np.log(best + DOUBT)) / 2)
    return Decisions(np.where(counts[:, None], pooled, own), counts)


def _lead(probabilities: Array) -> tuple[Array, Array]:
    """The highest probability, and its margin over the next."""
    ranked = np.sort(probabilities)
    return ranked[..., -1], ranked[..., -1] - ranked[..., -2]


def _from_logs(logs: Array) -> Array:
    """Probabilities, from a mean of the logarithms of some to which `DOUBT` was added."""
    mean = np.maximum(np.exp(logs) - DOUBT, 1e-12)
    probabilities: Array = mean / mean.sum(axis=-1, keepdims=True)
    return probabilities


class TrackEvidence:
    """The weighted geometric mean of each track's probabilities.

    Frames share a specimen and its weather, so their mean is taken and not their product.
    """

    def __init__(self) -> None:
        self._tracks: dict[int, tuple[int, Array]] = {}
        """How many frames each has had, and the weighted sum of their logarithms."""

    def add(self, tracks: Sequence[int], probabilities: Array) -> tuple[Array, Array]:
        """Each of these tracks' number of frames, and its probabilities so far."""
        frames, logs = np.ones(len(tracks), int), np.log(probabilities + DOUBT)
        for index, track in enumerate(tracks):
            if known := self._tracks.get(track):
                frames[index] += known[0]
                logs[index] += MEMORY * known[1]
            self._tracks[track] = frames[index], logs[index].copy()
        weights = (1 - MEMORY**frames) / (1 - MEMORY)
        return frames, _from_logs(logs / weights[:, None])

    def keep(self, alive: set[int]) -> None:
        for ended in self._tracks.keys() - alive:
            del self._tracks[ended]
