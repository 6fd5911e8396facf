"""`prismd detect --model`: a YOLO model on image files, with a picture of what it found."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import tifffile
from msgspec.structs import replace

from prismd.errors import InputError
from prismd.formats.cube import Cube, is_tiff, open_cube
from prismd.formats.images import (
    COLOURS,
    MAX_VALUES,
    SUFFIXES,
    is_colour,
    is_grey,
    naming,
    read_image,
)
from prismd.formats.results import ResultFolder
from prismd.messages import Array, Detection, Frame, Gap, Sensor
from prismd.pipeline.yolo.channels import ANALYSERS, RATIOS, STOKES
from prismd.pipeline.yolo.detector import YoloDetector, YoloOptions
from prismd.pipeline.yolo.results import detection, gaps
from prismd.settings import validated
from prismd.survey.tally import Tally

log = logging.getLogger(__name__)

MUCH_SHRUNK = 4.0
MAP_SHRUNK = 1.5
"""A cube or map that would be shrunk by more than this is searched in tiles too."""
BLOCK_VALUES = 2**22
PICTURE_PX = 800, 4096
"""The least and the greatest length of a picture's longer side."""
PALETTE = [(0, 200, 255), (255, 200, 60), (120, 230, 80), (220, 130, 255), (90, 120, 255)]


class ImageSearch:
    """Opens the model at once, so that a bad one is refused before any image is read."""

    def __init__(self, model: Path, options: dict[str, object]) -> None:
        """`options` holds any of the `yolo` stage's keys."""
        self._options, self._warn_above = validated(YoloOptions, options), MUCH_SHRUNK
        self._detector = YoloDetector(model, self._options)
        if trained_on := self._detector.model.card.trained_on:
            log.info("%s was trained on %s", model.name, trained_on)

    def __call__(self, path: Path, folder: Path) -> Tally:
        """Search an image or a cube, and write the results and `boxes.jpg` in the folder."""
        detector, cube = self._detector, _cube_at(path)
        detector.options, grid = self._options, cube.grid if cube else None
        frame, unread = self._read_cube(path, cube) if cube else (self._read_picture(path), [])
        if cube and not self._options.tile_px and detector.shrinks(frame.data.shape) > MAP_SHRUNK:
            tiled = {"tile_px": max(detector.model.size)}
            detector.options = self._options.model_copy(update=tiled)
        with naming(path):
            found = detector(frame.data, frame.sensor)
        if (shrunk := detector.shrinks(frame.data.shape)) > self._warn_above:
            self._warn_above = shrunk
            log.warning("%s was shrunk %.0f times; for small objects, set --tile-px", path, shrunk)
        objects = (detection(frame, box, detector.model) for box in found.boxes.tolist())
        detections = [replace(grid.locate(d) if grid else d, seq=n) for n, d in enumerate(objects)]
        results: list[Detection | Gap] = [*detections, *gaps(frame, found), *unread]
        tally = Tally()
        with closing(ResultFolder(folder, grid)) as files:
            files.begin()
            for result in results:
                files.write(result)
                tally.write(result)
        picture = draw(frame.data, frame.sensor, detections)
        cv2.imencode(".jpg", picture)[1].tofile(folder / "boxes.jpg")
        return tally

    def _read_picture(self, path: Path) -> Frame:
        """A file is taken to be like those that the model learnt from, where it can be.

        Otherwise, to a polarimetric model, a grey file is a raw mosaic.
        """
        (data, sensor), files = read_image(path), self._detector.model.card.files
        wanted = set(self._detector.planes)
        sensor = replace(sensor, black_level=files.black_level)
        one_plane = len(wanted) == 1 and (wanted <= {*ANALYSERS} or data.dtype.kind == "f")
        polarimetric = wanted and wanted <= {*ANALYSERS, *STOKES, *RATIOS}
        if len(files.planes) == len(data) and wanted <= set(files.planes):
            sensor = replace(sensor, planes=files.planes)
        elif polarimetric and (files.mosaic_deg or not one_plane) and is_grey(data):
            data, sensor = data[0], replace(sensor, layout="mosaic", mosaic_deg=files.mosaic_deg)
        return _frame(path, data, sensor)

    def _read_cube(self, path: Path, cube: Cube) -> tuple[Frame, list[Gap]]:
        """Only the model's bands are kept. A pixel of zeros has no data."""
        lines, samples, count = cube.data.shape
        own = cube.sensor
        with naming(path):
            bands, sensor = self._detector.bands(own, len(own.planes) or count)
        if lines * samples * len(bands) > MAX_VALUES:
            raise InputError(f"{path}: the model's bands hold more than {MAX_VALUES:,} values")
        data = np.empty((len(bands), lines, samples), cube.data[:1].dtype.newbyteorder("="))
        step, blank = math.ceil(BLOCK_VALUES / (samples * count)), 0
        for first in range(0, lines, step):
            chosen = np.moveaxis(cube.data[first : first + step], 2, 0)[bands]
            data[:, first : first + step] = chosen
            blank += int(np.count_nonzero(~chosen.any(axis=0)))
        # The range of a file's type says nothing of the depth of its values.
        names = sensor.planes if self._detector.planes else own.planes
        sensor = replace(sensor, planes=names, saturation=None, ignore=own.ignore or None)
        frame = _frame(path, data, sensor)
        empty = [frame.gap("masked", "without data", pixels=blank)] if blank else []
        return frame, [*empty, *cube.gaps(frame.source, frame.time_ns)]


def _cube_at(path: Path) -> Cube | None:
    """An ENVI cube or a GeoTIFF, or None for a plain picture."""
    if path.suffix.lower() not in SUFFIXES:
        return open_cube(path)
    if not is_tiff(path):
        return None
    try:
        with tifffile.TiffFile(path) as tiff:
            mapped, page = tiff.is_geotiff, tiff.pages.first
    except Exception:  # `read_image` will say what is wrong with it
        return None
    cube = open_cube(path) if mapped else None
    if cube and is_colour(page):
        return dataclasses.replace(cube, sensor=replace(cube.sensor, planes=COLOURS))
    return cube


def _frame(path: Path, data: Array, sensor: Sensor) -> Frame:
    return Frame(source=path.stem, time_ns=path.stat().st_mtime_ns, seq=0, data=data, sensor=sensor)


def draw(data: Array, sensor: Sensor, detections: Sequence[Detection]) -> Array:
    """The image in colour, or else its first plane in grey, with a labelled box for each object."""
    side, cell = max(data.shape[-2:]), 1 + (sensor.layout == "mosaic")
    scale = min(max(side / cell, PICTURE_PX[0]), PICTURE_PX[1]) / side
    size = [max(round(length * scale), 1) for length in data.shape[:-3:-1]]
    picture = _viewable(data, sensor, size)
    labels = sorted({each.label for each in detections})
    font, font_scale = cv2.FONT_HERSHEY_SIMPLEX, max(size) / 1800
    for each in reversed(detections):
        colour = PALETTE[labels.index(each.label) % len(PALETTE)]
        x0, y0, x1, y1 = (round(edge * scale) for edge in each.box)
        cv2.rectangle(picture, (x0 - 1, y0 - 1), (x1, y1), colour, 1 + max(size) // 800)
        text = f"{each.label} {each.score:.2f}"
        (width, height), _ = cv2.getTextSize(text, font, font_scale, 1)
        x, y = max(min(x0, size[0] - width), 0), max(y0 - 3, height + 4)
        cv2.rectangle(picture, (x - 2, y - height - 4), (x + width + 2, y), colour, cv2.FILLED)
        cv2.putText(picture, text, (x, y - 4), font, font_scale, (0, 0, 0), 1, cv2.LINE_AA)
    return picture


def _viewable(data: Array, sensor: Sensor, size: list[int]) -> Array:
    """Eight-bit BGR. Deeper data is stretched, so that its brightest part is white."""
    planes = data[::-1] if sensor.planes == COLOURS else data.reshape(-1, *data.shape[-2:])[:1]
    if planes.dtype not in (np.uint8, np.uint16):
        planes = np.nan_to_num(planes.astype(np.float32), posinf=0, neginf=0).clip(0)
    if sensor.layout == "mosaic":
        planes = cv2.resize(planes[0], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)[None]
    picture: Array = cv2.merge([cv2.resize(x, size, interpolation=cv2.INTER_AREA) for x in planes])
    if picture.dtype != np.uint8:
        white = np.percentile(picture[::8, ::8], 99.9) or 1
        picture = cv2.convertScaleAbs(picture, alpha=255 / white)
    return picture if len(planes) == 3 else np.asarray(cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR))
