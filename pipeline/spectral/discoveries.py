"""A threshold that falls where much is found, by Benjamini and Hochberg's rule.

Among the objects of the latest lines, the k most significant are accepted for the greatest k with

    p(k-th) ≤ rate + share × (k − UNAIDED) / pixels

so empty ground keeps the fixed rate, and a field of many weak objects is reported.
"""

from collections import deque
from math import erfc, inf
from typing import Generic, TypeVar

import numpy as np

Found = TypeVar("Found")

STREAMING = 0.015
"""The greatest share for a stream, which tests each object in many windows."""
UNAIDED = 2
"""Real ground holds a few odd things, so this many lend no support."""
WINDOW_LINES = 512


def _chance(sigmas: float) -> float:
    return erfc(sigmas / 2**0.5) / 2


class Discoveries(Generic[Found]):
    def __init__(self, sigmas: float, pixels: int, share: float) -> None:
        """`sigmas` is the fixed threshold, `pixels` those of a window, and `share` may be false."""
        self._rate, self._step = _chance(sigmas), share / pixels
        self._recent: deque[tuple[int, float]] = deque()
        self._waiting: list[tuple[int, float, Found]] = []
        self.due = inf
        """Up to this line, there is nothing to settle."""

    def add(self, line: int, sigmas: float, waiting: Found | None = None) -> None:
        """Count an object that ended at this line. One under the threshold is left `waiting`."""
        self._recent.append((line, _chance(sigmas)))
        if waiting:
            self._waiting.append((line, _chance(sigmas), waiting))
        self.due = -inf if self._waiting else inf
        while self._recent[0][0] < line - WINDOW_LINES:
            self._recent.popleft()

    def settle(self, line: float) -> tuple[list[Found], list[Found]]:
        """Those of the waiting that are now accepted, and those that no longer can be."""
        chances = np.sort([chance for _, chance in self._recent])
        support = np.arange(1 - UNAIDED, len(chances) + 1 - UNAIDED).clip(0)
        limit = chances[chances <= self._rate + self._step * support].max(initial=0)
        accepted = [each for _, p, each in self._waiting if p <= limit]
        left = [each for each in self._waiting if each[1] > limit]
        self._waiting = [each for each in left if each[0] >= line - WINDOW_LINES]
        self.due = self._waiting[0][0] + WINDOW_LINES if self._waiting else inf
        return accepted, [each for y, _, each in left if y < line - WINDOW_LINES]
