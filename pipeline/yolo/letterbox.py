"""Fitting part of a frame into a network's input: resized, centred, and padded with grey."""

from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np

from prismd.messages import Array, Region
from prismd.pipeline.compute.buffers import read_only, recycled
from prismd.pipeline.compute.row_bands import in_bands
from prismd.pipeline.jit import kernel
from prismd.pipeline.yolo.channels import Channels

GREY = 114 / 255
"""The padding that YOLO models are trained with."""


class AxisFit(NamedTuple):
    """Along one axis, `length` pixels from `start` become `fitted` pixels from `pad` of `total`."""

    start: int
    length: int
    pad: int
    fitted: int
    total: int


class Fit(NamedTuple):
    rows: AxisFit
    columns: AxisFit

    def canvas(self, channels: int) -> Array:
        return np.full((channels, self.rows.total, self.columns.total), GREY, np.float32)

    def to_frame(self, boxes: Array) -> None:
        """Move boxes (x0, y0, x1, y1, ...) from the network's pixels to the frame's, in place."""
        start, length, pad, fitted, _ = np.transpose([self.columns, self.rows] * 2)
        boxes[:, :4] = ((boxes[:, :4] - pad) * length / fitted).clip(0, length) + start


@lru_cache(256)
def fit(window: Region, size: tuple[int, int], stride: int | None) -> Fit:
    """Place a window in `size` (rows, columns), keeping its proportions.

    With a `stride`, the padding is only what makes each side a multiple of it.
    """
    x0, y0, x1, y1 = window
    ratio = min(size[0] / (y1 - y0), size[1] / (x1 - x0))

    def span(start: int, length: int, room: int) -> AxisFit:
        fitted = max(round(length * ratio), 1)
        total = fitted + -fitted % stride if stride else room
        return AxisFit(start, length, (total - fitted) // 2, fitted, total)

    return Fit(span(y0, y1 - y0, size[0]), span(x0, x1 - x0, size[1]))


def letterbox(channels: Channels, place: Fit, canvas: Array) -> int:
    """Fill the picture's part of `place.canvas`, and leave the padding alone.

    NaN becomes grey. Returns how many pixels were NaN in the channel with fewest.
    """
    (stack, places, mappings), (rows, columns) = channels, place
    if stack.dtype == np.uint8 and places[0, 1] == 1:
        # Models were checked on OpenCV's rounding of bytes, and one count can tip int8.
        window = stack[:, rows.start :, columns.start :][:, : rows.length, : columns.length]
        stack = recycled((len(stack), rows.fitted, columns.fitted), np.uint8)
        for plane in set(places[:, 0].tolist()):
            cv2.resize(window[plane], (columns.fitted, rows.fitted), stack[plane])
        rows, columns = (each._replace(start=0, length=each.fitted) for each in place)
    taps = [(stack[k], _taps(rows, step, y), _taps(columns, step, x)) for k, step, y, x in places]

    def fill(top: int, bottom: int) -> list[int]:
        band, jobs = (top, bottom, rows.pad, columns.pad), zip(taps, mappings, canvas, strict=True)
        return [_resample(read_only(p), y, x, gain, out, band) for (p, y, x), gain, out in jobs]

    return int(np.sum(in_bands(fill, rows.fitted, columns.fitted * len(canvas)), 0).min())


@lru_cache(256)
def _taps(axis: AxisFit, step: int, phase: int) -> tuple[Array, Array]:
    """For each output pixel, the two around it of every `step`th, and the second's weight."""
    skipped = (phase - axis.start) % step
    centres = (np.arange(axis.fitted) + 0.5) * (axis.length / axis.fitted) - 0.5
    below, weight = np.divmod(((centres - skipped) / step).astype(np.float32), 1)
    pair = np.clip([below, below + 1], 0, (axis.length - 1 - skipped) // step)
    return (axis.start + skipped + step * pair).astype(np.uint32), weight


@kernel
def _resample(plane: Array, rows: Any, columns: Any, mapping: Array, out: Array, band: Any) -> int:
    """Bilinear interpolation between `_taps`, times a gain plus an offset. Counts the NaN."""
    ((above, below), down), ((left, right), across) = rows, columns
    (top, bottom, y0, x0), (gain, offset), blind = band, mapping, 0
    line, first = np.empty(plane.shape[1], np.float32), np.intp(left[0])
    resized = across.any() or right[-1] + 1 - first > len(left)
    values = np.empty_like(across) if resized else line[first:]
    for y in range(top, bottom):
        upper, lower, mixed = plane[above[y], first:], plane[below[y], first:], line[first:]
        weight, row = down[y], out[y0 + y, x0:]
        for x in range(right[-1] + 1 - first):
            mixed[x] = np.float32(upper[x]) + weight * (np.float32(lower[x]) - np.float32(upper[x]))
        for x in range(len(across) if resized else 0):
            values[x] = line[left[x]] + across[x] * (line[right[x]] - line[left[x]])
        for x in range(len(across)):
            value = values[x] * gain + offset
            blind += np.isnan(value)
            inside = min(max(value, np.float32(0)), np.float32(1))
            row[x] = np.float32(GREY) if np.isnan(value) else inside
    return blind
