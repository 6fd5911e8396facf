"""Fitting part of a frame into a network's input: resized, centred, and padded with grey."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from prismd.messages import Array
from prismd.pipeline.compute.simd import LANES
from prismd.pipeline.compute.workers import together
from prismd.pipeline.jit import kernel
from prismd.pipeline.yolo.bilinear import GREY, VECTOR_BYTES, interpolate
from prismd.pipeline.yolo.channels import Channels

BYTES_PER_THREAD = 1_500_000
BAND_ROWS, ROWS_AHEAD = 144, 2

Window = tuple[int, int, int, int]
"""x0, y0, x1, y1"""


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
        """A grey input, whose rows start at cache lines."""
        size = channels * self.rows.total * self.columns.total
        spare = np.full(size + 16, GREY, np.float32)
        return spare[-spare.ctypes.data % 64 // 4 :][:size].reshape(channels, self.rows.total, -1)

    def to_frame(self, boxes: Array) -> None:
        """Move boxes (x0, y0, x1, y1, ...) from the network's pixels to the frame's, in place."""
        _to_frame(boxes, (tuple(self.columns), tuple(self.rows)))


@lru_cache(256)
def fit(window: Window, size: tuple[int, int], stride: int | None) -> Fit:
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
    stack = channels.stack.view()
    stack.flags.writeable = False  # as frames off the bus are; numba would compile each apart
    spans, taken = (tuple(place.rows), tuple(place.columns)), np.zeros(1, np.int64)
    threads = (canvas.nbytes + min(stack.nbytes, 8 * canvas.nbytes)) // BYTES_PER_THREAD
    counts = together(lambda: _resample(stack, *channels[1:], *spans, canvas, taken), threads)
    return min(map(sum, zip(*(each.tolist() for each in counts), strict=True)))


@kernel
def _resample(
    stack: Array, places: Array, mappings: Array, rows: Any, columns: Any, out: Array, taken: Array
) -> Array:
    """Fill the bands of rows that no other thread has `taken`. Returns each channel's NaN count."""
    plane_bytes, row_bytes, pixel_bytes = stack.strides
    last = np.empty((2, stack.shape[2] + VECTOR_BYTES), stack.dtype)
    blind, bands = np.zeros(len(out), np.int64), -(-rows[3] // BAND_ROWS)
    job = _take(taken.ctypes.data)
    while job < bands * len(out):
        channel, first = job % len(out), job // len(out) * BAND_ROWS
        plane, step, row, column = places[channel]
        above, below, down = _taps(rows, first, min(BAND_ROWS, rows[3] - first), step, row, 1)
        taps = _taps(columns, 0, columns[3], step, column, pixel_bytes)
        source = np.intp(stack.ctypes.data) + plane * plane_bytes
        target = np.intp(out[channel, rows[2] + first :, columns[2] :].ctypes.data)
        for i in range(min(BAND_ROWS, rows[3] - first)):
            pair = source + above[i] * row_bytes, source + below[i] * row_bytes
            if (len(stack) - plane) * plane_bytes - (below[i] + 1) * row_bytes < VECTOR_BYTES:
                for x in range(stack.shape[2]):  # copied, so as not to read past the stack's end
                    last[0, x], last[1, x] = stack[plane, above[i], x], stack[plane, below[i], x]
                pair = np.intp(last.ctypes.data), np.intp(last.ctypes.data) + last.strides[0]
            later = np.intp(above[min(i + ROWS_AHEAD, len(above) - 1)] - above[i])
            weights = down[i], mappings[channel, 0], mappings[channel, 1]
            result = target + i * out.strides[1], columns[3]
            ahead = later * row_bytes, ROWS_AHEAD * out.strides[1]
            blind[channel] += interpolate(stack, step == 1, pair, taps, weights, result, ahead)
        job = _take(taken.ctypes.data)
    return blind


@intrinsic  # type: ignore[untyped-decorator]
def _take(_: Any, address: Any) -> Any:
    """Count up the int64 at this address, atomically. Returns what it was."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        one = context.get_constant(types.int64, 1)
        counter = builder.inttoptr(values[0], one.type.as_pointer())
        return builder.atomic_rmw("add", counter, one, "monotonic")

    return types.int64(address), emit


@kernel
def _taps(span: Any, begin: int, wanted: int, step: int, phase: int, unit: int) -> Any:
    """For output pixels from `begin`, those around each in `unit`s, and the second's weight."""
    start, length, _, fitted, _ = span
    skipped, count = (phase - start) % step, wanted + -wanted % LANES
    first, second = np.empty(count, np.int32), np.empty(count, np.int32)
    weight, last = np.empty(count, np.float32), (length - 1 - skipped) // step
    for j in range(count):
        centre = (begin + min(j, wanted - 1) + 0.5) * (length / fitted) - 0.5
        place = np.float32((centre - skipped) / step)
        below = np.floor(place)
        first[j] = (start + skipped + step * min(max(int(below), 0), last)) * unit
        second[j] = (start + skipped + step * min(int(below) + 1, last)) * unit
        weight[j] = place - below
    return first, second, weight


@kernel
def _to_frame(boxes: Array, spans: Any) -> None:
    for k in range(len(boxes)):
        for edge in range(4):
            start, length, pad, fitted, _ = spans[edge % 2]
            boxes[k, edge] = min(max((boxes[k, edge] - pad) * length / fitted, 0), length) + start
