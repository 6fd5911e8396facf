"""Telling when spots are unlike those that the classifier learnt from.

Each class is a Gaussian in lg energy and lg radius of both bands. A wrong gain mostly turns one
class into a brighter or dimmer one, which no single spot shows, so the spots vote on the gain.
"""

import numpy as np

from prismd.messages import Array, Record
from prismd.pipeline.dual_band.fusion import MEMORY

GAINS = np.array([1, 0.55, 0.25, 1.8, 4])
"""Those that are tried. The weather alone would set off any that is closer to 1."""
TAIL = 8
"""Degrees of freedom of the Student's t that a vote assumes."""
MAX_VOTE, ALARM = 3.0, 3.0
"""Log likelihood ratios: the most that one spot adds in a pair, and the sum that is believed."""


def appearance(features: Array) -> Array:
    """(spots, 4), from features (spots, presets, 14)."""
    area, intensity, radius = (features[:, 0, [index, index + 4]] for index in range(3))
    return np.asarray(np.log10(np.hstack([area * (intensity + 1), radius])), float)


class KnownSpots(Record, frozen=True, kw_only=True):
    """One bin's training data, by class."""

    means: list[list[float]]
    whitening: list[list[list[float]]]
    """Cholesky factors of the inverse covariances."""
    limit: float = np.inf
    """Few spots of unseen blocks lie further from their class."""


class Novelty:
    def __init__(self, known: KnownSpots) -> None:
        self._means, self._whitening = np.array(known.means), np.array(known.whitening)
        self._limit, self._votes = known.limit, np.zeros(len(GAINS))
        self._so_far: dict[int, float] = {}
        """Each track's running mean distance from its class, so that noise doesn't decide."""

    def distances(self, features: Array) -> Array:
        """Squared Mahalanobis distances (gains, classes, spots)."""
        means = self._means + np.log10(GAINS)[:, None, None] * (1, 1, 0, 0)
        return np.asarray(
            np.square((appearance(features) - means[:, :, None]) @ self._whitening).sum(3)
        )

    def judge(
        self, features: Array, classes: Array, voters: Array, tracks: list[int]
    ) -> tuple[Array, float]:
        """Which spots are like the classes given them, and the gain so far by a CUSUM test."""
        distances = self.distances(features)
        voters = voters & (distances.min(axis=(0, 1)) <= self._limit)  # strangers have no say
        heights = np.linalg.det(self._whitening)[:, None]
        fits = np.log((heights * (1 + distances[..., voters] / TAIL) ** -(TAIL / 2 + 2)).sum(1))
        votes = (fits - fits[0]).clip(-MAX_VOTE, MAX_VOTE).sum(axis=1)
        self._votes = (MEMORY * self._votes.clip(0, 3 * ALARM) + votes).clip(0)
        gain = GAINS[self._votes.argmax()] if self._votes.max() > ALARM else 1
        own = distances[0, classes, np.arange(len(classes))].clip(max=3 * self._limit)
        own = (own + 3 * np.array([*map(self._so_far.get, tracks, own)])) / 4
        self._so_far = dict(zip(tracks, own, strict=True))
        return own <= self._limit, gain
