"""Giving the boxes of one object in successive frames the same id."""

import math
from collections.abc import Sequence

import numpy as np

from prismd.messages import Array
from prismd.pipeline.jit import kernel

MIN_REACH_PX = 16.0
"""However small an object is, it may turn up this far from where it was expected."""
MAX_GROWTH = 3.0
OTHER_CLASS_COST, MISS_COST = 0.5, 0.05
MAX_TRACKS = 10_000
"""Past this many, those that have gone unseen for longest end."""
IDS_PER_FRAME = 10_000
"""Ids count on from this times their first frame's number, so no later tracker repeats one."""

# A track is a row of these. Its centre, size and velocity are pairs, for x and y.
CENTRE, SIZE, VELOCITY, ID, FRAME, LABEL, MISSES, MOVED, FIELDS = 0, 2, 4, 6, 7, 8, 9, 10, 11
TO_CENTRE_AND_SIZE = np.kron([[0.5, -1], [0.5, 1]], np.eye(2))


class Tracker:
    """Predicts each track at constant velocity, and matches by distance rather than by overlap.

    Overlap would lose small objects, which move by more than their own size between frames.
    """

    def __init__(self, patience: int = 10) -> None:
        """A track ends once it has gone unseen in more than `patience` updates in a row."""
        self._patience, self._next_id = patience, 1
        self._tracks = np.empty((0, FIELDS))
        self.update(0, np.empty((0, 4)))  # compiles the kernels

    @property
    def alive(self) -> set[int]:
        """The ids that can still come back."""
        return set(self._tracks[:, ID].astype(int).tolist())

    def update(self, frame: int, boxes: Array, classes: Sequence[int] | Array = ()) -> list[int]:
        """An id for each row (x0, y0, x1, y1, ...) of frame number `frame`.

        A track prefers its own class, where `classes` are given, but survives a change of class.
        """
        seen = np.zeros((len(boxes), FIELDS))
        if len(boxes):
            seen[:, :4] = np.asarray(boxes)[:, :4] @ TO_CENTRE_AND_SIZE
            seen[:, FRAME], seen[:, LABEL] = frame, classes if len(classes) else 0
        pairs = np.empty((4 * len(seen), 3))
        while (count := _pair(self._tracks, seen, pairs)) > len(pairs):
            pairs = np.empty((count, 3))
        pairs = pairs[pairs[:count, 0].argsort(kind="stable")]
        first_id = max(self._next_id, frame * IDS_PER_FRAME + 1)
        self._tracks, self._next_id = _advance(self._tracks, seen, pairs, self._patience, first_id)
        return list(map(int, seen[:, ID].tolist()))


@kernel
def _pair(tracks: Array, seen: Array, pairs: Array) -> int:
    """Count the tracks and boxes within reach of each other, and list (cost, track, box)."""
    count = 0
    for old in range(len(tracks) if len(seen) else 0):
        elapsed = seen[0, FRAME] - tracks[old, FRAME]
        x = tracks[old, CENTRE] + tracks[old, VELOCITY] * elapsed
        slack = tracks[old, SIZE] + 2 * MIN_REACH_PX
        for new in range(len(seen)):
            if abs(seen[new, CENTRE] - x) <= seen[new, SIZE] + slack:  # rules most out quickly
                cost = _cost(tracks, old, seen, new)
                if cost < math.inf and count < len(pairs):
                    pairs[count, 0], pairs[count, 1], pairs[count, 2] = cost, old, new
                count += cost < math.inf
    return count


@kernel
def _cost(tracks: Array, old: int, seen: Array, new: int) -> float:
    elapsed, distance, error, growth = seen[new, FRAME] - tracks[old, FRAME], 0.0, 0.0, 0.0
    for axis in range(2):
        size, before = max(seen[new, SIZE + axis], 1), max(tracks[old, SIZE + axis], 1)
        expected = tracks[old, CENTRE + axis] + tracks[old, VELOCITY + axis] * elapsed
        offset = seen[new, CENTRE + axis] - expected
        reach = max((size + before) / 2, MIN_REACH_PX) * (2 - tracks[old, MOVED])  # speed unknown
        distance += offset * offset / (reach * reach)
        if not distance <= 1:
            return math.inf
        error += (offset / max(size, MIN_REACH_PX)) ** 2.0
        growth += abs(math.log((size + 4) / (before + 4))) / 2
    cost = math.sqrt(error) + growth + MISS_COST * tracks[old, MISSES]
    cost += OTHER_CLASS_COST * (seen[new, LABEL] != tracks[old, LABEL])
    return cost if growth <= math.log(MAX_GROWTH) else math.inf


@kernel
def _advance(
    tracks: Array, seen: Array, pairs: Array, patience: int, next_id: int
) -> tuple[Array, int]:
    """Take the pairs in order, and give `seen` its ids. Returns the tracks that go on."""
    for pair in range(len(pairs)):
        track, box = tracks[int(pairs[pair, 1])], seen[int(pairs[pair, 2])]
        if track[ID] and not box[ID]:
            for axis in range(2):
                moved = box[CENTRE + axis] - track[CENTRE + axis]
                velocity = moved / max(box[FRAME] - track[FRAME], 1) + track[VELOCITY + axis]
                box[VELOCITY + axis] = velocity / (1 + track[MOVED])
            box[ID], box[MOVED], track[ID] = track[ID], 1, 0
    after, count = np.empty((len(seen) + len(tracks), FIELDS)), 0
    for k in range(len(after)):
        missed = k >= len(seen)
        track = tracks[k - len(seen)] if missed else seen[k]
        if not missed and not track[ID]:
            track[ID], next_id = next_id, next_id + 1
        if track[ID] and track[MISSES] + missed <= patience and count < MAX_TRACKS:
            for field in range(FIELDS):
                after[count, field] = track[field]
            after[count, MISSES] += missed
            count += 1
    return after[:count], next_id
