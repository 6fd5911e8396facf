"""From a score to its significance, by the scores of ordinary ground."""

import math

import numpy as np
from scipy.special import ndtri_exp

from prismd.messages import Array, Record


class TailModel(Record, frozen=True):
    """A power law, as real ground has: a tenth as likely is a fixed step up in the logarithm."""

    start: float
    """The logarithm of a score at which the chance would be 1."""
    decade: float
    """That step."""

    @classmethod
    def of(cls, logs: Array, chance: float, least: float = 1e-6) -> "TailModel":
        """Through what the ground reaches by this chance and by ten times it."""
        near, far = np.quantile(logs, [1 - 10 * chance, 1 - chance]).tolist()
        decade = max(far - near, least)
        return cls(near + decade * math.log10(10 * chance), decade)

    @classmethod
    def of_ground(cls, logs: Array, least: float) -> "TailModel":
        """Without outliers, so that a large object can't raise the threshold above itself."""
        half, tenth = np.quantile(logs, [0.5, 0.9])
        return cls.of(logs[logs <= tenth + 5 * (tenth - half)], 0.01, least)

    def sigmas(self, logs: Array) -> Array:
        decades = (logs - self.start) / self.decade
        return np.asarray(-ndtri_exp(-math.log(10) * decades.clip(0.3)))
