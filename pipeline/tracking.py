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
        self.update(0, np.empty((0, 4)))  # compiles the kernel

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
        tracks = self._tracks
        old, new = _cheapest(_pairs(tracks, seen))
        matched, velocity = tracks[old], slice(VELOCITY, VELOCITY + 2)
        step = (seen[new, :2] - matched[:, :2]) / np.maximum(frame - matched[:, [FRAME]], 1)
        seen[new, velocity] = (step + matched[:, velocity]) / (1 + matched[:, [MOVED]])
        seen[new, ID], seen[new, MOVED] = matched[:, ID], 1
        first_id = max(self._next_id, frame * IDS_PER_FRAME + 1)
        self._next_id = first_id + len(seen) - len(new)
        seen[seen[:, ID] == 0, ID] = range(first_id, self._next_id)
        missed = np.delete(tracks, old, axis=0)
        missed[:, MISSES] += 1
        self._tracks = np.vstack([seen, missed[missed[:, MISSES] <= self._patience]])[:MAX_TRACKS]
        return list(map(int, seen[:, ID].tolist()))


def _cheapest(pairs: list[tuple[float, int, int]]) -> tuple[list[int], list[int]]:
    """The tracks and their boxes, matched greedily, so that each serves once."""
    box_of, taken = dict[int, int](), set[int]()
    for _, track, box in sorted(pairs):
        if track not in box_of and box not in taken:
            box_of[track] = box
            taken.add(box)
    return [*box_of], [*box_of.values()]


@kernel
def _pairs(tracks: Array, seen: Array) -> list[tuple[float, int, int]]:
    """(cost, track, box) for the tracks and boxes within reach of each other."""
    pairs = []
    for old in range(len(tracks) if len(seen) else 0):
        elapsed = seen[0, FRAME] - tracks[old, FRAME]
        x = tracks[old, CENTRE] + tracks[old, VELOCITY] * elapsed
        slack = tracks[old, SIZE] + 2 * MIN_REACH_PX
        for new in range(len(seen)):
            if abs(seen[new, CENTRE] - x) <= seen[new, SIZE] + slack:  # rules most out quickly
                cost = _cost(tracks, old, seen, new)
                if cost < math.inf:
                    pairs.append((cost, old, new))
    return pairs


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
