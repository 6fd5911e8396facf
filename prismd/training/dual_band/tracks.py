"""Labelling by track. Each has a picture, and the folder that holds it is its class."""

from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from prismd.errors import InputError
from prismd.formats.yolo_dataset import Dataset, label_file, write_labels
from prismd.messages import Array, Box, Frame
from prismd.pipeline.dual_band.candidates import spots_in
from prismd.pipeline.dual_band.classifier import CLUTTER
from prismd.pipeline.tracking import Tracker
from prismd.render.colours import false_colour, save
from prismd.settings import suggest
from prismd.training.dual_band.labelled import read_notes

UNNAMED, PICTURE_PX = "unnamed", 416


class Proposals:
    """Follows a block's spots, the faint ones too, so that an object that fades keeps its box."""

    def __init__(self, folder: Path, block: str) -> None:
        self._folder, self._block = folder / "tracks", block
        self._drawn = {picture.stem for picture in self._folder.glob("*/*.jpg")}
        self._tracker, self._range_m = Tracker(), 0.0

    def follow(self, pair: Frame, range_m: float | None) -> None:
        if range_m and abs(range_m - self._range_m) > range_m / 10:  # it is another scene
            self._tracker, self._range_m = Tracker(), range_m
        self._found = spots_in(pair.data)
        self._ids = self._tracker.update(pair.seq, self._found.boxes)

    def propose(self, planes: Array) -> dict[str, Box]:
        """The latest pair's boxes. A track gets its picture once it is not faint."""
        boxes = {
            f"{self._block}_{n}": box
            for n, box in zip(self._ids, self._found.boxes.tolist(), strict=True)
        }
        for (track, box), score in zip(boxes.items(), self._found.scores, strict=True):
            if score >= 0.5 and track not in self._drawn:
                self._drawn.add(track)
                save(self._folder / UNNAMED / f"{track}.jpg", _picture(planes, box))
        return boxes


def _picture(planes: Array, box: Box) -> Array:
    """The spot enlarged, beside the whole scene with a ring around it."""
    image, (x, y) = planes[[1, 1, 0]].transpose(1, 2, 0), np.reshape(box, (2, 2)).mean(axis=0)
    spot = cv2.getRectSubPix(image.astype(np.float32), (48, 48), (x, y))
    spot = cv2.resize(false_colour(spot, (0, np.iinfo(planes.dtype).max)), (PICTURE_PX,) * 2)
    zoom = PICTURE_PX / len(image)
    scene = cv2.resize(false_colour(image), None, None, zoom, zoom, cv2.INTER_AREA)
    return np.hstack(
        [spot, cv2.circle(scene, (int(zoom * x), int(zoom * y)), 14, (0, 255, 255), 2)]
    )


def label_by_track(dataset: Dataset, replace: bool) -> Counter[str]:
    """Write the labels of each pair whose tracks are all named. One with no picture is clutter."""
    folder, counts = dataset.file.parent, Counter[str]()
    boxes = {image: read_notes(image).tracks for image in sorted(folder.glob("images/*/*.png"))}
    proposed, names = {track for each in boxes.values() for track in each or ()}, {}
    for picture in sorted(folder.glob("tracks/*/[!.]*.jpg")):
        if (name := picture.parent.name) not in (*dataset.names, UNNAMED, CLUTTER):
            hint = suggest(name, [*dataset.names])
            raise InputError(f"{picture.parent}: no such class is in {dataset.file}; {hint}")
        if picture.stem in names or picture.stem not in proposed:
            raise InputError(f"{picture}: each picture must keep its name, and be in one folder")
        names[picture.stem] = name
    if not {*names.values()} - {UNNAMED}:
        raise InputError(f"no track is named; move their pictures to {folder / 'tracks/CLASS'}")
    for image, tracks in boxes.items():
        if tracks is None or (label_file(image).exists() and not replace):
            counts["left as they were"] += 1
        elif UNNAMED in map(names.get, tracks):
            counts["waiting for a track's name"] += 1
        else:
            named = [track for track in tracks if names.get(track) in dataset.names]
            rows = [(*tracks[track], dataset.names.index(names[track])) for track in named]
            write_labels(image, dataset.read(image)[0].shape, rows)
            counts["labelled"] += 1
    return counts
