"""Searching pushbroom lines, stacked into overlapping images."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from prismd.errors import InputError, explain
from prismd.messages import Detection, Frame, Gap
from prismd.pipeline.yolo.boxes import not_within
from prismd.pipeline.yolo.detector import YoloDetector

MIN_LINES, MAX_LINES = 64, 2048


def strip_lines(line: Frame) -> int:
    return min(max(len(line.data), MIN_LINES), MAX_LINES)


class Strips:
    """A strip is as long as it is wide, and shares a quarter of its lines with the next.

    An object near a strip's end waits for the next strip, which sees more of it. It is reported
    once, whichever of the two finds it.
    """

    def __init__(self, detector: YoloDetector) -> None:
        self._detector = detector
        self._lines: list[Frame] = []
        self._unsettled = 0
        """How many of the latest lines may hold objects that are not yet reported."""
        self._told = self._waiting = np.empty((0, 6))

    def add(self, line: Frame) -> Iterator[Detection | Gap]:
        if self._lines:
            last = self._lines[-1]
            same = line.sensor == last.sensor and line.data.shape[0] == last.data.shape[0]
            if line.seq != last.seq + 1 or not same:
                yield from self.flush()
                self._lines, self._told = [], self._told[:0]
        bands, self._sensor = self._detector.bands(line.sensor, line.data.shape[1])
        self._lines.append(replace(line, data=line.data[:, bands]))
        self._unsettled += 1
        length = strip_lines(line)
        if len(self._lines) >= length:
            yield from self._search(length // 8)
            self._lines = self._lines[-(length // 4) :]

    def flush(self) -> Iterator[Detection | Gap]:
        if self._unsettled:
            yield from self._search(0)

    def _search(self, margin: int) -> Iterator[Detection | Gap]:
        """Report the objects that are centred before the last `margin` lines."""
        lines, first, boxes = self._lines, self._lines[0].seq, np.empty((0, 6))
        unsettled, self._unsettled = self._unsettled, margin
        try:
            image = np.stack([line.data.T for line in lines], axis=1)
            found = self._detector(image, self._sensor)
        except InputError:
            raise
        except Exception as error:  # all of the strip's lines are lost, not just the latest
            yield lines[-unsettled].gap("failed", explain(error), count=unsettled)
        else:
            yield from found.gaps(lines[0], len(lines))
            boxes = not_within(found.boxes + np.array([0, first, 0, first, 0, 0]), self._told)
        boxes = np.concatenate([boxes, not_within(self._waiting, boxes)])
        middles = (boxes[:, 1] + boxes[:, 3]) / 2 - first
        due = middles <= len(lines) - margin
        for box, middle in zip(boxes[due].tolist(), middles[due], strict=True):
            yield self._detector.detection(lines[min(int(middle), len(lines) - 1)], box)
        self._told = np.concatenate([self._told[self._told[:, 3] > first], boxes[due]])
        self._waiting = boxes[~due]
