"""The two sources of candidates: the spot finder, and a trained network."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from prismd.errors import InputError
from prismd.messages import Array
from prismd.pipeline.dual_band.fusion import Candidates
from prismd.pipeline.dual_band.pairing import PEDESTAL, PLANES
from prismd.pipeline.dual_band.spots import THRESHOLD, find_spots
from prismd.pipeline.onnx_model import Provider
from prismd.pipeline.yolo.boxes import suppress
from prismd.pipeline.yolo.model import YoloModel

MAX_CANDIDATES = 500
"""In one pair. Each source gives up to one more, which shows that there were too many."""
FAINT = 0.7
"""Where a model can reject clutter, spots down to this share of the threshold are tried."""
CONFIDENCE = 0.05
OVERLAP = 0.2
"""Boxes of any class that overlap more than this are one spot."""
STRIDE_PX, CROP_PX = 32, 64


def spots_in(planes: Array, threshold: float = THRESHOLD, faint: bool = True) -> Candidates:
    """The spots of the brighter band. One at the threshold scores 0.5, and `faint` ones less."""
    brighter = np.maximum(planes[0], planes[1])
    spots = find_spots(brighter, FAINT * threshold if faint else threshold)
    boxes, contrast = (each[: MAX_CANDIDATES + 1] for each in spots)
    return Candidates(boxes, contrast / (contrast + threshold))


class CandidateNetwork:
    """Runs a YOLO model on pairs at their own scale, since a spot's size tells its class."""

    def __init__(
        self,
        path: Path,
        labels: Sequence[str] = (),
        provider: Provider = "auto",
        confidence: float = CONFIDENCE,
        spot_threshold: float | None = THRESHOLD,
    ) -> None:
        """Classes are numbered as in `labels`, by default the model's own.

        It looks around the spots that `spot_threshold` finds, or everywhere if that is None.
        """
        self._model = model = YoloModel(path, provider)
        self._confidence, self._spot_threshold = confidence, spot_threshold
        self.provider, self.problem = model.onnx.provider, model.onnx.problem
        self.labels = tuple(labels) or model.names
        if not (model.stride and model.card.planes and set(model.card.planes) <= set(PLANES)):
            raise InputError(f"{path}: this must be trained with --planes {','.join(PLANES)}")
        if unknown := [name for name in model.names if name not in self.labels]:
            raise InputError(
                f"{path}: the other models don't know its class {unknown[0]!r}; train them all "
                "with the same class names"
            )
        self._planes = [PLANES.index(name) for name in model.card.planes]
        self._renumbering = np.equal.outer(model.names, self.labels).astype(np.float32)
        self(np.zeros((2, CROP_PX, CROP_PX), np.uint8))  # so that no real pair waits for a kernel

    def __call__(self, planes: Array) -> Candidates:
        rows = self._around_spots(planes)
        rows = self._run(planes) if rows is None else rows
        centres, halves, class_scores = rows[:, :2], rows[:, 2:4] / 2, rows[:, 4:]
        corners = np.hstack([centres - halves, centres + halves]).clip(0, planes.shape[:0:-1] * 2)
        table = np.column_stack([corners, class_scores.max(axis=1), np.arange(len(rows))])
        kept = suppress(table.astype(np.float32), OVERLAP, True, MAX_CANDIDATES + 1)
        classes = class_scores[kept[:, 5].astype(int)] @ self._renumbering
        return Candidates(kept[:, :4], kept[:, 4], classes)

    def _around_spots(self, planes: Array) -> Array | None:
        """Run on one sheet of crops, a spot in each. None if that would save no work."""
        if self._spot_threshold is None:
            return None
        boxes, size = spots_in(planes, self._spot_threshold).boxes, np.array(planes.shape[:0:-1])
        side = max(_whole_strides((boxes[:, 2:] - boxes[:, :2]).max(initial=0) + 16), CROP_PX)
        if len(boxes) > MAX_CANDIDATES or len(boxes) * side**2 > size.prod() or side > size.min():
            return None
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        origins = (centres - side / 2).round().astype(int).clip(0, size - side)
        across = math.isqrt(len(boxes)) + 1
        places = side * np.column_stack(np.divmod(np.arange(len(boxes)), across)[::-1])
        sheet = _blank(planes, *places.max(axis=0, initial=0)[::-1] + side)
        for (x, y), (u, v) in zip(origins, places, strict=True):
            sheet[:, v : v + side, u : u + side] = planes[:, y : y + side, x : x + side]
        rows, moves = self._run(sheet), places - origins
        # Only the middle of a crop is seen with its true surroundings.
        own, crop = np.nonzero((abs(rows[:, None, :2] - moves - centres) < side / 4).all(axis=2))
        rows = rows[own]
        rows[:, :2] -= moves[crop]
        return rows

    def _run(self, planes: Array) -> Array:
        """Rows of centre, size and each class's score."""
        _, rows, columns = planes.shape
        padded = _blank(planes, _whole_strides(rows), _whole_strides(columns))
        padded[:, :rows, :columns] = planes
        output = self._model.run(padded[self._planes] / np.float32(np.iinfo(planes.dtype).max))
        confident: Array = output.T[output[4:].max(axis=0) > self._confidence]
        return confident


def _whole_strides(pixels: float) -> int:
    return STRIDE_PX * math.ceil(pixels / STRIDE_PX)


def _blank(like: Array, rows: int, columns: int) -> Array:
    return np.full((2, rows, columns), round(PEDESTAL * np.iinfo(like.dtype).max), like.dtype)
