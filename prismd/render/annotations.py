"""Boxes and legends, drawn into pictures that stand by themselves."""

from collections.abc import Sequence

import cv2
import numpy as np

from prismd.messages import Array, Detection
from prismd.render.panels import ImagePanel

FONT = cv2.FONT_HERSHEY_SIMPLEX
PALETTE = [(0, 200, 255), (255, 200, 60), (120, 230, 80), (220, 130, 255), (90, 120, 255)]


def with_boxes(
    picture: Array, extent: Sequence[int], detections: Sequence[Detection], width: int
) -> Array:
    """A picture of `extent` (x, y, columns, rows) at this width, with a labelled box for each."""
    zoom, labels = width / extent[2], sorted({each.label for each in detections})
    picture = cv2.resize(picture, (width, max(round(extent[3] * zoom), 1)))
    size = max(max(picture.shape) / 1800, 0.45)
    for each in reversed(detections):
        colour = PALETTE[labels.index(each.label) % len(PALETTE)]
        box = (np.array(each.box) - [*extent[:2]] * 2) * zoom + [-2, -2, 2, 2]
        x0, y0, x1, y1 = box.round().astype(int).tolist()
        cv2.rectangle(picture, (x0, y0), (x1, y1), colour, round(3 * size))
        text = f"{each.label} {each.score:.3g}"
        (length, height), _ = cv2.getTextSize(text, FONT, size, 1)
        x, y = max(min(x0, width - length), 0), max(y0 - 3, height + 4)
        cv2.rectangle(picture, (x - 2, y - height - 4), (x + length + 2, y), colour, cv2.FILLED)
        cv2.putText(picture, text, (x, y - 4), FONT, size, (0, 0, 0), 1, cv2.LINE_AA)
    return picture


def with_legend(panel: ImagePanel) -> Array:
    """The picture, above its title and its colour scale."""
    (rows, columns, _), legend = panel.image.shape, panel.legend
    scale, width = max(columns / 900, 1), max(columns, 360)
    border = 0, round(56 * scale), 0, width - columns, cv2.BORDER_CONSTANT
    picture = cv2.copyMakeBorder(panel.image, *border, value=(255, 255, 255))
    strip, font = picture[rows:], (FONT, 0.45 * scale)

    def write(text: str, x: float, y: float) -> None:
        start = round(x - cv2.getTextSize(text, *font, round(scale))[0][0] / 2), round(y * scale)
        cv2.putText(strip, text, start, *font, (0, 0, 0), round(scale), cv2.LINE_AA)

    write(panel.title + (f"; {legend.invalid}: no value" if legend else ""), width / 2, 15)
    if legend:
        left, top, bottom = round(30 * scale), round(21 * scale), round(36 * scale)
        right = round(width - 30 * scale)
        stops = np.array([legend.stops], np.uint8)
        strip[top:bottom, left:right] = cv2.resize(stops, (right - left, bottom - top))
        for share in np.linspace(0, 1, 5):
            value = legend.low + share * (legend.high - legend.low)
            text = f"{value:.{5 if value > 999 else 3}g}{legend.unit}"
            write(text, left + share * (right - left), 51)
    return picture
