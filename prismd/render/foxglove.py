"""A recording in Foxglove's own schemas: images, boxes, positions and a log."""

from bisect import bisect
from collections import Counter, defaultdict
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import foxglove
import numpy as np
from foxglove import messages as fox
from msgspec.structs import replace

from prismd.formats.images import COLOURS
from prismd.formats.recording import Recorded, Recording, Role
from prismd.formats.writing import new_folder
from prismd.messages import Array, Detection, Event, Frame, Gap, Pose
from prismd.progress import progress
from prismd.render.colours import false_colour
from prismd.render.cubes import colour_bands
from prismd.wire import to_json

PAGE_LINES = 256
"""A pushbroom's lines are shown so many at a time."""
ENCODINGS = {"u1": "mono8", "u2": "mono16"}
AMBER = fox.Color(r=1, g=0.8, b=0, a=1)
_outline = partial(
    fox.PointsAnnotation, type=fox.PointsAnnotationType.LineLoop, outline_color=AMBER, thickness=1
)
_caption = partial(fox.TextAnnotation, font_size=12, text_color=AMBER)


def export_foxglove(recording: Recording, folder: Path) -> Counter[str]:
    """Write `foxglove.mcap`. Returns how many frames each source had."""
    new_folder(folder)
    sources, counts = defaultdict[str, _Source](_Source), Counter[str]()
    gaps: set[Gap] = set()  # the live run's output repeats those of its input
    with foxglove.open_mcap(folder / "foxglove.mcap"), progress("exporting", None, "frame") as bar:
        for item in recording.items():
            if isinstance(item, Recorded) and isinstance(frame := item.message, Frame):
                sources[frame.source].add(frame)
                counts[frame.source] += 1
                bar.update()
            match item:
                case Recorded(Role.INPUT, _, (Pose() as pose) | Frame(pose=Pose() as pose)):
                    _place("position", pose, altitude=pose.altitude_m or 0)
                case Recorded(Role.OUTPUT, _, Detection() as found):
                    sources[found.source].detections.append(found)
                    label, text = fox.KeyValuePair(key="label", value=found.label), to_json(found)
                    _place("detections", found, metadata=[label])
                    _log("log", found, fox.Log, level=fox.LogLevel.Info, message=text.decode())
                case Recorded(_, _, Gap() as gap) if gap not in gaps:
                    gaps.add(gap)
                    _log("log", gap, fox.Log, level=fox.LogLevel.Warning, message=str(gap))
        for name, source in sources.items():
            header = recording.header and recording.header.sources.get(name)
            source.finish(bool(header and any(s.get("method") == "half" for s in header.stages)))
    return counts


class _Source:
    """Shows pages: an image, a cycle of them, or a stretch of lines. Boxes come long after."""

    def __init__(self) -> None:
        self.detections: list[Detection] = []
        self._pages: dict[int, Frame] = {}
        """By the first `seq` of each, its last frame, without the data."""
        self._lines: list[Frame] = []

    def add(self, frame: Frame) -> None:
        sensor, optics, is_line = frame.sensor, frame.optics, frame.sensor.layout == "line"
        first = frame.seq - (frame.seq % PAGE_LINES if is_line else optics.step)
        if first not in self._pages:
            self._show_lines()
        self._pages[first] = replace(frame, data=np.broadcast_to(0, frame.data.shape))
        topic = "image" + f"/step-{optics.step}" * (optics.steps > 1)
        if is_line:
            bands = colour_bands(sensor, np.arange(frame.data.shape[1]))
            self._lines.append(replace(frame, data=frame.data[:, bands]))
        elif sensor.planes == COLOURS and frame.data.dtype == np.uint8:
            _show(topic, frame, np.moveaxis(frame.data[::-1], 0, 2))
        elif frame.data.ndim == 2:
            _show(topic, frame, frame.data)
        else:
            for name, plane in zip(sensor.planes or count(), frame.data, strict=False):
                _show(f"{topic}/{name}", frame, plane)

    def finish(self, halved: bool) -> None:
        """Every page gets its boxes, if only to clear those of the one before."""
        self._show_lines()
        starts, boxes = sorted(self._pages), defaultdict(list)
        for found in self.detections:
            seq = found.y if self._pages[starts[0]].sensor.layout == "line" else found.frame or 0
            boxes[starts[bisect(starts, seq) - 1]].append(found)
        for first, frame in self._pages.items():
            outlines, texts, layout = [], [], frame.sensor.layout
            for found in boxes[first]:
                zoom = 2 if halved and layout == "mosaic" and not found.frame_px else 1
                x0, y0, x1, y1 = np.multiply(found.box, zoom) - [0, first * (layout == "line")] * 2
                around = (x0, y0), (x1, y0), (x1, y1), (x0, y1)
                corners = [fox.Point2(x=x, y=y) for x, y in around]
                outlines.append(_outline(points=corners))
                texts.append(_caption(position=corners[0], text=f"{found.label} {found.score:.3g}"))
            _log("boxes", frame, fox.ImageAnnotations, points=outlines, texts=texts)

    def _show_lines(self) -> None:
        if lines := self._lines:
            page = np.full((PAGE_LINES, max(len(each.data) for each in lines), 3), np.nan)
            for each in lines:
                page[each.seq % PAGE_LINES, : len(each.data)] = each.data
            _show("image", lines[-1], false_colour(page))
            lines.clear()


def _show(topic: str, frame: Frame, image: Array) -> None:
    encoding = "bgr8" if image.ndim == 3 else ENCODINGS.get(image.dtype.str[1:], "32FC1")
    image = image.astype("<f4" if encoding == "32FC1" else image.dtype.newbyteorder("<"))
    size = {"height": len(image), "width": image.shape[1], "step": image[0].nbytes}
    _log(topic, frame, fox.RawImage, encoding=encoding, data=image.tobytes(), **size)


def _place(topic: str, event: Pose | Detection, **fields: Any) -> None:
    if event.lon is not None:
        _log(topic, event, fox.LocationFix, longitude=event.lon, latitude=event.lat, **fields)


def _log(topic: str, event: Event, schema: Any, **fields: Any) -> None:
    message = schema(timestamp=fox.Timestamp(*divmod(event.time_ns, 10**9)), **fields)
    foxglove.log(f"/{event.source}/{topic}", message, log_time=event.time_ns)
