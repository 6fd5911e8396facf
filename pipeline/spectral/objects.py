"""From scored lines to one detection per object, and one gap per masked stretch."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from math import inf, isnan
from typing import Any

import numpy as np
from msgspec.structs import replace

from prismd.messages import Array, Detection, Gap
from prismd.pipeline.spectral.discoveries import STREAMING, WINDOW_LINES, Discoveries
from prismd.pipeline.spectral.light import CALIBRATED, Light
from prismd.pipeline.spectral.options import SpectralOptions, find_method
from prismd.pipeline.spectral.scored import Scored

MAX_LINES = 350
"""Anything longer is reported in pieces, so that its news doesn't wait for its end."""
MATCHES = 3


@dataclass(eq=False)
class _Patch:
    """Pixels that belong together, as far as they have been seen."""

    x0: int
    y0: int
    x1: int
    y1: int
    pixels: int
    time_ns: int
    plane: int = 0
    peak: tuple[float, int, int, tuple[int, ...]] = (0.0, 0, 0, ())
    """Score, x, y, and the members of its class that match best there."""
    sigmas: float = 0.0
    doubt: tuple[float, str] = (0.0, "")
    """The greatest significance that a further test took away, and why."""
    edge: list[tuple[int, int]] = field(default_factory=list)
    """The runs of samples in its latest line."""
    heir: "_Patch | None" = None
    """The patch that it has become part of."""

    def absorb(self, other: "_Patch") -> None:
        self.x0, self.y0 = min(self.x0, other.x0), min(self.y0, other.y0)
        self.x1, self.y1 = max(self.x1, other.x1), max(self.y1, other.y1)
        self.pixels += other.pixels
        self.time_ns = max(self.time_ns, other.time_ns)
        self.peak = max(self.peak, other.peak)
        self.sigmas, self.doubt = max(self.sigmas, other.sigmas), max(self.doubt, other.doubt)
        self.edge += other.edge

    @property
    def box(self) -> tuple[int, int, int, int]:
        return self.x0, self.y0, self.x1, self.y1


class _Tier:
    """The patches that reach the latest line, of pixels more significant than `joining`."""

    def __init__(self, joining: float, with_doubted: bool) -> None:
        self._joining, self._with_doubted = joining, with_doubted
        self.open: list[_Patch] = []

    def add(self, first: int, end: int, pixels: list[_Patch]) -> list[_Patch]:
        """Take the hits of the next lines, and return what ended before the last of them."""
        ended, following = [], first
        own = (p for p in pixels if p.sigmas > self._joining or (self._with_doubted and p.doubt[0]))
        for y, runs in groupby(_runs(own), lambda r: r.y0):
            ended += self.close() if y > following else []
            ended += self._grow(list(runs))
            following = y + 1
        return ended + self.close() if following < end else ended

    def close(self) -> list[_Patch]:
        return self._grow([])

    def _grow(self, runs: list[_Patch]) -> list[_Patch]:
        """Join the next line's runs on, and return the patches that have ended."""
        above = {(p.plane, x): p for p in self.open for run in p.edge for x in range(*run)}
        for patch in self.open:
            patch.edge = []
        for run in runs:
            for x in range(run.x0 - 1, run.x1 + 1):
                touched = above.get((run.plane, x))
                while touched and touched.heir:
                    touched = touched.heir
                if touched and touched is not run:
                    run.absorb(touched)
                    touched.heir = run
        ended = [*self.open, *(run for run in runs if run.y1 - run.y0 >= MAX_LINES)]
        self.open = [run for run in runs if not run.heir and run.y1 - run.y0 < MAX_LINES]
        return [p for p in ended if not p.heir]


class ObjectFinder:
    """Joins hits on the same class of target that touch, diagonally too.

    Three tiers are joined apart, so that none changes a higher one's objects: those above the
    threshold; those that it may adapt to, or that passed it and were doubted; and those to review.
    """

    def __init__(
        self,
        source: str,
        labels: Sequence[str],
        names: Sequence[str],
        options: SpectralOptions,
        samples: int,
        lines: int | None = None,
    ) -> None:
        """`labels` and `names` are of the detector's planes. A stream has no `lines`."""
        self.source, self.labels, self._options = source, tuple(dict.fromkeys(labels)), options
        self.light: Light | None = None
        self._names, self._classes = names, np.array([*map(self.labels.index, labels)])
        joining, review = options.joining_sigmas, options.review_sigmas
        adapted = options.adapted_sigmas
        self._tiers = [_Tier(joining, False)]
        if share := find_method(options.chosen).adapts:
            self._tiers.append(_Tier(adapted, True))
        self._review = _Tier(min(joining, review), True) if review < adapted else None
        self._tiers += filter(None, [self._review])
        pixels = min(lines or WINDOW_LINES, WINDOW_LINES) * samples
        rule = options.sigmas, pixels, share if lines else min(share, STREAMING)
        self._discoveries = [Discoveries[_Patch](*rule) for _ in self.labels]
        self._masked: _Patch | None = None
        self._next_line = 0

    def by_class(self, scores: Array) -> Array:
        """(labels, pixels): the best of each class's planes."""
        if len(self.labels) == len(scores):
            return scores
        return np.array([scores[self._classes == k].max(0) for k in range(len(self.labels))])

    def add(self, first: int, times_ns: Sequence[int], scored: Scored) -> list[Detection | Gap]:
        """Take lines from number `first` on, and return what is settled before the last of them."""
        ended = [] if first == self._next_line else self._break()
        self._next_line = end = first + len(times_ns)
        pixels = self._pixels(first, times_ns, scored)
        for tier in self._tiers:
            if tier.open or pixels:
                ended += self._judge(tier, tier.add(first, end, pixels))
        ended += self._settle(end)
        plane = scored.scores[0]
        if self._masked or isnan(plane[plane.argmax()]):  # argmax stops at the first NaN
            ended += self._gaps(first, times_ns, np.isnan(plane).reshape(len(times_ns), -1))
        return ended

    def close(self) -> list[Detection | Gap]:
        return [*self._break(), *self._settle(inf)]

    def _break(self) -> list[Detection | Gap]:
        found = [each for tier in self._tiers for each in self._judge(tier, tier.close())]
        return [*found, *self._close_gap()]

    def _judge(self, tier: _Tier, patches: list[_Patch]) -> Iterator[Detection]:
        sure, adapted = self._options.sigmas, self._options.adapted_sigmas
        for patch in patches:
            if tier is self._tiers[0]:
                if patch.sigmas > sure:
                    yield self._detection(patch)
            elif tier is self._review:
                if patch.sigmas <= adapted and not patch.doubt[0]:
                    yield from self._to_review([patch])
            elif patch.sigmas <= adapted:
                yield from self._to_review([patch])
            else:
                waiting = patch if patch.sigmas <= sure else None
                self._discoveries[patch.plane].add(patch.y1, patch.sigmas, waiting)

    def _settle(self, line: float) -> Iterator[Detection]:
        for discoveries in self._discoveries:
            if line > discoveries.due:
                accepted, refused = discoveries.settle(line)
                yield from (*map(self._detection, accepted), *self._to_review(refused))

    def _to_review(self, patches: list[_Patch]) -> Iterator[Detection]:
        for patch in patches:
            if patch.doubt[0]:
                doubt = {"undoubted_sigmas": round(patch.doubt[0], 2), "reason": patch.doubt[1]}
                yield self._detection(patch, tier="review", **doubt)
            elif patch.sigmas > self._options.review_sigmas:
                yield self._detection(patch, tier="review")

    def _pixels(self, first: int, times_ns: Sequence[int], scored: Scored) -> list[_Patch]:
        """Each hit or doubted pixel, from left to right and line by line."""
        doubts = scored.doubts
        if not len(scored.hits) and not doubts.reasons:
            return []
        samples, pixels = scored.scores.shape[1] // len(times_ns), dict[int, _Patch]()
        sigmas = np.append(scored.sigmas, np.zeros(len(doubts.pixels)))
        places = np.append(scored.hits, doubts.pixels)
        planes = np.append(scored.hit_planes, doubts.planes)
        classes, matches = self._classes[planes], [()] * len(places)
        scores = scored.scores[planes, places]
        if len(self.labels) < len(self._classes):
            among = np.where(self._classes[:, None] == classes, scored.scores[:, places], -inf)
            scores = among.max(0)
            matches = [*map(tuple, np.argsort(-among, 0)[:MATCHES].T.tolist())]
        columns = (each.tolist() for each in (places, classes, scores, sigmas))
        for place, plane, score, own, best in zip(*columns, matches, strict=True):
            line, x = divmod(place, samples)
            y, time_ns = first + line, times_ns[line]
            pixels.setdefault(
                place, _Patch(x, y, x + 1, y + 1, 1, time_ns, plane, (score, x, y, best), own)
            )
        for place, before, reason in zip(doubts.pixels, doubts.sigmas, doubts.reasons, strict=True):
            pixels[place].doubt = float(before), reason
        return [pixels[place] for place in sorted(pixels)]

    def _gaps(self, first: int, times_ns: Sequence[int], masks: Array) -> Iterator[Gap]:
        for y, (time_ns, mask) in enumerate(zip(times_ns, masks, strict=True), first):
            masked = mask.nonzero()[0]
            if self._masked and (not len(masked) or y - self._masked.y0 >= MAX_LINES):
                yield from self._close_gap()
            if len(masked):
                patch = _Patch(int(masked[0]), y, int(masked[-1]) + 1, y + 1, len(masked), time_ns)
                if self._masked:
                    patch.absorb(self._masked)
                self._masked = patch

    def _detection(self, patch: _Patch, **details: Any) -> Detection:
        score, x, y, best = patch.peak
        if np.count_nonzero(self._classes == patch.plane) > 1:
            details["matches"] = [self._names[k] for k in best if self._classes[k] == patch.plane]
        if self.light and self.light.heeded and self.light.kind != CALIBRATED:
            details["light"] = self.light.summary
        return Detection(
            source=self.source,
            time_ns=patch.time_ns,
            seq=0,
            label=self.labels[patch.plane],
            score=score,
            x=x + 0.5,
            y=y + 0.5,
            box=patch.box,
            method=self._options.chosen,
            frame=patch.y1 - 1,
            pixels=patch.pixels,
            details={"sigmas": round(patch.sigmas, 2), **details},
        )

    def _close_gap(self) -> Iterator[Gap]:
        patch, self._masked = self._masked, None
        if patch:
            lines, detail = patch.y1 - patch.y0, "saturated or without data"
            gap = Gap.of(self.source, patch.time_ns, patch.y0, lines, detail, "masked")
            yield replace(gap, pixels=patch.pixels, box=patch.box)


def _runs(pixels: Iterable[_Patch]) -> list[_Patch]:
    """Neighbours of the same class in a line."""
    runs: list[_Patch] = []
    for p in pixels:
        if runs and (runs[-1].y0, runs[-1].x1, runs[-1].plane) == (p.y0, p.x0, p.plane):
            run = runs[-1]
            run.x1, run.pixels, run.peak = p.x1, run.pixels + 1, max(run.peak, p.peak)
            run.sigmas, run.doubt = max(run.sigmas, p.sigmas), max(run.doubt, p.doubt)
        else:
            runs.append(_Patch(*p.box, 1, p.time_ns, p.plane, p.peak, p.sigmas, p.doubt))
    for run in runs:
        run.edge = [(run.x0, run.x1)]
    return runs


def is_doubted(message: object) -> bool:
    """Whether it is an object that passed the threshold, and went to review for a stated reason."""
    return isinstance(message, Detection) and "undoubted_sigmas" in (message.details or {})


def sigmas_of(detection: Detection) -> float:
    return float((detection.details or {}).get("sigmas", detection.score))


def is_review(detection: Detection) -> bool:
    return (detection.details or {}).get("tier") == "review"
