"""Where a frame is too bright or too dark for a network to see anything."""

import cv2
import numpy as np

from prismd.messages import Array, Region, Sensor
from prismd.pipeline.full_scale import FullScale
from prismd.pipeline.yolo.channels import RATIOS, Names, select

BLACK, CLIPPED = 0.005, 0.98
"""Beyond these shares of the range, values show nothing."""
DARK, EVEN = 0.1, 0.01
"""A frame that is this dark and spreads less is black too, but for its noise and its offset."""
CELL = 4
"""A cell has this many samples a side. Smaller glints and shadows hide nothing, and don't count."""


@np.errstate(all="ignore")
def unexposed(
    data: Array, sensor: Sensor, scale: FullScale, count: int, planes: Names, step: int
) -> tuple[int, Region | None]:
    """About how many pixels are clipped or black in all of a model's channels, and their box.

    Every `step`th row and column is looked at. Pixels without data are not counted.
    """
    rows, columns = data.shape[-2:]
    step = max(min(step, rows // CELL, columns // CELL), 1)
    stack, gains = data.reshape(-1, rows, columns), [1.0]
    if sensor.layout == "mosaic":
        ys, xs = (np.arange(0, side - 1, step) & ~1 for side in (rows, columns))
        values = np.array([stack[0][ys + y][:, xs + x] for y, x in np.ndindex(2, 2)])
    else:
        chosen, names = select(sensor, len(stack), count, planes)
        kinds = {k: name.partition(".")[0] for k, name in zip(chosen, names, strict=True)}
        lit = [k for k, kind in kinds.items() if kind not in (*RATIOS, "s1", "s2")]
        if not lit:
            return 0, None
        values = stack[lit, ::step, ::step]
        gains = [0.5 if kinds[k] == "s0" else 1.0 for k in lit]
    light = (values - np.float32(sensor.black_level)) * np.array(gains, "f4")[:, None, None]
    light /= min(scale) - sensor.black_level
    brightest = light.max(0)
    blind = (light.min(0) >= CLIPPED) | (brightest <= BLACK)
    valid = np.isfinite(brightest)
    level = brightest[valid].sum() / valid.sum()
    blind |= level < DARK and (abs(brightest - level) > EVEN).sum() < 0.01 * valid.sum()
    blind &= valid
    if sensor.ignore is not None:
        blind &= (values != sensor.ignore).any(0)
    cells = cv2.blur(blind.astype(np.float32), (CELL, CELL)) > 0.5
    if not cells.any():
        return 0, None
    blind &= cv2.dilate(cells.view(np.uint8), np.ones((CELL + 1,) * 2, np.uint8)).view(bool)
    x, y, width, height = (step * each for each in cv2.boundingRect(blind.view(np.uint8)))
    box = x, y, min(x + width, columns), min(y + height, rows)
    return round(blind.mean() * rows * columns), box
