"""From a network's output to boxes. A box is a float32 row: x0, y0, x1, y1, score, class."""

import numpy as np

from prismd.messages import Array
from prismd.pipeline.jit import kernel

SAME_OBJECT = 0.6
"""The share of a box that must lie in another view's box, for it to show that object."""


def decode(output: Array, layout: str, confidence: float) -> Array:
    """The boxes that score above `confidence` in one image's output, each with its best class."""
    rows = np.asarray(output.T if layout == "v8" else output, np.float32)
    first, least = 4 + (layout == "v5"), np.float32(confidence)
    likely = rows[:, 4] if layout in ("v5", "end-to-end") else rows[:, 4:].max(1)
    boxes = rows = rows[~(likely <= least)]
    if layout != "end-to-end":
        centres, halves, classes = rows[:, :2], rows[:, 2:4] / 2, rows[:, first:]
        scores = classes.max(1) * (rows[:, 4] if layout == "v5" else 1)
        boxes = np.c_[centres - halves, centres + halves, scores, classes.argmax(1).astype("f4")]
    if not np.isfinite(boxes).all():
        raise FloatingPointError("the network put out NaN or infinity")
    return np.asarray(boxes[boxes[:, 4] > least])


def suppress(boxes: Array, iou: float, across_classes: bool, limit: int) -> Array:
    """Non-maximum suppression: up to `limit` boxes, best first, none over `iou` with a better."""
    order = (-boxes[:, 4]).argsort(kind="stable")
    kept: Array = boxes[_survivors(boxes, order, np.float32(iou), across_classes, limit)]
    return kept


@kernel
def _survivors(
    boxes: Array, order: Array, iou: np.float32, across_classes: bool, limit: int
) -> Array:
    room = min(limit, len(boxes))
    kept, chosen = np.empty((6, room), np.float32), np.empty(room, np.intp)  # by field: vectorises
    count, zero = 0, np.float32(0)
    for n in order:
        x0, y0, x1, y1, _, label = boxes[n]
        area, beaten = (x1 - x0) * (y1 - y0), False
        for k in range(count):
            width = max(min(x1, kept[2, k]) - max(x0, kept[0, k]), zero)
            shared = width * max(min(y1, kept[3, k]) - max(y0, kept[1, k]), zero)
            union = area + (kept[2, k] - kept[0, k]) * (kept[3, k] - kept[1, k]) - shared
            beaten |= (shared > iou * union) & (across_classes | (label == kept[5, k]))
        if not beaten:
            for field in range(6):
                kept[field, count] = boxes[n, field]
            chosen[count] = n
            count += 1
            if count == limit:
                break
    return chosen[:count]


def not_within(boxes: Array, others: Array, stronger: bool = False) -> Array:
    """The boxes that don't lie mostly within one of the (`stronger`) others of their class."""

    def within(box: Array) -> bool:
        sides = np.minimum(box[2:4], others[:, 2:4]) - np.maximum(box[:2], others[:, :2])
        covers = sides.clip(0).prod(axis=1) >= SAME_OBJECT * (box[2:4] - box[:2]).prod()
        covers &= others[:, 4] >= box[4] * stronger
        return bool((covers & (others[:, 5] == box[5])).any())

    kept: Array = boxes[[not within(box) for box in boxes]]
    return kept
