"""From scored lines to one detection per object, and one gap per masked stretch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from math import inf, isnan

import numpy as np
from msgspec.structs import replace

from prismd.messages import Array, Detection, Gap
from prismd.pipeline.spectral.options import SpectralOptions
from prismd.pipeline.spectral.scored import Scored

MAX_LINES = 350
"""Anything longer is reported in pieces, so that its news doesn't wait for its end."""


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
    peak: tuple[float, int, int] = (0.0, 0, 0)
    """Score, x and y."""
    sigmas: float = 0.0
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
        self.sigmas = max(self.sigmas, other.sigmas)
        self.edge += other.edge

    @property
    def box(self) -> tuple[int, int, int, int]:
        return self.x0, self.y0, self.x1, self.y1


class _Tier:
    """The patches that reach the latest line, of pixels more significant than `joining`.

    One is reported if its greatest significance is above `least` and not above `most`.
    """

    def __init__(self, joining: float, least: float, most: float) -> None:
        self._joining, self._least, self._most = joining, least, most
        self.open: list[_Patch] = []

    def add(self, first: int, times_ns: Sequence[int], scored: Scored) -> list[_Patch]:
        """Take the next lines, and return what ended before the last of them."""
        ended, following = [], first
        for y, runs in groupby(_runs(first, times_ns, scored.above(self._joining)), lambda r: r.y0):
            ended += self._grow([]) if y > following else []
            ended += self._grow(list(runs))
            following = y + 1
        ended += self._grow([]) if following < first + len(times_ns) else []
        return ended

    def close(self) -> list[_Patch]:
        return self._grow([])

    def _grow(self, runs: list[_Patch]) -> list[_Patch]:
        """Join the next line's runs on, and return the patches that have ended and count."""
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
        return [p for p in ended if not p.heir and self._least < p.sigmas <= self._most]


class ObjectFinder:
    """Joins hits on the same target that touch, diagonally too.

    The review tier is joined apart, so that asking for it changes no detection.
    """

    def __init__(self, source: str, labels: Sequence[str], options: SpectralOptions) -> None:
        self.source, self.labels, self._options = source, tuple(labels), options
        joining, review, sure = options.joining_sigmas, options.least_sigmas, options.sigmas
        self._tiers = [_Tier(joining, sure, inf)]
        if review < sure:
            self._tiers.append(_Tier(min(joining, review), review, sure))
        self._masked: _Patch | None = None
        self._next_line = 0

    def add(self, first: int, times_ns: Sequence[int], scored: Scored) -> list[Detection | Gap]:
        """Take lines from number `first` on, and return what ended before the last of them."""
        ended = [] if first == self._next_line else self.close()
        self._next_line = first + len(times_ns)
        for tier in self._tiers:
            if tier.open or len(scored.hits):
                ended += map(self._detection, tier.add(first, times_ns, scored))
        plane = scored.scores[0]
        if self._masked or isnan(plane[plane.argmax()]):  # argmax stops at the first NaN
            ended += self._gaps(first, times_ns, np.isnan(plane).reshape(len(times_ns), -1))
        return ended

    def close(self) -> list[Detection | Gap]:
        patches = [patch for tier in self._tiers for patch in tier.close()]
        return [*map(self._detection, patches), *self._close_gap()]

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

    def _detection(self, patch: _Patch) -> Detection:
        score, x, y = patch.peak
        tier = {} if patch.sigmas > self._options.sigmas else {"tier": "review"}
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
            details={"sigmas": round(patch.sigmas, 2), **tier},
        )

    def _close_gap(self) -> Iterator[Gap]:
        patch, self._masked = self._masked, None
        if patch:
            lines, detail = patch.y1 - patch.y0, "saturated or without data"
            gap = Gap.of(self.source, patch.time_ns, patch.y0, lines, detail, "masked")
            yield replace(gap, pixels=patch.pixels, box=patch.box)


def _runs(first: int, times_ns: Sequence[int], scored: Scored) -> list[_Patch]:
    """Neighbouring hits on the same target, from left to right and line by line."""
    runs: list[_Patch] = []
    hits, planes = scored.hits, scored.hit_planes
    places = np.divmod(hits, scored.scores.shape[1] // len(times_ns))
    columns = *places, planes, scored.scores[planes, hits], scored.sigmas
    for line, x, plane, score, sigmas in zip(*(each.tolist() for each in columns), strict=True):
        y = first + line
        if runs and (runs[-1].y0, runs[-1].x1, runs[-1].plane) == (y, x, plane):
            run = runs[-1]
            run.x1, run.pixels, run.peak = x + 1, run.pixels + 1, max(run.peak, (score, x, y))
            run.sigmas = max(run.sigmas, sigmas)
        else:
            runs.append(_Patch(x, y, x + 1, y + 1, 1, times_ns[line], plane, (score, x, y), sigmas))
    for run in runs:
        run.edge = [(run.x0, run.x1)]
    return runs
