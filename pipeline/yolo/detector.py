"""Finding objects in one image with a YOLO model."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from pydantic import Field, field_validator

from prismd.errors import InputError
from prismd.messages import Array, Detection, Frame, Gap, Region, Sensor
from prismd.pipeline.full_scale import FullScale, image_scale
from prismd.pipeline.onnx_model import Provider
from prismd.pipeline.yolo.boxes import decode, suppress
from prismd.pipeline.yolo.channels import Channels, channels_of, select
from prismd.pipeline.yolo.exposure import unexposed
from prismd.pipeline.yolo.letterbox import fit, letterbox
from prismd.pipeline.yolo.model import ANY_IMAGE, Layout, YoloModel
from prismd.pipeline.yolo.tiles import MAX_SHRUNK, join, pyramid
from prismd.settings import Settings

SAMPLE_STEP_PX = 8
"""The exposure is checked at every so many of the network's pixels."""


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
    tile_px: int | None = Field(None, ge=0, le=8192)
    """A large frame is searched in tiles too, so that small objects survive. By default they show
    it at the model's own scale. Larger ones are faster, and 0 searches the shrunk frame alone."""
    tile_overlap: float = Field(0.2, ge=0, le=0.75)
    """The share of a tile that its neighbour sees too."""
    layout: Layout | None = None
    """The layout of the model's output, needed only where it is ambiguous."""

    @field_validator("tile_px")
    @classmethod
    def _not_tiny(cls, side: int | None) -> int | None:
        if side and side < 32:
            raise ValueError("must be 32 or more, or 0 for no tiles")
        return side


class YoloResult(NamedTuple):
    boxes: Array
    """Best first, a row each: x0, y0, x1, y1, score, class."""
    blind_pixels: int = 0
    """About how many pixels were NaN in every channel."""
    overflowed: bool = False
    """Whether there may be more objects than could be reported."""
    unexposed: tuple[int, Region | None] = 0, None
    """About how many pixels were clipped or black, and the box around them."""

    def gaps(self, first: Frame, count: int = 1) -> Iterator[Gap]:
        if pixels := self.blind_pixels:
            yield first.gap("masked", "saturated or without data", count=count, pixels=pixels)
        pixels, box = self.unexposed
        if pixels:
            box = None if first.sensor.layout == "line" else box
            yield first.gap("masked", "clipped or black", count=count, pixels=pixels, box=box)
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

    def __call__(
        self, data: Array, sensor: Sensor = ANY_IMAGE, fill: float | None = None
    ) -> YoloResult:
        """Search (rows, columns) or (planes, rows, columns), which `sensor` may describe.

        Pixels of `fill` are the caller's to report, and don't count as black.
        """
        options, (channels, scale) = self.options, self.channels(data, sensor)
        shape = channels.stack.shape[1], channels.stack.shape[2]
        windows, shrunk = self.views(shape, sensor)
        found = [self._search(channels, window) for window in windows]
        boxes = found[0].boxes
        if len(found) > 1:
            boxes = join([each.boxes for each in found], windows, shape)
            boxes = self._suppress(boxes, min(self._iou, 0.5))  # two views agree less than anchors
        overflowed = len(boxes) > options.max_detections or any(each.overflowed for each in found)
        sensor = sensor if fill is None else replace(sensor, ignore=fill)
        step = round(SAMPLE_STEP_PX * shrunk)
        lost = unexposed(data, sensor, scale, self.model.channels, self.planes, step)
        return YoloResult(boxes[: options.max_detections], found[0].blind_pixels, overflowed, lost)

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

    def channels(self, data: Array, sensor: Sensor) -> tuple[Channels, FullScale]:
        """What the model takes from an image, or an `InputError` that says why it can't."""
        ranks, least = ((2,), 2) if sensor.layout == "mosaic" else ((2, 3), 1)
        if data.dtype.kind not in "uif" or data.ndim not in ranks or min(data.shape) < least:
            raise InputError(f"an image of {data.dtype} and shape {data.shape} can't be searched")
        sensor = self.with_depth(sensor, data)
        scale = image_scale(sensor, data)
        return channels_of(data, sensor, scale.white, self.model.channels, self.planes), scale

    def bands(self, sensor: Sensor, count: int) -> tuple[list[int], Sensor]:
        """Which of a line's `count` bands the model takes, and what they mean as planes."""
        chosen, _ = select(sensor, count, self.model.channels, self.planes)
        own = replace(sensor, layout="planes", planes=self.planes, wavelength_nm=(), bad_bands=())
        return chosen, own

    def with_depth(self, sensor: Sensor, data: Array) -> Sensor:
        """The sensor, with the white that `bits` states."""
        deep = self.options.bits if data.dtype != np.uint8 else None
        return replace(sensor, saturation=2.0**deep - 1) if deep else sensor

    def views(self, shape: tuple[int, int], sensor: Sensor) -> tuple[list[Region], float]:
        """The windows that are searched, and the factor by which the finest is made smaller."""
        model, side = self.model, self.options.tile_px
        if side is None:
            usual = model.card.scale.shrunk or (2 if sensor.layout == "mosaic" else 1)
            side = round(usual * max(model.size))
            side = side if max(shape) > MAX_SHRUNK * side else 0
        side = side or max(shape)
        shrunk = max(min(each, side) / room for each, room in zip(shape, model.size, strict=True))
        return pyramid(shape, side, self.options.tile_overlap), shrunk

    def smallest_object_px(self, shrunk: float) -> int:
        """About how many of a frame's pixels an object's longer side must span to be found."""
        return math.ceil(shrunk * self.model.card.scale.smallest_px)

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
