"""A YOLO model file: what it takes, and how its output is laid out."""

import ast
import math
from pathlib import Path
from typing import Any, Literal, NoReturn

import msgspec
import numpy as np

from prismd.errors import InputError
from prismd.messages import Array, Sensor
from prismd.pipeline.onnx_model import OnnxModel, Provider
from prismd.pipeline.yolo.letterbox import GREY

KIND = "yolo"
MAX_INPUT_VALUES = 2**28
ANY_IMAGE = Sensor(layout="planes")

Layout = Literal["v5", "v8", "v8-transposed", "end-to-end"]
"""`[1, N, 5+C]`, `[1, 4+C, N]` (also YOLO11), `[1, N, 4+C]` and `[1, N, 6]` or YOLOv7's
`[N, 7]`."""

PYRAMIDS = [(8, 16, 32), (4, 8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32, 64), (16, 32), (4, 8, 16)]
"""The strides at which YOLO networks place anchors."""


class TrainingScale(msgspec.Struct, frozen=True):
    """How large things were in a model's training."""

    shrunk: float | None = None
    """The pixels of its files to one of the network's."""
    smallest_px: float = 16.0
    """Its small objects, in the network's pixels. Unless stated, two cells of the finest grid."""


class YoloCard(msgspec.Struct, frozen=True, kw_only=True):
    """What a model trained by prismd says about itself, beside the usual YOLO metadata."""

    planes: tuple[str, ...] = ()
    iou: float | None = None
    trained_on: str = ""
    files: Sensor = ANY_IMAGE
    """What the numbers in its training images meant."""
    scale: TrainingScale = TrainingScale()


class YoloModel:
    """Opens a model and runs it once, so that any fault shows before the first frame."""

    def __init__(
        self,
        path: Path,
        provider: Provider = "auto",
        size_px: int | None = None,
        layout: Layout | None = None,
    ) -> None:
        self.onnx = OnnxModel(path, provider)
        self.card = self.onnx.card(KIND, YoloCard) if self.onnx.kind else YoloCard()
        self._refuse_other_tasks()
        self._read_input(size_px)
        self.names = self._read_names()
        """Empty where the model states none."""
        tables = [each for each in self.onnx.outputs if len(each.shape) == 3]
        self._output = (tables or self.onnx.outputs)[0].name  # YOLOv5 may put out raw maps too
        self._proven: set[tuple[int, ...]] = set()
        self._lists_boxes = False
        output = self.run(np.full((self.channels, *self.size), GREY, np.float32))
        layout = layout or ("end-to-end" if self._lists_boxes else None)
        self.layout = self._choose_layout(output, len(self.names), layout)
        self._check_values(output.T if self.layout == "v8" else output, len(self.names))
        self.iou = self.card.iou or (0.45 if self.layout == "v5" else 0.7)
        padded = self.layout == "end-to-end" and not self._lists_boxes
        self.most_boxes = len(output) or None if padded else None
        """Where the model has a limit of its own."""

    def label(self, index: int) -> str:
        return self.names[index] if 0 <= index < len(self.names) else f"class{index}"

    def run(self, image: Array) -> Array:
        """The raw output for one (channels, rows, columns) image."""
        batch = image[None].astype(self.onnx.inputs[0].dtype, copy=False)
        batch = batch.repeat(self._batch, axis=0) if self._batch > 1 else batch
        try:
            output: Array = self.onnx.run(batch, outputs=[self._output])[0]
        except Exception as error:  # the runtime's errors share no narrower base
            if image.shape in self._proven:
                raise
            why = " ".join(str(error).split())
            self._refuse(f"it fails on an image of {image.shape[2]}×{image.shape[1]}: {why}")
        if np.shape(output)[1:] == (7,):  # YOLOv7's rows of image, box, class and score
            self._lists_boxes, output = True, output[output[:, 0] == 0][None, :, [1, 2, 3, 4, 6, 5]]
        if np.ndim(output) != 3 or not len(output) or output.dtype.kind != "f":
            self._refuse(f"its output {list(np.shape(output))} is not a table of boxes")
        self._proven.add(image.shape)
        return np.asarray(output[0])

    def _refuse(self, reason: str) -> NoReturn:
        raise InputError(f"{self.onnx.path}: can't be used as a YOLO detector: {reason}") from None

    def _noted(self, key: str, shape: object) -> Any:
        """A value from the metadata, which YOLO exporters write as Python literals."""
        if key not in self.onnx.metadata:
            return None
        try:
            return msgspec.convert(ast.literal_eval(self.onnx.metadata[key]), shape, strict=False)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            self._refuse(f"its metadata {key!r} is damaged; export it again")

    def _refuse_other_tasks(self) -> None:
        noted = self.onnx.metadata
        if (task := noted.get("task", "detect")) != "detect":
            self._refuse(f"it was made for the task {task!r}, not 'detect'")
        described = noted.get("head", "") + noted.get("description", "")
        if "rtdetr" in described.lower().replace("-", ""):
            self._refuse("it is an RT-DETR model")
        if "task" not in noted and any(len(each.shape) == 4 for each in self.onnx.outputs):
            self._refuse(
                "it puts out maps, as a segmenting network or one cut before its head does"
            )

    def _read_input(self, size_px: int | None) -> None:
        shapes = [list(each.shape) for each in self.onnx.inputs]
        if len(shapes) != 1 or len(shapes[0]) != 4:
            self._refuse(f"it takes {shapes}, not one [batch, channels, rows, columns] image")
        if (dtype := self.onnx.inputs[0].dtype) not in ("float32", "float16"):
            self._refuse(f"it takes {dtype}, so its scaling is unknown; export it with float input")
        batch, channels, rows, columns = shapes[0]
        if columns and columns < 16:
            self._refuse(f"it takes {shapes[0]}; export it with channels first")
        if rows and columns and size_px not in (None, max(rows, columns)):
            self._refuse(f"its size is fixed at {columns}×{rows}; leave out `size_px`")
        stride = max(self._noted("stride", int) or 32, 32)
        usual = (size_px,) * 2 if size_px else self._noted("imgsz", tuple[int, int]) or (640, 640)
        self.size = rows or usual[0] + -usual[0] % stride, columns or usual[1] + -usual[1] % stride
        self.stride: int | None = None if rows or columns else stride
        """Set where the model takes any multiple of it."""
        self.channels: int = channels or self._noted("channels", int) or 3
        self._batch = batch or 1
        shape = [self._batch, self.channels, *self.size]
        if min(shape) < 1 or math.prod(shape) > MAX_INPUT_VALUES:
            self._refuse(f"its input {shape} must hold from 1 to {MAX_INPUT_VALUES:,} values")

    def _read_names(self) -> tuple[str, ...]:
        noted = self._noted("names", dict[int, str | int] | list[str | int]) or []
        names = noted if isinstance(noted, dict) else dict(enumerate(noted))
        if sorted(names) != list(range(len(names))):
            self._refuse("its metadata 'names' must name each class, counting from 0")
        return tuple(str(names[index]) for index in range(len(names)))

    def _choose_layout(self, output: Array, classes: int, given: Layout | None) -> Layout:
        """Shapes say what is possible. Metadata, or else the count of anchors, says which it is."""
        rows, columns = output.shape

        def holds(fields: int, extra: int) -> bool:
            return fields == extra + classes if classes else fields > extra

        possible: dict[Layout, bool] = {
            "v5": holds(columns, 5),
            "v8": holds(rows, 4),
            "v8-transposed": holds(columns, 4),
            "end-to-end": columns == 6,
        }
        fits = [layout for layout, fit in possible.items() if fit]
        shape = f"its output {[1, rows, columns]}" + (f" for {classes} classes" if classes else "")
        arguments = self._noted("args", dict[str, object]) or {}
        if not given and (self._noted("end2end", bool) or arguments.get("nms") is True):
            given = "end-to-end"
        if given:
            return given if given in fits else self._refuse(f"{shape} is not {given!r}")
        if not fits:
            self._refuse(f"{shape} fits no YOLO layout")
        cells = {
            sum(-(-self.size[0] // stride) * -(-self.size[1] // stride) for stride in pyramid)
            for pyramid in PYRAMIDS
        }
        anchored = rows in cells or rows / 3 in cells
        likely: dict[Layout, bool] = {
            "v5": rows / 3 in cells,
            "v8": columns in cells or (bool(classes) and fits == ["v8"]),
            "v8-transposed": rows in cells and bool(classes) and rows != columns,
            "end-to-end": (not anchored or rows == 300) and bool((output[:, 5:6] % 1 == 0).all()),
        }
        chosen = [layout for layout in fits if likely[layout]]
        if len(chosen) != 1:
            choices = " or ".join(map(repr, chosen or fits))
            self._refuse(f"{shape} is ambiguous; if you know it to be {choices}, set `layout`")
        return chosen[0]

    def _check_values(self, table: Array, classes: int) -> None:
        """`table` has a row for each box in a plain image."""
        scores = table[:, 4:5] if self.layout == "end-to-end" else table[:, 4:]
        if not np.isfinite(table).all():
            self._refuse("it puts out NaN or infinity, so its weights are damaged")
        if ((scores < -0.01) | (scores > 1.01)).any():
            self._refuse(f"read as {self.layout!r}, its scores are not between 0 and 1")
        if self.layout == "end-to-end":
            labels = table[:, 5]
            if ((labels % 1 != 0) | (labels < 0) | (labels >= (classes or np.inf))).any():
                self._refuse("read as 'end-to-end', its last column holds no class numbers")
        elif table[:, :2].max(initial=0) < min(self.size) / 4:
            self._refuse("its boxes are not in pixels; export it with its box decoding included")
