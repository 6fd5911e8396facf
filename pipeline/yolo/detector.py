"""Finding objects in one image with a YOLO model."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from pydantic import Field

from prismd.errors import InputError
from prismd.messages import Array, Detection, Frame, Gap, Region, Sensor
from prismd.pipeline.full_scale import image_scale
from prismd.pipeline.onnx_model import Provider
from prismd.pipeline.yolo.boxes import decode, suppress
from prismd.pipeline.yolo.channels import Channels, channels_of, select
from prismd.pipeline.yolo.letterbox import fit, letterbox
from prismd.pipeline.yolo.model import ANY_IMAGE, Layout, YoloModel
from prismd.pipeline.yolo.tiles import join, tile_windows
from prismd.settings import Settings


class YoloOptions(Settings):
    """How a YOLO model is run."""

    provider: Provider = "auto"
    """`auto` is CUDA where it works, and else the CPU. `cuda` and `tensorrt` are demands."""
    confidence: float = Field(0.25, gt=0, lt=1)
    """The least score that is reported."""
    iou: float | None = Field(None, gt=0, le=1)
    """Of two boxes that overlap more, the weaker goes. By default as the model's makers have it:
    0.45 for YOLOv5 and prismd, and else 0.7."""
    across_classes: bool = False
    """Whether a box also suppresses those of other classes."""
    max_detections: int = Field(1_000, ge=1, le=3_000)
    """In one frame. A frame that holds more is reported as not wholly examined."""
    planes: tuple[str, ...] = Field((), max_length=1024)
    """The model's channels, in order: names such as `i0` or `dolp`, wavelengths such as `660nm`,
    or numbers from 0. By default those that the model names, or else all of the frame's."""
    bits: int | None = Field(None, ge=8, le=16)
    """The depth of the data. By default, white is the sensor's saturation level."""
    size_px: int | None = Field(None, ge=32, le=8192)
    """For a model of dynamic size, what the longer side is resized to. By default its own."""
    tile_px: int | None = Field(None, ge=32, le=8192)
    """Also search tiles of this side, in the frame's pixels, so that small objects survive."""
    tile_overlap: float = Field(0.2, ge=0, le=0.75)
    """The share of a tile that its neighbour sees too."""
    layout: Layout | None = None
    """The layout of the model's output, needed only where it is ambiguous."""


class YoloResult(NamedTuple):
    boxes: Array
    """Best first, a row each: x0, y0, x1, y1, score, class."""
    blind_pixels: int = 0
    """About how many pixels were NaN in every channel."""
    overflowed: bool = False
    """Whether there may be more objects than could be reported."""

    def gaps(self, first: Frame, count: int = 1) -> Iterator[Gap]:
        if pixels := self.blind_pixels:
            yield first.gap("masked", "saturated or without data", count=count, pixels=pixels)
        if self.overflowed:
            detail = f"the limit of {len(self.boxes)} detections was reached; there may be more"
            yield first.gap("failed", detail, count=count)


class YoloDetector:
    """A model with its options. It reuses a buffer, so give each thread its own."""

    def __init__(self, path: Path, options: YoloOptions | None = None) -> None:
        self.options = options = options or YoloOptions()
        self.model = model = YoloModel(path, options.provider, options.size_px, options.layout)
        self.planes = tuple(name.strip() for name in options.planes) or model.card.planes
        if self.planes and model.channels not in (len(self.planes), 3 * (len(self.planes) == 1)):
            raise InputError(
                f"{path}: the model takes {model.channels} channels, but `planes` names "
                f"{len(self.planes)}"
            )
        self._canvas, self._padding = np.empty(0, np.float32), object()

    def __call__(self, data: Array, sensor: Sensor = ANY_IMAGE) -> YoloResult:
        """Search (rows, columns) or (planes, rows, columns), which `sensor` may describe."""
        options, channels = self.options, self.channels(data, sensor)
        rows, columns = shape = channels.stack.shape[1], channels.stack.shape[2]
        windows = [(0, 0, columns, rows)]
        if options.tile_px and max(shape) > options.tile_px:
            windows += tile_windows(shape, options.tile_px, options.tile_overlap)
        found = [self._search(channels, window) for window in windows]
        boxes = found[0].boxes
        if len(found) > 1:
            boxes = join([each.boxes for each in found], windows, shape)
            boxes = self._suppress(boxes, min(self._iou, 0.5))  # two views agree less than anchors
        overflowed = len(boxes) > options.max_detections or any(each.overflowed for each in found)
        return YoloResult(boxes[: options.max_detections], found[0].blind_pixels, overflowed)

    def detection(self, frame: Frame, box: Sequence[float], track: int | None = None) -> Detection:
        x0, y0, x1, y1, score, label = box
        return Detection(
            source=frame.source,
            time_ns=frame.time_ns,
            seq=0,
            label=self.model.label(int(label)),
            score=round(score, 5),
            x=round((x0 + x1) / 2, 2),
            y=round((y0 + y1) / 2, 2),
            box=(round(x0, 2), round(y0, 2), round(x1, 2), round(y1, 2)),
            method="yolo",
            frame=frame.seq,
            track=track,
        )

    def channels(self, data: Array, sensor: Sensor) -> Channels:
        """What the model takes from an image, or an `InputError` that says why it can't."""
        ranks, least = ((2,), 2) if sensor.layout == "mosaic" else ((2, 3), 1)
        if data.dtype.kind not in "uif" or data.ndim not in ranks or min(data.shape) < least:
            raise InputError(f"an image of {data.dtype} and shape {data.shape} can't be searched")
        sensor = self.with_depth(sensor, data)
        white = image_scale(sensor, data).white
        return channels_of(data, sensor, white, self.model.channels, self.planes)

    def bands(self, sensor: Sensor, count: int) -> tuple[list[int], Sensor]:
        """Which of a line's `count` bands the model takes, and what they mean as planes."""
        chosen, _ = select(sensor, count, self.model.channels, self.planes)
        own = replace(sensor, layout="planes", planes=self.planes, wavelength_nm=(), bad_bands=())
        return chosen, own

    def with_depth(self, sensor: Sensor, data: Array) -> Sensor:
        """The sensor, with the white that `bits` states."""
        deep = self.options.bits if data.dtype != np.uint8 else None
        return replace(sensor, saturation=2.0**deep - 1) if deep else sensor

    def shrinks(self, shape: tuple[int, ...]) -> float:
        """By what factor an image of this shape, or else its tile, is made smaller."""
        sides = (min(side, self.options.tile_px or side) for side in shape[-2:])
        return max(side / room for side, room in zip(sides, self.model.size, strict=True))

    def compile(self) -> None:
        """Run every kernel, so that the first real frame waits for none."""
        place = fit((0, 0, 1, 1), (1, 1), None)
        for dtype in np.uint8, np.uint16, np.float32:
            blank = channels_of(np.zeros((1, 1), dtype), ANY_IMAGE, 1, 1, ())
            letterbox(blank, place, place.canvas(1))
        self._suppress(np.zeros((0, 6), np.float32), 0.5)

    @property
    def _iou(self) -> float:
        return self.options.iou or self.model.iou

    def _search(self, channels: Channels, window: Region) -> YoloResult:
        model = self.model
        rows, columns = place = fit(window, model.size, model.stride)
        if (padding := (rows[2:], columns[2:])) != self._padding:
            self._canvas, self._padding = place.canvas(model.channels), padding
        blind = letterbox(channels, place, self._canvas)
        boxes = decode(model.run(self._canvas), model.layout, self.options.confidence)
        full = len(boxes) == model.most_boxes
        if model.layout != "end-to-end" or self.options.across_classes:
            boxes = self._suppress(boxes, self._iou)
        place.to_frame(boxes)
        blind = math.ceil(blind * rows.length * columns.length / (rows.fitted * columns.fitted))
        return YoloResult(boxes, blind, full)

    def _suppress(self, boxes: Array, iou: float) -> Array:
        return suppress(boxes, iou, self.options.across_classes, self.options.max_detections + 1)
