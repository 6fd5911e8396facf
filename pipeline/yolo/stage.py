"""The `yolo` stage: frames in; the frames, their detections and any gaps out."""

import filecmp
import logging
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace
from pydantic import Field

from prismd.formats.cube import Cube
from prismd.messages import Frame, Idle, Message, Sensor, State
from prismd.pipeline.full_scale import stream_scale
from prismd.pipeline.stage import Results, StageSettings
from prismd.pipeline.tracking import Tracker
from prismd.pipeline.yolo.detector import YoloDetector, YoloOptions
from prismd.pipeline.yolo.files import FileSearch
from prismd.pipeline.yolo.strips import Strips, strip_lines
from prismd.settings import ConfigFile

log = logging.getLogger(__name__)


class Yolo(StageSettings, YoloOptions):
    """Finds objects with a YOLO model, and follows them from frame to frame."""

    kind: str = "yolo"
    model: ConfigFile
    """An ONNX file, from `prismd train yolo` or exported from Ultralytics or YOLOv5."""
    track_frames: int = Field(10, ge=0, le=10_000)
    """An object keeps its track id while it goes unseen in up to this many frames."""

    def build(self) -> "YoloStage":
        detector = YoloDetector(self.model, self)
        if trained_on := detector.model.card.trained_on:
            log.info("%s was trained on %s", self.model.name, trained_on)
        detector.compile()
        return YoloStage(detector, self.track_frames)


class YoloStage:
    def __init__(self, detector: YoloDetector, track_frames: int) -> None:
        self._detector, self._tracker = detector, Tracker(track_frames)
        self._strips, self._files = Strips(detector), FileSearch(detector)
        self._shape: tuple[int, ...] = ()

    def expect(self, sensor: Sensor) -> Sensor:
        count = len(sensor.planes or sensor.wavelength_nm)
        if sensor.layout in ("image", "mosaic"):
            self._detector.channels(np.zeros((8, 8), np.uint8), replace(sensor, black_level=0))
        elif count:
            self._detector.bands(sensor, count)
        return sensor

    def process_cube(self, cube: Cube, results: Results) -> tuple[Cube, Results]:
        return self._files.search(cube, results)

    def process(self, message: Message) -> Iterator[Message]:
        if isinstance(message, Idle):
            yield from self.finish()
        yield message
        if not isinstance(message, Frame):
            return
        detector, data, sensor = self._detector, message.data, message.sensor
        stream_scale(detector.with_depth(sensor, data), data.dtype)  # so white is never guessed
        if data.shape != self._shape:
            self._shape = data.shape
            yield self._state(message)
        if sensor.layout == "line":
            yield from self._strips.add(message)
            return
        found = detector(data, sensor)
        tracks = self._tracker.update(message.seq, found.boxes, found.boxes[:, 5])
        for box, track in zip(found.boxes.tolist(), tracks, strict=True):
            yield detector.detection(message, box, track)
        yield from found.gaps(message)

    def finish(self) -> Iterator[Message]:
        return self._strips.flush()

    def retune(self, settings: Yolo) -> bool:
        """A new threshold keeps the tracks."""
        thresholds = {"confidence", "iou", "across_classes", "max_detections"}
        old, new = self._detector.options.model_dump(), settings.model_dump()
        changed = {key for key in new if new[key] != old.get(key)}
        if filecmp.cmp(self._detector.model.onnx.path, settings.model, shallow=False):
            changed.discard("model")  # a change brings a copy of it, live but not in replay
        if not changed or changed - thresholds:  # with no change, the file itself may be new
            return False
        self._detector.options = settings
        return True

    def _state(self, frame: Frame) -> State:
        model, (columns, rows) = self._detector.model, frame.size_px
        rows = strip_lines(frame) if frame.sensor.layout == "line" else rows
        windows, shrunk = self._detector.views((rows, columns), frame.sensor)
        values: dict[str, object] = {"model": model.onnx.path.name, "provider": model.onnx.provider}
        values["smallest_object_px"] = self._detector.smallest_object_px(shrunk)
        values |= {"tiles": len(windows) - 1} if len(windows) > 1 else {}
        values |= {"shrunk": f"{shrunk:.1f} times"} if shrunk > 1 else {}
        values |= {"trained_on": model.card.trained_on} if model.card.trained_on else {}
        values |= {"problem": model.onnx.problem} if model.onnx.problem else {}
        return frame.state("yolo", **values)
