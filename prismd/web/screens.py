"""What each kind of source shows: a waterfall of lines, or its latest image.

Messages are only noted as they pass. Pictures are made when a viewer asks, on the viewer's thread.
"""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, floor
from typing import Any

import numpy as np
from msgspec import to_builtins
from msgspec.structs import replace

from prismd.messages import Array, Detection, Frame, Message, Scores
from prismd.pipeline.spectral.verdicts import RecentLines
from prismd.render.colours import data_url, false_colour, percentiles
from prismd.render.cubes import colour_bands
from prismd.render.panels import ImagePanel, frame_panels, score_panel

WATERFALL_LINES = 700
WATCHED_S = 3.0
"""A viewer counts as present for this long after its last request."""
MARGIN, BARS = 16, 32


@dataclass
class PanelRow:
    extent: tuple[int, int, int, int]
    """The x, y, width and height that each panel covers, in the units of a detection's box."""
    panels: list[ImagePanel]
    frame: int | None = None
    """Which frame is shown, where the picture is of one."""
    saturated: float | None = None
    histogram: list[int] | None = None
    """Both of the latest raw frame's values."""

    def for_page(self) -> Any:
        return to_builtins(self, enc_hook=data_url)

    def shows(self, detection: Detection) -> bool:
        if self.frame is not None:
            return detection.frame == self.frame
        return self.extent[1] <= detection.y < self.extent[1] + self.extent[3]


Look = Callable[[], dict[str, Any]]
"""Draws what a detection looked like, from copies that were taken as it passed."""


def _levels(data: Array, top: float) -> tuple[float, list[int]]:
    """The share that is saturated, and a histogram up to that level."""
    some = data[..., :: 1 + 2 * (data.size // 100_000), :]
    bars = np.nan_to_num(some.ravel() * np.float32(BARS / top)).clip(0, BARS - 1).astype(int)
    return float(np.mean(some >= top)), np.bincount(bars, minlength=BARS).tolist()


def _window(low: float, high: float, size: int) -> slice:
    return slice(min(max(floor(low) - MARGIN, 0), size - 1), min(max(ceil(high), 0) + MARGIN, size))


class Waterfall:
    def __init__(self, first: Frame) -> None:
        self.shape = first.data.shape
        self._bands = colour_bands(first.sensor, np.arange(self.shape[1]))
        self._lines = RecentLines(first)
        self._scored: Scores | None = None
        self._recent = self._lines.frames
        self._colours: deque[tuple[int, Array]] = deque(maxlen=WATERFALL_LINES)
        self._scores: deque[tuple[int, Array]] = deque(maxlen=WATERFALL_LINES)

    def note(self, message: Frame | Scores, watched: bool) -> None:
        if isinstance(message, Frame):
            if message is not self._recent[-1]:
                self._recent.append(message)
            if watched:
                self._colours.append((message.seq, message.data[:, self._bands]))
        elif message.data.shape[:2] == (1, self.shape[0]):
            self._scored = message
            if watched:
                self._scores.append((message.seq, message.data[0]))

    def picture(self) -> PanelRow:
        recent, colours, scores = list(self._recent), list(self._colours), list(self._scores)
        if not colours or colours[-1][0] < recent[0].seq:  # the viewer has only just come
            colours = [(frame.seq, frame.data[:, self._bands]) for frame in recent]
        # The rows start where the viewer did, so that grey always means not examined.
        last = scores[-1][0] if scores and scores[-1][0] >= colours[0][0] else colours[-1][0]
        lines = min(WATERFALL_LINES, max(self.shape[0], 200))
        top = last + 1 - lines
        ground = false_colour(self._rows(colours, top, lines))
        ground[: max(colours[0][0] - top, 0)] = 0
        panels = [ImagePanel("Colour", ground)]
        if scores:
            best = np.fmax.reduce(self._rows(scores, top, lines), 2)
            best[: max(scores[0][0] - top, 0)] = -np.inf
            panels.append(score_panel(best))
        return PanelRow((0, top, self.shape[0], lines), panels)

    def forget_rows(self) -> None:
        self._colours.clear()
        self._scores.clear()

    def _rows(self, noted: list[tuple[int, Array]], top: int, lines: int) -> Array:
        rows = np.full((lines, *noted[-1][1].shape), np.nan, np.float32)
        shown = [(y - top, row) for y, row in noted if 0 <= y - top < lines]
        if shown := [(y, row) for y, row in shown if row.shape == rows.shape[1:]]:
            rows[[y for y, _ in shown]] = [row for _, row in shown]
        return rows

    def look(self, detection: Detection) -> Look | None:
        x0, y0, x1, y1 = detection.box
        columns = _window(x0, x1, self.shape[0])
        frames = [frame for frame in self._recent if y0 - MARGIN <= frame.seq < y1 + MARGIN]
        if not frames:
            return None
        noted = [(frame.seq, frame.data[columns, self._bands]) for frame in frames]
        top, lines = frames[0].seq, frames[-1].seq + 1 - frames[0].seq
        extent = columns.start, top, columns.stop - columns.start, lines
        spectrum, scored, contrast = None, self._scored, self._lines.contrast(detection)
        for frame in (each for each in frames if each.seq == int(detection.y)):
            nm = frame.sensor.wavelength_nm
            values = frame.data[columns] / np.float32(frame.sensor.scale)
            values[:, list(frame.sensor.bad_bands)] = np.nan
            digits = 3 - int(np.log10(np.fmax.reduce(values[0], initial=1e-12)))
            spectrum = {
                "axis": nm or [*range(1, self.shape[1] + 1)],
                "unit": "nm" if nm else "(band)",
                "pixel": values[int(detection.x) - columns.start].astype(float).round(digits),
                "ground": values[[0, -1]].mean(0, float).round(digits),
            }
            if scored and scored.targets is not None:
                own = dict(zip(scored.labels, scored.targets, strict=False))
                spectrum["target"] = own.get(detection.label)

        def draw() -> dict[str, Any]:
            rows = self._rows(noted, top, lines)
            panel = ImagePanel("Colour", false_colour(rows, percentiles(rows, 0, 100)))
            taught = None if contrast is None else contrast.astype(float).round(2)
            crop = PanelRow(extent, [panel]).for_page()
            return {"crop": crop, "box": detection.box, "spectrum": spectrum, "contrast": taught}

        return draw


class Still:
    def __init__(self, first: Frame) -> None:
        self._frame = first
        self._scores: Scores | None = None
        self._top = 0.0

    def note(self, message: Frame | Scores, watched: bool) -> None:
        if isinstance(message, Scores):
            self._scores = message
            return
        # What a stage made of several raw frames says more than any one of them.
        if message.sensor.layout == "planes" or self._frame.sensor.layout != "planes":
            self._frame = message

    def picture(self) -> PanelRow:
        frame, scores = self._frame, self._scores
        rows, columns = frame.data.shape[-2:]
        panels = frame_panels(frame, dolp_top=self._dolp_top(frame))
        if scores:
            panels.append(score_panel(np.fmax.reduce(scores.data, 2)))
        return PanelRow((0, 0, columns, rows), panels, frame.seq)

    def forget_rows(self) -> None:
        """An image keeps nothing for its viewers."""

    def look(self, detection: Detection) -> Look | None:
        frame = self._frame
        (x0, y0, x1, y1), (height, width) = detection.box, frame.data.shape[-2:]
        rows, columns = _window(y0, y1, height), _window(x0, x1, width)
        if frame.sensor.layout == "mosaic":
            rows, columns = (slice(each.start // 2 * 2, each.stop) for each in (rows, columns))
        part = frame.data[..., rows, columns]
        extent = columns.start, rows.start, part.shape[-1], part.shape[-2]
        step = (max(part.shape[-2:]) // 100) | 1  # odd, which keeps a mosaic's pattern
        small = replace(frame, data=part[..., ::step, ::step].copy())
        point = np.atleast_1d(frame.data[..., int(detection.y), int(detection.x)]).tolist()
        values, top = dict(zip(frame.sensor.planes, point, strict=False)), self._dolp_top(frame)

        def draw() -> dict[str, Any]:
            crop = PanelRow(extent, frame_panels(small, close_up=True, dolp_top=top)).for_page()
            return {"crop": crop, "box": detection.box, "values": values}

        return draw

    def _dolp_top(self, frame: Frame) -> float:
        """One scale for the picture and its crops, which only ever widens."""
        if "dolp" not in frame.sensor.planes:
            return 1.0
        dolp = frame.data[frame.sensor.planes.index("dolp")]
        most = percentiles(dolp[:: 1 + len(dolp) // 64], 0, 99.5)[1]
        self._top = next((top for top in (0.1, 0.25, 0.5) if top >= max(most, self._top)), 1.0)
        return self._top


class Screens:
    """A sink that can draw each source as it is now."""

    def __init__(self) -> None:
        self._screens: dict[str, Waterfall | Still] = {}
        self._seen_at: dict[str, float] = {}
        self._raw: dict[str, Frame] = {}
        self._watched_until = 0.0

    def write(self, message: Message) -> None:
        screen, now = self._screens.get(message.source), time.monotonic()
        if isinstance(message, Frame):
            self._seen_at[message.source] = now
            if message.sensor.layout != "line":
                if not isinstance(screen, Still):
                    screen = self._screens[message.source] = Still(message)
            elif not isinstance(screen, Waterfall) or screen.shape != message.data.shape:
                screen = self._screens[message.source] = Waterfall(message)
        if screen and isinstance(message, (Frame, Scores)):
            screen.note(message, now < self._watched_until)

    def note_raw(self, frame: Frame) -> None:
        self._raw[frame.source] = frame

    def look(self, detection: Detection) -> Look | None:
        screen = self._screens.get(detection.source)
        return screen.look(detection) if screen else None

    def ages_s(self) -> dict[str, float]:
        return {name: time.monotonic() - at for name, at in self._seen_at.copy().items()}

    def pictures(self) -> dict[str, PanelRow]:
        """The caller counts as a viewer."""
        screens = self._screens.copy()
        for screen in screens.values() if time.monotonic() > self._watched_until else ():
            screen.forget_rows()
        self._watched_until = time.monotonic() + WATCHED_S
        pictures = {name: screen.picture() for name, screen in screens.items()}
        for name, raw in self._raw.copy().items():
            if (picture := pictures.get(name)) and raw.sensor.saturation:
                picture.saturated, picture.histogram = _levels(raw.data, raw.sensor.saturation)
        return pictures
