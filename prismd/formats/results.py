"""The folder of results: `detections.jsonl`, `gaps.jsonl`, `score.tif` and others."""

import json
import tempfile
from pathlib import Path
from typing import BinaryIO

import numpy as np

from prismd import wire
from prismd.formats.grid import Grid
from prismd.formats.places import point, write_geojson
from prismd.formats.writing import write_tiff
from prismd.messages import Detection, Gap, Message, Scores, State


class ResultFolder:
    """Writes one source's messages as they come, in constant memory."""

    def __init__(
        self, folder: Path, grid: Grid | None = None, located: bool = False, first_line: int = 0
    ) -> None:
        """`grid` puts the score map on the ground, and its top row is `first_line`. GeoJSON is
        written if the source is `located` or has a grid, or else once a detection has a place."""
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._grid, self._located = folder, grid, located or bool(grid)
        self._rows = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._logs: dict[type, BinaryIO] = {}
        self._last: Scores | None = None
        self._first = self._written = self._lines = first_line

    def write(self, message: Message) -> None:
        if isinstance(message, State) and message.name == "doubted":
            self.begin()
            with (self._folder / "review.jsonl").open("ab") as review:
                review.write(wire.to_json(message) + b"\n")
        if not isinstance(message, Detection | Gap | Scores):
            return
        self.begin()
        if isinstance(message, Scores):
            self._last = message
            self._leave_unexamined(message, message.seq)
            self._rows.write(np.ascontiguousarray(message.data, np.float32).data)
            self._written += len(message.data)
            return
        self._logs[type(message)].write(wire.to_json(message) + b"\n")
        if isinstance(message, Gap):
            self._lines = max(self._lines, message.first + message.count)
        else:
            self._located |= message.lon is not None

    def begin(self) -> None:
        """Replace earlier results. A run that fails before its first message leaves them alone."""
        if not self._logs:
            for stale in "score.tif", "detections.geojson", "review.jsonl":
                (self._folder / stale).unlink(missing_ok=True)
            for kind, name in (Detection, "detections.jsonl"), (Gap, "gaps.jsonl"):
                self._logs[kind] = (self._folder / name).open("wb", buffering=0)

    def close(self) -> None:
        for log in self._logs.values():
            log.close()
        if self._logs and self._located:
            with (self._folder / "detections.jsonl").open("rb") as lines:
                features = map(point, map(json.loads, lines))
                write_geojson(self._folder / "detections.geojson", features)
        with self._rows:
            if self._last is not None:
                self._write_scores(self._last)

    def _write_scores(self, like: Scores) -> None:
        self._leave_unexamined(like, self._lines)
        self._rows.flush()
        shape = self._written - self._first, *like.data.shape[1:]
        planes = np.memmap(self._rows, np.float32, "r", shape=shape)
        if self._grid:
            from prismd.formats.geotiff import write_map

            write_map(self._folder / "score.tif", planes, like.labels, self._grid)
        else:
            write_tiff(self._folder / "score.tif", planes, labels=like.labels)

    def _leave_unexamined(self, like: Scores, until: int) -> None:
        for _ in range(self._written, until):
            self._rows.write(np.full(like.data.shape[1:], np.nan, np.float32).data)
            self._written += 1
