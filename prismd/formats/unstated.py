"""Fill and clipping that a cube's values show, though its header does not state them."""

from collections.abc import Callable

import numpy as np

from prismd.messages import Array

USUAL_FILL = -9999.0
CONVERTER_CEILINGS = np.array([1_023, 4_095, 16_383, 65_472, 65_520, 65_532])
"""Of 10, 12 and 14 bits, at either end of a 16-bit word."""
SAMPLED_LINES = 8
PART_VALUES, SCANNED_VALUES = 1 << 21, 1 << 29
Read = Callable[[slice], Array]


def find_fill(read: Read, lines: int) -> float | None:
    """A negative value that fills every band of a pixel, in lines from the first to the last."""
    for y in {turn * (lines - 1) // (SAMPLED_LINES - 1) for turn in range(SAMPLED_LINES)}:
        line = read(slice(y, y + 1))[0]
        negative = line[line[:, 0] < 0]
        if line.shape[1] > 3 and len(flat := negative[(negative == negative[:, :1]).all(1)]):
            return float(flat.min())
    return None


def find_ceiling(read: Read, shape: tuple[int, ...]) -> float | None:
    """The greatest count, if it is a converter's last and values pile up there.

    Of a very large cube, evenly spread parts are looked at.
    """
    lines, line_values = shape[0], shape[1] * shape[2]
    rows, stride = -(-PART_VALUES // line_values), -(-lines * line_values // SCANNED_VALUES)
    peaks = {y: read(slice(y, y + rows)).max() for y in range(0, lines, rows * stride)}
    if (peak := max(peaks.values())) not in CONVERTER_CEILINGS:
        return None
    parts = (read(slice(y, y + rows)) for y in peaks if peaks[y] == peak)
    tops = (part[part >= peak - 4] for part in parts)
    return float(peak) if any(2 * (top == peak).sum() > max(len(top), 2) for top in tops) else None
