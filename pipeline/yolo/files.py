"""Searching a whole file: without tracks, and with a guess at what the file does not state."""

import dataclasses
import logging
import math
from itertools import chain

import numpy as np
from msgspec.structs import replace

from prismd.errors import InputError
from prismd.formats.cube import Cube
from prismd.formats.images import COLOURS, MAX_VALUES, is_grey
from prismd.messages import Frame, Gap
from prismd.pipeline.stage import Results
from prismd.pipeline.yolo.channels import ANALYSERS, RATIOS, STOKES
from prismd.pipeline.yolo.detector import YoloDetector

log = logging.getLogger(__name__)

BLOCK_VALUES = 2**22


class FileSearch:
    def __init__(self, detector: YoloDetector) -> None:
        self._detector, self._warn_above = detector, 4.0

    def search(self, cube: Cube, results: Results) -> tuple[Cube, Results]:
        detector, blank = self._detector, list[Gap]()
        if cube.sensor.layout == "line":
            frame, blank = self._bands(cube)
        else:
            frame = next((cube := self._as_in_training(cube)).frames())
        found = detector(frame.data, frame.sensor, fill=0 if blank else None)
        _, shrunk = detector.views(frame.size_px[::-1], frame.sensor)
        if shrunk > self._warn_above:
            self._warn_above, least = shrunk, detector.smallest_object_px(shrunk)
            log.warning("%s was shrunk, so objects under about %d px are missed", cube.name, least)
        detections = (detector.detection(frame, box) for box in found.boxes.tolist())
        return cube, chain(results, detections, found.gaps(frame), blank)

    def _as_in_training(self, cube: Cube) -> Cube:
        """A bare picture is taken to be like those that the model learnt from, where it can be.

        Otherwise, to a polarimetric model, a grey one is a raw mosaic.
        """
        planes, files = np.moveaxis(cube.data[:], 2, 0), self._detector.model.card.files
        sensor, wanted = cube.sensor, set(self._detector.planes)
        if sensor.units != "unknown" or sensor.mosaic_deg or sensor.planes not in ((), COLOURS):
            return cube
        sensor = replace(sensor, black_level=files.black_level)
        one_plane = len(wanted) == 1 and (wanted <= {*ANALYSERS} or planes.dtype.kind == "f")
        polarimetric = wanted and wanted <= {*ANALYSERS, *STOKES, *RATIOS}
        if len(files.planes) == len(planes) and wanted <= set(files.planes):
            sensor = replace(sensor, planes=files.planes)
        elif polarimetric and (files.mosaic_deg or not one_plane) and is_grey(planes):
            sensor = replace(sensor, layout="mosaic", mosaic_deg=files.mosaic_deg, planes=())
        return dataclasses.replace(cube, sensor=sensor)

    def _bands(self, cube: Cube) -> tuple[Frame, list[Gap]]:
        """Only the model's bands are kept. A pixel of zeros has no data."""
        (lines, samples, count), own = cube.data.shape, cube.sensor
        bands, sensor = self._detector.bands(own, len(own.planes) or count)
        if lines * samples * len(bands) > MAX_VALUES:
            raise InputError(f"the model's bands hold more than {MAX_VALUES:,} values")
        data = np.empty((len(bands), lines, samples), cube.data[:1].dtype.newbyteorder("="))
        step, blank = math.ceil(BLOCK_VALUES / (samples * count)), 0
        for first in range(0, lines, step):
            chosen = np.moveaxis(cube.data[first : first + step], 2, 0)[bands]
            data[:, first : first + step] = chosen
            blank += int(np.count_nonzero(~chosen.any(axis=0)))
        # The range of a file's type says nothing of the depth of its values.
        names = sensor.planes if self._detector.planes else own.planes
        sensor = replace(sensor, planes=names, saturation=None, ignore=own.ignore or None)
        frame = Frame(source=cube.name, time_ns=cube.time_ns, seq=0, data=data, sensor=sensor)
        return frame, [frame.gap("masked", "without data", pixels=blank)] if blank else []
