"""What a bin's model remembers of its training: the rig's settings, and how its spots looked."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from prismd.pipeline.dual_band.novelty import KnownSpots, Novelty, appearance
from prismd.training.dual_band.examples import Example
from prismd.training.dual_band.search import OUTER_FOLDS, FeatureSet

LEAST_SPREAD = 0.03
"""Of a class, in lg."""
LEAST_LIMIT = 18.5
"""A Gaussian in four dimensions passes this once in 1,000 times."""


def needs_of(scenes: Sequence[Example]) -> dict[str, list[str]]:
    """Only the settings that are known for every pair."""
    keys = [key for one in scenes[:1] for key in one.setup if all(key in x.setup for x in scenes)]
    return {key: sorted({scene.setup[key] for scene in scenes}) for key in keys}


def known_spots(samples: FeatureSet, classes: int) -> KnownSpots:
    unseen = []
    for fit, test in samples.folds(OUTER_FOLDS):
        distances = Novelty(_gaussians(samples.part(fit), classes)).distances(samples.features)
        unseen += distances[0, samples.classes[test], test].tolist()
    limit = 3 * float(np.quantile(unseen, 0.9))  # a higher quantile would follow wrong labels
    return replace(_gaussians(samples, classes), limit=max(limit, LEAST_LIMIT))


def _gaussians(samples: FeatureSet, classes: int) -> KnownSpots:
    """A class without examples takes them all."""
    points, known = appearance(samples.features), KnownSpots(means=[], whitening=[])
    for number in range(classes):
        own = points[samples.classes == number] if number in samples.classes else points
        covariance = np.cov(own.T, ddof=0) + LEAST_SPREAD**2 * np.eye(4)
        known.means.append(own.mean(axis=0).round(4).tolist())
        known.whitening.append(np.linalg.cholesky(np.linalg.inv(covariance)).round(3).tolist())
    return known
