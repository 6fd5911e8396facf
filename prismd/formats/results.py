"""The folder of results: `detections.jsonl`, `gaps.jsonl`, `score.tif` and others."""

import json
import tempfile
from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np
import tifffile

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
        logs = {Detection: "detections.jsonl", Gap: "gaps.jsonl"}
        self._logs = {kind: (folder / name).open("wb", buffering=0) for kind, name in logs.items()}
        self._last: Scores | None = None
        self._pages: tifffile.TiffWriter | None = None
        self._first = self._written = self._lines = first_line

    def write(self, message: Message, of_images: bool = False) -> None:
        """`of_images` says that frames are numbered images, and not the lines of one map."""
        if isinstance(message, State) and message.name == "doubted":
            with (self._folder / "review.jsonl").open("ab") as review:
                review.write(wire.to_json(message) + b"\n")
        if not isinstance(message, Detection | Gap | Scores):
            return
        if isinstance(message, Scores) and of_images:
            self._add_page(message)
            return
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

    def close(self) -> None:
        for log in self._logs.values():
            log.close()
        if self._pages:
            self._pages.close()
        if self._located:
            _write_places(self._folder)
        with self._rows:
            if self._last is not None:
                self._write_scores(self._last)

    def _add_page(self, scores: Scores) -> None:
        """An image's scores are a page of their own, whose description names the frame."""
        self._pages = self._pages or tifffile.TiffWriter(self._folder / "score.tif", bigtiff=True)
        planes, several = np.asarray(scores.data, np.float32), len(scores.labels) > 1
        self._pages.write(
            planes if several else planes[..., 0],
            photometric="minisblack",
            planarconfig="contig" if several else None,
            description=json.dumps({"frame": scores.seq, "labels": scores.labels}),
            metadata=None,
        )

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


def write_detections(folder: Path, detections: Iterable[Detection], located: bool) -> None:
    (folder / "detections.jsonl").write_bytes(b"".join(wire.to_json(d) + b"\n" for d in detections))
    if located:
        _write_places(folder)


def _write_places(folder: Path) -> None:
    with (folder / "detections.jsonl").open("rb") as lines:
        write_geojson(folder / "detections.geojson", map(point, map(msgspec.json.decode, lines)))
