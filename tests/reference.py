"""The detectors as textbooks write them: slow, obvious and float64."""

import numpy as np

from prismd.pipeline.spectral.methods.recursive import (
    HANDOVER_LINES,
    MAX_REFRESH_LINES,
    REFRESH_LINES,
    REFRESH_PIXELS,
)


def sums(pixels):
    """Σ [1, x] [1, x]ᵀ."""
    x = np.asarray(pixels, float).reshape(-1, pixels.shape[-1])
    x = np.c_[np.ones(len(x)), x]
    return x.T @ x


def textbook(pixels, target, background=None):
    """Scores of (..., bands) pixels, against their own `sums` unless given others."""
    background = sums(pixels) if background is None else background
    x = np.asarray(pixels, float).reshape(-1, pixels.shape[-1])
    count, correlation = background[0, 0], background[1:, 1:]
    mean = background[0, 1:] / count
    covariance = (correlation - count * np.outer(mean, mean)) / (count - 1)
    to_target = np.linalg.solve(covariance, target - mean)
    energy = to_target @ (target - mean)
    rx = np.einsum("ij,ji->i", x - mean, np.linalg.solve(covariance, (x - mean).T))
    mf = (x - mean) @ to_target / energy
    cem = np.linalg.solve(correlation, target)
    cosine = x @ target / np.linalg.norm(x, axis=1) / np.linalg.norm(target)
    scores = {
        "rx": rx,
        "mf": mf,
        "ace": np.sign(mf) * mf**2 * energy / rx,
        "cem": x @ cem / (cem @ target),
        "sam": -np.arccos(cosine.clip(-1, 1)),
    }
    return {name: score.reshape(pixels.shape[:-1]) for name, score in scores.items()}


class RecursiveReference:
    """The streaming background, on the stage's timetable."""

    def __init__(self, target, held_lines, memory_lines):
        self.target, self.memory_lines, self.wait = target, memory_lines, REFRESH_LINES
        self.since, self.sums, self.in_use = -held_lines, 0, None

    def score(self, line):
        return textbook(line, self.target, self.in_use)

    def learn(self, line):
        self.sums, self.since = self.sums + sums(line), self.since + 1
        if self.since == 0:
            self.in_use = self.next = self.sums
        elif self.since == self.wait:
            self.next, self.sums = self.sums, self.sums * np.exp(-self.wait / self.memory_lines)
            longest = min(REFRESH_PIXELS // len(line), MAX_REFRESH_LINES)
            self.since, self.wait = 0, max(min(2 * self.wait, longest), REFRESH_LINES)
        elif self.since == HANDOVER_LINES:
            self.in_use = self.next


def error(ours, reference):
    """The largest difference, as a share of the reference's range."""
    return np.abs(ours - reference).max() / np.ptp(reference)
